"""Tells by their values whether two logs are of one training, and which of them to show."""

import numpy as np

from tb_lr_plugin._analysis import names
from tb_lr_plugin._analysis.best import spelling
from tb_lr_plugin._analysis.model import RunData
from tb_lr_plugin._analysis.per_run import per_run
from tb_lr_plugin._analysis.series import Floats

#: The rest may be of an attempt that only one of the logs remembers.
_ENOUGH = 0.8
#: YOLO writes five significant digits.
_ROUNDING = 6e-5
_MOST_COMPARED = 5000


def agree(table: RunData, other: RunData) -> bool | None:
    """Whether they have the same scores. None if they have nothing that could differ."""
    if (name := _signature(table)) is None:
        return None
    own = _values(table, name)
    for candidate in other.metric_names:
        if names.direction(candidate) != names.direction(name):
            continue
        shorter, longer = sorted((own, _values(other, candidate)), key=len)
        # One value says little, unless it is of the same metric.
        telling = len(shorter) > 1 or (len(shorter) and candidate == spelling(other, name))
        if telling and _share(shorter, longer, _tolerance(own)) >= _ENOUGH:
            return True
    # A training loss may be a batch's in one log and an epoch's in the other.
    spelled = spelling(other, name) if table.monitor else None
    return False if spelled and len(own) and len(_values(other, spelled)) else None


def supersedes(table: RunData, other: RunData) -> bool:
    """Whether the table has all the rates and scores that its twin has, and clearly more."""
    name = _signature(table)
    scores, others = _count(table), _count(other)
    if name and other.monitor:
        own = _values(table, name)
        logged = _values(other, spelling(other, name) or other.monitor)
        if len(logged) and _share(logged, own, _tolerance(own)) < 1:
            return False
    # A live table is often one row ahead.
    more = any(a > b + 1 or a > b == 0 for a, b in zip(scores, others, strict=True))
    return more and all(a >= b for a, b in zip(scores, others, strict=True))


def complete_each_other(first: RunData, second: RunData) -> bool:
    """Whether one has only the rate and the other only the validation."""
    kinds = {(bool(run.rates), bool(run.monitor)) for run in (first, second)}
    return kinds == {(True, False), (False, True)}


def fullness(run: RunData) -> tuple[int, ...]:
    return (*_count(run), len(run.metric_names))


def fingerprint(table: RunData) -> float | None:
    """Its first score, if its scores have too many digits to be another training's by chance."""
    values = _values(table, name) if (name := _signature(table)) else np.empty(0)
    distinctive = (np.abs(values - values.round(3)) > 1e-6).sum() > 1
    return float(np.float32(values[0])) if distinctive else None


def fingerprints(run: RunData) -> set[float]:
    """Those that a table of the same training may have."""
    heads = (readings.values[:8] for part in run.segments for readings in part.metrics.values())
    return {float(np.float32(value)) for head in heads for value in _telling(head)[:1]}


def _signature(run: RunData) -> str | None:
    return run.monitor or next(filter(names.is_overall_loss, run.metric_names), None)


def _count(run: RunData) -> tuple[int, int]:
    """Of its validations and its rates."""
    rates = (len(curve) for curve in run.rates.values())
    return len(run.metric(run.monitor)) if run.monitor else 0, max(rates, default=0)


@per_run
def _values(run: RunData, name: str) -> Floats:
    """The first ones, side branches included, that say something."""
    parts = [s.metrics[name].values[:_MOST_COMPARED] for s in run.segments if name in s.metrics]
    return _telling(np.concatenate([np.empty(0), *parts])[:_MOST_COMPARED])


def _telling(values: Floats) -> Floats:
    return np.asarray(values[(np.abs(values) < 1e30) & (values != 0)])


def _tolerance(values: Floats) -> float:
    """Half of the last digit that was written, where that is the third to the sixth decimal."""
    digits = (d for d in range(3, 7) if np.allclose(values, values.round(d), 0, 1e-12))
    return 0.51 * 10.0 ** -next(digits, 12)


def _share(values: Floats, among: Floats, tolerance: float) -> float:
    """The share of the values that are among the others, rounding aside."""
    ordered, slack = np.sort(among), np.maximum(np.abs(values) * _ROUNDING, tolerance)
    found = ordered.searchsorted(values + slack, "right") > ordered.searchsorted(values - slack)
    return float(found.mean())
