"""Wraps methods of single objects, never of their classes, and takes the wrappers off again."""

import operator
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

_ABSENT = object()


class _Wrapped(partial[Any]):
    """A method with our wrapper around it. Those of several callbacks may be stacked."""

    #: What the object's own `__dict__` had under that name.
    replaced: object
    retired = False

    def __reduce__(self) -> tuple[Any, ...]:
        """Gives a pickle or a deep copy of the owner the method itself, with nothing of ours."""
        return operator.getitem, ((unwrapped(self),), 0)

    def retire(self) -> None:
        """Makes the wrapper only pass calls on, so that it holds nothing of ours any more."""
        self.__setstate__((_pass_on, self.args, None, {**vars(self), "retired": True}))  # type: ignore[attr-defined]


class Patches:
    """A set of wrappers around objects' methods. Several sets may be undone in any order."""

    def __init__(self) -> None:
        self._applied: list[tuple[dict[str, Any], str, _Wrapped]] = []

    def wrap(self, owner: object, name: str, wrapper: Callable[..., Any]) -> None:
        """Wraps one object's method. `wrapper` gets the original as its first argument."""
        # Going through __dict__ keeps the wrapper out of a framework's attribute tracking.
        attributes = vars(owner)
        wrapped = _Wrapped(wrapper, getattr(owner, name))
        wrapped.replaced = attributes.get(name, _ABSENT)
        self._applied.append((attributes, name, wrapped))
        attributes[name] = wrapped

    def intact(self) -> bool:
        """Whether there are wrappers, and nobody has replaced any of the wrapped methods."""
        for attributes, name, wrapped in self._applied:
            layer = attributes.get(name)
            while layer is not wrapped and isinstance(layer, _Wrapped):
                layer = layer.replaced
            if layer is not wrapped:
                return False
        return bool(self._applied)

    def undo(self) -> None:
        """Takes the wrappers off. What someone else has replaced or wrapped since is left."""
        while self._applied:
            attributes, name, wrapped = self._applied.pop()
            wrapped.retire()
            while isinstance(top := attributes.get(name), _Wrapped) and top.retired:
                del attributes[name]
                if top.replaced is not _ABSENT:
                    attributes[name] = top.replaced


def while_alive(method: Callable[[], None]) -> Callable[[], None]:
    """Returns a function that calls a bound method, unless its object has been freed by then.

    It lets a recording take wrappers off a user's object without keeping that object alive.
    """
    reference = weakref.WeakMethod(method)

    def call() -> None:
        if living := reference():
            living()

    return call


def unwrapped(method: Any) -> Any:
    """Returns a method without any wrappers of ours."""
    while isinstance(method, _Wrapped):
        method = method.args[0]
    return method


def _pass_on(original: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
    """Calls `original` with the arguments unchanged. It stands in for a removed wrapper."""
    return original(*arguments, **options)
