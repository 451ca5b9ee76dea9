"""The rate that was asked for is not the rate that is applied."""

import numpy as np

from tb_lr_plugin._analysis.findings.course import CheckedRun, RateCourse, is_within
from tb_lr_plugin._analysis.findings.needs import RATE, SCHEDULER, STATE
from tb_lr_plugin._analysis.findings.observed import SeenOptimizer, observed
from tb_lr_plugin._analysis.findings.rule import Detection, Need, rule
from tb_lr_plugin._analysis.marks import format_rate
from tb_lr_plugin._analysis.series import Floats

#: A schedule that stays under this share of its base rate has been scaled down.
SCALED_DOWN = 0.02
#: A base rate from the first of these may be a mere multiplier. From the second it is, as for Noam.
LARGE_BASE, UNIT_BASE = 0.05, 0.5
#: Two rates that were set apart differ by at least this factor.
APART = 1.2
#: A decay has collapsed at this share of its peak.
COLLAPSED = 1e-4
#: Factors that are exactly those of a known decay are a problem once the rate is under this share.
COMPOUNDED = 0.01
#: A factor has shrunk if its logarithm is lower than that of the one before by this share.
SHRINKS = 1e-3
#: It takes this many rates to see a pattern in their ratios. They agree within this share, which
#: allows for float32, and for that type they must be above this rate.
MIN_LEVELS, RATIO_TOLERANCE, TINY = 5, 2e-3, 1e-30
#: Up to this base rate its square is far under it, so a peak within this share of that is telling.
MAX_SQUARED_BASE, SQUARE_TOLERANCE = 0.1, 0.02
#: Groups are compared once they have had this many updates.
MIN_STEPS = 8
#: A scheduler that is first seen beyond this position began before the log did.
LATE = 1
#: These schedulers replace the groups' rates as they are built, before anything can see them.
_REPLACE_THE_RATES = {"OneCycleLR", "CyclicLR"}

_BUILT_WITH = Need(
    "the rate that it was built with",
    "the optimizer does not keep the rate that it was built with",
    lambda checked: not checked.last.start or any(o.latest.built_with for o in checked.optimizers),
)


@rule(
    "rate-scaled-twice",
    topic="rate",
    needs=(SCHEDULER,),
    explains=("decay-cut-short",),
    warns=("whole plan", "first updates"),
    doc=f"""
    Every group stays under {SCALED_DOWN:.0%} of its base rate, or peaks at its square.

    This happens when a lambda returns a rate where a factor is wanted. One group may be scaled down
    on purpose, so all must be. A base rate from {LARGE_BASE} may be a multiplier, which makes the
    finding a note, and one from {UNIT_BASE} is taken to be one, as in the Noam schedule.
    """,
)
def scaled_twice(checked: CheckedRun) -> Detection | None:
    """Detects a rate far below the one set, as when a lambda returns a rate and not a factor."""
    courses = [course for course in checked.courses if course.points.values.any()]
    if not courses or not all(_is_scaled_down(checked, course) for course in courses):
        return None
    course = courses[0]
    base, peak = course.declared.base, course.points.values.max()
    return Detection(
        int(course.points.steps[0]),
        f"{checked.rate_of(course.group.name)} never gets above {format_rate(peak)}, which is "
        f"{format_rate(peak / base)} times the {format_rate(base)} that was set. The schedule's "
        "value and the optimizer's rate are multiplied, so one of them must be a factor near 1.",
        problem=base < LARGE_BASE or _is_squared(course),
    )


@rule(
    "rate-overridden",
    topic="rate",
    needs=(STATE, _BUILT_WITH),
    doc=f"""
    The optimizer was built with a new rate, and a loaded state put the old one back. A note.

    The two rates must differ by a factor of {APART}. It is only a note because the new optimizer's
    rate may be a mere placeholder.
    """,
)
def overridden(checked: CheckedRun) -> Detection | None:
    """Detects that loading a saved state replaced a newly set learning rate with the old one."""
    before = checked.run.active[-2:-1]
    earlier = {
        seen.first_group: seen.latest.built_with for part in before for seen in observed(part)
    }
    for seen in checked.optimizers:
        name, built = seen.first_group, seen.latest.built_with
        if not built or name not in checked.last.rates:
            continue
        applied = checked.last.rates[name].first_rate
        if was := earlier.get(name):
            kept = checked.run.rates[name].rate_at(checked.last.start)
            # A rate that is built as what the decay had come to is no change.
            is_new = not is_within(APART, built, was) and not is_within(APART, built, applied)
            ignored = is_new and is_within(APART, applied, kept)
        else:
            ignored = seen.latest.restored and _ignores(checked, seen, built, applied)
        if ignored:
            return Detection(
                checked.last.start + 1,
                f"The optimizer was built with a rate of {format_rate(built)}, but the training "
                f"goes on at its earlier rate, {format_rate(applied)}. Loading an optimizer's or "
                "a scheduler's state brings back its rates, so set a new rate after that.",
                problem=False,
            )
    return None


