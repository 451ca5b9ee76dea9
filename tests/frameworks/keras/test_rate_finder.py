import numpy as np
import pytest

from tb_lr_plugin import Recorder, find_learning_rate, load
from tests.frameworks.keras.toy import SGD, keras, keras3_only, schedules, tf_keras_only

SHORT = {"steps": 20, "start": 1e-3, "end": 1.0}
X = np.random.default_rng(0).normal(size=(96, 4)).astype("float32")
Y = X.sum(1, keepdims=True)
ONES = np.ones((4, 1), "float32"), np.ones((4, 1), "float32")


def job(built):
    keras.utils.set_random_seed(0)
    layers = keras.layers
    body = [layers.Dense(16), layers.BatchNormalization(), layers.Dropout(0.1), layers.Dense(1)]
    model = keras.Sequential([keras.Input((4,))] * built + body)
    optimizer = keras.optimizers.Adam(schedules.CosineDecay(0.01, 20))
    model.compile(optimizer, "mse", metrics=["mae"], steps_per_execution=1 + built)
    return model


def trained(model):
    model.fit(X, Y, batch_size=16, epochs=2, verbose=0)
    return values(model)


def values(model):
    return [variable.numpy().tolist() for variable in model.variables + model.optimizer.variables]


def line(optimizer):
    """The loss is the sum of the weights, so under SGD each falls by exactly its rate."""
    inputs = keras.Input((1,))
    parts = [
        keras.layers.Dense(size, use_bias=False, kernel_initializer="zeros", name=name)(inputs)
        for name, size in (("head", 1), ("body", 2))
    ]
    model = keras.Model(inputs, keras.layers.Concatenate()(parts))
    model.compile(optimizer, lambda _, output: keras.ops.sum(output, axis=-1))
    return model


def assert_falls_by(found, factor):
    assert len(found.rates) == 20
    np.testing.assert_allclose(-np.diff(found.losses), factor * found.rates[:-1], rtol=1e-3)


@keras3_only
@pytest.mark.parametrize("built", [True, False])
def test_training_afterwards_is_identical(built):
    model = job(built)
    assert find_learning_rate(model, (X, Y), batch_size=16).suggestion
    assert not model.optimizer.built
    assert trained(model) == trained(job(built))


@keras3_only
def test_a_trained_model_is_restored_after_ctrl_c():
    class Interrupted:
        def __iter__(self):
            yield from [ONES] * 5
            raise KeyboardInterrupt

    model = line(SGD(0.1, momentum=0.9))
    model.train_on_batch(*ONES)
    before, compiled = values(model), model.train_function
    with pytest.raises(KeyboardInterrupt):
        find_learning_rate(model, Interrupted(), start=0.01)
    assert values(model) == before
    assert model.train_function is compiled


@keras3_only
def test_a_shuffled_data_set_keeps_its_order():
    import tensorflow as tf

    def order(interlude):
        data = tf.data.Dataset.from_tensor_slices((X[:, :1], Y)).shuffle(96, seed=1).batch(16)
        interlude(data)
        return [x.numpy().tolist() for x, _ in data]

    assert order(lambda data: find_learning_rate(line(SGD()), data, **SHORT)) == order(id)


@keras3_only
def test_accumulation_and_loss_scaling_are_honoured():
    inner = SGD(schedules.CosineDecay(1.0, 5), gradient_accumulation_steps=2)
    model = line(keras.optimizers.LossScaleOptimizer(inner))
    batches = [ONES, (ONES[0] * 0, ONES[1])]  # Their mean gradient is a half.
    assert_falls_by(find_learning_rate(model, batches, **SHORT), 3 / 4)


@keras3_only
def test_groups_keep_their_ratios():
    if not hasattr(keras.optimizers, "MultiOptimizer"):
        pytest.skip("This Keras has no MultiOptimizer.")
    head, body = SGD(schedules.CosineDecay(0.0, 9, warmup_target=1.0, warmup_steps=1)), SGD(0.1)
    model = line(keras.optimizers.MultiOptimizer(lambda v: head if "head" in v.path else body))
    assert_falls_by(find_learning_rate(model, ONES, **SHORT), 10 + 2)
    assert float(body.learning_rate.numpy()) == pytest.approx(0.1)
    assert not head.built


@keras3_only
def test_a_recorder_sees_nothing_of_it(tmp_path):
    model = line(SGD(schedules.ExponentialDecay(1.0, 1, 0.5)))
    with Recorder(tmp_path, monitor=None) as recorder:
        recorder.watch(model.optimizer)
        for step in range(4):
            if step == 2:
                find_learning_rate(model, ONES, **SHORT)
            model.train_on_batch(*ONES)
            recorder.step()
    [run] = load(tmp_path).runs.values()
    assert run.learning_rates["default"].values.tolist() == pytest.approx([1, 0.5, 0.25, 0.125])


@keras3_only
def test_what_cannot_be_tested_is_refused():
    model = line(SGD())
    with pytest.raises(TypeError, match="as a tuple"):
        find_learning_rate(model, list(ONES))
    model.critic_optimizer = SGD()
    with pytest.raises(ValueError, match="several optimizers"):
        find_learning_rate(model, ONES)
    with pytest.raises(ValueError, match="Compile"):
        find_learning_rate(keras.Sequential([keras.layers.Dense(1)]), ONES)


@tf_keras_only
def test_tf_keras_is_refused():
    with pytest.raises(TypeError, match="Keras 3"):
        find_learning_rate(job(True), (X, Y))
