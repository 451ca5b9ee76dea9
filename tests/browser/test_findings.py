"""What tells a user that a schedule is wrong: findings and the plan."""

from __future__ import annotations

import re

from playwright.sync_api import Page, expect

from tb_lr_plugin import preview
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
