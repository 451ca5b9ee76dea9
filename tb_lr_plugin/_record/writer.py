"""Encodes an attempt's records for its event file."""

import time
from collections.abc import Mapping

from tb_lr_plugin._format import events, records
from tb_lr_plugin._format.events import Entry
from tb_lr_plugin._format.framing import frame
from tb_lr_plugin._record.faults import Faults
from tb_lr_plugin._record.settings import Settings

#: While the log cannot be stored, so many bytes wait in memory before the curves get a gap.
_MAX_BACKLOG = 64 << 20
#: Rates alone are uploaded once in this share of the attempt's age, or in so many seconds at most.
_UPLOAD_SHARE, _LONGEST_INTERVAL = 0.01, 60.0
#: What each part of the file must start with, to make sense by itself.
_PREAMBLE = (records.Attempt, records.Shift, records.Setup, records.Group)
#: The records that, like a validation, are uploaded at the next flush whatever the interval.
_URGENT = (records.Save, records.Copy, records.NotKept, records.Removal, records.End)


class Writer:
    """The encoder of an attempt's records, which wait for `flush`. Only `append` is thread-safe."""

    def __init__(
        self, settings: Settings, attempt: records.Attempt, step: int, faults: Faults
    ) -> None:
        now = time.time()
        name = f"events.out.tfevents.{int(now):010d}.{attempt.number:04d}-{attempt.id}"
        self.file = settings.storage.open_log(
            lambda part: f"{settings.folder}/{name}.{part:06d}{records.FILE_SUFFIX}",
            faults.report_outage,
            faults.warn,
        )
        self.file.preamble += frame(events.file_version(now))
        self.file.preamble += frame(events.encode(Entry(attempt, step, now)))
        #: What the reader adds to the stored steps.
        self.shift = 0
        self._monitor = attempt.monitor
        self._began = self._sent = time.monotonic()
        self._urgent = True

    def add(self, record: records.Record, step: int) -> None:
        """Encodes a record at a step of the run, to be stored with the next flush."""
        framed = frame(events.encode(Entry(record, step - self.shift, time.time())))
        validation = isinstance(record, records.Metrics) and self._monitor in record.values
        self._urgent |= validation or isinstance(record, _URGENT)
        if isinstance(record, _PREAMBLE):
            self.file.preamble += framed
        if isinstance(record, records.Shift):
            self.shift = record.by
        elif isinstance(record, records.Attempt):
            self._monitor = record.monitor
        self.file.add(framed)

    def add_chunk(self, header: records.Chunk, blob: bytes, wall_time: float) -> None:
        """Buffers a binary table of rates or metrics, or drops it if too much is still unstored."""
        # After a long outage the curves get a gap, but every validation and checkpoint is kept.
        if self.file.held < _MAX_BACKLOG:
            self.file.add(frame(events.encode(Entry(header, 0, wall_time, (blob,)))))

    def mirror(self, scalars: Mapping[str, float], step: int, wall_time: float) -> None:
        """Buffers plain scalars for TensorBoard's own tabs, unless too much is still unstored."""
        if self.file.held < _MAX_BACKLOG:
            self.file.add(frame(events.encode_scalars(scalars, step, wall_time)))

    def append(self) -> None:
        """Stores the waiting records now, if that is a mere write to the end of a file."""
        self.file.append()

    def flush(self) -> None:
        """Stores the records. On an OSError they are kept, and the next call tries again.

        Where each flush is an upload that is paid for, rates alone go less often as the run ages.
        """
        now = time.monotonic()
        interval = min((now - self._began) * _UPLOAD_SHARE, _LONGEST_INTERVAL)
        if self.file.appends or self._urgent or now - self._sent >= interval:
            self.file.flush()
            self._urgent, self._sent = False, now
