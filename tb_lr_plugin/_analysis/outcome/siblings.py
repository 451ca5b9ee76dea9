"""The deaths that only a sweep reveals: runs that a higher rate left where the others began.

A run that died before its first logged loss shows no rise. Beside the runs that learned, it stands
out all the same. The thresholds were chosen on the tuning tasks of benchmarks/outcome_tasks.py.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tb_lr_plugin._analysis import names
from tb_lr_plugin._analysis.model import RunData
from tb_lr_plugin._analysis.outcome import outcome_of, rises, signs
from tb_lr_plugin._analysis.outcome.losses import Loss, has_rewards, losses, noise
from tb_lr_plugin._analysis.per_run import per_run

#: A dead run has made less than this share of the best run's progress.
LITTLE = 0.3
#: After a spike, this share is enough: a dead regression still learns its targets' mean.
LITTLE_AFTER_A_SPIKE = 0.3
#: A loss has stalled if its last half gained less than this share of it, beyond its noise.
STALLED = 0.04
MIN_POINTS = 3


@dataclass(frozen=True)
class Progress:
    """How far one run came. It does not refer to the run, so it can be cached."""

    #: Its main overall loss.
    loss: Loss
    #: The last value of its main score, if it has one.
    score: float | None
    dead: bool


@per_run
def progress_of(run: RunData) -> Progress | None:
    """None for a run whose loss is too short to be compared, or is not judged."""
    main = next((loss for loss in losses(run) if len(loss.values) >= MIN_POINTS), None)
    if main is None or has_rewards(run):
        return None
    score = next((float(points.values[-1]) for points in signs.scores(run).values()), None)
    return Progress(main, score, outcome_of(run).dead)


def killed(runs: Sequence[tuple[float, Progress]]) -> list[bool]:
    """For each finished run of a sweep, given with its rate: whether its siblings show it dead."""
    alive = [(rate, run) for rate, run in runs if not run.dead]
    if not alive:
        return [False] * len(runs)
    best_rate, best = min(alive, key=lambda pair: _level(pair[1].loss))
    alike = [_is_the_same_loss(run.loss, best.loss) for _, run in runs]
    # The lower the rate, the nearer a first loss is to that of the untrained model.
    untrained = max(
        run.loss.start
        for (rate, run), comparable in zip(runs, alike, strict=True)
        if comparable and rate <= best_rate and not run.dead
    )
    return [
        comparable and rate > best_rate and _is_left_behind(run, best, untrained)
        for (rate, run), comparable in zip(runs, alike, strict=True)
    ]


def _is_left_behind(run: Progress, best: Progress, untrained: float) -> bool:
    least = _level(best.loss)
    if not rises.is_well_under(least, untrained):
        return False
    if run.score is not None and best.score is not None and best.score > 0:
        if run.score >= signs.HELD * best.score:
            return False
        if run.score < LITTLE * best.score:
            return True
    loss = run.loss
    # A validation loss that overfits ends high too, but hardly at the very level where it began.
    back_at_start = abs(loss.end - untrained) <= rises.NO_BETTER * abs(untrained)
    level = loss.end if back_at_start else _level(loss)
    if level > untrained + abs(untrained):
        return True
    return _progress(untrained, level, least) < LITTLE and _has_stalled(loss)


def _progress(start: float, level: float, least: float) -> float:
    """The share of the way from `start` to `least` that a loss has come."""
    return (start - level) / (start - least)


def _level(loss: Loss) -> float:
    """What a loss came to. A validation loss may overfit afterwards, so its lowest counts."""
    return float(loss.values.min()) if loss.held_out else loss.end


def _has_stalled(loss: Loss) -> bool:
    late = loss.values[(len(loss.values) - 1) // 2 :]
    earlier, later = np.array_split(late, 2)
    gain = np.median(earlier) - np.median(later)
    return bool(gain <= STALLED * abs(loss.end) + noise(late))


def _is_the_same_loss(one: Loss, other: Loss) -> bool:
    return names.identity(one.name) == names.identity(other.name)
