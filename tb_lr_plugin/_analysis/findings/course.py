"""A run as the rules see it: each group's rate so far and, where the plan tells, up to the end."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tb_lr_plugin._analysis import landmarks
from tb_lr_plugin._analysis.account import Files
from tb_lr_plugin._analysis.findings.declared import DeclaredSchedule, declared
from tb_lr_plugin._analysis.findings.departures import Departure, departure
from tb_lr_plugin._analysis.findings.observed import SeenOptimizer, SeenScheduler, observed
from tb_lr_plugin._analysis.findings.ranking import ranked_best
from tb_lr_plugin._analysis.model import RunData, Segment
from tb_lr_plugin._analysis.series import Curve, Series, take
from tb_lr_plugin._format.evidence import Evidence
from tb_lr_plugin._format.records import Group


@dataclass(frozen=True)
class RateCourse:
    """One group's rate. It has at least one point."""

    group: Group
    declared: DeclaredSchedule
    curve: Curve
    #: See `landmarks.shape`.
    points: Series
    #: Whether it reaches the end of the run.
    complete: bool

    @property
    def end(self) -> int:
        return int(self.points.steps[-1])

    @property
    def length(self) -> int:
        return self.end - int(self.points.steps[0]) + 1

    @property
    def is_exact(self) -> bool:
        """Whether `levels` has every change of the rate, as it has unless those are very many."""
        return len(self.curve) <= landmarks.MAX_RAW or 4 * len(self.levels) < len(self.points)

    @cached_property
    def levels(self) -> Series:
        return levels(self.points)

    @property
    def rises_to_the_end(self) -> bool:
        """Whether it never falls, and has not rested for longer than it did between two rises."""
        steps, rates = self.levels.steps, self.levels.values
        gains = np.diff(rates)
        rises = steps[1:][gains > 0]
        if len(rises) < 2 or (gains < -1e-6 * rates[1:]).any():
            return False
        return bool(self.end - rises[-1] < np.diff(rises).max())

    @property
    def is_a_ramp(self) -> bool:
        """A range test rises exponentially, so unlike a warm-up it is near its start half way."""
        steps, rates = self.points.steps, self.points.values
        half_way = np.interp((steps[0] + steps[-1]) / 2, steps, rates)
        return bool(half_way - rates[0] >= 0.15 * (rates[-1] - rates[0]))


