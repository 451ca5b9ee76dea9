"""A rate and a loss at each of a million steps: recording, size, opening, reloading, resuming."""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import read_existing, released
from benchmarks.common import interleaved, ratio, spread, timed, verdict
from benchmarks.logs import SLOW_FLUSH, STEPS, cosine, long_run, noisy, scalar
from tb_lr_plugin import Recorder
from tb_lr_plugin._read.directory import LogDirectory

OPEN = """
import json, sys, time
from benchmarks.common import peak_megabytes
from tb_lr_plugin import load

before, began = peak_megabytes(), time.perf_counter()
(run,) = load(sys.argv[1]).runs.values()
run.best()
opened, memory = time.perf_counter() - began, peak_megabytes() - before
points = sum(map(len, (*run.learning_rates.values(), *run.metrics.values())))
assert points >= int(sys.argv[2])
seconds, arrays = time.perf_counter() - began, peak_megabytes() - before
print(json.dumps({"opened": opened, "seconds": seconds, "memory": memory, "arrays": arrays}))
"""
RECORD = """
import math, sys
from tb_lr_plugin import Recorder
with Recorder(sys.argv[1]) as recorder:
    for step in range(1, int(sys.argv[2]) + 1):
        recorder.step(1 / step)
        recorder.log_metrics({"loss": math.sin(step)})
        if step % 10_000 == 0:
            recorder.log_metrics({"val_loss": 1 / step}, step // 10_000)
print(0)
"""
RESUME = """
import sys, time
from tb_lr_plugin import Recorder
recorder, began = Recorder(sys.argv[1]), time.perf_counter()
recorder.step(0.1)
print(time.perf_counter() - began)
"""


def run(code: str, *arguments: object, cwd: Path = released.ROOT) -> Any:
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return json.loads(subprocess.check_output(command, cwd=cwd))


def report(what: str, ours: list[float], peer: str, theirs: list[float], target: float) -> None:
    share = ratio(ours, theirs)
    print(f"{what}: {spread(ours, digits=4)}; {peer}: {spread(theirs, digits=4)}")
    print(f"  {share:.3f}x, {verdict(share, target)}")


def recording(root: Path, rounds: int, steps: int = 50_000) -> None:
    from torch.utils.tensorboard import SummaryWriter

    points = [(step, cosine(step), noisy(step)) for step in range(1, steps + 1)]

    def ours() -> None:
        with Recorder(tempfile.mkdtemp(dir=root), monitor=None) as recorder:
            for _, rate, loss in points:
                recorder.step(rate)
                recorder.log_metrics({"loss": loss})

    def peer() -> None:
        with SummaryWriter(tempfile.mkdtemp(dir=root)) as writer:
            for step, rate, loss in points:
                writer.add_scalar("lr", rate, step)
                writer.add_scalar("loss", loss, step)

    times = interleaved({f.__name__: partial(timed, f) for f in (ours, peer)}, rounds)
    report(f"Recording {steps:,} steps", times["ours"], "add_scalar", times["peer"], 0.1)


def as_scalars(folder: Path, loss: bool) -> Path:
    folder.mkdir(parents=True)
    with open(folder / "events.out.tfevents.1.host", "wb") as file:
        for step in range(1, STEPS + 1):
            file.write(scalar("lr", step, cosine(step), tensor=False))
            if loss:
                file.write(scalar("loss", step, noisy(step), tensor=False))
    return folder


def opening(root: Path, rounds: int) -> None:
    fast, slow = (long_run(root / str(slow), slow=slow, loss=True) for slow in (False, True))
    for folder, pace in ((fast, ""), (slow, f" with a flush every {SLOW_FLUSH} steps")):
        size = sum(path.stat().st_size for path in folder.rglob("events.*")) / STEPS
        print(f"Bytes a step{pace}: {size:.2f}, {verdict(size, 18)}")
    memory = run(OPEN, fast, 2 * STEPS)
    size, with_arrays = (memory[key] * 1e6 / STEPS for key in ("memory", "arrays"))
    print(f"Bytes of memory a step, to open: {size:.0f}, {verdict(size, 50)}")
    print(f"  {with_arrays:.0f} with the caller's own copy of the raw arrays, which is 32")

    both, rates = (as_scalars(root / "project" / str(loss), loss) for loss in (True, False))
    slow_rates = long_run(root / "rates", slow=True)
    methods = {
        "fast": lambda: run(OPEN, fast, 2 * STEPS)["seconds"],
        "scalars": lambda: run(OPEN, both, 2 * STEPS)["seconds"],
        "slow": lambda: run(OPEN, slow, 2 * STEPS)["opened"],
        "Rust": partial(read_existing.rust, both),
        "slow rates": lambda: run(OPEN, slow_rates, STEPS)["opened"],
        "Rust rates": partial(read_existing.rust, rates),
    }
    times = interleaved(methods, rounds)
    report("Opening to raw arrays", times["fast"], "as scalars", times["scalars"], 0.25)
    report("Opening, flushed often", times["slow"], "Rust server", times["Rust"], 0.2)
    report("The same, rates alone", times["slow rates"], "Rust server", times["Rust rates"], 0.2)


def reloading(root: Path, rounds: int) -> None:
    def live(steps: int) -> Any:
        recorder = Recorder(root / str(steps), monitor=None)
        directory = LogDirectory({"": str(root / str(steps))})

        def train(count: int) -> None:
            for _ in range(count):
                step = recorder._loop.session.step + 1
                recorder.step(cosine(step))
                recorder.log_metrics({"loss": noisy(step)})
            recorder._loop.session.flush()

        def reload() -> float:
            train(SLOW_FLUSH)
            return timed(directory.refresh)

        train(steps)
        directory.refresh()
        return reload

    times = interleaved({"long": live(STEPS), "short": live(STEPS // 10)}, 20 * rounds)
    report("A live reload at 1M steps", times["long"], "at 100,000", times["short"], 1)


def resuming(root: Path, rounds: int, steps: int = STEPS // 10) -> None:
    def resume(name: str, tree: Path) -> float:
        if not (root / name).exists():
            run(RECORD, root / name, steps, cwd=tree)
        return float(run(RESUME, shutil.copytree(root / name, tempfile.mktemp(dir=root)), cwd=tree))

    trees = {"ours": released.ROOT, "released": released.tree()}
    times = interleaved({name: partial(resume, name, tree) for name, tree in trees.items()}, rounds)
    report(
        f"The start of a resume at {steps:,} steps",
        times["ours"],
        "released",
        times["released"],
        0.1,
    )


PARTS = {f.__name__: f for f in (recording, opening, reloading, resuming)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=PARTS)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    for name in [options.only] if options.only else PARTS:
        with tempfile.TemporaryDirectory() as scratch:
            PARTS[name](Path(scratch), options.rounds)
