"""Tells a save that is made for a keeper from one of the user's.

Several callbacks may wrap one model's `save`, and none must log what another asked for.
"""

import contextlib
import contextvars
from collections.abc import Iterator

_UNDER_WAY = contextvars.ContextVar("own_save", default=False)


def under_way() -> bool:
    """Whether the calling code runs inside a save that this plugin, and not the user, asked for."""
    return _UNDER_WAY.get()


@contextlib.contextmanager
def making() -> Iterator[None]:
    """Marks the saves in the `with` block as this plugin's, so that no hook logs them as the
    user's.
    """
    token = _UNDER_WAY.set(True)
    try:
        yield
    finally:
        _UNDER_WAY.reset(token)
