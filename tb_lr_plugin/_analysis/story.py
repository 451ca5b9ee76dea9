"""A sentence on what a run's rate did, for each of its phases.

A threshold whose comment gives no origin was chosen by eye.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
from numpy.typing import NDArray

from tb_lr_plugin._analysis.landmarks import MAX_RAW, first_step, shape, shape_of_fall, unit
from tb_lr_plugin._analysis.marks import MAX_DROPS, format_rate
from tb_lr_plugin._analysis.model import RunData
from tb_lr_plugin._analysis.per_run import per_run
from tb_lr_plugin._analysis.phases import Phase
from tb_lr_plugin._analysis.rounding import zeros_are_rounded
from tb_lr_plugin._analysis.series import Curve, Floats, Series, join, take
from tb_lr_plugin._words import listed

#: A rate that turns more often is summed up as a whole.
MAX_LEGS = 4
#: More single steps than this that stand out are no spikes, but a rate that goes up and down.
MAX_SPIKES = 3
#: A spike moves the rate this many times as far as the steps around it do.
SPIKE = 10
#: A level stretch is told if it takes this share of the run.
LEVEL_SHARE = 0.1
#: Rounding to float32 changes a rate by less than this share.
NOISE = 2e-7
#: A run with more phases is told as one curve.
MAX_PHASES = 3
#: A fall is a series of drops if each leaves at most this share. Gentler ones make a decay.
DROP = 0.8
#: A fall is a cosine if it stays within this share of its depth from one. A straight line strays
#: ten times as far.
COSINE_FIT = 0.01


@per_run
def story(run: RunData) -> str | None:
    """Describes in sentences how the run's learning rate moved or, before training, will move."""
    if not run.rate:
        return _of_plan(run)
    told = _of_phases(run)
    if told and zeros_are_rounded(run, run.rate):
        return f"{told} The loss went on falling, so a 0 is probably a small rate that was rounded."
    return told


def _of_phases(run: RunData) -> str | None:
    """Returns a sentence on each phase of the applied rate, or one on all if they are many."""
    noun = unit(run)
    if len(run.phases) > MAX_PHASES:
        told = _told(run.rate, noun, 0)
        return told and f"The rate {told}."
    sentences: list[str] = []
    for before, phase in zip((None, *run.phases), run.phases, strict=False):
        if not (told := _told(phase.curve, noun, before.last if before else 0)):
            continue
        subject, optimizer = _subject(run, phase), phase.group.optimizer
        if before is None or not sentences:
            sentences.append(f"The {subject} {told}.")
        else:
            new = "" if optimizer in (None, before.group.optimizer) else f", with {optimizer},"
            sentences.append(f"From {noun} {phase.first:,}{new} the {subject} {told}.")
    return " ".join(sentences) or None


def _of_plan(run: RunData) -> str | None:
    """Returns a sentence on the planned rate of the largest group that is to learn."""
    plan = run.active[-1].plan if run.active else {}
    names = [name for name in run.groups if name in plan]
    name = next((n for n in names if plan[n].outline.values.any()), next(iter(names), None))
    if name is None or not (told := _told(plan[name], unit(run), 0)):
        return None
    alike = all(curve.signature == plan[name].signature for curve in plan.values())
    return f"In the plan, the {'rate' if alike else f'rate of {name}'} {told}."


def _subject(run: RunData, phase: Phase) -> str:
    """Returns "rate", with the phase's group if another had a different rate at the same time."""
    own = run.rates[phase.group.name].signature
    rivals = (
        curve.first <= phase.last and phase.first <= curve.last
        for curve in run.rates.values()
        if curve.signature != own
    )
    return f"rate of {phase.group.name}" if any(rivals) else "rate"


def _told(curve: Curve, noun: str, start: int) -> str | None:
    """Describes a rate curve in words, such as "warmed up to 0.1 over 5 steps, then fell to 0".

    `noun` is "step" or "epoch", and the curve's phase began after step `start`.
    """
    if not len(points := shape(curve)):
        return None
    points, spikes = _without_spikes(_raw_at_turns(curve, points))
    *clauses, last = _clauses(curve, points, noun, start)
    told = f"{', '.join(clauses)}, then {last}" if clauses else last
    if spikes:
        places = (f"{format_rate(rate)} at {noun} {step:,}" for step, rate in spikes)
        told += f". For a single {noun} it was {listed(places)}"
    return told


