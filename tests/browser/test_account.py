"""A best that is not simply there: gone since the reload, unsaved, unmatched, or not loaded."""

from __future__ import annotations

import shutil

from playwright.sync_api import Page, expect

from tb_lr_plugin import Recorder
from tests.browser.conftest import Served
from tests.browser.harness import open_alone
from tests.browser.logs import save, train, write_third_party
from tests.browser.tab import Tab, link
from tests.read.logs import by_epoch, touch


def test_copy_looks_at_the_logs_and_the_files_at_the_click(page: Page, scratch: Served) -> None:
    folder = scratch.logs / "live"
    with Recorder(folder, keep_best=0) as recorder:

        def epoch(number: int) -> None:
            recorder.step(lr=0.1)
            recorder.log_metrics({"val_loss": 1 / number}, epoch=number)
            recorder.log_checkpoint(save(folder, number))

        epoch(1)
        tab = Tab(open_alone(page, scratch.url))
        expect(tab.code).to_contain_text("epoch_01.keras")
        epoch(2)
        (folder / "epoch_01.keras").unlink()
        assert "epoch_02.keras" in tab.copy()
        expect(tab.code).to_contain_text("epoch_02.keras")

    (folder / "epoch_02.keras").unlink()
    tab.button("Copy").click()
    expect(tab.button("Not copied: it is gone")).to_be_visible()
    expect(tab.answer).to_contain_text("missing")


def test_copy_says_that_a_removed_run_is_gone(page: Page, scratch: Served) -> None:
    train(scratch.logs / "removed", [0.5, 0.4])
    train(scratch.logs / "other", [0.7, 0.6])
    tab = Tab(open_alone(page, scratch.url))
    shutil.rmtree(scratch.logs / "removed")
    tab.button("Copy").click()
    expect(tab.button("Not copied: it is gone")).to_be_visible()
    expect(tab.run_names).to_have_text(["other"])


def test_a_save_between_validations_is_offered_and_an_unsaved_epoch_says_so(
    page: Page, scratch: Served
) -> None:
    folder = scratch.logs / "run"
    with Recorder(folder) as recorder:
        for step in range(1, 31):
            recorder.step(lr=0.1)
            if step % 10 == 0:
                recorder.log_metrics({"val_loss": abs(step - 21) / 10}, epoch=step // 10)
            if step == 25:
                recorder.log_checkpoint(save(folder, 25))
    tab = Tab(open_alone(page, scratch.url))
    expect(tab.fallback).to_contain_text("epoch_25.keras")
    expect(tab.fallback).to_contain_text("No val_loss was measured")
    assert "epoch_25.keras" in tab.copy()

    page.mouse.click(*tab.point(tab.metric_chart, 1 / 3, 0.06))
    expect(tab.selected).to_have_text("run · epoch 1 · step 10")
    expect(tab.frame.locator(".checkpoint")).to_contain_text("records no save")
    tab.frame.get_by_role("button", name="Nearest checkpoint").click()
    expect(tab.code).to_contain_text("epoch_25.keras")


def test_a_third_party_file_that_matches_no_step_is_offered(page: Page, scratch: Served) -> None:
    steps = {100: 0.5, 200: 0.25, 300: 0.375}
    write_third_party(scratch.logs / "old", {"val_loss": steps, "lr": dict.fromkeys(steps, 1e-3)})
    tab = Tab(open_alone(page, scratch.url))
    expect(tab.fallback).to_contain_text("--lr_curve_checkpoint_dir")

    (scratch.logs / "old" / "best.keras").write_text("weights")
    page.reload()
    expect(tab.fallback).to_contain_text("best.keras")
    expect(tab.fallback).to_contain_text("not known")
    expect(tab.selected).to_have_text("old")
    assert "best.keras" in tab.copy()

    for name in "abcd":
        (scratch.logs / "old" / f"model_{name}.keras").write_text("weights")
    page.reload()
    expect(tab.rows.locator(".status")).to_have_text(["unmatched"] * 5)
    tab.rows.last.click()
    expect(tab.code).to_contain_text("model_d.keras")


def test_the_doubt_of_a_match_goes_wherever_the_file_is_offered(
    page: Page, scratch: Served
) -> None:
    by_epoch(scratch.logs / "old", [0.9, 0.8, 0.1, 0.2], first=1)
    touch(scratch.logs / "old", "epoch_3.keras")  # It is the best or, counted from 0, the last.
    tab = Tab(open_alone(page, scratch.url))
    tab.hover(tab.metric_chart, 0.75, 0.94)
    for place in (".answer", ".checkpoint", ".checkpoints", ".tooltip"):
        expect(tab.frame.locator(f"{place} .doubt")).to_contain_text("It may be of epoch 3 or 4.")


def test_a_run_without_the_metric_offers_those_that_it_has(page: Page, scratch: Served) -> None:
    train(scratch.logs / "first", [0.5, 0.4])
    with Recorder(scratch.logs / "other", monitor="bleu") as recorder:
        recorder.step(lr=0.1)
        recorder.log_metrics({"bleu": 31.5})
    tab = Tab(open_alone(page, link(scratch.url, metric="val_loss", run="other")))
    expect(tab.frame.locator(".checkpoint")).to_contain_text("This run has no val_loss")
    tab.button("Show bleu").click()
    expect(tab.answer).to_contain_text("other step 1 bleu 31.5")


def test_a_failed_request_is_not_taken_for_missing_data(page: Page, project: Served) -> None:
    for route in ("curves", "checkpoint"):
        page.route(f"**/lr_curve/{route}?*", lambda r: r.fulfill(status=500, json={"error": "Ow"}))
    tab = Tab(open_alone(page, project.url))
    for part in (tab.metric_chart, tab.frame.locator(".checkpoints")):
        expect(part).to_contain_text("could not be loaded")

    page.unroute_all()
    tab.frame.locator(".checkpoint").get_by_role("button", name="Try again").click()
    expect(tab.code).to_contain_text("epoch_05.keras")
    expect(tab.frame.get_by_role("alert")).to_have_count(0)
