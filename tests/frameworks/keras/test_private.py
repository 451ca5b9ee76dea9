"""Each private name that we use of Keras is there, and means what we take it for."""

import inspect

import numpy as np

from tb_lr_plugin._frameworks.keras import private
from tests.frameworks.keras.toy import (
    FLAVOR,
    LEGACY,
    SGD,
    Counting,
    keras,
    keras3_only,
    oracle_model,
    tf_keras_only,
)


def test_an_optimizers_rate_and_averages():
    schedule = Counting()
    model = oracle_model(optimizer := SGD(schedule, use_ema=True))
    optimizer.build(model.trainable_weights)
    assert private.rate_source(optimizer) is schedule
    assert [average.shape for average in private.moving_averages(optimizer)] == [(64,)]
    assert callable(getattr(optimizer, private.TF_KERAS_RATE_HOOK if LEGACY else private.RATE_HOOK))
    if FLAVOR in ("tensorflow", "tf_keras"):
        assert private.strategy_of(optimizer).num_replicas_in_sync == 1
    if LEGACY:
        assert len(private.trained_among(optimizer, model.weights)) == 1
        assert private.trained_among(SGD(), model.weights) is None
    else:
        assert private.trained_variables(optimizer)[0] is model.trainable_weights[0]
        assert private.counter(optimizer) is optimizer.variables[0]
        private.set_rate_source(optimizer, Counting(5.0))
        assert float(optimizer.learning_rate) == 5


@tf_keras_only
def test_a_legacy_optimizers_settings():
    optimizer = keras.optimizers.legacy.SGD(0.5, decay=0.25, name="mine")
    found = private.legacy_rate_source, private.legacy_decay, private.legacy_name
    assert [get(optimizer) for get in found] == [0.5, 0.25, "mine"]
    assert float(getattr(optimizer, private.LEGACY_RATE_HOOK)("learning_rate")) == 0.5


@tf_keras_only
def test_what_tf_keras_asks_of_a_callback():
    private.TfKerasCallback.accept_tensors(ours := private.TfKerasCallback())
    names = [*vars(ours), *(name for name in vars(type(ours)) if name.startswith("_impl"))]
    assert len(names) == 4
    assert set(names) <= set(dir(keras.callbacks.Callback()))


@keras3_only
def test_a_multi_optimizers_map():
    mapping = keras.optimizers.OptimizerMap(SGD(), {"head": (head := SGD())})
    assert private.optimizer_chooser(keras.optimizers.MultiOptimizer(mapping)) is mapping
    assert private.patterns(mapping) == {"head": head}


def test_what_a_callback_can_find_of_its_fit():
    found = []

    def look(epoch, logs):
        callback_list, frame = private.find_fit(ours)
        found.extend([ours in callback_list.callbacks, frame.f_locals["self"] is model])
        found.append(private.FROM_FIT in inspect.getsource(frame.f_code))

    model, ours = oracle_model(SGD()), keras.callbacks.LambdaCallback(on_epoch_begin=look)
    model.fit(np.ones((1, 1)), np.ones((1, 1)), verbose=0, callbacks=[ours])
    assert found == [True] * 3
    assert private.find_fit(ours) == (None, None)


@keras3_only
def test_the_stock_callbacks():
    assert private.has_averages_in_model(keras.callbacks.SwapEMAWeights()) is False
    save = getattr(keras.callbacks.OrbaxCheckpoint, private.ORBAX_SAVE)
    assert list(inspect.signature(save).parameters)[1] == "step"


@keras3_only
def test_the_global_state():
    keras.utils.set_random_seed(11)
    assert private.global_seed() == 11
    assert 11 in private.global_state().values()


@keras3_only
def test_what_the_range_test_needs():
    model = keras.Sequential([inner := keras.layers.Dense(2)])
    private.build_symbolically(model, keras.KerasTensor((1, 3)))
    assert inner.kernel.shape == (3, 2)
    assert inner in private.all_layers(keras.Sequential([model]))
    assert isinstance(inner.kernel, private.variable_type())
    assert any(isinstance(value, private.tracker_type()) for value in vars(inner).values())
    assert len(list(private.numpy_batches(np.ones((4, 1)), batch_size=2))) == 2
