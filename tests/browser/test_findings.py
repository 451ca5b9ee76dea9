"""What tells a user that a schedule is wrong: findings and the plan."""

from __future__ import annotations

import re

import pytest
from playwright.sync_api import Page, expect

from tb_lr_plugin import Recorder, preview
from tests.browser.conftest import Served
from tests.browser.harness import open_alone
from tests.browser.tab import Tab


def test_a_finding_zooms_to_its_step(tab: Tab) -> None:
    tab.frame.locator(".findings button", has_text="non-finite").click()
    expect(tab.x_axis).to_have_text(re.compile("step 88 . 112"))
    expect(tab.frame.locator(".run-panel h2")).to_have_text("Run diverged")


def test_a_plan_is_drawn_before_any_training(page: Page, scratch: Served) -> None:
    preview(lambda step: 2e-4, steps=1000, log_dir=scratch.logs / "plan")
    tab = Tab(open_alone(page, scratch.url))
    expect(tab.frame.locator(".legend").last).to_have_text("plan")
    tab.rate_chart.press("ArrowLeft")
    expect(tab.tooltip).to_have_text("step 1,000planplan2e-4")


def test_each_group_has_its_own_plan_beside_its_rate(page: Page, scratch: Served) -> None:
    torch = pytest.importorskip("torch")
    body, head = (torch.nn.Parameter(torch.zeros(size)) for size in (9, 1))
    optimizer = torch.optim.SGD(
        [
            {"params": [body], "lr": 0.25, "name": "body"},
            {"params": [head], "lr": 1, "name": "head"},
        ]
    )
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step / 100)
    preview(scheduler, steps=50, log_dir=scratch.logs / "run")
    with Recorder(scratch.logs / "run") as recorder:
        for step in range(50):
            recorder.step(lr={"body": 0.25 * (1 - step / 100), "head": 1 - step / 100})
    tab = Tab(open_alone(page, scratch.url))
    for down in (0.2, 0.95):  # On the head's line, and on the body's.
        tab.hover(tab.rate_chart, 21 / 50, down)
        rates_and_plans = tab.tooltip.locator("td.number")
        expect(rates_and_plans).to_have_text(["0.2", "0.2", "0.8", "0.8"])


def test_the_tooltip_has_the_rate_of_the_phase_at_the_crosshair(
    page: Page, scratch: Served
) -> None:
    with Recorder(scratch.logs / "run") as recorder:
        for step in range(100):
            recorder.step(lr={"head": 0.5} if step < 50 else {"whole": 0.125})
    tab = Tab(open_alone(page, scratch.url))
    for across, rate in ((0.25, "0.5"), (0.75, "0.125")):
        tab.hover(tab.rate_chart, across, 0.5)
        assert tab.reading()["rate"] == rate
