"""The settings of a `fit` that can be known. The rate is none of them: it has its curve."""

import sys

from tb_lr_plugin._format.records import Setting
from tb_lr_plugin._frameworks.keras import optimizers

_OF_AN_OPTIMIZER = (
    "weight_decay momentum nesterov beta_1 beta_2 rho epsilon amsgrad clipnorm clipvalue "
    "global_clipnorm gradient_accumulation_steps use_ema"
)
# The other callbacks' names for the same settings.
_RENAMED = {"beta_1": "beta1", "beta_2": "beta2", "global_clipnorm": "max_grad_norm"}


def of_fit(leaves: list[optimizers.Leaf], batch_size: int | None) -> dict[str, Setting]:
    """With several optimizers, the keys of each begin with its group's name."""
    found = {"batch_size": batch_size, "seed": _seed()}
    settings: dict[str, Setting] = {key: value for key, value in found.items() if value is not None}
    for leaf in leaves:
        prefix = f"{leaf.name}/" if len(leaves) > 1 else ""
        settings[f"{prefix}optimizer"] = type(leaf.optimizer).__name__
        for key in _OF_AN_OPTIMIZER.split():
            # A legacy optimizer would make a variable if it were asked for the attribute.
            value = vars(leaf.optimizer).get(key)
            if isinstance(value, int | float) and value is not False:
                settings[prefix + _RENAMED.get(key, key)] = value
    return settings


def _seed() -> int | None:
    """What `keras.utils.set_random_seed` was given. Only private modules can tell."""
    state = sys.modules.get("keras.src.backend.common.global_state")
    context = sys.modules.get("tensorflow.python.eager.context")
    seed = state.get_global_attribute("global_random_seed") if state else None
    seed = context.global_seed() if seed is None and context else seed
    return seed if isinstance(seed, int) else None
