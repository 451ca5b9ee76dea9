"""Nothing is trained: a group is empty, or the updates are rounded away."""

from tb_lr_plugin._analysis.findings.course import CheckedRun
from tb_lr_plugin._analysis.findings.needs import STATE
from tb_lr_plugin._analysis.findings.rule import Detection, rule
from tb_lr_plugin._analysis.marks import format_rate

#: With this share of the weights unchanged, rounding is a note, and with this share a problem.
MANY, NEARLY_ALL = 0.5, 0.75
#: The weights are judged once the rate has reached this share of its peak.
WARMED_UP = 0.9


@rule(
    "group-empty",
    topic="weights",
    needs=(STATE,),
    warns=("first updates",),
    doc="""
    A parameter group with a rate of its own has no weights.

    An empty group at the rate of another does no harm: trainers make one for the weights without
    decay in any case. ZeRO empties every group, which is fine too.
    """,
)
def empty_group(checked: CheckedRun) -> Detection | None:
    """Detects a parameter group that has a learning rate of its own, but no weights."""
    for optimizer in checked.optimizers:
        held = {state.configured for state in optimizer.groups.values() if not state.empty}
        for name, state in optimizer.groups.items():
            # ZeRO empties every group. Trainers make one for weights without decay in any case,
            # which does no harm at the rate of another.
            if state.empty and held and state.configured and state.configured not in held:
                return Detection(
                    checked.last.start + 1,
                    f"The group {name} has no weights, so its rate of "
                    f"{format_rate(state.configured)} trains nothing. Check the filter that "
                    "chooses its weights, and that it is not an iterator that was used up.",
                )
    return None


@rule(
    "updates-rounded",
    topic="weights",
    needs=(STATE,),
    explains=("loss-flat",),
    symptom_of=("rate", "resume"),
    warns=("first updates",),
    doc=f"""
    Weights in bfloat16 or float16 do not change, because the updates are rounded away.

    A sample of the weights that had a gradient is compared with how it began, once any warm-up is
    over. With {MANY:.0%} unchanged it is a note, and with {NEARLY_ALL:.0%} a problem.
    """,
)
def rounded_away(checked: CheckedRun) -> Detection | None:
    """Detects 16-bit weights that do not change, because their updates are lost to rounding."""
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
                or so_far.max() < WARMED_UP * rates.max()
                or _is_warming_up(checked, name)
            ):
                continue
            whose = f" of {name}" if len(checked.run.groups) > 1 else ""
            return Detection(
                optimizer.groups_step,
                f"{share:.0%} of the sampled weights{whose} had not changed by "
                f"{checked.at(optimizer.groups_step)}. They are {state.dtype}, which rounds away "
                f"updates at a rate of {format_rate(so_far.max())}. Keep the weights in float32 "
                "and use mixed precision, or raise the rate.",
                problem=share >= NEARLY_ALL,
            )
    return None


def _is_warming_up(checked: CheckedRun, name: str) -> bool:
    """Whether the group's rate may yet rise, in a run that has not finished."""
    rates = checked.last.rates[name].outline.values
    level = len(rates) > 1 and rates[-1] <= rates[-2]
    # A warm-up that is stepped by epoch is level for a while.
    scheduled = checked.run.groups[name].schedule and rates[-1] == rates.max()
    return not checked.finished and (not level or bool(scheduled))
