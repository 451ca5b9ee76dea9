"""The adapters, which read each framework's rates and notice its saves.

This module finds the adapter for an object, and imports it only then.
"""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Mapping
from types import ModuleType
from typing import TYPE_CHECKING

from tb_lr_plugin._frameworks.classes import class_names, packages_and_classes

if TYPE_CHECKING:
    from tb_lr_plugin._frameworks.loop import Loop, Watcher

# (package of a base class, its name, the adapter). An adapter has `watch(watched, loop)`, and one
# for optimizers has `resolve(optimizer)` too.
_ADAPTERS = (
    ("keras", "BaseOptimizer", "keras.watcher"),
    ("tf_keras", "_BaseOptimizer", "keras.watcher"),
    ("tf_keras", "OptimizerV2", "keras.watcher"),
    ("tf_keras", "BaseLossScaleOptimizer", "keras.watcher"),
    ("torch", "Optimizer", "torch.watcher"),
    ("torch", "LRScheduler", "torch.scheduler_watcher"),
    ("accelerate", "AcceleratedScheduler", "torch.scheduler_watcher"),
    ("deepspeed", "DeepSpeedEngine", "torch.watcher"),
    ("deepspeed", "DeepSpeedOptimizer", "torch.watcher"),
    ("tensorflow", "CheckpointManager", "tensorflow.saves"),
    ("optax", "GradientTransformation", "jax.watcher"),
    ("optax", "MultiSteps", "jax.watcher"),
    ("flax", "Optimizer", "jax.nnx"),
    ("orbax", "CheckpointManager", "jax.saves"),
)


def watch(watched: object, loop: Loop) -> Watcher:
    """Starts recording an optimizer, a scheduler or a checkpoint manager, and returns its watcher.

    Raises TypeError, with advice, for any other object.
    """
    adapter = _adapter(watched)
    if adapter is None:
        raise TypeError(f"Cannot watch a {type(watched).__name__}. {_remedy(watched)}")
    watcher: Watcher = adapter.watch(watched, loop)
    return watcher


def resolve_learning_rates(optimizer: object, state: object = None) -> dict[str, float]:
    """Returns the rate that the optimizer's next update will apply, as a float for each group.

    It works whether the rate is a constant, a schedule or a callable, and changes nothing.
    An optax optimizer needs its `state` too; a state alone will do for an injected constant.
    """
    if _adapter(optimizer) is None and is_optax_state(optimizer):
        return dict(_optax().resolve(None, optimizer))
    resolve = getattr(_adapter(optimizer), "resolve", None)
    if resolve is None:
        raise TypeError(f"Expected an optimizer, but got a {type(optimizer).__name__}.")
    rates: dict[str, float] = resolve(optimizer) if state is None else resolve(optimizer, state)
    return rates


def is_optax_state(value: object) -> bool:
    """Whether a value may be an optax optimizer's state: a tuple, or a dict that holds one."""
    if "optax" not in sys.modules:
        return False
    if isinstance(value, Mapping):
        return any(map(is_optax_state, value.values()))
    return isinstance(value, tuple)


def step_optax(state: object, loop: Loop) -> None:
    """Hands the state after an optax update to the loop's watcher, which reads the rate from it."""
    _optax().step(state, loop)


@functools.cache
def _optax() -> ModuleType:
    """Returns the adapter for optax, and imports it the first time."""
    return importlib.import_module(f"{__name__}.jax.watcher")


def _adapter(watched: object) -> ModuleType | None:
    """Returns the adapter module that can watch an object, or None if there is none."""
    if isinstance(watched, Mapping) and watched and "optax" in sys.modules:
        return _optax() if all(_adapter(part) is _optax() for part in watched.values()) else None
    bases = packages_and_classes(watched)
    for package, name, adapter in _ADAPTERS:
        if (package, name) in bases:
            return importlib.import_module(f"{__name__}.{adapter}")
    # Other libraries' wrappers and schedulers have no common base, so what they hold tells.
    if _drives_a_torch_optimizer(watched):
        adapter = "watcher" if hasattr(watched, "param_groups") else "scheduler_watcher"
        return importlib.import_module(f"{__name__}.torch.{adapter}")
    return None


def _drives_a_torch_optimizer(watched: object) -> bool:
    """Whether an object holds a torch optimizer and can be stepped, as timm's schedulers can."""
    optimizer = getattr(sys.modules.get("torch.optim"), "Optimizer", ())
    held = getattr(watched, "__dict__", {}).values()
    steps = any(name.startswith("step") for name in dir(type(watched)))
    return steps and not _is_model(watched) and sum(isinstance(one, optimizer) for one in held) == 1


def _is_model(watched: object) -> bool:
    """Whether an object is a model or a layer, judged by the names of its classes."""
    return bool({"Module", "Layer"} & class_names(watched))


def _remedy(watched: object) -> str:
    """Returns a sentence on what the user should do about an object that cannot be watched."""
    if _is_model(watched):
        return "Pass the model's optimizer in its place."
    if "sched" in type(watched).__name__.lower() or callable(watched):
        return "Leave the scheduler out: watching its optimizer records every rate."
    return (
        "Leave it out: only an optimizer, its scheduler and a checkpoint manager are watched. For "
        "an optimizer of another kind, pass each update's rate to `step(lr=...)`."
    )
