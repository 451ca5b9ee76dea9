"""Searches a curve of any length, reading few of its raw points."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from tb_lr_plugin._analysis.model import RunData
from tb_lr_plugin._analysis.series import Curve, Floats, Series, take

#: A curve of more points is judged by its outline.
MAX_RAW = 32_768


def shape(curve: Curve) -> Series:
    """The curve's finite points: all of a short curve, and the outline of a long one."""
    points = curve.series() if len(curve) <= MAX_RAW else curve.outline
    finite = np.isfinite(points.values)
    return points if finite.all() else take(points, finite)


def first_step(
    curve: Curve, test: Callable[[Floats], NDArray[np.bool_]], low: int, high: int
) -> int:
    """The first step after `low` whose rate passes `test`, given that the one at `high` does."""
    for piece in curve.pieces:
        if piece.last > low and piece.first < high:
            points = piece.around(low, high)
            hits = points.steps[test(points.values) & (points.steps > low)]
            if len(hits):
                return min(int(hits[0]), high)
    return high


def unit(run: RunData) -> str:
    """What the rates' steps count. Some third-party logs have only epochs."""
    if run.separate_axes:
        return run.separate_axes[1]
    scale = run.active[-1].scales.get("epoch") if run.active and run.as_logged else None
    return "epoch" if scale and np.array_equal(scale.steps, scale.x) else "step"
