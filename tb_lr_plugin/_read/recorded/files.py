"""Takes in the records of one of our own event files, each once."""

import math
from collections import defaultdict
from functools import partial
from operator import itemgetter

import google_crc32c
import numpy as np

from tb_lr_plugin._analysis.series import Series, Steps
from tb_lr_plugin._format import chunks_v1, events, records
from tb_lr_plugin._format.chunks import Key, Layout
from tb_lr_plugin._format.events import Entry
from tb_lr_plugin._read.events.scanner import Offsets, windows
from tb_lr_plugin._read.recorded.columns import GrowingArray, MetricColumns
from tb_lr_plugin._read.recorded.curves import CurveBuilder
from tb_lr_plugin._read.recorded.sorting import (
    COUNT,
    FIRST,
    LAST,
    LAYOUT,
    ROWS_END,
    ROWS_START,
    START,
    STRIDE,
    Batch,
    ChunkTable,
    PlacedEntry,
    SortedBlock,
    joined,
)
from tb_lr_plugin._read.recorded.stored import ReadAgain, StoredRows, changed


class RecordedFile:
    """The content of one of our event files."""

    def __init__(self, path: str, read_again: ReadAgain | None) -> None:
        """Begins empty. Given `read_again`, the raw rates need not stay in memory."""
        self.path, self._read_again = path, read_again
        #: Every record but the chunks, with their steps as they are stored.
        self.entries: list[Entry] = []
        self.curves: dict[Key, CurveBuilder] = defaultdict(CurveBuilder)
        #: Each metric's points, whose steps include `shift`.
        self.metrics: dict[str, MetricColumns] = defaultdict(MetricColumns)
        self.shift = 0
        #: A step, its epoch and the offset of the record that told it, in no order.
        self.epochs: list[tuple[int, int, int]] = []
        #: Rising steps, and the time at which each was reached.
        self.steps, self.times = GrowingArray(np.float64), GrowingArray(np.float64)
        #: The lowest and the highest step that a record has, as they are stored.
        self.lowest, self.highest = math.inf, -1
        self._time = -math.inf
        self._moment: tuple[int, int | None] = 0, None
        self._last: dict[Key, int] = {}

    @property
    def has_records(self) -> bool:
        """Whether any record of ours has been taken in, other than a chunk of a plan."""
        return self.lowest < math.inf

    @property
    def began(self) -> float:
        """The wall time of the file's first record, or infinity if it has none."""
        return float(self.times.view()[:1].min(initial=math.inf))

    def add(
        self, buffer: bytes, offset: int, starts: Offsets, lengths: Offsets
    ) -> list[tuple[int, ValueError]]:
        """Decodes the Events at these places of a buffer, and stores what they hold.

        `offset` is the buffer's position in the file. Returns the start of each Event that cannot
        be used, with the cause.
        """
        block = SortedBlock(buffer, starts, lengths)
        items: list[PlacedEntry | Batch] = [*block.entries, *block.batches()]
        for item in sorted(items, key=itemgetter(0)):
            if isinstance(item, Batch):
                self._add_batch(item, buffer, offset, block.faults)
                continue
            try:
                self._add_entry(item, buffer, offset)
            except ValueError as error:
                block.faults.append((item.start, error))
        self._add_times(block, buffer)
        return block.faults

    def _add_batch(
        self, batch: Batch, buffer: bytes, offset: int, faults: list[tuple[int, ValueError]]
    ) -> None:
        """Appends the per-step rates and metrics in a batch of chunks to their curves and columns.

        A chunk is a record of many steps' values. One whose steps go back is added to `faults`.
        """
        _, layout, table = batch
        reached = max((self._last.get(key, -1) for key in layout.columns), default=-1)
        if table[FIRST, 0] <= reached:
            behind = table[FIRST] <= reached
            for start, first in table[[START, FIRST]][:, behind].T.tolist():
                faults.append((start, _going_back(reached, first)))
            if not (table := table[:, ~behind]).size:
                return
        first, last, count = int(table[FIRST, 0]), int(table[LAST, -1]), int(table[COUNT].sum())
        rows = joined(buffer, table[ROWS_START], table[ROWS_END])
        # Nearly always there is a row for every step.
        every = not layout.header.uneven and last - first + 1 == count
        steps = np.arange(first, last + 1) if every else _steps_of(layout, table, rows)
        stored = None
        if self._read_again and (layout.header.rates or layout.header.plan):
            kept = None if every else steps
            stored = StoredRows(self.path, self._read_again, layout, table, offset, rows, kept)
        for key in layout.columns:
            values = layout.values(key, rows, count)
            if key[0] == "metrics":
                shifted = steps + self.shift if self.shift else steps
                self.metrics[key[1]].extend(shifted, values, layout.header.epoch)
            else:
                self._last[key] = last
                reread = partial(stored.read, key) if stored else None
                self.curves[key].add(Series(steps, values), reread)
        if layout.header.metrics and layout.header.epoch is not None:
            self.epochs.append((last, layout.header.epoch, offset + int(table[START, -1])))
        if not layout.header.plan:
            self.lowest = min(self.lowest, first)

    def _add_entry(self, placed: PlacedEntry, buffer: bytes, offset: int) -> None:
        """Stores one decoded record, and applies its rates, metrics or shift of steps.

        Raises ValueError if it cannot be used.
        """
        start, length, entry = placed
        record = entry.record
        if isinstance(record, records.Rates):
            key: Key = "plan" if isinstance(record, records.Plan) else "rates", record.group
            points = _points_v1(entry)
            if points.steps[0] <= self._last.get(key, -1):
                raise _going_back(self._last[key], int(points.steps[0]))
            self._last[key] = int(points.steps[-1])
            checksum = google_crc32c.value(buffer[start : start + length])
            reread = partial(self._reread_v1, offset + start, length, checksum)
            self.curves[key].add(points, reread if self._read_again else None)
        elif isinstance(record, records.Chunk):
            raise ValueError("a chunk is not laid out as we write it")
        else:
            self.entries.append(entry)
        if isinstance(record, records.Metrics) and not record.repeats:
            self._add_metrics(record, entry.step, offset + start)
        elif isinstance(record, records.Shift):
            for columns in self.metrics.values():
                columns.shift(record.by - self.shift)
            self.shift = record.by
        self.lowest = min(self.lowest, entry.step)

    def _add_metrics(self, record: records.Metrics, step: int, offset: int) -> None:
        """Adds a point to each metric in the record, which is at `offset` in the file."""
        epoch = record.epoch
        if epoch is not None:
            self.epochs.append((step, epoch, offset))
        elif self._moment[0] == record.moment:
            epoch = self._moment[1]
        self._moment = record.moment, epoch
        for name, value in record.values.items():
            self.metrics[name].append(step + self.shift, float(value), epoch)

    def _add_times(self, block: SortedBlock, buffer: bytes) -> None:
        """Notes the time of each record of the block that is the first to reach its step."""
        planned = np.array([bool(layout.header.plan) for layout in block.layouts], np.bool_)
        table = block.chunks[:, ~planned[block.chunks[LAYOUT]]] if planned.any() else block.chunks
        starts, steps, times = table[START], table[LAST], windows(buffer, "<f8")[table[START] + 1]
        if len(times) > 1 and not (later := times[1:] != times[:-1]).all():
            # The chunks of one flush have one time, which is that of their latest step.
            firsts = np.flatnonzero(np.append(True, later))
            starts, steps, times = starts[firsts], np.maximum.reduceat(steps, firsts), times[firsts]
        refused = {start for start, _ in block.faults}
        others = [(at, e.step, e.wall_time) for at, _, e in block.entries if at not in refused]
        anchors = np.hstack([[starts, steps, times], np.reshape(others, (-1, 3)).T])
        _, reached, at = anchors.take(np.argsort(anchors[0], kind="stable"), axis=1)
        reached = np.where(np.isfinite(at), reached, -1)
        highest = np.maximum.accumulate(np.append(self.highest, reached))
        if len(at := at[highest[1:] > highest[:-1]]):
            at = np.maximum.accumulate(np.maximum(at, self._time))
            self.steps.extend(highest[1:][highest[1:] > highest[:-1]], len(at))
            self.times.extend(at, len(at))
            self.highest, self._time = int(highest[-1]), at[-1]

    def _reread_v1(
        self, offset: int, length: int, checksum: int, low: float, high: float
    ) -> Series:
        """Reads a record of rates in format version 1 again. Raises OSError if it has changed."""
        data = self._read_again(offset, length) if self._read_again else b""
        if google_crc32c.value(data) != checksum:
            raise changed(self.path)
        return _points_v1(events.decode(data))


def _steps_of(layout: Layout, table: ChunkTable, rows: bytes) -> Steps:
    """Returns the training step of each row in these chunks, whose joined bytes are `rows`."""
    if layout.header.uneven:
        return np.frombuffer(rows, layout.row)["step"].astype(np.int64)
    counts = table[COUNT]
    within = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
    return np.asarray(table[FIRST].repeat(counts) + table[STRIDE].repeat(counts) * within)


def _going_back(reached: int, first: int) -> ValueError:
    """Returns the error for rates that begin at a step which was already reached."""
    return ValueError(f"its rates go back from step {reached} to {first}")


def _points_v1(entry: Entry | None) -> Series:
    """Decodes the steps and rates of a record in format version 1. Raises ValueError."""
    if entry is None or not isinstance(entry.record, records.Rates) or len(entry.blobs) < 2:
        raise ValueError("a chunk of rates lacks its steps or its values")
    return Series(*chunks_v1.decode(entry.blobs[0], entry.blobs[1], entry.record.runs))
