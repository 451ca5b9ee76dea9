"""A run as the rules see it: each group's rate so far and, where the plan tells, up to the end."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tb_lr_plugin._analysis import landmarks
from tb_lr_plugin._analysis.account import Files
from tb_lr_plugin._analysis.best import Winner, best_of_run, choose_mode
from tb_lr_plugin._analysis.findings.clocks import Clocks, is_same
from tb_lr_plugin._analysis.findings.declared import Argument, DeclaredSchedule, declared
from tb_lr_plugin._analysis.findings.departures import Departure, departure
from tb_lr_plugin._analysis.findings.observed import SeenOptimizer, SeenScheduler, observed
from tb_lr_plugin._analysis.model import RunData, Segment
from tb_lr_plugin._analysis.phases import frozen_groups, is_same_setup, is_still_training
from tb_lr_plugin._analysis.series import FLOAT32_ERROR, Curve, Series
from tb_lr_plugin._format.evidence import Evidence
from tb_lr_plugin._format.records import Group

#: Early stopping waits for at least this many validations after the best.
MIN_PATIENCE = 2
#: Half way, a warm-up has made at least this share of its rise. A range test has made far less.
RAMP = 0.15
#: An outline with over this many points for each change of the rate has missed none of them.
POINTS_PER_LEVEL = 4


@dataclass(frozen=True)
class RateCourse:
    """One parameter group's learning rate by step, under its latest schedule. Never empty."""

    group: Group
    declared: DeclaredSchedule
    curve: Curve
    #: The curve's finite points, thinned to its extremes if it is long.
    points: Series
    #: Whether the curve reaches the end of the run.
    complete: bool
    #: The step after which the schedule began, and that at which it ends or is planned to end.
    start: int
    last_step: int
    #: False for the group of an earlier phase, which other groups have taken over from.
    is_current: bool

    @property
    def end(self) -> int:
        """The last step that has a rate, applied or planned."""
        return int(self.points.steps[-1])

    @property
    def length(self) -> int:
        """The number of steps from the first rate to the last."""
        return self.end - int(self.points.steps[0]) + 1

    @property
    def is_exact(self) -> bool:
        """Whether `levels` has every change of the rate, as it has unless those are very many."""
        is_raw = len(self.curve) <= landmarks.MAX_RAW
        return is_raw or POINTS_PER_LEVEL * len(self.levels) < len(self.points)

    @cached_property
    def levels(self) -> Series:
        """The first point, and each point at which the rate changes."""
        return landmarks.levels(self.points)

    @property
    def rises_to_the_end(self) -> bool:
        """Whether the rate never falls, and has rested no longer than between two of its rises."""
        steps, rates = self.levels.steps, self.levels.values
        gains = np.diff(rates)
        rises = steps[1:][gains > 0]
        if len(rises) < 2 or (gains < -FLOAT32_ERROR * rates[1:]).any():
            return False
        return bool(self.end - rises[-1] < np.diff(rises).max())

    @property
    def is_a_ramp(self) -> bool:
        """Whether the rate rises like a warm-up, and not exponentially like a range test."""
        steps, rates = self.points.steps, self.points.values
        half_way = np.interp((steps[0] + steps[-1]) / 2, steps, rates)
        return bool(half_way - rates[0] >= RAMP * (rates[-1] - rates[0]))


