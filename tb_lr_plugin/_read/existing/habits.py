"""Tells which of the usual ways of saving would leave the files of a set of epochs behind."""

from collections.abc import Collection, Iterator
from typing import Literal

import numpy as np

from tb_lr_plugin._analysis import directions, names
from tb_lr_plugin._analysis.best import ranking
from tb_lr_plugin._analysis.model import Readings
from tb_lr_plugin._format.records import Mode
from tb_lr_plugin._read.existing.timeline import Timeline

#: "ranked": the last k epochs, the best k, or the last k that improved.
#: "periodic": every k-th epoch.
#: "multiples": the epochs whose number is a multiple of k, as `if epoch % k == 0` picks them.
#: "pending": every epoch, but for the latest, whose save is yet to come.
Habit = Literal["ranked", "periodic", "multiples", "pending"]

#: A lone number passes for the k of "every k epochs" if it is at most this, or a multiple of it.
ROUND_PERIOD = 5


def fitting(line: Timeline, numbers: Collection[int], first: int) -> set[Habit]:
    """Returns the saving policies, such as every k-th epoch, that would leave these checkpoints.

    `numbers` are the epochs in the files' names, counted from `first`.
    """
    epochs, last = {number + 1 - first for number in numbers}, line.last_epoch
    if min(epochs) < 1 or max(epochs) > last:
        return set()
    are_last = min(epochs) == last - len(epochs) + 1
    fits: dict[Habit, bool] = {
        "ranked": are_last or epochs in _picked_by_scores(line, len(epochs)),
        "periodic": _is_periodic(epochs, last),
        "multiples": _is_periodic({*numbers} - {0}, last),
        "pending": len(epochs) == max(epochs) == last - 1,
    }
    return {habit for habit, does_fit in fits.items() if does_fit}


def _is_periodic(counts: set[int], last: int) -> bool:
    """Returns whether these are the multiples of one number up to `last`, or the latest few."""
    ordered = sorted(counts)
    if not ordered:
        return False
    period = ordered[1] - ordered[0] if len(ordered) > 1 else ordered[0]
    is_round = period <= ROUND_PERIOD or period % ROUND_PERIOD == 0
    is_even = all(count == ordered[0] + index * period for index, count in enumerate(ordered))
    reaches_end = ordered[-1] + period >= last
    if period < 2 or not (len(ordered) > 1 or is_round):
        return False
    return is_even and reaches_end and ordered[0] % period == 0


def _picked_by_scores(line: Timeline, count: int) -> Iterator[set[int]]:
    """Yields, by each validation metric, the best `count` epochs and the last that improved."""
    for readings, mode in _scores(line):
        yield set(readings.epochs[ranking(readings.values, mode)[:count]].tolist())
        costs = np.nan_to_num(directions.as_cost(readings.values, mode), nan=np.inf, posinf=np.inf)
        before = np.minimum.accumulate(np.append(np.inf, costs[:-1]))
        for improved in (costs < before, costs <= before):
            yield set(readings.epochs[improved & np.isfinite(costs)][-count:].tolist())


def _scores(line: Timeline) -> Iterator[tuple[Readings, Mode]]:
    """Yields the validation metrics of the latest attempt whose names say which way is better."""
    for name, readings in line.attempts[-1].segment.metrics.items():
        mode = names.parse(name).direction
        if mode and (name == line.monitor or names.is_held_out(name)):
            yield readings, mode
