"""What the hooks of `tb-lr record` add to a step of a plain torch script.

    python -m benchmarks.record_command [--steps N] [--rounds N]

The optimizer's update is empty, so that its noise does not drown the difference. Each step also
prints a line that `--printed` matches. The time is the process's CPU time, on all its threads.
"""

import argparse
import subprocess
import sys
import tempfile
from functools import partial

from benchmarks.common import interleaved, spread, verdict

TARGET_MICROSECONDS = 30
TB_LR = [sys.executable, "-c", "from tb_lr_plugin._cli import main; main()"]
SCRIPT = """
import sys, time, torch

class Idle(torch.optim.Optimizer):
    def step(self):
        pass

optimizer, steps = Idle([torch.zeros(1)], {"lr": 1.0}), int(sys.argv[1])
for count in (100, steps):  # The first steps import what a recording needs.
    began = time.process_time()
    for step in range(count):
        optimizer.step()
        optimizer.param_groups[0]["lr"] *= 0.99999
        print(f"loss {1 / (step + 1):.6f}")
print((time.process_time() - began) / steps * 1e6)
"""


def microseconds(launcher: list[str], steps: int) -> float:
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as output:
        command = [*launcher, sys.executable, "-c", SCRIPT, str(steps)]
        subprocess.run(command, cwd=folder, stdout=output, stderr=subprocess.DEVNULL, check=True)
        output.seek(0)
        return float(output.readlines()[-1])


def main(steps: int, rounds: int) -> None:
    launchers = {
        "bare": [],
        "the rate": [*TB_LR, "record"],
        "the rate and a printed loss": [*TB_LR, "record", "--printed", r"loss (?P<loss>\S+)"],
    }
    times = interleaved({n: partial(microseconds, c, steps) for n, c in launchers.items()}, rounds)
    bare = times.pop("bare")
    print(
        f"tb-lr record, in {rounds} rounds of {steps:,} steps; a bare step: {spread(bare, 'µs', 1)}"
    )
    for name, values in times.items():
        added = sorted(value - base for value, base in zip(values, bare, strict=True))
        met = verdict(added[len(added) // 2], TARGET_MICROSECONDS)
        print(f"  {name} adds {spread(added, 'µs', 1)}, {met}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=50_000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    main(options.steps, options.rounds)
