"""`rate-zero`: the rate reaches 0 with much of the run left."""

import numpy as np

from tb_lr_plugin._analysis.findings.course import CheckedRun, RateCourse
from tb_lr_plugin._analysis.findings.needs import RATE
from tb_lr_plugin._analysis.findings.pace import explain
from tb_lr_plugin._analysis.findings.rule import Detection, rule
from tb_lr_plugin._analysis.landmarks import first_step
from tb_lr_plugin._analysis.plans import follows_metric
from tb_lr_plugin._analysis.rounding import zeros_are_rounded

#: A rate is 0 too early if over this share of the run is left.
MUCH = 0.25
#: A rate counts as 0 at this share of its peak. A plateau that we were not told of gets to 1e-8.
ZERO, ZERO_UNDECLARED = 1e-6, 1e-9
#: A resume that is at 0 throughout counts from this many updates.
MIN_RESUME = 5


@rule(
    "rate-zero",
    topic="rate",
    needs=(RATE,),
    explains=("schedule-overrun", "schedule-too-fast"),
    warns=("any plan",),
    doc=f"""
    The rate is 0 for good, or CosineAnnealingLR touches 0, with over {MUCH:.0%} of the run left.

    A rate counts as 0 at {ZERO:g} of its peak, or at {ZERO_UNDECLARED:g} if no schedule is known.
    One group at 0 beside others is taken as frozen, unless its own decay took it there. Plateau
    schedules are exempt.

    A third-party log may round a small rate to 0. The rule is silent if the last rate above 0 had
    only one digit left, and the loss went on falling.
    """,
)
def zero(checked: CheckedRun) -> Detection | None:
    """Detects a learning rate that reaches 0 with much of the run still left."""
    if follows_metric(checked.last):
        return None
    courses = [c for c in checked.relevant if not zeros_are_rounded(checked.run, c.curve)]
    dead = [(c, step) for c in courses if (step := _dies_at(checked, c)) is not None]
    # One group at 0 is frozen on purpose, unless its own decay took it there.
    known = {*checked.last.rates, *checked.last.plan} >= set(checked.last.groups)
    current = [(course, step) for course, step in dead if course.is_current]
    if current and known and len(current) == sum(course.is_current for course in courses):
        return _stays(checked, *max(current, key=lambda pair: pair[1]))
    for course, step in dead:
        if course.declared.decay and not course.declared.stairs and course.points.values.any():
            return _stays(checked, course, step)
    return next(filter(None, (_bounces(checked, course) for course in courses)), None)


def _limit(course: RateCourse) -> float:
    """Returns the threshold, a tiny share of the peak, up to which a rate counts as 0."""
    share = ZERO if course.group.schedule else ZERO_UNDECLARED
    return share * float(np.abs(course.points.values).max())


def _dies_at(checked: CheckedRun, course: RateCourse) -> int | None:
    """Returns the step from which the rate is 0 for good, if much of the run follows it."""
    steps, limit = course.points.steps, _limit(course)
    alive = np.flatnonzero(np.abs(course.points.values) > limit)
    if not len(alive):
        # A warm-up that is stepped by epoch begins with a whole epoch at 0.
        sure = course.complete or checked.epochs > 1
        return int(steps[0]) if sure and len(steps) > 1 else None
    if alive[-1] == len(steps) - 1:
        return None
    low, high = map(int, steps[alive[-1] : alive[-1] + 2])
    step = first_step(course.curve, lambda rates: np.abs(rates) <= limit, low, high)
    start = checked.last.start
    whole_resume = step <= start + 1 and course.end - start >= MIN_RESUME
    return step if whole_resume or course.end - step > max(MUCH * course.length, 1) else None


def _stays(checked: CheckedRun, course: RateCourse, step: int) -> Detection:
    """Words the finding for a rate that is 0 for good from `step`, with the likely fix."""
    resumed = 0 < checked.last.start >= step - 1
    if resumed or not course.points.values.any():
        fix = (
            "If the optimizer or the scheduler was loaded from a finished run, its counter is past "
            "the end of the schedule: lengthen the schedule, or use a new optimizer."
        )
    else:
        fix = explain(checked, course, course.declared.decay)
    exact = course.points.values[-1] == 0 and course.curve.rate_at(step) == 0
    zero = "0" if exact else "practically 0"
    others = any(c.points.values[-1] > _limit(c) for c in checked.relevant if c.is_current)
    effect = "its weights learn nothing" if others else "nothing is learned"
    until = "after that" if course.is_current else "for the rest of that phase"
    return Detection(
        step,
        f"{checked.rate_of(course.group.name)} is {zero} from {checked.at(step)} of "
        f"{course.end:,}, so {effect} {until}. {fix}",
    )


def _bounces(checked: CheckedRun, course: RateCourse) -> Detection | None:
    """Finds an early 0 of torch's cosine, which does not stay at its end but climbs back."""
    decay, points = course.declared.decay, course.points
    if decay is None or decay.name != "T_max" or not points.values.any():
        return None
    limit = _limit(course)
    zeros = points.steps[(points.values <= limit) & (np.maximum.accumulate(points.values) > limit)]
    if not len(zeros) or course.end - zeros[0] <= max(MUCH * course.length, 1):
        return None
    if points.values[points.steps >= zeros[0]].max() <= limit:
        return None
    return Detection(
        int(zeros[0]),
        f"{checked.rate_of(course.group.name)} reaches 0 at {checked.at(int(zeros[0]))} of "
        f"{course.end:,} and then climbs again, as a cosine does past its end. "
        f"{explain(checked, course, decay)}",
    )
