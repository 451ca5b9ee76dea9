"""Finds the moments of a third-party log by their step or their epoch."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tb_lr_plugin._analysis.model import Readings
from tb_lr_plugin._read.existing.conventions import Convention
from tb_lr_plugin._read.existing.segments import BuiltAttempt, epochs_at

#: The last steps before a save are seldom logged, so it may be at this multiple of the last
#: logged step. Chosen by eye.
_UNLOGGED_END = 1.1


class SavePoint(NamedTuple):
    """A point of a third-party log at which a checkpoint may have been saved."""

    attempt: int
    step: int
    epoch: int | None
    #: The index among the main metric's readings, if that was measured at this point.
    validation: int | None


@dataclass(frozen=True)
class Timeline:
    """A third-party run's history, in which possible save points are found by step or epoch."""

    attempts: Sequence[BuiltAttempt]
    convention: Convention
    monitor: str | None
    #: What the main metric's logged step counts, and what was added to it.
    by_epoch: bool
    shift: int
    #: Whether the metrics' steps are updates, and not merely epochs.
    has_steps: bool

    def readings(self, attempt: int) -> Readings | None:
        """Returns the main metric's readings in one attempt, if it has any."""
        return self.attempts[attempt].segment.metrics.get(self.monitor or "")

    @cached_property
    def last_epoch(self) -> int:
        """The highest epoch that the log reached, or 0 if it counts none."""
        found = [
            *(r.epochs for i in range(len(self.attempts)) if (r := self.readings(i))),
            *(s.x for built in self.attempts if (s := built.segment.scales.get("epoch"))),
        ]
        return int(max((np.ceil(np.nan_to_num(epochs[-1])) for epochs in found), default=0))

    def at_step(self, step: int) -> list[SavePoint]:
        """Returns the point with this step in each attempt that reached it."""
        found: list[SavePoint] = []
        for attempt, built in enumerate(self.attempts):
            segment, readings = built.segment, self.readings(attempt)
            latest = attempt == len(self.attempts) - 1 and not found
            if segment.start < step <= segment.end * (_UNLOGGED_END if latest else 1):
                index = int(readings.steps.searchsorted(step)) if readings else 0
                if readings and index < len(readings) and readings.steps[index] == step:
                    found.append(SavePoint(attempt, step, readings.epoch(index), index))
                elif step <= segment.end or not self.by_epoch:
                    ends = segment.scales.get("epoch")
                    epoch = int(epochs_at(ends, np.array([float(step)]))[0]) if ends else None
                    found.append(SavePoint(attempt, step, epoch, None))
        return found

    def at_epoch(self, epoch: int) -> list[SavePoint]:
        """Returns the points of this epoch: one for each validation in it, in each attempt."""
        found = []
        for attempt, built in enumerate(self.attempts):
            readings, ends = self.readings(attempt), built.segment.scales.get("epoch")
            if readings and len(indices := np.flatnonzero(readings.epochs == epoch)):
                steps = readings.steps[indices].tolist()
                firsts = dict(zip(reversed(steps), reversed(indices.tolist()), strict=True))
                found += [SavePoint(attempt, step, epoch, index) for step, index in firsts.items()]
            elif ends and ends.x[0] <= epoch <= ends.x[-1]:
                step = round(float(ends.to_steps(np.array([float(epoch)]))[0]))
                if built.segment.start < step <= built.segment.end:
                    found.append(SavePoint(attempt, step, epoch, None))
        return found

    def metrics(self, moment: SavePoint) -> dict[str, float]:
        """Returns the value of each metric that was logged at this point."""
        found = {}
        for name, readings in self.attempts[moment.attempt].segment.metrics.items():
            index, stop = readings.steps.searchsorted([moment.step, moment.step + 1]).tolist()
            # Where steps are logged sparsely, several epochs share one.
            while index < stop and readings.epoch(index) not in (None, moment.epoch):
                index += 1
            if index < stop:
                found[name] = float(readings.values[index])
        return found
