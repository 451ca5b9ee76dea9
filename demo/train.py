"""Trains a network on digits under several schedules, one run for each, then sweeps the rate."""

import argparse
from collections.abc import Callable
from pathlib import Path

import choose_rate
import digits
import keras
import tensorflow_loop
from keras.optimizers import Adam, schedules
from rich.progress import Progress, TextColumn

from tb_lr_plugin.keras import LRCurveCallback

OnEpoch = Callable[[float], object]

STEPS = digits.EPOCHS * digits.STEPS_PER_EPOCH


def fit(
    run: Path,
    on_epoch: OnEpoch,
    optimizer: keras.Optimizer,
    *callbacks: keras.callbacks.Callback,
    model: keras.Model | None = None,
) -> None:
    model = model or digits.network()
    model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])
    report = keras.callbacks.LambdaCallback(on_epoch_end=lambda _, logs: on_epoch(logs["val_loss"]))
    model.fit(
        digits.x,
        digits.y,
        batch_size=digits.BATCH_SIZE,
        epochs=digits.EPOCHS,
        validation_data=digits.validation_data,
        validation_batch_size=2048,
        shuffle=False,
        verbose=0,
        callbacks=[LRCurveCallback(run, verbose=False), *callbacks, report],
    )


def inverse_time(run: Path, on_epoch: OnEpoch) -> None:
    every_epoch = keras.callbacks.ModelCheckpoint(run / "checkpoints" / "epoch_{epoch:02d}.keras")
    fit(run, on_epoch, Adam(schedules.InverseTimeDecay(8e-3, 60, 1.0)), every_epoch)


def warmup_cosine(run: Path, on_epoch: OnEpoch) -> None:
    schedule = schedules.CosineDecay(0.0, STEPS - 48, warmup_target=8e-3, warmup_steps=48)
    fit(run, on_epoch, Adam(schedule))


def plateau(run: Path, on_epoch: OnEpoch) -> None:
    fit(run, on_epoch, Adam(5e-3), keras.callbacks.ReduceLROnPlateau(factor=0.5, patience=3))


def fine_tune(run: Path, on_epoch: OnEpoch) -> None:
    """Learns the digits 0 to 4 first, then all ten, with a faster rate for the head."""
    model, known = digits.network(), digits.y < 5
    model.compile(Adam(1e-3), "sparse_categorical_crossentropy")
    model.fit(digits.x[known], digits.y[known], epochs=3, verbose=0)
    body = Adam(schedules.CosineDecay(3e-3, STEPS, alpha=0.1), name="body")
    head = Adam(schedules.CosineDecay(1e-2, STEPS, alpha=0.1), name="head")
    both = keras.optimizers.MultiOptimizer(keras.optimizers.OptimizerMap(body, {".*head.*": head}))
    fit(run, on_epoch, both, model=model)


def decay_in_epochs(run: Path, on_epoch: OnEpoch) -> None:
    """A mistake, on purpose: `decay_steps` counts steps, and is given the number of epochs."""
    fit(run, on_epoch, Adam(schedules.CosineDecay(8e-3, decay_steps=digits.EPOCHS)))


RUNS: dict[str, Callable[[Path, OnEpoch], None]] = {
    "inverse_time": inverse_time,
    "warmup_cosine": warmup_cosine,
    "plateau": plateau,
    "fine_tune": fine_tune,
    "custom_loop": tensorflow_loop.train,
    "decay_in_epochs": decay_in_epochs,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--log-dir", type=Path, default=Path("runs"))
    parser.add_argument("--no-sweep", action="store_true", help="skip the range test and the sweep")
    options = parser.parse_args()
    if not options.no_sweep:
        choose_rate.range_test(options.log_dir)
    with Progress(*Progress.get_default_columns(), TextColumn("{task.fields[loss]}")) as progress:

        def track(name: str, train: Callable[[Path, OnEpoch], None], run: Path, total: int) -> None:
            task = progress.add_task(name, total=total, loss="")
            train(run, lambda loss: progress.update(task, advance=1, loss=f"val_loss {loss:.4f}"))
            progress.update(task, completed=total)

        for name, train in RUNS.items():
            track(name, train, options.log_dir / name, digits.EPOCHS)
        if not options.no_sweep:
            track("sweep", choose_rate.sweep, options.log_dir, len(choose_rate.SETTINGS))


if __name__ == "__main__":
    main()
