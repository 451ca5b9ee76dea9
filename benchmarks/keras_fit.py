"""What the Keras callback costs on a tiny model. KERAS_BACKEND chooses the backend.

First comes the CPU time inside our own code, which a machine's drift cannot hide. It is the time
in the callback's hooks and wrappers, less the training step and the other callbacks inside them,
plus all that the recording thread does and all evaluation of the schedule, on whichever thread.
What the timers read around empty hooks is taken off. Two wrappers that only pass a batch's hooks
on are not timed, since a timer costs more than they do.
The cost of a step is the difference between a long `fit` and a short one. What is paid once is
given apart: by each `fit` (its start and end, its plan, and its first losses, which are read one by
one), by a model's first `fit` (tracing the schedule, compiling), and by each save of the best.
Readings and flushes go by the clock, so a busy machine, whose steps take longer, raises the cost.

Then comes the wall time of whole fits, with each way to log the rate, against none. It includes a
callback's start, its validations, its saves and its last flush. Many short fits cancel drift better
than a few long ones, so a fit of 10,000 steps is projected from two of each round: one of 256
steps, which has all that is paid once, and one of `--steps`. The step is compiled beforehand.
"""

import argparse
import contextlib
import gc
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
from tb_lr_plugin._frameworks.keras import plan
from tb_lr_plugin._frameworks.keras.hooks import KerasFit
from tb_lr_plugin._frameworks.keras.rates import KerasRateReader
from tb_lr_plugin._record.worker import Worker
from tb_lr_plugin.keras import LRCurveCallback

EPOCHS, BATCH = 2, 8
SHORT, LONG = 256, 10_000
OURS = "LRCurveCallback"
TARGET_MICROSECONDS = 25
THREADS = ("training", "recording", "evaluating the schedule")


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
        self._evaluations: dict[str, list[Callable[[], object]]] = {"rates": [], "plan": []}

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
            (KerasRateReader, "_resolve", partial(self._repeated, "rates")),
            (plan, "of_fit", partial(self._repeated, "plan")),
        ]
        with contextlib.ExitStack() as stack:
            for owner, name, timer in timers:
                # A hook from another module would be taken for code of the user's.
                timed = wraps(getattr(owner, name))(timer(getattr(owner, name)))
                stack.enter_context(mock.patch.object(owner, name, timed))
            yield

    def seconds(self) -> np.ndarray:
        """Returns the CPU time of each of the `THREADS`, and last that of evaluating the plan.

        The backend's own threads evaluate a schedule, so that is timed again, with all idle.
        """
        parts = list(self._seconds.values())
        for evaluations in self._evaluations.values():
            began = time.process_time() - time.thread_time()
            for evaluate in evaluations:
                evaluate()
            parts.append(max(time.process_time() - time.thread_time() - began, 0.0))
        return np.array(parts)

    @staticmethod
    def of_empty_step(repeats: int = 10_000) -> float:
        """Returns the seconds that the timers of one step read where the hooks do nothing."""
        clock = CpuClock()
        hook = clock._timed(lambda: None)
        wrapper = clock._timed_wrapper(lambda owner, inner: inner())
        for _ in range(repeats):
            hook()
            wrapper(None, lambda: None)
        return clock._seconds["training"] / repeats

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

    def _repeated(self, part: str, resolve: Any) -> Any:
        def call(*arguments: Any) -> Any:
            self._evaluations[part].append(partial(resolve, *arguments))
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
    timers = CpuClock.of_empty_step()

    def seconds(count: int, monitor: str | None = None) -> np.ndarray:
        gc.freeze()  # Else a full collection may walk all of TensorFlow inside one of our hooks.
        clock, x = CpuClock(), data[: count * BATCH]
        with tempfile.TemporaryDirectory() as folder:
            with clock.running():
                ours = LRCurveCallback(folder, monitor, verbose=False)
                model.fit(x, x, BATCH, callbacks=[ours], verbose=0)
            # Loss scaling may skip a few updates.
            assert len(load(folder).runs["."].learning_rates["default"]) > count * 0.9 - 16
        return clock.seconds() - [timers * count, 0, 0, 0]

    first, short, saving = seconds(SHORT), seconds(SHORT), seconds(SHORT, "loss")
    model.optimizer.iterations.assign(0)
    began = time.monotonic()
    long = seconds(steps)
    wall = (time.monotonic() - began) / steps
    each = (long - short)[: len(THREADS)] / (steps - SHORT)
    case = ["a constant rate" if constant else "warm-up cosine", policy]
    case += ["a train_step of one's own"] * (kind is OwnStep)
    parts = ", ".join(f"{name} {part * 1e6:.1f}" for name, part in zip(THREADS, each, strict=True))
    print(
        f"  {', '.join(case)}; a step takes {wall * 1e3:.1f} ms, its timers {timers * 1e6:.1f} µs\n"
        f"    {each.sum() * 1e6:.1f} µs a step ({parts}), "
        f"{verdict(each.sum() * 1e6, TARGET_MICROSECONDS)}\n"
        f"    once: {(long.sum() - each.sum() * steps) * 1e3:.0f} ms a fit, "
        f"{(first - short).sum() * 1e3:.0f} ms more for the first, "
        f"{(saving - short).sum() * 1e3:.0f} ms a save\n"
        f"    {long.sum() / steps * 1e6:.1f} µs a step with what each fit pays once",
        flush=True,
    )


def prepared(name: str, steps: int, constant: bool) -> Callable[[], float]:
    """Returns a function that gives the microseconds of a step, in a fit of `LONG` steps."""
    make = METHODS[name]
    few = SHORT
    if make is ByHand and keras.backend.backend() == "jax":  # It evaluates the schedule eagerly.
        few, steps = few // 16, steps // 16
    # The targets are noise. A loss that falls by many powers of ten would get fewer points.
    data, targets = np.random.default_rng(0).normal(size=(2, steps * BATCH, 8)).astype("float32")
    model = tiny_model(steps, constant)
    options = {"epochs": EPOCHS, "verbose": 0, "validation_data": (data[:BATCH], data[:BATCH])}

    def seconds(count: int) -> float:
        x, y = (whole[: count // EPOCHS * BATCH] for whole in (data, targets))
        with tempfile.TemporaryDirectory() as folder:
            model.optimizer.iterations.assign(0)
            callbacks = [make(folder)] if make else []
            taken = timed(lambda: model.fit(x, y, BATCH, callbacks=callbacks, **options))
            if name == OURS:
                run = load(folder).runs["."]
                assert len(run.learning_rates["default"]) == count // EPOCHS * EPOCHS
                assert len(run.metrics["batch_loss"]) >= 100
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
    parser.add_argument("--seconds", type=float, default=160, help="for the wall time, or 0")
    parser.add_argument("--peers", action="store_true", help="also time the other ways to log")
    parser.add_argument("--cpu-steps", type=int, default=LONG, help="for the CPU time")
    options = parser.parse_args()
    # A short fit ends long before its schedule, and we rightly warn of that.
    warnings.filterwarnings("ignore", ".* in the plan", LRCurveWarning)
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
