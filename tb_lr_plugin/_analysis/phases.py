"""Decides which group's rate is the run's rate, at each step of the run."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tb_lr_plugin._analysis.series import Curve
from tb_lr_plugin._format.evidence import GroupState
from tb_lr_plugin._format.records import Group

if TYPE_CHECKING:
    from tb_lr_plugin._analysis.model import Segment

#: Optimizers may take turns, as a GAN's do. A group has only left the training, or has yet to join
#: it, where others go on for over this many of its own usual gaps between two updates.
TURNS = 2


@dataclass(frozen=True, eq=False)
class Phase:
    """A stretch of a run in which the rate is that of one group, under one schedule."""

    group: Group
    #: The group's rates in this stretch. It has at least one point.
    curve: Curve

    @property
    def first(self) -> int:
        """The step at which the phase begins."""
        return self.curve.first

    @property
    def last(self) -> int:
        """The step at which the phase ends."""
        return self.curve.last


def phases(segments: Sequence[Segment]) -> tuple[Phase, ...]:
    """Cuts a run into phases, following at each step the largest group that trains.

    A resume with the same setup begins no new phase.
    """
    found: list[Phase] = []
    for phase in (phase for segment in segments for phase in _of_segment(segment)):
        if found and is_same_setup(found[-1].group, phase.group):
            found[-1] = Phase(phase.group, Curve.joined([found[-1].curve, phase.curve]))
        else:
            found.append(phase)
    return tuple(found)


def is_same_setup(one: Group, other: Group) -> bool:
    """Whether two attempts give a group the same weights, optimizer and schedule."""
    fields = ("name", "weights", "optimizer", "schedule", "settings")
    return all(getattr(one, field) == getattr(other, field) for field in fields)


def trained_groups(segment: Segment) -> list[str]:
    """Returns the groups with gradients and a rate above 0, or else all that have a rate."""
    names = [name for name, curve in segment.rates.items() if curve]
    if len(names) < 2:
        return names
    frozen = frozen_groups(segment)
    trained = [n for n in names if n not in frozen and (segment.rates[n].outline.values > 0).any()]
    return trained or names


def frozen_groups(segment: Segment) -> set[str]:
    """Returns the groups that were seen to have no gradients, while another group had some."""
    states: dict[str, GroupState] = {}
    for _, record in segment.evidence:
        states.update(record.groups)
    frozen = {name for name, state in states.items() if state.empty or state.no_gradients}
    return frozen if frozen != set(states) else set()


def is_still_training(curve: Curve, end: int) -> bool:
    """Whether a group is still updated at step `end`, if only in turns with others."""
    return end - curve.last <= _patience(curve)


def _of_segment(segment: Segment) -> Iterator[Phase]:
    """Yields the phases within one segment, in order."""
    candidates = [
        Phase(segment.group(name), segment.rates[name]) for name in trained_groups(segment)
    ]
    return _leaders(sorted(candidates, key=lambda phase: -(phase.group.weights or 0)))


def _leaders(candidates: Sequence[Phase]) -> Iterator[Phase]:
    """Yields phases that do not overlap, giving each step to the first candidate that has it."""
    if not candidates:
        return
    leader, *others = candidates
    patience = _patience(leader.curve)
    yield from _leaders(
        [
            Phase(other.group, other.curve.split(leader.first - 1)[0])
            for other in others
            if other.first < leader.first - patience
        ]
    )
    yield leader
    yield from _leaders(
        [
            Phase(other.group, other.curve.split(leader.last)[1])
            for other in others
            if other.last > leader.last + patience
        ]
    )


def _patience(curve: Curve) -> float:
    """Returns how many steps a group may go without an update and still count as training."""
    span = curve.last - curve.first
    return TURNS * max(span / max(len(curve) - 1, 1), 1)
