"""`schedule-stuck`: a scheduler exists but is never stepped."""

import numpy as np

from tb_lr_plugin._analysis.findings.course import CheckedRun
from tb_lr_plugin._analysis.findings.needs import SCHEDULER, STATE
from tb_lr_plugin._analysis.findings.observed import repeats_epochs
from tb_lr_plugin._analysis.findings.rule import Detection, rule
from tb_lr_plugin._analysis.findings.unfinished import OF_THE_SHAPE
from tb_lr_plugin._analysis.marks import format_rate
from tb_lr_plugin._analysis.plans import follows_metric
from tb_lr_plugin._format.evidence import BY_EPOCH
from tb_lr_plugin._format.records import Group

#: A scheduler is stuck once it has missed this many epochs: in a finished run, and in any other.
MISSED_WHEN_FINISHED, MISSED_WHILE_RUNNING = 2, 3
#: A rate that stands still for fewer steps is not judged.
MIN_STEPS = 10
#: A scheduler was due to take over if the rate was level for this last share of the run.
LEVEL_SHARE = 0.5


@rule(
    "schedule-stuck",
    topic="rate",
    needs=(SCHEDULER,),
    explains=("scheduler-detached", "scheduler-unseen", *OF_THE_SHAPE),
    doc=f"""
    A schedule never advanced, and the rate stood still.

    The rule goes by the scheduler's own counter, so a StepLR before its first drop is not stuck. A
    scheduler may be stepped as seldom as once an epoch, so the rule waits for {MIN_STEPS} steps and
    {MISSED_WHILE_RUNNING} epochs, or {MISSED_WHEN_FINISHED} in a finished run. For a plateau
    scheduler, validations count in place of epochs.

    Of several schedulers on one optimizer, one is stuck if it was never stepped and the rate was
    level for the last {LEVEL_SHARE:.0%} of a finished run. That is a note if the rate had decayed.

    Keras's LearningRateScheduler is stuck if {MISSED_WHILE_RUNNING} calls of `fit` in a row, with
    no `initial_epoch`, all got one rate.
    """,
)
def stuck(checked: CheckedRun) -> Detection | None:
    """Detects a learning rate that stands still because its schedule is never advanced."""
    return _never_stepped(checked) or _never_took_over(checked) or _same_epoch_again(checked)


def _never_stepped(checked: CheckedRun) -> Detection | None:
    """Finds a group whose scheduler was never stepped, and whose rate never moved."""
    last = checked.last
    retired = {course.group.name for course in checked.applied if not course.is_current}
    idle = [g for g in last.groups.values() if g.idle and g.name in last.rates.keys() - retired]
    # With a rate that moves, something else is in charge of it.
    if not idle or not all(last.rates[group.name].is_constant for group in idle):
        return None
    group, updates = idle[0], len(last.rates[idle[0].name])
    if updates < MIN_STEPS or not _was_due(checked, group):
        return None
    rate = format_rate(last.rates[group.name].first_rate)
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


def _never_took_over(checked: CheckedRun) -> Detection | None:
    """Finds a scheduler that was never stepped, although its optimizer's others had finished."""
    for course in (course for course in checked.applied if course.complete):
        schedulers = checked.optimizer_of(course.group.name).own_schedulers
        unused = [s for s in schedulers if not s.latest.position and not s.declared.warmup]
        level_from, rates = int(course.levels.steps[-1]), course.levels.values
        rested = course.end - level_from >= max(LEVEL_SHARE * course.length, MIN_STEPS)
        others_moved = any(seen.moves for seen in schedulers)
        if unused and rested and others_moved and _was_due(checked, course.group):
            return Detection(
                level_from,
                f"{checked.rate_of(course.group.name)} stayed at {format_rate(rates[-1])} from "
                f"{checked.at(level_from)} on, and its {unused[0].latest.name} was never stepped. "
                "Check the condition that hands over from one scheduler to the next.",
                problem=bool(rates[-1] == rates.max()),
            )
    return None


def _same_epoch_again(checked: CheckedRun) -> Detection | None:
    """Finds repeated calls of Keras's `fit` that each asked the schedule for the same epoch."""
    attempts = repeats_epochs(checked.run.active)
    if len(attempts) < MISSED_WHILE_RUNNING or not any(part.rates for part in attempts):
        return None
    rates = np.concatenate([c.outline.values for part in attempts for c in part.rates.values()])
    if np.ptp(rates):
        return None
    return Detection(
        attempts[1].start + 1,
        f"The rate stayed at {format_rate(rates[0])} through {len(attempts):,} calls of fit, "
        f"because {BY_EPOCH} was asked for the same epoch in each. Pass initial_epoch to fit.",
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
    """Notes a constant rate on an optimizer that has a scheduler which could not be found."""
    for seen in checked.optimizers:
        curve, name = checked.last.rates.get(seen.first_group), seen.first_group
        if not (seen.latest.scheduler_unseen and curve) or not curve.is_constant:
            continue
        if len(curve) >= MIN_STEPS and _was_due(checked, checked.run.groups[name]):
            return Detection(
                checked.last.start + 1,
                f"{checked.rate_of(name)} stayed at {format_rate(curve.first_rate)} for "
                f"{len(curve):,} steps. The optimizer has had a scheduler, which was not found, so "
                "it may never be stepped. Pass it to `watch`.",
                problem=False,
            )
    return None


def _was_due(checked: CheckedRun, group: Group) -> bool:
    """Whether enough epochs have passed that the group's scheduler should have been stepped.

    For a plateau scheduler, validations count in place of epochs.
    """
    chances = checked.epochs
    if follows_metric(checked.last):
        chances = len(checked.last.metrics.get(checked.run.monitor or "", ()))
    elif checked.finished and not chances:
        return True
    every = group.settings.get("frequency")
    needed = MISSED_WHEN_FINISHED if checked.finished else MISSED_WHILE_RUNNING
    return chances >= needed * (every if isinstance(every, int) else 1)