class CheckedRun:
    """A run under check, with the views of it that several rules share.

    Those views may hold a curve's raw points, so the object is dropped once the rules have run.
    """

    def __init__(self, run: RunData, files: Files | None = None) -> None:
        self.run, self.last = run, run.active[-1]
        #: The view of the checkpoints' files, for a rule that declares `reads_files`.
        self.files = files
        self.unit = landmarks.unit(run)
        self.finished = self.last.outcome == "finished" or (
            run.as_logged and _shows_its_end(self.last)
        )

    def at(self, step: int) -> str:
        """Returns words for a place, such as "step 1,200", or "epoch 3" in a log by epochs."""
        return f"{self.unit} {step:,}"

    def span(self, course: RateCourse) -> str:
        """Returns words for how long a schedule runs, such as "the run's 200 steps"."""
        whose = "its phase's" if course.start else "the run's"
        return f"{whose} {course.last_step - course.start:,} {self.unit}s"

    def rate_of(self, group: str) -> str:
        """Returns "The rate", with the group's name if the run's groups have different rates."""
        curves = self.run.rates or self.last.plan
        differ = len({curve.signature for curve in curves.values()}) > 1
        return f"The rate of {group}" if differ else "The rate"

    @cached_property
    def optimizers(self) -> list[SeenOptimizer]:
        """What the log recorded of each optimizer since training was last started or resumed."""
        return observed(self.last)

    def optimizer_of(self, group: str) -> SeenOptimizer:
        """Returns what the log recorded of the group's optimizer, or an empty record."""
        found = (seen for seen in self.optimizers if group in seen.groups)
        return next(found, SeenOptimizer(Evidence()))

    def batches_per_update(self, group: Group) -> int:
        """Returns how many batches' gradients the trainer accumulates for the group's update."""
        return self.optimizer_of(group.name).latest.accumulation or 1

    def scheduler_of(self, group: Group) -> SeenScheduler | None:
        """Returns the recorded states of the group's scheduler; None unless just one matches."""
        own = self.optimizer_of(group.name).own_schedulers
        named = [seen for seen in own if seen.latest.name == group.schedule]
        return named[0] if len(named) == 1 else None

    @cached_property
    def best(self) -> Winner | None:
        """The best value of the monitored metric; None without one, or if it has no direction."""
        monitor = self.run.monitor
        mode = choose_mode([self.run], monitor, None) if monitor else None
        return best_of_run(self.run, monitor, mode) if monitor and mode else None

    @cached_property
    def validations_after_best(self) -> int:
        """How many of the validations that led to the latest weights came after the best."""
        if self.best is None:
            return 0
        points = self.run.metric(self.best.metric)
        # A loop that reports no steps has all of its validations at one.
        own = np.flatnonzero((points.steps == self.best.step) & (points.values == self.best.value))
        return len(points) - 1 - int(own[0]) if len(own) else len(points)

    @property
    def may_have_stopped_early(self) -> bool:
        """Whether a custom loop, which cannot say so, ended as early stopping would end it."""
        return not self.last.setup.last_step and self.validations_after_best >= MIN_PATIENCE

    @cached_property
    def epochs(self) -> int:
        """How many epochs the last attempt has completed."""
        return int(self.epochs_between(self.last.start, self.last.end) + 1e-9)

    def epochs_between(self, first: int, last: int) -> float:
        """Counts the epochs between two steps, which may be yet to come; 0 if that is unknown."""
        scale, per_epoch = self.last.scales.get("epoch"), self.last.setup.steps_per_epoch
        if scale is None or (per_epoch and (first < self.last.start or last > self.last.end)):
            return (last - first) / per_epoch if per_epoch else 0.0
        scales = (part.scales.get("epoch") for part in self.run.active if first <= part.end)
        began = next(filter(None, scales), scale).to_x(np.array([first]))
        ended = scale.to_x(np.array([last]))
        return float(np.nan_to_num(ended - began, posinf=0, neginf=0)[0])

    def clocks_of(self, course: RateCourse) -> Clocks:
        """Returns how many epochs, updates and batches a group trains for under its schedule."""
        updates = course.last_step - course.start
        epochs = round(self.epochs_between(course.start, course.last_step))
        return Clocks(epochs, updates, self.batches_per_update(course.group) * updates)

    def is_stepped_by_epoch(self, seen: SeenScheduler) -> bool:
        """Whether the scheduler was seen to move once an epoch, and not at every update."""
        epochs = self.epochs_between(seen.sightings[0].step - 1, seen.sightings[-1].step)
        return bool(epochs and seen.pace and seen.pace < 1 and abs(seen.moves - epochs) <= 1)

    @cached_property
    def departures(self) -> list[tuple[str, Segment, Departure]]:
        """Where each group's applied rate first differs from its planned rate, in each attempt."""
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
        """Each trained group's rates so far and then its planned ones, the largest group first."""
        return list(self._courses(ahead=not self.finished))

    @cached_property
    def applied(self) -> list[RateCourse]:
        """Each trained group's learning rates so far, without those that are only planned."""
        return self.courses if self.finished else list(self._courses(ahead=False))

    @property
    def relevant(self) -> list[RateCourse]:
        """The groups' rates to judge: applied and planned, or only applied after an early stop."""
        return self.applied if self.last.outcome == "early-stop" else self.courses

    def _courses(self, ahead: bool) -> Iterator[RateCourse]:
        """Yields each trained group's rates, skipping duplicates. `ahead` appends planned rates."""
        last, seen = self.last, set()
        planned = (curve.last for curve in last.plan.values())
        end = last.setup.last_step or max(planned, default=0)
        ahead = ahead and not any(segment is last for _, segment, _ in self.departures)
        frozen = frozen_groups(last)
        latest = max((curve.last for curve in last.rates.values() if curve), default=0)
        for name, group in self.run.groups.items():
            if name in frozen or (name not in last.rates and name not in last.plan):
                continue
            segments = same_setup(self.run.active, name)
            curve = applied = Curve.joined(s.rates[name] for s in segments if name in s.rates)
            is_current = not applied or is_still_training(applied, latest)
            # A scheduler that was never stepped is not what moves the rate.
            is_unused = group.idle and applied and not applied.is_constant
            if ahead and is_current and name in last.plan:
                still_to_come = last.plan[name].split(last.end)[1].split(end)[0]
                curve = Curve.joined([applied, still_to_come])
            if curve.signature in seen or not len(points := landmarks.shape(curve)):
                continue
            seen.add(curve.signature)
            first, final = map(int, points.steps[[0, -1]])
            course = RateCourse(
                group,
                DeclaredSchedule() if is_unused else declared(group),
                curve,
                points,
                complete=is_current and (self.finished or bool(end and last.end <= end == final)),
                # A third-party log has a rate only every so many steps.
                start=segments[0].start if self.run.as_logged else first - 1,
                last_step=(is_current and last.setup.last_step) or final,
                is_current=is_current,
            )
            yield self._with_length_of_other_clock(course)

    def _with_length_of_other_clock(self, course: RateCourse) -> RateCourse:
        """Adds a lambda schedule's decay length to `course`, if it seems to be in the wrong unit.

        An example is a decay as long as the run's updates that is stepped once an epoch. A function
        does not say what it means to do, so only such a fit shows a mistake.
        """
        seen = self.scheduler_of(course.group)
        if seen is None or not seen.decay_ends or course.declared.decay:
            return course
        clocks, by_epoch = self.clocks_of(course), self.is_stepped_by_epoch(seen)
        moves = clocks.epochs if by_epoch else (seen.pace or 0) * clocks.updates
        if not moves or is_same(seen.decay_ends, moves) or not clocks.fitting(seen.decay_ends):
            return course
        decay = Argument(None, seen.decay_ends)
        return replace(course, declared=replace(course.declared, decay=decay, length=decay.value))


def _shows_its_end(logged: Segment) -> bool:
    """Whether a third-party log shows that its run is over."""
    # Hugging Face logs its runtime at the end, and detectron2 counts down the time that is left.
    left = logged.metrics.get("eta_seconds")
    timed = any(name.endswith("train_runtime") for name in logged.metrics)
    return timed or bool(left and left.values[-1] == 0)


def same_setup(segments: Sequence[Segment], name: str) -> Sequence[Segment]:
    """Returns the last segments, as far back as the group has the same weights and schedule."""
    groups = [segment.group(name) for segment in segments]
    first = len(segments) - 1
    while first > 0 and is_same_setup(groups[first - 1], groups[-1]):
        first -= 1
    return segments[first:]


def is_within(factor: float, rate: float, other: float) -> bool:
    """Whether two rates differ by at most this factor."""
    return bool(rate / factor <= other <= rate * factor)
