"""Cuts a run's series into attempts, where training's steps go back."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from tb_lr_plugin._analysis.series import Floats
from tb_lr_plugin._read.existing.tags import SortedTags, TagSeries, gap
from tb_lr_plugin._read.points import Points

#: In a run with more attempts than this, the oldest are merged into one. Chosen by eye.
MAX_ATTEMPTS = 500
#: A series can show the restarts if it goes back at most this many times as often as the steadiest
#: one, and a few times more. Both were chosen by eye.
_FOLD_FACTOR, _SPARE_FOLDS = 2, 2

#: The points that each series logged in one attempt.
AttemptPoints = dict[TagSeries, Points]
Indices = NDArray[np.intp]


def split(tags: SortedTags) -> tuple[list[AttemptPoints], TagSeries]:
    """Cuts a run's series into attempts: a new one begins where training's steps go back.

    Returns the attempts, oldest first, and the series by which they were told apart. Any other
    series can still go back within an attempt.
    """
    points = {series: series.points for series in tags.every}
    folds = {series: _folds(series) for series in points}
    for series in tags.spanning:
        if series is not tags.monitor and _counts_within_epochs(series, folds[series], tags):
            points[series] = _unfolded(series.points, folds[series])
            folds[series] = np.empty(0, np.intp)

    first = _leader(tags, folds)
    cuts = folds[first][-(MAX_ATTEMPTS - 1) :]
    if not len(cuts):
        return [points], first
    began = _beginnings(first.points, cuts, [t.points.times[f] for t, f in folds.items()])
    attempts: list[AttemptPoints] = [{} for _ in range(len(cuts) + 1)]
    for series, logged in points.items():
        if series is first:
            own = cuts
        elif len(folds[series]) == len(cuts) and _in_step(logged.times, folds[series], began):
            own = folds[series]
        else:
            own = np.maximum.accumulate(logged.times).searchsorted(began)
        for attempt, start, stop in zip(attempts, [0, *own], [*own, len(logged)], strict=True):
            if start < stop:
                attempt[series] = logged[start:stop]
    return attempts, first


def _leader(tags: SortedTags, folds: dict[TagSeries, Indices]) -> TagSeries:
    """Returns the series whose restarts divide the run: the densest one of training.

    A validation would not do, since one can be run at any time and step.
    """
    fewest = min(
        (len(folds[series]) for series in tags.spanning if len(series.points) > 2), default=0
    )

    def rank(series: TagSeries) -> tuple[bool, bool, bool, int]:
        """Returns a sort key that is highest for the series that shows restarts best."""
        # A tag that is logged both by step and by epoch goes back far more often than the rest.
        within_files = len(np.setdiff1d(folds[series], series.joints)) if len(folds[series]) else 0
        steady = within_files <= _FOLD_FACTOR * fewest + _SPARE_FOLDS
        return steady, series is not tags.epochs, series is not tags.monitor, len(series.points)

    return max(tags.spanning, key=rank)


def _folds(series: TagSeries) -> Indices:
    """Returns the indices at which a series restarts.

    There its steps go back, or a new file takes the last step again and goes on from it.
    """
    steps = series.points.steps
    back = np.flatnonzero(steps[1:] < steps[:-1]) + 1
    again = [
        start
        for start, stop in zip(series.joints, (*series.joints, len(steps))[1:], strict=True)
        if steps[start - 1] == steps[start] < steps[stop - 1]
    ]
    return np.union1d(back, again).astype(np.intp) if again else back


def _counts_within_epochs(series: TagSeries, folds: Indices, tags: SortedTags) -> bool:
    """Returns whether a series' step is the batch's index, which starts anew in each epoch."""
    steps, monitor = series.points.steps, tags.monitor
    if monitor is None or not len(folds) or (steps[folds] != steps[0]).any():
        return False
    if not set(series.joints).isdisjoint(folds.tolist()) or len(_folds(monitor)):
        return False
    return len(monitor.points) >= max(len(folds), 2) and gap(monitor.points.steps) == 1


def _unfolded(points: Points, folds: Indices) -> Points:
    """Returns the points with steps that keep rising, where they reset at the indices `folds`."""
    gains = np.zeros(len(points), np.int64)
    gains[folds] = points.steps[folds - 1] - points.steps[folds] + gap(points.steps)
    return replace(points, steps=points.steps + gains.cumsum())


def _beginnings(leading: Points, cuts: Indices, fold_times: Sequence[Floats]) -> Floats:
    """Returns the wall time of each restart of training, given its index in `leading` in `cuts`.

    That is when any series' steps first go back, after the last point of `leading` before the cut.
    """
    times = np.append(np.sort(np.concatenate(fold_times)), np.inf)
    earliest = times[times.searchsorted(leading.times[cuts - 1], "right")]
    return np.maximum.accumulate(np.minimum(earliest, leading.times[cuts]))


def _in_step(times: Floats, folds: Indices, began: Floats) -> bool:
    """Returns whether a series' step resets, at the indices `folds`, fit the restart times."""
    later = np.append(began[1:], np.inf)
    by_clock = (times[folds] >= began) & (times[folds] <= later)
    # A log that was converted from another has times that order nothing across tags.
    return bool(by_clock.all() or times[-1] <= began[0] or times[0] >= began[-1])
