"""Sorts trials by the shape of their schedule: the same course, but for a factor."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from tb_lr_plugin._analysis.series import Floats, Series, Steps
from tb_lr_plugin._analysis.sweeps.trials import Trial

#: Two courses are alike if they are nowhere further apart than this share of the peak.
TOLERANCE = 0.005
#: A rate that falls more often than this is not cut by a plateau schedule.
MAX_CUTS = 50
#: Courses of one shape come to their peaks at steps that differ by at most this share.
SAME_TOP = 0.1
#: Courses are compared at this many evenly spaced steps.
_PROBES = 96
#: A run shares another's fixed first or last rate if its own is at least this share of it.
_SAME_END = 0.9


def by_shape(trials: Sequence[Trial]) -> list[list[Trial]]:
    """Groups trials by the shape of their rate. Cuts on a plateau are no part of a shape."""
    groups = list(_alike([_uncut(trial) if trial.follows_metric else trial for trial in trials]))
    if len(groups) == 1:
        return groups
    unexplained = [group for group in groups if all(map(_may_follow_metric, group))]
    rates = count_rates([trial for group in unexplained for trial in group])
    # Cuts that come at the same steps for most rates were fixed beforehand.
    cut = {
        trial
        for group in unexplained
        if count_rates(group) <= max(rates / 2, 1)
        for trial in group
        if len(trial.cuts)
    }
    if not cut:
        return groups
    return list(_alike([_uncut(t) if t in cut else t for group in groups for t in group]))


def one_shape(trials: Sequence[Trial]) -> bool:
    """Whether all of these runs' learning-rate curves are the same but for their scale."""
    return len(next(_alike(trials))) == len(trials)


def count_rates(trials: Sequence[Trial]) -> int:
    """Returns how many different peak rates the trials have."""
    return len(by_rate(trials))


def by_rate(trials: Sequence[Trial]) -> list[list[Trial]]:
    """Groups trials by their peak rate, the lowest first."""
    groups: list[list[Trial]] = []
    for trial in sorted(trials, key=lambda trial: trial.peak):
        if not groups or trial.peak > groups[-1][0].peak * (1 + TOLERANCE):
            groups.append([])
        groups[-1].append(trial)
    return groups


def _may_follow_metric(trial: Trial) -> bool:
    """Whether a run may have an unnamed plateau scheduler: its rate fell only after no gain."""
    if trial.schedule or len(trial.cuts) > MAX_CUTS:
        return False
    return not len(trial.cuts) or trial.stalls.precede(trial.cuts)


def _uncut(trial: Trial) -> Trial:
    """Returns a copy of the trial whose rate never falls, but stays at its highest value so far."""
    held = np.maximum.accumulate(trial.course.values)
    return replace(trial, course=Series(trial.course.steps, held))


def _alike(trials: Sequence[Trial]) -> Iterator[list[Trial]]:
    """Yields groups of runs whose learning-rate curves are the same but for their scale.

    The longest curve leads a group, which takes every curve that is a beginning of it.
    """
    if len(trials) == 1:
        yield list(trials)
        return
    ordered = sorted(trials, key=lambda trial: (-trial.reach, trial.peak))
    bounds = _bounds(ordered, _probes(ordered))
    ends = np.array([(trial.course.values[0], trial.course.values[-1]) for trial in ordered])
    own_peaks = np.array([trial.peak for trial in ordered])
    tops, reaches = np.array([(trial.top, trial.reach) for trial in ordered]).T
    left = np.arange(len(ordered))
    while len(left):
        first, leader, peaks = left[0], ordered[left[0]], own_peaks.copy()
        # One that ended in its warm-up is given the peak that it was heading for.
        rising = left[(tops[left] == reaches[left]) & (reaches[left] < leader.top)]
        if len(rising):
            come = np.interp(reaches[rising], leader.course.steps, leader.course.values)
            peaks[rising] *= leader.peak / np.where(come > 0, come, leader.peak)
        fits = np.abs(tops[left] - leader.top) <= SAME_TOP * leader.top
        rows = np.union1d(left[fits], rising)
        # A few probes rule out most, which matters where every run has a shape of its own.
        for some in (bounds[..., ::16], bounds):
            alike = _agree(leader, some[:, [first]], some[:, rows], peaks[rows, None], ends[rows])
            rows = rows[alike | (rows == first)]
        yield [
            ordered[row] if peak == ordered[row].peak else replace(ordered[row], peak=peak)
            for row, peak in zip(rows.tolist(), peaks[rows].tolist(), strict=True)
        ]
        left = np.setdiff1d(left, rows, assume_unique=True)


def _probes(longest_first: Sequence[Trial]) -> Steps:
    """Picks the steps at which to compare rate curves: dense early, and enough for short runs."""
    chosen, reach = [], np.inf
    for trial in longest_first:
        if trial.reach < reach / 2:
            steps, reach = trial.course.steps, trial.reach
            shares = np.append(np.linspace(0, 1, _PROBES), 0.5 ** np.arange(7, 16))
            chosen.append(steps[steps.searchsorted(steps[0] + shares * (reach - steps[0]))])
    return np.unique(np.concatenate(chosen))


def _bounds(trials: Sequence[Trial], probes: Steps) -> Floats:
    """Returns the lower and higher of each run's two rates around each of the steps `probes`.

    A step outside of a run's curve gives NaN.
    """
    before, after = np.empty((2, len(trials), len(probes)))
    for row, trial in enumerate(trials):
        steps, rates = trial.course.steps, trial.course.values
        before[row] = rates.take(steps.searchsorted(probes, "right") - 1, mode="clip")
        after[row] = rates.take(steps.searchsorted(probes), mode="clip")
    firsts, lasts = np.array([(t.course.steps[0], t.reach) for t in trials]).T[..., None]
    before[(probes < firsts) | (probes > lasts)] = np.nan
    return np.stack([np.minimum(before, after), np.maximum(before, after)])


def _agree(
    leader: Trial, ours: Floats, theirs: Floats, peaks: Floats, ends: Floats
) -> NDArray[np.bool_]:
    """Returns, for each of several runs, whether its rate curve is the leader's, rescaled.

    A sweep scales the whole curve, or leaves its first rate or its floor as it is. `ours` and
    `theirs` are the `_bounds` of the leader and of the runs, and `ends` has each run's first and
    last rate.
    """
    slack = TOLERANCE * peaks
    bases = [np.zeros_like(peaks)]
    for own, fixed in zip(ends.T[..., None], leader.course.values[[0, -1]], strict=True):
        if 0 < fixed <= leader.peak / 2:
            bases.append(np.where((fixed <= peaks / 2) & (own >= _SAME_END * fixed), fixed, 0))
    apart = np.ones(theirs[0].shape, bool)
    for base in bases:
        low, high = base + (ours - base) * ((peaks - base) / (leader.peak - base))
        apart &= (theirs[0] > high + slack) | (theirs[1] < low - slack)
        if not apart.any():
            break
    return np.asarray(~apart.any(axis=1))
