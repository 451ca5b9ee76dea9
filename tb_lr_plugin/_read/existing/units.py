"""Works out what the logged step of each series counts, and from which number."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tb_lr_plugin._analysis import names
from tb_lr_plugin._analysis.series import Floats, Steps
from tb_lr_plugin._read.existing.conventions import matches
from tb_lr_plugin._read.existing.restarts import AttemptPoints
from tb_lr_plugin._read.existing.tags import SAMPLED_STEPS, SortedTags, TagSeries, gap
from tb_lr_plugin._read.points import Points

#: What a logged step counts. "other" is a counter of its own, such as samples seen.
Unit = Literal["step", "epoch", "other"]

#: Nobody validates less often than this many epochs, and few more often than this many steps.
_MOST_EPOCHS_APART = 25
#: Two counts that end within this factor of each other are taken to have one unit. An evaluator in
#: another process may lag behind by the second factor. Both were chosen by eye.
SAME_COUNT, _EVALUATOR_LAG = 1.5, 4


@dataclass(frozen=True)
class Units:
    """The unit and the offset of the logged steps of each of a run's series."""

    #: The series with the finest count: it sets the run's axis.
    reference: TagSeries
    of: dict[TagSeries, Unit]
    #: Added to a logged step, it gives completed updates, or an epoch counted from 1.
    shift: dict[TagSeries, int]


def infer(tags: SortedTags, attempts: Sequence[AttemptPoints], leader: TagSeries) -> Units:
    """Works out what each series' logged step counts, such as steps or epochs, and its offset.

    The framework's convention decides, or else a comparison with the other series.
    """

    def known(series: TagSeries) -> Unit | None:
        """Returns the unit of a series, where its writer or its table states it."""
        if series is tags.iterations:
            return "step"
        convention = tags.convention
        if series.unit == "epoch" or (not series.unit and matches(convention.by_epoch, series.tag)):
            return "epoch"
        if convention.by_step is None:
            return series.unit
        return "step" if matches(convention.by_step, series.tag) else None

    def reach(series: TagSeries) -> tuple[int, int]:
        """Returns a series' highest step, and then its number of points."""
        points = [attempt[series] for attempt in attempts if series in attempt]
        return max(int(p.steps.max()) for p in points), len(series.points)

    farthest = max(tags.spanning, key=reach)
    # Among series on one axis, the densest tells the step at a given time best.
    alike = [
        series
        for series in tags.spanning
        if known(series) == known(farthest) and reach(series)[0] * SAME_COUNT >= reach(farthest)[0]
    ]
    reference = tags.iterations or max(
        alike or [farthest], key=lambda t: (t is leader, len(t.points))
    )
    scale = {
        series: _compare(*fullest(attempts, series, reference), tags.is_main_validation(series))
        for series in tags.every
    }
    base = known(reference) or _unit_of_reference(
        tags, [t for t in tags.spanning if scale[t] == "same"]
    )

    units: dict[TagSeries, Unit] = {}
    spanning = set(tags.spanning)
    for series in tags.every:
        if unit := known(series) or (base if scale[series] == "same" else None):
            units[series] = unit
        else:
            dense = gap(series.points.steps) <= _MOST_EPOCHS_APART
            repeated = len(series.points) > 1 or series in spanning
            epochs = scale[series] == "coarser" and base == "step" and dense and repeated
            units[series] = "epoch" if epochs else "other"
    return Units(reference, units, _shifts(tags, units, reference))


def fullest(
    attempts: Sequence[AttemptPoints], series: TagSeries, reference: TagSeries
) -> tuple[Points, Points | None]:
    """Returns the points of `series` and `reference` in the attempt with most points of `series`.

    An attempt is the training between two restarts. One that has both series is preferred.
    """
    attempt = max(
        (a for a in attempts if series in a), key=lambda a: (reference in a, len(a[series]))
    )
    return attempt[series], attempt.get(reference)


