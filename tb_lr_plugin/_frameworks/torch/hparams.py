"""Picks the settings of a torch training that are recorded, by a list of known keys."""

import math
from collections.abc import Mapping

from tb_lr_plugin._format.records import Setting
from tb_lr_plugin._frameworks.torch import optimizers
from tb_lr_plugin._frameworks.torch.protocols import TorchOptimizer

#: A longer text is no setting that runs are compared by. Chosen by eye.
_LONGEST_TEXT = 200


def of_optimizer(optimizer: TorchOptimizer) -> dict[str, object]:
    """Returns the settings of an optimizer that are recorded.

    The momentum is the one that the optimizer was built with, since a scheduler may move it.
    """
    optimizer = optimizers.unwrap(optimizer)
    given = getattr(optimizer, "defaults", {})
    # Biases and norms are often in a group with no decay.
    decays = [group.get("weight_decay") for group in optimizer.param_groups]
    return {
        "optimizer": type(optimizer).__name__,
        "weight_decay": max((d for d in decays if isinstance(d, int | float)), default=None),
        "momentum": given.get("momentum"),
        "epsilon": given.get("eps"),
        **dict(zip(("beta1", "beta2"), given.get("betas") or (), strict=False)),
    }


def plain(found: Mapping[str, object]) -> dict[str, Setting]:
    """Returns those of the settings in `found` that are a finite number or a short text."""
    return {
        name: value
        for name, value in found.items()
        if isinstance(value, int | float | str)
        if (len(value) <= _LONGEST_TEXT if isinstance(value, str) else math.isfinite(value))
    }
