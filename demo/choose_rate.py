"""Asks a range test for a rate, and then tries three rates with two seeds each."""

import argparse
from collections.abc import Callable
from pathlib import Path

import digits
from keras.optimizers import Adam, schedules

from tb_lr_plugin import find_learning_rate
from tb_lr_plugin.keras import LRCurveCallback

EPOCHS = 8
SETTINGS = [(rate, seed) for rate in (1e-3, 3e-3, 1e-2) for seed in (1, 2)]


def range_test(log_dir: Path) -> None:
    model = digits.network()
    model.compile(Adam(), "sparse_categorical_crossentropy")
    data, folder = (digits.x, digits.y), log_dir / "range_test"
    print(find_learning_rate(model, data, batch_size=digits.BATCH_SIZE, log_dir=folder))


def sweep(log_dir: Path, on_run: Callable[[float], object] = print) -> None:
    for rate, seed in SETTINGS:
        on_run(train(log_dir / "sweep" / f"lr{rate:g}_seed{seed}", rate, seed))


def train(run: Path, rate: float, seed: int) -> float:
    model = digits.network(seed)
    schedule = schedules.CosineDecay(rate, EPOCHS * digits.STEPS_PER_EPOCH, alpha=0.1)
    model.compile(Adam(schedule), "sparse_categorical_crossentropy", metrics=["accuracy"])
    history = model.fit(
        digits.x,
        digits.y,
        batch_size=digits.BATCH_SIZE,
        epochs=EPOCHS,
        validation_data=digits.validation_data,
        validation_batch_size=2048,
        shuffle=False,
        verbose=0,
        callbacks=[LRCurveCallback(run, hparams={"seed": seed}, verbose=False)],
    )
    return min(history.history["val_loss"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--log-dir", type=Path, default=Path("runs"))
    log_dir = parser.parse_args().log_dir
    range_test(log_dir)
    sweep(log_dir)
