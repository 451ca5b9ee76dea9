"""The recorded rate is the one by which the weights moved."""

import numpy as np
import pytest

from tb_lr_plugin import load, resolve_learning_rates
from tests.frameworks.keras.toy import (
    BATCHES,
    FLAVOR,
    LEGACY,
    SGD,
    Counting,
    Ledger,
    LRCurveCallback,
    assert_rates,
    keras,
    keras3_only,
    oracle_model,
    schedules,
    tf_keras_only,
    train,
)

TRACES = FLAVOR != "torch"

RATES = {
    "constant": lambda: 0.125,
    "custom": Counting,
    "exponential": lambda: schedules.ExponentialDecay(0.1, 4, 0.5),
    "staircase": lambda: schedules.ExponentialDecay(0.1, 4, 0.5, staircase=True),
    "inverse_time": lambda: schedules.InverseTimeDecay(0.1, 3, 0.7),
    "piecewise": lambda: schedules.PiecewiseConstantDecay([3, 9], [0.3, 0.2, 0.1]),
    "polynomial": lambda: schedules.PolynomialDecay(0.1, 7, 0.01, power=2, cycle=True),
    "warm_cosine": lambda: schedules.CosineDecay(0.0, 12, 0.1, warmup_target=0.1, warmup_steps=4),
    "restarts": lambda: schedules.CosineDecayRestarts(0.1, 5, m_mul=0.8, alpha=0.1),
}


def applied(model, name="ledger"):
    return model.get_layer(name).applied()


def at_batch(action):
    class AtBatch(keras.callbacks.Callback):
        calls = 0

        def act(self):
            self.calls += 1
            action(self.model, self.calls)

    return AtBatch


@pytest.mark.parametrize("name", RATES)
def test_every_kind_of_rate(name, tmp_path):
    model = oracle_model(SGD(RATES[name]()))
    run = train(model, tmp_path)
    assert len(applied(model)) == 18
    assert_rates(run.learning_rates["default"], applied(model))


@pytest.mark.parametrize("place", ["before", "after"])
@pytest.mark.parametrize("hook", ["on_train_batch_begin", "on_train_batch_end"])
def test_a_callback_that_assigns_at_each_batch(hook, place, tmp_path):
    kind = at_batch(lambda model, calls: model.optimizer.learning_rate.assign(calls / 8))
    setattr(kind, hook, lambda self, *_, **__: self.act())
    model = oracle_model(SGD(5.0))
    run = train(model, tmp_path, **{place: [kind()]})
    assert len(set(applied(model))) == 18
    assert_rates(run.learning_rates["default"], applied(model))


@pytest.mark.parametrize(
    "hook", ["on_train_batch_begin", "on_batch_end", "on_epoch_begin", "on_epoch_end"]
)
def test_a_callback_that_sets_the_counter(hook, tmp_path):
    def rewind(index, logs=None):
        if index % 3 == 1:
            if FLAVOR == "jax":
                (getattr(model, "state_sync", None) or model.jax_state_sync)()
            model.optimizer.iterations.assign(2)

    model = oracle_model(SGD(Counting()))
    run = train(model, tmp_path, after=[keras.callbacks.LambdaCallback(**{hook: rewind})])
    assert applied(model).tolist().count(3) > 1
    assert_rates(run.learning_rates["default"], applied(model))


@pytest.mark.parametrize("place", ["before", "after"])
def test_the_stock_callbacks_that_change_the_rate(place, tmp_path):
    changers = [
        keras.callbacks.LearningRateScheduler(lambda epoch, rate: float(rate) * 0.75),
        keras.callbacks.ReduceLROnPlateau("loss", patience=1, factor=0.5),
    ]
    model = oracle_model(SGD(1.0))
    run = train(model, tmp_path, **{place: changers})
    assert applied(model)[::BATCHES].tolist() == [0.75, 0.5625, 0.421875 / 2]
    assert_rates(run.learning_rates["default"], applied(model))
    assert set(run.metrics) == {"batch_loss", "loss"}


@pytest.mark.parametrize("options", [{"jit_compile": True}, {"run_eagerly": True}])
def test_compiled_and_eager_steps(options, tmp_path):
    model = oracle_model(SGD(Counting()), **options)
    assert_rates(train(model, tmp_path).learning_rates["default"], applied(model))


@pytest.mark.skipif(FLAVOR == "torch", reason="the torch backend lacks it")
@pytest.mark.parametrize("rate", [Counting, lambda: 0.5])
def test_several_steps_per_execution(rate, tmp_path):
    model = oracle_model(SGD(rate()), steps_per_execution=4)
    run = train(model, tmp_path)
    assert_rates(run.learning_rates["default"], applied(model))
    assert run.metrics["loss"].steps.tolist() == [6, 12, 18]


