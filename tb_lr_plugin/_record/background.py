"""Slow work on files, which neither training nor the log waits for."""

import math
import queue
import threading
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from tb_lr_plugin._record.faults import Faults
from tb_lr_plugin._storage.retry import RetryWorker

_T = TypeVar("_T")

#: With this many local jobs waiting, the next one waits for a place.
MAX_WAITING = 64


class Background:
    """Two threads for slow jobs: one for local files, and one that waits out a bucket's outages.

    A job touches nothing of the session. What follows from it is done by `collect`, in order.
    """

    def __init__(self, faults: Faults, on_news: Callable[[], None]) -> None:
        """Makes the queues. A job's thread calls `on_news` when there is something to collect."""
        self._faults, self._on_news = faults, on_news
        self._local = RetryWorker(faults.report_outage)
        self._remote = RetryWorker(faults.report_outage)
        self._places = threading.Semaphore(MAX_WAITING)
        self._finished: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()

    @property
    def in_outage(self) -> bool:
        """Whether the latest try of a bucket's job has failed."""
        return self._remote.failing

    def submit(
        self, job: Callable[[], _T], then: Callable[[_T | Exception], None], instant: bool = True
    ) -> None:
        """Queues a job. `collect` later gives `then` its result, or what it raised.

        A job that is not `instant` needs a bucket, and is tried again after an OSError.
        """

        def run() -> None:
            result: _T | Exception
            try:
                result = job()
            except Exception as error:
                if isinstance(error, OSError) and not instant:
                    raise
                result = error.with_traceback(None)
            self._finished.put(partial(then, result))
            if instant:
                self._places.release()
            self._on_news()

        if instant:
            self._places.acquire()
        (self._local if instant else self._remote).submit(run)

    def collect(self) -> bool:
        """Calls the `then` of each finished job, and returns whether there were any."""
        collected = False
        while not self._finished.empty():
            collected = True
            with self._faults.guard("record a checkpoint"):
                self._finished.get()()
        return collected

    def wait_for_bucket(self, extra_seconds: float) -> bool:
        """Waits for the bucket's jobs so far, and returns whether they got done in time."""
        return self._remote.wait(extra_seconds)

    def finish(self, extra_seconds: float) -> None:
        """Does all jobs and those that follow from them, unless a bucket takes too long."""
        reachable = True
        while True:
            self._local.wait(math.inf)
            reachable = reachable and self._remote.wait(extra_seconds)
            if not self.collect():
                return

    def stop(self) -> None:
        """Ends both threads, and drops the jobs that have not begun."""
        self._local.stop()
        self._remote.stop()
