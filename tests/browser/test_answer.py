"""The answer line, the selected checkpoint and copying."""

from __future__ import annotations

import ast
import re

from playwright.sync_api import Page, expect

from tb_lr_plugin import load
from tests.browser.accessibility import serious_violations
from tests.browser.conftest import Served
from tests.browser.harness import PLAIN_HTTP_HOST, open_alone
from tests.browser.logs import HOSTILE, RANKED
from tests.browser.tab import Tab


def snippet(project: Served, run: str, epoch: int, kind: str = "restore") -> str:
    checkpoints = load(project.logs).runs[run].checkpoints
    return next(one for one in checkpoints if one.epoch == epoch).snippet(kind)


def test_the_best_of_the_checked_runs_shows_without_a_click(tab: Tab) -> None:
    expect(tab.answer).to_contain_text(
        "decay epoch 5 step 100 val_loss 0.38146 epoch_05.keras present"
    )
    expect(tab.run_names).to_have_text(RANKED)
    expect(tab.selected).to_have_text("decay · epoch 5 · step 100")
    expect(tab.frame.locator(".checkpoint .properties")).to_contain_text("rate4.7e-5")

    tab.frame.get_by_label("Show decay").uncheck()
    expect(tab.answer).to_contain_text("constant epoch 3 step 60 val_loss 0.42")

    tab.frame.get_by_label("Filter runs").fill("^(lay|div)")
    expect(tab.run_names).to_have_text(["layers", "diverged"])
    expect(tab.answer).to_contain_text("layers epoch 3")


def test_the_metric_and_its_direction_can_be_chosen(tab: Tab) -> None:
    tab.frame.get_by_label("Metric", exact=True).select_option("val_accuracy")
    expect(tab.answer).to_contain_text("decay epoch 5 step 100 val_accuracy 0.61854")
    tab.choose("min")
    expect(tab.answer).to_contain_text("layers epoch 1 step 20 val_accuracy 0.05")

    tab.frame.get_by_label("Metric", exact=True).select_option("spread")
    expect(tab.frame.locator(".answer")).to_contain_text("whether lower or higher is better")
    tab.choose("max")
    expect(tab.answer).to_contain_text("decay epoch 5 step 100 spread 9.6185")


def test_a_lost_best_gives_way_to_the_best_that_restores(tab: Tab, project: Served) -> None:
    tab.only("rotated")
    expect(tab.answer).to_contain_text("epoch 2 step 40 val_loss 0.50000 epoch_02.keras missing")
    expect(tab.fallback).to_contain_text("cannot be restored")
    expect(tab.fallback).to_contain_text("epoch 4 step 80 val_loss 0.55000 epoch_04.keras present")
    assert tab.copy() == snippet(project, "rotated", 4)

    assert serious_violations(tab.frame) == []

    statuses = ["missing", "overwritten", "present", "present", "present"]
    expect(tab.rows.locator(".status")).to_have_text(statuses)
    tab.rows.nth(1).click()
    expect(tab.selected).to_contain_text("epoch 3")
    expect(tab.code).to_have_count(0)
    expect(tab.button("Copy")).to_be_disabled()


def test_rows_sort_and_select_and_each_snippet_is_the_apis(tab: Tab, project: Served) -> None:
    tab.only("decay")
    epochs = tab.rows.locator("td:nth-child(2)")
    expect(epochs).to_have_text(list("54673821"))
    tab.button("step").click()
    expect(epochs).to_have_text(list("12345678"))
    tab.frame.get_by_role("button", name=re.compile("^step")).click()
    expect(epochs).to_have_text(list("87654321"))

    tab.rows.nth(1).click()
    expect(tab.selected).to_have_text("decay · epoch 7 · step 140")
    expect(tab.code.locator(".token-keyword").first).to_have_text("import")
    for kind in ("restore", "resume", "average"):
        tab.choose(kind)
        assert tab.code.text_content() == snippet(project, "decay", 7, kind)
    # Without its long timers, only a new selection can take "Copied" away.
    tab.frame.evaluate(
        "() => { const set = setTimeout; setTimeout = (f, ms) => ms > 1000 ? 0 : set(f, ms); }"
    )
    assert tab.copy("Copy") == snippet(project, "decay", 7, "average")
    expect(tab.button("Copied")).to_be_visible()
    tab.rows.nth(2).click()
    expect(tab.button("Copied")).to_have_count(0)


def test_copying_works_on_a_plain_http_host(page: Page, project: Served) -> None:
    tab = Tab(open_alone(page, project.url.replace("127.0.0.1", PLAIN_HTTP_HOST)))
    assert tab.frame.evaluate("navigator.clipboard") is None
    assert tab.copy() == snippet(project, "decay", 5)


def test_markup_and_quotes_in_a_name_stay_text(tab: Tab, project: Served) -> None:
    tab.only(HOSTILE)
    tab.page.mouse.move(*tab.point(tab.metric_chart, 0.5, 0.5))
    for part in (tab.answer, tab.selected, tab.rows.first, tab.tooltip):
        expect(part).to_contain_text(HOSTILE)
    literals = [n.value for n in ast.walk(ast.parse(tab.copy())) if isinstance(n, ast.Constant)]
    assert str(project.logs / HOSTILE / "epoch_02.keras") in literals
    expect(tab.frame.locator("img")).to_have_count(0)
    assert tab.page.evaluate("window.attacked") is None

    tab.page.reload()
    expect(Tab(tab.page.main_frame).answer).to_contain_text(HOSTILE)
