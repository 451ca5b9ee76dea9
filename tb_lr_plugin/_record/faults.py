"""Turns our faults into warnings, so that they never stop a training.

What a signal handler raises is no fault of ours, although it surfaces in the middle of our code.
This module is imported at a process's start by `tb-lr record`, so it imports nothing heavy.
"""

import inspect
import itertools
import signal
import sys
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from tb_lr_plugin._warnings import LRCurveWarning, shows_tracebacks


class Faults:
    """A reporter that turns our own errors into warnings, each given once. It is thread-safe."""

    def __init__(self) -> None:
        self._said: set[str] = set()

    def warn(self, message: str, key: str | None = None) -> None:
        """Gives a warning, unless one was already given with this key, by default the message."""
        if (key or message) in self._said:
            return
        self._said.add(key or message)
        try:
            warnings.warn(f"tb_lr_plugin: {message}", LRCurveWarning, stacklevel=2)
        except Warning as warning:  # Under `-W error`.
            print(warning, file=sys.stderr)

    def resolved(self, key: str) -> None:
        """Forgets the warning with this key, so that it is given again if the fault comes back."""
        self._said.discard(key)

    def report(self, doing: str, error: Exception) -> None:
        """Warns of a fault of ours. `doing` completes "could not ...".

        With TB_LR_DEBUG=1 the warning ends with the fault's traceback. An error that a signal
        handler raised is raised again.
        """
        raise_if_from_handler(error)
        # A full disk breaks each flush of the log, and is still one fault.
        key = "storage" if isinstance(error, OSError) else doing
        message = f"could not {doing} ({described(error)}). Training goes on."
        if shows_tracebacks():
            message += "\n" + "".join(traceback.format_exception(error))
        self.warn(message, key)

    def report_outage(self, error: Exception) -> None:
        """Warns that work on a bucket has failed. After an OSError that work is tried again."""
        if isinstance(error, OSError):
            later = "Training goes on, and what it records is sent when that is over."
            self.warn(f"{error}. {later}", key="storage")
        else:
            self.report("write to the bucket", error)

    @contextmanager
    def guard(self, doing: str) -> Iterator[None]:
        """Turns an exception in the `with` block into a warning that we "could not" do this."""
        try:
            yield
        except Exception as error:
            self.report(doing, error)


@contextmanager
def suppress(*kinds: type[Exception]) -> Iterator[None]:
    """Ignores these kinds of exception in a `with` block, unless a signal handler raised them."""
    try:
        yield
    except kinds as error:
        raise_if_from_handler(error)


def raise_if_from_handler(error: BaseException) -> None:
    """Raises the error if it came out of a signal handler, so that it reaches the user's loop."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    if len(frames) < 2:
        return
    installed = {_code_of(signal.getsignal(number)) for number in signal.valid_signals()}
    for caller, frame in itertools.pairwise(frames):
        # A handler may have uninstalled itself, or have deleted its arguments, but hardly both.
        if frame.f_code in installed or _was_given(frame, caller):
            raise error


def _code_of(handler: object) -> object:
    """Returns the code object that runs when a signal handler is called, or None."""
    function = getattr(handler, "func", handler)  # It may be a partial, or a callable object.
    return getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)


def _was_given(frame: FrameType, caller: FrameType) -> bool:
    """Whether a frame's function got a number and its caller's frame, as a signal handler does."""
    names, starred, _, values = inspect.getargvalues(frame)
    rest = values.get(starred or "")
    arguments = [*map(values.get, names), *(rest if type(rest) is tuple else ())]
    return any(
        isinstance(number, int) and after is caller
        for number, after in itertools.pairwise(arguments)
    )


def described(error: BaseException) -> str:
    """Returns an exception's type and message, such as "OSError: disk full"."""
    return f"{type(error).__name__}: {error}"
