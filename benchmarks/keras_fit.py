"""`fit` on a tiny model under warm-up cosine, with each way to log the rate, against none.

KERAS_BACKEND chooses the backend. The time is that of a whole `fit`, with a callback's start, its
validations, its saves and its last flush. The step is compiled beforehand.
"""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial

import keras
import numpy as np
import tensorflow as tf

from benchmarks.common import interleaved, interval, ratio, spread, timed, verdict
from tb_lr_plugin import load
from tb_lr_plugin.keras import LRCurveCallback

EPOCHS, BATCH = 2, 8
OURS = "LRCurveCallback"


class ByHand(keras.callbacks.Callback):
    def __init__(self, folder: str) -> None:
        super().__init__()
        self.writer = tf.summary.create_file_writer(folder)

    def on_train_batch_begin(self, batch: int, logs: object = None) -> None:
        optimizer = self.model.optimizer
        with self.writer.as_default():
            tf.summary.scalar("lr", float(optimizer.learning_rate), int(optimizer.iterations))


METHODS = {
    "no callback": None,
    OURS: LRCurveCallback,
    "TensorBoard, each batch": partial(keras.callbacks.TensorBoard, update_freq="batch"),
    "tf.summary.scalar": ByHand,
}


def prepared(name: str, steps: int, constant: bool) -> Callable[[], float]:
    make = METHODS[name]
    # The peers are slow, so fewer steps will do. On JAX, evaluating a schedule eagerly is slowest.
    if make not in (None, LRCurveCallback):
        steps //= 50 if make is ByHand and keras.backend.backend() == "jax" else 5
    x = np.random.default_rng(0).normal(size=(steps // EPOCHS * BATCH, 8)).astype("float32")
    model = keras.Sequential([keras.Input((8,)), keras.layers.Dense(16), keras.layers.Dense(8)])
    rate = keras.optimizers.schedules.CosineDecay(0.0, steps, warmup_target=1e-3, warmup_steps=50)
    model.compile(keras.optimizers.Adam(1e-3 if constant else rate), "mse")
    options = {"epochs": EPOCHS, "verbose": 0, "validation_data": (x[:BATCH], x[:BATCH])}

    def microseconds() -> float:
        with tempfile.TemporaryDirectory() as folder:
            model.optimizer.iterations.assign(0)
            callbacks = [make(folder)] if make else []
            seconds = timed(lambda: model.fit(x, x, BATCH, callbacks=callbacks, **options))
            if name == OURS:
                assert len(load(folder).runs["."].learning_rates["default"]) == steps
        return seconds / steps * 1e6

    microseconds()
    return microseconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--constant", action="store_true", help="a variable, not a schedule")
    options = parser.parse_args()
    names = list(METHODS)[: 2 if options.no_peers else None]
    methods = {name: prepared(name, options.steps, options.constant) for name in names}
    times = interleaved(methods, options.rounds)
    print(f"Keras on {keras.backend.backend()}, {options.steps:,} steps, {options.rounds} rounds")
    for name, values in times.items():
        factor = ratio(values, times["no callback"])
        bounds = interval(values, times["no callback"])
        outcome = f" ({bounds}), {verdict(factor, 1.05)}" if name == OURS else ""
        print(f"  {name:24} {spread(values, 'µs a step', 0)}, {factor:.2f}x{outcome}")


if __name__ == "__main__":
    main()
