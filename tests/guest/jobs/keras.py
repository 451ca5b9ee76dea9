"""The job under Keras's `fit`, on TensorFlow."""

import keras
import numpy as np
import tensorflow as tf
from tensorflow.python.framework import ops

from tb_lr_plugin.keras import LRCurveCallback
from tests.guest.user import BALLAST, BATCHES, EPOCHS, LOG_DIR, probe


class Hooks(keras.callbacks.Callback):
    def __init__(self, user):
        super().__init__()
        self.user = user

    def on_epoch_begin(self, epoch, logs=None):
        # A signal that is due must strike before the scheduler's turn, as it does inside our code.
        self.user.before_step()

    def on_train_batch_begin(self, batch, logs=None):
        self.user.before_step()

    def on_train_batch_end(self, batch, logs=None):
        self.user.after_step()

    def on_epoch_end(self, epoch, logs):
        logs["val_loss"] = self.user.score()
        self.user.save(self.model.save_weights, ".weights.h5")
        self.user.after_save(model=self.model, optimizer=self.model.optimizer)


def train(user):
    probe(ops._EagerTensorBase, "_numpy", user.waited)
    keras.utils.set_random_seed(0)
    if user.habits.mixed_precision:
        keras.mixed_precision.set_global_policy("mixed_float16")
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dropout(0.2), keras.layers.Dense(1)])
    model.layers[-1]._tracker.unlock()
    model.layers[-1].add_weight((BALLAST,), "zeros", trainable=False, name="ballast")
    model.compile(keras.optimizers.SGD(0.01), "mse")
    inputs = np.random.default_rng(0).normal(size=(BATCHES, 4)).astype("float32")
    batches = tf.data.Dataset.from_tensor_slices((inputs, np.ones(BATCHES))).batch(1)
    callbacks = [
        Hooks(user),
        keras.callbacks.LearningRateScheduler(lambda epoch: 0.01 * user.schedule(epoch)),
        *([LRCurveCallback(LOG_DIR)] if user.recorded else []),
    ]
    try:
        model.fit(batches, epochs=EPOCHS, callbacks=callbacks, shuffle=False, verbose=0)
    finally:
        user.note_weights(model.trainable_weights)
