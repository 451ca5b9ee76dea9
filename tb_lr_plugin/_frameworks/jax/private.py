"""All that we use of JAX, optax and Orbax beyond their public API. It imports none of them.

`tests/frameworks/jax/test_private.py` holds each name to the installed source.
"""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from orbax.checkpoint import CheckpointManager

#: optax keeps a rate, and the parts of a chain, nowhere but in the closure of an `update`. By the
#: function that made a transformation: its kind, and optax's name for each variable that we need.
CLOSURES: dict[str, tuple[str, dict[str, str]]] = {
    "chain": ("chain", {"parts": "update_fns"}),
    "named_chain": ("chain", {"parts": "transforms"}),
    "partition": ("partition", {"parts": "transforms"}),
    "multi_transform": ("partition", {"parts": "transforms"}),
    "masked": ("masked", {"inner": "inner"}),
    "apply_if_finite": ("if_finite", {"inner": "inner"}),
    "scale": ("scale", {"factor": "step_size"}),
    "scale_by_schedule": ("schedule", {"schedule": "step_size_fn"}),
    "with_extra_args_support": ("wrapper", {"inner": "tx"}),
    "scale_by_optimistic_gradient": ("neutral", {"alpha": "alpha"}),
    "set_to_zero": ("frozen", {}),
    "reduce_on_plateau": ("plateau", {}),
    "normalize_by_update_norm": ("other", {}),
    "inject_hyperparams": (
        "inject",
        {"factory": "inner_factory", "static": "other_hps", "schedules": "sched_hps"},
    ),
}

#: By the function that made a transformation: the callbacks' name for each setting in its closure.
SETTINGS = {
    "scale_by_adam": {"b1": "beta1", "b2": "beta2", "eps": "epsilon"},
    "scale_by_lion": {"b1": "beta1", "b2": "beta2"},
    "add_decayed_weights": {"weight_decay": "weight_decay"},
    "trace": {"decay": "momentum"},
    "clip_by_global_norm": {"max_norm": "max_grad_norm"},
}
#: The same for the arguments that `inject_hyperparams` keeps in the state.
INJECTED_SETTINGS = {
    "momentum": "momentum",
    "weight_decay": "weight_decay",
    **SETTINGS["scale_by_adam"],
}

#: The method of an Orbax manager that chooses what to rotate away. It runs inside `save`, when the
#: previous save is complete and nothing has been deleted yet.
CHOOSE_ROTATION = "_get_old_steps_to_remove"


def max_to_keep(manager: CheckpointManager) -> int | None:
    """The `max_to_keep` among an Orbax manager's options."""
    limit: int | None = manager._options.max_to_keep
    return limit


def step_folder(manager: CheckpointManager, step: int) -> str:
    """The folder into which an Orbax manager saves a step."""
    return str(manager._get_write_step_directory(step, manager.directory))


def coordination_client() -> Any:
    """Returns the client of the job's key-value store. None until `jax.distributed.initialize`."""
    distributed = sys.modules.get("jax._src.distributed")
    return distributed and distributed.global_state.client


def process_index() -> int:
    """Returns this process's index in the job, or 0 if JAX is not imported.

    `jax.process_index()` would start a backend, and take its memory, in a process that has only
    imported JAX. It also takes a lock, which the code that a signal handler interrupted may hold.
    """
    bridge = sys.modules.get("jax._src.xla_bridge")
    if bridge and (backend := bridge._default_backend) is not None:
        return int(backend.process_index())
    distributed = sys.modules.get("jax._src.distributed")
    return int(distributed.global_state.process_id or 0) if distributed else 0
