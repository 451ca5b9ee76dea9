"""Evaluates a schedule of any framework, with no optimizer's update and no training."""

import contextlib
import copy
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from tb_lr_plugin._analysis.series import Floats, Series
from tb_lr_plugin._format.records import Group
from tb_lr_plugin._frameworks.classes import class_names
from tb_lr_plugin._record.rates import DEFAULT_GROUP
from tb_lr_plugin._record.values import number

Planned = list[tuple[Group, Series]]


def planned(schedule: Any, steps: int) -> Planned:
    """Returns each parameter group with the rates of the schedule's next `steps` updates."""
    kind = type(schedule).__name__
    bases = class_names(schedule)
    maker = getattr(getattr(schedule, "update", None), "__qualname__", "")
    if "ReduceLROnPlateau" in bases or maker.startswith("reduce_on_plateau"):
        raise ValueError("A plateau schedule depends on the metric, so it has no plan.")
    if bases & {"LRScheduler", "AcceleratedScheduler"}:
        from tb_lr_plugin._frameworks.torch import plan

        return plan.previewed(schedule, steps)
    if not callable(schedule) or isinstance(schedule, type):
        raise TypeError(
            "schedule must be a Keras or optax schedule, a torch scheduler, or a function from the "
            f"step to the rate, not a {kind}."
        )
    group, rates = (_of_keras if "LearningRateSchedule" in bases else _of_function)(schedule, steps)
    return [(group, Series(np.arange(1, steps + 1), rates))]


def _of_keras(schedule: Any, steps: int) -> tuple[Group, Floats]:
    """Returns the group and the first `steps` rates of a Keras schedule."""
    from tb_lr_plugin._frameworks.keras import optimizers, plan

    group = Group(DEFAULT_GROUP, None, *optimizers.describe_source(schedule))
    return group, plan.of_schedule(schedule, np.arange(steps))


def _of_function(schedule: Callable[[int], Any], steps: int) -> tuple[Group, Floats]:
    """Returns the group and the first `steps` rates of an optax schedule or a plain function."""
    if str(getattr(schedule, "__module__", "")).startswith("optax."):
        from tb_lr_plugin._frameworks.jax import introspection, schedules

        group = Group(DEFAULT_GROUP, None, *introspection.describe(schedule))
        return group, schedules.evaluate(schedule, np.arange(steps))

    group = Group(DEFAULT_GROUP, None, getattr(schedule, "__name__", type(schedule).__name__))
    if not inspect.isroutine(schedule):  # An object may count its calls.
        with contextlib.suppress(Exception):
            schedule = copy.copy(schedule)
            schedule = copy.deepcopy(schedule)
    rates = np.empty(steps)
    for count in range(steps):
        rate = schedule(count)
        try:
            rates[count] = number(rate)
        except (TypeError, ValueError, RuntimeError):
            raise TypeError(f"schedule({count}) gave {rate!r}, which is not one number.") from None
    return group, rates
