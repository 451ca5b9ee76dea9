"""Remembers the state of live objects, and puts it back in place."""

from __future__ import annotations

import random
from collections import deque
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from tb_lr_plugin._frameworks.patches import unwrapped

_State = TypeVar("_State")

#: A function that tells a snapshot what to keep of an object of one type.
KeepFunction = Callable[["Snapshot", Any], None]

#: The attributes through which a data loader reaches whatever may shuffle or augment.
_LOADER_PARTS = ("base_dataloader", "batch_sampler", "sampler", "dataset", "collate_fn")


class Snapshot:
    """A context manager that restores the objects given to `keep` to their earlier state on exit.

    Lists, dicts and sets are followed, and so are the types that a framework has added to
    `keepers`. Every object keeps its identity. Python's and NumPy's random states are always
    restored.
    """

    def __init__(self) -> None:
        self.keepers: dict[type, KeepFunction] = {}
        #: For each type of random generator, how to get its state and how to set it.
        self.generators: dict[type, tuple[Callable[[Any], Any], Callable[[Any, Any], object]]] = {
            random.Random: (random.Random.getstate, random.Random.setstate),
            np.random.RandomState: (lambda g: g.get_state(False), np.random.RandomState.set_state),
            np.random.Generator: (
                lambda g: g.bit_generator.state,
                lambda g, state: setattr(g.bit_generator, "state", state),
            ),
        }
        self._seen: dict[int, object] = {}
        self._undo: list[Callable[[], object]] = []
        self.keep_state(random.getstate, random.setstate)
        self.keep_state(lambda: np.random.get_state(legacy=False), np.random.set_state)

    def __enter__(self) -> Snapshot:
        return self

    def __exit__(self, *_: object) -> None:
        """Puts everything back. Neither a second Ctrl-C nor one failure leaves the rest undone."""
        failure: BaseException | None = None
        while self._undo:
            try:
                self._undo[-1]()
            except KeyboardInterrupt as interrupt:
                failure = interrupt
                continue
            except Exception as error:
                failure = error
            self._undo.pop()
        self._seen.clear()
        if failure:
            raise failure

    def on_exit(self, undo: Callable[[], object]) -> None:
        """Has `undo` called as the context ends, before those that were given earlier.

        `undo` must be safe to run twice.
        """
        self._undo.append(undo)

    def keep_state(self, get: Callable[[], _State], put: Callable[[_State], object]) -> None:
        """Calls `get` now, and has `put` called with its result as the context ends."""
        state = get()
        self.on_exit(lambda: put(state))

    def keep(self, value: object) -> None:
        """Remembers the state of `value` and of all that it holds, to put that back at the end."""
        kind = type(value)  # Not `isinstance`: TensorFlow has proxies that pass for a dict.
        keeper = next((self.keepers[base] for base in kind.__mro__ if base in self.keepers), None)
        if keeper is None and not issubclass(kind, dict | list | set | deque | tuple):
            self._keep_generator(value)
        elif self._is_new(value):
            if keeper:
                keeper(self, value)
            else:
                for item in self._keep_contents(value):
                    self.keep(item)

    def keep_attributes(self, owner: object) -> None:
        """Remembers an object's attributes to restore on exit, and unwraps our method wrappers."""
        attributes = vars(owner)
        self.keep(attributes)
        for name, value in list(attributes.items()):
            if unwrapped(value) is not value:
                attributes[name] = unwrapped(value)

    def keep_data(self, data: object) -> None:
        """Remembers a data loader's shuffling state to restore on exit, but copies no batch."""
        if isinstance(data, tuple(self.keepers)):
            self.keep(data)
        else:
            self.keep_surface(data)

    def keep_surface(self, owner: object) -> None:
        """Remembers an object's attributes and random generators, shallowly, to restore on exit.

        It does the same for a loader's sampler and data set, which is too large to copy.
        """
        attributes = getattr(owner, "__dict__", None)
        if type(attributes) is not dict or not self._is_new(attributes):
            return
        for value in self._keep_contents(attributes):
            self._keep_generator(value)
        for name in _LOADER_PARTS:
            self.keep_surface(attributes.get(name))

    def _is_new(self, value: object) -> bool:
        """Whether the snapshot meets this object for the first time. From now on it is known."""
        known = id(value) in self._seen
        self._seen[id(value)] = value  # Held, so that no other object gets its id.
        return not known

    def _keep_generator(self, value: object) -> None:
        """Remembers the state of `value` to restore on exit, if it is a known random generator."""
        if type(value) in self.generators:
            get, put = self.generators[type(value)]
            self.keep_state(lambda: get(value), lambda state: put(value, state))

    def _keep_contents(self, container: Any) -> list[object]:
        """Remembers a container's items to restore on exit, and returns them (a dict's values)."""
        before = _contents(container)

        def put_back() -> None:
            now = _contents(container)
            if list(map(id, now)) == list(map(id, before)):
                return
            container.clear()
            if isinstance(container, dict):
                for key, item in zip(before[::2], before[1::2], strict=True):
                    container[key] = item
            else:
                (container.update if isinstance(container, set) else container.extend)(before)

        self.on_exit(put_back)
        return before[1::2] if isinstance(container, dict) else before


def _contents(container: Any) -> list[object]:
    """Returns a container's items as a list. Those of a dict are its keys and values in turn."""
    if isinstance(container, dict):
        return [part for pair in container.items() for part in pair]
    return list(container)
