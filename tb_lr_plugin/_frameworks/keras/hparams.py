"""The settings of a Keras training that can be known, other than the rate."""

from tb_lr_plugin._format.records import Setting
from tb_lr_plugin._frameworks.keras import optimizers, private
from tb_lr_plugin._frameworks.tensorflow import private as tensorflow_private

_OF_AN_OPTIMIZER = (
    "weight_decay momentum nesterov beta_1 beta_2 rho epsilon amsgrad clipnorm clipvalue "
    "global_clipnorm gradient_accumulation_steps use_ema"
)
# The other callbacks' names for the same settings.
_RENAMED = {"beta_1": "beta1", "beta_2": "beta2", "global_clipnorm": "max_grad_norm"}


def of_training(leaves: list[optimizers.Leaf], batch_size: int | None = None) -> dict[str, Setting]:
    """Returns the hyperparameters to log: batch size, seed and each optimizer's settings.

    With several optimizers, each one's settings are prefixed with its name.
    """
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
    """What `keras.utils.set_random_seed` was given."""
    seed = private.global_seed()
    seed = tensorflow_private.global_seed() if seed is None else seed
    return seed if isinstance(seed, int) else None