@rule(
    "groups-alike",
    topic="rate",
    needs=(STATE,),
    doc=f"""
    Groups were given different rates, and got the same one at every step.

    The rates that were set must differ by a factor of {APART}. While the run goes on it is a note,
    since they may part after a warm-up. OneCycleLR and CyclicLR replace the groups' rates before
    anything can see them, so there the finding is a note about groups that differ in nothing.
    """,
)
def groups_alike(checked: CheckedRun) -> Detection | None:
    """Detects parameter groups that were meant to have different rates, but always got the same."""
    for seen in checked.optimizers:
        groups = {name: state for name, state in seen.groups.items() if not state.empty}
        curves = [checked.run.rates.get(name) for name in groups]
        if len(groups) < 2 or not all(curve and len(curve) >= MIN_STEPS for curve in curves):
            continue
        if len({curve.signature for curve in curves if curve}) > 1:
            continue
        asked = sorted((state.configured or 0.0, name) for name, state in groups.items())
        (low, slowest), (high, fastest) = asked[0], asked[-1]
        if low and high > APART * low:
            return Detection(
                checked.last.start + 1,
                f"{slowest} was set to {format_rate(low)} and {fastest} to {format_rate(high)}, "
                "but they got the same rate at every step. Look for code that gives all groups "
                "one rate, or for a key other than 'lr', which torch ignores.",
                # They may be meant to part after a warm-up.
                problem=checked.finished,
            )
        replacing = {s.latest.name for s in seen.own_schedulers} & _REPLACE_THE_RATES
        if replacing and seen.latest.same_options:
            return Detection(
                checked.last.start + 1,
                f"The {len(groups)} groups have the same options, and got the same rate at every "
                f"step. {min(replacing)} replaces each group's own rate: if they should differ, "
                "give it a list of rates.",
                problem=False,
            )
    return None


@rule(
    "decay-compounds",
    topic="rate",
    needs=(RATE,),
    doc=f"""
    The rate is multiplied by ever smaller factors, as by `lr *= 0.9 ** epoch`.

    A factor that is meant for the first rate is applied to the latest. It is a problem if the
    factors are exactly those of a known decay, and the rate is under {COMPOUNDED:.0%} of its peak.
    It is a note if they only shrink, and the rate is under {COLLAPSED:g} of its peak for a quarter
    of the run.
    """,
)
def compounding(checked: CheckedRun) -> Detection | None:
    """Detects a rate that is multiplied by ever smaller factors, as by `lr *= 0.9 ** epoch`."""
    for course in checked.applied:
        if course.declared.decay or course.group.note or not course.is_exact:
            continue
        top = int(course.levels.values.argmax())
        steps, rates = course.levels.steps[top:], course.levels.values[top:]
        # Far down, float32 has too few digits for the ratios.
        rates = rates[: np.argmin(np.append(rates > TINY, False))]
        if len(rates) < MIN_LEVELS or (np.diff(rates) >= 0).any():
            continue
        if np.ptp(np.diff(steps[1 : len(rates)])):  # A plateau's cuts come at uneven intervals.
            continue
        ratios = rates[1:] / rates[:-1]
        logs = np.log(ratios)
        # The factors of a decay by powers, and those of 1 / (1 + decay * epoch).
        exact = _are_multiples(logs) or _are_multiples(1 / ratios - 1)
        low = np.flatnonzero(rates < COLLAPSED * rates[0])
        collapses = len(low) and course.end - steps[low[0]] > course.length / 4
        if exact or (collapses and (np.diff(logs) < SHRINKS * logs[1:]).all()):
            shown = ", ".join(f"{ratio:.4g}" for ratio in ratios[[0, len(ratios) // 2, -1]])
            return Detection(
                int(steps[2]),
                f"{checked.rate_of(course.group.name)} is multiplied by an ever smaller factor "
                f"({shown}), and falls from {format_rate(rates[0])} to {format_rate(rates[-1])}. "
                "If the factor is meant for the first rate, do not apply it to the latest one.",
                problem=bool(exact and rates[-1] < COMPOUNDED * rates[0]),
            )
    return None


def _is_scaled_down(checked: CheckedRun, course: RateCourse) -> bool:
    """Whether a group's rate peaked far under its configured base rate, or at its square."""
    base, rates = course.declared.base, course.levels.values
    seen = checked.scheduler_of(course.group)
    # A log that begins late may have missed the peak.
    first = seen.sightings[0] if seen else None
    late = course.points.steps[0] > 1 or (first is not None and first.state.position > LATE)
    peaked = rates[-1] < rates.max() or (course.complete and not course.rises_to_the_end)
    if not (0 < base < UNIT_BASE and peaked) or late or course.group.note:
        return False
    squared = base <= MAX_SQUARED_BASE and _is_squared(course)
    return bool(rates.max() <= SCALED_DOWN * base or squared)


def _is_squared(course: RateCourse) -> bool:
    """Whether a group's highest rate is the square of its configured base rate."""
    return bool(
        np.isclose(course.points.values.max(), course.declared.base**2, SQUARE_TOLERANCE, 0)
    )


def _ignores(checked: CheckedRun, seen: SeenOptimizer, built: float, applied: float) -> bool:
    """Whether training uses a rate, `applied`, that cannot stem from the optimizer's `built` rate.

    This is for a log that has no earlier attempt to compare with.
    """
    if len(seen.groups) > 1:  # A group may have been given a rate of its own.
        return False
    group = checked.run.groups[seen.first_group]
    base = group.settings.get("base_lr")
    if isinstance(base, float):
        return group.schedule not in _REPLACE_THE_RATES and not is_within(APART, base, built)
    level = checked.last.rates[group.name].is_constant
    return bool(level and not group.note and applied > APART * built)


def _are_multiples(values: Floats) -> bool:
    """Whether the values are 1, 2, 3 times the first, each perhaps repeated several times."""
    repeats = int(np.argmin(np.append(np.isclose(values, values[0], RATIO_TOLERANCE, 0), False)))
    expected = values[0] * (np.arange(len(values)) // repeats + 1)
    return len(values) > repeats + 1 and np.allclose(values, expected, RATIO_TOLERANCE, 0)
