"""What a large checkpoint costs the training thread and a reader.

python -m benchmarks.checkpoints [--megabytes N] [--rounds N]
"""

import argparse
import itertools
import os
import shutil
import subprocess
import sys
import tempfile
import time

import numpy as np
import torch

from benchmarks.common import interleaved, ratio, spread, timed, verdict
from tb_lr_plugin import Recorder

READ = """
import numpy.ma  # NumPy would import it on first use.
from tb_lr_plugin._cli import main
read = lambda: int(open("/proc/self/io").read().split()[1])
main(["best", "empty"], standalone_mode=False)  # It imports all that it needs.
before = read()
main(["best", "run"], standalone_mode=False)
print(read() - before)
"""
MEMORY = """
import sys
from benchmarks.common import peak_megabytes
from tb_lr_plugin import Recorder
with Recorder(sys.argv[1] + ".run") as recorder:
    recorder.log_metrics({"val_loss": 1.0})
    before = peak_megabytes()
    recorder.log_checkpoint(sys.argv[1])
print(peak_megabytes() - before)
"""


def printed(code: str, *arguments: str) -> float:
    command = [sys.executable, "-c", code, *arguments]
    return float(subprocess.check_output(command, text=True).split()[-1])


def rest(recorder: Recorder) -> None:
    """An epoch would go by, in which the hashing and the disk catch up."""
    recorder._loop.session._log._background._local.wait(float("inf"))
    time.sleep(0.2)
    recorder._loop.session._log._background._local.wait(float("inf"))
    os.sync()


def rewritten_file(megabytes: int, rounds: int) -> list[float]:
    state = {f"layer{i}.weight": torch.rand(megabytes * 1250) for i in range(200)}
    scores, saves = itertools.count(), []

    def epoch(sign: int) -> float:
        state["layer0.weight"] += 1
        recorder.step(0.1)
        recorder.log_metrics({"val_loss": sign * next(scores)})
        saves.append(timed(lambda: torch.save(state, "last.pt")))
        wait = timed(lambda: recorder.log_checkpoint("last.pt"))
        rest(recorder)
        return wait

    def copy() -> float:
        torch.save(state, "peer.pt")
        took = timed(lambda: shutil.copyfile("peer.pt", "copy.pt"))
        os.remove("copy.pt")
        os.sync()
        return took

    with Recorder("run") as recorder:
        epoch(-1)
        methods = {"ordinary": lambda: epoch(1), "best": lambda: epoch(-1), "copyfile": copy}
        times = interleaved(methods, rounds)
    print(f"torch.save: {spread(saves)}; shutil.copyfile: {spread(times['copyfile'])}")
    report("An ordinary save", times["ordinary"], saves[:rounds], "torch.save", 0.05)
    report("A new best in last.pt", times["best"], times["copyfile"], "shutil.copyfile", 1.2)
    return saves[:rounds]


def linked_best(megabytes: int, saves: list[float]) -> None:
    import tensorflow as tf

    variable = tf.Variable(tf.random.uniform([megabytes * 250_000]))
    manager = tf.train.CheckpointManager(tf.train.Checkpoint(model=variable), "tf", max_to_keep=1)
    save, inner, waits = manager.save, [], []

    def timed_save() -> str:
        inner.append(timed(save))
        return manager.latest_checkpoint

    manager.save = timed_save
    with Recorder("linked") as recorder:
        recorder.watch(manager)
        for score in range(len(saves)):
            variable.assign(variable + 1)
            recorder.step(0.1)
            recorder.log_metrics({"val_loss": -score})
            waits.append(timed(manager.save) - inner[-1])
            rest(recorder)
    report("A new best that is linked", waits, saves, "torch.save", 0.05)


def report(what: str, ours: list[float], peers: list[float], peer: str, target: float) -> None:
    share = ratio(ours, peers)
    print(f"{what}: waits {spread(ours)}, {share:.3f}x {peer}; {verdict(share, target)}")


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--megabytes", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    os.environ["PYTHONPATH"] = os.getcwd()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        saves = rewritten_file(options.megabytes, options.rounds)
        with Recorder("empty") as recorder:
            recorder.log_metrics({"val_loss": 1.0})
        log = sum(e.stat().st_size for e in os.scandir("run/lr_curve") if e.is_file())
        print(f"tb-lr best reads {printed(READ):,.0f} bytes; the log itself has {log:,}")
        torch.save({"replay": np.zeros(options.megabytes * 10**6, np.uint8)}, "peer.pt")
        for name, holds in (("last.pt", "tensors"), ("peer.pt", "a NumPy array")):
            added = printed(MEMORY, name)
            print(f"Memory added, for a file of {holds}: {added:.1f} MB; {verdict(added, 50)}")
        linked_best(options.megabytes, saves)


if __name__ == "__main__":
    main()
