"""`fit` on a tiny model, with each way to log the rate, against none.

KERAS_BACKEND chooses the backend. Each time is that of a whole `fit`, with a callback's start, its
validations, its saves and its last flush. The step is compiled beforehand. Many short fits cancel a
machine's drift better than a few long ones, so a fit of 10,000 steps is projected from two of each
round: one of 256 steps, which has the fixed cost and the first steps, whose losses are read one by
one, and one of `--steps`.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial

import keras
import numpy as np
import tensorflow as tf

from benchmarks.common import interleaved, interval, ratio, spread, timed, verdict
from tb_lr_plugin import load
from tb_lr_plugin.keras import LRCurveCallback

EPOCHS, BATCH = 2, 8
SHORT, LONG = 256, 10_000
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
    """Returns a function that gives the microseconds of a step, in a fit of `LONG` steps."""
    make = METHODS[name]
    few = SHORT
    if make is ByHand and keras.backend.backend() == "jax":  # It evaluates the schedule eagerly.
        few, steps = few // 16, steps // 16
    data = np.random.default_rng(0).normal(size=(steps * BATCH, 8)).astype("float32")
    model = keras.Sequential([keras.Input((8,)), keras.layers.Dense(16), keras.layers.Dense(8)])
    rate = keras.optimizers.schedules.CosineDecay(0.0, steps, warmup_target=1e-3, warmup_steps=4)
    model.compile(keras.optimizers.Adam(1e-3 if constant else rate), "mse")
    options = {"epochs": EPOCHS, "verbose": 0, "validation_data": (data[:BATCH], data[:BATCH])}

    def seconds(count: int) -> float:
        x = data[: count // EPOCHS * BATCH]
        with tempfile.TemporaryDirectory() as folder:
            model.optimizer.iterations.assign(0)
            callbacks = [make(folder)] if make else []
            taken = timed(lambda: model.fit(x, x, BATCH, callbacks=callbacks, **options))
            if name == OURS:
                run = load(folder).runs["."]
                assert len(run.learning_rates["default"]) == count // EPOCHS * EPOCHS
                assert len(run.metrics["batch_loss"]) >= SHORT // 2
        return taken

    def microseconds() -> float:
        short = seconds(few)
        each = (seconds(steps) - short) / (steps - few)
        return (short + each * (LONG - few)) / LONG * 1e6

    seconds(few)
    return microseconds


def compare(names: list[str], steps: int, constant: bool, seconds: float) -> None:
    methods = {name: prepared(name, steps, constant) for name in names}
    times: dict[str, list[float]] = {name: [] for name in names}
    end = time.monotonic() + seconds
    while not times[OURS] or time.monotonic() < end:
        for name, values in interleaved(methods, len(methods)).items():
            times[name] += values
    rate = "a constant rate" if constant else "warm-up cosine"
    print(f"Keras on {keras.backend.backend()}, {rate}, {len(times[OURS])} rounds")
    for name, values in times.items():
        factor = ratio(values, times["no callback"])
        bounds = interval(values, times["no callback"])
        outcome = f" ({bounds}), {verdict(factor, 1.05)}" if names[1:] == [name] else ""
        print(f"  {name:24} {spread(values, 'µs a step', 0)}, {factor:.2f}x{outcome}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=2048)
    parser.add_argument("--seconds", type=float, default=280, help="for both rates together")
    parser.add_argument("--peers", action="store_true", help="also time the other ways to log")
    options = parser.parse_args()
    names = list(METHODS)
    for constant in (False, True):
        compare(names[:2], options.steps, constant, options.seconds / 2)
    if options.peers:
        compare(names, options.steps, False, options.seconds / 8)


if __name__ == "__main__":
    main()
