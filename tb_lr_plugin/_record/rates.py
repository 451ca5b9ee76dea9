"""Holds the rates and the frequent metrics of recent steps, and writes them as chunks."""

import itertools
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tb_lr_plugin._analysis.outcome.alarm import BlowUpAlarm
from tb_lr_plugin._analysis.series import Floats, Series, Steps, take
from tb_lr_plugin._format import chunks
from tb_lr_plugin._record.faults import Faults
from tb_lr_plugin._record.values import number
from tb_lr_plugin._record.writer import Writer

Resolver = Callable[[Sequence[Any]], ArrayLike]
#: One call of `log_metrics`: the step, the epoch, and a token for each name.
Row = tuple[int, int | None, Mapping[str, Any]]

DEFAULT_GROUP = "default"
BATCH_LOSS = "batch_loss"
#: Mirrored points lie this share of the points so far apart, which makes about 600 of a million.
_MIRROR_GAP = 1 / 50


class SeriesBuffer:
    """A buffer of one group's rates, or of one metric's values, since the last flush.

    The training thread only appends `(step, token)` to `pending`. A token is whatever is cheapest
    to note, such as a counter or a tensor that is still on its device; at flush, on any thread,
    `resolve` turns them into numbers all at once. It gets each token once, in order, and may mask
    those that give no point.
    """

    def __init__(self, name: str, resolve: Resolver | None = None) -> None:
        self.name = name
        self.pending: list[tuple[int, Any]] = []
        self._resolve = resolve or _numbers

    def drain(self) -> Series | None:
        """Empties the buffer, and returns its points as numbers. None if it was empty."""
        if not (batch := _taken(self.pending)):
            return None
        steps, found = _field(batch, 0), self._resolve(_field(batch, 1))
        points = Series(
            np.array(steps, np.int64), np.asarray(found, np.float64).reshape(len(steps))
        )
        mask = getattr(found, "mask", None)
        return points if mask is None else take(points, ~np.broadcast_to(mask, len(steps)))


@dataclass
class MirrorPicker:
    """A picker of the few points of a series that are also written as plain scalars.

    It takes the first hundred and then ever fewer, about 600 of a million, under the thousand that
    TensorBoard would keep. Of a level stretch it takes both ends.
    """

    seen: int = 0
    due: int = 0
    written: tuple[int, float] | None = None
    skipped: tuple[int, float] | None = None
    last: tuple[int, float] | None = None

    def pick(self, points: Series) -> Iterator[tuple[int, float]]:
        """Takes the series' next points, and yields the step and value of those to write."""
        while (index := self.due - self.seen) < len(points):
            point = int(points.steps[index]), float(points.values[index])
            self.due += max(int(self.due * _MIRROR_GAP), 1)
            if self.written and point[1] == self.written[1]:
                self.skipped = point
                continue
            yield from [self.skipped, point] if self.skipped else [point]
            self.written, self.skipped = point, None
        self.seen += len(points)
        self.last = int(points.steps[-1]), float(points.values[-1])


class _Column(NamedTuple):
    """The new points of one series."""

    key: chunks.Key
    epoch: int | None
    points: Series


