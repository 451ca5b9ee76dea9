"""Once training runs, our faults warn once and never stop it."""

import os
import sys
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from tb_lr_plugin._warnings import LRCurveWarning


class Faults:
    """The warnings of one run. Any thread may use it."""

    def __init__(self) -> None:
        self._said: set[str] = set()

    def warn(self, message: str, key: str | None = None) -> None:
        """Says nothing if it has already spoken on this key, by default the message."""
        if (key or message) in self._said:
            return
        self._said.add(key or message)
        try:
            warnings.warn(f"tb_lr_plugin: {message}", LRCurveWarning, stacklevel=2)
        except Warning as warning:  # Under `-W error`.
            print(warning, file=sys.stderr)

    def resolved(self, key: str) -> None:
        """The fault is over, so it is news if it comes back."""
        self._said.discard(key)

    def report(self, doing: str, error: Exception) -> None:
        """Warns of a fault of ours. `doing` completes "could not ...".

        With TB_LR_DEBUG=1 the warning ends with the fault's traceback.
        """
        # A full disk breaks each flush of the log, and is still one fault.
        key = "storage" if isinstance(error, OSError) else doing
        message = f"could not {doing} ({described(error)}). Training goes on."
        if os.environ.get("TB_LR_DEBUG", "") not in ("", "0"):
            message += "\n" + "".join(traceback.format_exception(error))
        self.warn(message, key)

    def report_outage(self, error: Exception) -> None:
        """For work on a bucket, which is tried again after an OSError."""
        if isinstance(error, OSError):
            later = "Training goes on, and what it records is sent when that is over."
            self.warn(f"{error}. {later}", key="storage")
        else:
            self.report("write to the bucket", error)

    @contextmanager
    def guard(self, doing: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.report(doing, error)


def described(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"
