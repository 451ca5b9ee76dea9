"""Keras on several devices and machines."""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Callable
from typing import TYPE_CHECKING

from tb_lr_plugin._frameworks.keras import backends, optimizers, private
from tb_lr_plugin._frameworks.keras.protocols import Model

if TYPE_CHECKING:
    import keras


def hardware(owner: keras.Model | keras.Optimizer) -> tuple[int, str]:
    """The number of replicas of a model or an optimizer, and the kind of their device."""
    backend = backends.name_of(owner)
    if backend == "tensorflow":
        devices = sys.modules["tensorflow"].config.list_logical_devices
        kind = next((kind for kind in ("TPU", "GPU") if devices(kind)), "CPU")
        if optimizers.is_optimizer(owner):
            strategy = private.strategy_of(getattr(owner, "inner_optimizer", owner))
        else:
            strategy = owner.distribute_strategy
        return strategy.num_replicas_in_sync if strategy else 1, kind
    if backend == "jax":
        jax = sys.modules["jax"]
        spread = sys.modules["keras"].distribution.distribution() is not None
        return jax.device_count() if spread else 1, jax.default_backend().upper()
    torch = sys.modules["torch"]
    joined = torch.distributed.is_available() and torch.distributed.is_initialized()
    device = next((weight.value.device.type for weight in owner.variables), "cpu")
    return torch.distributed.get_world_size() if joined else 1, device.upper()


def are_several(model: Model) -> bool:
    """Whether the model is trained by several TensorFlow workers."""
    strategy = getattr(model, "distribute_strategy", None)
    return strategy is not None and isinstance(
        strategy, sys.modules["tensorflow"].distribute.MultiWorkerMirroredStrategy
    )


def anyone_wants(model: Model, wanted: bool) -> bool:
    """Under MultiWorkerMirroredStrategy, whether the chief wants a save. Every worker must ask.

    Saving reads variables such as metrics through a collective, so all have to join in.
    """
    if not are_several(model):
        return wanted
    tf, strategy = sys.modules["tensorflow"], model.distribute_strategy
    votes = strategy.experimental_distribute_values_from_function(
        lambda _: tf.constant(float(wanted))
    )
    return bool(strategy.reduce("SUM", votes, axis=None) > 0)


def save_and_discard(write: Callable[[str], object]) -> None:
    """Joins in the chief's save, without keeping a file."""
    with tempfile.TemporaryDirectory() as folder:
        write(os.path.join(folder, "discarded"))
