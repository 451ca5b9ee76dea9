"""`loss-diverged`: the loss went up, and stayed up. `_analysis.outcome` decides; this words it."""

import math

from tb_lr_plugin._analysis.findings.course import CheckedRun
from tb_lr_plugin._analysis.findings.rule import Detection, Finding, Need, rule
from tb_lr_plugin._analysis.marks import format_rate
from tb_lr_plugin._analysis.model import RunData
from tb_lr_plugin._analysis.outcome import MOSTLY_LOST, is_good, outcome_of, rises, signs
from tb_lr_plugin._analysis.outcome.losses import has_rewards, loss_names, losses
from tb_lr_plugin._analysis.outcome.rises import Rise

LOSS = Need("a loss", "the log has no overall loss", lambda checked: loss_names(checked.run))
_NO_REWARDS = Need(
    "no rewards",
    "the log has rewards, and an agent's loss may grow with them",
    lambda checked: not has_rewards(checked.run),
    after=LOSS,
)


@rule(
    "loss-diverged",
    topic="loss",
    needs=(_NO_REWARDS,),
    explains=("loss-flat",),
    reads_files=True,
    doc=f"""
    The loss blew up, or shot up and came back only to where it began. It gives the step, the rate
    and the last good checkpoint. A rise with no second sign is a note.

    The overall losses are `loss`, `batch_loss`, `val_loss` and their other spellings, and a
    monitored validation error. The training loss is judged where there is one, a long series by
    the medians of its blocks. Every number in the message is one of the log.

    A loss has risen if it went {rises.HIGH:.0%} over its lowest and stayed {rises.UP:.0%} over it,
    or if it went {rises.SHOT_UP:.0%} over its first value and ends within {rises.NO_BETTER:.0%} of
    that or above. A new term, pruning, harder inputs or a second warm-up raise a loss too, so a
    rise is a problem only with one of these signs:

    - The loss ends at {rises.EXPLODED:.0f} times its first value, or a validation loss at
      {rises.EXPLODED**2:.0f} times.
    - The main score ends under {signs.FALLEN:.0%} of its earlier best.
    - The accuracy never left chance, and the loss ends as that of guessing.
    - The rate had just jumped {signs.RATE_JUMP:.0f}-fold, to more than it ever was.
    - The training loss never learned, or suddenly lost {MOSTLY_LOST:.0%} of what it had learned.
    - A lone validation loss nearly doubled at once, or settled far above its first value.

    It is no problem if a score or a validation loss held, or if a part of the loss or a logged
    setting such as `kl_weight` set in at that time.

    A run that died before its first logged loss shows no rise. It is a problem all the same if
    `tb-lr compare` marks it as diverged beside the other runs of its sweep.
    """,
)
def diverged(checked: CheckedRun) -> Detection | None:
    """Detects a loss that blew up or fell back to chance, and says where and at which rate.

    The message of a fatal rise names the last good checkpoint. A rise that may be harmless is a
    note.
    """
    outcome = outcome_of(checked.run)
    rise = outcome.rise
    if outcome.non_finite:  # That is a finding of its own.
        return None
    if rise is None:
        return None if outcome.step is None else _dead_from_the_start(checked, outcome.step)
    step, rate = rate_at_rise(checked, rise)
    last = f"and was last at {rise.loss.raw.values[-1]:.3g}"
    if outcome.kind == "fell-to-chance":
        last += f", about where it began ({rise.loss.start:.3g})"
    if not outcome.dead:
        advice = "That may be meant, or be overfitting, or a spike that has yet to pass."
    elif rise.had_fallen:
        advice = (
            "Go back to before that, and try a lower rate, a longer warm-up or gradient clipping."
        )
    else:
        advice = "Start again with a lower rate, a warm-up or gradient clipping."
    sentences = [f"{told(checked, rise)}, reached {rise.peak[1]:.3g} {last}.", rate, advice]
    if outcome.dead:
        sentences.append(last_good_checkpoint(checked, rise.step))
    return Detection(step, " ".join(filter(None, sentences)), outcome.dead)


def dead_beside_siblings(run: RunData) -> Finding:
    """Returns a "loss-diverged" finding for a run that failed, judged by its sweep's other runs."""
    loss = losses(run)[0]
    first, last = loss.raw.values[[0, -1]]
    return Finding(
        diverged.code,
        int(loss.raw.steps[0]),
        f"{loss.name} went from {first:.3g} to {last:.3g}. Beside the other runs of its sweep, "
        "that looks like a model that too high a rate has killed. `tb-lr compare` shows them.",
    )


def _dead_from_the_start(checked: CheckedRun, step: int) -> Detection:
    """Builds the finding for a run that had already diverged when its loss was first logged."""
    loss, rate = losses(checked.run)[0], rate_at(checked, step)
    high, last = loss.raw.values[loss.raw.steps.searchsorted(step)], loss.raw.values[-1]
    then = f", where the rate was {rate}" if rate else ""
    return Detection(
        step,
        f"{loss.name} was {high:.3g} at {place(checked, step)}{then}, and came down only to "
        f"{last:.3g}, the loss of guessing. The accuracy never left chance. The usual cause is too "
        "high a rate: start again with a lower one, a warm-up or gradient clipping.",
    )


def told(checked: CheckedRun, rise: Rise) -> str:
    """Describes a rise of the loss, such as "loss was 0.3 at step 9, went up at step 10"."""
    before = f"{rise.value_before:.3g} at {place(checked, rise.before)}"
    return f"{rise.loss.name} was {before}, went up at {place(checked, rise.step)}"


def place(checked: CheckedRun, step: int) -> str:
    """Returns a metric's step in words, such as "step 1,200" or "epoch 3"."""
    axes = checked.run.separate_axes
    return f"{axes[0]} {step:,}" if axes else checked.at(step)


def rate_at(checked: CheckedRun, step: int) -> str | None:
    """Returns the run's rate at a metric's step, as text; None if the log does not tell."""
    rate = checked.run.rate.rate_at(step)
    return None if checked.run.separate_axes or math.isnan(rate) else format_rate(rate)


def rate_at_rise(checked: CheckedRun, rise: Rise) -> tuple[int, str]:
    """Returns the step at which to report a rise of the loss, and a sentence on the rate there.

    That is the step of a jump in the learning rate, if one came with the rise. The sentence is
    empty if the rate is unknown.
    """
    if jump := signs.rate_jump(checked.run, rise):
        old, new = format_rate(jump.old), format_rate(jump.new)
        return jump.step, f"At {checked.at(jump.step)} the rate jumped from {old} to {new}."
    rate = rate_at(checked, rise.step)
    return rise.step, f"The rate there was {rate}." if rate else ""


def last_good_checkpoint(checked: CheckedRun, step: int) -> str:
    """Returns a sentence on the latest good checkpoint before `step`.

    The sentence is empty if the check has no view of the files.
    """
    run, files = checked.run, checked.files
    if files is None:
        return ""
    earlier = [saved for part in run.active for saved in part.checkpoints if saved.step < step]
    good = [saved for saved in earlier if is_good(run, saved)]
    # Of the files of one step, the first is the model's.
    for saved in sorted(good, key=lambda saved: -saved.step):
        if (location := files.find(saved)).restorable:
            return f"The last good checkpoint is {location.path}, of step {saved.step:,}."
    if good:
        return "No good checkpoint from before it is left."
    if earlier:
        return "No checkpoint from before it is known to be good."
    if run.unmatched:
        return "No checkpoint could be matched to a step before it."
    return "No checkpoint from before it is known."
