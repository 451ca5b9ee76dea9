"""Sixty runs with long names, in a laptop's window."""

from __future__ import annotations

import math
from collections.abc import Iterator

import pytest
from playwright.sync_api import Page, expect

from tests.browser.harness import open_alone, tensorboard
from tests.browser.logs import train
from tests.browser.tab import Tab

#: What is left of 1024x700 and 1366x650 below TensorBoard's header.
WINDOWS = ({"width": 1024, "height": 636}, {"width": 1366, "height": 586})


def name(trial: int) -> str:
    return f"imagenet_resnet50_trial={trial:02d}_optimizer=adamw_augment=randaugment_warmup=500"


@pytest.fixture(scope="module")
def url(tmp_path_factory: pytest.TempPathFactory) -> Iterator[str]:
    logs = tmp_path_factory.mktemp("sixty")
    for trial in range(59):
        best = 1e4 + trial % 8 * 100 + trial
        train(logs / name(trial), [3e4, best, best + 1.5], steps_per_epoch=2)
    train(logs / name(59), [9e4, math.nan, math.nan], steps_per_epoch=2)
    with tensorboard("--logdir", logs, "--load_fast=false") as url:
        yield url


@pytest.fixture
def tab(page: Page, url: str) -> Tab:
    page.set_viewport_size(WINDOWS[0])
    return Tab(open_alone(page, url))


def test_the_broken_run_is_checked_and_the_leaders_differ_in_colour(tab: Tab) -> None:
    expect(tab.frame.locator(".runs .head")).to_contain_text("26 of 60 runs")
    tab.frame.locator(".toolbar .problems").click()
    expect(tab.frame.locator(".findings li", has_text=name(59)).first).to_be_in_viewport()
    boxes = tab.frame.locator(".runs li input")
    colors = boxes.evaluate_all("all => all.map(box => getComputedStyle(box).backgroundColor)")
    assert len(set(colors[:25])) == 25


def test_a_filter_starts_afresh_and_its_checkbox_spares_hidden_runs(tab: Tab) -> None:
    runs, search = tab.frame.locator(".runs ol"), tab.frame.get_by_label("Filter runs")
    for change in (
        lambda: search.fill("imagenet"),
        lambda: tab.frame.get_by_label("Metric", exact=True).select_option("loss"),
    ):
        tab.drag(tab.metric_chart, 0.2, 0.8)
        tab.button("next checkpoints").click()
        runs.evaluate("list => list.scrollTo(0, 400)")
        change()
        expect(tab.x_axis).to_have_text("step")
        expect(tab.frame.locator(".checkpoints .pager")).to_contain_text("1\N{EN DASH}12 of")
        expect(runs).to_have_js_property("scrollTop", 0)
        expect(tab.metric_chart).to_be_in_viewport()

    search.fill("trial=0[01]")
    tab.frame.get_by_label("Check all runs").uncheck()
    search.fill("")
    expect(tab.frame.locator(".runs .head")).to_contain_text("24 of 60 runs")


def test_rows_tooltip_and_panel_stay_readable_in_a_small_window(tab: Tab) -> None:
    for row, window in enumerate(WINDOWS, 8):
        tab.page.set_viewport_size(window)
        first = tab.frame.locator(".runs li").first
        only, last = (first.locator(part).bounding_box() for part in (".only", ".place .number"))
        assert only["x"] + only["width"] <= last["x"] or only["y"] + only["height"] <= last["y"] + 1

        tab.rate_chart.evaluate("chart => chart.scrollIntoView()")
        tab.hover(tab.rate_chart, 0.6, 0.8)
        expect(tab.tooltip).to_be_in_viewport(ratio=1)
        assert (
            tab.tooltip.bounding_box()["y"] >= tab.frame.locator(".workspace").bounding_box()["y"]
        )
        expect(tab.tooltip.locator(".run-label").first).to_have_text("…trial=00…")

        tab.rows.nth(row).click()
        expect(tab.selected).to_be_in_viewport(ratio=1)


def test_the_chart_is_a_few_keys_away_and_escape_returns_the_focus(tab: Tab) -> None:
    keyboard = tab.page.keyboard
    tab.frame.get_by_label("Filter runs").focus()
    for key in ("Tab", "Tab", "ArrowDown"):
        keyboard.press(key)
    expect(tab.frame.get_by_label(f"Show {name(8)}")).to_be_focused()
    for _ in range(8):
        keyboard.press("Tab")
        if tab.metric_chart.evaluate("chart => chart === document.activeElement"):
            break
    expect(tab.metric_chart).to_be_focused()

    tab.button("Export").press("Enter")
    expect(tab.frame.locator(".menu")).to_be_visible()
    keyboard.press("Tab")
    keyboard.press("Escape")
    expect(tab.button("Export")).to_be_focused()
