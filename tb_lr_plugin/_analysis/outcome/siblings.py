"""The deaths that only a sweep reveals: runs that a higher rate left where the others began.

A run that died before its first logged loss shows no rise. Beside the runs that learned, it stands
out all the same. The thresholds were chosen on the tuning tasks of benchmarks/outcome_tasks.py.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tb_lr_plugin._analysis import names
from tb_lr_plugin._analysis.model import RunData
from tb_lr_plugin._analysis.outcome import DEAD, Kind, death_at, outcome_of, rises, signs
from tb_lr_plugin._analysis.outcome.losses import Loss, has_rewards, losses, noise

#: A dead run has made less than this share of the best run's progress from the untrained loss.
LITTLE = 0.3
#: A dead regression still learns its targets' mean, which can be this share of the way. It is told
#: by making `LITTLE` progress in orders of magnitude.
THE_MEAN = 0.6
#: Dead models all predict the mean, so runs at two high rates that stall at the same loss, to
#: within this share, are dead if that loss is this many times the best run's.
SAME_LEVEL, WORSE = 0.02, 1.25
#: Those two rates must be over this factor apart.
RATES_APART = 2
#: A loss has stalled if its last half gained less than this share of it, beyond its noise.
STALLED = 0.04
#: A loss has spiked if it reached this many times the untrained loss.
SPIKE = 3.0
#: A loss of fewer points is not judged.
MIN_POINTS = 3


@dataclass(frozen=True)
class _Member:
    """A finished run's peak rate, losses and score, for comparing it with its sweep's others."""

    name: str
    rate: float
    #: Its main overall loss, and the least noisy one.
    loss: Loss
    steadiest: Loss
    #: The last value of its main score, if it has one.
    score: float | None
    #: Its outcome by its own log.
    kind: Kind

    @property
    def level(self) -> float:
        """The level that the run's loss came to. For a validation loss, that is its lowest."""
        return float(self.loss.values.min()) if self.loss.held_out else self.loss.end

    @cached_property
    def stalled(self) -> bool:
        """Whether the run's loss gained next to nothing in its second half."""
        late = self.loss.values[(len(self.loss.values) - 1) // 2 :]
        earlier, later = np.array_split(late, 2)
        gain = np.median(earlier) - np.median(later)
        return bool(gain <= STALLED * abs(self.loss.end) + noise(late))


def killed(sweep: Sequence[tuple[RunData, float]]) -> dict[str, Kind]:
    """Finds the runs that too high a rate ruined, by comparing the runs of a rate sweep.

    `sweep` has the finished runs, each with its peak rate. The result maps a run's name to
    "blew-up" or "fell-to-chance", and leaves out those whose own log already shows it.
    """
    members = [member for run, rate in sweep if (member := _member(run, rate))]
    dead = [member for member in members if member.kind in DEAD]
    alive = [member for member in members if member.kind not in DEAD]
    found: dict[str, Kind] = {
        member.name: "fell-to-chance" for member in alive if _is_like_the_dead(member, dead)
    }
    return found | _left_behind([member for member in alive if member.name not in found])


def _is_like_the_dead(member: _Member, dead: Sequence[_Member]) -> bool:
    """Whether a run never learned, and ends no better than one that died at no higher a rate."""
    lower = [other for other in dead if other.rate <= member.rate * (1 + SAME_LEVEL)]
    if not lower or rises.has_fallen(member.loss):
        return False
    return member.kind == "never-moved" or any(
        not rises.is_well_under(member.steadiest.end, other.steadiest.end, SAME_LEVEL)
        for other in lower
        if other.kind == "fell-to-chance" and other.steadiest.name == member.steadiest.name
    )


def _left_behind(members: Sequence[_Member]) -> dict[str, Kind]:
    """Finds the runs with a higher rate than the best run's, and a loss that stayed far worse.

    The result maps each one's name to "blew-up" or "fell-to-chance".
    """
    # Runs of one sweep nearly always log the same losses. Any that does not is left out.
    usual = Counter(names.identity(member.loss.name) for member in members).most_common(1)
    members = [member for member in members if names.identity(member.loss.name) == usual[0][0]]
    if not members:
        return {}
    best = min(members, key=lambda member: member.level)
    # The lower the rate, the nearer a first loss is to that of the untrained model.
    untrained = max(member.loss.start for member in members if member.rate <= best.rate)
    if not rises.is_well_under(best.level, untrained):
        return {}
    suspects = [m for m in members if m.rate > best.rate and not _scores_well(m, best)]
    return {
        member.name: death_at(member.loss.end, untrained)
        for member in suspects
        if _is_left_behind(member, best, untrained) or _has_a_twin(member, best, suspects)
    }


def _member(run: RunData, rate: float) -> _Member | None:
    """Returns a run's losses and score for comparison; None if it has rewards or too few losses."""
    judged = [loss for loss in losses(run) if len(loss.values) >= MIN_POINTS]
    if not judged or has_rewards(run):
        return None
    score = next((float(points.values[-1]) for points in signs.scores(run).values()), None)
    return _Member(run.name, rate, judged[0], judged[-1], score, outcome_of(run).kind)


def _scores_well(member: _Member, best: _Member) -> bool:
    """Whether a run's score is nearly as good as the best run's, whatever its loss."""
    return member.score is not None and 0 < signs.HELD * (best.score or 0) <= member.score


def _is_left_behind(member: _Member, best: _Member, untrained: float) -> bool:
    """Whether a run has made little of the best run's progress, and is making no more."""
    if member.score is not None and 0 <= member.score < LITTLE * (best.score or 0):
        return True
    loss = member.loss
    # A validation loss that overfits ends high too, but hardly at the very level where it began.
    back_at_start = abs(loss.end - untrained) <= rises.NO_BETTER * abs(untrained)
    level = loss.end if back_at_start else member.level
    progress = (untrained - level) / (untrained - best.level)
    if progress >= THE_MEAN:
        return False
    if progress < LITTLE:
        spiked = loss.raw.values.max() > SPIKE * abs(untrained)
        return bool(spiked or loss.in_blocks or member.stalled)
    in_magnitudes = best.level > 0 and untrained / level < (untrained / best.level) ** LITTLE
    # A score would have shown such a death.
    return in_magnitudes and member.stalled and member.score is None


def _has_a_twin(member: _Member, best: _Member, suspects: Sequence[_Member]) -> bool:
    """Whether a run at another high rate stalled at the same poor loss, and none did better."""
    level = member.steadiest.end
    if member.score is not None:
        return False
    if not (member.level > WORSE * best.level > 0 and level > WORSE * best.steadiest.end):
        return False
    if not member.stalled or any(
        other.rate > member.rate and other.steadiest.end < level / WORSE for other in suspects
    ):
        return False
    return any(
        other.rate > RATES_APART * member.rate or member.rate > RATES_APART * other.rate
        for other in suspects
        if abs(other.steadiest.end - level) <= SAME_LEVEL * level and other.stalled
    )
