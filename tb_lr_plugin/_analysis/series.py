"""Series of points, and long curves whose raw points can stay on disk."""

from __future__ import annotations

import math
import zlib
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from tb_lr_plugin._analysis.thinning import BLOCK, outline_indices

Steps = NDArray[np.int64]
Floats = NDArray[np.float64]

#: A few operations in float32, which has seven digits, change a value by less than this share.
FLOAT32_ERROR = 1e-6


@dataclass(frozen=True, eq=False)
class Series:
    """Values by step, as two NumPy arrays of one length. The steps never decrease."""

    steps: Steps
    values: Floats

    def __len__(self) -> int:
        return len(self.steps)


def take(series: Series, which: slice | NDArray[np.intp] | NDArray[np.bool_]) -> Series:
    """Returns the points that a slice, an array of indices or a mask selects."""
    return Series(series.steps[which], series.values[which])


def join(parts: Iterable[Series]) -> Series:
    """Returns the series one after the other, as one series."""
    listed = [Series(np.empty(0, np.int64), np.empty(0)), *parts]
    return Series(
        np.concatenate([part.steps for part in listed]),
        np.concatenate([part.values for part in listed]),
    )


class PointLoader(Protocol):
    """A function that loads a curve's raw points between two steps, possibly from disk.

    The reader supplies one that reads a long curve's event file again, so that only the curve's
    outline stays in memory.
    """

    def __call__(self, low: float, high: float, /) -> Series:
        """Returns at least the points between two steps, and the nearest on either side."""


def covering(firsts: Sequence[int], lasts: Sequence[int], low: float, high: float) -> slice:
    """Returns the slice of parts that covers the steps `low` to `high`, and a point either side.

    The parts are consecutive, and are given by their first and last steps.
    """
    start = max(bisect_left(firsts, low) - 1, 0)
    return slice(start, max(bisect_left(lasts, high + 1), start) + 1)


@dataclass(frozen=True, eq=False)
class Piece:
    """A stretch of consecutive points of a curve, at least one, which may stay on disk."""

    count: int
    checksum: int
    #: A subset of the raw points with the first, the last and every block's extremes.
    outline: Series
    #: Loads the raw points between two steps. It may read a file, so prefer `outline` if that does.
    around: PointLoader

    @staticmethod
    def of(series: Series, reload: PointLoader | None = None) -> Piece:
        """Returns a piece of these points. With `reload`, it does not keep them in memory."""
        outline = take(series, outline_indices(series.values))
        # The sum tells of every value, the outline of their order, and both take little time.
        total = int(np.ascontiguousarray(series.values).view(np.uint64).sum())
        checksum = zlib.crc32(outline.steps.data) ^ total
        return Piece(len(series), checksum, outline, reload or (lambda low, high: series))

    def load(self) -> Series:
        """Returns every raw point of the piece, which may read a file."""
        return self.around(-math.inf, math.inf)

    @cached_property
    def first(self) -> int:
        """The step of the first point."""
        return int(self.outline.steps[0])

    @cached_property
    def last(self) -> int:
        """The step of the last point."""
        return int(self.outline.steps[-1])


@dataclass(frozen=True, eq=False)
class Curve:
    """One group's rates by step, held in pieces. With no pieces it is empty, and false."""

    pieces: tuple[Piece, ...] = ()

    @staticmethod
    def of(series: Series) -> Curve:
        """Returns a curve that keeps these points in memory."""
        return Curve((Piece.of(series),) if len(series) else ())

    @staticmethod
    def joined(curves: Iterable[Curve]) -> Curve:
        """Returns the curves one after the other, as one curve. It reads no file."""
        return Curve(tuple(piece for curve in curves for piece in curve.pieces))

    def __len__(self) -> int:
        return sum(piece.count for piece in self.pieces)

    @property
    def first(self) -> int:
        """The step of the first point. The curve must not be empty."""
        return self.pieces[0].first

    @property
    def last(self) -> int:
        """The step of the last point. The curve must not be empty."""
        return self.pieces[-1].last

    @property
    def first_rate(self) -> float:
        """The rate at the first point. The curve must not be empty."""
        return float(self.pieces[0].outline.values[0])

    @property
    def last_rate(self) -> float:
        """The rate at the last point. The curve must not be empty."""
        return float(self.pieces[-1].outline.values[-1])

    @property
    def is_constant(self) -> bool:
        """Whether every point has the same rate. The curve must not be empty."""
        return not np.ptp(self.outline.values)

    @cached_property
    def signature(self) -> tuple[tuple[int, ...], ...]:
        """A key that is equal for two curves of one run if they are identical."""
        return tuple((p.first, p.last, p.count, p.checksum) for p in self.pieces)

    @cached_property
    def outline(self) -> Series:
        """A subset of the points that has every extreme, and needs no file to be read."""
        return join(piece.outline for piece in self.pieces)

    def series(self) -> Series:
        """Returns every raw point, which may read files."""
        # Filled in place: joining would hold a long curve twice.
        whole, at = Series(np.empty(len(self), np.int64), np.empty(len(self))), 0
        for piece in self.pieces:
            points, part = piece.load(), slice(at, at + piece.count)
            whole.steps[part], whole.values[part], at = points.steps, points.values, part.stop
        return whole

    def window(self, low: float, high: float, width: int) -> Series:
        """Returns enough points around these steps to draw every extreme on `width` pixels."""
        if not self.pieces:
            return self.outline
        first, last = self.first, self.last
        share = (min(high, last) - max(low, first) + 1) / (last - first + 1)
        if share * len(self) > width * BLOCK:
            return self.outline
        pieces = self.pieces[covering(*self._ends, low, high)]
        return join(piece.around(low, high) for piece in pieces)

    @cached_property
    def _ends(self) -> tuple[list[int], list[int]]:
        """The first step of each piece, and the last step of each."""
        return [piece.first for piece in self.pieces], [piece.last for piece in self.pieces]

    def at(self, steps: Steps) -> Floats:
        """Returns the rate of the latest update up to each step; NaN before the first."""
        found = np.full(len(steps), np.nan)
        homes = np.searchsorted(self._ends[0], steps, "right") - 1
        for home in np.unique(homes[homes >= 0]):
            here = homes == home
            points = self.pieces[home].around(steps[here].min(), steps[here].max())
            found[here] = points.values[np.searchsorted(points.steps, steps[here], "right") - 1]
        return found

    def rate_at(self, step: int) -> float:
        """Returns the rate of the latest update up to one step; NaN before the first."""
        return float(self.at(np.array([step]))[0])

    def shifted(self, by: int) -> Curve:
        """Returns the same curve, so many steps later."""

        def move(points: Series) -> Series:
            return Series(points.steps + by, points.values)

        def moved(piece: Piece) -> Piece:
            def around(low: float, high: float) -> Series:
                return move(piece.around(low - by, high - by))

            return replace(piece, outline=move(piece.outline), around=around)

        return Curve(tuple(map(moved, self.pieces))) if by else self

    def split(self, step: int) -> tuple[Curve, Curve]:
        """Returns the points up to `step`, and those after it."""
        before = [piece for piece in self.pieces if piece.last <= step]
        after = [piece for piece in self.pieces if piece.first > step]
        for piece in self.pieces:
            if piece.first <= step < piece.last:
                points = piece.load()
                before.append(Piece.of(take(points, points.steps <= step)))
                after.insert(0, Piece.of(take(points, points.steps > step)))
        return Curve(tuple(before)), Curve(tuple(after))
