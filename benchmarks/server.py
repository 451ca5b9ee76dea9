"""A real TensorBoard to measure, and the requests that the tab makes of it."""

import gzip
import json
import re
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlencode

import psutil

# It runs as where TensorFlow is not installed, whose import would dwarf all that we measure.
MAIN = """
import sys, types
sys.modules["tensorboard.compat.notf"] = types.ModuleType("notf")
from tensorboard import main
if sys.argv.pop(1) == "without":
    from importlib import metadata
    every = metadata.entry_points
    metadata.entry_points = lambda **k: [e for e in every(**k) if e.name != "lr_curve"]
main.run_main()
"""
RUNS_PER_REQUEST = 25


class Server:
    def __init__(self, url: str, pid: int, startup: float) -> None:
        self.url, self.startup, self._process = url, startup, psutil.Process(pid)
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    @property
    def megabytes(self) -> float:
        return self._process.memory_info().rss / 1e6

    def fetch(self, path: str) -> dict:
        request = urllib.request.Request(self.url + path, headers={"Accept-Encoding": "gzip"})
        with self._opener.open(request) as response:
            body = response.read()
            return json.loads(
                gzip.decompress(body) if response.headers["Content-Encoding"] else body
            )

    def get(self, route: str, **query: object) -> dict:
        return self.fetch(f"data/plugin/lr_curve/{route}?{urlencode(query, doseq=True)}")

    def runs(self) -> list[str]:
        while (overview := self.get("runs"))["loading"]:
            pass
        return [run["name"] for run in overview["runs"]]

    def curves(self, runs: list[str], **view: object) -> list[dict]:
        batches = (runs[i : i + RUNS_PER_REQUEST] for i in range(0, len(runs), RUNS_PER_REQUEST))
        return [
            run for b in batches for run in self.get("curves", run=b, width=800, **view)["runs"]
        ]


@contextmanager
def serve(log_dir: Path, plugin: bool = True) -> Iterator[Server]:
    command = [sys.executable, "-c", MAIN, "with" if plugin else "without"]
    command += ["--logdir", str(log_dir), "--host", "127.0.0.1", "--port", "0"]
    began = time.perf_counter()
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            for line in process.stderr:
                if banner := re.search(r"TensorBoard \S+ at (http://\S+)", line):
                    yield Server(banner[1], process.pid, time.perf_counter() - began)
                    return
            raise RuntimeError("TensorBoard did not start.")
        finally:
            process.terminate()
