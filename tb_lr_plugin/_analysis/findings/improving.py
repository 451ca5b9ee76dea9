"""`still-improving`: the run ends on its best, and was gaining more than its noise."""

from typing import get_args

from tb_lr_plugin._analysis.directions import as_cost
from tb_lr_plugin._analysis.findings.course import CheckedRun
from tb_lr_plugin._analysis.findings.rule import Detection, Topic, rule
from tb_lr_plugin._analysis.outcome import outcome_of
from tb_lr_plugin._analysis.outcome.losses import finite, losses, noise
from tb_lr_plugin._analysis.outcome.rises import has_fallen
from tb_lr_plugin._words import epoch_or_step

#: The gain is that of this last share of the validations.
LATE = 0.1
#: It must be this many times the noise of the later half, and this share of the value.
NOISES, SHARE = 2.0, 0.02
#: A rate that ends under the first share of its peak brings a late gain of its own, so there the
#: gain must be the second share of the value.
ANNEALED, ANNEALED_SHARE = 0.2, 0.05
#: For a score between this and 1, the shares are of what it has left to gain.
HIGH_SCORE = 0.5


@rule(
    "still-improving",
    topic="run",
    symptom_of=get_args(Topic),
    doc=f"""
    The run ends on its best, was still gaining, and has no problem. A note.

    The last {LATE:.0%} of the validations must have gained {NOISES:.0f} times their noise and
    {SHARE:.0%} of the value, or {ANNEALED_SHARE:.0%} after a decay. It is silent if the training
    loss is logged and never fell, since a dead run's loss also sinks back from its spike.
    """,
)
def still_improving(checked: CheckedRun) -> Detection | None:
    """Notes a run whose last validation is its best, and which was still clearly improving."""
    run, best = checked.run, checked.best
    if best is None or checked.validations_after_best or not (checked.finished or run.as_logged):
        return None
    by_batch = [loss for loss in losses(run) if loss.in_blocks and not loss.held_out]
    outcome = outcome_of(run)
    if outcome.dead or outcome.rise or (by_batch and not any(map(has_fallen, by_batch))):
        return None
    values = as_cost(finite(run.metric(best.metric)).values, best.mode)
    if len(values) < 2:
        return None
    late = max(round(LATE * len(values)), 1)
    gain = values[:-late].min() - values[-1]
    # A score such as an accuracy of 0.97 has only so much left to gain.
    last = abs(values[-1])
    is_near_full_marks = best.mode == "max" and HIGH_SCORE < -values[-1] < 1
    size = 1 - last if is_near_full_marks else last
    share = ANNEALED_SHARE if _is_annealed(checked) else SHARE
    if gain <= max(NOISES * noise(values[len(values) // 2 :]), share * size):
        return None
    where = epoch_or_step(best.epoch, best.step)
    ended = "The run ended" if checked.finished else "The log ends"
    return Detection(
        best.step,
        f"{ended} on its best, {where} ({best.metric} {best.value:.6g}). Training for longer may "
        "do better.",
        problem=False,
    )


def _is_annealed(checked: CheckedRun) -> bool:
    """Whether the rate ends far under its peak."""
    rates = finite(checked.run.rate.outline).values
    return bool(len(rates) and rates[-1] < ANNEALED * rates.max())
