"""Starts a real TensorBoard and a real Chromium, and opens the tab in them."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import Browser, Frame, Page, Playwright

PLAIN_HTTP_HOST = "tensorboard.test"
"""Leads to 127.0.0.1 in `launch_chromium`'s browser, which does not take it for a secure host."""

_START_SECONDS = 120
# TensorBoard's own switch for running without TensorFlow, whose import takes ten seconds.
_MAIN = """
import sys, types
sys.modules["tensorboard.compat.notf"] = types.ModuleType("notf")
from tensorboard.main import run_main
run_main()
"""
_BANNER = re.compile(r"TensorBoard \S+ at (http://\S+)")


@contextmanager
def tensorboard(
    *args: str | os.PathLike[str],
    executable: str | os.PathLike[str] | None = None,
    cwd: str | os.PathLike[str] | None = None,
    env: Mapping[str, str] | None = None,
) -> Iterator[str]:
    """Runs TensorBoard on a free loopback port and yields its URL, which ends in a slash.

    `executable` is a `tensorboard` command; the default is this interpreter's TensorBoard, as it
    runs where TensorFlow is not installed. `env` replaces the environment.
    """
    program = [executable] if executable else [sys.executable, "-c", _MAIN]
    command = [*program, "--host", "127.0.0.1", "--port", "0", *args]
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "tensorboard.log")
        with log.open("wb") as output:
            process = subprocess.Popen(command, cwd=cwd, env=env, stdout=output, stderr=output)
        try:
            yield _announced_url(process, log)
        finally:
            process.terminate()
            try:
                process.wait(timeout=10)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()


def _announced_url(process: subprocess.Popen[bytes], log: Path) -> str:
    deadline = time.monotonic() + _START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        if banner := _BANNER.search(log.read_text(errors="replace")):
            return banner[1]
        time.sleep(0.05)
    raise RuntimeError(f"TensorBoard did not start. It wrote:\n{log.read_text(errors='replace')}")


def launch_chromium(playwright: Playwright) -> Browser:
    """Starts $CHROMIUM, else a Chromium on PATH, else Playwright's own. Raises if there is none."""
    on_path = map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))
    return playwright.chromium.launch(
        executable_path=os.environ.get("CHROMIUM") or next(filter(None, on_path), None),
        args=[
            "--disable-gpu",
            "--no-proxy-server",
            # No other name resolves, so a page that needs the network fails its test.
            f"--host-resolver-rules=MAP {PLAIN_HTTP_HOST} 127.0.0.1,"
            " MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
        ],
    )


def open_alone(page: Page, url: str) -> Frame:
    """Opens the tab's own frame as the page. TensorBoard's takes several times as long to load."""
    root, _, fragment = url.partition("#")
    page.goto(f"{root}data/plugin_entry.html?name=lr_curve#{fragment}")
    page.wait_for_selector(".app")
    return page.main_frame


def open_tab(page: Page, url: str) -> Frame:
    """Opens the LR Curve tab and returns its frame. A `url` with a fragment is opened as it is."""
    page.goto(url if "#" in url else f"{url}#lr_curve")
    element = page.wait_for_selector("iframe[src*='lr_curve']")
    frame = element.content_frame() if element else None
    if frame is None:
        raise RuntimeError(f"The page at {url} has no LR Curve frame.")
    frame.wait_for_selector(".app")
    return frame
