"""Describes a torch optimizer's scheduler, be it one of torch's or of another library."""

import gc
import inspect
import json
from collections import Counter
from functools import partial
from typing import Any, cast

from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from tb_lr_plugin._frameworks.torch import optimizers, private
from tb_lr_plugin._frameworks.torch.protocols import TorchOptimizer, TorchScheduler
from tb_lr_plugin._record import faults
from tb_lr_plugin._record.values import plain

# A scheduler's attributes that change as it runs, or are no setting.
_NOT_SETTINGS = frozenset(
    "optimizer last_epoch verbose base_lrs lr_lambdas best num_bad_epochs num_good_epochs "
    "cooldown_counter warmup_counter mode_worse T_cur T_i use_beta1 metric "
    "param_group_field".split()
)
#: A state that is longer than this as JSON is not logged. Chosen by eye.
_MAX_STATE_LENGTH = 4000


def unwrap(scheduler: TorchScheduler) -> TorchScheduler:
    """Returns the scheduler inside Accelerate's wrapper, or else the scheduler itself."""
    if hasattr(scheduler, "optimizer"):
        return scheduler
    return getattr(scheduler, "scheduler", scheduler)


def optimizer_of(scheduler: object) -> TorchOptimizer | None:
    """Returns the optimizer whose rate a scheduler sets, under whichever name it holds that."""
    if hasattr(scheduler, "optimizer"):
        return cast(TorchOptimizer, scheduler.optimizer)
    held = getattr(scheduler, "__dict__", {}).values()
    return next((one for one in held if isinstance(one, Optimizer)), None)


def position(scheduler: object) -> int | None:
    """Returns how often a scheduler has been stepped, or None if it keeps no count."""
    count = getattr(scheduler, "last_epoch", None)
    if isinstance(count, int):
        return count if count > 0 else 0
    return next((n for n in map(position, private.children(scheduler)) if n is not None), None)


def last_rate(scheduler: object) -> float | None:
    """Returns the rate that a scheduler last gave the first group, or None if it does not say."""
    return optimizers.on_host(next(iter(private.last_rates(scheduler)), None))


def is_detached(scheduler: object, optimizer: TorchOptimizer) -> bool:
    """Whether a scheduler sets the rates of some other optimizer, and not those of `optimizer`."""
    own = optimizer_of(scheduler)
    if own is None or not hasattr(own, "param_groups"):
        return False
    return not optimizers.share_groups(own, optimizer)


def find(optimizer: TorchOptimizer) -> list[TorchScheduler]:
    """Returns an optimizer's outermost schedulers or, if it has none, those of its twins.

    A twin is another optimizer of the same model. An optimizer does not know its schedulers, so
    this searches all objects but those of `gc.freeze`, which is slow.
    """
    kinds: list[type] = [LRScheduler, ReduceLROnPlateau]
    for kind in kinds:
        kinds += kind.__subclasses__()
    # An instance refers to its class.
    every = [found for found in gc.get_referrers(*kinds) if type(found) in kinds]
    parts = {id(child) for scheduler in every for child in private.children(scheduler)}
    driven = [
        (scheduler, optimizers.layers(scheduler.optimizer)[-1])
        for scheduler in every
        if id(scheduler) not in parts
        if isinstance(getattr(scheduler, "optimizer", None), Optimizer)
    ]
    own = [scheduler for scheduler, other in driven if other is optimizer]
    if own or "initial_lr" not in optimizer.param_groups[0]:
        return own
    return [scheduler for scheduler, other in driven if optimizers.are_twins(optimizer, other)]


def needs_argument(scheduler: TorchScheduler) -> bool:
    """Whether a scheduler's `step` needs an argument, as ReduceLROnPlateau's needs the metric."""
    try:
        inspect.signature(scheduler.step).bind()
    except TypeError as error:
        faults.raise_if_from_handler(error)
        return True
    return False


def settings(scheduler: TorchScheduler, index: int) -> dict[str, Any]:
    """Returns a scheduler's arguments for the group at `index`, as plain data under their names."""
    found = {
        name: sorted(value.elements()) if isinstance(value, Counter) else value
        for name, value in vars(scheduler).items()
        if not name.startswith("_") and name not in _NOT_SETTINGS
    }
    base_rates = getattr(scheduler, "base_lrs", [])
    if "base_values" in found:  # In timm's schedulers, `warmup_steps` are steps in the rate.
        base_rates = found.pop("base_values")
        found.pop("warmup_steps", None)
    for rate in base_rates[index : index + 1]:
        found["base_lr"] = rate
    for function in getattr(scheduler, "lr_lambdas", [])[index : index + 1]:
        # The schedules of transformers are partial functions with their arguments as keywords.
        if isinstance(function, partial):
            found.update(function.keywords)
            function = function.func
        name = getattr(function, "__name__", type(function).__name__)
        found["lr_lambda"] = name.removeprefix("_get_").removesuffix("_lr_lambda")
    if (warmup := private.one_cycle_warmup(scheduler)) is not None:
        found["warmup_steps"] = warmup
        found["max_lr"] = scheduler.optimizer.param_groups[index].get("max_lr")
    if (handovers := private.milestones(scheduler)) is not None:
        found["milestones"] = handovers
    if parts := private.children(scheduler):
        found["schedulers"] = [{"schedule": type(p).__name__, **settings(p, index)} for p in parts]
    return dict(plain(found))


def small_state(scheduler: LRScheduler) -> dict[str, Any]:
    """Returns a scheduler's state dict if JSON holds it exactly and briefly, and else {}."""
    # Only torch's own method is known to change nothing.
    if not getattr(getattr(scheduler, "state_dict", None), "__module__", "").startswith("torch."):
        return {}
    # A plateau's `mode_worse` is infinite, which JSON lacks. A new scheduler has it already.
    state = {key: value for key, value in scheduler.state_dict().items() if key != "mode_worse"}
    try:
        text = json.dumps(state, allow_nan=False)
    except (TypeError, ValueError) as error:
        faults.raise_if_from_handler(error)
        return {}
    copied: dict[str, Any] = json.loads(text)
    return copied if len(text) <= _MAX_STATE_LENGTH and copied == state else {}
