"""`warmup-unfinished` and `decay-unfinished`: the schedule is far longer than the run."""

import numpy as np

from tb_lr_plugin._analysis.findings.clocks import is_same
from tb_lr_plugin._analysis.findings.course import CheckedRun, RateCourse
from tb_lr_plugin._analysis.findings.declared import Argument
from tb_lr_plugin._analysis.findings.needs import END
from tb_lr_plugin._analysis.findings.pace import TOO_OFTEN, explain
from tb_lr_plugin._analysis.findings.rule import Detection, rule
from tb_lr_plugin._analysis.marks import format_rate

#: A declared decay has barely begun if it has come less than this share of its way.
BARELY = 0.25
#: With no settings to go by, a curve is judged by its shape, which takes this many steps, and
#: this many different rates.
MIN_UNDECLARED, MIN_LEVELS = 30, 4
#: Such a curve has barely begun if it has fallen by less than this share of its peak.
BARELY_UNDECLARED = 0.1
#: A slow fall by epoch looks meant for updates if, over this many epochs or more, its pace would
#: take it to 0 within this factor of the run's updates. That covers powers from 0.5 to 2.
MIN_EPOCHS, PACED = 4, 2.0
#: Half way, a cosine that has barely begun has made a quarter of its fall, within these bounds.
HALF_WAY = 0.1, 0.35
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

    Only the run's last phase is judged, so a warm-up that another optimizer follows is fine.
    With no settings to read, the rise must be a ramp of {MIN_UNDECLARED} steps or more; a range
    test rises exponentially, and is fine. Of third-party logs, only those of Hugging Face and
    detectron2 show where their run ends.
    """,
)
def warmup(checked: CheckedRun) -> Detection | None:
    """Detects a learning rate that is still warming up when the run ends."""
    for course in _judged(checked):
        if _is_unfinished(course):
            setting = course.declared.warmup
            what = "is too long" if setting else "outlasts the run, or has no cap"
            return Detection(
                course.end,
                f"{checked.rate_of(course.group.name)} is still warming up when the run ends, at "
                f"{format_rate(course.points.values[-1])} after {checked.span(course)}. "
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

    A function has no settings. If it is pure, it is asked where its decay ends, and that counts as
    its length if it is the number of updates while the function is stepped once an epoch. If it
    cannot be asked, a fall by epoch whose pace would suit the run's updates is a note. So is a
    StepLR that is stepped by epoch, if its step_size is {TOO_OFTEN} times the run's epochs or more,
    and less than its updates.
    """,
)
def decay(checked: CheckedRun) -> Detection | None:
    """Detects a decay so much longer than the run that the learning rate barely falls."""
    for course in _judged(checked):
        top = int(course.points.values.argmax())
        peak, lowest = course.points.values[top], course.points.values[top:].min()
        if peak > 0 and _barely_falls(checked, course, top, peak, lowest):
            setting, fall = course.declared.decay, 100 * (1 - lowest / peak)
            does = f"falls by only {fall:.2g}% from" if fall else "never falls from"
            return Detection(
                course.end,
                f"{checked.rate_of(course.group.name)} {does} {format_rate(peak)} in "
                f"{checked.span(course)}. The decay is too long. "
                f"{explain(checked, course, setting)}",
            )
    notes = (
        _paced_for_updates(checked, c) or _stairs_in_updates(checked, c) for c in _judged(checked)
    )
    return next(filter(None, notes), None)


def _stairs_in_updates(checked: CheckedRun, course: RateCourse) -> Detection | None:
    """Notes a StepLR that is stepped once an epoch, though its step_size seems to count updates."""
    seen, size = checked.scheduler_of(course.group), course.group.settings.get("step_size")
    if not (seen and checked.is_stepped_by_epoch(seen) and isinstance(size, int | float)):
        return None
    clocks = checked.clocks_of(course)
    if not (course.curve.is_constant and TOO_OFTEN * clocks.epochs <= size < clocks.updates):
        return None
    fix = explain(checked, course, Argument("step_size", size))
    return Detection(
        course.end,
        f"{checked.rate_of(course.group.name)} never falls in {checked.span(course)}, so the "
        f"schedule may be sized in updates. {fix}",
        problem=False,
    )


def _paced_for_updates(checked: CheckedRun, course: RateCourse) -> Detection | None:
    """Notes a rate that falls once an epoch, so slowly that it seems meant to fall every update."""
    clocks, rates = checked.clocks_of(course), course.levels.values
    moves = len(rates) - 1
    by_epoch = MIN_EPOCHS <= clocks.epochs < clocks.updates and abs(moves + 1 - clocks.epochs) <= 1
    if course.declared.decay or not by_epoch or (np.diff(rates) >= 0).any() or rates[-1] <= 0:
        return None
    fall = 1 - rates[-1] / rates[0]
    if fall >= BARELY or not 1 / PACED <= moves / fall / clocks.updates <= PACED:
        return None
    return Detection(
        course.end,
        f"{checked.rate_of(course.group.name)} changes once an epoch, and falls by only "
        f"{100 * fall:.2g}% in {checked.span(course)}. At that pace it needs about "
        f"{moves / fall:,.0f} changes to reach 0, so it may be meant to change at every update.",
        problem=False,
    )


def _judged(checked: CheckedRun) -> list[RateCourse]:
    """Returns the groups' rate curves that reach the run's end, and so can be called unfinished.

    Those that early stopping may have cut short, or that the optimizer adapts itself, are left out.
    """
    # With a note, the optimizer has a say in the rate, so its shape is not the schedule's.
    courses = [c for c in checked.courses if c.complete and not c.group.note]
    if not checked.may_have_stopped_early:
        return courses
    # A schedule that is as long as the run was not cut short.
    return [
        course
        for course in courses
        if course.declared.decay and is_same(course.declared.decay.value, course.length)
    ]


def _is_unfinished(course: RateCourse) -> bool:
    """Whether a group's learning rate is still warming up at its last step."""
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
    """Whether a finite decay has barely begun. It fell from `peak`, at index `top`, to `lowest`."""
    declared = course.declared
    if declared.decay:
        # In a run of an epoch or two, a decay by epoch has not yet had its turn.
        if declared.decay.value <= max(checked.epochs, 2):
            return False
        if declared.stairs:
            return lowest == peak and top == 0
        return peak - lowest < BARELY * (peak - declared.floor(peak))
    steps, rates = course.points.steps[top:], course.points.values[top:]
    is_brief = steps[-1] - steps[0] < max(course.length / 2, MIN_UNDECLARED)
    if is_brief or len(np.unique(rates)) < MIN_LEVELS:
        return False
    # Of the shapes of a slow fall, only a cosine is sure to be finite.
    fall, early = peak - rates[-1], peak - np.interp((steps[0] + steps[-1]) / 2, steps, rates)
    is_cosine = HALF_WAY[0] * fall < early < HALF_WAY[1] * fall
    return bool(rates[-1] == lowest and fall < BARELY_UNDECLARED * peak and is_cosine)
