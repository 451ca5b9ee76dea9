"""Appends an attempt's records to its event file."""

import contextlib
import os
import time
from collections.abc import Mapping

from tb_lr_plugin._format import events, records
from tb_lr_plugin._format.events import Entry
from tb_lr_plugin._format.framing import frame

_MAX_BACKLOG = 64 << 20
_PREAMBLE = (records.Attempt, records.Shift, records.Setup, records.Group)


class Writer:
    """Buffers records until `flush`. Not thread-safe."""

    def __init__(self, folder: str, attempt: records.Attempt, step: int) -> None:
        now = time.time()
        self._folder = folder
        self._stem = f"events.out.tfevents.{int(now):010d}.{attempt.number:04d}-{attempt.id}"
        self._files = 0
        self._size = 0
        self._shift = 0
        self._backlog = bytearray()
        # What a file must start with to make sense by itself.
        self._preamble = bytearray(frame(events.file_version(now)))
        self._preamble += frame(events.encode(Entry(attempt, step, now)))

    def add(
        self,
        record: records.Record,
        step: int,
        wall_time: float | None = None,
        blobs: tuple[bytes, ...] = (),
    ) -> None:
        entry = Entry(record, step - self._shift, wall_time or time.time(), blobs)
        framed = frame(events.encode(entry))
        self._added(record)
        if isinstance(record, _PREAMBLE):
            self._preamble += framed
        if isinstance(record, records.Shift):
            self._shift = record.by
        # After a long outage the curve gets a gap, but every metric and checkpoint is kept.
        if not blobs or self._held() < _MAX_BACKLOG:
            self._backlog += framed

    @property
    def shift(self) -> int:
        """What the reader adds to the stored steps."""
        return self._shift

    def mirror(self, scalars: Mapping[str, float], step: int, wall_time: float) -> None:
        if self._held() < _MAX_BACKLOG:
            self._backlog += frame(events.encode_scalars(scalars, step, wall_time))

    def flush(self) -> None:
        """On an OSError the records are kept, and the next call tries again."""
        if self._size and not self._backlog:
            return
        try:
            self._append()
        except FileNotFoundError as error:
            if not self._size:
                raise
            self._files, self._size = self._files + 1, 0
            self._append()
            raise FileNotFoundError(f"{error.filename} vanished; the log begins anew") from error

    def sync(self) -> None:
        """Returns once all that was flushed is stored, as a file's records are at once."""

    def close(self) -> None:
        """Call it after the last `flush`."""

    def _added(self, record: records.Record) -> None:
        """For a writer that sends some records sooner than others."""

    def _held(self) -> int:
        return len(self._backlog)

    def _name(self) -> str:
        return f"{self._stem}.{self._files:06d}{records.FILE_SUFFIX}"

    def _append(self) -> None:
        # The file is opened each time: a held descriptor would write on into a deleted file.
        path = os.path.join(self._folder, self._name())
        data = self._backlog if self._size else self._preamble + self._backlog
        if not self._size:
            os.makedirs(self._folder, exist_ok=True)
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
