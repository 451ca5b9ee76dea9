"""Schedules as people write them with TensorFlow, Keras and JAX are found pure, or not."""

import jax
import jax.numpy as jnp
import keras
import optax
import pytest
import tensorflow as tf
from jax.numpy import where

from tb_lr_plugin._frameworks.hidden_state import purity

schedules = keras.optimizers.schedules
VARIABLE, SEEDS = tf.Variable(1.0), keras.random.SeedGenerator(0)


class WarmUp(schedules.LearningRateSchedule):
    def __init__(self, then):
        self.then, self.steps, self.config = then, tf.constant(4.0), {"peak": 0.1}

    def __call__(self, step):
        with tf.name_scope("WarmUp") as name:
            step = tf.cast(step, tf.float32)
            tf.debugging.assert_non_negative(step)
            rate = self.config["peak"] * tf.math.pow(step / self.steps, 1.0)
            rate *= tf.math.minimum(tf.math.rsqrt(step), tf.convert_to_tensor(1.0))
            return tf.cond(step < self.steps, lambda: rate, lambda: self.then(step), name=name)

    def get_config(self):
        print("No call runs this.")


class Floored(schedules.CosineDecay):
    def __call__(self, step):
        ops = keras.ops
        return ops.maximum(super().__call__(step), ops.cast(keras.backend.epsilon(), "float32"))


def summarised(step):
    tf.summary.scalar("rate", 1.0, step)
    return 1.0


PURE = {
    "tensorflow": WarmUp(schedules.PolynomialDecay(0.1, 9)),
    "keras.ops": Floored(0.1, 9),
    "tf.keras": lambda step: tf.keras.optimizers.schedules.CosineDecay(0.1, 9)(step),
    "tf.function": tf.function(lambda step: tf.where(step > 1, tf.cos(step), tf.exp(-step))),
    "a variable that is read": lambda step: VARIABLE * tf.clip_by_value(step, 0, 1),
    "jax": lambda step: where(step, jnp.add(jnp.pi, jnp.float32(1)), jnp.ones(2).at[0].add(1)[0]),
    "lax": lambda step: jax.lax.cond(step > 1, jnp.cos, lambda s: jnp.maximum(s, 0), step),
    "optax": optax.warmup_cosine_decay_schedule(0.0, 0.1, 2, 9),
    "optax inside": lambda step: optax.piecewise_constant_schedule(1.0, {2: 0.1})(step),
    "a factory": lambda learning_rate: optax.chain(optax.clip(1.0), optax.adamw(learning_rate)),
}
NOT_PURE = {
    "assigning": (lambda step: VARIABLE.assign_add(1.0), "stateful"),
    "tf.random": (WarmUp(lambda step: tf.random.uniform(())), "stateful"),
    "keras.random": (lambda step: keras.random.uniform((), seed=SEEDS), "stateful"),
    "under jit": (jax.jit(lambda step, seen=[]: seen.append(step)), "stateful"),
    "tf.print": (lambda step: tf.print(step), "unknown"),
    "tf.py_function": (lambda step: tf.py_function(abs, [step], tf.float32), "unknown"),
    "jax.debug": (lambda step: jax.debug.print("{}", step), "unknown"),
}


@pytest.mark.parametrize("name", PURE)
def test_arithmetic_with_an_array_library_is_pure(name):
    found = purity(PURE[name])
    assert (found.kind, found.part) == ("pure", None)


@pytest.mark.parametrize("name", NOT_PURE)
def test_a_librarys_effects_are_seen(name):
    schedule, kind = NOT_PURE[name]
    assert purity(schedule).kind == kind


def test_a_schedule_that_writes_a_summary_is_not_pure():
    assert purity(summarised).kind != "pure"
