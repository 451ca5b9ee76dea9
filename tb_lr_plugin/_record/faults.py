"""Once training runs, our faults warn once and never stop it."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager


class Faults:
    def __init__(self) -> None:
        self._said: set[str] = set()

    def warn(self, message: str, key: str | None = None) -> None:
        """Says nothing if it has already spoken on this key, by default the message."""
        if (key or message) in self._said:
            return
        self._said.add(key or message)
        try:
            warnings.warn(f"tb_lr_plugin: {message}", stacklevel=2)
        except Warning as warning:  # Under `-W error`.
            print(warning, file=sys.stderr)

    def report(self, doing: str, error: Exception) -> None:
        # A full disk breaks the log and the keeper alike, and is still one fault.
        key = "storage" if isinstance(error, OSError) else doing
        self.warn(f"could not {doing} ({type(error).__name__}: {error}). Training goes on.", key)

    @contextmanager
    def guard(self, doing: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.report(doing, error)