class CheckedRun:
    """A run under check, with what the rules share.

    It is dropped, with what it loaded, after them.
    """

    def __init__(self, run: RunData, files: Files | None = None) -> None:
        self.run, self.last = run, run.active[-1]
        #: The view of the checkpoints' files, for a rule that declares `reads_files`.
        self.files = files
        self.unit = landmarks.unit(run)
        self.finished = self.last.outcome == "finished" or (run.as_logged and _ends(self.last))

    def at(self, step: int) -> str:
        return f"{self.unit} {step:,}"

    def of_group(self, group: str) -> str:
        return f" of {group}" if len(self.run.groups) > 1 else ""

    def rate_of(self, group: str) -> str:
        return f"The rate{self.of_group(group)}"

    @cached_property
    def optimizers(self) -> list[SeenOptimizer]:
        """Those of the last attempt of which the log has evidence."""
        return observed(self.last)

    def optimizer_of(self, group: str) -> SeenOptimizer:
        """One of which nothing is known, if the log has no evidence."""
        found = (seen for seen in self.optimizers if group in seen.groups)
        return next(found, SeenOptimizer(Evidence()))

    def scheduler_of(self, group: Group) -> SeenScheduler | None:
        """The one whose name and settings the group has."""
        own = self.optimizer_of(group.name).own_schedulers
        named = [seen for seen in own if seen.latest.name == group.schedule]
        return named[0] if len(named) == 1 else None

    @property
    def may_have_stopped_early(self) -> bool:
        """A custom loop does not say so, but then it ends some validations after its best."""
        best = ranked_best(self.run)
        return not self.last.setup.last_step and best is not None and best.later >= 2

    @property
    def planned_epochs(self) -> int:
        """How many the whole run is to have or, where that is not known, has had."""
        setup, scale = self.last.setup, self.last.scales.get("epoch")
        if setup.last_step and setup.steps_per_epoch:
            return round(setup.last_step / setup.steps_per_epoch)
        return int(np.nan_to_num(scale.x[-1], posinf=0)) if scale else 0

    @cached_property
    def epochs(self) -> int:
        """How many the last attempt has completed."""
        scale = self.last.scales.get("epoch")
        if scale is None:
            return 0
        began, ended = scale.to_x(np.array([self.last.start, self.last.end]))
        return int(np.nan_to_num(ended - began + 1e-9, posinf=0))

    @cached_property
    def departures(self) -> list[tuple[str, Segment, Departure]]:
        """From the plan: the first of each group in each attempt."""
        pairs = {
            (segment.rates[name].signature, plan.signature): (name, segment)
            for segment in self.run.active
            for name, plan in reversed(list(segment.plan.items()))
            if name in segment.rates
        }
        scaled = any(group.settings.get("loss_scaling") for group in self.run.groups.values())
        return [
            (name, segment, found)
            for name, segment in pairs.values()
            if (found := departure(segment.rates[name], segment.plan[name], scaled))
        ]

    @cached_property
    def courses(self) -> list[RateCourse]:
        """Since the schedule was last replaced, as it is for fine-tuning. The largest is first."""
        return list(self._courses(ahead=not self.finished))

    @cached_property
    def applied(self) -> list[RateCourse]:
        """As `courses`, without what is only planned."""
        return self.courses if self.finished else list(self._courses(ahead=False))

    @property
    def relevant(self) -> list[RateCourse]:
        """As `courses`, but what a run that stopped early would have come to did no harm."""
        return self.applied if self.last.outcome == "early-stop" else self.courses

    def _courses(self, ahead: bool) -> Iterator[RateCourse]:
        last, seen = self.last, set()
        end = last.setup.last_step or max(
            (c.pieces[-1].last for c in last.plan.values()), default=0
        )
        ahead = ahead and not any(segment is last for _, segment, _ in self.departures)
        for name, group in self.run.groups.items():
            if name not in last.rates and name not in last.plan:
                continue
            segments = phase(self.run.active, name)
            pieces = [piece for s in segments for piece in s.rates.get(name, Curve()).pieces]
            if ahead and name in last.plan:
                pieces += last.plan[name].split(last.end)[1].split(end)[0].pieces
            curve = Curve(tuple(pieces))
            if curve.signature not in seen and len(points := landmarks.shape(curve)):
                seen.add(curve.signature)
                complete = self.finished or bool(end and last.end <= end == points.steps[-1])
                yield RateCourse(group, declared(group), curve, points, complete)


def _ends(logged: Segment) -> bool:
    """Whether a third-party log shows that its run is over."""
    # Hugging Face logs its runtime at the end, and detectron2 counts down the time that is left.
    left = logged.metrics.get("eta_seconds")
    timed = any(name.endswith("train_runtime") for name in logged.metrics)
    return timed or bool(left and left.values[-1] == 0)


def levels(points: Series) -> Series:
    """The first point, and each at which the rate changes."""
    return take(points, np.diff(points.values, prepend=np.nan) != 0)


def phase(segments: Sequence[Segment], name: str) -> Sequence[Segment]:
    """The last of these segments, as far back as they give the group the same schedule."""

    def schedule(segment: Segment) -> object:
        group = segment.groups.get(name)
        return group and (group.schedule, group.settings, group.weights)

    first = len(segments) - 1
    while first > 0 and schedule(segments[first - 1]) == schedule(segments[-1]):
        first -= 1
    return segments[first:]
