"""Decides which weights deserve a kept copy. It touches no disk."""

import math
from collections.abc import Iterable

from tb_lr_plugin._analysis.best import ranking
from tb_lr_plugin._format.records import Mode
from tb_lr_plugin._record.moments import Moment


def ranked(moments: Iterable[Moment], mode: Mode) -> list[Moment]:
    """Returns the states of the weights with a finite score: best first, and of ties the oldest."""
    ordered = sorted(set(moments), key=lambda moment: (moment.attempt, moment.number))
    values = [math.nan if moment.value is None else moment.value for moment in ordered]
    return [ordered[index] for index in ranking(values, mode)]


def among_the_best(moments: Iterable[Moment], mode: Mode, count: int) -> set[Moment]:
    """Returns a run's `count` best states of the weights, and the `count` best not abandoned.

    A branch that a resume abandoned may have scored better with another model or other data.
    """
    order = ranked(moments, mode)
    return {*order[:count], *[moment for moment in order if moment.on_line][:count]}
