"""Turns an aligned attempt into the model's `Segment`."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tb_lr_plugin._analysis.model import Axis, Readings, Scale, Segment
from tb_lr_plugin._analysis.series import Curve, Floats, Series
from tb_lr_plugin._read.existing.axes import AlignedAttempt
from tb_lr_plugin._read.existing.conventions import matches
from tb_lr_plugin._read.existing.tags import SortedTags, TagSeries, gap
from tb_lr_plugin._read.points import Points

#: A run's time axis is interpolated between at most this many points.
_TIME_ANCHORS = 2000
#: An epoch's last step stays in that epoch, though rounding puts it this far past the end.
_EPOCH_ROUNDING = 1e-9

#: A choice among the points of a series.
Which = slice | NDArray[np.intp]


@dataclass(frozen=True)
class FinalValidation:
    """The scores of the best weights, which a framework logged once more after training."""

    scores: dict[str, float]
    #: Whether it is at a step after the last one.
    late: bool


@dataclass(frozen=True)
class BuiltAttempt:
    """The `Segment` of the training between two restarts, with its times and stray validations."""

    segment: Segment
    #: Metrics logged at steps that the attempt had passed, as by a later lone validation.
    out_of_order: dict[str, Readings]
    #: The wall times of its first point and its last, and of each of the main metric's.
    span: tuple[float, float]
    validated: Floats
    final: FinalValidation | None


def build(
    tags: SortedTags, lead: TagSeries, attempts: Sequence[AlignedAttempt], aligned: bool
) -> list[BuiltAttempt]:
    """Builds a `Segment` of rates and metrics for each stretch of training between restarts.

    Each starts at the step that it resumed from, or at step 0 unless the series are `aligned`.
    """
    built: list[BuiltAttempt] = []
    for index, attempt in enumerate(attempts):
        start = min(0, *(int(points.steps.min()) for points in attempt.points.values()))
        first = attempt.points[lead].steps[0]
        if aligned and first > attempts[0].points[lead].steps[0]:
            pace = max((a.points[lead].steps for a in attempts[: index + 1]), key=len)
            start = _resumed_at(tags, attempt, int(first), gap(pace), built[-1].segment)
        built.append(_built(tags, lead, index, attempt, start, aligned))
    return built


def _resumed_at(
    tags: SortedTags, attempt: AlignedAttempt, first: int, apart: int, before: Segment
) -> int:
    """Returns the step that an attempt resumed from: the last one logged before its own."""
    first = min(
        [first, *(int(attempt.points[t].steps[0]) for t in tags.rates if t in attempt.points)]
    )
    start = max(first - apart, 0)
    if tags.monitor and (readings := before.metrics.get(tags.monitor.name)):
        start = int(readings.steps[readings.steps < first].max(initial=start))
    return start


def _built(
    tags: SortedTags,
    lead: TagSeries,
    index: int,
    attempt: AlignedAttempt,
    start: int,
    aligned: bool,
) -> BuiltAttempt:
    """Builds the `Segment` of rates and metrics of one attempt, which resumed from step `start`.

    Metrics that were logged out of order or after training are kept beside the segment.
    """
    leading = attempt.points[lead]
    last = int(leading.steps.max())
    rates, joints = _rates(tags, attempt, start)
    metrics, out_of_order = {}, {}
    validated: Floats = np.empty(0)
    final: dict[str, float] = {}
    late = False
    for series in tags.metrics:
        if points := attempt.points.get(series):
            logged, points = points, _tidied(tags, series, points, last)
            if len(points) < len(logged):
                final[series.name], late = float(logged.values[-1]), bool(logged.steps[-1] > last)
            onward, back = _forward(points, start)
            if len(kept := _readings(attempt, series, points, onward, aligned)):
                metrics[series.name] = kept
            if len(back):
                out_of_order[series.name] = _readings(attempt, series, points, back, aligned)
            if series is tags.monitor:
                validated = points.times[onward]

    scales: dict[Axis, Scale] = {}
    if aligned and attempt.ends:
        scales["epoch"] = attempt.ends
    if aligned and not lead.unit and (clock := _clock(leading)):
        scales["time"] = clock
    times = [t for points in attempt.points.values() for t in (points.times[0], points.times[-1])]
    end = max([start, *(int(each.steps[-1]) for each in (*rates.values(), *metrics.values()))])
    curves = {name: Curve.of(series) for name, series in rates.items()}
    segment = Segment(index, start, end, curves, metrics, scales=scales, joints=joints)
    span = float(min(times)), float(max(times))
    ending = FinalValidation(final, late) if final else None
    return BuiltAttempt(segment, out_of_order, span, validated, ending)


def _rates(
    tags: SortedTags, attempt: AlignedAttempt, start: int
) -> tuple[dict[str, Series], tuple[int, ...]]:
    """Returns an attempt's rates from step `start` on, and the steps at which a later file begins.

    Of several values at one step, the last is kept.
    """
    rates = {}
    joints: set[int] = set()
    for series in tags.rates:
        if not (points := attempt.points.get(series)):
            continue
        points = points[_forward(points, start)[0]]
        if (repeated := points.steps[1:] == points.steps[:-1]).any():
            points = points[np.append(~repeated, True)]
        if len(points):
            rates[series.name] = Series(points.steps, points.values)
            if series.joints:
                began = np.isin(points.times, series.points.times[list(series.joints)])
                joints.update(points.steps[1:][began[1:] & ~began[:-1]].tolist())
    return rates, tuple(sorted(joints))


def _tidied(tags: SortedTags, series: TagSeries, points: Points, last: int) -> Points:
    """Returns a metric's points, with what its writer logged after training dropped or moved.

    A repeat of the best is dropped, and a final score one step late is moved to the `last` step.
    """
    convention, steps = tags.convention, points.steps
    if matches(convention.repeated_for_best, series.tag) and len(steps) > 1 and not series.unit:
        return points[:-1] if steps[-1] == steps[-2] or steps[-1] > last else points
    if convention.final_is_late and steps[-1] == last + 1:
        return Points(np.minimum(steps, last), points.values, points.times)
    return points


def _forward(points: Points, start: int) -> tuple[Which, NDArray[np.intp]]:
    """Splits the points' indices into those in step order from `start`, and those that go back.

    The latter are sorted by step.
    """
    steps = points.steps
    if steps[0] >= start and (steps[1:] >= steps[:-1]).all():
        return slice(len(steps)), np.empty(0, np.intp)
    behind = steps < np.maximum(np.maximum.accumulate(steps), start)
    back = np.flatnonzero(behind)
    return np.flatnonzero(~behind), back[np.argsort(steps[back], kind="stable")]


def _readings(
    attempt: AlignedAttempt, series: TagSeries, points: Points, which: Which, aligned: bool
) -> Readings:
    """Returns the chosen points of a metric, each with its epoch where that is known."""
    steps = points.steps[which]
    if series in attempt.epochs:
        epochs = attempt.epochs[series][which]
    elif aligned and attempt.ends:
        epochs = epochs_at(attempt.ends, steps.astype(np.float64))
    else:
        epochs = np.broadcast_to(np.nan, len(steps))
    return Readings(steps, points.values[which], epochs)


def epochs_at(ends: Scale, steps: Floats) -> Floats:
    """Returns the epoch that each step's update belongs to."""
    ends = Scale(np.append(0, ends.steps), np.append(0, ends.x))
    return np.asarray(np.ceil(ends.to_x(steps) - _EPOCH_ROUNDING) + 0.0)


def _clock(points: Points) -> Scale | None:
    """Returns a map from a series' steps to its wall times, or None if no time passed."""
    picks = np.linspace(0, len(points) - 1, min(len(points), _TIME_ANCHORS)).astype(np.intp)
    steps, times = (np.maximum.accumulate(c[picks]) for c in (points.steps, points.times))
    return Scale(steps.astype(np.float64), times) if times[0] < times[-1] else None
