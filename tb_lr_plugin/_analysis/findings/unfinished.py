"""`warmup-unfinished` and `decay-unfinished`: the schedule is far longer than the run."""

import numpy as np

from tb_lr_plugin._analysis.findings.course import CheckedRun, RateCourse
from tb_lr_plugin._analysis.findings.ending import validations_after_best
from tb_lr_plugin._analysis.findings.finding import Finding
from tb_lr_plugin._analysis.marks import format_rate

#: A declared decay has barely begun if it has come less than this share of its way.
BARELY = 0.25
#: With no settings to go by, a curve is judged by its shape, which takes this many steps.
MIN_UNDECLARED = 30
BARELY_UNDECLARED = 0.1

_FIX = (
    "Size it for this run's number of steps, which depends on the batch size, and check that a "
    "scheduler sized in steps is not stepped once an epoch."
)


def warmup(checked: CheckedRun) -> Finding | None:
    for course in _judged(checked):
        if _rises_to_the_end(course):
            setting = course.declared.warmup
            return Finding(
                "warmup-unfinished",
                course.end,
                f"{checked.rate_of(course.group.name)} is still warming up when the run ends, at "
                f"{format_rate(course.points.values[-1])} after {course.end:,} {checked.unit}s. "
                f"The warm-up{f' ({setting})' if setting else ''} is too long. {_FIX}",
            )
    return None


def decay(checked: CheckedRun) -> Finding | None:
    for course in _judged(checked):
        top = int(course.points.values.argmax())
        peak, lowest = course.points.values[top], course.points.values[top:].min()
        if peak > 0 and _barely_falls(checked, course, top, peak, lowest):
            setting, fall = course.declared.decay, 100 * (1 - lowest / peak)
            does = f"falls by only {fall:.2g}% from" if fall else "never falls from"
            return Finding(
                "decay-unfinished",
                course.end,
                f"{checked.rate_of(course.group.name)} {does} {format_rate(peak)} in the run's "
                f"{course.end:,} {checked.unit}s. The decay{f' ({setting})' if setting else ''} "
                f"is too long. {_FIX}",
            )
    return None


def _judged(checked: CheckedRun) -> list[RateCourse]:
    """With a note, the optimizer has a say in the rate, so its shape is not the schedule's."""
    courses = [c for c in checked.courses if c.complete and not c.group.note]
    if checked.last.setup.last_step or validations_after_best(checked.run) < 2:
        return courses
    # A custom loop does not say that it stopped early, and this one may have. Still, a schedule
    # that is as long as the run was not cut short.
    return [
        course
        for course in courses
        if course.declared.decay and abs(course.declared.decay.value / course.length - 1) <= 0.1
    ]


def _rises_to_the_end(course: RateCourse) -> bool:
    steps, rates = course.points.steps, course.points.values
    gains = np.diff(rates)
    rises = steps[1:][gains > 0]
    if len(rises) < 2 or (gains < -1e-6 * rates[1:]).any():
        return False
    if course.end - rises[-1] >= np.diff(rises).max():
        return False
    if course.declared.warmup:
        # One that is stepped by epoch is level on its last stair, and has then arrived.
        return len(rises) < course.declared.warmup.value or len(rises) >= course.length - 1
    # A range test rises exponentially, so it is still near its start half way.
    half_way = np.interp((steps[0] + steps[-1]) / 2, steps, rates)
    ramps = half_way - rates[0] >= 0.15 * (rates[-1] - rates[0])
    return bool(ramps and course.length >= MIN_UNDECLARED)


def _barely_falls(
    checked: CheckedRun, course: RateCourse, top: int, peak: float, lowest: float
) -> bool:
    declared = course.declared
    if declared.decay:
        # In a run of an epoch or two, a decay by epoch has not yet had its turn.
        if declared.decay.value <= max(checked.epochs, 2):
            return False
        if declared.stairs:
            return lowest == peak and top == 0
        return peak - lowest < BARELY * (peak - declared.floor(peak))
    steps, rates = course.points.steps[top:], course.points.values[top:]
    if steps[-1] - steps[0] < max(course.length / 2, MIN_UNDECLARED) or len(np.unique(rates)) < 4:
        return False
    # Only a cosine is sure to be finite. Its first half falls a quarter as far as the whole.
    fall, early = peak - rates[-1], peak - np.interp((steps[0] + steps[-1]) / 2, steps, rates)
    return bool(
        rates[-1] == lowest and fall < BARELY_UNDECLARED * peak and 0.1 * fall < early < 0.35 * fall
    )
