"""Lets a signal handler call the Recorder at any instant.

Python runs a handler on the main thread, between any two instructions of ours. It could neither
wait there for the interrupted call to end, nor safely share that call's half-changed state. So the
handler runs right after the call instead. That also keeps it from rewriting a checkpoint that is
being copied. A signal with no handler of the user's, such as Ctrl-C, is left alone.
"""

import contextlib
import signal
import threading
from collections.abc import Iterator
from types import FrameType

_NAMES = "SIGTERM SIGINT SIGUSR1 SIGUSR2 SIGHUP SIGQUIT SIGALRM SIGVTALRM SIGXCPU SIGCONT SIGBREAK"
_SIGNALS = [getattr(signal, name) for name in _NAMES.split() if hasattr(signal, name)]

_postponing = False


@contextlib.contextmanager
def postponed() -> Iterator[None]:
    """The user's handlers of the signals that arrive inside it run at its end."""
    global _postponing
    if _postponing or threading.current_thread() is not threading.main_thread():
        yield
        return
    arrived: dict[int, FrameType | None] = {}
    handlers = {
        number: handler
        for number in _SIGNALS
        if callable(handler := signal.getsignal(number))
        if handler is not signal.default_int_handler
    }
    # An exit stack goes on to the others when one handler raises, as `sys.exit` does.
    with contextlib.ExitStack() as stack:
        for number, handler in handlers.items():
            stack.callback(lambda n=number, h=handler: n in arrived and h(n, arrived[n]))  # type: ignore[misc]
        for number, handler in handlers.items():
            stack.callback(signal.signal, number, handler)
            signal.signal(number, arrived.__setitem__)
        try:
            _postponing = True
            yield
        finally:
            _postponing = False
