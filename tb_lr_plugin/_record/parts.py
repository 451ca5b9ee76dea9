"""Writes an attempt's records to a bucket, which cannot append.

The latest segment is uploaded anew as it grows, so that the count of objects goes with the size
of the log and not with the count of flushes.
"""

import os
import tempfile
import threading
import time

from tb_lr_plugin._format import records
from tb_lr_plugin._record.faults import Faults
from tb_lr_plugin._record.retry import RetryWorker
from tb_lr_plugin._record.writer import Writer
from tb_lr_plugin._storage import objects

PART_BYTES = 256 << 10
_LONGEST_INTERVAL = 60.0
_URGENT = (records.Checkpoint, records.Copy, records.Removal)


class PartWriter(Writer):
    """`flush` only hands the records over. Not thread-safe, but for `sync`."""

    def __init__(self, folder: str, attempt: records.Attempt, step: int, faults: Faults) -> None:
        super().__init__(folder, attempt, step)
        self._monitor, self._faults = attempt.monitor, faults
        self._worker = RetryWorker(faults)
        self._segment = bytearray()
        self._began = self._sent = time.monotonic()
        self._urgent = True
        self._lock = threading.Lock()
        self._unsent: dict[str, bytes] = {}
        self._unsent_bytes = 0

    def flush(self) -> None:
        """Each upload is paid for, so rates alone go less often as the run gets older."""
        now = time.monotonic()
        if self._urgent or now - self._sent >= min((now - self._began) / 100, _LONGEST_INTERVAL):
            self._urgent, self._sent = False, now
            self._send()

    def sync(self) -> None:
        if not self._worker.wait():
            raise TimeoutError(f"{self._folder} does not take the log")

    def close(self) -> None:
        self._send()
        self._worker.wait()
        self._worker.stop()
        with self._lock:
            unsent = dict(self._unsent)
        if not unsent:
            return
        folder = tempfile.mkdtemp(prefix="tb_lr_plugin-")
        for url, data in unsent.items():
            with open(os.path.join(folder, url.rpartition("/")[2]), "wb") as file:
                file.write(data)
        self._faults.warn(
            f"the end of the log did not reach the bucket. Copy the files in {folder} to "
            f"{self._folder}/ to complete it."
        )

    def _added(self, record: records.Record) -> None:
        validation = isinstance(record, records.Metrics) and self._monitor in record.values
        self._urgent |= validation or isinstance(record, _URGENT)

    def _held(self) -> int:
        return len(self._backlog) + self._unsent_bytes

    def _send(self) -> None:
        if not self._backlog and (self._segment or self._files):
            return
        self._segment += self._backlog if self._segment else self._preamble + self._backlog
        self._backlog = bytearray()
        url = f"{self._folder}/{self._name()}"
        with self._lock:
            self._unsent_bytes += len(self._segment) - len(self._unsent.get(url, b""))
            self._unsent[url] = bytes(self._segment)
        if len(self._segment) - len(self._preamble) >= PART_BYTES:
            self._files, self._segment = self._files + 1, bytearray()
        self._worker.submit(self._upload)

    def _upload(self) -> None:
        with self._lock:
            unsent = dict(self._unsent)
        for url, data in unsent.items():
            objects.write(url, data)
            with self._lock:
                if self._unsent[url] is data:
                    self._unsent_bytes -= len(self._unsent.pop(url))
