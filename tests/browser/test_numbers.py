"""Every number on a chart is the logged one, although its lines are thinned."""

from __future__ import annotations

import csv
import io
import math
import re
from collections.abc import Iterator
from pathlib import Path

import pytest
from playwright.sync_api import Page, expect

from tb_lr_plugin import Recorder
from tests.browser.conftest import Served
from tests.browser.harness import open_alone, tensorboard
from tests.browser.logs import train
from tests.browser.tab import Tab, link
from tests.browser.test_sharing import open_report

PACE, EPOCHS = 391, 90


@pytest.fixture(scope="module")
def long(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Served]:
    logs = tmp_path_factory.mktemp("long")
    with Recorder(logs) as recorder:
        for step in range(1, PACE * EPOCHS + 1):
            recorder.step(lr=0.1 if step <= 30 * PACE else 0.01 - step * 1e-7)
            recorder.log_metrics({"batch_loss": 2 + math.sin(step), "grad_norm": step % 97})
            if step % PACE == 0:
                recorder.log_metrics({"val_loss": 5 + step * 1e-9}, epoch=step // PACE)
    with tensorboard("--logdir", logs, "--load_fast=false") as url:
        yield Served(logs, url)


def number(text: str) -> float:
    return float(text.replace(",", ""))


def step_of(reading: dict[str, str]) -> int:
    return int(number(re.findall(r"step ([\d,]+)", reading[""])[0]))


def exported(page: Page, served: Served) -> dict[tuple[str, int], float]:
    table = page.request.get(f"{served.url}data/plugin/lr_curve/export").text()
    rows = csv.DictReader(io.StringIO(table))
    return {
        (row["name"] if row["kind"] == "metric" else row["kind"], int(row["step"])): float(
            row["value"]
        )
        for row in rows
    }


def smoothed(step: int, weight: float) -> float:
    weights = {past: weight ** (step - past) for past in range(1, step + 1)}
    return sum(w * (2 + math.sin(past)) for past, w in weights.items()) / sum(weights.values())


def test_the_tooltip_is_the_raw_export_on_every_axis(page: Page, long: Served) -> None:
    raw = exported(page, long)
    tab = Tab(open_alone(page, link(long.url, extra="grad_norm", smoothing="0.9", axis="epoch")))
    tab.hover(tab.metric_chart, 30 / EPOCHS, 0.06)
    reading = tab.reading()
    assert (reading[""], reading["rate"]) == ("epoch 30 · step 11,730", "0.1")

    for axis in ("epoch", "step", "time"):
        tab.choose(axis)
        for chart, across in ((tab.metric_chart, 0.41), (tab.rate_chart, 0.77)):
            tab.hover(chart, across, 0.7)
            reading = tab.reading()
            step = step_of(reading)
            for name in ("rate", "batch_loss", "grad_norm"):
                assert number(reading[name]) == pytest.approx(raw[name, step], rel=5e-4), axis
            assert number(reading["smoothed"]) == pytest.approx(smoothed(step, 0.9), rel=1e-4)
            assert ("@" in reading["val_loss"]) == bool(step % PACE)


def test_a_report_smooths_has_an_extra_chart_and_places_what_it_thinned(
    page: Page, long: Served, tmp_path: Path
) -> None:
    tab = open_report(page, long.logs, tmp_path / "report.html")
    expect(tab.run_names).to_have_text([long.logs.name])
    expect(tab.frame.locator(".toolbar output")).to_have_text("smoothed 0.99")
    tab.frame.get_by_label("Smoothing").fill("1")
    tab.frame.get_by_label("Extra chart", exact=True).select_option("grad_norm")
    expect(tab.frame.locator(".stack h2")).to_have_text(["val_loss", "Learning rate", "grad_norm"])
    expect(page).to_have_url(re.compile(r"smoothing=0\.6&.*extra=grad_norm"))

    tab.hover(tab.metric_chart, 30 / EPOCHS, 0.06)
    reading = tab.reading()
    assert (step_of(reading), reading["rate"]) == (30 * PACE, "0.1")
    for name, truth in {
        "grad_norm": lambda at: at % 97,
        "smoothed": lambda at: smoothed(at, 0.6),
    }.items():
        value, _, place = reading[name].partition(" @")
        assert number(value) == pytest.approx(truth(int(number(place or "11730"))), rel=1e-4)


def test_the_tip_of_a_spike_reads_the_spike(page: Page, scratch: Served) -> None:
    def rate(step: int) -> float:
        return 0.5 if step == 33_333 else 0.1 - step * 1e-6

    train(scratch.logs / "spike", [0.5], rate, steps_per_epoch=50_000)
    tab = Tab(open_alone(page, scratch.url))
    expect(tab.frame.locator(".story")).to_contain_text("0.5 at step 33,333")
    tab.hover(tab.rate_chart, 33_333 / 50_000 + 0.004, 0.06)
    assert (tab.reading()[""], tab.reading()["rate"]) == ("step 33,333", "0.5")


def test_large_values_keep_their_digits(page: Page, scratch: Served) -> None:
    train(scratch.logs / "large", [1_234_567.02, 1_234_567.01, 1_234_567.0])
    tab = Tab(open_alone(page, link(scratch.url, twin="false")))
    expect(tab.answer).to_contain_text("val_loss 1,234,567 ")
    labels = tab.texts(tab.metric_chart)
    assert max(len(one["text"]) for one in labels) >= 10
    assert min(one["left"] for one in labels) >= 0
