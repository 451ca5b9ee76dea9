"""The second signs that tell a fatal rise of the loss from one that is meant.

A new term in the loss, pruning, harder inputs and a second warm-up all raise a healthy run's loss.
The thresholds were chosen on the tuning tasks of benchmarks/outcome_tasks.py, and on the curves in
tests/analysis/outcome.
"""

from dataclasses import dataclass

import numpy as np

from tb_lr_plugin._analysis import names, vocabulary
from tb_lr_plugin._analysis.directions import as_cost
from tb_lr_plugin._analysis.model import RunData
from tb_lr_plugin._analysis.outcome.losses import Loss, finite, losses, main_loss, noise
from tb_lr_plugin._analysis.outcome.rises import MIN_POINTS, NEAR, Rise, is_well_under
from tb_lr_plugin._analysis.series import Floats, Series

#: A rate that rises by this factor in one step, to more than it ever was, has jumped.
RATE_JUMP = 3.0
#: The rate of a stretch is searched in as much detail as a chart of this many pixels shows.
_OUTLINE_WIDTH = 100
#: A score has held if it keeps this share of its best, and has fallen if it keeps less than this.
#: Between two classes, chance is a little over half of a good accuracy.
HELD, FALLEN = 0.85, 0.7
#: A score between 0 and 1 is off chance if it has gained this much, or still moves above this.
GAINED, GOOD_SCORE = 0.1, 0.75
#: A validation loss leaps if it gains this share within two validations. A cross-entropy that
#: gains `FAR` has nearly trebled its perplexity.
ABRUPT, FAR = 0.8, 1.0
#: A validation loss was calm before a leap if it stood within this share of its lowest. It has
#: settled if the later half of this many values or more keeps within that share too.
CALM, MIN_SETTLED = 0.1, 48
#: A sudden rise makes this share of its way in one point, or this share within one of so many
#: equal parts of the run.
AT_ONCE, SOON, PARTS = 0.5, 0.8, 12
#: A gain is real from this many times the noise of single values.
REAL_GAIN = 3.0
#: A loss is at rest if it keeps within this share of its size.
AT_REST = 0.05
#: Guessing among k classes has an accuracy of 1 / k and a cross-entropy of ln k. The two must agree
#: to within this share, which allows for the noise of a validation set of a few hundred.
GUESSING = 0.15
#: No accuracy above this is guessing: it is a half, for two classes, with that noise.
TWO_CLASSES = 0.55
#: The words of a logged setting whose change is meant to change the loss.
_DIALS = (vocabulary.COEFFICIENTS - {"scale", "scaler"}) | frozenset(
    "alpha beta lambda sparsity noise temperature stage phase resolution".split()
)


@dataclass(frozen=True)
class RateJump:
    """A step at which the rate leapt up."""

    step: int
    old: float
    new: float


def rate_jump(run: RunData, rise: Rise) -> RateJump | None:
    """Returns the first sharp increase of the learning rate while the loss was rising, if any."""
    curve = run.rate
    if run.separate_axes or not curve:
        return None
    first, last = rise.before - rise.loss.in_blocks, rise.peak[0]
    # A restart only goes back to a rate that the run has borne before.
    borne = curve.outline.values[curve.outline.steps <= first].max(initial=0)
    points = curve.window(first, last, _OUTLINE_WIDTH)
    # A warm-up's first steps are dwarfed by the rates that follow.
    least = max(borne, points.values[points.steps <= last].max(initial=0) / RATE_JUMP)
    # A long stretch is searched in its outline, and only the likely places are read from disk.
    for index in _jumps(points, least, first, np.inf):
        low, high = points.steps[index : index + 2].tolist()
        raw = curve.window(low, high, len(curve))
        for found in _jumps(raw, least, max(first, low), min(high, last)):
            old, new = raw.values[found : found + 2].tolist()
            return RateJump(int(raw.steps[found + 1]), old, new)
    return None


