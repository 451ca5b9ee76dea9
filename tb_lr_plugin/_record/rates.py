"""Holds the rates of recent steps, and writes them as chunks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tb_lr_plugin._analysis.series import Floats, Series, Steps
from tb_lr_plugin._format import chunks, records
from tb_lr_plugin._record.writer import Writer

Resolver = Callable[[Sequence[Any]], ArrayLike]

DEFAULT_GROUP = "default"
CHUNK = 4096


class SeriesBuffer:
    """One group's steps since the last flush.

    The training thread only appends `(step, token)` to `pending`. A token is whatever is cheapest
    to note, such as a counter or a tensor that is still on its device; at flush, on any thread,
    `resolve` turns them into rates all at once.
    """

    def __init__(self, group: str, resolve: Resolver | None = None) -> None:
        self.group = group
        self.pending: list[tuple[int, Any]] = []
        self._resolve = resolve

    def drain(self) -> Series | None:
        # Another thread may append meanwhile, so take only what is there now.
        batch = self.pending[: len(self.pending)]
        if not batch:
            return None
        del self.pending[: len(batch)]
        steps, tokens = zip(*batch, strict=True)
        values = np.asarray(self._resolve(tokens) if self._resolve else tokens, np.float64)
        return Series(np.asarray(steps, np.int64), values.reshape(len(steps)))


def write_chunks(
    writer: Writer, kind: type[records.Rates], group: str, points: Series, at: tuple[int, float]
) -> None:
    """`at` is the run's step and the time at which it was reached."""
    for start in range(0, len(points), CHUNK):
        part = slice(start, start + CHUNK)
        values, runs = chunks.encode_values(points.values[part])
        steps = chunks.encode_steps(points.steps[part] - writer.shift)
        writer.add(kind(group, runs), *at, blobs=(steps, values))


@dataclass
class Mirror:
    """A picker of the few rates that are also written as plain scalars."""

    due: int = 0
    written: float | None = None
    skipped: tuple[int, float] | None = None

    def pick(self, steps: Steps, values: Floats) -> list[tuple[int, float]]:
        picked = []
        while (index := int(np.searchsorted(steps, self.due))) < len(steps):
            point = int(steps[index]), float(values[index])
            # Under a thousand in ten million steps, which is all that TensorBoard would keep.
            self.due = point[0] + max(min(point[0] // 20, 1000), point[0] // 100, 1)
            if point[1] == self.written:
                self.skipped = point
                continue
            picked += [self.skipped, point] if self.skipped else [point]
            self.written, self.skipped = point[1], None
        return picked


class RateLog:
    """The rates in the log: each group's, in the order of their steps. Not thread-safe."""

    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._mirrors: dict[str, Mirror] = {}
        self._last: dict[str, tuple[int, float]] = {}

    def write(self, group: str, points: Series, at: tuple[int, float]) -> None:
        # A group has one rate a step; the first that was noted stands.
        before = np.append(self._last.get(group, (0, 0.0))[0], points.steps[:-1])
        fresh = points.steps > np.maximum.accumulate(before)
        points = Series(points.steps[fresh], points.values[fresh])
        if not len(points):
            return
        write_chunks(self._writer, records.Rates, group, points, at)
        self._last[group] = int(points.steps[-1]), float(points.values[-1])
        mirror = self._mirrors.setdefault(group, Mirror())
        for step, value in mirror.pick(points.steps, points.values):
            self._writer.mirror({_tag(group): value}, step, at[1])

    def finish(self, wall_time: float) -> None:
        for group, (step, value) in self._last.items():
            self._writer.mirror({_tag(group): value}, step, wall_time)


def _tag(group: str) -> str:
    return "learning_rate" if group == DEFAULT_GROUP else f"learning_rate/{group}"
