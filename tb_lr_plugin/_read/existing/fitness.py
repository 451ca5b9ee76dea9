"""Works out at which epoch YOLO wrote its "best.pt", by the rule that it calls fitness."""

import re
from collections.abc import Iterator

import numpy as np

from tb_lr_plugin._analysis.series import Floats
from tb_lr_plugin._read.existing.conventions import Fitness
from tb_lr_plugin._read.existing.timeline import SavePoint, Timeline
from tb_lr_plugin._read.points import FLOAT32_ERROR

#: The scores are logged with five decimals, so a smaller lead may be one of rounding.
_ROUNDING = 1e-5


def best_moments(line: Timeline) -> list[SavePoint]:
    """Returns the validations at which YOLO may have last written "best.pt", by its fitness.

    There is one if the logged scores decide, and none for a framework that has no fitness rule.
    """
    if not (rules := line.convention.fitness):
        return []
    final = line.attempts[-1].final
    if final and final.late:  # Only versions with the newest rule log it at a step of its own.
        rules = [rule for rule in rules if rule.current]
    moments = list(_validations(line))
    scores = [line.metrics(moment) for moment in moments]
    found = sorted({index for rule in rules for index in _leaders(rule, scores)})
    if final and len(found) > 1:
        alike = [
            index
            for index in found
            if all(abs(scores[index].get(n, v) - v) <= _ROUNDING for n, v in final.scores.items())
        ]
        found = alike or found
    return [moments[index] for index in found]


def _validations(line: Timeline) -> Iterator[SavePoint]:
    """Yields the validations that lead to the latest weights, leaving out those a restart undid."""
    for attempt in range(len(line.attempts)):
        until = min((built.segment.start for built in line.attempts[attempt + 1 :]), default=np.inf)
        if readings := line.readings(attempt):
            for index in np.flatnonzero(readings.steps <= until).tolist():
                yield SavePoint(attempt, int(readings.steps[index]), readings.epoch(index), index)


def _leaders(rule: Fitness, scores: list[dict[str, float]]) -> list[int]:
    """Returns the indices of the validations whose fitness may be highest under this rule.

    There are none if a metric that the rule needs was not logged.
    """
    logged = {name for row in scores for name in row}
    total = np.zeros(len(scores))
    for pattern, weight in rule.weights:
        if not (used := [name for name in logged if re.search(pattern, name)]):
            return []
        for name in used:  # A model of boxes and masks has a score for each.
            total += weight * np.nan_to_num([row.get(name, 0.0) for row in scores])
    return _last_of_best(total, blended=len(rule.weights) > 1)


def _last_of_best(total: Floats, blended: bool) -> list[int]:
    """Returns the last index of the highest fitness, and any within rounding of it.

    The last is the one, since a tie overwrites the file.
    """
    behind = total.max() - total
    last = int(np.flatnonzero(behind <= FLOAT32_ERROR)[-1])
    close = np.flatnonzero(
        (behind > FLOAT32_ERROR) & (behind < _ROUNDING - FLOAT32_ERROR) & blended
    )
    return [last, *close.tolist()]
