"""The thread on which a recording changes its state.

Python runs a signal handler, and raises Ctrl-C, on the main thread between any two instructions.
So the main thread only hands a job over and waits for it. A handler then runs at once, may call us
or raise, and never finds our state half changed or one of our locks held.
"""

import _thread
import os
import queue
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from tb_lr_plugin._record.faults import raise_if_from_handler

_T = TypeVar("_T")

#: A wait wakes this often: on Windows, or if another thread took the signal, no handler ends it.
_WAKE_SECONDS = 0.05


class Worker:
    """A thread that runs queued jobs in order, and a periodic function, its routine, in between.

    It lives while it has either. Any thread may call any method, also from a signal handler.
    """

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        #: The thread that runs the jobs holds it. If several are started, the others end at once.
        self._serving = threading.Lock()
        self._thread: threading.Thread | None = None
        self._process: int | None = None
        self._routine: Callable[[], Callable[[], bool] | None] = lambda: None
        self._interval = self._due = 0.0

    @property
    def is_inherited(self) -> bool:
        """Whether this process was forked from the one that has the thread."""
        return self._process not in (None, os.getpid())

    @property
    def is_current(self) -> bool:
        """Whether the calling thread does the jobs itself, as the worker's and a fork's do."""
        return self.is_inherited or threading.current_thread() is self._thread

    def call(self, function: Callable[[], _T]) -> _T:
        """Has the thread call the function, and returns or raises what that did.

        If the wait is interrupted, the function is still called, and runs to its end.
        """
        if self.is_current:
            return function()
        job = _Job(function)
        self.post(job)
        while not job.done.acquire(timeout=_WAKE_SECONDS):
            self._start()
        return job.outcome()

    def post(self, job: Callable[[], object]) -> None:
        """Has the thread call a function that never raises, and does not wait for that."""
        if not self.is_inherited:
            self._jobs.put(job)
            self._start()

    def repeat(self, routine: Callable[[], bool], seconds: float) -> None:
        """Calls a bound method at this interval, until it returns False or its object is freed."""
        self._routine, self._interval = weakref.WeakMethod(routine), seconds
        self._due = time.monotonic() + seconds

    def hurry(self) -> None:
        """Has the periodic function run as soon as the job under way is done."""
        self._due = 0.0
        self._jobs.put(_nothing)

    def join(self) -> None:
        """Waits for the jobs so far and, if no routine is left, for the thread's end."""
        if self.is_current:
            return
        if self._serving.locked() or not self._jobs.empty():
            self.call(_nothing)
        if self._thread and self._routine() is None:
            self._thread.join(1.0)

    def end_routine(self) -> None:
        """Stops what `repeat` began, so that the thread ends when it has no more jobs."""
        self._routine = lambda: None

    def _start(self) -> None:
        """Starts the thread unless it is running. Where none can start, it runs the jobs here."""
        if not self._serving.locked():
            self._process = os.getpid()
            try:
                # `Thread.start` holds locks, so it too must not run where Ctrl-C can strike.
                _thread.start_new_thread(self._launch, ())
            except RuntimeError as error:  # Python 3.12 starts no thread at exit.
                raise_if_from_handler(error)
                self._serve(lasting=False)

    def _launch(self) -> None:
        """Starts the daemon thread that runs the jobs."""
        threading.Thread(target=self._serve, name="tb_lr_plugin", daemon=True).start()

    def _serve(self, lasting: bool = True) -> None:
        """Runs jobs until none is left and, if `lasting`, until the routine has ended too."""
        # A job that came just as the lock was released saw no need to start a thread.
        while not self._jobs.empty() and self._serving.acquire(blocking=False):
            try:
                self._thread = threading.current_thread()
                while (lasting and self._routine()) or not self._jobs.empty():
                    self._take_turn()
            finally:
                self._serving.release()

    def _take_turn(self) -> None:
        """Runs the next job, then the periodic function if it is due. It keeps neither alive."""
        try:
            job = self._jobs.get(timeout=max(self._due - time.monotonic(), 0))
        except queue.Empty:
            job = _nothing
        job()
        del job
        if time.monotonic() >= self._due and (routine := self._routine()):
            self._due = time.monotonic() + self._interval
            if not routine():
                self.end_routine()


class _Job(Generic[_T]):
    """One call that a thread waits for. Once it is done it holds nothing but its outcome."""

    def __init__(self, function: Callable[[], _T]) -> None:
        self._function: Any = function
        self._results: list[_T] = []
        self._errors: list[BaseException] = []
        #: A bare lock, since an Event's own code could be interrupted while it holds one.
        self.done = threading.Lock()
        self.done.acquire()

    def __call__(self) -> None:
        try:
            self._results.append(self._function())
        except BaseException as error:
            self._errors.append(error)
        self._function = None
        self.done.release()

    def outcome(self) -> _T:
        """Returns what the function returned, or raises what it raised."""
        if self._errors:
            raise self._errors.pop()
        return self._results.pop()


def _nothing() -> None:
    """Does nothing. As a job, it wakes the thread or marks a place in its queue."""
