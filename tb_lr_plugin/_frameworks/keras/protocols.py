"""The parts of Keras's objects that the adapter relies on, in Keras 3 and in tf_keras.

An optimizer has no protocol here, since its three kinds share almost nothing: `optimizers.Leaf` is
what the rest of the adapter sees of it.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

#: What a training step returns, and what Keras hands to a callback: the metrics by name.
Logs = Mapping[str, Any]


class Variable(Protocol):
    """A weight, a counter, a rate or a metric's sum."""

    name: str
    shape: Sequence[int]
    #: A string in Keras 3, and an object with a `name` in tf_keras.
    dtype: object
    #: The backend's own variable or array. Only Keras 3 wraps one.
    value: Any

    def numpy(self) -> np.ndarray:
        """Reads the variable's value from its device."""

    def assign(self, value: object) -> object:
        """Gives the variable a new value."""


class Metric(Protocol):
    """A metric of a model. Only a `Mean` has the sum and the count."""

    name: str
    total: Variable
    count: Variable


class Model(Protocol):
    """A compiled model."""

    optimizer: Any
    history: object
    #: The compiled training step, once `fit` has made it.
    train_function: Callable[..., Any] | None
    steps_per_execution: int
    #: The `tf.distribute` strategy in whose scope it was made. Only TensorFlow has one.
    distribute_strategy: Any
    metrics: Sequence[Metric]
    metrics_variables: list[Variable]
    trainable_weights: list[Variable]
    trainable_variables: list[Variable]
    non_trainable_variables: list[Variable]

    def train_on_batch(self, *batch: object, return_dict: bool) -> Logs:
        """Makes one training step on a batch, and returns its metrics."""


class FitCallback(Protocol):
    """A callback, once `fit` has told it of the model and of the training's length."""

    model: Model
    params: Mapping[str, Any] | None


class CallbackList(Protocol):
    """The object through which `fit` calls its callbacks."""

    callbacks: Sequence[FitCallback]


class PlateauCallback(Protocol):
    """A `ReduceLROnPlateau`."""

    best: float | None
    #: Tells whether its first argument is the better score. None before the first epoch's end.
    monitor_op: Callable[[float, float], object] | None


class Checkpointer(Protocol):
    """Orbax's writer inside an `OrbaxCheckpoint`."""

    #: The metadata of the newest checkpoint, with its `step`, or None.
    latest: Any

    def wait(self) -> None:
        """Waits until the save in the background is complete."""


class OrbaxCallback(Protocol):
    """An `OrbaxCheckpoint`."""

    directory: str
    save_weights_only: bool
    checkpointer: Checkpointer


class PyDataset(Protocol):
    """A `keras.utils.PyDataset`."""

    #: None if it is endless.
    num_batches: int | None

    def __getitem__(self, index: int) -> object: ...
