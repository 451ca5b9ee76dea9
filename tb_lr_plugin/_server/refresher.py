"""Keeps a log directory fresh for requests, without making one wait for a long read."""

import threading
from concurrent.futures import Future, wait

from tb_lr_plugin._read.directory import LogDirectory

#: How long a request waits for a read before it answers with the runs so far. Chosen by eye.
WAIT_SECONDS = 1.5


class Refresher:
    """A runner of a log directory's refreshes, in the background and one at a time."""

    def __init__(self, directory: LogDirectory) -> None:
        self._directory = directory
        self._lock = threading.Lock()
        self._latest: Future[None] | None = None
        self._unclaimed = False

    def refresh(self) -> bool:
        """Starts rereading the logs, or joins a read under way, and waits briefly for it to end.

        Returns whether it has ended, and raises its error if it failed.
        """
        with self._lock:
            # A slow refresh that nobody saw end is used once, or a slow disk would load for ever.
            if self._latest is None or (self._latest.done() and not self._unclaimed):
                self._latest = Future()
                threading.Thread(target=self._run, args=[self._latest], daemon=True).start()
            latest = self._latest
        done = bool(wait([latest], WAIT_SECONDS).done)
        self._unclaimed = not done
        if done:
            latest.result()
        return done

    def ensure_loaded(self) -> None:
        """Reads the logs to their end, unless an earlier request has begun a read."""
        if self._latest is None and not self.refresh() and self._latest:
            self._latest.result()

    def wait(self) -> None:
        """Returns once no read is under way, for an answer that cannot say that it is partial."""
        self.ensure_loaded()
        if self._latest:
            self._latest.result()

    def _run(self, outcome: Future[None]) -> None:
        """Refreshes the log directory, and reports its end or its exception through `outcome`."""
        try:
            self._directory.refresh()
        except Exception as error:
            outcome.set_exception(error)
        else:
            outcome.set_result(None)
