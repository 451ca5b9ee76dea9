"""`schedule-stuck`: a scheduler exists but is never stepped."""

import numpy as np

from tb_lr_plugin._analysis.findings.course import CheckedRun
from tb_lr_plugin._analysis.findings.needs import SCHEDULER, STATE
from tb_lr_plugin._analysis.findings.rule import Detection, rule
from tb_lr_plugin._analysis.findings.unfinished import OF_THE_SHAPE
from tb_lr_plugin._analysis.marks import format_rate
from tb_lr_plugin._analysis.plans import follows_metric
from tb_lr_plugin._format.records import Group

#: How many chances to be stepped it must have missed, in a run that is over and in any other.
MISSED_WHEN_FINISHED, MISSED_WHILE_RUNNING = 2, 3
MIN_STEPS = 10


@rule(
    "schedule-stuck",
    topic="rate",
    needs=(SCHEDULER,),
    explains=("scheduler-detached", "scheduler-unseen", *OF_THE_SHAPE),
    doc=f"""
    A scheduler was never stepped, and the rate never moved.

    The rule goes by the scheduler's own counter, so a StepLR before its first drop is not stuck. A
    scheduler may be stepped as seldom as once an epoch, so the rule waits for {MIN_STEPS} steps and
    {MISSED_WHILE_RUNNING} epochs, or {MISSED_WHEN_FINISHED} in a finished run. For a plateau
    scheduler, validations count in place of epochs.
    """,
)
def stuck(checked: CheckedRun) -> Detection | None:
    last = checked.last
    idle = [g for g in last.groups.values() if g.idle and g.name in last.rates]
    # With a rate that moves, something else is in charge of it.
    if not idle or any(np.ptp(last.rates[group.name].outline.values) for group in idle):
        return None
    group, updates = idle[0], len(last.rates[idle[0].name])
    if updates < MIN_STEPS or not _was_due(checked, group):
        return None
    rate = format_rate(last.rates[group.name].outline.values[0])
    fix = (
        "Lightning steps it once an epoch unless its config has interval='step'."
        if group.settings.get("interval") == "epoch"
        else "Call scheduler.step() after optimizer.step(), or after each epoch."
    )
    return Detection(
        last.start + 1,
        f"{checked.rate_of(group.name)} stayed at {rate} for {updates:,} steps, because its "
        f"{group.schedule} was never stepped. {fix}",
    )


@rule(
    "scheduler-unseen",
    topic="rate",
    needs=(STATE,),
    explains=OF_THE_SHAPE,
    doc="""
    The rate never moved, and the optimizer's scheduler was not found. A note.

    A torch scheduler that you do not pass to `watch` is searched for among Python's objects. The
    search misses what `gc.freeze()` has frozen, and finds a ReduceLROnPlateau only after its first
    cut. Pass the scheduler to `watch`, and `schedule-stuck` can tell whether it is stepped.
    """,
)
def unseen(checked: CheckedRun) -> Detection | None:
    for seen in checked.optimizers:
        curve, name = checked.last.rates.get(seen.first_group), seen.first_group
        if not (seen.latest.scheduler_unseen and curve) or np.ptp(curve.outline.values):
            continue
        if len(curve) >= MIN_STEPS and _was_due(checked, checked.run.groups[name]):
            return Detection(
                checked.last.start + 1,
                f"{checked.rate_of(name)} stayed at {format_rate(curve.outline.values[0])} for "
                f"{len(curve):,} steps. The optimizer has had a scheduler, which was not found, so "
                "it may never be stepped. Pass it to `watch`.",
                problem=False,
            )
    return None


def _was_due(checked: CheckedRun, group: Group) -> bool:
    """It may be stepped as seldom as once an epoch, or once a validation if it needs the metric."""
    chances = checked.epochs
    if follows_metric(checked.last):
        chances = len(checked.last.metrics.get(checked.run.monitor or "", ()))
    elif checked.finished and not chances:
        return True
    every = group.settings.get("frequency")
    needed = MISSED_WHEN_FINISHED if checked.finished else MISSED_WHILE_RUNNING
    return chances >= needed * (every if isinstance(every, int) else 1)
