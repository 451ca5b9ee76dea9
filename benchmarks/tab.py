"""How long the tab takes in Chromium, up to the painted frame.

It is timed beside the second release, and beside TensorBoard's own Time Series tab.
"""

import argparse
import math
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from urllib.parse import quote

from playwright.sync_api import Browser, Frame, Page, expect, sync_playwright

from benchmarks import released
from benchmarks.common import ratio, spread, timed, verdict
from benchmarks.frames import FIRST_CHART, SETTLED, follow_link, painted
from benchmarks.logs import SPIKE, saving_run, scalar
from benchmarks.server import Server, serve
from tests.browser.harness import launch_chromium, open_alone, open_tab
from tests.browser.tab import Tab

#: By what was timed, the seconds that it took.
Seconds = dict[str, float]

#: In steps: within one chunk, the most that is read raw, and one that the outline serves.
ZOOMS = (1000, 40_000, 400_000)
WRITE = """
import pathlib, shutil, sys
from benchmarks.logs import long_run, saving_run, spiked
root, kind, count = pathlib.Path(sys.argv[1]), sys.argv[2], int(sys.argv[3])
run = long_run(root / "run", spiked, slow=True) if kind == "long" else saving_run(root / "run", 10)
for index in range(count):
    shutil.copytree(run, root / "logs" / f"run_{index}")
"""
#: Time Series has a card for each tag, and a spinner on a card until all its runs have come.
TIME_SERIES_DRAWN = (
    "document.querySelectorAll('scalar-card line-chart').length === 2"
    " && !has('scalar-card mat-spinner')"
)
# Chromium reports each task that holds the page's thread for over 50 ms.
WATCH_TASKS = """() => {
  window.blocked = 0;
  new PerformanceObserver((tasks) => {
    for (const task of tasks.getEntries()) window.blocked = Math.max(window.blocked, task.duration);
  }).observe({ type: "longtask" });
}"""


@contextmanager
def new_page(browser: Browser) -> Iterator[Page]:
    with browser.new_context(viewport={"width": 1440, "height": 900}) as context:
        context.set_default_timeout(300_000)
        yield context.new_page()


def compare(
    sides: Mapping[str, Callable[[], Seconds]], rounds: int, targets: Mapping[str, float]
) -> None:
    """Runs our side and then the peer's, or the reverse in turn, and prints each ratio."""
    results: dict[str, dict[str, list[float]]] = {side: defaultdict(list) for side in sides}
    for number in range(rounds):
        for side in list(sides)[:: -1 if number % 2 else 1]:
            for name, seconds in sides[side]().items():
                results[side][name].append(seconds)
    (_, ours), (peer, theirs) = results.items()
    for name, seconds in ours.items():
        factor = ratio(seconds, theirs[name])
        judged = f", {verdict(factor, targets[name])}" if name in targets else ""
        print(f"  {name:20} {spread(seconds)}, {peer} {spread(theirs[name])}", end=", ")
        print(f"{factor:.2f}x{judged}", flush=True)


def zoom(frame: Frame, span: int) -> float:
    """The median seconds of a zoom from the whole of every run to this many steps."""
    whole, seconds = "p.lr_curve.checked=all", []
    is_zoomed = "has('.stack footer button')"
    for shift in range(5):
        window = f'{{"x":[{SPIKE - span // 2 + shift},{SPIKE + span // 2 + shift}]}}'
        follow_link(frame, whole, f"{SETTLED} && !{is_zoomed} && has('.head :checked')")
        time.sleep(0.1)
        link = f"{whole}&p.lr_curve.zoom={quote(window)}"
        seconds.append(follow_link(frame, link, f"{SETTLED} && {is_zoomed}"))
    return statistics.median(seconds)


