"""Takes in the records of one of our own event files, each once."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial

import google_crc32c
import numpy as np
from numpy.typing import NDArray

from tb_lr_plugin._analysis.series import Series, Steps
from tb_lr_plugin._format import chunks, chunks_v1, events, records
from tb_lr_plugin._format.chunks import Key, Layout, Parsed
from tb_lr_plugin._format.events import Entry
from tb_lr_plugin._read.recorded.columns import Column, MetricColumns
from tb_lr_plugin._read.recorded.curves import CurveBuilder

#: Takes an offset and a count, and reads the file again.
ReadAgain = Callable[[int, int], bytes]


@dataclass
class _Batch:
    """Chunks with the same columns, which are decoded together."""

    chunks: list[Parsed] = field(default_factory=list)
    rows: list[bytes] = field(default_factory=list)
    #: Where each chunk's event starts in the file.
    offsets: list[int] = field(default_factory=list)
    #: Each event's time, as it is stored.
    times: list[bytes] = field(default_factory=list)
    count: int = 0
    last: int = -1


class RecordedFile:
    """What one event file holds. It is false until it has taken in a record of ours."""

    def __init__(self, path: str, read_again: ReadAgain | None) -> None:
        """With `read_again`, the rates need not stay in memory."""
        self.path, self._read_again = path, read_again
        #: All but the chunks, with their steps as they are stored.
        self.entries: list[Entry] = []
        self.curves: dict[Key, CurveBuilder] = defaultdict(CurveBuilder)
        #: Their steps include `shift`.
        self.metrics: dict[str, MetricColumns] = defaultdict(MetricColumns)
        self.shift = 0
        #: A step and its epoch, for each step at which that was told.
        self.epochs: list[tuple[int, int]] = []
        #: Rising steps, and the time at which each was reached.
        self.steps, self.times = Column(np.float64), Column(np.float64)
        self.lowest, self.highest = math.inf, -1
        self._time = -math.inf
        self._timed: list[tuple[int, float]] = []
        self._moment: tuple[int, int | None] = 0, None
        self._parser = chunks.Parser()
        self._batches: dict[Layout, _Batch] = {}
        self._last: dict[Key, int] = {}

    def __bool__(self) -> bool:
        return self.lowest < math.inf

    @property
    def began(self) -> float:
        return float(self.times.view()[:1].min(initial=math.inf))

    def add(self, data: bytes, offset: int) -> None:
        """Takes a serialized Event. Raises ValueError, with the cause, if it cannot be used."""
        chunk = self._parser.parse(data)
        if chunk is None:
            if events.may_be_ours(data) and (entry := events.decode(data)):
                self.settle()
                self._add_entry(entry, data, offset)
            return
        layout, first, last, _, count, start, end = chunk
        batch = self._batches.get(layout)
        if batch is None or first <= batch.last or batch.count + count > chunks.MAX_ROWS:
            batch = self._begin_batch(layout, first)
        batch.chunks.append(chunk)
        batch.rows.append(data[start:end])
        batch.offsets.append(offset)
        batch.times.append(data[1:9])
        batch.count += count
        batch.last = last

    def settle(self) -> None:
        """Decodes the chunks that are waiting. Call it before looking at the series."""
        for layout in list(self._batches):
            self._decode(layout)
        # The chunks of one flush have one time, which is that of their latest step.
        latest = {wall_time: step for step, wall_time in sorted(self._timed)}
        self._reach((step, at) for at, step in latest.items() if math.isfinite(at))
        self._timed = []

    def _begin_batch(self, layout: Layout, first: int) -> _Batch:
        for other in list(self._batches):
            if other is layout or not layout.columns.keys().isdisjoint(other.columns):
                self._decode(other)
        for key in layout.columns:
            self._check_order(key, first)
        return self._batches.setdefault(layout, _Batch())

    def _check_order(self, key: Key, first: int) -> None:
        if key[0] != "metrics" and first <= self._last.get(key, -1):
            raise ValueError(f"its rates go back from step {self._last[key]} to {first}")

    def _decode(self, layout: Layout) -> None:
        batch = self._batches.pop(layout)
        _, (first, *_), lasts, _, _, starts, ends = zip(*batch.chunks, strict=True)
        rows, last = b"".join(batch.rows), batch.last
        # Nearly always there is a row for every step.
        every = not layout.header.uneven and last - first + 1 == batch.count
        steps = np.arange(first, last + 1) if every else chunks.steps_of(batch.chunks, rows)
        stored = None
        if self._read_again and (layout.header.rates or layout.header.plan):
            spans = np.add([starts, ends], batch.offsets).T
            kept = range(first, last + 1) if every else steps
            stored = _Stored(self, layout, spans, google_crc32c.value(rows), kept)
        for key in layout.columns:
            values = layout.values(key, rows, batch.count)
            self._last[key] = last
            if key[0] == "metrics":
                self.metrics[key[1]].extend(
                    steps + self.shift if self.shift else steps, values, layout.header.epoch
                )
            else:
                self.curves[key].add(
                    Series(steps, values), partial(stored.read, key) if stored else None
                )
        if layout.header.metrics and layout.header.epoch is not None:
            self.epochs.append((last, layout.header.epoch))
        if not layout.header.plan:
            self.lowest = min(self.lowest, first)
            self._timed += zip(
                lasts, np.frombuffer(b"".join(batch.times), "<f8").tolist(), strict=True
            )

    def _add_entry(self, entry: Entry, data: bytes, offset: int) -> None:
        record = entry.record
        if isinstance(record, records.Rates):
            key: Key = "plan" if isinstance(record, records.Plan) else "rates", record.group
            points = _points_v1(entry)
            self._check_order(key, int(points.steps[0]))
            self._last[key] = int(points.steps[-1])
            reread = partial(self._reread_v1, offset, len(data), google_crc32c.value(data))
            self.curves[key].add(points, reread if self._read_again else None)
        elif isinstance(record, records.Chunk):
            raise ValueError("a chunk is not laid out as we write it")
        else:
            self.entries.append(entry)
        if isinstance(record, records.Metrics) and not record.repeats:
            self._add_metrics(record, entry.step)
        elif isinstance(record, records.Shift):
            for columns in self.metrics.values():
                columns.shift(record.by - self.shift)
            self.shift = record.by
        self.lowest = min(self.lowest, entry.step)
        self._reach([(entry.step, entry.wall_time)])

    def _add_metrics(self, record: records.Metrics, step: int) -> None:
        epoch = record.epoch
        if epoch is not None:
            self.epochs.append((step, epoch))
        elif self._moment[0] == record.moment:
            epoch = self._moment[1]
        self._moment = record.moment, epoch
        for name, value in record.values.items():
            self.metrics[name].append(step + self.shift, float(value), epoch)

    def _reach(self, anchors: Iterable[tuple[int, float]]) -> None:
        steps, times = self.steps.singles, self.times.singles
        for step, wall_time in anchors:
            if step > self.highest:
                self.highest = step
                if wall_time > self._time:
                    self._time = wall_time
                steps.append(step)
                times.append(self._time)

    def read_again(self, spans: NDArray[np.int64], checksum: int) -> bytes:
        """Joins these parts of the file. Raises OSError unless they are as they were."""
        start = int(spans[0, 0])
        data = self._read_again(start, int(spans[-1, 1]) - start) if self._read_again else b""
        if len(spans) > 1:
            data = b"".join([data[low:high] for low, high in (spans - start).tolist()])
        if google_crc32c.value(data) != checksum:
            raise OSError(f"{self.path} has changed since it was read. Reload.")
        return data

    def _reread_v1(self, offset: int, length: int, checksum: int) -> Series:
        data = self.read_again(np.array([[offset, offset + length]]), checksum)
        return _points_v1(events.decode(data))


@dataclass(frozen=True)
class _Stored:
    """Where a batch's rows lie in their file."""

    file: RecordedFile
    layout: Layout
    spans: NDArray[np.int64]
    checksum: int
    steps: range | Steps

    def read(self, key: Key) -> Series:
        steps = self.steps
        rows = self.file.read_again(self.spans, self.checksum) if self.layout.row.itemsize else b""
        at = np.arange(steps.start, steps.stop) if isinstance(steps, range) else steps
        return Series(at, self.layout.values(key, rows, len(at)))


def _points_v1(entry: Entry | None) -> Series:
    if entry is None or not isinstance(entry.record, records.Rates) or len(entry.blobs) < 2:
        raise ValueError("a chunk of rates lacks its steps or its values")
    return Series(*chunks_v1.decode(entry.blobs[0], entry.blobs[1], entry.record.runs))
