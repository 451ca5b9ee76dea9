"""A range test of a compiled model of Keras 3, on any backend."""

import copy
import functools
import itertools
import statistics
import sys
from collections.abc import Iterator
from typing import Any, cast

import keras
import numpy as np

from tb_lr_plugin._frameworks import rate_finder
from tb_lr_plugin._frameworks.keras import optimizers, private, workers
from tb_lr_plugin._frameworks.keras.backends import rate_of
from tb_lr_plugin._frameworks.keras.protocols import KerasOptimizer, Model, PyDataset, Variable
from tb_lr_plugin._frameworks.rate_finder import Ramp
from tb_lr_plugin._frameworks.snapshot import Snapshot
from tb_lr_plugin._frameworks.tensorflow import private as tensorflow_private

TAKES = "a Keras model"

#: The counts at which a schedule's peak is looked for. Chosen by eye, to cover any usual warm-up.
_PEAK_COUNTS = np.unique(np.geomspace(1, 1e6, 60).astype(int) - 1).tolist()
#: The batch size that `fit` takes if it is given none.
_DEFAULT_BATCH_SIZE = 32


def run(
    model: Model, data: object, ramp: Ramp, snapshot: Snapshot, *, batch_size: int | None = None
) -> None:
    """Runs a learning-rate range test: trains a Keras model at `ramp`'s rising rates.

    `snapshot` is told what to restore afterwards.
    """
    _check(model, data)
    if _is_tf_data(data):
        from tb_lr_plugin._frameworks.tensorflow.rate_finder import shuffled_apart

        data = shuffled_apart(data)
    if not all(layer.built for layer in private.all_layers(model)):
        _build(model, data, batch_size)
    _keep(snapshot, data)
    snapshot.keep(model)

    if not model.optimizer.built:
        for inner in _chosen_optimizers(model):
            snapshot.keep(inner)
        model.optimizer.build(model.trainable_variables)
    leaves = list(optimizers.leaves(model.optimizer))
    sizes = [leaf.weights(model) or 0 for leaf in leaves]
    ratios = rate_finder.ratios([_peak(leaf) for leaf in leaves], sizes) if leaves[1:] else [1.0]
    rates = [_settable_rate(leaf) for leaf in leaves]
    largest = leaves[sizes.index(max(sizes))]
    ramp.momentum = any(getattr(largest.optimizer, name, 0) for name in ("momentum", "beta_1"))
    model.steps_per_execution, model.train_function = 1, None

    batches = rate_finder.endless(functools.partial(_one_pass, data, batch_size))
    losses: list[float] = []
    while not ramp.done:
        for rate, ratio in zip(rates, ratios, strict=True):
            rate.assign(ramp.rate * ratio)
        count, loss = largest.count(), _step(model, next(batches))
        if largest.count() == count:
            ramp.add(loss, skipped=True)
            continue
        losses.append(loss)
        if len(losses) == largest.accumulation:
            ramp.add(statistics.fmean(losses))
            losses.clear()


def _check(model: Model, data: object) -> None:
    """Raises unless the model is compiled, has data, and has one optimizer on one device."""
    if getattr(model, "optimizer", None) is None:
        raise ValueError("Compile the model with an optimizer before its range test.")
    if data is None:
        raise TypeError("A Keras model needs data: a tuple (x, y), or a data set of batches.")
    own = {id(leaf.optimizer) for leaf in optimizers.leaves(model.optimizer)}
    held = [item for v in vars(model).values() for item in (v if isinstance(v, list) else [v])]
    others = (leaf for v in held if optimizers.is_optimizer(v) for leaf in optimizers.leaves(v))
    if any(id(leaf.optimizer) not in own for leaf in others):
        raise ValueError(rate_finder.SEVERAL_OPTIMIZERS.format("several optimizers"))
    if workers.hardware(model)[0] > 1 or workers.are_several(model):
        raise ValueError(rate_finder.SEVERAL_PROCESSES)


def _build(model: Model, data: object, batch_size: int | None) -> None:
    """Builds the model's weights from one batch's shapes, as `fit` would. They are not undone."""
    with Snapshot() as snapshot:
        _keep(snapshot, data)
        batch = next(rate_finder.endless(functools.partial(_one_pass, data, batch_size)))
    inputs = keras.tree.map_structure(
        lambda x: None if x is None else keras.KerasTensor(x.shape, x.dtype),
        keras.utils.unpack_x_y_sample_weight(batch)[0],
    )
    private.build_symbolically(model, inputs)


