"""Sorts trials of one shape by the length that they were meant to have, and finds the unfinished.

A custom loop or a third-party log does not say how long it was meant to be, so that is inferred.
"""

from collections import defaultdict
from collections.abc import Sequence

from tb_lr_plugin._analysis.sweeps.shapes import count_rates
from tb_lr_plugin._analysis.sweeps.trials import Trial

#: A run that has come this share of the way is as long as the others.
NEARLY = 0.98


def by_length(trials: Sequence[Trial]) -> dict[int, list[Trial]]:
    """Groups trials by the length that each was meant to have. All have one plan, or none has."""
    if trials[0].planned:
        return {trials[0].planned: list(trials)}
    longest = max(trial.steps for trial in trials)
    ended: dict[int, list[Trial]] = defaultdict(list)
    for trial in trials:
        if trial.steps < NEARLY * longest and _may_have_finished(trial) and not trial.outcome.dead:
            ended[trial.steps].append(trial)
    rates = count_rates(trials) if ended else 0
    lengths = sorted([longest, *(n for n, those in ended.items() if _was_planned(those, rates))])
    groups: dict[int, list[Trial]] = defaultdict(list)
    for trial in trials:
        length = next(length for length in lengths if length >= trial.steps)
        # A loop that came to its end while it was still improving was meant to be that short.
        short = trial.ending == "finished" and trial.steps < NEARLY * length
        meant = short and not (trial.outcome.dead or trial.stalls.final)
        groups[trial.steps if meant else length].append(trial)
    return groups


def unfinished(trials: Sequence[Trial], length: int) -> set[str]:
    """Returns the names of the trials that still run, or were stopped from outside."""
    if trials[0].planned:
        return {t.name for t in trials if t.steps < length and not _may_have_finished(t)}
    done = max((trial.steps for trial in trials if _may_have_finished(trial)), default=None)
    if done is None:
        return {trial.name for trial in trials}
    short = [trial for trial in trials if trial.steps < NEARLY * done or trial.steps > done]
    if not short:
        return set()
    # Early stopping ends every run at the same count of stalls, so no run outlasts that count.
    patience = 1 + max(1, *(trial.stalls.outlasted for trial in trials))
    return {trial.name for trial in short if not _stopped_early(trial, patience)}


def _may_have_finished(trial: Trial) -> bool:
    """Whether the trial's log says that it came to its end, or cannot say."""
    return trial.as_logged or trial.ending in ("finished", "early-stop")


def _stopped_early(trial: Trial, patience: int) -> bool:
    """Whether early stopping ended a run that is shorter than the others.

    A third-party log must end with `patience` validations that brought no gain.
    """
    return trial.stalls.final >= patience if trial.as_logged else _may_have_finished(trial)


def _was_planned(ended: Sequence[Trial], rates: int) -> bool:
    """Whether runs that all ended at one step were set to that length, and not stopped early.

    They must cover over half of the sweep's number of `rates`.
    """
    stalls = {trial.stalls.final for trial in ended}
    return count_rates(ended) > max(rates / 2, 1) and (len(stalls) > 1 or stalls == {0})
