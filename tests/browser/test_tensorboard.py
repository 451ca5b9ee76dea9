"""The tab inside TensorBoard: reloads, links, themes, flags, and states without data."""

from __future__ import annotations

from pathlib import Path

import pytest
from playwright.sync_api import Page, expect

from tb_lr_plugin import Recorder
from tests.browser.accessibility import serious_violations
from tests.browser.conftest import Served
from tests.browser.harness import open_alone, open_tab, tensorboard
from tests.browser.logs import RANKED, save
from tests.browser.tab import Tab, link


@pytest.fixture
def tab(page: Page, project: Served) -> Tab:
    return Tab(open_tab(page, project.url))


def test_it_follows_a_run_from_nothing_and_keeps_zoom_and_selection(
    page: Page, scratch: Served
) -> None:
    (scratch.logs / "old").mkdir()
    (scratch.logs / "old" / "train.log").write_text("Epoch 1: loss 0.5, val_loss 0.6\n" * 3)
    tab = Tab(open_tab(page, scratch.url))
    expect(tab.frame.locator(".empty .passed-over")).to_contain_text("train.log was passed over")
    assert serious_violations(tab.frame) == []
    expect(tab.frame.locator(".empty .code")).to_contain_text(
        f'LRCurveCallback("{scratch.logs}/first")'
    )

    with Recorder(scratch.logs / "live", keep_best=0) as recorder:

        def train(epoch: int, loss: float) -> None:
            for _ in range(50):
                recorder.step(lr=1e-3)
            recorder.log_metrics({"val_loss": loss}, epoch=epoch)
            recorder.log_checkpoint(save(scratch.logs / "live", epoch))

        train(1, 0.9)
        train(2, 0.7)
        tab.reload()
        expect(tab.answer).to_contain_text("epoch 2")
        tab.rows.last.click()
        tab.drag(tab.metric_chart, 0.3, 0.8)
        zoom = tab.x_axis.inner_text()

        train(3, 0.5)
        tab.reload()
        expect(tab.answer).to_contain_text("epoch 3 step 150 val_loss 0.5")
        expect(tab.rows).to_have_count(3)
        expect(tab.x_axis).to_have_text(zoom)
        expect(tab.selected).to_have_text("live · epoch 1 · step 50")


def test_a_link_restores_the_view_and_the_tab_follows_dark_mode(tab: Tab) -> None:
    tab.frame.get_by_label("Metric", exact=True).select_option("val_accuracy")
    tab.frame.get_by_label("Show decay").uncheck()
    tab.frame.get_by_label("Log LR").check()
    tab.choose("epoch")
    tab.choose("resume")
    tab.rows.nth(2).click()
    tab.drag(tab.metric_chart, 0.2, 0.7)
    tab.page.get_by_role("tab", name="scalars").click()
    tab.page.get_by_role("tab", name="LR Curve").click()
    expect(tab.rate_chart).to_be_visible()
    tab.settle()

    other = Tab(open_tab(tab.page.context.new_page(), tab.page.url))
    for part in ("answer", "selected", "x_axis", "code"):
        expect(getattr(other, part)).to_have_text(getattr(tab, part).text_content())
    expect(other.frame.get_by_label("Log LR")).to_be_checked()
    assert other.picture(other.rate_chart) == tab.picture(tab.rate_chart)

    other.page.close()
    body = tab.frame.locator("body")
    expect(body).to_have_css("background-color", "rgb(255, 255, 255)")
    light = tab.picture(tab.metric_chart)

    tab.page.locator("app-header-dark-mode-toggle button").click()
    tab.page.get_by_role("menuitem", name="Dark").click()
    expect(body).to_have_css("background-color", "rgb(48, 48, 48)")
    assert tab.picture(tab.metric_chart) != light


def test_a_stale_or_damaged_link_falls_back(page: Page, project: Served) -> None:
    stale = link(project.url, metric="gone", mode="max", on='["gone"]', zoom='{"x":[1', axis="z")
    tab = Tab(open_alone(page, stale))
    expect(tab.frame.get_by_role("note").first).to_contain_text("no “gone”")
    expect(tab.answer).to_contain_text("decay epoch 5 step 100 val_loss")
    expect(tab.x_axis).to_have_text("step")

    open_alone(page, link(project.url, run="constant", checkpoint="gone"))
    expect(tab.selected).to_have_text("constant · epoch 3 · step 60")
    expect(tab.frame.get_by_role("alert")).to_have_count(0)


def test_a_narrow_window_needs_no_sideways_scrolling(page: Page, project: Served) -> None:
    tab = Tab(open_alone(page, project.url))
    for width in (900, 380):
        tab.page.set_viewport_size({"width": width, "height": 800})
        tab.frame.wait_for_function(
            """width => innerWidth === width && ["html", ".workspace", ".plot"]
                .map(selector => document.querySelector(selector))
                .every(element => element.scrollWidth <= element.clientWidth)""",
            arg=width,
        )
        expect(tab.button("Copy restore snippet")).to_be_in_viewport(ratio=1)
        assert tab.metric_chart.evaluate("chart => chart.clientWidth") > width * 0.6


def test_path_prefix_logdir_spec_the_python_loader_and_a_lost_server(
    page: Page, project_logs: Path
) -> None:
    spec = f"first:{project_logs / 'decay'},second:{project_logs / 'constant'}"
    with tensorboard("--logdir_spec", spec, "--path_prefix=/team/tb", "--load_fast=false") as url:
        assert url.endswith("/team/tb/")
        tab = Tab(open_tab(page, url))
        expect(tab.run_names).to_contain_text(["first", "second"])
        expect(tab.code).to_contain_text("epoch_05.keras")
        assert "0.38146" in tab.export("CSV").read_text()

    tab.choose("epoch")
    expect(tab.frame.get_by_role("alert")).to_contain_text("TensorBoard does not answer")
    expect(tab.answer).to_contain_text("0.38146")


def test_a_failed_request_shows_its_cause_and_can_be_retried(page: Page, project: Served) -> None:
    page.route("**/lr_curve/runs?*", lambda route: route.fulfill(status=500, json={"error": "Ow"}))
    tab = Tab(open_alone(page, project.url))
    expect(tab.frame.get_by_role("alert")).to_have_text("Ow Try again")

    page.unroute_all()
    tab.button("Try again").click()
    expect(tab.run_names).to_have_text(RANKED)
    expect(tab.frame.get_by_role("alert")).to_have_count(0)


def test_a_big_load_shows_progress_and_its_finished_runs(page: Page, project: Served) -> None:
    overview = page.request.get(f"{project.url}data/plugin/lr_curve/runs").json()
    partial = {**overview, "runs": overview["runs"][1:3], "loading": {"read": 2e6, "total": 8e6}}
    page.route("**/lr_curve/runs?*", lambda route: route.fulfill(json=partial))
    frame = open_alone(page, project.url)
    expect(frame.get_by_role("note").first).to_contain_text("2 MB of 8 MB")
    expect(frame.locator(".runs li .name")).to_have_text(RANKED[1:3])

    page.unroute_all()
    expect(Tab(frame).run_names).to_have_text(RANKED)
    expect(frame.get_by_role("progressbar")).to_have_count(0)