@keras3_only
def test_gradient_accumulation_counts_updates(tmp_path):
    model = oracle_model(SGD(Counting(), gradient_accumulation_steps=2))
    assert resolve_learning_rates(model.optimizer) == {"default": 2.0}
    run = train(model, tmp_path)
    by_update = applied(model).reshape(-1, 2).sum(axis=1)
    assert by_update[:3].tolist() == [2, 4, 6]
    assert_rates(run.learning_rates["default"], by_update)


def test_loss_scaling_skips_an_overflow(tmp_path):
    x = np.ones((BATCHES, 1), "float32")
    x[2] = 1e38
    scaler = (
        keras.mixed_precision.LossScaleOptimizer if LEGACY else keras.optimizers.LossScaleOptimizer
    )
    model = oracle_model(scaler(SGD(Counting())))
    run = train(model, tmp_path, x=x)
    moved = applied(model)
    assert np.flatnonzero(moved == 0).tolist() == [2, 8, 14]
    if LEGACY:
        assert "skipped" in run._data.notes[0]
        steps = np.flatnonzero(moved) + 1
        series = run.learning_rates["default"]
        np.testing.assert_allclose(series.values[np.isin(series.steps, steps)], moved[steps - 1])
    else:
        assert_rates(run.learning_rates["default"], moved[moved != 0])


@pytest.mark.skipif(LEGACY, reason="its new optimizers take no callable")
@pytest.mark.parametrize("eager", [False, True])
def test_a_callable_is_recorded_as_the_step_sees_it(eager, tmp_path, recwarn):
    calls = []

    def rate():
        calls.append(1)
        return len(calls) / 4

    model = oracle_model(SGD(rate), run_eagerly=eager)
    run = train(model, tmp_path)
    frozen = TRACES and not eager
    assert len(set(applied(model))) == (1 if frozen else 18)
    assert_rates(run.learning_rates["default"], applied(model))
    assert ["stays at" in str(w.message) for w in recwarn if "tb_lr" in str(w.message)] == [
        True
    ] * frozen
    recwarn.clear()


@pytest.mark.parametrize("how", ["swap", "mutate"])
def test_a_schedule_that_is_changed_in_mid_fit(how, tmp_path, recwarn):
    schedule = Counting()

    def change(epoch, logs):
        if how == "swap":
            model.optimizer.learning_rate = Counting(100.0)
        else:
            schedule.scale = 100.0

    model = oracle_model(SGD(schedule))
    run = train(model, tmp_path, after=[keras.callbacks.LambdaCallback(on_epoch_end=change)])
    assert applied(model)[-1] == (18 if TRACES else 1800)
    assert_rates(run.learning_rates["default"], applied(model))
    assert sum("still applies the old one" in str(w.message) for w in recwarn) == TRACES

    run = train(model, tmp_path, epochs=1)  # The same compiled step serves a second fit.
    assert_rates(run.learning_rates["default"], applied(model))
    recwarn.clear()


@pytest.mark.skipif(FLAVOR not in ("tensorflow", "tf_keras"), reason="it uses tf.Variable")
def test_a_schedule_that_reads_a_variable_is_read_at_each_step(tmp_path):
    import tensorflow as tf

    scale = tf.Variable(1.0, trainable=False)

    class Steered(schedules.LearningRateSchedule):
        def __call__(self, step):
            return scale * (tf.cast(step, "float32") + 1)

    halve = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: scale.assign(scale / 2))
    model = oracle_model(SGD(Steered()))
    run = train(model, tmp_path, before=[halve])
    assert applied(model)[-1] == 18 / 4
    assert_rates(run.learning_rates["default"], applied(model))


@pytest.mark.skipif(FLAVOR != "tensorflow", reason="it uses tf.Variable")
def test_a_schedule_with_side_effects_is_left_alone_and_said_to_be_unknown(tmp_path):
    import tensorflow as tf

    calls = tf.Variable(0.0, trainable=False)

    class Ticking(schedules.LearningRateSchedule):
        def __call__(self, step):
            return calls.assign_add(1.0)

    model = oracle_model(SGD(Ticking()))
    with pytest.warns(UserWarning, match="could change the training"):
        run = train(model, tmp_path)
    assert applied(model).tolist() == list(range(1, 19))
    assert run.learning_rates == {}
    assert "not shown" in run._data.notes[0]
    assert run.metrics["loss"].steps.tolist() == [6, 12, 18]


