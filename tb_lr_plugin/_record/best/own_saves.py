"""Tells a save that is made for a keeper from one of the user's.

Several callbacks may wrap one model's `save`, and none must log what another asked for.
"""

import contextlib
import contextvars
import sys
import traceback
from collections.abc import Iterator
from types import CodeType

#: The function that is saving for a keeper. Ctrl-C can strike before this mark is taken back, so it
#: counts only while that function is on the stack.
_SAVER: contextvars.ContextVar[CodeType | None] = contextvars.ContextVar("own_save", default=None)


def under_way() -> bool:
    """Whether the calling code runs inside a save that this plugin, and not the user, asked for."""
    saver = _SAVER.get()
    frames = traceback.walk_stack(sys._getframe())
    return saver is not None and any(frame.f_code is saver for frame, _ in frames)


@contextlib.contextmanager
def making() -> Iterator[None]:
    """Marks the saves in the `with` block as ours, so that no hook logs them as the user's."""
    token = _SAVER.set(sys._getframe(2).f_code)  # The frame in between is contextlib's.
    try:
        yield
    finally:
        _SAVER.reset(token)