def zoom_as_json(server: Server, span: int) -> float:
    names = server.runs()
    view = {"from": SPIKE - span // 2, "to": SPIKE + span // 2, "checkpoints": "no"}
    (first,) = server.curves(names[:1], **view)
    assert SPIKE in first["rates"][0]["lines"][0]["step"]
    return timed(partial(server.curves, names, **view))


def visit(browser: Browser, package: Path, log_dir: Path, zooms: tuple[int, ...]) -> Seconds:
    """Opens the tab's frame by itself, so that TensorBoard's own page is in neither side's time."""
    with serve(log_dir, package=package) as server, new_page(browser) as page:
        began = time.time()
        frame = open_alone(page, server.url)
        seconds = {"first chart": painted(frame, FIRST_CHART) - began}
        seconds["with all findings"] = painted(frame, SETTLED) - began
        seconds |= {f"zoom {span:,}": zoom(frame, span) for span in zooms}
        return seconds | {f"JSON zoom {span:,}": zoom_as_json(server, span) for span in zooms}


def against_release(browser: Browser, root: Path, rounds: int, kind: str, count: int) -> None:
    """Each package reads the logs that its own Recorder wrote."""
    commit, sides = released.SECOND_COMMIT, {}
    for side, package in (("now", released.ROOT), (commit, released.tree_with_tab(commit))):
        command = [sys.executable, "-c", WRITE, root / side, kind, str(count)]
        subprocess.run(command, cwd=package, check=True, capture_output=True)
        zooms = ZOOMS if kind == "long" else ()
        sides[side] = partial(visit, browser, package, root / side / "logs", zooms)
    targets = {"first chart": 0.3 if kind == "long" else 0.4}
    compare(sides, rounds, targets | {f"zoom {span:,}": 0.5 for span in ZOOMS})


def long_runs(browser: Browser, root: Path, rounds: int, size: float) -> None:
    print(f"{round(100 * size)} runs of 1M steps, flushed every 30 steps")
    against_release(browser, root, rounds, "long", round(100 * size))


def short_runs(browser: Browser, root: Path, rounds: int, size: float) -> None:
    print(f"{round(1000 * size):,} runs of 10 epochs")
    against_release(browser, root, rounds, "short", round(1000 * size))


def write_scalars(log_dir: Path, runs: int, steps: int) -> None:
    """A rate at every step and twenty validations, as PyTorch's writer logs them."""
    for run in range(runs):
        records = []
        for step in range(1, steps + 1):
            rate = 1e-3 * (1 + run / runs) * (1.1 + math.cos(math.pi * step / steps))
            records.append(scalar("lr", step, rate, tensor=False))
            if step % (steps // 20) == 0:
                loss = 1 + run / runs + abs(step / steps - 0.7)
                records.append(scalar("val_loss", step, loss, tensor=False))
        (log_dir / f"run_{run}").mkdir(parents=True)
        (log_dir / f"run_{run}" / "events.out.tfevents.1.host").write_bytes(b"".join(records))


def wait_for_loader(server: Server, runs: int, steps: int) -> None:
    """Returns once TensorBoard's own loader has every run's last validation."""
    for run in range(runs):
        path = f"data/plugin/scalars/scalars?tag=val_loss&run=run_{run}"
        while (server.fetch_if_found(path) or [[0, 0]])[-1][1] != steps:
            time.sleep(0.02)


def open_in_tensorboard(
    browser: Browser, log_dir: Path, runs: int, steps: int, ours: bool
) -> Seconds:
    """The time from the address to the chart, in a TensorBoard whose own loader has finished.

    That favours Time Series: its logs have been read by then, and ours are read inside the time.
    """
    with serve(log_dir) as server, new_page(browser) as page:
        wait_for_loader(server, runs, steps)
        began = time.time()
        if ours:
            return {"first chart": painted(open_tab(page, server.url), FIRST_CHART) - began}
        page.goto(f"{server.url}?tagFilter=.#timeseries")
        return {"first chart": painted(page.main_frame, TIME_SERIES_DRAWN) - began}


def time_series(browser: Browser, root: Path, rounds: int, size: float) -> None:
    for runs, steps in ((round(400 * size), 500), (10, round(2000 * size) * 100)):
        print(f"{runs} runs of {steps:,} steps as plain scalars, in TensorBoard's page")
        write_scalars(log_dir := root / f"{runs}x{steps}", runs, steps)
        opened = partial(open_in_tensorboard, browser, log_dir, runs, steps)
        sides = {"now": partial(opened, ours=True), "Time Series": partial(opened, ours=False)}
        compare(sides, rounds, {"first chart": 1})


def handle(page: Page, url: str) -> dict[str, tuple[float, float]]:
    """By action: the seconds until the tab has settled, and its longest task in milliseconds."""
    tab, measured = Tab(open_alone(page, url)), {}

    def sweep_pointer() -> None:
        page.mouse.move(*tab.point(tab.metric_chart, 0.1, 0.5))
        page.mouse.move(*tab.point(tab.metric_chart, 0.9, 0.5), steps=10)

    tab.frame.evaluate(WATCH_TASKS)
    for name, action in {
        "check all": tab.frame.get_by_label("Check all runs").check,
        "ten moves": sweep_pointer,
        "zoom": lambda: tab.drag(tab.rate_chart, 0.6, 0.7),
    }.items():
        seconds = timed(action) + timed(tab.settle)
        time.sleep(0.3)  # For the last drawing, and its report.
        measured[name] = seconds, tab.frame.evaluate("[window.blocked, window.blocked = 0][0]")
    return measured


def handling(browser: Browser, root: Path, rounds: int, size: float) -> None:
    runs, saves = round(1000 * size), round(10_000 * size)
    subprocess.run(
        [sys.executable, "-c", WRITE, root, "short", str(runs)], check=True, capture_output=True
    )
    for title, log_dir in (
        (f"{runs:,} runs of 10 epochs", root / "logs"),
        (f"a run with {saves:,} checkpoints", saving_run(root / "saving", saves)),
    ):
        results = defaultdict(list)
        with serve(log_dir) as server:
            for _ in range(rounds):
                with new_page(browser) as page:
                    for name, result in handle(page, server.url).items():
                        results[name].append(result)
        print(f"Handling {title}")
        for name, pairs in results.items():
            seconds, tasks = zip(*pairs, strict=True)
            print(f"  {name:20} {spread(seconds, 's', 2)}", end=", ")
            print(f"longest task over 50 ms: {spread(tasks, 'ms', 0)}", flush=True)


PARTS = {part.__name__: part for part in (long_runs, short_runs, time_series, handling)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=PARTS)
    parser.add_argument("--size", type=float, default=1, help="a share of the full size, as 0.3")
    options = parser.parse_args()
    expect.set_options(timeout=120_000)
    with sync_playwright() as playwright, launch_chromium(playwright) as chromium:
        for part in [options.only] if options.only else PARTS:
            with tempfile.TemporaryDirectory() as scratch:
                PARTS[part](chromium, Path(scratch), options.rounds, options.size)
