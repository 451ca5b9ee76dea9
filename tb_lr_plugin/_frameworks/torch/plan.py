"""Works out the rates that a torch scheduler is going to set, on a copy of it."""

from bisect import bisect_right
from collections.abc import Callable

import numpy as np
from torch.optim import lr_scheduler as stock

from tb_lr_plugin._analysis.series import Series, Steps
from tb_lr_plugin._format.records import Group
from tb_lr_plugin._frameworks import planning
from tb_lr_plugin._frameworks.torch import optimizers, private, schedulers
from tb_lr_plugin._frameworks.torch.protocols import TorchScheduler
from tb_lr_plugin._frameworks.torch.scheduler_copy import random_state_restored, scheduler_copy
from tb_lr_plugin._record.faults import raise_if_from_handler

#: How far a scheduler with no formula is stepped for a training's plan. Chosen by eye.
MAX_TICKS = 100_000

# These schedulers work from `last_epoch` alone.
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


def next_rates(scheduler: TorchScheduler, steps: int) -> dict[str, Series]:
    """Returns each group's rates at the next `steps` updates, numbered from 1.

    The scheduler is taken to be stepped after every update. The series end early where it refuses
    to go on, as OneCycleLR does. Raises ValueError if its rates cannot be told in advance.
    """
    scheduler = schedulers.unwrap(scheduler)
    if why := _why_unforeseeable(scheduler):
        raise ValueError(why)
    with random_state_restored():
        return _plan(scheduler, np.arange(1, steps + 1), np.arange(steps), bounded=False)


def previewed(scheduler: TorchScheduler, steps: int) -> list[tuple[Group, Series]]:
    """Returns each group with its coming rates, numbered on from where the scheduler stands."""
    scheduler = schedulers.unwrap(scheduler)
    optimizer, done = optimizers.unwrap(scheduler.optimizer), schedulers.position(scheduler) or 0
    kinds, found = (type(optimizer).__name__, type(scheduler).__name__), []
    for index, (name, rates) in enumerate(next_rates(scheduler, steps).items()):
        weights = optimizers.weight_count(optimizer.param_groups[index])
        group = Group(name, *kinds, schedulers.settings(scheduler, index), weights)
        found.append((group, Series(rates.steps + done, rates.values)))
    return found


def of_training(
    scheduler: TorchScheduler | None, steps: int, ticks: Callable[[Steps], Steps]
) -> dict[str, Series]:
    """Returns each group's planned rates for a training's next `steps` updates, at a bounded cost.

    A very long run's rates are thinned, or end early. `ticks` maps numbers of updates to how often
    the scheduler has been stepped after that many. The result is empty where there is no plan.
    Raises `planning.NotPureError` if the scheduler is not safe to step ahead.
    """
    if scheduler is None:
        return {}
    scheduler = schedulers.unwrap(scheduler)
    if _why_unforeseeable(scheduler):
        return {}
    planning.require_pure(scheduler)
    done = planning.spread(steps)
    planned = _plan(scheduler, done + 1, ticks(done), bounded=True)
    # A function that reads a variable that the training sets, not its argument, looks constant.
    flat = all(len(set(series.values)) < 2 for series in planned.values())
    return {} if flat and hasattr(scheduler, "lr_lambdas") else planned


def _why_unforeseeable(scheduler: TorchScheduler) -> str | None:
    """Returns a sentence on why a scheduler's future rates cannot be computed, or else None."""
    if schedulers.needs_argument(scheduler):
        return f"{type(scheduler).__name__} depends on a metric, so it has no plan."
    optimizer = optimizers.unwrap(scheduler.optimizer)
    rules = [optimizers.rule_for(group) for group in optimizer.param_groups]
    if any(rule.after is not optimizers.PLAIN.after for rule in rules):
        return f"{type(optimizer).__name__} adapts its own rate, so it has no plan."
    return None


def _plan(
    scheduler: TorchScheduler, steps: Steps, ticks: Steps, bounded: bool
) -> dict[str, Series]:
    """Returns each group's rates at `steps`, by when the scheduler was stepped `ticks` times.

    If `bounded`, a long plan jumps ahead by the scheduler's formula, or else ends at `MAX_TICKS`.
    """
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


def _has_formula(scheduler: TorchScheduler) -> bool:
    """Whether a scheduler can go straight to any position, without the steps in between."""
    if type(scheduler) is stock.SequentialLR:
        return all(map(_has_formula, private.children(scheduler)))
    return type(scheduler) in (*_POSITIONAL, *_CLOSED_FORM)


def _jump(scheduler: TorchScheduler, position: int) -> None:
    """Moves a scheduler that has a formula straight to `position`."""
    if (milestones := private.milestones(scheduler)) is not None:
        index = bisect_right(milestones, position)
        scheduler.last_epoch = position
        _jump(private.children(scheduler)[index], position - [0, *milestones][index])
    elif type(scheduler) in _POSITIONAL:
        scheduler.last_epoch = position - 1
        scheduler.step()
    else:
        scheduler.step(position)
