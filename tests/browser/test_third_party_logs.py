"""Logs that were written without the plugin."""

from __future__ import annotations

from playwright.sync_api import Page, expect

from tests.browser.conftest import Served
from tests.browser.harness import open_alone
from tests.browser.logs import write_third_party
from tests.browser.tab import Tab, link


def test_a_third_party_log_is_as_logged_and_its_rate_tag_can_be_named(
    page: Page, scratch: Served
) -> None:
    losses = {100: 0.5, 200: 0.25, 300: 0.375}
    rates = dict.fromkeys(range(10, 301, 10), 1e-3)
    write_third_party(scratch.logs / "old", {"val_loss": losses, "lr": rates, "knob": {300: 0.125}})
    tab = Tab(open_alone(page, link(scratch.url, rate="no such tag")))
    expect(tab.answer).to_contain_text("step 200 val_loss 0.25")
    expect(tab.frame.get_by_text("as logged", exact=True)).to_be_visible()

    tab.frame.get_by_label("Rate tag").select_option("knob")
    tab.settle()
    tab.rate_chart.press("ArrowLeft")
    expect(tab.tooltip).to_contain_text("0.125")


def test_an_unranked_run_does_not_say_that_it_is_ranked(page: Page, scratch: Served) -> None:
    steps = {100: 1.0, 200: 2.0}
    write_third_party(scratch.logs / "agent", {"rollout/ep_rew_mean": steps, "knob": steps})
    tab = Tab(open_alone(page, link(scratch.url, metric="knob")))
    panel = tab.frame.locator(".run-panel")
    expect(panel).to_contain_text("rollout/ep_rew_mean")
    expect(panel).not_to_contain_text("ranked")


def test_series_that_cannot_be_aligned_get_an_axis_each(page: Page, scratch: Served) -> None:
    rates = dict.fromkeys(range(70, 9000, 70), 1e-3)
    write_third_party(scratch.logs / "old", {"val_loss": {1: 0.5, 2: 0.25, 3: 0.375}, "lr": rates})
    tab = Tab(open_alone(page, scratch.url))
    expect(tab.frame.get_by_text("each has its own x axis")).to_be_visible()
    expect(tab.x_axis).to_have_count(2)

    before = tab.x_axis.first.inner_text()
    tab.drag(tab.rate_chart, 0.2, 0.6)
    expect(tab.x_axis.first).to_have_text(before)
