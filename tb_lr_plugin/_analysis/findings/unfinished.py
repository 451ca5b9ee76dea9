"""`warmup-unfinished` and `decay-unfinished`: the schedule is far longer than the run."""

import numpy as np

from tb_lr_plugin._analysis.findings.course import CheckedRun, RateCourse
from tb_lr_plugin._analysis.findings.needs import END
from tb_lr_plugin._analysis.findings.pace import explain
from tb_lr_plugin._analysis.findings.rule import Detection, rule
from tb_lr_plugin._analysis.marks import format_rate

#: A declared decay has barely begun if it has come less than this share of its way.
BARELY = 0.25
#: With no settings to go by, a curve is judged by its shape, which takes this many steps.
MIN_UNDECLARED = 30
BARELY_UNDECLARED = 0.1
#: The findings that take a curve's shape for the schedule's own. A rule that finds another cause
#: of the shape explains them.
OF_THE_SHAPE = ("warmup-unfinished", "decay-unfinished", "decay-cut-short", "rate-scaled-twice")


@rule(
    "warmup-unfinished",
    topic="rate",
    needs=(END,),
    explains=("decay-unfinished", "decay-cut-short", "rate-scaled-twice"),
    warns=("whole plan",),
    doc=f"""
    The rate only ever rises, up to the end of the run.

    With no settings to read, the rise must be a ramp of {MIN_UNDECLARED} steps or more; a range
    test rises exponentially, and is fine. Of third-party logs, only those of Hugging Face and
    detectron2 show where their run ends.
    """,
)
def warmup(checked: CheckedRun) -> Detection | None:
    for course in _judged(checked):
        if _is_unfinished(course):
            setting = course.declared.warmup
            what = "is too long" if setting else "outlasts the run, or has no cap"
            return Detection(
                course.end,
                f"{checked.rate_of(course.group.name)} is still warming up when the run ends, at "
                f"{format_rate(course.points.values[-1])} after {course.end:,} {checked.unit}s. "
                f"The warm-up {what}. {explain(checked, course, setting)}",
            )
    return None


@rule(
    "decay-unfinished",
    topic="rate",
    needs=(END,),
    explains=("decay-cut-short", "rate-scaled-twice"),
    warns=("whole plan",),
    doc=f"""
    A finite decay has come under {BARELY:.0%} of its way by the end, or reached none of its stairs.

    With no settings to read, the curve must have the shape of a cosine, and have fallen by under
    {BARELY_UNDECLARED:.0%}. A custom loop does not say that it stopped early, so one that ends two
    validations after its best is taken to have done so, unless the decay is as long as the run.
    """,
)
def decay(checked: CheckedRun) -> Detection | None:
    for course in _judged(checked):
        top = int(course.points.values.argmax())
        peak, lowest = course.points.values[top], course.points.values[top:].min()
        if peak > 0 and _barely_falls(checked, course, top, peak, lowest):
            setting, fall = course.declared.decay, 100 * (1 - lowest / peak)
            does = f"falls by only {fall:.2g}% from" if fall else "never falls from"
            return Detection(
                course.end,
                f"{checked.rate_of(course.group.name)} {does} {format_rate(peak)} in the run's "
                f"{course.end:,} {checked.unit}s. The decay is too long. "
                f"{explain(checked, course, setting)}",
            )
    return None


def _judged(checked: CheckedRun) -> list[RateCourse]:
    """With a note, the optimizer has a say in the rate, so its shape is not the schedule's."""
    courses = [c for c in checked.courses if c.complete and not c.group.note]
    if not checked.may_have_stopped_early:
        return courses
    # A schedule that is as long as the run was not cut short.
    return [
        course
        for course in courses
        if course.declared.decay and abs(course.declared.decay.value / course.length - 1) <= 0.1
    ]


def _is_unfinished(course: RateCourse) -> bool:
    if not course.rises_to_the_end:
        return False
    if course.declared.warmup:
        # One that is stepped by epoch is level on its last stair, and has then arrived.
        rises = len(course.levels) - 1
        return rises < course.declared.warmup.value or rises >= course.length - 1
    return course.is_a_ramp and course.length >= MIN_UNDECLARED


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
