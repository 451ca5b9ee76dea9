"""The oracle for Keras, and a small model that overfits.

KERAS_UNDER_TEST chooses tensorflow, jax, torch or tf_keras; test_backends.py goes through them.
"""

import os

import numpy as np
import pytest

from tb_lr_plugin import load

FLAVOR = os.environ.get("KERAS_UNDER_TEST", "tensorflow")
LEGACY = FLAVOR == "tf_keras"
os.environ["KERAS_BACKEND"] = "tensorflow" if LEGACY else FLAVOR

if LEGACY:
    import tensorflow as tf
    import tf_keras as keras

    one_hot, total, cast = tf.one_hot, tf.reduce_sum, tf.cast
else:
    import keras

    one_hot, total, cast = keras.ops.one_hot, keras.ops.sum, keras.ops.cast

from tb_lr_plugin.keras import LRCurveCallback  # noqa: E402

schedules = keras.optimizers.schedules
SGD = keras.optimizers.SGD
BATCHES, EPOCHS = 6, 3

keras3_only = pytest.mark.skipif(LEGACY, reason="tf_keras lacks it")
tf_keras_only = pytest.mark.skipif(not LEGACY, reason="only tf_keras has it")
once = pytest.mark.skipif(FLAVOR != "tensorflow", reason="it does not depend on the backend")


class Ledger(keras.layers.Layer):
    """Batch k's loss is weight k, which starts at 0: under SGD it ends as minus the rate."""

    def build(self, shape):
        self.entries = self.add_weight(name="entries", shape=(64,), initializer="zeros")
        self.batch = self.add_weight(name="batch", shape=(), initializer="zeros", trainable=False)

    def call(self, x, training=False):
        output = x * total(self.entries * one_hot(cast(self.batch, "int32"), 64))
        if training:
            self.batch.assign(self.batch + 1)
        return output

    def compute_output_shape(self, shape):
        return shape

    def applied(self):
        return -self.entries.numpy()[: int(self.batch.numpy())].astype(np.float64)


class Counting(schedules.LearningRateSchedule):
    """Gives 1, 2, 3 and so on, times `scale`."""

    def __init__(self, scale=1.0):
        self.scale = scale

    def __call__(self, step):
        return (cast(step, "float32") + 1) * self.scale

    def get_config(self):
        return {"scale": self.scale}


def oracle_model(optimizer, names=("ledger",), kind=keras.Model, **options):
    inputs = keras.Input((1,))
    outputs = [Ledger(name=name)(inputs) for name in names]
    model = kind(inputs, sum(outputs[1:], outputs[0]))
    model.compile(optimizer, loss=lambda _, predicted: predicted, **options)
    return model


def train(model, log_dir, before=(), after=(), x=None, epochs=EPOCHS, **options):
    x = np.ones((BATCHES, 1), "float32") if x is None else x
    ours = LRCurveCallback(log_dir, monitor="loss", keep_best=0)
    callbacks = [*before, ours, *after]
    model.fit(
        x, x, batch_size=1, epochs=epochs, shuffle=False, verbose=0, callbacks=callbacks, **options
    )
    return load(log_dir).runs["."]


def assert_rates(series, applied):
    assert series.steps.tolist() == list(range(1, len(applied) + 1))
    np.testing.assert_allclose(series.values, applied, rtol=2e-6, atol=1e-9)


# Source text, so that a snippet's process can have the same data and classes.
USER_CODE = f"""
import numpy as np
import {"tf_keras as keras" if LEGACY else "keras"}

random = np.random.default_rng(0)
features = random.normal(size=(96, 8)).astype("float32")
targets = (features[:, :1] + random.normal(size=(96, 1))).astype("float32")
x, y = features[:32], targets[:32]
validation_data = features[32:], targets[32:]
FIT = dict(batch_size=8, validation_data=validation_data, shuffle=False, verbose=0)

class Scaled(keras.layers.Layer):
    def call(self, inputs):
        return inputs * 0.5

class Halving(keras.optimizers.schedules.LearningRateSchedule):
    def __init__(self, start):
        self.start = start
    def __call__(self, step):
        return keras.optimizers.schedules.InverseTimeDecay(self.start, 20, 1.0)(step)
    def get_config(self):
        return dict(start=self.start)

class Subclassed(keras.Model):
    def __init__(self):
        super().__init__()
        self.hidden, self.last = keras.layers.Dense(32, "relu"), keras.layers.Dense(1)
    def call(self, inputs):
        return self.last(self.hidden(inputs))

def build(rate=0.03, extra=(), subclassed=False, seed=0, **options):
    keras.utils.set_random_seed(seed)
    if subclassed:
        model = Subclassed()
        model(x[:1])
    else:
        layers = [keras.layers.Dense(32, "relu"), *extra, keras.layers.Dense(1)]
        model = keras.Sequential([keras.Input((8,)), *layers])
    model.compile(keras.optimizers.Adam(rate, **options), loss="mse")
    return model

def val_loss(model):
    predicted = model(validation_data[0])
    predicted = np.asarray(predicted.detach() if hasattr(predicted, "detach") else predicted)
    return float(np.mean((predicted - validation_data[1]) ** 2))
"""

_user = {"__name__": "user"}
exec(USER_CODE, _user)
build, val_loss, Scaled, Halving = (_user[n] for n in ("build", "val_loss", "Scaled", "Halving"))


def fit(model, *callbacks, epochs=8, **options):
    """Returns each epoch's val_loss."""
    arguments = {**_user["FIT"], **options}
    history = model.fit(
        _user["x"], _user["y"], epochs=epochs, callbacks=list(callbacks), **arguments
    )
    return history.history.get("val_loss")
