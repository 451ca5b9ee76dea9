"""`loss-flat`: the loss never moves."""

import numpy as np

from tb_lr_plugin._analysis.findings.course import CheckedRun
from tb_lr_plugin._analysis.findings.divergence import LOSS
from tb_lr_plugin._analysis.findings.rule import Detection, rule
from tb_lr_plugin._analysis.model import RunData
from tb_lr_plugin._analysis.outcome import CONSTANT, FLAT, MIN_FLAT_POINTS, outcome_of
from tb_lr_plugin._analysis.outcome.losses import losses

#: A rate that is under this share of its peak half way through the run has decayed too fast.
SPENT = 0.01


@rule(
    "loss-flat",
    topic="loss",
    needs=(LOSS,),
    explains=("still-improving",),
    symptom_of=("rate", "resume", "run"),
    doc=f"""
    Each overall loss is the same {MIN_FLAT_POINTS} times or more, and no score gained.

    Within {FLAT:.1%} it is a note, once the run has ended, unless the weights had no gradients. So
    is a run whose accuracy never left chance, and whose loss stayed near that of guessing.
    """,
)
def flat_loss(checked: CheckedRun) -> Detection | None:
    """Detects a loss that never moved, and names the likely cause, such as missing gradients."""
    if outcome_of(checked.run).kind != "never-moved":
        return None
    judged = [loss for loss in losses(checked.run) if len(loss.values) >= MIN_FLAT_POINTS]
    judged = judged or losses(checked.run)
    loss = judged[0]
    constant = loss.spread <= CONSTANT
    states = [state for seen in checked.optimizers for state in seen.groups.values()]
    no_gradients = any(state.no_gradients for state in states)
    no_gradients &= all(state.no_gradients or state.empty for state in states)
    if no_gradients:
        cause = (
            "The optimizer's weights had no gradients: they are frozen, or not the model's, or the "
            "gradients are cleared before the update."
        )
    elif _decayed_early(checked.run):
        cause = (
            f"Half way through the run, the rate was under {SPENT:.0%} of its peak. Check that the "
            "schedule is not stepped more often than meant."
        )
    elif not constant and any((np.diff(each.values) < 0).all() for each in judged):
        cause = "The weights do learn, but slowly. If that is not meant, try a higher rate."
    elif constant:
        cause = (
            "Check that the optimizer has the model's weights, and that the rate is high enough."
        )
    else:
        cause = "The rate may be too low, or so high that the model died before the first value."
    within = "at" if constant else f"within {loss.spread:.2%} of"
    noise = ", apart from the noise of single batches" if loss.in_blocks and not constant else ""
    return Detection(
        int(loss.lasts[-1]),
        f"{loss.name} stayed {within} {loss.start:.4g} over its {len(loss.raw):,} values{noise}. "
        f"{cause}",
        problem=constant or no_gradients,
    )


def _decayed_early(run: RunData) -> bool:
    """Whether the rate had all but vanished by the middle of its steps."""
    if not run.rate:
        return False
    points, middle = run.rate.outline, (run.rate.first + run.rate.last) // 2
    return bool(run.rate.rate_at(middle) < SPENT * points.values[points.steps <= middle].max())