def _jumps(points: Series, least: float, after: float, until: float) -> list[int]:
    """Returns the indices from which the rate jumps to over `least`, between two steps."""
    old, new, steps = points.values[:-1], points.values[1:], points.steps[1:]
    jumps = (new > RATE_JUMP * old) & (old > 0) & (new > least)
    return [int(index) for index in np.flatnonzero(jumps & (steps > after) & (steps <= until))]


def scores(run: RunData) -> dict[str, Series]:
    """Returns the finite values of each score, the main one first. Rewards are left out.

    If the run has held-out scores, only those are returned.
    """
    listed = [
        name
        for name in run.metric_names
        if names.direction(name) == "max"
        if not (names.is_reward(name) or names.is_bookkeeping(name))
    ]
    chosen = sorted(list(filter(names.is_held_out, listed)) or listed, key=names.preference)
    return {name: points for name in chosen if len(points := finite(run.metric(name)))}


def score_fell(run: RunData, rise: Rise) -> bool:
    """Whether the run's main score ends far under the best that it had before the rise."""
    points = next(iter(scores(run).values()), None)
    if points is None or run.separate_axes:
        return False
    best = points.values[points.steps < rise.step].max(initial=0)
    return bool(best > 0 and points.values[-1] < FALLEN * best)


def held_out_held(run: RunData, rise: Rise) -> bool:
    """Whether the main score or another validation loss stayed good after this loss rose."""
    others = {loss.name: loss.raw for loss in losses(run) if loss.held_out}
    others.update(list(scores(run).items())[:1])
    for name, points in others.items():
        if name == rise.loss.name or not len(before := _before(run, points, rise)):
            continue
        mode = names.direction(name) or "min"
        costs, last = as_cost(before, mode), float(as_cost(points.values, mode)[-1])
        if len(before) == len(points):  # It has not been measured since.
            continue
        allowed = max((1 - HELD) * abs(costs.min()), (costs[0] - costs.min()) / 3)
        # What was never any good cannot have held.
        was_good = (
            costs.min() < 2 * abs(rise.loss.start)
            if mode == "min"
            else _is_off_chance(points.values)
        )
        if was_good and last <= costs.min() + allowed:
            return True
    return False


def learned_anyway(run: RunData, rise: Rise) -> bool:
    """Whether another loss or a score shows a gain, though this loss ends where it began."""
    lower = any(is_well_under(loss.end, rise.loss.start, NEAR) for loss in losses(run))
    return lower or any(_is_off_chance(points.values) for points in scores(run).values())


def score_gained(run: RunData) -> bool:
    """Whether any score ends clearly above its first value."""
    return any(_gain(points.values) >= GAINED for points in scores(run).values())


def is_guessing(run: RunData) -> bool:
    """Whether the run's accuracy never left chance, and its loss ends as that of guessing."""
    main = main_loss(run)
    found = (s.values for name, s in scores(run).items() if names.parse(name).measure == "accuracy")
    accuracy = next(found, None)
    if main is None or accuracy is None or min(len(accuracy), len(main.values)) < MIN_POINTS:
        return False
    shares = _as_shares(accuracy)
    usual = float(np.median(shares))
    if not 0 < usual < TWO_CLASSES or shares.max() >= min(usual + GAINED, 2 * usual):
        return False
    return bool(abs(main.end + np.log(usual)) <= GUESSING * main.end)


