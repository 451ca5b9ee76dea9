"""Puts a run's series on one axis of completed updates, through whatever the log offers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tb_lr_plugin._analysis.model import Scale
from tb_lr_plugin._analysis.series import Floats, Steps
from tb_lr_plugin._format.fields import MAX_STEP
from tb_lr_plugin._read.existing.restarts import AttemptPoints
from tb_lr_plugin._read.existing.tags import SortedTags, TagSeries, gap
from tb_lr_plugin._read.existing.units import SAME_COUNT, Units, fullest, steps_at
from tb_lr_plugin._read.points import Points


@dataclass(frozen=True)
class AlignedAttempt:
    """The points logged between two restarts of training, moved onto the run's axis of steps."""

    points: AttemptPoints
    #: For the series that were logged by epoch: each point's, from 1.
    epochs: dict[TagSeries, Floats]
    #: The step at which each epoch ended.
    ends: Scale | None


@dataclass(frozen=True)
class Alignment:
    """A run's series on one axis of steps, with a list of those that were hard to place on it."""

    attempts: list[AlignedAttempt]
    #: The series that were placed by their wall time, and those that nothing could place.
    by_clock: list[TagSeries]
    apart: list[TagSeries]


def align(tags: SortedTags, units: Units, attempts: Sequence[AttemptPoints]) -> Alignment:
    """Converts all of a run's series to one axis of steps, by epoch counts or by wall time.

    Each attempt, which is the training between two restarts, is converted separately.
    """
    shifted = [
        {series: _shifted(points, units.shift[series]) for series, points in attempt.items()}
        for attempt in attempts
    ]
    axis = units.of[units.reference]
    ends = [_epoch_ends(tags, units, attempt) for attempt in shifted]
    counted = next(filter(None, ends), None)
    foreign = [
        t for t, unit in units.of.items() if unit != axis and not (counted and unit == "epoch")
    ]
    by_clock = dict.fromkeys(
        t for t in foreign if _interleaved(*fullest(shifted, t, units.reference), units.of[t])
    )

    placed = []
    for attempt, own in zip(shifted, ends, strict=True):
        epochs = {
            t: p.steps.astype(np.float64) for t, p in attempt.items() if units.of[t] == "epoch"
        }
        points = dict(attempt)
        for series, logged in attempt.items():
            if series in by_clock and (reference := attempt.get(units.reference)):
                before = max(int(reference.steps[0]) - gap(reference.steps), 0)
                points[series] = replace(logged, steps=steps_at(logged.times, reference, before))
            elif series in epochs and (scale := own or counted):
                points[series] = replace(logged, steps=_steps_of(epochs[series], scale))
        # Where nothing counts the epochs, a series that was logged by epoch shows their ends.
        dated = [
            series
            for series in epochs
            if axis == "epoch" or (series in by_clock and series not in tags.rates)
        ]
        if own is None and dated:
            first = max(dated, key=lambda series: (series is tags.monitor, len(points[series])))
            own = _rising(points[first].steps, epochs[first])
        placed.append(AlignedAttempt(points, epochs, own))
    return Alignment(
        placed, list(by_clock), [series for series in foreign if series not in by_clock]
    )


def _shifted(points: Points, by: int) -> Points:
    """Returns the points with a number added to each step."""
    return replace(points, steps=points.steps + by) if by else points


def _interleaved(points: Points, reference: Points | None, unit: str) -> bool:
    """Returns whether two series were logged as training went, so that times tell their order."""
    if reference is None or reference.times[0] == reference.times[-1]:
        return False
    steps = steps_at(points.times, reference, 0)
    if len(points) == 1:
        return bool(steps[0])
    if unit == "epoch" and steps[-1] < SAME_COUNT * (points.steps[-1] - 1):
        return False
    return len(np.unique(steps)) > max(min(len(points), len(reference)) / 2, 1)


def _epoch_ends(tags: SortedTags, units: Units, attempt: AttemptPoints) -> Scale | None:
    """Returns the step at which each epoch of an attempt ended, if a series tells that."""
    if tags.iterations in attempt:
        twins = [t for t in attempt if t.part == tags.iterations.part and units.of[t] == "epoch"]
        return _paired(attempt[twins[0]], attempt[tags.iterations]) if twins else None
    if tags.epochs in attempt and units.of[tags.epochs] == "step":
        first = tags.convention.first_epoch
        if first is None:
            first = _first_epoch(tags.epochs.points)
        return _from_counter(attempt[tags.epochs], first)
    return None


def _first_epoch(counter: Points) -> int:
    """Returns the number, 0 or 1, that a series of epochs gives the first epoch of training.

    An epoch 0 that has only step 0, while epoch 1 has several steps, is a baseline before training.
    """
    of_0, of_1 = (np.unique(counter.steps[counter.values == epoch]) for epoch in (0, 1))
    is_baseline = of_0.tolist() == [0] and len(of_1) > 1
    return 0 if len(of_0) and not is_baseline else 1


def _paired(epochs: Points, iterations: Points) -> Scale | None:
    """Returns the step of each of Keras's epochs, from a metric that it logs by epoch and by step.

    It logs the copy by step just before each epoch's, and also for a lone `evaluate`.
    """
    same = len(epochs) == len(iterations)
    steps = iterations.steps if same else steps_at(epochs.times, iterations, 0)
    return _rising(steps, epochs.steps.astype(np.float64))


def _from_counter(counter: Points, first: int) -> Scale | None:
    """Returns the step at which each epoch ended, from a series of epochs that begin at `first`."""
    onward = counter.steps >= np.maximum.accumulate(counter.steps)
    counter = counter[onward & (counter.values >= 0) & (counter.values < MAX_STEP)]
    if not len(counter):
        return None
    steps, epochs = counter.steps, counter.values
    if (epochs % 1).any():  # The share of the epochs that is done, as Hugging Face logs it.
        return _rising(steps, epochs)
    epochs = epochs + (1 - first)
    last = np.append(epochs[1:] != epochs[:-1], True)
    if last.all() and len(steps) > 1 and steps[0] <= 1 < gap(steps):  # Logged as each begins.
        return _rising(np.append(steps[1:], steps[-1] + gap(steps)) - steps[0], epochs)
    # The counter is seldom logged at an epoch's very last step, but epochs are equally long.
    length = np.ceil((steps / np.maximum(epochs, 1)).max())
    if (steps > (epochs - 1) * length).all():
        return _rising(epochs[last] * length, epochs[last])
    return _rising(steps[last], epochs[last])


def _rising(steps: Steps | Floats, epochs: Floats) -> Scale | None:
    """Returns a map from steps to epochs, of the points where both rise; None if none do."""
    keep = (steps > 0) & (epochs > 0)
    for column in (steps, epochs):
        keep[1:] &= column[1:] > np.maximum.accumulate(column)[:-1]
    return Scale(steps[keep].astype(np.float64), epochs[keep]) if keep.any() else None


def _steps_of(epochs: Floats, ends: Scale) -> Steps:
    """Returns the step at which each epoch ended, interpolated or extrapolated from `ends`."""
    if len(ends.x) > 1:
        pace = (ends.steps[-1] - ends.steps[0]) / (ends.x[-1] - ends.x[0])
    else:
        pace = ends.steps[0] / max(ends.x[0], 1)
    inside = epochs.clip(ends.x[0], ends.x[-1])
    steps = np.interp(inside, ends.x, ends.steps) + (epochs - inside) * pace
    return np.asarray(steps.round().clip(0, MAX_STEP), np.int64)
