"""A run as the rules see it: each group's rate so far and, where the plan tells, up to the end."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tb_lr_plugin._analysis import landmarks
from tb_lr_plugin._analysis.findings.declared import DeclaredSchedule, declared
from tb_lr_plugin._analysis.findings.departures import Departure, departure
from tb_lr_plugin._analysis.model import RunData, Segment
from tb_lr_plugin._analysis.series import Curve, Series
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


class CheckedRun:
    """A run under check, with what the rules share.

    It is dropped, with what it loaded, after them.
    """

    def __init__(self, run: RunData) -> None:
        self.run, self.last = run, run.active[-1]
        self.unit = landmarks.unit(run)
        # A third-party log does not say that it is over, but Hugging Face's ends with its runtime.
        ended = run.as_logged and any(name.endswith("train_runtime") for name in self.last.metrics)
        self.finished = ended or self.last.outcome == "finished"

    def at(self, step: int) -> str:
        return f"{self.unit} {step:,}"

    def rate_of(self, group: str) -> str:
        return f"The rate of {group}" if len(self.run.groups) > 1 else "The rate"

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


def phase(segments: Sequence[Segment], name: str) -> Sequence[Segment]:
    """The last of these segments, as far back as they give the group the same schedule."""

    def schedule(segment: Segment) -> object:
        group = segment.groups.get(name)
        return group and (group.schedule, group.settings, group.weights)

    first = len(segments) - 1
    while first > 0 and schedule(segments[first - 1]) == schedule(segments[-1]):
        first -= 1
    return segments[first:]
