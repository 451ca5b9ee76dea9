"""The settings of a torch training that are recorded, from a list of known keys."""

import math
from collections.abc import Mapping
from typing import Any

from tb_lr_plugin._format.records import Setting
from tb_lr_plugin._frameworks.torch import optimizers

_LONGEST = 200


def of_optimizer(optimizer: Any) -> dict[str, object]:
    """An optimizer's settings. Its momentum is as it was given, since a scheduler may move that."""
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
    """Those of the settings that are a finite number or a short text."""
    return {
        name: value
        for name, value in found.items()
        if isinstance(value, int | float | str)
        if (len(value) <= _LONGEST if isinstance(value, str) else math.isfinite(value))
    }