@keras3_only
def test_each_optimizer_of_a_multi_optimizer_has_its_curve(tmp_path):
    mapping = keras.optimizers.OptimizerMap(
        SGD(0.25),
        {".*head.*": SGD(Counting()), ".*neck.*": SGD(0.5, name="slow"), "none": SGD(9.0)},
    )
    model = oracle_model(keras.optimizers.MultiOptimizer(mapping), names=("body", "neck", "head"))
    run = train(model, tmp_path)
    layers = {"default": "body", "slow": "neck", ".*head.*": "head"}
    assert set(run.learning_rates) == set(layers)
    for group, layer in layers.items():
        assert_rates(run.learning_rates[group], applied(model, layer))
    group = run._data.groups[".*head.*"]
    assert (group.optimizer, group.schedule, group.weights) == ("SGD", "Counting", 64)
    assert group.settings == {"scale": 1.0}
    assert resolve_learning_rates(model.optimizer) == {"default": 0.25, "slow": 0.5, ".*head.*": 19}


@pytest.mark.skipif(FLAVOR not in ("tensorflow", "tf_keras"), reason="it uses tf.GradientTape")
def test_a_gan_has_a_curve_for_each_of_its_own_optimizers(tmp_path):
    import tensorflow as tf

    class Gan(keras.Model):
        def __init__(self):
            super().__init__()
            self.generator, self.critic = Ledger(), Ledger()
            self.g_optimizer, self.d_optimizer = SGD(Counting()), SGD(0.5)

        def call(self, x):
            return self.generator(x) + self.critic(x)

        def train_step(self, data):
            for part, optimizer in (
                (self.generator, self.g_optimizer),
                (self.critic, self.d_optimizer),
            ):
                with tf.GradientTape() as tape:
                    loss = tf.reduce_sum(part(data[0], training=True))
                optimizer.apply_gradients([(tape.gradient(loss, part.entries), part.entries)])
            return {"loss": loss}

    model = Gan()
    model(np.ones((1, 1), "float32"))
    model.compile()
    run = train(model, tmp_path)
    assert set(run.learning_rates) == {"g_optimizer", "d_optimizer"}
    assert_rates(run.learning_rates["g_optimizer"], model.generator.applied())
    assert_rates(run.learning_rates["d_optimizer"], model.critic.applied())


@tf_keras_only
@pytest.mark.parametrize(
    "options",
    [
        {"learning_rate": 0.5},
        {"learning_rate": 0.5, "decay": 0.25},
        {"learning_rate": Counting()},
        {"learning_rate": Counting(), "decay": 0.25},
    ],
)
@pytest.mark.parametrize("eager", [False, True])
def test_legacy_optimizers(options, eager, tmp_path):
    model = oracle_model(keras.optimizers.legacy.SGD(**options), run_eagerly=eager)
    first = resolve_learning_rates(model.optimizer)["default"]
    run = train(model, tmp_path)
    assert first == applied(model)[0]
    assert_rates(run.learning_rates["default"], applied(model))


@pytest.mark.skipif(FLAVOR != "tensorflow", reason="once is enough")
def test_a_loop_that_drives_the_callbacks_itself_falls_back_to_their_hooks(tmp_path):
    import tensorflow as tf

    model = oracle_model(SGD(1.0))
    ledger = model.get_layer("ledger")
    callbacks = keras.callbacks.CallbackList([LRCurveCallback(tmp_path, "loss")], model=model)
    callbacks.on_train_begin()
    callbacks.on_epoch_begin(0)
    for batch in range(4):
        callbacks.on_train_batch_begin(batch)
        with tf.GradientTape() as tape:
            loss = model(np.ones((1, 1), "float32"), training=True)
        model.optimizer.apply([tape.gradient(loss, ledger.entries)], [ledger.entries])
        model.optimizer.learning_rate = batch + 2.0
    callbacks.on_epoch_end(0, {"loss": 1.0})
    callbacks.on_train_end()
    assert_rates(load(tmp_path).runs["."].learning_rates["default"], ledger.applied())


def test_the_founding_case_resolves_to_plain_floats():
    schedule = schedules.InverseTimeDecay(0.01, decay_steps=10, decay_rate=1.0)
    optimizer = keras.optimizers.Adam(schedule)
    with pytest.raises(TypeError, match="InverseTimeDecay"):
        float(schedule)
    optimizer.iterations.assign(30)
    rates = resolve_learning_rates(optimizer)
    assert rates == {"default": pytest.approx(0.01 / 4)}
    assert type(rates["default"]) is float
