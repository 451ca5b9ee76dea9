"""The logs that the benchmarks open."""

import math
import shutil
from collections.abc import Callable
from pathlib import Path

from tb_lr_plugin import Recorder
from tb_lr_plugin._format.framing import frame
from tests.read.logs import event

STEPS = 1_000_000
SPIKE = 654_321
#: The steps between two flushes, when training makes ten a second.
SLOW_FLUSH = 30


def cosine(step: int) -> float:
    return 1e-3 * (1 + math.cos(math.pi * step / (STEPS + 1))) / 2


def noisy(step: int) -> float:
    return 2 + math.sin(step) - step / STEPS


def spiked(step: int) -> float:
    return 1.0 if step == SPIKE else cosine(step)


def long_run(
    folder: Path,
    rate: Callable[[int], float] = cosine,
    slow: bool = False,
    loss: bool = False,
    steps: int = STEPS,
) -> Path:
    """A million steps in a hundred epochs."""
    with Recorder(folder) as recorder:
        for step in range(1, steps + 1):
            recorder.step(lr=rate(step))
            if loss:
                recorder.log_metrics({"loss": noisy(step)})
            if step % 10_000 == 0:
                recorder.log_metrics({"val_loss": abs(step / STEPS - 0.7)}, epoch=step // 10_000)
            elif slow and step % SLOW_FLUSH == 0:
                recorder._loop.session.flush()  # What its timer would do, without the day's wait.
    return folder


def saving_run(folder: Path, epochs: int) -> Path:
    (folder / "checkpoints").mkdir(parents=True)
    with Recorder(folder) as recorder:
        for epoch in range(1, epochs + 1):
            for step in range(20 * epoch, 20 * epoch + 20):
                recorder.step(lr=1 / step)
            recorder.log_metrics({"val_loss": abs(epoch - 3), "loss": 1 / epoch}, epoch=epoch)
            (path := folder / "checkpoints" / f"{epoch}.keras").write_bytes(b"%d" % epoch)
            recorder.log_checkpoint(path)
    return folder


def copies(run: Path, count: int) -> tuple[Path, Path]:
    """Two log directories: with a tenth of `count` copies of the run, and with all."""
    small, large = run.with_name("small"), run.with_name("large")
    for index in range(count):
        shutil.copytree(run, large / f"run_{index}")
        if index < count // 10:
            shutil.copytree(run, small / f"run_{index}")
    return small, large


def scalar(tag: str, step: int, value: float, tensor: bool) -> bytes:
    """As Keras 3 writes it, or else as PyTorch does."""
    return frame(event(tag, value, step, 1.7e9 + step / 10, tensor).SerializeToString())
