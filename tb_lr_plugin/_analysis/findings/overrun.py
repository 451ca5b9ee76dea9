"""`schedule-overrun`: a cosine climbs again past its end, or a warm-up has no cap."""

import numpy as np

from tb_lr_plugin._analysis.findings import pace
from tb_lr_plugin._analysis.findings.course import CheckedRun, RateCourse
from tb_lr_plugin._analysis.findings.needs import RATE
from tb_lr_plugin._analysis.findings.rule import Detection, rule
from tb_lr_plugin._analysis.findings.unfinished import OF_THE_SHAPE
from tb_lr_plugin._analysis.marks import format_rate

#: A cosine that climbs back this share of its fall is a note, and this share a problem.
SLIGHT, CLIMB = 0.01, 0.05
#: An undeclared curve is a cosine if it stays within this share of its fall from one.
FIT = 0.04
#: A sampled curve misses the very trough, so the fit is looser by this much over the number of its
#: samples: with a schedule that is known to be a cosine, and with any other.
SAMPLING_DECLARED, SAMPLING_UNDECLARED = 2, 0.25
#: An undeclared cosine with this many troughs may be meant as cycles.
CYCLES = 3
#: A warm-up has no cap at this many times its base rate or length, after the run and in it.
BEYOND, BEYOND_WHILE_RUNNING = 1.25, 3.0
#: A rise or a fall of fewer changes than this has no shape to judge.
MIN_CHANGES = 4
#: A curve that first rose for this share of the time that it then fell is a cycle.
CYCLE_RISE = 0.8


@rule(
    "schedule-overrun",
    topic="rate",
    needs=(RATE,),
    explains=("schedule-too-fast", *OF_THE_SHAPE),
    warns=("any plan",),
    doc=f"""
    A cosine climbs again past its end, or a warm-up rises past its length or its base rate.

    A cosine that climbs back by {SLIGHT:.0%} of its fall is a note, and by {CLIMB:.0%} a problem.
    With no settings to read, the fall and the climb must lie on one wave, and {CYCLES} or more
    troughs may be meant as cycles, which is a note. Cyclic schedules are exempt.

    A warm-up must be at {BEYOND} times its length or its base rate when the run ends, or at
    {BEYOND_WHILE_RUNNING:.0f} times while it runs.
    """,
)
def overrun(checked: CheckedRun) -> Detection | None:
    """Detects a schedule run past its end: a cosine that climbs again, or an endless warm-up."""
    return _cosine_climbs(checked) or _warmup_has_no_cap(checked)


def _cosine_climbs(checked: CheckedRun) -> Detection | None:
    """Finds a cosine that passed its trough and rose again."""
    for course in checked.relevant:
        if course.declared.cyclic or course.group.note:
            continue
        steps, rates = course.levels.steps, course.levels.values
        falls = np.diff(rates) < 0
        top = int(falls.argmax()) if falls.any() else len(rates)
        if falls[top:].all():
            continue
        trough = top + int(falls[top:].argmin())
        crest = trough + int(np.append(falls[trough:], True).argmax())
        depth = rates[top] - rates[trough]
        climb = (rates[crest] - rates[trough]) / depth
        if climb < SLIGHT or not _is_one_cosine(course, top, trough, crest):
            continue
        troughs = np.count_nonzero(falls[:-1] & ~falls[1:])
        may_be_meant = not course.declared.decay and (troughs >= CYCLES or checked.run.as_logged)
        seen = checked.scheduler_of(course.group)
        several = seen is not None and (seen.pace or 0) >= pace.SEVERAL
        return Detection(
            int(steps[trough]),
            f"{checked.rate_of(course.group.name)} falls to {format_rate(rates[trough])} at "
            f"{checked.at(int(steps[trough]))} of {course.end:,} and then climbs again, to "
            f"{format_rate(rates[crest])}, as a cosine does past its end. "
            f"{pace.explain(checked, course, course.declared.decay)}",
            problem=bool(climb >= CLIMB and (several or not may_be_meant or troughs == 1)),
        )
    return None


def _warmup_has_no_cap(checked: CheckedRun) -> Detection | None:
    """Finds a warm-up that went on rising past its length or its base rate."""
    for course in checked.relevant:
        rates, meant = course.levels.values, course.declared
        rises = len(rates) >= MIN_CHANGES and course.rises_to_the_end
        if course.group.note or meant.cyclic or not rises:
            continue
        beyond = BEYOND if course.complete else BEYOND_WHILE_RUNNING
        if meant.warmup and len(rates) - 1 > beyond * meant.warmup.value + 1:
            past = f"although the schedule has {meant.warmup}"
        elif not meant.warmup and course.is_a_ramp and rates[0] < meant.base < rates[-1] / beyond:
            past = f"which is {rates[-1] / meant.base:.3g} times its base rate"
        else:
            continue
        return Detection(
            course.end,
            f"{checked.rate_of(course.group.name)} never stops rising. It is "
            f"{format_rate(rates[-1])} at {checked.at(course.end)}, {past}. Cap the warm-up, as "
            "min(1, step / warmup) does.",
        )
    return None


def _is_one_cosine(course: RateCourse, top: int, trough: int, crest: int) -> bool:
    """Whether the rate's fall and climb, through these three indices, fit a single cosine wave."""
    steps, rates = course.levels.steps.astype(float), course.levels.values
    depth = rates[top] - rates[trough]
    declared = course.declared.cosine
    if not declared and (trough - top < MIN_CHANGES or crest - trough < 2):
        return False
    rise = steps[top] - steps[0]
    if not declared and rise > CYCLE_RISE * (steps[trough] - steps[top]):
        return False
    # The fall may begin after a stretch at the peak, so the wave is placed by its middle.
    down = slice(top, trough + 1)
    middle = np.interp(-(rates[trough] + depth / 2), -rates[down], steps[down])
    wave = slice(top + 1, crest + 1)
    angles = np.pi / 2 * (steps[wave] - steps[trough]) / (steps[trough] - middle)
    expected = rates[trough] + depth * (1 - np.cos(angles)) / 2
    room = FIT + (SAMPLING_DECLARED if declared else SAMPLING_UNDECLARED) / (trough - top)
    return bool(np.abs(rates[wave] - expected).max() <= room * depth)