def _moves(rates: Floats) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Returns the indices after which the rate changes, and which changes reverse its direction."""
    gains = np.diff(rates)
    moves = np.flatnonzero(np.abs(gains) > NOISE * np.abs(rates[1:]))
    return moves, np.flatnonzero(np.diff(gains[moves] > 0)) + 1


def _raw_at_turns(curve: Curve, points: Series) -> Series:
    """Adds to a thinned curve the raw points where it changes direction, to get exact steps."""
    moves, turns = _moves(points.values)
    if len(curve) <= MAX_RAW or not 0 < len(turns) < MAX_LEGS + 2 * MAX_SPIKES:
        return points
    parts = [points]
    for index in {*moves[turns], *moves[turns - 1]}:
        low, high = points.steps[index : index + 2]
        raw = join(p.around(low, high) for p in curve.pieces if p.first < high and p.last > low)
        parts.append(take(raw, (raw.steps > low) & (raw.steps < high) & np.isfinite(raw.values)))
    merged = join(parts)
    return take(merged, np.argsort(merged.steps, kind="stable"))


def _without_spikes(points: Series) -> tuple[Series, list[tuple[int, float]]]:
    """Returns the rates without their few one-step spikes, and each spike's step and rate."""
    steps, rates = points.steps, points.values
    moves, turns = _moves(rates)
    tips = moves[turns]
    before, tip, after = rates[tips - 1], rates[tips], rates[tips + 1]
    alone = (steps[tips + 1] - steps[tips - 1] == 2) & (tips > 1) & (tips < len(rates) - 2)
    # The peak of a triangle has equal neighbours too, but it is no steeper than its flanks.
    flanks = np.abs(before - rates[tips - 2]) + np.abs(after - rates.take(tips + 2, mode="clip"))
    tips = tips[alone & (np.abs(tip - before) > SPIKE * (flanks + np.abs(after - before)))]
    if not 0 < len(tips) <= MAX_SPIKES:
        return points, []
    spikes = list(zip(steps[tips].tolist(), rates[tips].tolist(), strict=True))
    return take(points, np.delete(np.arange(len(steps)), tips)), spikes


def _clauses(curve: Curve, points: Series, noun: str, began: int) -> Iterator[str]:
    """Yields a clause, such as "fell to 0.01", for each rise, fall and level stretch."""
    steps, rates = points.steps, points.values
    moves, turns = _moves(rates)
    if len(rates) == 1:
        yield f"is known only at {noun} {steps[0]:,}, where it was {format_rate(rates[0])}"
        return
    if not len(moves):
        yield f"stayed at {format_rate(rates[0])}"
        return
    if len(turns) >= MAX_LEGS:
        low, high, last = map(format_rate, (rates.min(), rates.max(), rates[-1]))
        yield f"went up and down between {low} and {high}, and was last at {last}"
        return

    long_enough = max(LEVEL_SHARE * (steps[-1] - steps[0]), 2)
    level_from, change = 0, partial(_change, curve, points)
    for leg in np.split(moves, turns):
        start, stop = leg[0], leg[-1] + 1
        before, after = rates[start], rates[stop]
        # A log of two far points cannot tell a drop from a decay.
        sudden = len(leg) == 1 and (len(rates) > 2 or steps[1] - steps[0] == 1)
        # The first of many stairs is no level stretch.
        stair = 0 if sudden else np.diff(steps[leg]).max(initial=0)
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
            length = _warmup_length(Series(steps - began, rates), stop)
            yield f"warmed up to {target} over {length:,} {noun}s"
        elif after > before:
            yield f"rose{origin} to {target}"
        elif shape_of_fall(take(points, np.append(start, leg + 1)), COSINE_FIT) == "cosine":
            yield f"fell{origin} to {target} along a cosine"
        elif _are_drops(rates, leg):
            yield f"dropped {'twice' if len(leg) == 2 else f'{len(leg)} times'}{origin} to {target}"
        else:
            yield f"fell{origin} to {target}"
        level_from = stop
    if not sudden and steps[-1] - steps[level_from] >= max(long_enough, 2 * stair):
        yield f"stayed there from {noun} {change(stop - 1):,}"


def _are_drops(rates: Floats, leg: NDArray[np.intp]) -> bool:
    """Whether these moves are a few steep falls, with level stretches between them."""
    few = 1 < len(leg) <= MAX_DROPS and np.diff(leg).min() > 1
    return bool(few and (rates[leg + 1] <= DROP * (1 + NOISE) * rates[leg]).all())


def _change(curve: Curve, points: Series, index: int) -> int:
    """Returns the step at which the rate leaves the value of the point with this index."""
    low, high = map(int, points.steps[index : index + 2])
    if high == low + 1:
        return high
    return first_step(curve, lambda rates: rates != points.values[index], low, high)


def _warmup_length(points: Series, peak: int) -> int:
    """Returns how many steps a warm-up takes, given the index of its peak.

    A warm-up of n steps peaks at step n + 1, unless it counts its first step as 1 / n.
    """
    step = int(points.steps[peak])
    from_one = np.isclose(points.values[0] * step, points.values[peak], rtol=1e-4, atol=0)
    return step if from_one and points.steps[0] == 1 else step - int(points.steps[0] == 1)
