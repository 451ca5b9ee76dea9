"""What the Keras callback costs on a tiny model. KERAS_BACKEND chooses the backend.

First comes the CPU time inside our own code, which a machine's drift cannot hide. It is the time
in the callback's hooks and wrappers, less the training step and the other callbacks inside them,
plus all that the recording thread does and all evaluation of the schedule, on whichever thread.
The fixed part of a `fit` (its start, tracing the schedule, its plan and its end) is that of a
`fit` of a few steps, and is given apart.

Then comes the wall time of whole fits, with each way to log the rate, against none. It includes a
callback's start, its validations, its saves and its last flush. Many short fits cancel drift better
than a few long ones, so a fit of 10,000 steps is projected from two of each round: one of 256
steps, whose losses are read one by one, and one of `--steps`. The step is compiled beforehand.
"""

import argparse
import contextlib
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial, wraps
from typing import Any
from unittest import mock

import keras
import numpy as np
import tensorflow as tf

from benchmarks.common import interleaved, interval, ratio, spread, timed, verdict
from tb_lr_plugin import LRCurveWarning, load
from tb_lr_plugin._frameworks.keras.hooks import KerasFit
from tb_lr_plugin._frameworks.keras.rates import KerasRateReader
from tb_lr_plugin._record.worker import Worker
from tb_lr_plugin.keras import LRCurveCallback

EPOCHS, BATCH = 2, 8
SHORT, LONG = 256, 10_000
OURS = "LRCurveCallback"
TARGET_MICROSECONDS = 25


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
    OURS: partial(LRCurveCallback, verbose=False),
    "TensorBoard, each batch": partial(keras.callbacks.TensorBoard, update_freq="batch"),
    "tf.summary.scalar": ByHand,
}


class OwnStep(keras.Sequential):
    def train_step(self, *arguments: Any) -> Any:
        return super().train_step(*arguments)


class CpuClock:
    """The CPU time inside our code, for as long as it is `running`."""

    def __init__(self) -> None:
        # Each thread adds to a sum of its own.
        self._seconds = {"training": 0.0, "recording": 0.0}
        self._evaluations: list[Callable[[], object]] = []

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        hooks = ("on_epoch_begin", "on_train_batch_begin")
        wrappers = [
            (KerasFit, name) for name in ("_train", "_around_epoch_end", "_before_train_end")
        ]
        wrappers.append((KerasRateReader, "_watch_asking"))
        timers = [
            *((LRCurveCallback, name, self._timed) for name in hooks),
            *((owner, name, self._timed_wrapper) for owner, name in wrappers),
            (Worker, "_serve", partial(self._timed, thread="recording")),
            (KerasRateReader, "_resolve", self._repeated),
        ]
        with contextlib.ExitStack() as stack:
            for owner, name, timer in timers:
                # A hook from another module would be taken for code of the user's.
                timed = wraps(getattr(owner, name))(timer(getattr(owner, name)))
                stack.enter_context(mock.patch.object(owner, name, timed))
            yield

    def seconds(self) -> float:
        """The backend's own threads evaluate a schedule, so that is timed again, with all idle."""
        began = time.process_time() - time.thread_time()
        for evaluate in self._evaluations:
            evaluate()
        return sum(self._seconds.values()) + time.process_time() - time.thread_time() - began

    def _timed(self, function: Any, sign: int = 1, thread: str = "training") -> Any:
        def call(*arguments: Any, **options: Any) -> Any:
            began = time.thread_time()
            try:
                return function(*arguments, **options)
            finally:
                self._seconds[thread] += sign * (time.thread_time() - began)

        return call

    def _timed_wrapper(self, wrapper: Any) -> Any:
        """Times a wrapper of ours, without the function that it wraps."""
        timed = self._timed(wrapper)
        return lambda owner, inner, *rest, **k: timed(owner, self._timed(inner, -1), *rest, **k)

    def _repeated(self, resolve: Any) -> Any:
        def call(*arguments: Any) -> Any:
            self._evaluations.append(partial(resolve, *arguments))
            return resolve(*arguments)

        return call


def tiny_model(steps: int, constant: bool, kind: type = keras.Sequential) -> Any:
    model = kind([keras.Input((8,)), keras.layers.Dense(16), keras.layers.Dense(8)])
    rate = keras.optimizers.schedules.CosineDecay(0.0, steps, warmup_target=1e-3, warmup_steps=4)
    model.compile(keras.optimizers.Adam(1e-3 if constant else rate), "mse")
    return model


def measure_cpu(steps: int, constant: bool, policy: str, kind: type) -> None:
    keras.config.set_dtype_policy(policy)
    model = tiny_model(steps, constant, kind)
    keras.config.set_dtype_policy("float32")
    data = np.random.default_rng(0).normal(size=(steps * BATCH, 8)).astype("float32")

    def seconds(count: int) -> float:
        clock, x = CpuClock(), data[: count * BATCH]
        with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
            warnings.simplefilter("ignore", LRCurveWarning)  # A short fit ends in its warm-up.
            with clock.running():
                ours = LRCurveCallback(folder, monitor=None, verbose=False)
                model.fit(x, x, BATCH, callbacks=[ours], verbose=0)
            # Loss scaling may skip a few updates.
            assert len(load(folder).runs["."].learning_rates["default"]) > count * 0.9 - 16
        return clock.seconds()

    first, fixed = seconds(32), seconds(32)
    model.optimizer.iterations.assign(0)
    each = (seconds(steps) - fixed) / (steps - 32) * 1e6
    case = ["a constant rate" if constant else "warm-up cosine", policy]
    case += ["a train_step of one's own"] * (kind is OwnStep)
    print(
        f"  {', '.join(case):52} {each:5.1f} µs a step, {verdict(each, TARGET_MICROSECONDS)}; "
        f"{fixed * 1e3:.0f} ms a fit ({first * 1e3:.0f} ms the first)",
        flush=True,
    )


def prepared(name: str, steps: int, constant: bool) -> Callable[[], float]:
    """Returns a function that gives the microseconds of a step, in a fit of `LONG` steps."""
    make = METHODS[name]
    few = SHORT
    if make is ByHand and keras.backend.backend() == "jax":  # It evaluates the schedule eagerly.
        few, steps = few // 16, steps // 16
    data = np.random.default_rng(0).normal(size=(steps * BATCH, 8)).astype("float32")
    model = tiny_model(steps, constant)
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
    parser.add_argument("--seconds", type=float, default=280, help="for the wall time, or 0")
    parser.add_argument("--peers", action="store_true", help="also time the other ways to log")
    parser.add_argument("--cpu-steps", type=int, default=LONG, help="for the CPU time")
    options = parser.parse_args()
    print(f"Keras on {keras.backend.backend()}, CPU time in our code, {options.cpu_steps:,} steps")
    measure_cpu(options.cpu_steps, True, "float32", keras.Sequential)
    measure_cpu(options.cpu_steps, False, "float32", keras.Sequential)
    measure_cpu(options.cpu_steps, False, "mixed_float16", keras.Sequential)
    measure_cpu(options.cpu_steps, False, "float32", OwnStep)
    if not options.seconds:
        return
    names = list(METHODS)
    for constant in (False, True):
        compare(names[:2], options.steps, constant, options.seconds / 2)
    if options.peers:
        compare(names, options.steps, False, options.seconds / 8)


if __name__ == "__main__":
    main()
