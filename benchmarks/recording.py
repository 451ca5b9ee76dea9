"""The bytes that a step takes on disk, and the recorder's memory over ten million steps."""

import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.common import verdict
from benchmarks.logs import SLOW_FLUSH, STEPS, cosine, long_run, scalar

PEAK = """
import sys
from benchmarks.common import peak_megabytes
from tb_lr_plugin import Recorder

with Recorder(sys.argv[1]) as recorder:
    for step in range(1, int(sys.argv[2]) + 1):
        recorder.step(lr=1 / step)
        if step % 10_000 == 0:
            recorder.log_metrics({"val_loss": 1 / step}, epoch=step // 10_000)
print(peak_megabytes())
"""


def sizes(root: Path) -> None:
    print("Bytes for each step and group")
    for slow in (False, True):
        for name, rate, target in (("cosine", cosine, 9), ("constant", lambda _: 1e-3, 1)):
            files = long_run(root / f"{name} {slow}", rate, slow).rglob("events.*")
            size = sum(path.stat().st_size for path in files) / STEPS
            pace = f", flushed every {SLOW_FLUSH} steps" if slow else ""
            print(f"  {name:9} {size:.2f}{pace}, {verdict(size, target)}")
    plain, tensor = (len(scalar("lr", STEPS, 1e-3, tensor)) for tensor in (False, True))
    print(f"  scalars   {plain} as PyTorch writes them, {tensor} as Keras 3 does")


def memory(root: Path) -> None:
    short, long = (
        float(subprocess.check_output([sys.executable, "-c", PEAK, root / str(n), str(n)]))
        for n in (STEPS, 10 * STEPS)
    )
    print("The recording process's peak memory")
    print(f"  1M steps  {short:.0f} MB")
    print(f"  10M steps {long:.0f} MB, {long / short:.2f}x, {verdict(long / short, 1.05)}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sizes(Path(scratch))
        memory(Path(scratch))
