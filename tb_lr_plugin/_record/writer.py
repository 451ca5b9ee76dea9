"""Appends an attempt's records to its event file."""

import contextlib
import os
import time
from collections.abc import Mapping

from tb_lr_plugin._format import events, records
from tb_lr_plugin._format.events import Entry
from tb_lr_plugin._format.framing import frame
from tb_lr_plugin._storage.local import UNSUPPORTED

_MAX_BACKLOG = 64 << 20
_LONGEST_INTERVAL = 60.0
_PREAMBLE = (records.Attempt, records.Shift, records.Setup, records.Group)
_URGENT = (records.Checkpoint, records.Copy, records.NotKept, records.Removal, records.End)


class Writer:
    """An attempt's event file on a disk. It buffers records until `flush`. Not thread-safe."""

    def __init__(self, folder: str, attempt: records.Attempt, step: int) -> None:
        now = time.time()
        self._folder, self._monitor = folder, attempt.monitor
        self._stem = f"events.out.tfevents.{int(now):010d}.{attempt.number:04d}-{attempt.id}"
        self._files = 0
        self._size = 0
        self._shift = 0
        #: False where a file cannot be opened again, so that each flush makes a new one.
        self._appends = True
        self._began = self._sent = time.monotonic()
        self._urgent = True
        self._backlog = bytearray()
        # What a file must start with to make sense by itself.
        self._preamble = bytearray(frame(events.file_version(now)))
        self._preamble += frame(events.encode(Entry(attempt, step, now)))

    def add(self, record: records.Record, step: int) -> None:
        framed = frame(events.encode(Entry(record, step - self._shift, time.time())))
        validation = isinstance(record, records.Metrics) and self._monitor in record.values
        self._urgent |= validation or isinstance(record, _URGENT)
        if isinstance(record, _PREAMBLE):
            self._preamble += framed
        if isinstance(record, records.Shift):
            self._shift = record.by
        self._backlog += framed

    def add_chunk(self, header: records.Chunk, blob: bytes, wall_time: float) -> None:
        # After a long outage the curves get a gap, but every validation and checkpoint is kept.
        if self._held() < _MAX_BACKLOG:
            self._backlog += frame(events.encode(Entry(header, 0, wall_time, (blob,))))

    @property
    def shift(self) -> int:
        """What the reader adds to the stored steps."""
        return self._shift

    def mirror(self, scalars: Mapping[str, float], step: int, wall_time: float) -> None:
        if self._held() < _MAX_BACKLOG:
            self._backlog += frame(events.encode_scalars(scalars, step, wall_time))

    def flush(self) -> None:
        """On an OSError the records are kept, and the next call tries again.

        Where each flush is an upload that is paid for, rates alone go less often as the run ages.
        """
        now = time.monotonic()
        interval = min((now - self._began) / 100, _LONGEST_INTERVAL)
        if self._appends or self._urgent or now - self._sent >= interval:
            self._send()
            self._urgent, self._sent = False, now

    def sync(self) -> None:
        """Returns once all that was flushed is stored, as a file's records are at once."""

    def close(self) -> None:
        self._send()

    def _send(self) -> None:
        if self._size and not self._backlog:
            return None
        if self._size and self._appends:
            try:
                return self._write()
            except OSError as error:
                if isinstance(error, FileNotFoundError):
                    self._write_new_part()
                    message = f"{error.filename} vanished; the log begins anew"
                    raise FileNotFoundError(message) from error
                if error.errno not in UNSUPPORTED:
                    raise
                self._appends = False  # As on Mountpoint for S3.
        return self._write_new_part()

    def _write_new_part(self) -> None:
        if self._size:
            self._files, self._size = self._files + 1, 0
        os.makedirs(self._folder, exist_ok=True)
        self._write()

    def _held(self) -> int:
        return len(self._backlog)

    def _name(self) -> str:
        return f"{self._stem}.{self._files:06d}{records.FILE_SUFFIX}"

    def _write(self) -> None:
        # The file is opened each time: a held descriptor would write on into a deleted file.
        path = os.path.join(self._folder, self._name())
        data = self._backlog if self._size else self._preamble + self._backlog
        with open(path, "r+b" if self._size else "wb", buffering=0) as file:
            file.seek(self._size)
            try:
                left = memoryview(bytes(data))
                while left:
                    left = left[file.write(left) or 0 :]
            except OSError:
                with contextlib.suppress(OSError):
                    file.truncate(self._size)
                raise
        self._size, self._backlog = self._size + len(data), bytearray()
