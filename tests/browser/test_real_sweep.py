"""A real sweep of two schedules, six rates and three seeds, of which the highest rate is fatal."""

from __future__ import annotations

import itertools
import statistics
from collections.abc import Callable, Iterator

import pytest
from playwright.sync_api import Page, expect

from tb_lr_plugin import load
from tests.browser.accessibility import serious_violations
from tests.browser.conftest import Served
from tests.browser.harness import open_alone, tensorboard
from tests.browser.sweep import FATAL, RATES, SCHEDULES, SEEDS, name_of, write_sweep
from tests.browser.tab import Tab, link

SETTINGS = list(itertools.product(SCHEDULES, RATES))
DEAD = {name_of(schedule, FATAL, seed) for schedule in SCHEDULES for seed in SEEDS}


@pytest.fixture(scope="module")
def sweep(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Served]:
    logs = tmp_path_factory.mktemp("sweep")
    write_sweep(logs)
    with tensorboard("--logdir", logs, "--load_fast=false") as url:
        yield Served(logs, url)


@pytest.fixture
def tab(page: Page, sweep: Served) -> Tab:
    return Tab(open_alone(page, sweep.url))


def bests(sweep: Served, metric: str, pick: Callable[..., float] = min) -> dict[str, float]:
    """Each run's best value, from its raw values."""
    runs = load(sweep.logs).runs
    return {name: pick(run.metrics[metric].values.tolist()) for name, run in runs.items()}


def list_colours(tab: Tab) -> dict[str, str]:
    return tab.frame.locator(".runs li").evaluate_all(
        """rows => Object.fromEntries(rows.map(row => [
             row.querySelector(".name").title,
             getComputedStyle(row.querySelector("input")).getPropertyValue("--tick"),
           ]))"""
    )


def test_the_dead_are_marked_the_winner_is_named_and_every_mark_takes_its_own_click(
    tab: Tab, sweep: Served
) -> None:
    marked = tab.frame.locator(".runs li:has(.dead) .name")
    assert set(marked.all_text_contents()) == DEAD
    crosses = tab.frame.locator(".sweeps .diverged")
    assert set(crosses.evaluate_all("marks => marks.map(mark => mark.dataset.run)")) == DEAD

    losses = bests(sweep, "val_loss")
    winner, _ = min(
        SETTINGS, key=lambda each: statistics.mean(losses[name_of(*each, seed)] for seed in SEEDS)
    )
    conclusion = tab.frame.locator(".sweeps .conclusion").inner_text()
    assert winner == min(SCHEDULES, key=conclusion.index)

    for metric in ("val_accuracy", "val_loss"):
        tab.rank_by(metric)
        hit = tab.frame.locator(".sweeps [data-run]").evaluate_all(
            """marks => marks.flatMap(mark => [-3, 0, 3].map(offset => {
                 const { x, y, width, height } = mark.getBoundingClientRect();
                 const top = document.elementFromPoint(x + width / 2 + offset, y + height / 2);
                 return top.closest("[data-run]") === mark;
               }))"""
        )
        assert hit == [True] * 3 * len(losses)
    for run in sorted(losses, key=losses.get)[1::-1]:
        tab.frame.locator(f".sweeps [data-run='{run}']").click()
        expect(tab.selected).to_contain_text(run)


def test_a_colour_is_one_setting_everywhere_and_stays(tab: Tab, sweep: Served) -> None:
    colours = list_colours(tab)
    by_setting = [{colours[name_of(*setting, seed)] for seed in SEEDS} for setting in SETTINGS]
    assert [len(shared) for shared in by_setting] == [1] * len(SETTINGS)
    assert len(set(colours.values())) == len(SETTINGS)
    assert tab.frame.locator(".sweeps [data-run]").evaluate_all(
        """(marks, colours) => marks.every(mark => {
             const listed = document.createElement("i");
             listed.style.color = colours[mark.dataset.run];
             return mark.style.color === listed.style.color;
           })""",
        colours,
    )

    tab.only(name_of("cosine", 0.3, 0))
    tab.frame.get_by_label("Filter runs").fill("constant")
    expect(tab.frame.locator(".runs .head span").first).to_have_text("18 runs")
    assert list_colours(tab).items() <= colours.items()
    for metric in ("val_accuracy", "batch_loss"):
        tab.rank_by(metric)
        assert list_colours(tab).items() <= colours.items()


def test_the_leaders_lie_apart_by_any_metric_and_the_default_view_is_clean(
    tab: Tab, sweep: Served
) -> None:
    for metric, pick in (("val_accuracy", max), ("val_loss", min)):
        tab.rank_by(metric)
        ranked = sorted(bests(sweep, metric, pick).values(), reverse=pick is max)
        ticks = [one for one in tab.texts(tab.metric_chart) if one["align"] == "right"]
        low, high = ticks[0], ticks[-1]
        per_unit = abs(high["y"] - low["y"]) / (float(high["text"]) - float(low["text"]))
        assert abs(ranked[4] - ranked[0]) * per_unit > 40, metric

    # Nothing is better than the best, so only a training curve could cross the lower edge.
    assert tab.strokes_across(tab.metric_chart, down=0.995) == 0
    tab.only(name_of("cosine", 0.3, 0))
    expect(tab.frame.locator(".legend").first).to_contain_text("batch_loss (smoothed)")
    assert sum(tab.strokes_across(tab.metric_chart, down) for down in (0.04, 0.995)) <= 8


def luminance(colour: list[float]) -> float:
    """As WCAG defines it, from red, green and blue of 0 to 255."""
    linear = [((c / 255 + 0.055) / 1.055) ** 2.4 if c > 10 else c / 255 / 12.92 for c in colour]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]


def test_faint_lines_show_in_the_dark_and_axe_finds_nothing_serious(
    page: Page, sweep: Served
) -> None:
    page.emulate_media(color_scheme="dark")
    tab = Tab(open_alone(page, link(sweep.url, checked="all")))
    surface = [0x30] * 3
    lines = [stroke for stroke in tab.strokes(tab.rate_chart) if stroke["colour"] != "#303030"]
    assert sum(stroke["alpha"] < 1 for stroke in lines) > 25
    for stroke in lines:
        own, alpha = bytes.fromhex(stroke["colour"][1:]), stroke["alpha"]
        seen = [alpha * c + (1 - alpha) * s for c, s in zip(own, surface, strict=True)]
        assert (luminance(seen) + 0.05) / (luminance(surface) + 0.05) > 1.75, stroke

    assert serious_violations(tab.frame) == []
    page.emulate_media(color_scheme="light")
    expect(page.locator("html")).not_to_have_class("dark")
    assert serious_violations(tab.frame) == []
