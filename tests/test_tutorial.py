"""The tutorial's files and commands, as they stand on its page.

`python -m tests.test_tutorial FOLDER` runs them there, and takes the page's pictures again.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tb_lr_plugin import load
from tests.browser.harness import launch_chromium, open_tab, tensorboard
from tests.browser.tab import Tab
from tests.support import ROOT

PAGE = (ROOT / "docs" / "tutorial.md").read_text(encoding="utf-8")


def follow(folder):
    """Writes the files and runs the commands, and returns what each command printed."""
    for name, code in re.findall(r"Save this as `(\S+)`.*?```python\n(.*?)```", PAGE, re.DOTALL):
        (folder / name).write_text(code)
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    options = {"cwd": folder, "env": {**os.environ, "PATH": path}, "capture_output": True}
    printed = {}
    for command in "".join(re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)).splitlines():
        # test_end_to_end.py installs the package, and opens the tab on a port that is free.
        if not command.startswith(("pip ", "tensorboard ")):
            done = subprocess.run(command, shell=True, text=True, **options)
            assert done.returncode == 0, f"{command}\n{done.stderr[-3000:]}"
            printed[command] = done.stdout + done.stderr
    return printed


def test_the_tutorial_restores_a_best_that_is_not_the_last_epoch(tmp_path):
    printed = follow(tmp_path)
    logs = load(tmp_path / "runs")
    best = logs.best()
    restored = re.search(r"^\d\.\d+$", printed["python restore.py"], re.MULTILINE)[0]
    assert float(restored) == pytest.approx(best.value, rel=1e-4)
    assert (best.run, best.epoch < 20) == ("peak_0.03", True)
    assert printed["python train.py"].count("tb_lr_plugin: Best: epoch") == 3
    assert "0.03" in printed["tb-lr compare runs"]
    assert any(finding.problem for finding in logs.runs["peak_10.0"].findings)


def take_pictures(folder):
    with tensorboard("--logdir", "runs", cwd=folder) as url, sync_playwright() as playwright:
        page = launch_chromium(playwright).new_page(viewport={"width": 1280, "height": 1340})
        frame = open_tab(page, url)
        expect(Tab(frame).answer).to_contain_text("present", timeout=60_000)
        page.wait_for_timeout(2000)
        page.screenshot(path=ROOT / "docs" / "tutorial-tab.png")
        panel = frame.locator("section:has(pre)").last
        panel.screenshot(path=ROOT / "docs" / "tutorial-snippet.png")


if __name__ == "__main__":
    print(*follow(Path(sys.argv[1])).values(), sep="\n")
    take_pictures(sys.argv[1])
