"""The parts of Keras's objects that the adapter relies on, in Keras 3 and in tf_keras.

A tensor's class depends on the backend, so it is an `object`, which `backends.rate_of` can read.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

import numpy as np

#: What a training step returns, and what Keras hands to a callback: the metrics by name.
Logs = Mapping[str, object]


class Variable(Protocol):
    """A weight, a counter, a rate or a metric's sum."""

    name: str
    shape: Sequence[int]
    #: A string in Keras 3, and an object with a `name` in tf_keras.
    dtype: object
    #: The backend's own variable or array. Only Keras 3 wraps one.
    value: object

    def numpy(self) -> np.ndarray:
        """Reads the variable's value from its device."""

    def assign(self, value: object) -> object:
        """Gives the variable a new value."""


class KerasSchedule(Protocol):
    """A `LearningRateSchedule`."""

    def __call__(self, step: object, /) -> object: ...

    def get_config(self) -> Mapping[str, object]:
        """Returns the schedule's settings. One of the user's may raise instead."""


class KerasOptimizer(Protocol):
    """An optimizer of any of the three kinds. `optimizers.Leaf` hides how they differ."""

    name: str | None
    built: bool
    iterations: Variable
    #: Reading it calls a schedule.
    learning_rate: object
    #: Only a `MultiOptimizer` has these.
    optimizers: Sequence["KerasOptimizer"]
    #: Only a `ScheduleFreeAdamW` has it.
    warmup_steps: int
    #: Only an `Adafactor` has it.
    relative_step: bool

    def build(self, variables: Sequence[Variable]) -> None:
        """Makes the optimizer's own variables for these weights."""

    def add_variable(self, shape: Sequence[int], *, dtype: str) -> Variable:
        """Gives the optimizer another variable of its own."""


class Strategy(Protocol):
    """A `tf.distribute.Strategy`."""

    num_replicas_in_sync: int

    def experimental_distribute_values_from_function(
        self, make: Callable[[object], object], /
    ) -> object:
        """Returns a value for each replica, made by calling `make` there."""

    def reduce(self, operation: str, values: object, /, *, axis: None) -> float:
        """Combines the replicas' values. Every worker must call it."""


class Metric(Protocol):
    """A metric of a model. Only a `Mean` has the sum and the count."""

    name: str
    total: Variable
    count: Variable


class Model(Protocol):
    """A compiled model."""

    optimizer: KerasOptimizer
    history: object
    #: The compiled training step, once `fit` has made it.
    train_function: Callable[..., object] | None
    steps_per_execution: int
    #: The `tf.distribute` strategy in whose scope it was made. Only TensorFlow has one.
    distribute_strategy: Strategy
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
    params: Mapping[str, int | None] | None


class CallbackList(Protocol):
    """The object through which `fit` calls its callbacks."""

    callbacks: Sequence[FitCallback]


class PlateauCallback(Protocol):
    """A `ReduceLROnPlateau`."""

    best: float | None
    #: Tells whether its first argument is the better score. None before the first epoch's end.
    monitor_op: Callable[[float, float], object] | None


class OrbaxMetadata(Protocol):
    """What Orbax knows of one checkpoint."""

    step: int


class Checkpointer(Protocol):
    """Orbax's writer inside an `OrbaxCheckpoint`."""

    latest: OrbaxMetadata | None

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
