"""Whether lower or higher is better, from a metric's name and what its curves say of that."""

import math
from collections.abc import Callable, Iterable
from typing import TypeVar

import numpy as np

from tb_lr_plugin._analysis import names
from tb_lr_plugin._analysis.advice import Interface
from tb_lr_plugin._analysis.model import RunData
from tb_lr_plugin._analysis.per_run import per_run
from tb_lr_plugin._analysis.series import Floats
from tb_lr_plugin._format.records import Mode

#: Fewer values than this contradict no name.
_FEWEST = 5
#: A curve contradicts a clear name only if this share of its moves are for the worse, and it has
#: lost this many times what it ever gained. A noisy metric of a poor run does neither.
#: These, and the number above, were chosen by eye.
_STEADY, _LOST_OVER_GAINED = 0.7, 20

_T = TypeVar("_T")
_Values = TypeVar("_Values", float, Floats)


def as_cost(values: _Values, mode: Mode) -> _Values:
    """Returns the values, negated where higher is better, so that lower is always better."""
    return values if mode == "min" else -values


def cost(value: float | None, mode: Mode) -> float:
    """Returns one value as a cost, of which less is better. A missing value is the worst."""
    return math.inf if value is None else as_cost(value, mode)


def best_first(
    items: Iterable[_T], value_of: Callable[[_T], float | None], mode: Mode | None
) -> list[_T]:
    """Sorts items by a finite value, with the best first and those without one last.

    Equals keep their order. Without a mode, lower is taken to be better.
    """
    return sorted(items, key=lambda item: cost(value_of(item), mode or "min"))


def infer(runs: Iterable[RunData], metric: str) -> Mode | None:
    """Guesses "min" or "max" for a metric from its name, unless the runs' curves contradict it.

    The result is None where the user has to be asked. `question` then says why.
    """
    mode = names.direction(metric)
    if mode is None:
        return None
    votes = [vote for run in runs if (vote := _vote(run, metric, mode)) is not None]
    return mode if sum(votes) >= 0 else None


def request_for_mode(runs: Iterable[RunData], metric: str, interface: Interface) -> str:
    """Returns sentences on why a metric's direction is unknown, and on the option that gives it."""
    return f"{question(runs, metric)} Set {interface.spell('mode')} to 'min' or 'max'."


def question(runs: Iterable[RunData], metric: str) -> str:
    """Returns a sentence on why it is unclear whether a lower or a higher `metric` is better."""
    mode = names.direction(metric)
    for run in runs:
        if mode and _vote(run, metric, mode) == -1:
            values = _values(run, metric)
            return (
                f"The name {metric!r} suggests that {'lower' if mode == 'min' else 'higher'} is "
                f"better, but it went from {values[0]:.4g} to {values[-1]:.4g} during training."
            )
    return f"The name {metric!r} does not say whether lower or higher is better."


@per_run
def _vote(run: RunData, metric: str, mode: Mode) -> int | None:
    """Returns 1 if the metric moved as `mode` expects, -1 if it clearly did not, else None."""
    values = _values(run, metric)
    if len(values) < 2:
        return None
    costs = as_cost(values, mode)
    gained, lost = costs[0] - costs.min(), costs.max() - costs[0]
    if gained >= lost:
        return 1 if gained else None
    if names.parse(metric).doubtful:
        return -1
    # A loss does rise from the first epoch on when a model overfits, and an agent can collapse.
    if names.is_loss(metric) or names.is_reward(metric) or len(values) < _FEWEST:
        return None
    steady = (np.diff(costs) > 0).mean() >= _STEADY and gained <= lost / _LOST_OVER_GAINED
    far = costs[-1] - costs[0] >= np.abs(costs[[0, -1]]).max() / 2
    return -1 if steady and far and not _training_worsened(run) else None


def _values(run: RunData, metric: str) -> Floats:
    """Returns the metric's finite values, under the run's own spelling of the name."""
    values = run.metric(names.spelled_in(run.metric_names, metric) or metric).values
    return values[np.isfinite(values)]


def _training_worsened(run: RunData) -> bool:
    """Whether a training loss failed to fall, in which case any metric may get worse."""
    losses = [name for name in run.metric_names if names.is_overall_loss(name)]
    curves = [run.metric(name).values for name in losses if not names.is_held_out(name)]
    return any(len(values) > 1 and not values[-1] < values[0] for values in curves)
