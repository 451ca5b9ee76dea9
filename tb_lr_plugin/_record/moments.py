"""Decides which metrics and which saves describe the same weights, whichever comes first."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from tb_lr_plugin._analysis.names import is_held_out, is_validation
from tb_lr_plugin._format.records import Checkpoint
from tb_lr_plugin._record.faults import Faults


@dataclass
class Moment:
    """One state of the weights."""

    number: int
    step: int
    epoch: int | None = None
    names: set[str] = field(default_factory=set)
    #: Of the monitored metric.
    value: float | None = None
    #: How many saves of it were begun.
    saves: int = 0
    #: The first complete save that the keeper could copy, and whether a hard link will do.
    source: tuple[Checkpoint, bool] | None = None
    secured: bool = False

    @property
    def label(self) -> str:
        return f"step_{self.step}" if self.epoch is None else f"epoch_{self.epoch:02d}"

    def __str__(self) -> str:
        return f"step {self.step}" if self.epoch is None else f"epoch {self.epoch}"


class Moments:
    """A moment ends with the next update.

    So it does with a new epoch or a second validation. A loop that never reports its steps is
    followed by its pattern: its moment also ends when any metric comes again, or, if it saves
    before it measures, with the next save.
    """

    def __init__(self, monitor: str, step: int, faults: Faults) -> None:
        self._monitor, self.start, self._faults = monitor, step, faults
        self._count = 0
        self._saves_first: bool | None = None
        self._seen: dict[str, None] = {}
        self._first_validation: int | None = None
        self.current = self.aside(step)

    def measured(self, step: int, values: Mapping[str, float], epoch: int | None) -> Moment:
        now = self.current
        new_epoch = None not in (epoch, now.epoch) and epoch != now.epoch
        if step != now.step or new_epoch or any(map(self._ends, now.names.intersection(values))):
            now = self.current = self.aside(step)
        if self._saves_first is None:
            self._saves_first = now.saves > 0
        now.names.update(values)
        now.epoch = now.epoch if epoch is None else epoch
        now.value = values.get(self._monitor, now.value)

        self._seen.update(dict.fromkeys(values))
        if self._first_validation is None and any(map(is_validation, values)):
            self._first_validation = now.number
        # A whole validation has gone by: say it now, while a restart is still cheap.
        if self._first_validation not in (None, now.number):
            self.check_monitor()
        return now

    def saved(self, step: int) -> Moment:
        now = self.current
        stepless = step == self.start
        if step != now.step or (stepless and self._saves_first and now.names):
            now = self.current = self.aside(step)
        now.saves += 1
        return now

    def aside(self, step: int) -> Moment:
        self._count += 1
        return Moment(self._count, step)

    def shift(self, by: int) -> None:
        self.start += by
        self.current.step += by

    def check_monitor(self) -> None:
        if self._seen and self._monitor not in self._seen:
            self._faults.warn(
                f"the monitored metric {self._monitor!r} has not appeared, so no best checkpoint "
                f"is kept. Set monitor to one of: {', '.join(self._seen)}.",
                key="monitor",
            )

    def _ends(self, repeated: str) -> bool:
        """A training loss may come twice for the same weights: of the batch, then of the epoch."""
        stepless = self.current.step == self.start
        return stepless or repeated == self._monitor or is_held_out(repeated)
