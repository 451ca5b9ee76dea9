"""The charts: crosshair, markers, zoom, scales, groups and branches."""

from __future__ import annotations

import re
from itertools import pairwise

from playwright.sync_api import Page, expect

from tests.browser.conftest import Served
from tests.browser.harness import open_alone
from tests.browser.logs import train
from tests.browser.tab import Tab


def test_one_crosshair_reads_both_charts_and_a_marker_selects(tab: Tab) -> None:
    tab.only("decay")
    tab.page.mouse.move(*tab.point(tab.metric_chart, 100 / 160, 0.1))
    expect(tab.tooltip).to_contain_text("step 100 · epoch 5")
    expect(tab.tooltip.locator(".hovered td")).to_have_text(
        ["decay", "0.38146", "0.19073", "4.7e-5"]
    )

    # The first epoch has the highest loss, so its marker is at the top.
    tab.page.mouse.click(*tab.point(tab.metric_chart, 20 / 160, 0.06))
    expect(tab.selected).to_have_text("decay · epoch 1 · step 20")
    expect(tab.frame.locator("tr.selected")).to_contain_text("epoch_01.keras")

    tab.frame.get_by_label("Training curve").uncheck()
    tab.choose("epoch")
    tab.page.mouse.move(*tab.point(tab.metric_chart, 3 / 8, 0.1))
    expect(tab.tooltip.locator("th")).to_have_text(["val_loss", "rate"])
    expect(tab.tooltip).to_contain_text("epoch 3 · step 60")
    tab.choose("time")
    tab.page.mouse.move(*tab.point(tab.rate_chart, 0.5, 0.5))
    expect(tab.tooltip).to_contain_text(re.compile(r"time [\d.]+s · step"))


def test_a_zoom_brings_finer_data(page: Page, scratch: Served) -> None:
    train(scratch.logs / "long", [0.5, 0.4], lambda step: 1 / step, steps_per_epoch=50_000)
    tab = Tab(open_alone(page, scratch.url))

    def gaps_between_points() -> list[int]:
        steps = []
        tab.page.mouse.move(0, 0)
        for _ in range(4):
            tab.rate_chart.press("ArrowRight")
            steps.append(int(re.sub(r"\D", "", tab.tooltip.locator("b").inner_text())))
        return [after - before for before, after in pairwise(steps)]

    assert max(gaps_between_points()) > 20
    tab.drag(tab.rate_chart, 0.5, 0.55)
    tab.drag(tab.metric_chart, 0.2, 0.3)
    expect(tab.x_axis).to_have_text(re.compile(r"step 5[01],\d+ . 51,\d+"))
    assert gaps_between_points() == [1, 1, 1]

    tab.button("Reset zoom").click()
    expect(tab.x_axis).to_have_text("step")


def test_a_double_click_only_resets_and_the_canvas_follows_the_pixel_density(tab: Tab) -> None:
    tab.only("decay")
    tab.drag(tab.metric_chart, 0.05, 0.6)
    first_epoch = tab.point(tab.metric_chart, (20 - 8) / (96 - 8), 0.06)
    tab.page.mouse.dblclick(*first_epoch, delay=40)
    expect(tab.x_axis).to_have_text("step")
    tab.page.wait_for_timeout(500)
    expect(tab.selected).to_contain_text("epoch 5")
    tab.drag(tab.metric_chart, 0.05, 0.6)
    tab.page.mouse.click(*first_epoch)
    expect(tab.selected).to_contain_text("epoch 1")

    # Chromium tells of an emulated density only with a new size. In so tall a window, one more
    # pixel leaves the charts' size as it is.
    tab.page.set_viewport_size({"width": 1440, "height": 1500})
    expect(tab.metric_chart.locator(".picture")).to_have_attribute("height", "460")
    screen = {"width": 1440, "height": 1501, "deviceScaleFactor": 2, "mobile": False}
    devtools = tab.page.context.new_cdp_session(tab.page)
    devtools.send("Emulation.setDeviceMetricsOverride", screen)
    tab.frame.wait_for_function(
        "() => [...document.querySelectorAll('canvas')].every(c => c.width === 2 * c.clientWidth)"
    )


def test_small_rates_and_zero_keep_their_labels(page: Page, scratch: Served) -> None:
    train(scratch.logs / "tiny", [0.5, 0.4], lambda step: 4.7e-5 * 0.8**step if step < 30 else 0.0)
    tab = Tab(open_alone(page, scratch.url))
    assert {"1e-5", "2e-5", "3e-5"} <= {one["text"] for one in tab.texts(tab.rate_chart)}

    tab.frame.get_by_label("Log LR").check()
    heights = {
        one["text"]: one["y"] for one in tab.texts(tab.rate_chart) if one["align"] == "right"
    }
    assert heights["0"] > heights["1e-7"] > heights["1e-5"]


def test_the_keyboard_walks_selects_and_zooms(tab: Tab) -> None:
    keyboard = tab.page.keyboard
    tab.frame.get_by_label("Filter runs").focus()
    keyboard.type("constant")
    expect(tab.selected).to_contain_text("constant")
    tab.metric_chart.focus()

    for key in ("ArrowRight", "ArrowRight", "Enter"):
        keyboard.press(key, delay=50)
    expect(tab.selected).to_have_text("constant · epoch 2 · step 40")
    for key, step in (("End", 120), ("Home", 1), ("PageDown", 13), ("Shift+ArrowRight", 25)):
        tab.rate_chart.press(key)
        expect(tab.tooltip.locator("b")).to_have_text(re.compile(rf"step {step}\b"))
    for key in ("Home", "ArrowRight"):
        tab.metric_chart.press(key)
    keyboard.press("+")
    expect(tab.x_axis).to_have_text(re.compile("step 10 . 70"))
    keyboard.press("0")
    expect(tab.x_axis).to_have_text("step")

    tab.rows.last.get_by_role("button").press("Enter")
    expect(tab.selected).to_contain_text("epoch 1")
    tab.frame.get_by_role("radio", name="restore").press("ArrowRight")
    expect(tab.frame.get_by_role("radio", name="resume")).to_be_checked()


def test_fifty_groups_are_a_band_and_a_picker(tab: Tab) -> None:
    tab.only("layers")
    expect(tab.frame.locator(".legend").last).to_contain_text("other groups")
    expect(tab.frame.locator(".run-panel h3")).to_contain_text("50 parameter groups")

    tab.button("next groups").click()
    tab.frame.get_by_label("Draw layer_10").check()
    tab.settle()
    tab.page.mouse.move(*tab.point(tab.rate_chart, 50 / 80, 0.1))
    expect(tab.tooltip.locator("tr", has_text="layer_10")).to_contain_text("e-4")
    expect(tab.tooltip.locator(".group")).to_have_count(1)


def test_an_abandoned_branch_is_drawn_and_can_hold_the_best(tab: Tab) -> None:
    tab.only("restarted")
    expect(tab.answer).to_contain_text("epoch 2 step 40 val_loss 0.62")
    tab.page.mouse.move(*tab.point(tab.metric_chart, 0.99, 0.3))
    expect(tab.tooltip.locator(".hovered")).to_contain_text("restarted abandoned0.75")
