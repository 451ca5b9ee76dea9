"""A real TensorBoard to measure, and the requests that the tab makes of it."""

import gzip
import json
import re
import subprocess
import sys
import time
import urllib.error
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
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
    metadata.entry_points = lambda **k: metadata.EntryPoints(
        e for e in every().select(group="tensorboard_plugins") if e.name != "lr_curve"
    )
main.run_main()
"""
# These, and the widths in `curves`, are the tab's.
RUNS_PER_REQUEST = CHECKED_AT_FIRST = 25


class Server:
    def __init__(self, url: str, pid: int, startup: float) -> None:
        self.url, self.startup, self._process = url, startup, psutil.Process(pid)
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    @property
    def megabytes(self) -> float:
        return self._process.memory_info().rss / 1e6

    def fetch(self, path: str) -> Any:
        request = urllib.request.Request(self.url + path, headers={"Accept-Encoding": "gzip"})
        with self._opener.open(request) as response:
            body = response.read()
            return json.loads(
                gzip.decompress(body) if response.headers["Content-Encoding"] else body
            )

    def fetch_if_found(self, path: str) -> Any:
        """As `fetch`, but None for what the server does not have yet."""
        try:
            return self.fetch(path)
        except urllib.error.HTTPError as error:
            if error.code != 404:
                raise
            return None

    def get(self, route: str, **query: object) -> Any:
        return self.fetch(f"data/plugin/lr_curve/{route}?{urlencode(query, doseq=True)}")

    def runs(self) -> list[str]:
        while (overview := self.get("runs"))["loading"]:
            pass
        return [run["name"] for run in overview["runs"]]

    def curves(self, runs: list[str], **view: object) -> list[Any]:
        batches = (runs[i : i + RUNS_PER_REQUEST] for i in range(0, len(runs), RUNS_PER_REQUEST))
        view["width"] = 100 if len(runs) > 200 else 400 if len(runs) > CHECKED_AT_FIRST else 800
        return [run for batch in batches for run in self.get("curves", run=batch, **view)["runs"]]


@contextmanager
def serve(log_dir: Path, plugin: bool = True, package: Path | None = None) -> Iterator[Server]:
    """A running TensorBoard, with the plugin from the folder `package` if that is given."""
    command = [sys.executable, "-c", MAIN, "with" if plugin else "without"]
    command += ["--logdir", str(log_dir), "--host", "127.0.0.1", "--port", "0"]
    began = time.perf_counter()
    with subprocess.Popen(command, cwd=package, stderr=subprocess.PIPE, text=True) as process:
        try:
            lines = []
            for line in process.stderr or ():
                lines.append(line)
                if banner := re.search(r"TensorBoard \S+ at (http://\S+)", line):
                    yield Server(banner[1], process.pid, time.perf_counter() - began)
                    return
            raise RuntimeError(f"TensorBoard did not start. It wrote:\n{''.join(lines)}")
        finally:
            process.terminate()
