"""What comparing 1,000 runs adds to opening them. It is counted in CPU time, from a cold start."""

import math
import random
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.common import ratio, spread, verdict
from benchmarks.logs import scalar
from tb_lr_plugin import Recorder, load

RUNS, EPOCHS, STEPS = 1000, 20, 50
ROUNDS = 5

#: From a run's folder, its rates, its losses and its settings.
Write = Callable[[Path, list[float], list[float], dict[str, float]], None]


def recorded(folder: Path, rates: list[float], losses: list[float], own: dict[str, float]) -> None:
    with Recorder(folder, hparams=own, verbose=False) as recorder:
        for epoch, loss in enumerate(losses):
            for rate in rates[epoch * STEPS : (epoch + 1) * STEPS]:
                recorder.step(lr=rate)
            recorder.log_metrics({"loss": 0.9 * loss, "val_loss": loss}, epoch=epoch + 1)


def logged(folder: Path, rates: list[float], losses: list[float], own: dict[str, float]) -> None:
    folder.mkdir(parents=True)
    with (folder / "events.out.tfevents.1700000000.host").open("wb") as file:
        for step, rate in enumerate(rates, 1):
            file.write(scalar("lr", step, rate, tensor=False))
            if step % STEPS == 0:
                loss = losses[step // STEPS - 1]
                file.write(scalar("loss", step, 0.9 * loss, tensor=False))
                file.write(scalar("val_loss", step, loss, tensor=False))


def write_search(folder: Path, write: Write, grid: bool) -> None:
    """Ten warm-ups by ten rates by ten seeds, or else a warm-up and a rate for each run."""
    chance, length = random.Random(0), EPOCHS * STEPS
    for index in range(RUNS):
        warmup = 20 * (index // 100 + 1) if grid else chance.uniform(10, 500)
        power = -5 + (index % 10 if grid else chance.uniform(0, 9)) / 2
        rates = [
            10**power * min(step / warmup, (length - step) / (length - warmup))
            for step in range(1, length + 1)
        ]
        best = 0.3 + 0.05 * (power + 3) ** 2 + chance.gauss(0, 0.01)
        losses = [best + math.exp(-epoch / 4) for epoch in range(EPOCHS)]
        write(folder / f"run_{index}", rates, losses, {"seed": index, "warmup": warmup})


def measure(folder: Path, sweeps: int) -> None:
    opening, comparing = [], []
    for _ in range(ROUNDS):
        began = time.process_time()
        logs = load(folder)
        opened = time.process_time()
        found = logs.compare()
        opening.append(opened - began)
        comparing.append(time.process_time() - opened)
        assert len(found) == sweeps, len(found)
    share = ratio(comparing, opening)
    print(f"  load {spread(opening)}, compare {spread(comparing)}")
    print(f"  compare adds {share:.2f} of load; {verdict(share, 0.2)}")


def main() -> None:
    for title, write, grid in (
        ("recorded, in ten sweeps", recorded, True),
        ("recorded, in a random search", recorded, False),
        ("third-party, in ten sweeps", logged, True),
    ):
        with tempfile.TemporaryDirectory() as folder:
            print(f"{RUNS:,} runs of {EPOCHS * STEPS:,} steps, {title}")
            write_search(Path(folder), write, grid)
            measure(Path(folder), 10 if grid else 1)


if __name__ == "__main__":
    main()
