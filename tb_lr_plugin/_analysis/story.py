"""One sentence on what a run's rate did."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from tb_lr_plugin._analysis.landmarks import first_step, shape, unit
from tb_lr_plugin._analysis.marks import MAX_DROPS, format_rate
from tb_lr_plugin._analysis.model import RunData
from tb_lr_plugin._analysis.per_run import per_run
from tb_lr_plugin._analysis.series import Curve, Series

#: A rate that turns more often is summed up as a whole.
MAX_LEGS = 4
#: A level stretch is told if it takes this share of the run.
LEVEL_SHARE = 0.1
#: Rounding to float32 changes a rate by less than this share.
NOISE = 2e-7


@per_run
def story(run: RunData) -> str | None:
    """Of the largest group that learns; for a run with no training, of its plan."""
    curves = run.rates or (run.active[-1].plan if run.active else {})
    names = [name for name in run.groups if name in curves]
    name = next((n for n in names if curves[n].outline.values.any()), next(iter(names), None))
    if name is None or not len(points := shape(curves[name])):
        return None
    alike = all(curve.signature == curves[name].signature for curve in curves.values())
    subject = "rate" if alike else f"rate of {name}"
    *clauses, last = _clauses(curves[name], points, unit(run))
    told = f"{', '.join(clauses)}, then {last}" if clauses else last
    return f"The {subject} {told}." if run.rates else f"In the plan, the {subject} {told}."


def _clauses(curve: Curve, points: Series, noun: str) -> Iterator[str]:
    steps, rates = points.steps, points.values
    gains = np.diff(rates)
    moves = np.flatnonzero(np.abs(gains) > NOISE * np.abs(rates[1:]))
    if not len(moves):
        yield f"stayed at {format_rate(rates[0])}"
        return
    turns = np.flatnonzero(np.diff(gains[moves] > 0)) + 1
    if len(turns) >= MAX_LEGS:
        low, high, last = map(format_rate, (rates.min(), rates.max(), rates[-1]))
        yield f"went up and down between {low} and {high}, and was last at {last}"
        return

    long_enough = max(LEVEL_SHARE * (steps[-1] - steps[0]), 2)
    level_from, change = 0, partial(_change, curve, points)
    for leg in np.split(moves, turns):
        start, stop = leg[0], leg[-1] + 1
        before, after = rates[start], rates[stop]
        sudden = len(leg) == 1
        # The first of many stairs is no level stretch.
        stair = 0 if sudden else np.diff(steps[leg]).max()
        held = steps[start] - steps[level_from] >= max(long_enough, 2 * stair)
        origin = "" if level_from or held else f" from {format_rate(before)}"
        if held:
            level = "held it" if level_from else f"stayed at {format_rate(before)}"
            yield level if sudden else f"{level} until {noun} {change(start) - 1:,}"
        target = format_rate(after)
        if sudden:
            verb = "jumped" if after > before else "dropped"
            yield f"{verb}{origin} to {target} at {noun} {change(start):,}"
        elif after > before and origin and stop < len(rates) - 1:
            length = _warmup_length(points, stop)
            yield f"warmed up to {target} over {length:,} {noun}s"
        elif after > before:
            yield f"rose{origin} to {target}"
        elif len(leg) <= MAX_DROPS and np.diff(leg).min() > 1:
            yield f"dropped {len(leg)} times{origin} to {target}"
        else:
            yield f"fell{origin} to {target}"
        level_from = stop
    if not sudden and steps[-1] - steps[level_from] >= max(long_enough, 2 * stair):
        yield f"stayed there from {noun} {change(stop - 1):,}"


def _change(curve: Curve, points: Series, index: int) -> int:
    """The step at which the rate leaves the value of this point."""
    low, high = map(int, points.steps[index : index + 2])
    if high == low + 1:
        return high
    return first_step(curve, lambda rates: rates != points.values[index], low, high)


def _warmup_length(points: Series, peak: int) -> int:
    """A warm-up of n steps peaks at step n + 1, unless it counts its first step as 1 / n."""
    step = int(points.steps[peak])
    from_one = np.isclose(points.values[0] * step, points.values[peak], rtol=1e-4, atol=0)
    return step if from_one and points.steps[0] == 1 else step - int(points.steps[0] == 1)
