"""Nothing is trained: a group is empty, the updates are rounded away, or the loss never moves."""

import numpy as np

from tb_lr_plugin._analysis.findings.course import CheckedRun
from tb_lr_plugin._analysis.findings.finding import Finding
from tb_lr_plugin._analysis.findings.losses import Loss, losses
from tb_lr_plugin._analysis.marks import format_rate

#: With this share of the weights unchanged, rounding is a note, and with this share a problem.
MANY, NEARLY_ALL = 0.5, 0.75
#: A loss is flat if it stays within this share of its size, and constant within this share.
FLAT, CONSTANT = 5e-3, 1e-6
MIN_POINTS = 5


def empty_group(checked: CheckedRun) -> Finding | None:
    """`group-empty`."""
    for optimizer in checked.optimizers:
        held = {state.configured for state in optimizer.groups.values() if not state.empty}
        for name, state in optimizer.groups.items():
            # ZeRO empties every group. Trainers make one for weights without decay in any case,
            # which does no harm at the rate of another.
            if state.empty and held and state.configured and state.configured not in held:
                return Finding(
                    "group-empty",
                    checked.last.start + 1,
                    f"The group {name} has no weights, so its rate of "
                    f"{format_rate(state.configured)} trains nothing. Check the filter that "
                    "chooses its weights, and that it is not an iterator that was used up.",
                )
    return None


def rounded_away(checked: CheckedRun) -> Finding | None:
    """`updates-rounded`."""
    for optimizer in checked.optimizers:
        for name, state in optimizer.groups.items():
            curve, share = checked.last.rates.get(name), state.unchanged or 0.0
            if not curve or share < MANY:
                continue
            rates = curve.outline.values
            so_far = rates[curve.outline.steps <= optimizer.groups_step]
            # In a warm-up the updates have yet to reach their size.
            if (
                not so_far.any()
                or so_far.max() < 0.9 * rates.max()
                or _is_warming_up(checked, name)
            ):
                continue
            return Finding(
                "updates-rounded",
                optimizer.groups_step,
                f"{share:.0%} of the sampled weights{checked.of_group(name)} had not changed by "
                f"{checked.at(optimizer.groups_step)}. They are {state.dtype}, which rounds away "
                f"updates at a rate of {format_rate(so_far.max())}. Keep the weights in float32 "
                "and use mixed precision, or raise the rate.",
                problem=share >= NEARLY_ALL,
            )
    return None


def flat_loss(checked: CheckedRun) -> Finding | None:
    """`loss-flat`."""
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
    return Finding(
        "loss-flat",
        int(loss.lasts[-1]),
        f"{loss.name} stayed {within or 'at '}{loss.values[0]:.4g} over its {len(loss.raw):,} "
        f"values. {cause}",
        problem=constant or no_gradients,
    )


def _is_warming_up(checked: CheckedRun, name: str) -> bool:
    rates = checked.last.rates[name].outline.values
    level = len(rates) > 1 and rates[-1] <= rates[-2]
    # A warm-up that is stepped by epoch is level for a while.
    scheduled = checked.run.groups[name].schedule and rates[-1] == rates.max()
    return not checked.finished and (not level or bool(scheduled))


def _spread(loss: Loss) -> float:
    """Its range, as a share of its size. A loss of 0 has nothing left to learn."""
    values = np.append(loss.values, np.median(loss.raw.values[:5]))
    size = np.abs(values).max()
    return float(np.ptp(values) / size) if size > 0 else np.inf
