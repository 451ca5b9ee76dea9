"""Compares two logs by their values, which is the best evidence that they are of one training."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tb_lr_plugin._analysis import names
from tb_lr_plugin._analysis.model import RunData
from tb_lr_plugin._analysis.series import Floats
from tb_lr_plugin._read.existing.conventions import matches
from tb_lr_plugin._read.existing.tags import SortedTags, TagSeries
from tb_lr_plugin._read.points import FLOAT32_ERROR

#: Logs with this share of equal scores agree. The rest may be of an attempt that one log forgot.
#: Chosen by eye.
_ENOUGH = 0.8
#: The relative error of a score with five significant digits, as YOLO logs it.
_ROUNDING = 6e-5
#: A value of this size is taken for a stand-in for infinity. Chosen by eye.
_HUGE = 1e30
#: Only a metric's first values are compared, and fewer still are indexed.
_MOST_COMPARED, _MOST_INDEXED = 5000, 256
#: A search of the index tries this many values, and returns this many logs.
_PROBES, _LIKELIEST = 8, 4


@dataclass(frozen=True)
class Scores:
    """A log's metric values and rate statistics, by which logs of one training are recognized."""

    #: Each metric's first values, side branches included, without zeros and non-finite ones.
    metrics: Mapping[str, Floats]
    monitor: str | None
    #: The number of the monitor's values, and of those in the longest series of rates.
    validations: int
    rates: int
    peak_rate: float

    @staticmethod
    def of_run(run: RunData) -> Scores:
        """Takes from a run that we recorded the values by which duplicate logs are found."""
        metrics = {
            name: _distinctive(s.metrics[name].values for s in run.segments if name in s.metrics)
            for name in run.metric_names
        }
        curves = [curve for part in run.segments for curve in part.rates.values()]
        peak = _peak(curve.outline.values for curve in curves)
        count = len(run.metric(run.monitor)) if run.monitor else 0
        return Scores(metrics, run.monitor, count, max(map(len, curves), default=0), peak)

    @staticmethod
    def of_tags(tags: SortedTags) -> Scores:
        """Takes from a third-party log the values by which duplicate logs are found."""

        def of_training(series: TagSeries) -> Floats:
            """Returns a series' values, without any last one that only repeats the best."""
            repeated = not series.unit and matches(tags.convention.repeated_for_best, series.tag)
            return series.points.values[: -1 if repeated and len(series.points) > 1 else None]

        return Scores(
            {series.name: _distinctive([of_training(series)]) for series in tags.metrics},
            tags.monitor.name if tags.monitor else None,
            len(of_training(tags.monitor)) if tags.monitor else 0,
            max((len(series.points) for series in tags.rates), default=0),
            _peak(series.points.values for series in tags.rates),
        )

    @cached_property
    def compared_by(self) -> str | None:
        """The name of the metric to compare logs by: the main one, or else the training loss."""
        return self.monitor or next(filter(names.is_overall_loss, self.metrics), None)

    @cached_property
    def values(self) -> Floats:
        """The first values of the log's main metric, or else of its training loss."""
        return self.metrics.get(self.compared_by or "", np.empty(0))

    @cached_property
    def tolerance(self) -> float:
        """The error that rounding may have caused, if the values have three to six decimals."""
        errors = ((d, np.abs(self.values - self.values.round(d))) for d in range(3, 7))
        return 0.51 * 10.0 ** -next((d for d, error in errors if (error <= 1e-12).all()), 12)

    @property
    def fullness(self) -> tuple[int, int, int]:
        """A sort key that is higher for a log with more validations, rates and metrics."""
        return self.validations, self.rates, len(self.metrics)

    def completes(self, other: Scores) -> bool:
        """Returns whether one of two logs has only the training, and the other the validation."""
        training, validation = (other, self) if self.monitor else (self, other)
        return bool(validation.monitor) and not training.monitor and not validation.rates

    def joined(self, other: Scores) -> Scores:
        """Combines the values of a log of only training with those of a log of only validation."""
        training, validation = (other, self) if self.monitor else (self, other)
        metrics = {**training.metrics, **validation.metrics}
        return replace(
            validation, metrics=metrics, rates=training.rates, peak_rate=training.peak_rate
        )


