"""Writes the logs that the browser tests look at, through the public Recorder."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from tb_lr_plugin import Recorder

STEPS_PER_EPOCH = 20
HOSTILE = '<img src=x onerror="top.attacked=1">\'&=#'
#: The runs of `write_project`, by their best val_loss.
RANKED = ["decay", "constant", "rotated", "layers", "restarted", HOSTILE, "diverged"]

Schedule = Callable[[int], float | Mapping[str, float]]


def train(
    folder: Path,
    losses: Sequence[float],
    rate: Schedule = lambda step: 1e-3,
    *,
    keep_best: int = 0,
    saves: bool = True,
    steps_per_epoch: int = STEPS_PER_EPOCH,
) -> None:
    """One epoch for each of `losses`. Accuracy and "spread" fall as the loss rises."""
    # A setting of its own keeps each run out of a sweep.
    with Recorder(folder, keep_best=keep_best, hparams={"model": folder.name}) as recorder:
        for epoch, loss in enumerate(losses, 1):
            for step in range((epoch - 1) * steps_per_epoch + 1, epoch * steps_per_epoch + 1):
                recorder.step(lr=rate(step))
            metrics = {"val_loss": loss, "loss": loss / 2, "val_accuracy": 1 - loss}
            recorder.log_metrics({**metrics, "spread": 10 - loss}, epoch=epoch)
            if saves:
                recorder.log_checkpoint(save(folder, epoch))


def save(folder: Path, epoch: int) -> Path:
    path = folder / f"epoch_{epoch:02d}.keras"
    folder.mkdir(parents=True, exist_ok=True)
    path.write_text(f"the weights of epoch {epoch}")
    return path


def write_project(root: Path) -> None:
    """A few runs, each with one thing that the tab has to show."""
    decay = [0.9, 0.6, 0.45, 0.4, 0.38146, 0.41, 0.43, 0.47]
    train(root / "decay", decay, lambda step: 4.7e-3 / step)
    train(root / "constant", [0.8, 0.5, 0.42, 0.44, 0.48, 0.52])

    train(root / "rotated", [0.85, 0.5, 0.52, 0.55, 0.6], lambda step: 2e-3)
    (root / "rotated" / "epoch_02.keras").unlink()
    (root / "rotated" / "epoch_03.keras").write_text("other weights")

    def layer_wise(step: int) -> dict[str, float]:
        return {f"layer_{depth}": 3e-3 * 0.9**depth / (1 + step / 50) for depth in range(50)}

    train(root / "layers", [0.95, 0.7, 0.58, 0.6], layer_wise)
    train(root / "restarted", [0.9, 0.62, 0.7, 0.75])
    train(root / "restarted", [0.92, 0.8, 0.85], saves=False)
    train(root / HOSTILE, [0.9, 0.65, 0.7])
    train(root / "diverged", [0.9, 0.7, 0.8, 0.85, math.nan, math.nan], lambda step: 4e-3)


def write_third_party(folder: Path, scalars: Mapping[str, Mapping[int, float]]) -> None:
    """Plain scalars by tag and step, as a hand-written loop without the plugin logs them."""
    folder.mkdir(parents=True)
    with (folder / "events.out.tfevents.1700000000.host").open("wb") as file:
        writer = RecordWriter(file)
        for tag, points in scalars.items():
            for step, value in points.items():
                summary = Summary(value=[Summary.Value(tag=tag, simple_value=value)])
                event = Event(wall_time=1.7e9, step=step, summary=summary)
                writer.write(event.SerializeToString())
