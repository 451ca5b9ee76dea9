"""How long the tab takes in Chromium at scale, and for how long at most it ignores the user."""

import argparse
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from playwright.sync_api import Page, expect, sync_playwright

from benchmarks.common import spread, timed
from benchmarks.logs import copies, long_run, saving_run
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


def main(root: Path, rounds: int) -> None:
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
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), parser.parse_args().rounds)
