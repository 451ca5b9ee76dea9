"""Decides which metrics and which saves describe the same weights, whichever comes first."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from tb_lr_plugin._analysis.names import is_held_out, is_validation
from tb_lr_plugin._format.records import Fingerprint
from tb_lr_plugin._record.faults import Faults
from tb_lr_plugin._words import epoch_or_step


@dataclass(eq=False)
class LoggedSave:
    """A completely written checkpoint that is in the log, and can be copied if it is a best."""

    id: str
    path: str
    #: The thread that hashes the files puts the complete one here.
    fingerprint: Fingerprint
    #: See `SaveEvent`.
    written_once: bool = False
    whole: bool = False
    #: It is large and training is unlikely to rewrite it soon, so links will do until it is copied.
    link_first: bool = False
    #: It is of a kind that lies beside the weights, such as a configuration or an optimizer.
    companion: bool = False
    #: We wrote it ourselves, so it says nothing of the files that the user logged at that step.
    ours: bool = False
    #: A few of the model's weights, as they were when it was logged.
    sample: object = None
    #: It turned out to hold other weights than those of its moment.
    stale: bool = False

    @property
    def size(self) -> int:
        """The bytes of all its files."""
        return sum(self.fingerprint.members.values())


@dataclass(eq=False)
class Moment:
    """One state of the weights, in this attempt or an earlier one, with its score and its saves."""

    attempt: int
    number: int
    step: int
    epoch: int | None = None
    names: set[str] = field(default_factory=set)
    #: Its score: the value of the monitored metric.
    value: float | None = None
    #: How many saves of it were begun.
    begun: int = 0
    saves: list[LoggedSave] = field(default_factory=list)
    #: A file that was logged for it held other weights.
    had_stale: bool = False
    #: Its companions, for as long as none of its saves has the weights.
    orphans: list[LoggedSave] = field(default_factory=list)
    #: A few of the weights, as they were when they got their score.
    sample: object = None
    #: Training has moved on, so no more of its files will come.
    over: bool = False
    #: It leads to the weights that are being trained, and is on no abandoned branch.
    on_line: bool = True

    @property
    def label(self) -> str:
        """The start of the name of its kept copy's folder, such as "epoch_03"."""
        return f"step_{self.step}" if self.epoch is None else f"epoch_{self.epoch:02d}"

    def may_be(self, sample: object) -> bool:
        """Whether weights with this sample may be the ones that got the score."""
        return self.sample is None or sample is None or self.sample == sample

    def __str__(self) -> str:
        return epoch_or_step(self.epoch, self.step)


class Moments:
    """The sequence of an attempt's moments, which are the states of its weights.

    A moment ends with the next update, a new epoch or a second validation. A loop that never
    reports its steps is followed by its pattern: its moment also ends when any metric comes again,
    or, if it saves before it measures, with the next save.
    """

    def __init__(self, monitor: str | None, attempt: int, step: int | None, faults: Faults) -> None:
        """Begins the sequence at `step`, which is None if only the first epoch will tell it."""
        self.monitor, self._attempt, self._faults = monitor, attempt, faults
        self.start, self.placed = step or 0, step is not None
        self._count = 0
        self._saves_first: bool | None = None
        self._seen: dict[str, None] = {}
        self._first_validation: int | None = None
        self.current = self.aside(self.start)

    def measured(self, step: int, values: Mapping[str, float], epoch: int | None) -> Moment:
        """Attaches metrics to a state of the weights, the current or a new one, and returns it.

        It warns if a whole validation has gone by without the monitored metric.
        """
        now = self.current
        new_epoch = None not in (epoch, now.epoch) and epoch != now.epoch
        if step != now.step or new_epoch or any(map(self._ends, now.names.intersection(values))):
            now = self._next(step)
        if self._saves_first is None:
            self._saves_first = now.begun > 0
        now.names.update(values)
        now.epoch = now.epoch if epoch is None else epoch
        now.value = values.get(self.monitor or "", now.value)

        self._seen.update(dict.fromkeys(values))
        if self._first_validation is None and any(map(is_validation, values)):
            self._first_validation = now.number
        # A whole validation has gone by: say it now, while a restart is still cheap.
        if self._first_validation not in (None, now.number):
            self.check_monitor()
        return now

    def at(self, step: int) -> Moment:
        """Returns the current state of the weights, or begins a new one if the step differs."""
        return self.current if self.current.step == step else self._next(step)

    def saved(self, step: int) -> Moment:
        """Notes that a checkpoint is being saved, and returns the moment of its weights."""
        now = self.current
        stepless = step == self.start
        if step != now.step or (stepless and self._saves_first and now.names):
            now = self._next(step)
        now.begun += 1
        return now

    def aside(self, step: int) -> Moment:
        """Returns a new moment and leaves the current one, as for a save that has no score."""
        self._count += 1
        return Moment(self._attempt, self._count, step)

    def same_weights(self, one: Moment, other: Moment) -> bool:
        """Whether two moments may have the same weights. The first must be of this attempt."""
        if other.attempt != self._attempt:
            return one.step == other.step or not self.placed
        return one is other or one.step == other.step != self.start

    def shift(self, by: int) -> None:
        """Moves the start and the current moment by so many steps, for a resume."""
        self.start += by
        self.current.step += by

    def check_monitor(self, others: Iterable[str] = ()) -> None:
        """Warns if metrics were logged and the monitor was never among them.

        `others` are the names of further metrics, which were logged at no moment.
        """
        self._seen.update(dict.fromkeys(others))
        if self._seen and self.monitor and self.monitor not in self._seen:
            self._faults.warn(
                f"the monitored metric {self.monitor!r} has not appeared, so no best checkpoint "
                f"is kept. Set monitor to one of: {', '.join(self._seen)}.",
                key="monitor",
            )

    def _next(self, step: int) -> Moment:
        """Ends the current state of the weights, and returns a new current one at this step."""
        self.current.over = True
        self.current = self.aside(step)
        return self.current

    def _ends(self, repeated: str) -> bool:
        """Whether a second value of this metric shows that the weights are new ones.

        A training loss may come twice for the same weights: of the batch, then of the epoch.
        """
        stepless = self.current.step == self.start
        return stepless or repeated == self.monitor or is_held_out(repeated)
