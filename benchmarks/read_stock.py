"""Opens stock logs: a million scalars beside TensorBoard's Rust data server, and 2 GB of images.

    python benchmarks/read_stock.py [--scalars N] [--rounds N] [--image-gb N] [--runs N]

Every measurement has a process of its own. Ours is timed from `load` to the best value and the raw
series, with checksums. The server is timed by its own report of its load cycle, without them.
"""

import argparse
import json
import math
import os
import re
import statistics
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import tensorboard_data_server
from tensorboard.compat.proto import event_pb2, types_pb2

from tb_lr_plugin._format.framing import frame

TAGS = ("lr", "Loss/train", "grad_norm", "Loss/val")

OPEN = """
import json, resource, sys, time
from tb_lr_plugin import load

began = time.perf_counter()
logs = load(sys.argv[1])
best, (run,) = logs.best(), logs.runs.values()
points = sum(map(len, (*run.learning_rates.values(), *run.metrics.values())))
seconds = time.perf_counter() - began
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
peak /= 1e6 if sys.platform == "darwin" else 1e6 / 1024
print(json.dumps({"seconds": seconds, "points": points, "best": best.value, "megabytes": peak}))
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


def scalar(tag, step, value, tensor):
    """As Keras 3 writes it, or else as PyTorch does."""
    event = event_pb2.Event(wall_time=1.7e9 + step / 10, step=step)
    entry = event.summary.value.add(tag=tag)
    if tensor:
        entry.metadata.plugin_data.plugin_name = "scalars"
        entry.tensor.dtype = types_pb2.DT_FLOAT
        entry.tensor.tensor_shape.SetInParent()
        entry.tensor.tensor_content = struct.pack("<f", value)
    else:
        entry.simple_value = value
    return frame(event.SerializeToString())


def write_log(folder, steps, tensor=False, image=b""):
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
    return struct.unpack("<f", struct.pack("<f", lowest))[0]


def ours(code, folder):
    return json.loads(subprocess.check_output([sys.executable, "-c", code, folder]))


def rust(folder):
    command = [tensorboard_data_server.server_binary(), f"--logdir={folder}", "--verbose"]
    command += ["--host=127.0.0.1", "--port=0", "--die-after-stdin", "--reload=once"]
    command += ["--samples-per-plugin=scalars=all"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as server:
        for line in server.stderr:
            if done := re.search(r"Finished load cycle \(([\d.]+)(s|ms)\)", line):
                server.stdin.close()
                return float(done[1]) / (1 if done[2] == "s" else 1000)
    raise RuntimeError("The data server did not report a load cycle.")


def spread(values, unit="s"):
    return f"{statistics.median(values):.3f} {unit} ({min(values):.3f} to {max(values):.3f})"


def verdict(value, target):
    return f"target {target}: {'met' if value <= target else 'MISSED'}"


def scalars(folder, count, rounds, tensor):
    lowest = write_log(folder, count // len(TAGS), tensor)
    own, peer = [], []
    for _ in range(rounds):
        result = ours(OPEN, folder)
        assert (result["points"], result["best"]) == (count // len(TAGS) * len(TAGS), lowest)
        own.append(result["seconds"])
        peer.append(rust(folder))
    ratio = statistics.median(own) / statistics.median(peer)
    print(f"{count:,} {'tensor' if tensor else 'simple_value'} scalars")
    print(f"  ours         {spread(own)}")
    print(f"  Rust server  {spread(peer)}")
    print(f"  ratio        {ratio:.2f}, {verdict(ratio, 0.5)}")


def images(folder, gigabytes):
    image = os.urandom(250_000)
    lowest = write_log(folder, round(gigabytes * 1e9 / len(image)), image=image)
    result = ours(OPEN, folder)
    assert result["best"] == lowest
    print(f"{gigabytes:g} GB of images among scalars")
    print(f"  opened in    {result['seconds']:.2f} s")
    print(f"  peak memory  {result['megabytes']:.0f} MB, {verdict(result['megabytes'], 200)}")


def sweep(folder, runs, rounds):
    for index in range(runs):
        write_log(folder / f"run_{index}", 100)
    results = [ours(RELOAD, folder) for _ in range(rounds)]
    assert all(result["runs"] == runs for result in results)
    first, again = ([result[key] for result in results] for key in ("first", "again"))
    ratio = statistics.median(again) / statistics.median(first)
    print(f"{runs:,} stock runs of 400 scalars")
    print(f"  first load   {spread(first)}")
    print(f"  nothing new  {spread(again)}")
    print(f"  ratio        {ratio:.3f}, {verdict(ratio, 0.02)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--scalars", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--image-gb", type=float, default=2)
    parser.add_argument("--runs", type=int, default=1000)
    options = parser.parse_args()
    for measure, arguments in (
        (scalars, (options.scalars, options.rounds, False)),
        (scalars, (options.scalars, options.rounds, True)),
        (sweep, (options.runs, options.rounds)),
        (images, (options.image_gb,)),
    ):
        if arguments[0]:
            with tempfile.TemporaryDirectory() as root:
                measure(Path(root, "project", "runs"), *arguments)


if __name__ == "__main__":
    main()
