"""Reads a suggested rate from the losses of a range test.

The suggestion is a fraction of the rate at which the smoothed loss is lowest.
Losses are only ever held against each other, so neither their sign nor their scale matters.
"""

import math
from collections.abc import Sequence

import numpy as np

from tb_lr_plugin._analysis.marks import format_rate
from tb_lr_plugin._analysis.series import Floats
from tb_lr_plugin._format.rate_finder import RangeTest

# These were chosen together with the default number of steps, on the first tasks of
# benchmarks/range_tasks.py. The divisors make up for the lag of the smoothing, and momentum delays
# the loss's answer to a rate yet more.
_MEMORY_DECADES = 0.5
_DIVISOR, _DIVISOR_WITH_MOMENTUM = 3.0, 12.0

#: The first losses give the level that the others are held against, and the noise.
_BASELINE = 15
#: A shorter test leaves too few losses after those.
FEWEST_STEPS = 20
#: How many standard errors a fall must be, to be told from noise.
_SIGNIFICANT = 4.0
#: A fall is looked for in the means of this many losses in a row.
_WINDOW = 12
#: One or two losses at the end may be chance.
_LAST = 3
#: A loss has diverged only if it rose by this many standard deviations of the first losses.
_DEVIATIONS = 3
#: A rise or a fall must also be this share of the loss, which matters where there is no noise.
_LEAST_RISE, _LEAST_FALL = 1e-3, 1e-5


def sentence(test: RangeTest) -> str:
    """Returns a sentence on what the test found, for the terminal, a notebook and the tab."""
    if test.suggestion is None:
        return f"The range test suggests no rate. {test.reason or ''}".strip()
    return f"The range test suggests a rate of {format_rate(test.suggestion)}."


def has_diverged(rates: Sequence[float], losses: Sequence[float]) -> bool:
    """Whether the loss is further above its first level than it has ever been below it."""
    if not math.isfinite(losses[-1]):
        return True
    if len(losses) < _BASELINE + _LAST:
        return False
    curve, level = _smoothed(rates, losses), np.mean(losses[:_BASELINE])
    margin = max(level - curve[_BASELINE:].min(), _DEVIATIONS * np.std(losses[:_BASELINE]))
    return bool(min(curve[-1], *losses[-_LAST:]) > level + margin + _LEAST_RISE * abs(level))


def read(rates: Sequence[float], losses: Sequence[float], momentum: bool) -> RangeTest:
    """Returns the result of a range test: its smoothed losses, and a rate or why there is none.

    `rates` are all that were planned. Of the `losses`, only the last may be NaN or infinite.
    """
    finite = [loss for loss in losses if math.isfinite(loss)]
    curve = _smoothed(rates, finite)
    suggestion, reason = None, _reason(rates, losses, curve)
    if reason is None:
        rate = rates[_BASELINE + int(curve[_BASELINE:].argmin())]
        suggestion = float(f"{rate / (_DIVISOR_WITH_MOMENTUM if momentum else _DIVISOR):.2g}")
    return RangeTest(list(rates[: len(finite)]), finite, curve.tolist(), suggestion, reason)


def _reason(rates: Sequence[float], losses: Sequence[float], curve: Floats) -> str | None:
    """Returns sentences on why the smoothed `curve` suggests no rate; None if it suggests one."""
    first, last = format_rate(rates[0]), format_rate(rates[len(losses) - 1])
    if not len(curve):
        return f"The loss was {losses[0]} before any update, so no rate is the cause."
    if len(curve) < _BASELINE + _LAST:
        return f"It ended after only {len(losses)} steps, at a rate of {last}. Lower `start`."

    if not _has_fallen(np.array(losses[: len(curve)])):
        return (
            f"From {first} to {last}, the loss never fell by more than its noise. Try larger "
            "batches, more steps or another range, and check that the model can still learn."
        )
    if curve.argmin() >= len(curve) - _LAST and not has_diverged(rates, losses):
        return f"The loss had not begun to rise by the last rate, {last}. Raise `end`."
    return None


def _has_fallen(losses: Floats) -> bool:
    """Whether the lowest few losses in a row are clearly below those long before them."""
    means = np.convolve(losses, np.ones(_WINDOW) / _WINDOW, "valid")
    before = losses[: max(int(means.argmin()) // 2, _WINDOW)]
    # Differences leave out a fall that has already begun.
    noise = np.std(np.diff(losses[: max(len(before), _BASELINE)])) / math.sqrt(2)
    error = noise * math.sqrt(1 / len(before) + 1 / _WINDOW)
    fall = before.mean() - means.min()
    return bool(fall > _SIGNIFICANT * error + _LEAST_FALL * abs(before.mean()))


def _smoothed(rates: Sequence[float], losses: Sequence[float]) -> Floats:
    """Returns the losses' exponential moving average, with no bias towards zero at its start."""
    # It forgets by decades of the rate, so that its lag does not depend on the number of steps.
    keep = math.exp(-math.log10(rates[1] / rates[0]) / _MEMORY_DECADES)
    curve, mean, weight = np.empty(len(losses)), 0.0, 0.0
    for index, loss in enumerate(losses):
        weight = keep * weight + 1
        curve[index] = mean = mean + (loss - mean) / weight
    return curve
