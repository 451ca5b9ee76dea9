"""Describes a torch scheduler. Its private attributes are read here and nowhere else."""

import gc
import inspect
import json
from collections import Counter
from functools import partial
from typing import Any

from tb_lr_plugin._record.values import plain

# What changes as it runs, or is no setting.
_NOT_SETTINGS = frozenset(
    "optimizer last_epoch verbose base_lrs lr_lambdas best num_bad_epochs num_good_epochs "
    "cooldown_counter warmup_counter mode_worse T_cur T_i use_beta1".split()
)
_MAX_STATE = 4000


def unwrap(scheduler: Any) -> Any:
    """Accelerate wraps schedulers too."""
    return (
        scheduler if hasattr(scheduler, "optimizer") else getattr(scheduler, "scheduler", scheduler)
    )


def children(scheduler: Any) -> list[Any]:
    """Those of a SequentialLR or a ChainedScheduler, which have no public way to list them."""
    return list(getattr(scheduler, "_schedulers", ()))


def milestones(scheduler: Any) -> list[int] | None:
    """Where a SequentialLR hands over to its next child."""
    found = getattr(scheduler, "_milestones", None)
    return None if found is None else list(found)


def position(scheduler: Any) -> int | None:
    """How often it has been stepped, if it keeps count."""
    found = (getattr(part, "last_epoch", None) for part in (scheduler, *children(scheduler)))
    return next((max(count, 0) for count in found if isinstance(count, int)), None)


def find(optimizer: Any) -> Any:
    """The one scheduler of an optimizer, or None. An optimizer has no way to it but this key."""
    if not any("initial_lr" in group for group in optimizer.param_groups):
        return None
    holders = gc.get_referrers(optimizer)
    # A scheduler refers to it itself or through its __dict__, by the version of Python.
    if dicts := [holder for holder in holders if type(holder) is dict and "optimizer" in holder]:
        holders += gc.get_referrers(*dicts)
    found = {id(h): h for h in holders if any(b.__name__ == "LRScheduler" for b in type(h).__mro__)}
    parts = {id(child) for scheduler in found.values() for child in children(scheduler)}
    outermost = [scheduler for key, scheduler in found.items() if key not in parts]
    return outermost[0] if len(outermost) == 1 else None


def needs_argument(scheduler: Any) -> bool:
    """Whether `step` must be told something, as ReduceLROnPlateau's is told the metric."""
    try:
        inspect.signature(scheduler.step).bind()
    except TypeError:
        return True
    return False


def settings(scheduler: Any, index: int) -> dict[str, Any]:
    """Its arguments for the group at `index`, under their own names."""
    found = {
        name: sorted(value.elements()) if isinstance(value, Counter) else value
        for name, value in vars(scheduler).items()
        if not name.startswith("_") and name not in _NOT_SETTINGS
    }
    for rate in getattr(scheduler, "base_lrs", [])[index : index + 1]:
        found["base_lr"] = rate
    for function in getattr(scheduler, "lr_lambdas", [])[index : index + 1]:
        # The schedules of transformers are partial functions with their arguments as keywords.
        if isinstance(function, partial):
            found.update(function.keywords)
            function = function.func
        name = getattr(function, "__name__", type(function).__name__)
        found["lr_lambda"] = name.removeprefix("_get_").removesuffix("_lr_lambda")
    # OneCycleLR keeps `pct_start` only in this form.
    if phases := getattr(scheduler, "_schedule_phases", None):
        found["warmup_steps"] = round(phases[0]["end_step"]) + 1
        found["max_lr"] = scheduler.optimizer.param_groups[index].get("max_lr")
    if (handovers := milestones(scheduler)) is not None:
        found["milestones"] = handovers
    if parts := children(scheduler):
        found["schedulers"] = [{"schedule": type(p).__name__, **settings(p, index)} for p in parts]
    return dict(plain(found))


def small_state(scheduler: Any) -> dict[str, Any]:
    """Its state dict if JSON holds that exactly and briefly, else nothing."""
    # That setting of a plateau is infinite, which JSON lacks. A new scheduler has it already.
    state = {key: value for key, value in scheduler.state_dict().items() if key != "mode_worse"}
    try:
        text = json.dumps(state, allow_nan=False)
    except (TypeError, ValueError):
        return {}
    copied: dict[str, Any] = json.loads(text)
    return copied if len(text) <= _MAX_STATE and copied == state else {}
