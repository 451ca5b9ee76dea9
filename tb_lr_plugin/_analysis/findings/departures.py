"""Compares the applied rate with the plan."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tb_lr_plugin._analysis.landmarks import MAX_RAW, shape
from tb_lr_plugin._analysis.series import Curve, Floats, Piece, Series, Steps, take

#: Two rates agree within this share of their size, plus `PEAK_TOLERANCE` of the plan's peak.
TOLERANCE = 1e-3
PEAK_TOLERANCE = 1e-6
#: A rate may run early or late by a few steps: a loop may count from 1, and loss scaling skips
#: updates while the scheduler goes on, several at first and one in thousands after that.
MAX_SLACK = 20
SLACK_SHARE = 0.02
DRIFT = 1e-3


@dataclass(frozen=True)
class Departure:
    """The step at which the applied learning rate starts to differ from the planned one."""

    #: The first step at which the two differ.
    first: int
    #: The first step at which they differ by more than a small delay explains, and the rates there.
    step: int
    applied: float
    planned: float


def departure(rates: Curve, plan: Curve, scaled: bool) -> Departure | None:
    """Finds where the rates first leave the plan, among the steps that the plan has.

    `scaled` is for a run that is known to use loss scaling.
    """
    outline = shape(plan)
    if not len(outline):
        return None
    span = outline.steps[-1] - outline.steps[0]
    slack = MAX_SLACK if scaled else int(np.clip(SLACK_SHARE * span, 1, MAX_SLACK))
    margin = PEAK_TOLERANCE * np.abs(outline.values).max()

    def differing(piece: Piece) -> tuple[Series, Floats]:
        points, planned = piece.load(), plan.window(piece.first, piece.last, len(plan))
        _, here, there = np.intersect1d(points.steps, planned.steps, True, return_indices=True)
        points, wanted = take(points, here), planned.values[there]
        off = _outside(points.values, wanted, wanted, margin)
        return take(points, off), wanted[off]

    for index, piece in enumerate(rates.pieces):
        if len(rates) > MAX_RAW and not _strays(piece.outline, outline, slack, margin).any():
            continue
        points, wanted = differing(piece)
        if len(hits := np.flatnonzero(_strays(points, outline, slack, margin))):
            earlier = (differing(other)[0] for other in rates.pieces[:index])
            first, hit = next(filter(len, earlier), points).steps[0], hits[0]
            return Departure(int(first), int(points.steps[hit]), points.values[hit], wanted[hit])
    return None


def _strays(points: Series, plan: Series, slack: int, margin: float) -> NDArray[np.bool_]:
    """Marks each applied rate that is outside the range planned within about `slack` steps."""
    if not len(points):
        return np.zeros(0, np.bool_)
    steps: Steps = points.steps
    reach = slack + (DRIFT * steps).astype(np.int64)
    starts = np.maximum(np.searchsorted(plan.steps, steps - reach, "right") - 1, 0)
    stops = np.minimum(np.searchsorted(plan.steps, steps + reach) + 1, len(plan))
    edges, padded = np.stack([starts, stops], 1).ravel(), np.append(plan.values, 0)
    low, high = (extreme.reduceat(padded, edges)[::2] for extreme in (np.minimum, np.maximum))
    planned = (plan.steps[0] <= steps) & (steps <= plan.steps[-1])
    return np.asarray(planned & _outside(points.values, low, high, margin))


def _outside(rates: Floats, low: Floats, high: Floats, margin: float) -> NDArray[np.bool_]:
    """Whether each rate lies outside of its bounds, by more than the tolerance and `margin`."""
    with np.errstate(invalid="ignore"):
        room = TOLERANCE * np.abs(high) + margin
        return np.isfinite(high) & ~((rates >= low - room) & (rates <= high + room))