def _chosen_optimizers(model: Model) -> list[KerasOptimizer]:
    """Returns the optimizers that an unbuilt MultiOptimizer will choose for the weights."""
    outer = getattr(model.optimizer, "inner_optimizer", model.optimizer)
    if not optimizers.has_base(outer, "MultiOptimizer"):
        return []
    return list(map(private.optimizer_chooser(outer), model.trainable_variables))


def _step(model: Model, batch: object) -> float:
    """Trains the model on one batch, and returns the loss."""
    logs = model.train_on_batch(*keras.utils.unpack_x_y_sample_weight(batch), return_dict=True)
    if "loss" not in logs:
        raise ValueError(f"The model's train_step must report a 'loss', and has only {list(logs)}.")
    return rate_of(logs["loss"])


def _peak(leaf: optimizers.Leaf) -> float:
    """Returns a group's highest rate, since its schedule may be at 0 now for a warm-up."""
    if not optimizers.is_schedule(leaf.source):
        return rate_of(leaf.optimizer.learning_rate)
    schedule = copy.copy(leaf.source)
    return max(rate_of(schedule(leaf.as_count(count))) for count in _PEAK_COUNTS)


def _settable_rate(leaf: optimizers.Leaf) -> Variable:
    """Returns the optimizer's rate variable, after replacing any schedule by a new variable.

    On JAX it has to be one of the optimizer's own.
    """
    if not isinstance(leaf.source, keras.Variable):
        private.set_rate_source(leaf.optimizer, leaf.optimizer.add_variable((), dtype="float32"))
    return cast(Variable, leaf.source)


def _keep(snapshot: Snapshot, data: object) -> None:
    """Tells `snapshot` how to restore Keras's types, and saves random state and data order."""
    if "torch" in sys.modules:  # It may be the backend, or only load the data.
        from tb_lr_plugin._frameworks.torch.rate_finder import teach

        teach(snapshot)
    opened = (keras.Layer, keras.Optimizer, keras.Metric, keras.Loss, keras.random.SeedGenerator)
    snapshot.keepers.update(
        dict.fromkeys((*opened, private.tracker_type()), Snapshot.keep_attributes)
    )
    snapshot.keepers[private.variable_type()] = _keep_variable
    snapshot.keep(private.global_state())
    if keras.backend.backend() == "tensorflow":
        snapshot.keep(tensorflow_private.seed_generator())
    snapshot.keep_data(data)


def _keep_variable(snapshot: Snapshot, variable: Variable) -> None:
    """Has `snapshot` restore a Keras variable's current value on exit."""
    if keras.backend.backend() == "torch":
        snapshot.keep(variable.value)  # With its gradient.
    else:
        snapshot.keep_state(lambda: np.array(variable.numpy()), variable.assign)


def _one_pass(data: Any, batch_size: int | None) -> Iterator[object]:
    """Returns an iterator over one epoch of batches, from arrays or any data set of batches."""
    if isinstance(data, tuple | dict) or hasattr(data, "shape"):
        arrays = keras.utils.unpack_x_y_sample_weight(data)
        size = batch_size or _DEFAULT_BATCH_SIZE
        return private.numpy_batches(*arrays, batch_size=size, shuffle=True)
    if batch_size is not None:
        raise TypeError("batch_size is for a tuple of arrays (x, y). Other data comes in batches.")
    if isinstance(data, list) and all(hasattr(item, "shape") for item in data) and data:
        raise TypeError("Pass arrays as a tuple (x, y). A list is taken for batches, each a tuple.")
    if isinstance(data, keras.utils.PyDataset):
        return _items(data)
    # The data sets of TensorFlow and torch give tensors that another backend would not take.
    foreign = _is_tf_data(data) and keras.backend.backend() != "tensorflow"
    if foreign or hasattr(data, "collate_fn"):
        return private.numpy_batches(data)
    return (batch for batch in data)


def _is_tf_data(data: object) -> bool:
    """Returns whether the data is a `tf.data.Dataset`, without importing TensorFlow."""
    return "tensorflow" in sys.modules and isinstance(data, sys.modules["tensorflow"].data.Dataset)


def _items(data: PyDataset) -> Iterator[object]:
    """A PyDataset's batches. Its workers and `on_epoch_end` would change it, so are not used."""
    count = data.num_batches
    order = itertools.count() if count is None else np.random.permutation(count).tolist()
    return (data[index] for index in order)
