"""Writes an attempt's records to a bucket, which cannot append.

The latest part is uploaded anew as it grows, so that the count of objects goes with the size
of the log and not with the count of flushes.
"""

import os
import tempfile
import threading

from tb_lr_plugin._format import records
from tb_lr_plugin._record.faults import Faults
from tb_lr_plugin._record.writer import Writer
from tb_lr_plugin._storage import storage_for
from tb_lr_plugin._storage.retry import RetryWorker

PART_BYTES = 256 << 10


class PartWriter(Writer):
    """The `Writer` for a bucket. `flush` only hands records over. Only `sync` is thread-safe."""

    def __init__(self, folder: str, attempt: records.Attempt, step: int, faults: Faults) -> None:
        super().__init__(folder, attempt, step)
        self._appends, self._faults = False, faults
        self._worker = RetryWorker(faults.report_outage)
        self._part = bytearray()
        self._lock = threading.Lock()
        self._unsent: dict[str, bytes] = {}
        self._unsent_bytes = 0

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

    def _held(self) -> int:
        return len(self._backlog) + self._unsent_bytes

    def _send(self) -> None:
        if not self._backlog and (self._part or self._files):
            return
        self._part += self._backlog if self._part else self._preamble + self._backlog
        self._backlog = bytearray()
        url = f"{self._folder}/{self._name()}"
        with self._lock:
            self._unsent_bytes += len(self._part) - len(self._unsent.get(url, b""))
            self._unsent[url] = bytes(self._part)
        if len(self._part) - len(self._preamble) >= PART_BYTES:
            self._files, self._part = self._files + 1, bytearray()
        self._worker.submit(self._upload)

    def _upload(self) -> None:
        with self._lock:
            unsent = dict(self._unsent)
        for url, data in unsent.items():
            storage_for(url).write(url, data)
            with self._lock:
                if self._unsent[url] is data:
                    self._unsent_bytes -= len(self._unsent.pop(url))


def open_writer(folder: str, attempt: records.Attempt, step: int, faults: Faults) -> Writer:
    if storage_for(folder).local:
        return Writer(folder, attempt, step)
    return PartWriter(folder, attempt, step, faults)
