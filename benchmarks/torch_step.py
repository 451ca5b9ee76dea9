"""What recording two groups' rates adds to a PyTorch step, beside `SummaryWriter.add_scalar`.

    python benchmarks/torch_step.py [--steps N] [--rounds N]

The optimizer's update is empty, so that its noise does not drown the difference. The rates change
at every step. Each time includes the final flush, and the same round's bare loop is subtracted.
"""

import argparse
import statistics
import tempfile
import time

import torch
from torch.utils.tensorboard import SummaryWriter

from tb_lr_plugin import Recorder, load

TARGET = 10
GROUPS = ("head", "backbone")


class Idle(torch.optim.Optimizer):
    def __init__(self):
        groups = [{"params": [torch.zeros(1)], "name": name} for name in GROUPS]
        super().__init__(groups, {"lr": 1.0})

    def step(self):
        pass


def train(optimizer, steps, writer=None):
    for step in range(1, steps + 1):
        optimizer.step()
        for group in optimizer.param_groups:
            if writer:
                writer.add_scalar(group["name"], group["lr"], step)
            group["lr"] *= 0.99999


def bare(steps, folder):
    train(Idle(), steps)


def recorder(steps, folder):
    optimizer = Idle()
    with Recorder(folder) as recording:
        recording.watch(optimizer)
        train(optimizer, steps)


def add_scalar(steps, folder):
    with SummaryWriter(folder) as writer:
        train(Idle(), steps, writer)


def microseconds(method, steps):
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        method(steps, folder)
        seconds = time.perf_counter() - began
        if method is recorder:
            rates = load(folder).runs["."].learning_rates
            assert [len(rates[name]) for name in GROUPS] == [steps] * len(GROUPS)
    return seconds / steps * 1e6


def spread(values):
    return f"{statistics.median(values):8.2f}   ({min(values):.2f} to {max(values):.2f})"


def main(steps, rounds):
    methods = [bare, recorder, add_scalar]
    for method in methods:
        microseconds(method, 100)
    rows = []
    for number in range(rounds):
        order = methods[number % 3 :] + methods[: number % 3]
        rows.append({method: microseconds(method, steps) for method in order})

    ours, theirs = ([row[method] - row[bare] for row in rows] for method in methods[1:])
    ratio = statistics.median(theirs) / statistics.median(ours)
    verdict = "met" if ratio >= TARGET else "missed"
    print(f"Microseconds a step: median and range of {rounds} rounds of {steps:,} steps")
    print(f"the bare loop     {spread([row[bare] for row in rows])}")
    print(f"Recorder adds     {spread(ours)}")
    print(f"add_scalar adds   {spread(theirs)}")
    print(f"{ratio:.1f} times cheaper; the target of {TARGET} is {verdict}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=20_000)
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    main(options.steps, options.rounds)
