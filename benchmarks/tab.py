"""How long the tab takes at scale: against the first release, and in Chromium."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

from playwright.sync_api import Page, expect, sync_playwright

from benchmarks import released
from benchmarks.common import ratio, spread, timed, verdict
from benchmarks.logs import SPIKE, copies, long_run, saving_run
from benchmarks.server import serve
from tests.browser.harness import launch_chromium, open_tab
from tests.browser.tab import Tab

# Chromium reports each task that holds the page's thread for over 50 ms.
WATCH = """() => {
  window.blocked = 0;
  new PerformanceObserver((tasks) => {
    for (const task of tasks.getEntries()) window.blocked = Math.max(window.blocked, task.duration);
  }).observe({ type: "longtask" });
}"""


WRITE = """
import pathlib, sys
from benchmarks.logs import long_run, spiked
long_run(pathlib.Path(sys.argv[1]), spiked, slow=True)
"""
#: In steps: within one chunk, the most that is read raw, and one that the outline serves.
ZOOMS = (1000, 40_000, 400_000)


def visit(package: Path, log_dir: Path) -> dict[str, float]:
    """The requests of a tab with every run checked, answered by the package in that folder."""
    here = Path.cwd()
    os.chdir(package)
    try:
        with serve(log_dir) as server:
            drawn = []
            seconds = {"first chart": timed(lambda: drawn.extend(server.curves(server.runs())))}
            assert all(SPIKE in run["rates"][0]["lines"][0]["step"] for run in drawn)
            names = [run["name"] for run in drawn]
            for span in ZOOMS:
                view = {"from": SPIKE - span // 2, "to": SPIKE + span // 2, "checkpoints": "no"}
                seconds[f"zoom {span:,}"] = timed(partial(server.curves, names, **view))
            return seconds
    finally:
        os.chdir(here)


def against_release(root: Path, rounds: int, runs: int) -> None:
    """Each package reads the logs that its own Recorder wrote."""
    sides = []
    for name, package in (("now", released.ROOT), ("released", released.tree())):
        subprocess.run([sys.executable, "-c", WRITE, root / name / "run"], cwd=package, check=True)
        sides.append((package, copies(root / name / "run", runs)[1], defaultdict(list)))
    for number in range(rounds):
        for package, log_dir, results in sides[:: -1 if number % 2 else 1]:
            for name, seconds in visit(package, log_dir).items():
                results[name].append(seconds)
    print(f"{runs} runs of 1M rates, flushed every 30 steps, against commit {released.COMMIT}")
    ours, theirs = (results for *_, results in sides)
    for name, seconds in ours.items():
        factor, target = ratio(seconds, theirs[name]), 0.6 if name == "first chart" else 0.4
        print(f"  {name:14} {spread(seconds)}, released {spread(theirs[name])}", end=", ")
        print(f"{factor:.2f}x, {verdict(factor, target)}")


def actions(tab: Tab) -> dict[str, Callable[[], object]]:
    def sweep_pointer() -> None:
        tab.page.mouse.move(*tab.point(tab.metric_chart, 0.1, 0.5))
        tab.page.mouse.move(*tab.point(tab.metric_chart, 0.9, 0.5), steps=10)

    return {
        "check all": tab.frame.get_by_label("Check all runs").check,
        "ten moves": sweep_pointer,
        "zoom": lambda: tab.drag(tab.rate_chart, 0.6, 0.7),
    }


def use(page: Page, url: str) -> dict[str, tuple[float, float]]:
    """By action: the seconds until the tab has settled, and its longest task in milliseconds."""
    tab, measured = Tab(open_tab(page, url)), {}
    tab.frame.evaluate(WATCH)
    for name, action in actions(tab).items():
        seconds = timed(action) + timed(tab.settle)
        time.sleep(0.3)  # For the last drawing, and its report.
        measured[name] = seconds, tab.frame.evaluate("[window.blocked, window.blocked = 0][0]")
    return measured


def in_chromium(root: Path, rounds: int) -> None:
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright, launch_chromium(playwright) as browser:
        for title, log_dir in (
            ("100 runs of 1M steps", copies(long_run(root / "long" / "run"), 100)[1]),
            ("1,000 runs of 10 epochs", copies(saving_run(root / "sweep" / "run", 10), 1000)[1]),
            ("a run with 10,000 checkpoints", saving_run(root / "saving", 10_000)),
        ):
            results = defaultdict(list)
            with serve(log_dir) as server:
                server.curves(server.runs())
                for _ in range(rounds):
                    with browser.new_page(viewport={"width": 1440, "height": 900}) as page:
                        for name, result in use(page, server.url).items():
                            results[name].append(result)
            print(f"The tab on {title}")
            for name, pairs in results.items():
                seconds, tasks = zip(*pairs, strict=True)
                print(f"  {name:10} {spread(seconds, 's', 2)}", end=", ")
                print(f"longest task over 50 ms: {spread(tasks, 'ms', 0)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", choices=("against_release", "in_chromium"))
    parser.add_argument("--runs", type=int, default=100, help="for against_release")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if options.only != "in_chromium":
            against_release(Path(scratch), options.rounds, options.runs)
        if options.only != "against_release":
            in_chromium(Path(scratch), options.rounds)