def agree(guest: Scores, host: Scores, one_is_enough: bool) -> bool | None:
    """Returns whether the main metric of `guest` has the values of one of `host`, rounding aside.

    The result is None if the two logs have nothing that could differ. With `one_is_enough`, a
    single equal value of the same metric counts as agreement.
    """
    if (name := guest.compared_by) is None:
        return None
    spelled = names.spelled_in(host.metrics, name)
    for candidate, values in host.metrics.items():
        if names.direction(candidate) != names.direction(name):
            continue
        shorter, longer = sorted((guest.values, values), key=len)
        # One equal value says little, unless it is of the same metric and nearly all there is.
        single = candidate == spelled and (one_is_enough or len(longer) <= 2)
        enough = len(shorter) >= (1 if single else 2)
        if enough and _share(shorter, longer, _ROUNDING, guest.tolerance) >= _ENOUGH:
            return True
    # A training loss may be a batch's in one log and an epoch's in the other.
    comparable = guest.monitor and spelled and len(guest.values) and len(host.metrics[spelled])
    return False if comparable else None


def agree_exactly(guest: Scores, host: Scores) -> bool:
    """Returns whether two logs have equal scores, with so many digits that chance is ruled out."""
    own = guest.values[np.abs(guest.values - guest.values.round(3)) > 1e-6]
    pairs = (sorted((own, values), key=len) for values in host.metrics.values())
    return any(len(a) > 1 and _share(a, b, FLOAT32_ERROR, 0) >= _ENOUGH for a, b in pairs)


def supersedes(guest: Scores, host: Scores) -> bool:
    """Returns whether the log `guest` has all the rates and scores of `host`, and clearly more."""
    if guest.compared_by and host.monitor:
        logged = host.metrics[names.spelled_in(host.metrics, guest.compared_by) or host.monitor]
        if len(logged) and _share(logged, guest.values, _ROUNDING, guest.tolerance) < 1:
            return False
    counts = [(guest.validations, host.validations), (guest.rates, host.rates)]
    # A live table is often one row ahead.
    more = any(own > other + 1 or own > other == 0 for own, other in counts)
    return more and all(own >= other for own, other in counts)


class ScoreIndex:
    """A sorted list of many logs' values, which spares comparing every log with every other."""

    def __init__(self, logs: Sequence[Scores]) -> None:
        columns = [
            (owner, values[:_MOST_INDEXED])
            for owner, scores in enumerate(logs)
            for name, values in scores.metrics.items()
            if name == scores.compared_by or names.is_held_out(name) or names.is_overall_loss(name)
        ]
        values = np.concatenate([np.empty(0), *(column for _, column in columns)])
        owners = np.repeat([owner for owner, _ in columns], [len(c) for _, c in columns])
        order = np.argsort(values, kind="stable")
        self._values, self._owners = values[order], owners[order]

    def likeliest(self, guest: Scores) -> list[int]:
        """Returns the positions of the few logs that share the most values with the guest."""
        values = guest.values[:_MOST_INDEXED]
        probes = values[:: len(values) // _PROBES + 1]
        slack = np.maximum(np.abs(probes) * _ROUNDING, guest.tolerance)
        starts = self._values.searchsorted(probes - slack).tolist()
        stops = self._values.searchsorted(probes + slack, "right").tolist()
        votes: Counter[int] = Counter()
        for start, stop in zip(starts, stops, strict=True):
            # A value that thousands of logs have, such as an accuracy of 1, tells none apart.
            votes.update(set(self._owners[start:stop][:_MOST_INDEXED].tolist()))
        return [owner for owner, _ in votes.most_common(_LIKELIEST)]


def _distinctive(parts: Iterable[Floats]) -> Floats:
    """Joins a metric's first values, without zeros and non-finite ones, which any log may have."""
    values = np.concatenate([part[:_MOST_COMPARED] for part in parts])[:_MOST_COMPARED]
    return np.asarray(values[(np.abs(values) < _HUGE) & (values != 0)])


def _peak(parts: Iterable[Floats]) -> float:
    """Returns the highest value in these arrays, or NaN if there are no arrays."""
    return max((float(np.fmax.reduce(part, initial=0)) for part in parts), default=math.nan)


def _share(values: Floats, among: Floats, relative: float, absolute: float) -> float:
    """Returns the share of `values` that are also in `among`, within the larger of two errors."""
    ordered, slack = np.sort(among), np.maximum(np.abs(values) * relative, absolute)
    found = ordered.searchsorted(values + slack, "right") > ordered.searchsorted(values - slack)
    return float(found.mean())