def steps_at(times: Floats, reference: Points, before: int) -> Steps:
    """Returns the reference's latest step at each time, or `before` if it had none yet."""
    counts = np.maximum.accumulate(reference.times).searchsorted(times, "right")
    return np.where(counts > 0, reference.steps[counts - 1], before)


def _compare(
    points: Points, reference: Points | None, validates: bool
) -> Literal["coarser", "same", "finer"]:
    """Returns whether a series counts in coarser units than the reference, finer ones or the same.

    The two counts are compared as they stood when the series was last logged.
    """
    if reference is None or points is reference:
        return "same"
    own, apart, end = int(points.steps.max()), gap(points.steps), int(reference.steps.max())
    then = int(steps_at(points.times[-1:], reference, end if len(points) > 1 else own)[0])
    if validates and apart == 1 and len(points) > 1:
        then = end  # No loop validates at every step for only the first part of a run.
    if then > (own + 1) * (SAME_COUNT if apart <= _MOST_EPOCHS_APART else _EVALUATOR_LAG):
        return "coarser"
    goes_farther = own > SAME_COUNT * (end + gap(reference.steps) + 1)
    return "finer" if goes_farther and len(reference) > 1 else "same"


def _unit_of_reference(tags: SortedTags, same_axis: Sequence[TagSeries]) -> Unit:
    """Returns whether the run's axis counts steps or epochs, by the series that share that axis."""
    if tags.convention.step_shift is not None:
        return "step"
    if tags.epochs and tags.epochs in same_axis:
        points = tags.epochs.points
        return "epoch" if np.abs(points.values - points.steps).max() <= 1 else "step"
    for series in same_axis:
        each = gap(series.points.steps) == 1
        if each and (tags.is_main_validation(series) or "epoch" in names.words(series.tag)):
            return "epoch"
    return "step"


def _shifts(
    tags: SortedTags, units: dict[TagSeries, Unit], reference: TagSeries
) -> dict[TagSeries, int]:
    """Returns what to add to each series' steps to get completed updates, or epochs from 1."""
    convention = tags.convention
    by_epoch = [series for series in tags.spanning if units[series] == "epoch"]
    # A validation at 0 may be a baseline before training, so a training series is asked first.
    model = min(by_epoch, key=lambda t: (t is tags.monitor, -len(t.points)), default=None)
    shifts = {}
    for series, unit in units.items():
        steps = series.points.steps
        if unit == "other" or series is tags.iterations:
            shifts[series] = 0
        elif unit == "step":
            fixed = convention.step_shift
            shifts[series] = int(_counts_from_0(steps)) if fixed is None else fixed
        elif convention.first_epoch is not None:
            # Early versions of Ultralytics count from 0 in their table.
            from_0 = series.unit and (model or series).points.steps[0] == 0
            shifts[series] = 1 if from_0 else 1 - convention.first_epoch
        else:
            shifts[series] = _epoch_shift(series.points, (model or series).points, reference.points)
    return shifts


def _counts_from_0(steps: Steps) -> bool:
    """Returns whether steps count from 0, as 0, 1, 2 and 49, 99, 149 do. 0, 100, 200 do not say."""
    apart = gap(steps)
    return bool(steps[0] == 0 if apart == 1 else ((steps[:SAMPLED_STEPS] + 1) % apart == 0).all())


def _epoch_shift(points: Points, model: Points, reference: Points) -> int:
    """Returns what to add to a series' epochs so that they count from 1.

    `model` is the series that shows how this log numbers its epochs, and `reference` sets the run's
    axis.
    """
    first = int(model.steps[0])
    baseline = model.times[0] < reference.times[0] < model.times[-1] and model is points
    from_0 = _counts_from_0(model.steps) or first == 0
    if baseline and first == 0 and model.times[-1] >= reference.times[-1]:
        from_0 = False
    # One tag logged at `epoch` and another at `epoch + 1`.
    lead = int(points.steps[0]) - first
    offset = lead if abs(lead) == 1 and points.steps[-1] - model.steps[-1] == lead else 0
    return int(from_0) - offset