class SeriesLog:
    """The writer of an attempt's rates and frequent metrics, as chunks and as plain scalars.

    Only appending to `rows` or to a buffer is thread-safe.
    """

    def __init__(self, writer: Writer, faults: Faults) -> None:
        self._writer, self._faults = writer, faults
        self.rows: list[Row] = []
        self._latest_rows: list[Row] = []
        self.buffers: list[tuple[chunks.Kind, SeriesBuffer]] = []
        self._mirrors: dict[chunks.Key, MirrorPicker] = defaultdict(MirrorPicker)
        self._alarm = BlowUpAlarm()

    @property
    def metric_names(self) -> list[str]:
        """The names of the per-step metrics that have been written so far."""
        return [name for kind, name in self._mirrors if kind == "metrics"]

    def rows_at(self, step: int) -> list[Row]:
        """Returns the frequent metrics that were logged at the latest step, if it is this one."""
        return _at(step, self._latest_rows) + _at(step, self.rows)

    def discard(self) -> None:
        """Drops the buffered rates and metrics without writing them."""
        self.rows.clear()
        for _, buffer in self.buffers:
            buffer.pending.clear()

    def drain(self, wall_time: float, buffers: bool = True) -> None:
        """Moves the buffered metrics and rates to the log, and warns if the loss has blown up.

        Without `buffers`, only the metrics in `rows` are moved.
        """
        found: list[_Column] = []
        for kind, buffer in list(self.buffers) if buffers else ():
            what = "the learning rate of " if kind == "rates" else ""
            with self._faults.guard(f"work out {what}{buffer.name!r}"):
                if points := buffer.drain():
                    found += self._fresh((kind, buffer.name), None, points)
        if taken := _taken(self.rows):
            self._latest_rows = _at(taken[-1][0], self._latest_rows) + _at(taken[-1][0], taken)
        for epoch, rows in itertools.groupby(taken, itemgetter(1)):
            for name, points in self._columns(list(rows)):
                found += self._fresh(("metrics", name), epoch, points)
        self._write(found, wall_time)
        for (kind, name), _, points in found:
            if kind == "metrics":
                self.watch_for_blow_up(name, points.steps, points.values)

    def watch_for_blow_up(
        self, name: str, steps: Sequence[int] | Steps, values: Sequence[float] | Floats
    ) -> None:
        """Warns, once in an attempt, if a metric's points show that the loss has blown up."""
        with self._faults.guard("watch the loss"):
            if sentence := self._alarm.see(name, steps, values):
                self._faults.warn(sentence, key="blow-up")

    def plan(self, groups: Mapping[str, Series], wall_time: float) -> None:
        """Writes each group's planned rates."""
        columns = [_Column(("plan", name), None, s) for name, s in groups.items() if len(s)]
        self._write(columns, wall_time)

    def finish(self, wall_time: float) -> None:
        """Writes each series' last point as a plain scalar, unless that is done already."""
        for key, mirror in self._mirrors.items():
            if mirror.last and mirror.last != mirror.written:
                self._writer.mirror({_tag(key): mirror.last[1]}, mirror.last[0], wall_time)

    def _columns(self, rows: list[Row]) -> Iterator[tuple[str, Series]]:
        """Yields one series for each metric's name in the rows, in linear time."""
        steps: dict[str, list[int]] = defaultdict(list)
        tokens: dict[str, list[Any]] = defaultdict(list)
        # Neighbouring rows mostly have the same names, and are then taken apart together.
        for names, alike in itertools.groupby(rows, lambda row: row[2].keys()):
            stretch = list(alike)
            its_steps, logged = _field(stretch, 0), _field(stretch, 2)
            for name in names:
                steps[name] += its_steps
                tokens[name] += map(itemgetter(name), logged)
        for name, own in tokens.items():
            with self._faults.guard(f"read the metric {name!r}"):
                yield name, Series(np.array(steps[name], np.int64), np.array(_numbers(own)))

    def _fresh(self, key: chunks.Key, epoch: int | None, points: Series) -> Iterator[_Column]:
        """Yields a series without any point whose step goes back. Writes a few as plain scalars."""
        mirror = self._mirrors[key]
        before = np.maximum.accumulate(np.append((mirror.last or [0])[0], points.steps[:-1]))
        # A group has one rate a step; the first that was noted stands.
        points = take(points, points.steps >= before + (key[0] == "rates"))
        if len(points):
            yield _Column(key, epoch, points)
            for step, value in mirror.pick(points):
                self._writer.mirror({_tag(key): value}, step, time.time())

    def _write(self, columns: list[_Column], wall_time: float) -> None:
        """Writes series as binary tables. Neighbours with the same steps and epoch share one."""
        # A rate has no epoch of its own, so it goes with whichever metrics follow it.
        first = next((column.epoch for column in columns if column.key[0] == "metrics"), None)

        def table(column: _Column) -> tuple[bytes, int | None]:
            epoch = column.epoch if column.key[0] == "metrics" else first
            return column.points.steps.tobytes(), epoch

        for (_, epoch), alike in itertools.groupby(columns, table):
            members = list(alike)
            steps = members[0].points.steps - self._writer.shift
            values = {column.key: column.points.values for column in members}
            for header, blob in chunks.encode(steps, values, epoch):
                self._writer.add_chunk(header, blob, wall_time)


def _field(rows: Sequence[tuple[Any, ...]], index: int) -> list[Any]:
    """Returns the item at this index of each row.

    `zip(*rows)` would hold an iterator for each row, and so set off full garbage collections.
    """
    return list(map(itemgetter(index), rows))


def _numbers(tokens: Sequence[Any]) -> Sequence[float]:
    """Returns the tokens as floats."""
    return tokens if set(map(type, tokens)) == {float} else [number(token) for token in tokens]


def _at(step: int, rows: list[Row]) -> list[Row]:
    """Returns the rows at the list's end that are of this step."""
    return list(itertools.takewhile(lambda row: row[0] == step, reversed(rows)))[::-1]


def _taken(pending: list[Any]) -> list[Any]:
    """Removes and returns the list's items. What another thread appends meanwhile stays in it."""
    batch = pending[: len(pending)]
    del pending[: len(batch)]
    return batch


def _tag(key: chunks.Key) -> str:
    """Returns the tag under which a series is written as plain scalars."""
    kind, name = key
    if kind == "metrics":
        return name
    return "learning_rate" if name == DEFAULT_GROUP else f"learning_rate/{name}"