def gained_beyond_noise(loss: Loss) -> bool:
    """Whether a loss ends under its first value by more than a lucky or unlucky batch explains."""
    late = loss.raw.values[len(loss.raw) // 2 :]
    return loss.start - loss.end > REAL_GAIN * noise(late) + AT_REST * abs(loss.start)


def recipe_changed(run: RunData, rise: Rise) -> bool:
    """Whether a loss term or a setting, such as `kl_weight`, began to change as the loss rose."""
    for name in run.metric_names:
        is_a_part = names.is_loss(name) and not names.is_overall_loss(name)
        if (is_a_part or not _DIALS.isdisjoint(names.words(name))) and not run.separate_axes:
            points = finite(run.metric(name))
            # It may have been turned up slowly, so it need only have begun well into the run.
            changes = points.steps[1:][np.diff(points.values) != 0]
            steady = len(points) > 2 and points.values[0] == points.values[1]
            began = changes[:1] if steady else points.steps[:1]
            if len(began) and rise.before / 2 < began[0] <= rise.peak[0] and rise.had_fallen:
                return True
    return False


def new_phase_began(run: RunData, rise: Rise) -> bool:
    """Whether the rise came with a resume or another optimizer, which may bring another task."""
    starts = [part.start for part in run.active[1:]] + [p.first - 1 for p in run.phases[1:]]
    return any(rise.before <= start < rise.step for start in starts)


def is_sudden(rise: Rise) -> bool:
    """Whether the loss made much of its way up at once. Overfitting and annealing climb slowly."""
    values = rise.loss.values
    after, soon = values[values.argmin() :], max(len(values) // PARTS, 1)
    height = after.max() - after[0]
    leaps = [(after[span:] - after[:-span]).max(initial=0) for span in (1, soon)]
    return bool(leaps[0] >= AT_ONCE * height or leaps[1] >= SOON * height)


def is_stuck_at_the_start(rise: Rise) -> bool:
    """Whether the loss has come to rest no lower than it began. After a meant rise it falls on."""
    loss = rise.loss
    since = loss.values[loss.firsts >= rise.step]
    late = since[len(since) // 2 :]
    at_rest = len(late) > 1 and np.ptp(late) <= AT_REST * abs(loss.end)
    return bool(at_rest and not is_well_under(loss.end, loss.start))


def is_beyond_overfitting(rise: Rise) -> bool:
    """Whether a validation loss rose too abruptly and too far for overfitting to explain it."""
    values = rise.loss.values
    down = int(rise.loss.firsts.searchsorted(rise.before, "right")) - 1
    before, lowest = values[down], values.min()
    calm = down >= 2 and before - lowest <= CALM * abs(lowest) and lowest < values[0]
    leaps = values[down + 1 : down + 3].max(initial=before) - before >= ABRUPT * abs(before)
    far_up = rise.loss.end > values[0] + FAR
    if calm and leaps and (far_up or is_stuck_at_the_start(rise)):
        return True
    if rise.is_violent and rise.peak[1] > values[0] + FAR and is_sudden(rise):
        return bool(rise.loss.end > max(values[0], 2 * lowest))
    level = values[len(values) // 2 :]
    long_level = len(values) >= MIN_SETTLED and np.ptp(level) < CALM * level.min()
    return bool(far_up and long_level and is_sudden(rise))


def _before(run: RunData, points: Series, rise: Rise) -> Floats:
    """Returns a metric's values from before the loss rose.

    Where the log's steps cannot be aligned, it returns the first half of them.
    """
    if run.separate_axes:
        return points.values[: len(points) // 2]
    return points.values[points.steps < rise.step]


def _as_shares(score: Floats) -> Floats:
    """Returns a score as shares of 1. A score that goes above 1 is taken to be in per cent."""
    return score / 100 if score.max() > 1 else score


def _gain(score: Floats) -> float:
    """Returns how much a score gained from its first value to its last, as a share of 1."""
    shares = _as_shares(score)
    return float(shares[-1] - shares[0])


def _is_off_chance(score: Floats) -> bool:
    """Whether a score is better than guessing: it has gained or is high, and is not stuck.

    A model that predicts one class may score high on skewed classes, but its score is fixed.
    """
    shares = _as_shares(score)
    moving = len(np.unique(shares[len(shares) // 2 :])) > 2 or shares[-1] == 1
    return bool(moving and (_gain(score) >= GAINED or shares[-1] >= GOOD_SCORE))
