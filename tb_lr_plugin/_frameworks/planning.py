"""Decides whether a run may have a plan, the rates of its coming steps, and picks those steps.

A run gets a plan unasked only if asking its schedule ahead changes nothing, and if nothing but the
step's number has a say in the answer.
"""

import numpy as np

from tb_lr_plugin._analysis.series import Steps
from tb_lr_plugin._frameworks import hidden_state

#: A plan of a longer run holds half of its points at the start, and spreads the rest evenly.
#: Chosen by eye.
MAX_POINTS = 2000


class NotPureError(Exception):
    """The error for a schedule that may not be asked ahead. Its text is shown with the run."""

    def __init__(self, reason: str) -> None:
        super().__init__(
            f"This run has no plan: its schedule {reason} To get a plan, call "
            "`preview(schedule, steps, log_dir)` on a second copy of the schedule before training."
        )


def require_pure(schedule: object) -> None:
    """Raises NotPureError unless a copy of `schedule` can tell the training's rates in advance."""
    found = hidden_state.purity(schedule)
    if found.kind != "pure":
        raise NotPureError(found.reason)
    if found.changeable:
        raise NotPureError(f"reads `{found.changeable}`, which the training may change.")


def spread(count: int) -> Steps:
    """Picks at most `MAX_POINTS` of the numbers below `count`: all early ones, then evenly."""
    if count <= MAX_POINTS:
        return np.arange(count)
    head = MAX_POINTS // 2
    rest = np.linspace(head, count - 1, MAX_POINTS - head).round().astype(np.int64)
    return np.append(np.arange(head), rest)
