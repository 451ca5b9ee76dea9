"""Wraps methods of single objects, never of their classes, and takes the wrappers off again."""

from collections.abc import Callable
from functools import partial
from typing import Any

_ABSENT = object()


class Patches:
    def __init__(self) -> None:
        self._applied: list[tuple[dict[str, Any], str, object, object]] = []

    def wrap(self, owner: object, name: str, wrapper: Callable[..., Any]) -> object:
        """`wrapper` gets the original as its first argument. Returns what was put in its place."""
        # Going through __dict__ keeps the wrapper out of a framework's attribute tracking.
        attributes = vars(owner)
        wrapped = partial(wrapper, getattr(owner, name))
        self._applied.append((attributes, name, attributes.get(name, _ABSENT), wrapped))
        attributes[name] = wrapped
        return wrapped

    def undo(self) -> None:
        """What someone else has replaced or wrapped since is left as it is."""
        while self._applied:
            attributes, name, original, wrapped = self._applied.pop()
            if attributes.get(name) is wrapped:
                del attributes[name]
                if original is not _ABSENT:
                    attributes[name] = original
