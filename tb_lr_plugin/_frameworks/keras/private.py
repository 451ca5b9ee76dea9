"""All that we use of Keras 3 and tf_keras beyond their public API.

`tests/frameworks/keras/test_private.py` holds each name to the installed source.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from types import FrameType
from typing import TYPE_CHECKING

from tb_lr_plugin._frameworks.keras.protocols import (
    CallbackList,
    KerasOptimizer,
    Model,
    Strategy,
    Variable,
)

if TYPE_CHECKING:
    import keras
    import tf_keras
    from tf_keras.optimizers import legacy

# Optimizers

#: The methods that work out the rate for each update, and do nothing else: in Keras 3, in tf_keras,
#: and in `tf_keras.optimizers.legacy`, where the argument says which setting is wanted.
RATE_HOOK = "_get_current_learning_rate"
TF_KERAS_RATE_HOOK = "_compute_current_learning_rate"
LEGACY_RATE_HOOK = "_get_hyper"


def counter(optimizer: keras.Optimizer) -> Variable:
    """The variable that a schedule of Keras 3 gets. It counts micro-steps; `iterations` doesn't."""
    variable: Variable = optimizer._iterations
    return variable


def rate_source(optimizer: keras.Optimizer) -> object:
    """The variable, schedule or callable that gives the rate. `learning_rate` would call it."""
    return optimizer._learning_rate


def set_rate_source(optimizer: keras.Optimizer, source: object) -> None:
    """Sets what gives the rate. Unlike an assignment to `learning_rate`, it replaces a schedule."""
    optimizer._learning_rate = source


def legacy_rate_source(optimizer: legacy.Optimizer) -> object:
    """As `rate_source`, for a legacy optimizer. It is a number until the first update."""
    return optimizer._hyper["learning_rate"]


def legacy_decay(optimizer: legacy.Optimizer) -> float:
    """The `decay=` argument of a legacy optimizer."""
    return float(optimizer._initial_decay)


def legacy_name(optimizer: legacy.Optimizer) -> str:
    """The `name=` argument of a legacy optimizer."""
    return str(optimizer._name)


def trained_variables(optimizer: keras.Optimizer) -> list[Variable]:
    """The weights that an optimizer of Keras 3 was built for."""
    return list(optimizer._trainable_variables)


def trained_among(
    optimizer: tf_keras.optimizers.Optimizer, weights: list[Variable]
) -> list[Variable] | None:
    """The weights that a new optimizer of tf_keras trains, or None until it is built."""
    if not getattr(optimizer, "_index_dict", None):
        return None
    return [weight for weight in weights if optimizer._var_key(weight) in optimizer._index_dict]


def moving_averages(optimizer: keras.Optimizer) -> list[Variable | None]:
    """With `use_ema`, the average of each of the `trained_variables`, or None for one without."""
    return list(optimizer._model_variables_moving_average)


def optimizer_chooser(
    multi_optimizer: keras.optimizers.MultiOptimizer,
) -> Callable[[Variable], KerasOptimizer]:
    """The function or `OptimizerMap` by which a MultiOptimizer finds a weight's optimizer."""
    chooser: Callable[[Variable], KerasOptimizer] = multi_optimizer._optimizer_map
    return chooser


def patterns(optimizer_map: keras.optimizers.OptimizerMap) -> Mapping[str, KerasOptimizer]:
    """The optimizers of an `OptimizerMap`, by the pattern of their weights' paths."""
    return dict(optimizer_map._optimizer_map)


def strategy_of(optimizer: keras.Optimizer) -> Strategy | None:
    """The `tf.distribute` strategy in whose scope an optimizer was made, or None."""
    strategy: Strategy | None = optimizer._distribution_strategy
    return strategy


# Training

#: The method in which `OrbaxCheckpoint` starts a save.
ORBAX_SAVE = "_save_checkpoint"
#: The argument of `evaluate` that only the validation of `fit` passes.
FROM_FIT = "_use_cached_eval_dataset"


class TfKerasCallback:
    """What tf_keras asks of a callback, which one that extends Keras 3 would lack."""

    def accept_tensors(self) -> None:
        """Keeps tf_keras from converting the logs of every batch to NumPy for this callback."""
        self._supports_tf_logs = True

    def _implements_train_batch_hooks(self) -> bool:
        """Tells tf_keras to call this callback around each training batch."""
        return True

    def _implements_test_batch_hooks(self) -> bool:
        """Tells tf_keras not to call this callback around validation batches."""
        return False

    def _implements_predict_batch_hooks(self) -> bool:
        """Tells tf_keras not to call this callback around prediction batches."""
        return False


def find_fit(callback: object) -> tuple[CallbackList | None, FrameType | None]:
    """The CallbackList that is calling `callback` now, and the frame of Keras's own `fit`.

    Keras gives a callback no way to either. Each is None where a loop of the user's stands in.
    """
    callback_list, frame = None, inspect.currentframe()
    while frame := frame and frame.f_back:
        if not str(frame.f_globals.get("__name__")).startswith(("keras.", "tf_keras.")):
            continue
        if frame.f_code.co_name == "fit":
            return callback_list, frame
        owner = frame.f_locals.get("self")
        members = vars(owner).get("callbacks", ()) if hasattr(owner, "__dict__") else ()
        if callback_list is None and any(member is callback for member in members):
            callback_list = owner
    return callback_list, None


def has_averages_in_model(swapper: keras.callbacks.SwapEMAWeights) -> bool:
    """Whether `SwapEMAWeights` has swapped the averaged weights into the model."""
    return bool(swapper._ema_weights_in_model)


def attach_state(model: Model) -> None:
    """On JAX, puts the values that travel with the training step back into the variables."""
    if sync := getattr(model, "state_sync", None) or getattr(model, "jax_state_sync", None):
        sync()


def global_seed() -> int | None:
    """What `keras.utils.set_random_seed` was given, in Keras 3."""
    state = sys.modules.get("keras.src.backend.common.global_state")
    seed: int | None = state.get_global_attribute("global_random_seed") if state else None
    return seed


# The range test, which is for Keras 3 alone


def all_layers(model: keras.Model) -> list[keras.Layer]:
    """A model and its layers at every depth."""
    return list(model._flatten_layers())


def build_symbolically(model: Model, inputs: object) -> None:
    """Makes a model's weights as `fit` does, without running it on data."""
    sys.modules["keras.src.backend"].compute_output_spec(model, inputs)


def numpy_batches(*data: object, **options: object) -> Iterator[object]:
    """One pass over any data that `fit` takes."""
    adapter = sys.modules["keras.src.trainers.data_adapters"].get_data_adapter(*data, **options)
    batches: Iterator[object] = iter(adapter.get_numpy_iterator())
    return batches


def global_state() -> dict[str, object]:
    """This thread's global state of Keras. It has the global seed generator."""
    tracker: object = sys.modules["keras.src.backend.common.global_state"].GLOBAL_STATE_TRACKER
    return vars(tracker)


def tracker_type() -> type:
    """The class that lists a layer's or an optimizer's variables."""
    kind: type = sys.modules["keras.src.utils.tracking"].Tracker
    return kind


def variable_type() -> type:
    """The class of the backend's variables. `keras.Variable` only extends it."""
    kind: type = sys.modules["keras.src.backend"].Variable
    return kind
