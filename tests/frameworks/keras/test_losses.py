"""`batch_loss`, held to losses that are set in advance, and the settings of a `fit`."""

import numpy as np
import pytest

from tb_lr_plugin import load
from tb_lr_plugin._frameworks.keras.losses import Means
from tests.frameworks.keras.toy import FLAVOR, SGD, LRCurveCallback, keras

LOSSES = np.random.default_rng(0).uniform(1, 3, 600).astype("float32")


def echo(kind=keras.Model, optimizer=None, **options):
    """Its loss for a sample is that sample's target, whatever its weight."""
    inputs = keras.Input((1,))
    model = kind(inputs, keras.layers.Dense(1)(inputs))
    model.compile(optimizer or SGD(0.1), lambda target, output: target + 0 * output, **options)
    return model


def train(model, folder, losses, batch_size=4, callbacks=(), epochs=2, **ours):
    data = np.ones((len(losses), 1), "float32"), np.asarray(losses, "float32")[:, None]
    callbacks = [*callbacks, LRCurveCallback(folder, keep_best=0, **ours)]
    validation = data[0][:12], data[1][:12] + 50
    options = {"shuffle": False, "verbose": 0, "validation_data": validation}
    model.fit(*data, batch_size, epochs=epochs, callbacks=callbacks, **options)
    return load(folder).runs["."]


def assert_means(series, batches, per_step=1):
    """Each point is the mean over the samples since the point before."""
    ends = series.steps * per_step
    assert ends[-1] == len(batches)
    spans = zip([0, *ends[:-1]], ends, strict=True)
    expected = [np.mean(np.concatenate(batches[start:end]), dtype=float) for start, end in spans]
    np.testing.assert_allclose(series.values, expected, rtol=2e-4)


def test_each_batch_has_its_own_loss_and_so_has_a_short_last_one(tmp_path):
    run = train(echo(), tmp_path, LOSSES[:22])
    assert run.metrics["batch_loss"].steps.tolist() == list(range(1, 13))
    assert_means(run.metrics["batch_loss"], np.split(LOSSES[:22], range(4, 22, 4)) * 2)
    assert run.metrics["loss"].steps.tolist() == [6, 12]


def test_quick_steps_share_a_mean_and_none_is_left_out(tmp_path):
    series = train(echo(), tmp_path, LOSSES[:399], batch_size=2).metrics["batch_loss"]
    assert series.steps[:100].tolist() == list(range(1, 101))
    assert len(series) < 400
    assert 200 in series.steps
    assert_means(series, np.split(LOSSES[:399], range(2, 399, 2)) * 2)


def test_several_batches_in_one_call_or_one_update(tmp_path):
    batches = np.split(LOSSES[:24], 6) * 2
    run = train(echo(steps_per_execution=3), tmp_path / "call", LOSSES[:24])
    assert run.metrics["batch_loss"].steps.tolist() == [3, 6, 9, 12]
    assert_means(run.metrics["batch_loss"], batches)
    assert run.hparams["batch_size"] == 4
    if FLAVOR != "tf_keras":
        model = echo(optimizer=SGD(0.1, gradient_accumulation_steps=2))
        series = train(model, tmp_path / "update", LOSSES[:24]).metrics["batch_loss"]
        assert len(series) == 6
        assert_means(series, batches, per_step=2)


def test_a_callback_that_evaluates_in_mid_epoch_leaves_no_trace(tmp_path):
    class Evaluating(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            if batch == 2:
                self.model.evaluate(np.ones((8, 1)), np.full((8, 1), 70.0), verbose=0)

    series = train(echo(), tmp_path, LOSSES[:24], callbacks=[Evaluating()]).metrics["batch_loss"]
    assert len(series) == 12
    assert_means(series, np.split(LOSSES[:24], 6) * 2)


def test_the_first_nan_is_shown_and_nothing_is_made_up_after_it(tmp_path):
    series = train(echo(), tmp_path, [1, 2, np.nan, 4], 1).metrics["batch_loss"]
    assert series.steps.tolist() == [1, 2, 3, 5, 6, 7]
    np.testing.assert_array_equal(series.values, [1, 2, np.nan] * 2)


@pytest.mark.skipif(FLAVOR not in ("tensorflow", "tf_keras"), reason="the step is TensorFlow's")
@pytest.mark.parametrize("tracked", [True, False])
def test_a_step_of_the_users_own(tmp_path, tracked):
    import tensorflow as tf

    class Own(keras.Model):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.tracker = keras.metrics.Mean(name="total")

        def train_step(self, data):
            weights = self.trainable_variables
            self.optimizer.apply_gradients((tf.zeros_like(w), w) for w in weights)
            loss = tf.reduce_mean(data[1])
            if tracked:
                self.tracker.update_state(loss)
            return {"loss": self.tracker.result() if tracked else loss}

    run = train(echo(Own), tmp_path, LOSSES[:24])
    assert len(run.metrics["batch_loss"]) == 12
    assert_means(run.metrics["batch_loss"], np.split(LOSSES[:24], 6) * 2)
    assert "batch_size" not in run.hparams


def resolved(losses):
    """The indices that get a point, and the points, from float32 sums as Keras keeps them."""
    totals = np.cumsum(np.float32(losses) * np.float32(32), dtype="float32").tolist()
    readings = [(0.0, 0.0), *((total, 32.0 * n) for n, total in enumerate(totals, 1))]
    found = Means()([(*readings[n : n + 2], 1, True) for n in range(len(losses))])
    return np.nonzero(~found.mask)[0], found.compressed()


def test_late_in_a_long_epoch_steps_are_merged_until_their_mean_is_sharp():
    losses = np.random.default_rng(0).normal(2.5, 0.2, 50_000)
    given, means = resolved(losses)
    assert given[:5000].tolist() == list(range(5000))
    assert given[-1] > 49_900
    assert np.diff(given)[-1] > 4
    exact = np.diff(np.cumsum(losses)[given], prepend=0) / np.diff(given, prepend=-1)
    np.testing.assert_allclose(means, exact, rtol=1.5e-3)


def test_losses_that_the_sum_is_too_coarse_for_get_no_point():
    given, means = resolved([2.5, 1e7, *[2.5] * 5000])
    assert (given.tolist(), means.tolist()) == ([0, 1], pytest.approx([2.5, 1e7]))


def test_the_known_settings_are_recorded_and_the_users_own_count_for_more(tmp_path):
    keras.utils.set_random_seed(7)
    optimizer = keras.optimizers.AdamW(0.1, weight_decay=0.02, beta_2=0.95, global_clipnorm=2.0)
    run = train(echo(optimizer=optimizer), tmp_path, LOSSES[:22], hparams={"epsilon": "tiny"})
    assert run.hparams == {
        "batch_size": 4,
        "seed": 7,
        "optimizer": "AdamW",
        "weight_decay": 0.02,
        "beta1": 0.9,
        "beta2": 0.95,
        "max_grad_norm": 2.0,
        "epsilon": "tiny",
    }
