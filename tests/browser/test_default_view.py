"""What shows without a click, and the controls that change the frame."""

from __future__ import annotations

from playwright.sync_api import Page, expect

from tb_lr_plugin import Recorder
from tests.browser.conftest import Served
from tests.browser.harness import open_alone
from tests.browser.logs import save, train
from tests.browser.tab import Tab


def test_near_bests_lie_apart_beside_a_diverged_run_and_y_zooms(
    page: Page, scratch: Served
) -> None:
    for index, best in enumerate((0.22, 0.23, 0.25)):
        train(scratch.logs / f"good_{index}", [best + 2 * 0.3**epoch for epoch in range(15)])
    train(scratch.logs / "diverged", [2 * 3.0**epoch for epoch in range(15)], lambda step: 5.0)
    tab = Tab(open_alone(page, scratch.url))

    low, high = tab.y_range(tab.metric_chart)
    assert 0 <= low <= 0.25 <= high < 0.5
    expect(tab.frame.locator(".legend").first).to_contain_text("off the chart")
    assert "diverged: best 2" in [one["text"] for one in tab.texts(tab.metric_chart)]
    expect(tab.frame.get_by_label("Log LR")).to_be_checked()

    page.mouse.move(*tab.point(tab.metric_chart, 0.5, 0.4))
    page.mouse.down()
    page.mouse.move(*tab.point(tab.metric_chart, 0.51, 0.6), steps=2)
    page.mouse.up()
    expect(tab.button("Reset zoom")).to_be_visible()
    expect(tab.x_axis).to_have_text("step")
    zoomed = tab.y_range(tab.metric_chart)
    assert low < zoomed[0] < zoomed[1] < high

    page.reload()
    assert Tab(page.main_frame).y_range(tab.metric_chart) == zoomed
    tab.frame.get_by_label("all values").first.check()
    assert tab.y_range(tab.metric_chart)[1] > 1e6


def test_a_rewritten_checkpoint_is_no_fault(page: Page, scratch: Served) -> None:
    folder = scratch.logs / "run"
    with Recorder(folder) as recorder:
        for epoch, loss in enumerate([0.9, 0.5, 0.7, 0.8], 1):
            recorder.step(lr=0.1)
            recorder.log_metrics({"val_loss": loss}, epoch=epoch)
            recorder.log_checkpoint(save(folder, epoch).replace(folder / "last.keras"))
    tab = Tab(open_alone(page, scratch.url))
    expect(tab.rows.locator(".status")).to_have_text(["present", "replaced", "present", "replaced"])
    expect(tab.frame.locator(".chip.missing, .chip.overwritten")).to_have_count(0)
    expect(tab.frame.locator(".legend").first).not_to_contain_text("overwritten")
