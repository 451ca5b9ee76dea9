"""The rates that a torch scheduler is going to set. The user's objects are left as they are."""

from bisect import bisect_right
from collections.abc import Callable
from typing import Any

import numpy as np
from torch.optim import lr_scheduler as stock

from tb_lr_plugin._analysis.series import Series, Steps
from tb_lr_plugin._format.records import Group
from tb_lr_plugin._frameworks import planning
from tb_lr_plugin._frameworks.torch import optimizers, private, schedulers
from tb_lr_plugin._frameworks.torch.scheduler_copy import random_state_restored, scheduler_copy
from tb_lr_plugin._record.faults import raise_if_from_handler

#: How far a scheduler with no formula is stepped.
MAX_TICKS = 100_000

# These work from `last_epoch` alone.
_POSITIONAL = (stock.LambdaLR, stock.OneCycleLR, stock.CyclicLR)
# These build on the last rate, but use a formula when `step` is given the position.
_CLOSED_FORM = (
    stock.StepLR,
    stock.MultiStepLR,
    stock.ConstantLR,
    stock.LinearLR,
    stock.ExponentialLR,
    stock.PolynomialLR,
    stock.CosineAnnealingLR,
    stock.CosineAnnealingWarmRestarts,
)


class NoPlanError(ValueError):
    """A scheduler whose rates cannot be told in advance. The message says why."""


def next_rates(scheduler: Any, steps: int) -> dict[str, Series]:
    """Each group's rate at the next `steps` updates, from 1, if it is stepped after every one.

    The series end early where the scheduler refuses to go on, as OneCycleLR does.
    """
    scheduler = schedulers.unwrap(scheduler)
    if why := _why_unforeseeable(scheduler):
        raise NoPlanError(why)
    with random_state_restored():
        return _plan(scheduler, np.arange(1, steps + 1), np.arange(steps), bounded=False)


def previewed(scheduler: Any, steps: int) -> list[tuple[Group, Series]]:
    """Each group and its `next_rates`, numbered on from where the scheduler stands."""
    scheduler = schedulers.unwrap(scheduler)
    optimizer, done = optimizers.unwrap(scheduler.optimizer), schedulers.position(scheduler) or 0
    kinds, found = (type(optimizer).__name__, type(scheduler).__name__), []
    for index, (name, rates) in enumerate(next_rates(scheduler, steps).items()):
        weights = optimizers.weights(optimizer.param_groups[index])
        group = Group(name, *kinds, schedulers.settings(scheduler, index), weights)
        found.append((group, Series(rates.steps + done, rates.values)))
    return found


def of_training(scheduler: Any, steps: int, ticks: Callable[[Steps], Steps]) -> dict[str, Series]:
    """The rates of `next_rates` at a bounded cost: a very long run's are thinned, or end early.

    `ticks` maps numbers of updates to how often the scheduler has been stepped after that many.
    The result is empty where there is no plan. Raises `planning.NotPureError`.
    """
    scheduler = schedulers.unwrap(scheduler)
    if scheduler is None or steps < 1 or _why_unforeseeable(scheduler):
        return {}
    planning.require_pure(scheduler)
    done = planning.spread(steps)
    planned = _plan(scheduler, done + 1, ticks(done), bounded=True)
    # A function that reads a variable that the training sets, not its argument, looks constant.
    flat = all(len(set(series.values)) < 2 for series in planned.values())
    return {} if flat and hasattr(scheduler, "lr_lambdas") else planned


def _why_unforeseeable(scheduler: Any) -> str | None:
    if schedulers.needs_argument(scheduler):
        return f"{type(scheduler).__name__} depends on a metric, so it has no plan."
    optimizer = optimizers.unwrap(scheduler.optimizer)
    rules = [optimizers.rule_for(group) for group in optimizer.param_groups]
    if any(rule.after is not optimizers.PLAIN.after for rule in rules):
        return f"{type(optimizer).__name__} adapts its own rate, so it has no plan."
    return None


def _plan(scheduler: Any, steps: Steps, ticks: Steps, bounded: bool) -> dict[str, Series]:
    rows = []
    with scheduler_copy(scheduler) as copied:
        jumps = bounded and ticks[-1] > planning.MAX_POINTS and _has_formula(copied)
        done, origin = 0, getattr(copied, "last_epoch", 0)
        for tick in ticks.tolist():
            if bounded and not jumps and tick > MAX_TICKS:
                break
            try:
                if jumps and tick > done + 1:
                    _jump(copied, origin + tick)
                else:
                    for _ in range(tick - done):
                        copied.step()
            except ValueError as error:
                raise_if_from_handler(error)
                break
            done = tick
            rows.append([float(group["lr"]) for group in copied.optimizer.param_groups])

    names = optimizers.names(optimizers.unwrap(scheduler.optimizer))
    columns = np.array(rows, np.float64).reshape(len(rows), len(names)).T
    at = steps[: len(rows)].astype(np.int64)
    return {name: Series(at, rates.copy()) for name, rates in zip(names, columns, strict=True)}


def _has_formula(scheduler: Any) -> bool:
    if type(scheduler) is stock.SequentialLR:
        return all(map(_has_formula, private.children(scheduler)))
    return type(scheduler) in (*_POSITIONAL, *_CLOSED_FORM)


def _jump(scheduler: Any, position: int) -> None:
    if (milestones := private.milestones(scheduler)) is not None:
        index = bisect_right(milestones, position)
        scheduler.last_epoch = position
        _jump(private.children(scheduler)[index], position - [0, *milestones][index])
    elif type(scheduler) in _POSITIONAL:
        scheduler.last_epoch = position - 1
        scheduler.step()
    else:
        scheduler.step(position)
