"""The moving average that is drawn over a noisy training curve."""

import math

import numpy as np

from tb_lr_plugin._analysis.series import Floats

#: The weights that the tab's slider offers, besides none.
WEIGHTS = (0.6, 0.9, 0.99, 0.999, 0.9999)
#: A training curve with this many points for each validation holds single batches, not means.
BATCHES_PER_VALIDATION = 4
#: The weakest weight at which the loss of small batches reads as a line, judged by eye.
BATCH_WEIGHT = 0.9


def smooth(values: Floats, weight: float) -> Floats:
    """Returns the exponential moving average of the values, as TensorBoard's smoothing does.

    A value that lies k back counts `weight ** k`. One that is not finite stays, and takes no part.
    """
    finite = np.isfinite(values)
    if not finite.all():
        result = values.copy()
        result[finite] = smooth(values[finite], weight)
        return result
    # Within a block the recurrence is a cumulative sum. Blocks keep the powers within a float.
    size = max(min(len(values), 65_536, int(-100 / math.log(weight))), 1)
    powers = weight ** np.arange(1.0, size + 1)
    result, total, faded = np.empty(len(values)), 0.0, 1.0
    for start in range(0, len(values), size):
        block = values[start : start + size]
        decay = powers[: len(block)]
        totals = decay * (total + np.cumsum(block / decay))
        result[start : start + size] = totals * (1 - weight) / (1 - faded * decay)
        total, faded = totals[-1], faded * decay[-1]
    return result


def memory(weight: float) -> int:
    """Returns how many earlier values still affect the moving average at this smoothing weight."""
    return math.ceil(100 / (1 - weight))


def suggested_weight(points: int, validations: int) -> float:
    """Returns a default smoothing weight for a training curve of this length; 0 for none.

    It averages over at most a hundredth of the curve. The noise of single batches needs more, so
    there it may take a tenth to reach `BATCH_WEIGHT`.
    """

    def strongest(parts: int) -> float:
        return max((w for w in WEIGHTS if round(parts / (1 - w)) <= points), default=0.0)

    of_batches = points >= BATCHES_PER_VALIDATION * validations
    return max(strongest(100), min(strongest(10), BATCH_WEIGHT) if of_batches else 0.0)
