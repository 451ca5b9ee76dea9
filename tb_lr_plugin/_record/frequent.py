"""Decides which calls of `log_metrics` are rows of a chunk, and which are records of their own."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from tb_lr_plugin._analysis.names import is_held_out
from tb_lr_plugin._record.faults import Faults

#: A score that comes at this many steps in a row, in one epoch, is no validation. Chosen by eye.
STREAK = 20


class Frequency:
    """A classifier of metrics into per-step ones, to buffer, and validations, to write at once."""

    def __init__(self, monitor: str | None, faults: Faults) -> None:
        self._monitor, self._faults = monitor, faults
        self._last: tuple[int, int | None] = 0, None
        self._streak = 0
        #: The names of the latest call that held no score. Another such call needs no judging.
        self.usual: frozenset[str] = frozenset()

    def is_frequent(self, values: Mapping[str, Any], step: int, epoch: int | None) -> bool:
        """Whether metrics can be buffered: none is a validation's, or such come at every step.

        The monitored metric counts as a validation's. It warns if that comes at `STREAK` steps in a
        row.
        """
        if not has_a_score(values, self._monitor):
            self.usual = frozenset(values)
            return True
        if (step, epoch) != self._last:
            self._streak = self._streak + 1 if (step - 1, epoch) == self._last else 1
            self._last = step, epoch
        if self._streak == STREAK and self._monitor in values:
            self._faults.warn(
                f"the monitored metric {self._monitor!r} is logged at every step. If it is "
                "measured on that step's batch, its best is one lucky batch. Monitor a validation "
                "metric, or pass monitor=None."
            )
        return self._streak >= STREAK


def has_a_score(values: Mapping[str, Any], monitor: str | None) -> bool:
    """Whether the monitor, or any validation or test metric, is among the metrics."""
    return monitor in values or _any_held_out(tuple(values))


@lru_cache(maxsize=1024)
def _any_held_out(names: tuple[str, ...]) -> bool:
    """Whether any of the names is that of a validation or test metric."""
    return any(map(is_held_out, names))
