"""An attempt's evidence, gathered by optimizer and by scheduler."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile

import numpy as np

from tb_lr_plugin._analysis.findings.declared import DeclaredSchedule, read_schedule
from tb_lr_plugin._analysis.model import Segment
from tb_lr_plugin._format.evidence import BY_EPOCH, Evidence, GroupState, Scheduler

#: A pace is measured over at least this many updates.
MIN_UPDATES = 7
#: Loss scaling skips up to this share of the updates, while the scheduler goes on.
SKIPPED = 0.02


@dataclass(frozen=True)
class Sighting:
    """One snapshot of a scheduler's state, with the step and the optimizer's count of updates."""

    step: int
    updates: int
    state: Scheduler


@dataclass
class SeenScheduler:
    """The snapshots of one scheduler's state that a training recorded. There is at least one."""

    sightings: list[Sighting] = field(default_factory=list)

    @property
    def latest(self) -> Scheduler:
        """The scheduler's most recently recorded state."""
        return self.sightings[-1].state

    @property
    def moves(self) -> int:
        """How often the scheduler was stepped between its first sighting and its latest."""
        return self.latest.position - self.sightings[0].state.position

    @property
    def updates(self) -> int:
        """How many updates its optimizer made between the first sighting and the latest."""
        return self.sightings[-1].updates - self.sightings[0].updates

    @property
    def pace(self) -> float | None:
        """The scheduler's steps per update, rounded if near a whole number; None if too early."""
        if self.updates < MIN_UPDATES:
            return None
        # The last look may have come before the update's own steps, or after them.
        whole = round(self.moves / (self.updates + 0.5))
        near = whole and abs(self.moves - whole * self.updates) <= whole + SKIPPED * self.moves
        return whole if near else self.moves / self.updates

    @property
    def decay_ends(self) -> int | None:
        """After how many scheduler steps its lambda's decay ends; None if that is not known."""
        return self.sightings[0].state.decay_ends

    @property
    def declared(self) -> DeclaredSchedule:
        """The warm-up and decay that the scheduler's name and settings call for."""
        return read_schedule(self.latest.name, self.sightings[0].state.settings)


@dataclass
class SeenOptimizer:
    """The recorded states of one optimizer, its parameter groups and its schedulers."""

    latest: Evidence
    #: All of its records, each with its step.
    records: list[tuple[int, Evidence]] = field(default_factory=list)
    groups: dict[str, GroupState] = field(default_factory=dict)
    #: The step of the record that `groups` comes from.
    groups_step: int = 0
    schedulers: list[SeenScheduler] = field(default_factory=list)

    @property
    def first_group(self) -> str:
        """The name of the first parameter group, whose rate the schedulers' states report."""
        return next(iter(self.groups), "")

    @property
    def own_schedulers(self) -> list[SeenScheduler]:
        """The schedulers that set this optimizer's rate, and not that of an old one or a copy."""
        return [seen for seen in self.schedulers if not seen.latest.detached]


def observed(segment: Segment, whole: bool = False) -> list[SeenOptimizer]:
    """Gathers a segment's recorded optimizer and scheduler states, into one entry per optimizer.

    With `whole`, the records that its attempt made after the segment's end count too.
    """
    optimizers: dict[str, SeenOptimizer] = {}
    schedulers: dict[tuple[str, str, int], SeenScheduler] = {}
    for step, record in segment.evidence:
        if record.request or (step > segment.end and not whole):
            continue
        optimizer = optimizers.setdefault(record.optimizer, SeenOptimizer(record))
        optimizer.latest = record
        optimizer.records.append((step, record))
        if record.groups:
            optimizer.groups, optimizer.groups_step = record.groups, step
        namesakes: Counter[str] = Counter()
        for state in record.schedulers:
            namesakes[state.name] += 1
            key = record.optimizer, state.name, namesakes[state.name]
            if key not in schedulers:
                schedulers[key] = SeenScheduler()
                optimizer.schedulers.append(schedulers[key])
            schedulers[key].sightings.append(Sighting(step, record.updates, state))
    return list(optimizers.values())


def schedulers_of(segment: Segment, group: str) -> list[SeenScheduler]:
    """Returns the schedulers that set the rate of the group's optimizer in this segment."""
    return [s for seen in observed(segment) if group in seen.groups for s in seen.own_schedulers]


def repeats_epochs(segments: Sequence[Segment]) -> Sequence[Segment]:
    """Returns the latest calls of Keras's `fit` in a row that all began at the same epoch number.

    Only those with a LearningRateScheduler count.
    """

    def first_epoch(segment: Segment) -> float | None:
        states = (state for _, record in segment.evidence[:1] for state in record.schedulers)
        if not any(state.name == BY_EPOCH for state in states):
            return None
        epochs = (np.nanmin(r.epochs, initial=np.inf) for r in segment.metrics.values())
        return min(filter(np.isfinite, epochs), default=None)

    epoch = first_epoch(segments[-1])
    same = takewhile(lambda part: epoch is not None and first_epoch(part) == epoch, segments[::-1])
    return list(same)[::-1]
