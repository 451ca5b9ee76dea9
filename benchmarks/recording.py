"""The bytes that a step takes on disk, and the recorder's memory over ten million steps."""

import math
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from benchmarks.common import verdict
from benchmarks.read_stock import scalar
from tb_lr_plugin import Recorder

STEPS = 1_000_000

PEAK = """
import resource, sys
from tb_lr_plugin import Recorder

with Recorder(sys.argv[1]) as recorder:
    for step in range(1, int(sys.argv[2]) + 1):
        recorder.step(lr=1 / step)
        if step % 10_000 == 0:
            recorder.log_metrics({"val_loss": 1 / step}, epoch=step // 10_000)
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
print(peak / 1e6 * (1 if sys.platform == "darwin" else 1024))
"""


def cosine(step: int) -> float:
    return 1e-3 * (1 + math.cos(math.pi * step / (STEPS + 1))) / 2


def write_run(folder: Path, rate: Callable[[int], float] = cosine) -> int:
    """A million steps in a hundred epochs. Returns its size."""
    with Recorder(folder) as recorder:
        for step in range(1, STEPS + 1):
            recorder.step(lr=rate(step))
            if step % 10_000 == 0:
                recorder.log_metrics({"val_loss": abs(step / STEPS - 0.7)}, epoch=step // 10_000)
    return sum(path.stat().st_size for path in folder.rglob("events.*"))


def main() -> None:
    with tempfile.TemporaryDirectory() as root:
        print("Bytes for each step and group")
        for name, rate, target in (("cosine", cosine, 9), ("constant", lambda _: 1e-3, 1)):
            size = write_run(Path(root, name), rate) / STEPS
            print(f"  {name:9} {size:.2f}, {verdict(size, target)}")
        sizes = [len(scalar("learning_rate", STEPS, 1e-3, tensor)) for tensor in (False, True)]
        print(f"  scalars   {sizes[0]} as PyTorch writes them, {sizes[1]} as Keras 3 does")

        short, long = (
            float(subprocess.check_output([sys.executable, "-c", PEAK, f"{root}/{n}", str(n)]))
            for n in (STEPS, 10 * STEPS)
        )
        print("The recording process's peak memory")
        print(f"  1M steps  {short:.0f} MB")
        print(f"  10M steps {long:.0f} MB, {long / short:.2f}x, {verdict(long / short, 1.05)}")


if __name__ == "__main__":
    main()
