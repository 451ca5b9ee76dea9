"""`schedule-stuck`: a scheduler exists but is never stepped."""

import numpy as np

from tb_lr_plugin._analysis.findings.course import Subject
from tb_lr_plugin._analysis.findings.finding import Finding
from tb_lr_plugin._analysis.marks import format_rate
from tb_lr_plugin._analysis.plans import follows_metric
from tb_lr_plugin._format.records import Group

#: How many chances to be stepped it must have missed, in a run that is over and in any other.
MISSED_WHEN_FINISHED, MISSED_WHILE_RUNNING = 2, 3
MIN_STEPS = 10


def check(subject: Subject) -> Finding | None:
    last = subject.last
    idle = [g for g in last.groups.values() if g.idle and g.name in last.rates]
    # With a rate that moves, something else is in charge of it.
    if not idle or any(np.ptp(last.rates[group.name].outline.values) for group in idle):
        return None
    group, updates = idle[0], len(last.rates[idle[0].name])
    if updates < MIN_STEPS or not _was_due(subject, group):
        return None
    rate = format_rate(last.rates[group.name].outline.values[0])
    fix = (
        "Lightning steps it once an epoch unless its config has interval='step'."
        if group.settings.get("interval") == "epoch"
        else "Call scheduler.step() after optimizer.step(), or after each epoch."
    )
    return Finding(
        "schedule-stuck",
        last.start + 1,
        f"{subject.rate_of(group.name)} stayed at {rate} for {updates:,} steps, because its "
        f"{group.schedule} was never stepped. {fix}",
    )


def _was_due(subject: Subject, group: Group) -> bool:
    """It may be stepped as seldom as once an epoch, or once a validation if it needs the metric."""
    chances = subject.epochs
    if follows_metric(subject.last):
        chances = len(subject.last.metrics.get(subject.run.monitor or "", ()))
    elif subject.finished and not chances:
        return True
    every = group.settings.get("frequency")
    needed = MISSED_WHEN_FINISHED if subject.finished else MISSED_WHILE_RUNNING
    return chances >= needed * (every if isinstance(every, int) else 1)
