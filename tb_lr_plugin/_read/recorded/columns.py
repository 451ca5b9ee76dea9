"""Arrays that grow at their end, so that a reload pays only for what is new."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from tb_lr_plugin._analysis.model import Readings


class GrowingArray:
    """A NumPy array that can be appended to. A view that it has handed out never changes."""

    def __init__(self, dtype: DTypeLike) -> None:
        self._array: NDArray[Any] = np.empty(0, dtype)
        self._size = 0
        #: Single items wait here, since NumPy is slow at taking one.
        self.singles: list[float] = []

    def extend(self, items: ArrayLike, count: int) -> None:
        """Appends `count` items. `items` may be one value for all of them."""
        self._take_singles()
        end = self._size + count
        if end > len(self._array):
            # Room that is never written to takes no memory.
            grown = np.empty(4 * end if self._size else end, self._array.dtype)
            grown[: self._size] = self._array[: self._size]
            self._array = grown
        self._array[self._size : end] = items
        self._size = end

    def view(self) -> NDArray[Any]:
        """Returns the items so far, without copying them."""
        self._take_singles()
        return self._array[: self._size]

    def _take_singles(self) -> None:
        """Moves the items that were appended one by one into the array."""
        if singles := self.singles:
            self.singles = []
            self.extend(singles, len(singles))


class MetricColumns:
    """One metric's points in one file, in the order in which they were logged."""

    def __init__(self) -> None:
        self._steps, self._values = GrowingArray(np.int64), GrowingArray(np.float64)
        #: None until a point has an epoch, which a per-step loss often never does.
        self._epochs: GrowingArray | None = None
        self._count, self._last, self._in_order = 0, 0, True

    def append(self, step: int, value: float, epoch: int | None) -> None:
        """Adds one point."""
        if epochs := self._note(step, step, 1, epoch):
            epochs.singles.append(np.nan if epoch is None else epoch)
        self._steps.singles.append(step)
        self._values.singles.append(value)

    def extend(self, steps: NDArray[np.int64], values: ArrayLike, epoch: int | None) -> None:
        """Adds points at rising steps, all of one epoch."""
        count = len(steps)
        if epochs := self._note(int(steps[0]), int(steps[-1]), count, epoch):
            epochs.extend(np.nan if epoch is None else epoch, count)
        self._steps.extend(steps, count)
        self._values.extend(values, count)

    def shift(self, by: int) -> None:
        """Adds a number to the step of every point so far."""
        moved, self._steps = self._steps.view() + by, GrowingArray(np.int64)
        self._steps.extend(moved, len(moved))
        self._last += by

    def readings(self) -> Readings:
        """Returns the points so far, in the order of their steps."""
        epochs = self._epochs.view() if self._epochs else np.broadcast_to(np.nan, self._count)
        readings = Readings(self._steps.view(), self._values.view(), epochs)
        return readings if self._in_order else in_order([readings])

    def _note(self, first: int, last: int, count: int, epoch: int | None) -> GrowingArray | None:
        """Updates the count and the in-order flag for new points from step `first` to `last`.

        Returns the array to append their epochs to, or None while no point has had an epoch.
        """
        if epoch is not None and self._epochs is None:
            self._epochs = GrowingArray(np.float64)
            self._epochs.extend(np.nan, self._count)
        self._in_order &= first >= self._last
        self._count, self._last = self._count + count, last
        return self._epochs


def in_order(parts: list[Readings]) -> Readings:
    """Joins readings of one metric, and sorts them by step."""
    columns = [
        np.concatenate(c) for c in zip(*((p.steps, p.values, p.epochs) for p in parts), strict=True)
    ]
    if (np.diff(columns[0]) < 0).any():
        order = np.argsort(columns[0], kind="stable")
        columns = [column[order] for column in columns]
    return Readings(*columns)
