"""Opens a million third-party scalars beside TensorBoard's Rust server, and 2 GB of images.

    python -m benchmarks.read_existing [--scalars N] [--rounds N] [--image-gb N] [--runs N]

Every measurement has a process of its own. Ours is timed from `load` to the best value and the raw
series, with checksums. The server is timed by its own report of its load cycle, without them.
"""

import argparse
import json
import math
import os
import re
import struct
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import tensorboard_data_server
from tensorboard.compat.proto import event_pb2

from benchmarks.common import ratio, spread, verdict
from benchmarks.logs import scalar
from tb_lr_plugin._format.framing import frame

TAGS = ("lr", "Loss/train", "grad_norm", "Loss/val")

OPEN = """
import json, sys, time
from benchmarks.common import peak_megabytes
from tb_lr_plugin import load

began = time.perf_counter()
logs = load(sys.argv[1])
best, (run,) = logs.best(), logs.runs.values()
opened = time.perf_counter() - began
points = sum(map(len, (*run.learning_rates.values(), *run.metrics.values())))
seconds = time.perf_counter() - began
facts = {"points": points, "best": best.value, "megabytes": peak_megabytes()}
print(json.dumps({"opened": opened, "seconds": seconds, **facts}))
"""

RELOAD = """
import json, sys, time
from tb_lr_plugin._read.directory import LogDirectory

directory, seconds = LogDirectory({"": sys.argv[1]}), []
for _ in range(6):
    began = time.perf_counter()
    directory.refresh()
    runs = directory.runs()
    seconds.append(time.perf_counter() - began)
print(json.dumps({"first": seconds[0], "again": sorted(seconds[1:])[2], "runs": len(runs)}))
"""


def write_log(folder: Path, steps: int, tensor: bool = False, image: bytes = b"") -> float:
    """Returns the lowest validation loss."""
    folder.mkdir(parents=True)
    lowest = math.inf
    with open(folder / "events.out.tfevents.1700000000.host", "wb") as file:
        file.write(frame(event_pb2.Event(file_version="brain.Event:2").SerializeToString()))
        for step in range(steps):
            for index, tag in enumerate(TAGS):
                value = 2 + math.sin(step * 0.37 + index) * (1 - step / steps)
                file.write(scalar(tag, step, value, tensor))
            lowest = min(lowest, value)
            if image:
                event = event_pb2.Event(wall_time=1.7e9 + step / 10, step=step)
                event.summary.value.add(tag="sample").image.encoded_image_string = image
                file.write(frame(event.SerializeToString()))
    return float(struct.unpack("<f", struct.pack("<f", lowest))[0])


def ours(code: str, folder: Path) -> Any:
    return json.loads(subprocess.check_output([sys.executable, "-c", code, folder]))


def rust(folder: Path) -> float:
    command = [tensorboard_data_server.server_binary(), f"--logdir={folder}", "--verbose"]
    command += ["--host=127.0.0.1", "--port=0", "--die-after-stdin", "--reload=once"]
    command += ["--samples-per-plugin=scalars=all"]
    with subprocess.Popen(
        command, text=True, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    ) as server:
        assert server.stdin
        assert server.stderr
        for line in server.stderr:
            if done := re.search(r"Finished load cycle \(([\d.]+)(s|ms)\)", line):
                server.stdin.close()
                return float(done[1]) / (1 if done[2] == "s" else 1000)
    raise RuntimeError("The data server did not report a load cycle.")


def scalars(folder: Path, count: int, rounds: int, tensor: bool) -> None:
    lowest = write_log(folder, count // len(TAGS), tensor)
    own, peer = [], []
    for _ in range(rounds):
        result = ours(OPEN, folder)
        assert (result["points"], result["best"]) == (count // len(TAGS) * len(TAGS), lowest)
        own.append(result["seconds"])
        peer.append(rust(folder))
    share = ratio(own, peer)
    print(f"{count:,} {'tensor' if tensor else 'simple_value'} scalars")
    print(f"  ours         {spread(own)}")
    print(f"  Rust server  {spread(peer)}")
    print(f"  ratio        {share:.2f}, {verdict(share, 0.5)}")


def images(folder: Path, gigabytes: float) -> None:
    image = os.urandom(250_000)
    lowest = write_log(folder, round(gigabytes * 1e9 / len(image)), image=image)
    result = ours(OPEN, folder)
    assert result["best"] == lowest
    print(f"{gigabytes:g} GB of images among scalars")
    print(f"  opened in    {result['seconds']:.2f} s")
    print(f"  peak memory  {result['megabytes']:.0f} MB, {verdict(result['megabytes'], 200)}")


def sweep(folder: Path, runs: int, rounds: int) -> None:
    for index in range(runs):
        write_log(folder / f"run_{index}", 100)
    results = [ours(RELOAD, folder) for _ in range(rounds)]
    assert all(result["runs"] == runs for result in results)
    first, again = ([result[key] for result in results] for key in ("first", "again"))
    share = ratio(again, first)
    print(f"{runs:,} third-party runs of 400 scalars")
    print(f"  first load   {spread(first)}")
    print(f"  nothing new  {spread(again)}")
    print(f"  ratio        {share:.3f}, {verdict(share, 0.02)}")


@contextmanager
def log_dir() -> Iterator[Path]:
    """Two folders deep, because the reader looks that far up for checkpoints."""
    with tempfile.TemporaryDirectory() as root:
        yield Path(root, "project", "runs")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--scalars", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--image-gb", type=float, default=2)
    parser.add_argument("--runs", type=int, default=1000)
    options = parser.parse_args()
    for tensor in (False, True) if options.scalars else ():
        with log_dir() as folder:
            scalars(folder, options.scalars, options.rounds, tensor)
    if options.runs:
        with log_dir() as folder:
            sweep(folder, options.runs, options.rounds)
    if options.image_gb:
        with log_dir() as folder:
            images(folder, options.image_gb)


if __name__ == "__main__":
    main()
