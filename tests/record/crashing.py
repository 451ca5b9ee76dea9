"""Kills a training process at a random moment and checks what it leaves.

Run it as `python -m tests.record.crashing 200` for a soak.
"""

import random
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np

from tb_lr_plugin import load
from tests.support import ROOT

# It prints each epoch once its metrics are flushed and its checkpoint is secured.
TRAINING = """
import sys
from tb_lr_plugin import Recorder

folder, first = sys.argv[1], int(sys.argv[2])
recorder = Recorder(folder + "/run", keep_best=2)
for epoch in range(first, 10**6):
    for step in range(50 * epoch - 49, 50 * epoch + 1):
        recorder.step(lr=1 / step)
    recorder.log_metrics({"val_loss": 1 / epoch + (epoch % 3 == 0)}, epoch=epoch)
    with open(folder + "/model.pt", "wb") as file:
        file.write(b"%08d" % epoch * 30_000)
    recorder.log_checkpoint(folder + "/model.pt")
    print(epoch, flush=True)
"""


def kill_and_check(folder, first_epoch, seed):
    """Returns the last epoch that was complete."""
    process = subprocess.Popen(
        [sys.executable, "-c", TRAINING, str(folder), str(first_epoch)],
        cwd=ROOT,
        stdout=subprocess.PIPE,
    )
    with process:
        done = [process.stdout.readline()]
        time.sleep(random.Random(seed).uniform(0, 0.08))
        process.kill()
        last = int([*done, *process.stdout.readlines()][-1])

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        run = load(folder / "run").runs["."]
    steps = np.arange(1, 50 * last + 1)
    rates = run.learning_rates["default"]
    assert np.array_equal(rates.steps[: len(steps)], steps)
    assert np.array_equal(rates.values[: len(steps)], 1 / steps)
    assert len(run.metrics["val_loss"]) >= last

    best = run.best(restorable=True)
    assert best.epoch >= last - (last % 3 == 0)
    assert Path(best.checkpoint.path).read_bytes() == b"%08d" % best.epoch * 30_000
    return last


def soak(folder, kills):
    """Each process resumes where the last one was killed; every tenth begins a new folder."""
    last = 0
    for seed in range(kills):
        last = kill_and_check(_made(folder / str(seed // 10)), last * bool(seed % 10) + 1, seed)


def _made(folder):
    folder.mkdir(exist_ok=True)
    return folder


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        soak(Path(scratch), int(sys.argv[1]))
    print(f"{sys.argv[1]} kills: the log opened and the best loaded after each.")
