"""The one judgement of how a run came out, for the findings, the sweeps, the offers and the tab.

`rises` finds where a loss went up, `signs` tells whether that was fatal, `siblings` sees the deaths
that only a sweep reveals, and `alarm` warns during training. A threshold whose comment gives no
origin was chosen by eye, on the curves in the tests.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from tb_lr_plugin._analysis.model import CheckpointInfo, RunData
from tb_lr_plugin._analysis.names import is_held_out
from tb_lr_plugin._analysis.outcome import rises, signs
from tb_lr_plugin._analysis.outcome.losses import (
    Loss,
    has_rewards,
    loss_names,
    losses,
    main_loss,
    non_finite_since,
)
from tb_lr_plugin._analysis.outcome.rises import Rise
from tb_lr_plugin._analysis.per_run import per_run

#: "unclear" is a run that has ended, and whose log shows none of the others.
Kind = Literal["learned", "blew-up", "fell-to-chance", "never-moved", "unfinished", "unclear"]
DEAD: tuple[Kind, ...] = ("blew-up", "fell-to-chance")

#: A loss that has given back this share of its fall has lost most of what it learned.
MOSTLY_LOST = 0.5
#: A loss of `MIN_FLAT_POINTS` or more has never moved if it stays within the first share of its
#: size, and is constant within the second.
FLAT, CONSTANT = 5e-3, 1e-6
MIN_FLAT_POINTS = 5
#: A run that is still going is given this many updates to start learning after an early spike.
GRACE = 500


@dataclass(frozen=True)
class RunOutcome:
    """Whether a run learned, diverged, never moved or is unfinished, going by its own log."""

    kind: Kind
    #: For a dead run, the step at which it began to go wrong.
    step: int | None = None
    #: The rise that killed a dead run, if its log shows one. In any other, one that may be meant.
    rise: Rise | None = None
    #: For a dead run, the last step whose weights are good; None if none is known to be.
    last_good: int | None = None
    #: Whether an overall loss ends NaN or infinite.
    non_finite: bool = False

    @property
    def dead(self) -> bool:
        """Whether the run diverged: its loss blew up, or went back to that of guessing."""
        return self.kind in DEAD


@per_run
def outcome_of(run: RunData) -> RunOutcome:
    """Judges from its own log whether a run learned, diverged, never moved or is unfinished.

    In a sweep, `siblings` may find that more runs diverged.
    """
    if not run.active:
        return RunOutcome("unclear")
    if (step := _first_lasting_nan(run)) is not None:
        return _ended_non_finite(run, step)
    harmless = None
    for rise in _rises(run):
        if _is_fatal(run, rise):
            return _killed_by(rise)
        if rise.had_fallen and signs.is_sudden(rise) and not signs.held_out_held(run, rise):
            harmless = harmless or rise
    if not _is_unfinished(run) and signs.is_guessing(run):
        return _only_guesses(losses(run)[0])
    if _never_moved(run):
        return RunOutcome("never-moved")
    if _is_unfinished(run):
        return RunOutcome("unfinished", rise=harmless)
    learned = any(map(rises.has_fallen, losses(run))) or signs.score_gained(run)
    return RunOutcome("learned" if learned else "unclear", rise=harmless)


def death_at(level: float, untrained: float) -> Kind:
    """Names how a run diverged, from its final loss `level` and the untrained model's loss.

    It is "blew-up" if the loss ends far above that, else "fell-to-chance".
    """
    return "blew-up" if level > untrained + rises.NEAR * abs(untrained) else "fell-to-chance"


def is_good(run: RunData, saved: CheckpointInfo) -> bool:
    """Whether a checkpoint's weights look usable: no NaN loss, and not spoiled by divergence."""
    own = {name: saved.metrics[name] for name in loss_names(run) if name in saved.metrics}
    if not np.isfinite(list(own.values())).all():
        return False
    outcome = outcome_of(run)
    if not outcome.dead or not any(saved in part.checkpoints for part in run.active):
        return True
    if outcome.last_good is None or saved.step > outcome.last_good:
        return False
    # An epoch's mean loss can be low although its last updates spoiled the weights.
    judged = [loss for loss in losses(run) if loss.name in own]
    return all(_is_sound(own[x.name], x, saved.step, losses(run)[0].start) for x in judged)


def _first_lasting_nan(run: RunData) -> int | None:
    """Returns the step from which an overall loss is NaN or infinite for good, if one is."""
    steps = []
    for name in loss_names(run):
        points = run.metric(name)
        index = non_finite_since(points)
        # A validation loss that was never finite, beside a training loss, is a fault of its own.
        never_worked = index == 0 and is_held_out(name) and losses(run)
        if index is not None and not never_worked:
            steps.append(int(points.steps[index]))
    return min(steps, default=None)


def _never_moved(run: RunData) -> bool:
    """Whether no loss moved and no score gained. An unfinished run's loss must be constant."""
    judged = [loss for loss in losses(run) if len(loss.values) >= MIN_FLAT_POINTS]
    limit = CONSTANT if _is_unfinished(run) else FLAT
    flat = bool(judged and run.steps) and all(loss.spread <= limit for loss in judged)
    return flat and not signs.score_gained(run)


