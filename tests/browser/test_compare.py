"""The cards that help to choose a rate: sweeps, settings and range tests."""

from __future__ import annotations

import math
import re
from pathlib import Path

import pytest
from playwright.sync_api import Locator, Page, expect

from tb_lr_plugin import find_learning_rate, load
from tests.analysis.sweeps.logs import LUCKY, cosine, falling, grid, recorded
from tests.browser.conftest import Served
from tests.browser.harness import open_alone
from tests.browser.tab import Tab
from tests.browser.test_sharing import open_report


def mark(tab: Tab, run: str) -> Locator:
    return tab.frame.locator(f".sweeps [data-run='{run}']")


def centre(element: Locator) -> tuple[float, float]:
    box = element.bounding_box()
    assert box is not None
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def test_a_sweep_of_36_runs_gets_its_verdict_without_a_click(page: Page, scratch: Served) -> None:
    grid(scratch.logs, LUCKY, schedule=cosine)
    tab = Tab(open_alone(page, scratch.url))
    verdict = tab.frame.locator(".sweeps .verdicts")
    expect(verdict).to_have_text(load(scratch.logs).compare()[0].message)
    expect(verdict).to_be_in_viewport()
    expect(tab.answer).to_contain_text("0.01_0")
    expect(tab.frame.locator(".answer")).to_contain_text("The best setting is 3e-3")
    expect(tab.frame.locator(".sweeps [data-run]")).to_have_count(36)
    expect(tab.frame.locator(".sweeps .diverged")).to_have_count(6)
    expect(tab.frame.locator(".sweeps .spread")).to_have_count(8)

    # The rate's axis is logarithmic, and the metric's is linear: 0.62, 0.36 and 0.27.
    bars = tab.frame.locator(".sweeps .spread")
    x0, x1, x2 = (centre(bars.nth(index))[0] for index in (2, 4, 6))
    y0, y1, y2 = (centre(mark(tab, f"{rate:g}_0"))[1] for rate in (1e-4, 1e-3, 1e-2))
    assert x1 - x0 == pytest.approx(x2 - x1, abs=1)
    assert (y1 - y0) / (y2 - y1) == pytest.approx(0.26 / 0.09, rel=0.05)

    def colour(run: str) -> str:
        return str(mark(tab, run).evaluate("mark => getComputedStyle(mark).color"))

    assert len({colour(f"0.003_{seed}") for seed in range(4)}) == 1
    assert len({colour(f"{rate:g}_0") for rate in (1e-3, 3e-3, 1e-2)}) == 3

    # It ranks too low to be checked by default.
    mark(tab, "1e-05_2").click()
    expect(tab.selected).to_contain_text("1e-05_2")
    expect(mark(tab, "1e-05_2")).to_have_class(re.compile("selected"))


def test_the_table_has_the_settings_in_which_the_checked_runs_differ(
    page: Page, scratch: Served
) -> None:
    for name, width, note in (("a1", 64, "<b>x</b>"), ("a2", 64, "y"), ("b", 128, "y")):
        rate = {"a1": 0.1, "a2": 0.01, "b": 0.001}[name]
        recorded(scratch.logs / name, rate, falling(rate), width=width, loss=note, depth=3)
    tab = Tab(open_alone(page, scratch.url))
    expect(tab.frame.locator(".sweeps")).to_contain_text("differ in width and loss")
    expect(tab.frame.locator(".sweeps .mean")).to_have_count(0)
    headings = tab.frame.locator(".differences th")
    expect(headings).to_have_text(["run", "best val_loss", "peak rate", "width", "loss"])
    last = tab.frame.locator(".differences tbody tr").last
    expect(last.locator("td")).to_have_text(["a1", "0.10000", "0.1", "64", "<b>x</b>"])
    last.click()
    expect(tab.selected).to_contain_text("a1")
    tab.frame.get_by_placeholder("Filter runs").fill("a")
    expect(headings).to_have_text(["run", "best val_loss", "peak rate", "loss"])


def test_a_range_test_is_drawn_alone_and_in_a_report_beside_a_sweep(
    page: Page, scratch: Served, tmp_path: Path
) -> None:
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    model, inputs = torch.nn.Linear(8, 1), torch.randn(64, 8)
    found = find_learning_rate(
        model,
        [inputs],
        optimizer=torch.optim.SGD(model.parameters()),
        loss=lambda batch: (model(batch) - batch.sum(1, keepdim=True)).square().mean(),
        log_dir=scratch.logs / "range",
    )
    frame = open_alone(page, scratch.url)
    expect(frame.locator(".range-test .verdicts")).to_contain_text("suggests a rate of")
    line, pointer = (frame.locator(f".range-test .{name}") for name in ("smoothed", "pointer"))
    xs = [float(x) for x in re.findall(r"[ML](\S+) ", line.get_attribute("d") or "")]
    at = float((pointer.get_attribute("d") or "").split()[0][1:])
    low, high = found.rates[0], found.rates[-1]
    share = math.log(found.suggestion / low) / math.log(high / low)
    assert (at - xs[0]) / (xs[-1] - xs[0]) == pytest.approx(share)

    grid(scratch.logs, {1e-3: [0.5], 1e-2: [0.25]})
    tab = open_report(page, scratch.logs, tmp_path / "report.html")
    expect(tab.run_names).to_have_count(2)
    expect(tab.frame.locator(".range-test .suggestion")).to_be_visible()
    expect(tab.frame.locator(".sweeps .verdicts")).to_contain_text("The best rate is 0.01")
    tab.choose("max")
    expect(tab.frame.locator(".sweeps .verdicts")).to_contain_text("The best rate is 1e-3")
