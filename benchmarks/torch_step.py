"""What recording two groups' rates adds to a PyTorch step, beside `SummaryWriter.add_scalar`.

    python -m benchmarks.torch_step [--steps N] [--rounds N]

The optimizer's update is empty, so that its noise does not drown the difference. The rates change
at every step. Each time includes the final flush, and the same round's bare loop is subtracted.
"""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.utils.tensorboard import SummaryWriter

from benchmarks.common import interleaved, ratio, spread, timed, verdict
from tb_lr_plugin import Recorder, load

TARGET = 0.1
GROUPS = ("head", "backbone")


class Idle(torch.optim.Optimizer):
    def __init__(self) -> None:
        groups = [{"params": [torch.zeros(1)], "name": name} for name in GROUPS]
        super().__init__(groups, {"lr": 1.0})

    def step(self, closure: Any = None) -> Any:
        pass


def train(optimizer: Idle, steps: int, writer: SummaryWriter | None = None) -> None:
    for step in range(1, steps + 1):
        optimizer.step()
        for group in optimizer.param_groups:
            if writer:
                writer.add_scalar(group["name"], group["lr"], step)
            group["lr"] *= 0.99999


def bare(steps: int, folder: str) -> None:
    train(Idle(), steps)


def recorder(steps: int, folder: str) -> None:
    optimizer = Idle()
    with Recorder(folder, verbose=False) as recording:
        recording.watch(optimizer)
        train(optimizer, steps)


def add_scalar(steps: int, folder: str) -> None:
    with SummaryWriter(folder) as writer:
        train(Idle(), steps, writer)


def microseconds(method: Callable[[int, str], None], steps: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        seconds = timed(lambda: method(steps, folder))
        if method is recorder:
            rates = load(folder).runs["."].learning_rates
            assert [len(rates[name]) for name in GROUPS] == [steps] * len(GROUPS)
    return seconds / steps * 1e6


def main(steps: int, rounds: int) -> None:
    methods = bare, recorder, add_scalar
    for method in methods:
        microseconds(method, 100)
    times = interleaved({m.__name__: partial(microseconds, m, steps) for m in methods}, rounds)
    ours, theirs = (
        [whole - loop for whole, loop in zip(times[name], times["bare"], strict=True)]
        for name in ("recorder", "add_scalar")
    )
    share = ratio(ours, theirs)
    print(f"A PyTorch step with two groups, in {rounds} rounds of {steps:,} steps")
    print(f"  the bare loop    {spread(times['bare'], 'µs', 2)}")
    print(f"  Recorder adds    {spread(ours, 'µs', 2)}")
    print(f"  add_scalar adds  {spread(theirs, 'µs', 2)}")
    print(f"  ratio            {share:.3f}, {verdict(share, TARGET)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=20_000)
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    main(options.steps, options.rounds)
