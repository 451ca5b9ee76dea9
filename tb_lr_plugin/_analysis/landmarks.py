"""Searches a curve of any length, reading few of its raw points."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from tb_lr_plugin._analysis.model import RunData
from tb_lr_plugin._analysis.series import Curve, Floats, Series, take

#: A curve of more points than this is judged by its outline, so that no file is read.
MAX_RAW = 32_768
#: A fall of fewer moves than this fits any shape.
MIN_MOVES = 4


def shape(curve: Curve) -> Series:
    """Returns a curve's finite points, thinned to its local extremes if the curve is long."""
    if len(curve) > MAX_RAW:
        points = curve.outline
    else:  # A lone piece's points need no copy.
        points = curve.pieces[0].load() if len(curve.pieces) == 1 else curve.series()
    finite = np.isfinite(points.values)
    return points if finite.all() else take(points, finite)


def levels(points: Series) -> Series:
    """Returns the first point, and each point at which the rate changes."""
    return take(points, np.diff(points.values, prepend=np.nan) != 0)


def shape_of_fall(fall: Series, tolerance: float) -> str | None:
    """Returns "cosine", "linear" or "exponential" for a falling rate; None if it is none of them.

    `fall` has the rate's top, and then the first step of each lower level. No level may stray from
    the shape by more than `tolerance`, as a share of the whole fall.
    """
    if len(fall) <= MIN_MOVES:
        return None
    top, steps, rates = fall.values[0], fall.steps[1:], fall.values[1:]
    stair = steps[1] - steps[0]
    elapsed = steps - steps[0] + stair
    with np.errstate(all="ignore"):
        done = elapsed / elapsed[-1]
        shapes = [
            ("linear", done),
            ("exponential", 1 - (rates[-1] / top) ** done),
            ("cosine", 1 - np.cos(np.pi * done)),
            # A run often ends one stair before the trough.
            ("cosine", 1 - np.cos(np.pi * elapsed / (elapsed[-1] + stair))),
        ]
        fallen = (top - rates) / (top - rates[-1])
        strays = [(np.abs(fallen - fit / fit[-1]).max(), name) for name, fit in shapes]
    fitting = [(stray, name) for stray, name in strays if stray <= tolerance]
    return min(fitting)[1] if fitting else None


def first_step(
    curve: Curve, test: Callable[[Floats], NDArray[np.bool_]], low: int, high: int
) -> int:
    """Returns the first step after `low` whose rate passes `test`, given that `high`'s does."""
    for piece in curve.pieces:
        if piece.last > low and piece.first < high:
            points = piece.around(low, high)
            hits = points.steps[test(points.values) & (points.steps > low)]
            if len(hits):
                return min(int(hits[0]), high)
    return high


def unit(run: RunData) -> str:
    """Returns what the rates' steps count: "step", or "epoch" in some third-party logs."""
    if run.separate_axes:
        return run.separate_axes[1]
    scale = run.active[-1].scales.get("epoch") if run.active and run.as_logged else None
    return "epoch" if scale and np.array_equal(scale.steps, scale.x) else "step"
