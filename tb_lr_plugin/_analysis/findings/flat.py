"""`loss-flat`: the loss never moves."""

import numpy as np

from tb_lr_plugin._analysis.findings.course import CheckedRun
from tb_lr_plugin._analysis.findings.losses import Loss, loss_names, losses
from tb_lr_plugin._analysis.findings.rule import Detection, Need, rule

#: A loss is flat if it stays within this share of its size, and constant within this share.
FLAT, CONSTANT = 5e-3, 1e-6
MIN_POINTS = 5

_LOSS = Need("a loss", "the log has no overall loss", lambda checked: loss_names(checked.run))


@rule(
    "loss-flat",
    topic="loss",
    needs=(_LOSS,),
    explains=("still-improving",),
    symptom_of=("rate", "resume", "run"),
    doc=f"""
    Each overall loss is the same {MIN_POINTS} times or more.

    Within {FLAT:.1%} it is a note, unless the weights had no gradients.
    """,
)
def flat_loss(checked: CheckedRun) -> Detection | None:
    judged = [loss for loss in losses(checked.run) if len(loss.values) >= MIN_POINTS]
    if not judged or not checked.run.steps or max(map(_spread, judged)) > FLAT:
        return None
    loss = judged[0]
    constant = _spread(loss) <= CONSTANT
    if not (constant or checked.finished or checked.run.as_logged):
        return None
    states = [state for seen in checked.optimizers for state in seen.groups.values()]
    no_gradients = bool(states) and all(state.no_gradients or state.empty for state in states)
    no_gradients &= any(state.no_gradients for state in states)
    cause = (
        "The optimizer's weights had no gradients: they are frozen, or not the model's, or the "
        "gradients are cleared before the update."
        if no_gradients
        else "Check that the optimizer has the model's weights, and that the rate is high enough."
    )
    within = "" if constant else f"within {_spread(loss):.2%} of "
    return Detection(
        int(loss.lasts[-1]),
        f"{loss.name} stayed {within or 'at '}{loss.values[0]:.4g} over its {len(loss.raw):,} "
        f"values. {cause}",
        problem=constant or no_gradients,
    )


def _spread(loss: Loss) -> float:
    """Its range, as a share of its size. A loss of 0 has nothing left to learn."""
    values = np.append(loss.values, np.median(loss.raw.values[:5]))
    size = np.abs(values).max()
    return float(np.ptp(values) / size) if size > 0 else np.inf
