"""Tells a rate of 0 from a small rate that the writer of a third-party log rounded to 0."""

import numpy as np

from tb_lr_plugin._analysis.landmarks import shape
from tb_lr_plugin._analysis.model import RunData
from tb_lr_plugin._analysis.outcome.losses import main_loss, noise
from tb_lr_plugin._analysis.series import FLOAT32_ERROR, Curve, Floats

#: Writers of text logs round to this many decimal places; mmcv to 5.
MIN_PLACES, MAX_PLACES = 3, 8


def zeros_are_rounded(run: RunData, curve: Curve) -> bool:
    """Whether the zeros that end a logged curve are small rates, rounded.

    They are if the last rate above 0 had only one digit left, and the loss went on falling.
    """
    if not (run.as_logged and curve) or curve.last_rate != 0:
        return False
    points = shape(curve)
    steps, rates = points.steps, points.values
    alive = np.flatnonzero(rates > 0)
    if len(alive):
        # The coarsest decimal place of which every rate is a whole multiple.
        units = (10.0**-places for places in range(MIN_PLACES, MAX_PLACES + 1))
        unit = next((unit for unit in units if _are_multiples(rates, unit)), 0)
        has_one_digit = unit and round(rates[alive[-1]] / unit) < 10
        if not has_one_digit:
            return False
    if (loss := main_loss(run)) is None:
        return False
    later = loss.values[loss.firsts >= steps[alive.max(initial=-1) + 1]]
    half = len(later) // 2
    return bool(half and np.median(later[:half]) - np.median(later[half:]) > noise(later))


def _are_multiples(rates: Floats, unit: float) -> bool:
    """Whether every rate is a whole multiple of `unit`."""
    return np.allclose(rates, np.round(rates / unit) * unit, rtol=FLOAT32_ERROR, atol=0)
