"""Decides what is best, for the keeper, the API, the CLI and the tab alike."""

import difflib
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tb_lr_plugin._analysis import directions, names
from tb_lr_plugin._analysis.model import CheckpointInfo, RunData, Segment
from tb_lr_plugin._analysis.per_run import per_run
from tb_lr_plugin._analysis.series import Floats
from tb_lr_plugin._format.records import Mode
from tb_lr_plugin._words import listed

#: An error lists at most this many of the names that there are.
_MOST_NAMED = 20


class NotFoundError(LookupError):
    """The error for a run, a metric or a checkpoint that the logs do not have."""

    @classmethod
    def among(cls, kind: str, name: str, known: Collection[str]) -> "NotFoundError":
        """Returns the error for an unknown name, with the nearest of the `known` as a hint."""
        if near := difflib.get_close_matches(name, known, n=5, cutoff=0.5):
            hint = f"Did you mean {' or '.join(map(repr, near))}?"
        else:
            hint = f"There are: {listed(known, _MOST_NAMED)}." if known else "There is none."
        return cls(f"There is no {kind} {name!r}. {hint}")


@dataclass(frozen=True)
class _Peak:
    """A metric's best value in a run, with its step, its epoch and its checkpoints.

    Unlike a `Winner` it does not refer to the run, so it can be cached.
    """

    segment: Segment
    value: float
    step: int
    epoch: int | None
    #: The checkpoints of those weights.
    saves: tuple[CheckpointInfo, ...]


@dataclass(frozen=True)
class Winner:
    """A run's best value of a metric, with the checkpoint of those weights, if there is one."""

    run: RunData
    segment: Segment
    #: This run's own name for the metric.
    metric: str
    mode: Mode
    value: float
    step: int
    epoch: int | None
    #: The checkpoint that stands for those weights.
    checkpoint: CheckpointInfo | None
    #: Every checkpoint of those weights, where the value is the run's best.
    saves: tuple[CheckpointInfo, ...] = ()

    @property
    def not_kept(self) -> str | None:
        """Why these weights could not be kept, if the log says."""
        return self.segment.not_kept.get(self.step)


def ranking(values: Sequence[float] | Floats, mode: Mode) -> NDArray[np.intp]:
    """Returns the indices of the finite values, best first, and among equals the earliest first."""
    keys = directions.as_cost(np.asarray(values, np.float64), mode)
    finite = np.flatnonzero(np.isfinite(keys))
    return finite[np.argsort(keys[finite], kind="stable")]


def best_index(values: Sequence[float] | Floats, mode: Mode) -> int | None:
    """Returns the index of the best finite value, the earliest among equals, if there is one."""
    array = np.asarray(values, np.float64)
    finite = array[np.isfinite(array)]
    if not len(finite):
        return None
    extremes = np.flatnonzero((array == finite.min()) | (array == finite.max()))
    return int(extremes[ranking(array[extremes], mode)[0]])


def spelling(run: RunData, metric: str) -> str | None:
    """Returns the name under which the run logged a metric, such as "Loss/val" for "val_loss"."""
    return names.spelled_in(run.metric_names, metric)


def all_metrics(runs: Iterable[RunData]) -> list[str]:
    """Lists the runs' metrics, each once however it is spelled, the validation loss first."""
    found: dict[str, None] = {}
    seen: set[object] = set()
    for run in runs:
        # Two names of one run are two metrics, however alike they look.
        new = [name for name in run.metric_names if names.identity(name) not in seen]
        found.update(dict.fromkeys(new))
        seen.update(map(names.identity, new))
    return sorted(found, key=names.preference)


def choose_metric(runs: Collection[RunData], metric: str | None) -> str | None:
    """Returns the given metric, else the one that most runs monitor, else the likeliest."""
    if metric is not None:
        if not any(spelling(run, metric) for run in runs):
            raise NotFoundError.among("metric", metric, all_metrics(runs))
        return metric
    monitors = [run.monitor for run in runs if run.monitor and run.monitor in run.metric_names]
    votes = Counter(map(names.identity, monitors))
    if monitors:
        return min(monitors, key=lambda m: (-votes[names.identity(m)], names.preference(m)))
    # A run with no monitor has no best: either its user said so, or it has only training metrics.
    return next(iter(all_metrics(run for run in runs if run.monitor and not run.as_logged)), None)


def choose_mode(runs: Collection[RunData], metric: str, mode: str | None) -> Mode | None:
    """Returns the mode to rank by: that given, else the monitor's, else what the name implies.

    The result is None where the user has to be asked.
    """
    if mode == "min":
        return "min"
    if mode == "max":
        return "max"
    if mode not in (None, "auto"):
        raise ValueError(f"mode must be 'min' or 'max', not {mode!r}.")
    recorded = Counter(run.mode for run in runs if run.mode and run.monitor == metric)
    return recorded.most_common(1)[0][0] if recorded else directions.infer(runs, metric)


def best_of_run(run: RunData, metric: str, mode: Mode) -> Winner | None:
    """Returns the run's best raw value, abandoned attempts included, with its checkpoints."""
    name = spelling(run, metric)
    if name is None or (top := _peak(run, name, mode)) is None:
        return None
    checkpoint = top.saves[0] if top.saves else None
    return Winner(
        run, top.segment, name, mode, top.value, top.step, top.epoch, checkpoint, top.saves
    )


def saved_candidates(run: RunData, metric: str, mode: Mode) -> Iterator[Winner]:
    """Yields each checkpoint that has a finite score, the best first."""
    name = spelling(run, metric)
    if name is None:
        return
    scored = [(part, saved) for part, saved in run.checkpoints() if name in saved.metrics]
    for index in ranking([saved.metrics[name] for _, saved in scored], mode):
        part, saved = scored[index]
        yield Winner(run, part, name, mode, saved.metrics[name], saved.step, saved.epoch, saved)


def best_among(winners: Iterable[Winner | None], mode: Mode) -> Winner | None:
    """Returns the best of several runs' winners, the first among equals."""
    found = [winner for winner in winners if winner]
    index = best_index([winner.value for winner in found], mode)
    return None if index is None else found[index]


@per_run
def _peak(run: RunData, metric: str, mode: Mode) -> _Peak | None:
    """Returns the run's best value of `metric`, which must be the run's own name for it."""
    heads = [
        (part, readings, index)
        for part in run.segments
        if (readings := part.metrics.get(metric))
        and (index := best_index(readings.values, mode)) is not None
    ]
    first = best_index([readings.values[index] for _, readings, index in heads], mode)
    if first is None:
        return None
    segment, readings, index = heads[first]
    value, step = float(readings.values[index]), int(readings.steps[index])
    epoch = readings.epoch(index)
    saves = tuple(
        saved
        for saved in segment.checkpoints
        if saved.step == step and saved.metrics.get(metric) == value
        if epoch is None or saved.epoch in (None, epoch)
    )
    return _Peak(segment, value, step, epoch, saves)
