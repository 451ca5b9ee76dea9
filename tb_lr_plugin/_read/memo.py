"""Keeps what one refresh made for the next, so that a run stays one object until it changes."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

_T = TypeVar("_T")


class Memo:
    """A cache that forgets whatever a refresh did not ask for."""

    def __init__(self) -> None:
        self._current: dict[Hashable, tuple[Hashable, Any]] = {}
        self._previous: dict[Hashable, tuple[Hashable, Any]] = {}
        #: By folder: a sentence on a fault of ours in the current refresh.
        self.failures: dict[str, str] = {}

    def begin(self) -> None:
        """Starts a refresh. What the last one made stays available until `end`."""
        self._previous, self._current, self.failures = self._current, {}, {}

    def end(self) -> None:
        """Ends a refresh, and forgets whatever it did not ask for."""
        self._previous = {}

    def get(
        self, key: Hashable, folder: str, inputs: Hashable, make: Callable[[], _T]
    ) -> _T | None:
        """Returns the result of `make`, which is called only if the key's `inputs` have changed.

        If it raises, the result is None and `failures` names the folder, so that one run that
        cannot be made hides no other.
        """
        made = self._current.get((key, folder)) or self._previous.get((key, folder))
        if made is None or made[0] != inputs:
            try:
                made = inputs, make()
            except Exception as error:
                self.failures[folder] = f"The run in {folder} cannot be shown: {error!r}."
                return None
        self._current[key, folder] = made
        result: _T = made[1]
        return result