def _rises(run: RunData) -> list[Rise]:
    """Returns the rises of the training loss or, without one, of the validation losses.

    The training loss is preferred because a validation loss also rises when the model overfits.
    """
    if has_rewards(run):
        return []
    trained = [x for x in losses(run) if not x.held_out and len(x.values) >= rises.MIN_POINTS]
    found: list[Rise] = []
    for loss in trained[:1] or losses(run):
        shapes = rises.lasting_rise(loss), rises.spike_without_gain(loss)
        found += filter(None, shapes if rises.has_fallen(loss) else shapes[::-1])
    return found


def _is_fatal(run: RunData, rise: Rise) -> bool:
    """Whether a rise of the loss ruined the model, going by its size, the scores and the rate."""
    if rises.has_exploded(rise.loss):
        return not signs.held_out_held(run, rise)
    if _may_yet_recover(run, rise):
        return False
    if signs.score_fell(run, rise) or signs.is_guessing(run):
        return True
    if signs.held_out_held(run, rise) or signs.recipe_changed(run, rise):
        return False
    loss = rise.loss
    if signs.rate_jump(run, rise) and (rise.had_fallen or not signs.gained_beyond_noise(loss)):
        return True
    if loss.held_out:
        return signs.is_beyond_overfitting(rise)
    if rise.is_violent and not rises.is_well_under(loss.end, loss.start, rises.NEAR):
        return not signs.learned_anyway(run, rise)
    if not rise.had_fallen:
        if rises.has_fallen(loss) or signs.gained_beyond_noise(loss):
            return False
        stuck = loss.in_blocks or signs.is_stuck_at_the_start(rise)
        return stuck and not signs.learned_anyway(run, rise)
    if signs.new_phase_began(run, rise) or not signs.is_sudden(rise):
        return False
    # An epoch's mean is no measure of the untrained loss, so a meant rise can well undo its fall.
    return rise.share_lost >= MOSTLY_LOST if loss.in_blocks else signs.is_stuck_at_the_start(rise)


def _may_yet_recover(run: RunData, rise: Rise) -> bool:
    """Whether the run is still going, and its loss is on its way back down."""
    if run.active[-1].outcome is not None:
        return False
    values = rise.loss.values
    if not rise.had_fallen:
        return not run.as_logged and run.steps - rise.step < GRACE
    half_way_down = values[-1] - values.min() < (rise.peak[1] - values.min()) / 2
    return bool(half_way_down and rises.is_well_under(values[-1], rise.loss.start))


def _killed_by(rise: Rise) -> RunOutcome:
    """Returns the outcome of a run ruined by this rise of the loss, with its last good step."""
    # A loss that is stuck well under its first value has not fallen as far as chance.
    partly = rises.is_well_under(rise.loss.end, rise.loss.start, rises.NEAR)
    kind = "blew-up" if partly else death_at(rise.loss.end, rise.loss.start)
    return RunOutcome(kind, rise.step, rise, _last_good(rise))


def _only_guesses(loss: Loss) -> RunOutcome:
    """Returns the outcome of a run that is at chance, and whose loss shows no rise.

    A first value far above the last is taken for a spike that hides in the first epoch's mean.
    """
    high = np.flatnonzero(loss.values > (1 + rises.SHOT_UP) * loss.end)
    if len(high):
        return RunOutcome("fell-to-chance", int(loss.firsts[high[0]]))
    return RunOutcome("never-moved")


def _ended_non_finite(run: RunData, step: int) -> RunOutcome:
    """Returns the outcome of a run whose loss is NaN or infinite from `step` on.

    The outcome has the rise that led up to that, if the log shows one.
    """
    main = main_loss(run)
    if main is None or main.raw.steps[0] >= step:
        return RunOutcome("blew-up", step, non_finite=True)
    rise = rises.latest_rise(main) if rises.has_fallen(main) else rises.spike_without_gain(main)
    if rise and rise.step < step and (_is_at_the_end(rise) or _is_fatal(run, rise)):
        return RunOutcome("blew-up", rise.step, rise, _last_good(rise), non_finite=True)
    before = int(main.raw.steps[main.raw.steps.searchsorted(step) - 1])
    improved = main.values.min() < main.start and not rises.has_exploded(main)
    last_good = before - main.in_blocks if improved else None
    return RunOutcome("blew-up", step, None, last_good, non_finite=True)


def _is_at_the_end(rise: Rise) -> bool:
    """Whether a rise came so shortly before the loss's last finite value that it led to the NaN."""
    since = np.count_nonzero(rise.loss.lasts >= rise.step)
    return bool(since <= max(rises.MIN_POINTS, rises.MIN_SHARE * len(rise.loss.values)))


def _last_good(rise: Rise) -> int | None:
    """Returns the last step with good weights before a fatal rise; None if none were good."""
    # A batch's loss is measured before its update, so that update may be the one that did it.
    return rise.before - rise.loss.in_blocks if rise.had_fallen else None


def _is_sound(value: float, loss: Loss, step: int, untrained: float) -> bool:
    """Whether a checkpoint's loss `value` is low enough for its weights to count as good.

    It may be up to twice the lowest loss so far, or half way from that to the untrained loss.
    """
    lowest = min(loss.raw.values[loss.raw.steps <= step].min(initial=value), untrained)
    return bool(value <= max(lowest + abs(lowest), (lowest + untrained) / 2))


def _is_unfinished(run: RunData) -> bool:
    """Whether our own log shows that the run is still going, was killed or was interrupted."""
    return not run.as_logged and run.active[-1].outcome in (None, "interrupted")
