"""Per framework: read the rates and notice the saves. An adapter is imported only when needed."""

from __future__ import annotations

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tb_lr_plugin._frameworks.loop import Loop, Watcher

# (package of a base class, its name, the adapter). An adapter has `watch(watched, loop)`, and one
# for optimizers has `resolve(optimizer)` too.
_ADAPTERS = (
    ("keras", "BaseOptimizer", "keras.watcher"),
    ("tensorflow", "CheckpointManager", "tensorflow.manager"),
)


def watch(watched: object, loop: Loop) -> Watcher:
    adapter = _adapter(watched)
    if adapter is None:
        raise TypeError(
            f"Cannot watch a {type(watched).__name__}. Pass an optimizer or a checkpoint manager; "
            "for others, use `step(lr=...)` and `log_checkpoint(path)`."
        )
    watcher: Watcher = adapter.watch(watched, loop)
    return watcher


def resolve_learning_rates(optimizer: object) -> dict[str, float]:
    """Returns the rate that the optimizer's next update will apply, as a float for each group.

    It works whether the rate is a constant, a schedule or a callable, and changes nothing.
    """
    resolve = getattr(_adapter(optimizer), "resolve", None)
    if resolve is None:
        raise TypeError(f"Expected an optimizer, but got a {type(optimizer).__name__}.")
    rates: dict[str, float] = resolve(optimizer)
    return rates


def _adapter(watched: object) -> ModuleType | None:
    bases = {(base.__module__.partition(".")[0], base.__name__) for base in type(watched).__mro__}
    for package, name, adapter in _ADAPTERS:
        if (package, name) in bases:
            return importlib.import_module(f"{__name__}.{adapter}")
    return None
