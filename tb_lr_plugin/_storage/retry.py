"""Does the work for a bucket off the training thread, and bounds every wait for it."""

import contextlib
import importlib
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

_T = TypeVar("_T")

#: The longest that the training thread waits for a store.
PATIENCE_SECONDS = 30.0
_FIRST_PAUSE = 0.5
_LONGEST_PAUSE = 30.0


class RetryWorker:
    """A thread that runs jobs in order. A job that raises OSError runs again, until it succeeds."""

    def __init__(self, report: Callable[[Exception], None]) -> None:
        """Makes the queue. `report` is told of each error. The thread starts with the first job."""
        self._report = report
        self._jobs: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None
        self._hurry = threading.Event()
        self._stopped = False
        #: The latest try went wrong.
        self.failing = False

    def submit(self, job: Callable[[], object]) -> None:
        """Queues a job, and starts the thread if this is the first."""
        self._jobs.put(job)
        if self._thread is None:
            thread = threading.Thread(target=self._run, name="tb_lr_plugin", daemon=True)
            thread.start()
            self._thread = thread

    def wait(self, extra_seconds: float = 0.0) -> bool:
        """Waits for the jobs so far, and returns whether they got done in time.

        The limit is `PATIENCE_SECONDS`, plus `extra_seconds` as long as no job fails.
        """
        if self._thread is None:
            return True
        done, began = threading.Event(), time.monotonic()
        self.submit(done.set)
        while time.monotonic() - began < PATIENCE_SECONDS + (0 if self.failing else extra_seconds):
            self._hurry.set()
            if done.wait(_FIRST_PAUSE):
                return True
        return False

    def stop(self) -> None:
        """Ends the thread, and drops the jobs that have not begun."""
        self._stopped = True
        self._jobs.put(lambda: None)
        self._hurry.set()
        if self._thread and self._thread is not threading.current_thread():
            self._thread.join(_FIRST_PAUSE)

    def _run(self) -> None:
        """Runs queued jobs until stopped, and retries a failing one after ever longer pauses."""
        while not self._stopped:
            job, pause = self._jobs.get(), _FIRST_PAUSE
            while not self._stopped and not self._try(job):
                self._hurry.clear()
                self._hurry.wait(pause)
                pause = min(2 * pause, _LONGEST_PAUSE)
            del job  # An idle thread must keep nothing alive.

    def _try(self, job: Callable[[], object]) -> bool:
        """Runs a job and reports its error, if any. Returns False if it must run again."""
        try:
            job()
        except Exception as error:
            if not self._stopped:
                self._report(error)
            if isinstance(error, OSError):
                self.failing = True
                return False
        self.failing = False
        return True


def call_with_timeout(function: Callable[[str], _T], url: str) -> _T:
    """Returns `function(url)`, or raises TimeoutError after `PATIENCE_SECONDS`.

    It serves the few answers that training waits for, since a driver can retry for minutes.
    """
    answer: Future[_T] = Future()

    def ask() -> None:
        try:
            answer.set_result(function(url))
        except Exception as error:
            answer.set_exception(error)

    thread = threading.Thread(target=ask, name="tb_lr_plugin", daemon=True)
    thread.start()
    thread.join(PATIENCE_SECONDS)
    if not answer.done():
        raise TimeoutError(f"{url} did not answer within {PATIENCE_SECONDS:g} seconds")
    return answer.result()


def call_before_shutdown(function: Callable[[], None]) -> None:
    """Has a function called at the process's exit, while a bucket's driver still works.

    `atexit` comes too late: the thread pools that look up host names are shut by then. They are
    shut through this private hook, whose latest entry runs first.
    """
    importlib.import_module("concurrent.futures.thread")
    if register := getattr(threading, "_register_atexit", None):
        with contextlib.suppress(RuntimeError):  # The shutdown has begun.
            register(function)
