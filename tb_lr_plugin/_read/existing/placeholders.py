"""Finds the placeholders, 0 or -1, that a writer logs for epochs in which it did not validate."""

from collections.abc import Sequence

import numpy as np

from tb_lr_plugin._analysis import names
from tb_lr_plugin._analysis.series import Steps
from tb_lr_plugin._read.events.scalars import Points

#: The values that may stand for "not measured".
PLACEHOLDERS = (0, -1)

#: A loss that has truly reached zero does not come back to more than this.
_TINY = 1e-4


def skipped_steps(validation: Sequence[tuple[str, Points]]) -> Steps:
    """Returns the steps at which validation was skipped, given each metric's name and points."""
    scores = [points for name, points in validation if names.direction(name) == "max"]
    skipped = [np.empty(0, np.int64)]
    for name, points in validation:
        negative = points.values < 0
        # A loss that can truly be negative takes other values below zero too.
        if names.direction(name) == "min" and (points.values[negative] == -1).all():
            skipped.append(points.steps[negative])
        if not names.is_loss(name) or not (zero := points.values == 0).any():
            continue
        steps = points.steps[zero]
        if scores:  # No loss at all would go with a perfect score.
            for score in scores:
                steps = np.intersect1d(steps, score.steps[score.values == 0])
            skipped.append(steps)
            continue
        recurs = zero[0] or zero.sum() > 1
        if zero.all() or (recurs and (points.values[zero.argmax() :] > _TINY).any()):
            skipped.append(steps)
    return np.concatenate(skipped)
