"""Many runs and many checkpoints: the page holds one page of each, and asks in batches."""

from __future__ import annotations

from urllib.parse import parse_qs, urlsplit

from playwright.sync_api import Page, expect

from tb_lr_plugin import Recorder
from tests.browser.conftest import Served
from tests.browser.harness import open_alone
from tests.browser.logs import train
from tests.browser.tab import Tab


def test_a_sweep_starts_with_its_best_runs_and_asks_for_each_once(
    page: Page, scratch: Served
) -> None:
    for trial in range(120):
        train(scratch.logs / f"trial_{trial}", [3, 2 - trial / 100, 3], steps_per_epoch=2)
    # During a slow read, the tab would draw the best of the runs that have come so far.
    while page.request.get(f"{scratch.url}data/plugin/lr_curve/runs").json()["loading"]:
        pass
    batches: list[list[str]] = []
    page.on(
        "request",
        lambda request: (
            "/curves?" in request.url
            and batches.append(parse_qs(urlsplit(request.url).query)["run"])
        ),
    )
    tab = Tab(open_alone(page, scratch.url))
    expect(tab.answer).to_contain_text("trial_119 epoch 2")
    expect(tab.frame.locator(".runs .head")).to_contain_text("25 of 120 runs")
    expect(tab.run_names).to_have_count(50)
    assert {run for batch in batches for run in batch} == {f"trial_{n}" for n in range(95, 120)}

    batches.clear()
    tab.frame.get_by_label("Check all runs").check()
    expect(tab.frame.locator(".checkpoints .pager")).to_contain_text("of 360")
    tab.settle()
    expect(tab.rows).to_have_count(12)
    assert sorted(map(len, batches)) == [20, 25, 25, 25, 25]

    batches.clear()
    tab.frame.get_by_label("Show trial_119").uncheck()
    expect(tab.answer).to_contain_text("trial_118 epoch 2")
    tab.button("next runs").click()
    expect(tab.run_names.first).to_have_text("trial_69")
    assert not batches


def test_the_table_turns_to_a_checkpoint_picked_on_the_chart(page: Page, scratch: Served) -> None:
    train(scratch.logs / "many", [1 / epoch for epoch in range(1, 201)], steps_per_epoch=1)
    tab = Tab(open_alone(page, scratch.url))
    tab.metric_chart.press("ArrowRight", delay=50)
    tab.metric_chart.press("Enter")
    expect(tab.frame.locator(".checkpoints .pager")).to_contain_text("200 of 200")
    expect(tab.frame.locator("tr.selected")).to_contain_text("epoch_01.keras")


def test_crowded_marks_stay_nearest_to_their_own_rate(page: Page, scratch: Served) -> None:
    rates = [10.0**-power for power in range(10, 0, -1)]
    for index, rate in enumerate(rates):
        for seed in range(9 if index == 5 else 1):
            with Recorder(scratch.logs / f"{index}_{seed}", hparams={"seed": seed}) as recorder:
                recorder.step(lr=rate)
                recorder.log_metrics({"val_loss": 1 + abs(index - 5)}, epoch=1)
    marks = Tab(open_alone(page, scratch.url)).frame.locator(".sweeps [data-run]")
    expect(marks).to_have_count(18)
    x = marks.evaluate_all(
        "marks => Object.fromEntries(marks.map(mark => [mark.dataset.run, mark.getCTM().e]))"
    )
    half_gap = (x["6_0"] - x["4_0"]) / 4
    shifts = {x[f"5_{seed}"] - (x["4_0"] + x["6_0"]) / 2 for seed in range(9)}
    assert len(shifts) > 4
    assert max(map(abs, shifts)) <= half_gap


def test_the_legend_of_a_crowd_names_only_the_arrowheads_that_are_drawn(
    page: Page, scratch: Served
) -> None:
    for index in range(9):
        train(scratch.logs / f"level_{index}", [1 + index / 10], saves=False)
    # Only its rate falls below the frame, and a run in a crowd has no arrowheads.
    train(scratch.logs / "decayed", [3], lambda step: 10.0**-step, saves=False)
    tab = Tab(open_alone(page, scratch.url))
    legend = tab.frame.locator(".legend").last
    expect(legend).not_to_contain_text("off the chart")
    tab.button("decayed").first.click()
    expect(legend).to_contain_text("off the chart")
