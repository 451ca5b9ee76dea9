"""An attempt's evidence, gathered by optimizer and by scheduler."""

from collections import Counter
from dataclasses import dataclass, field

from tb_lr_plugin._analysis.findings.declared import DeclaredSchedule, declared
from tb_lr_plugin._analysis.model import Segment
from tb_lr_plugin._format.evidence import Evidence, GroupState, Scheduler
from tb_lr_plugin._format.records import Group

#: A pace is measured over at least this many updates.
MIN_UPDATES = 7


@dataclass(frozen=True)
class Sighting:
    """A scheduler's state, with the run's step and the optimizer's count of updates."""

    step: int
    updates: int
    state: Scheduler


@dataclass
class SeenScheduler:
    """One scheduler through an attempt. It has at least one sighting."""

    sightings: list[Sighting] = field(default_factory=list)

    @property
    def latest(self) -> Scheduler:
        return self.sightings[-1].state

    @property
    def moves(self) -> int:
        return self.latest.position - self.sightings[0].state.position

    @property
    def updates(self) -> int:
        return self.sightings[-1].updates - self.sightings[0].updates

    @property
    def pace(self) -> float | None:
        """How often it was stepped per update. A pace near a whole number is that number."""
        if self.updates < MIN_UPDATES:
            return None
        # The last look may have come before the update's own steps, or after them.
        whole = round(self.moves / (self.updates + 0.5))
        near = whole and abs(self.moves - whole * self.updates) <= whole + 0.02 * self.moves
        return whole if near else self.moves / self.updates

    @property
    def declared(self) -> DeclaredSchedule:
        return declared(Group("", None, self.latest.name, self.sightings[0].state.settings))


@dataclass
class SeenOptimizer:
    """One optimizer through an attempt."""

    latest: Evidence
    groups: dict[str, GroupState] = field(default_factory=dict)
    #: The step at which its groups were found to be as they are.
    groups_step: int = 0
    schedulers: list[SeenScheduler] = field(default_factory=list)

    @property
    def first_group(self) -> str:
        """The group whose rate the schedulers' states give."""
        return next(iter(self.groups), "")

    @property
    def own_schedulers(self) -> list[SeenScheduler]:
        return [seen for seen in self.schedulers if not seen.latest.detached]


def observed(segment: Segment) -> list[SeenOptimizer]:
    optimizers: dict[str, SeenOptimizer] = {}
    schedulers: dict[tuple[str, str, int], SeenScheduler] = {}
    for step, record in segment.evidence:
        if step > segment.end:
            break
        optimizer = optimizers.setdefault(record.optimizer, SeenOptimizer(record))
        optimizer.latest = record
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
