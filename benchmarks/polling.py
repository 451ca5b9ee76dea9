"""Eight clients poll for a minute while four runs write: no error, no torn answer, no growth."""

import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.common import verdict
from benchmarks.server import Server, serve

SECONDS, CLIENTS, WRITERS = 60, 8, 4

# Every value follows from its step, so that a client can check all that it gets. A run begins
# long, or its answers would grow through the minute, and the memory that it takes to make them.
WRITER = """
import sys, time
from tb_lr_plugin import Recorder

with Recorder(sys.argv[1]) as recorder:
    step = 0
    for epoch in range(1, int(sys.argv[2]) * 4):
        for step in range(step + 1, 200_000 + 500 * epoch):
            recorder.step(lr=1 / step)
        recorder.log_metrics({"val_loss": 1 / step}, epoch=epoch)
        with open(sys.argv[1] + "/last.pt", "w") as file:
            file.write(str(epoch))
        recorder.log_checkpoint(file.name)
        time.sleep(0.25)
"""


def poll(server: Server, until: float) -> int:
    answers = 0
    reached: dict[str, int] = {}
    while time.monotonic() < until:
        overview = server.get("runs")
        assert overview["problems"] == []
        for run in server.curves([run["name"] for run in overview["runs"]]):
            lines = [*run["metric"], *(line for curve in run["rates"] for line in curve["lines"])]
            for line in lines:
                assert line["step"] == sorted(set(line["step"]))
                assert line["y"] == [1 / step for step in line["step"]]
            last = max((line["step"][-1] for line in lines), default=0)
            assert last >= reached.get(run["name"], 0)
            reached[run["name"]] = last
        answers += 2
    assert len(reached) == WRITERS
    return answers


def main() -> None:
    with tempfile.TemporaryDirectory() as root, serve(Path(root)) as server:
        command = [sys.executable, "-c", WRITER]
        writers = [
            subprocess.Popen([*command, f"{root}/{i}", str(SECONDS)]) for i in range(WRITERS)
        ]
        with ThreadPoolExecutor(CLIENTS) as pool:
            until = time.monotonic() + SECONDS
            clients = [pool.submit(poll, server, until) for _ in range(CLIENTS)]
            memory = []
            for _ in range(4):
                time.sleep(SECONDS / 4)
                memory.append(server.megabytes)
            answers = sum(client.result() for client in clients)
        assert [writer.wait() for writer in writers] == [0] * WRITERS
    growth = memory[-1] / memory[1]
    print(f"{CLIENTS} clients polling {WRITERS} live runs for {SECONDS} s")
    print(f"  {answers:,} answers, with no error and every value right")
    print(f"  memory each quarter: {', '.join(f'{value:.0f}' for value in memory)} MB", end="; ")
    print(f"{growth:.2f}x over the second half, {verdict(growth, 1.1)}")


if __name__ == "__main__":
    main()
