"""Finds the placeholders, 0 or -1, that a writer logs for epochs in which it did not validate."""

from collections.abc import Sequence

import numpy as np

from tb_lr_plugin._analysis import names
from tb_lr_plugin._analysis.series import Floats, Steps
from tb_lr_plugin._read.points import Points

#: The values that may stand for "not measured".
PLACEHOLDERS = (0, -1)

#: A loss that has truly reached zero does not come back to more than this.
_TINY = 1e-4
#: A value above this is clearly not zero, however it was rounded. Chosen by eye.
_FAR_FROM_ZERO = 0.05


def skipped_steps(validation: Sequence[tuple[str, Points]]) -> Steps:
    """Returns the steps at which a 0 or -1 was logged in place of a validation that was skipped.

    `validation` has each validation metric's name and points.
    """
    scores = [points for name, points in validation if names.direction(name) == "max"]
    skipped = [np.empty(0, np.int64)]
    for name, points in validation:
        if names.direction(name) != "min" and not names.is_loss(name):
            continue
        negative, zero = points.values < 0, points.values == 0
        # A loss that can truly be negative takes other values below zero too.
        if (points.values[negative] == -1).all():
            skipped.append(points.steps[negative])
        # An error rate may truly reach zero, but not at first and then be far above it.
        begins_unmeasured = zero[0] and (points.values > _FAR_FROM_ZERO).any()
        if not (zero.any() and (names.is_loss(name) or begins_unmeasured)):
            continue
        steps = points.steps[zero]
        if scores:  # No loss at all would go with a perfect score.
            for score in scores:
                steps = np.intersect1d(steps, score.steps[score.values == 0])
            skipped.append(steps)
            continue
        recurs = zero[0] or zero.sum() > 1
        comes_back = (points.values[zero.argmax() :] > _TINY).any()
        if zero.all() or (recurs and (comes_back or _ends_abruptly(points.values[~zero]))):
            skipped.append(steps)
    return np.concatenate(skipped)


def _ends_abruptly(losses: Floats) -> bool:
    """Returns whether the last loss is too far above zero to reach it at the pace of its fall."""
    return len(losses) > 1 and bool(losses[-1] > max(_FAR_FROM_ZERO, losses[-2] - losses[-1]))
