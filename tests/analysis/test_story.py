import math

import pytest

from tb_lr_plugin._analysis.story import story
from tests.analysis.findings.plain import by_hand
from tests.logs import data_of
from tests.read.logs import Log


def warm_then_linear(warmup, total):
    return lambda t: (
        1e-3 * (t / warmup if t < warmup else 1 - 0.975 * (t - warmup) / (total - warmup))
    )


@pytest.mark.parametrize(
    ("rate", "steps", "told"),
    [
        (lambda _: 4.7e-5, 50, "stayed at 4.7e-5"),
        (
            warm_then_linear(200, 1000),
            1001,
            "warmed up to 1e-3 over 200 steps, then fell to 2.5e-5",
        ),
        (
            warm_then_linear(5003, 70_000),
            70_001,
            "warmed up to 1e-3 over 5,003 steps, then fell to 2.5e-5",
        ),
        (
            lambda t: 0.1 * min((t + 1) / 10, 1, (100 - t) / 20),
            100,
            "warmed up to 0.1 over 10 steps, held it until step 81, then fell to 5e-3",
        ),
        (
            lambda t: 0.1 if t < 40_001 else 0.01,
            70_000,
            "stayed at 0.1, then dropped to 0.01 at step 40,002",
        ),
        (
            lambda t: 0.05 * (1 + math.cos(math.pi * (t // 10) / 12)),
            120,
            "fell from 0.1 to 1.7e-3 along a cosine",
        ),
        (
            lambda t: 0.1 * min(t / 10, 0.55 + 0.45 * math.cos(math.pi * (t - 10) / 49_990)),
            50_001,
            "warmed up to 0.1 over 10 steps, then fell to 0.01 along a cosine",
        ),
        (lambda t: 0.1 * 0.9 ** (t // 10), 100, "fell from 0.1 to 0.0387"),
        (lambda t: 0.01 * 2**t, 6, "rose from 0.01 to 0.32"),
        (lambda t: 0.1 ** (1 + t // 30), 100, "dropped 3 times from 0.1 to 1e-4"),
        (
            lambda t: 0.1 * max(1 - t / 10, 0),
            100,
            "fell from 0.1 to 0, then stayed there from step 11",
        ),
        (
            lambda t: 0.1 * (1 - t % 50 / 50),
            100,
            "fell from 0.1 to 2e-3, jumped to 0.1 at step 51, then fell to 2e-3",
        ),
        (
            lambda t: 0.2 + 0.1 * math.cos(math.pi * t / 10),
            96,
            "went up and down between 0.1 and 0.3, and was last at 0.2",
        ),
        (
            lambda t: 1.0 if t == 33_332 else 0.1 - t * 1e-6,
            50_001,
            "fell from 0.1 to 0.05. For a single step it was 1 at step 33,333",
        ),
        (
            lambda t: 0.0 if t == 33_332 else 0.05 + t * 1e-6,
            50_001,
            "rose from 0.05 to 0.1. For a single step it was 0 at step 33,333",
        ),
        (
            lambda t: 0.1 - t % 33_332 * 1e-6,
            50_001,
            "fell from 0.1 to 0.0667, jumped to 0.1 at step 33,333, then fell to 0.0833",
        ),
        (lambda _: 9.52e-7, 1, "is known only at step 1, where it was 9.52e-7"),
        (lambda t: {"frozen": 0.0, "head": 0.5}, 5, "of head stayed at 0.5"),
    ],
)
def test_the_story_tells_what_the_rate_did(tmp_path, rate, steps, told):
    by_hand(tmp_path, rate, steps)
    assert story(data_of(tmp_path)) == f"The rate {told}."


@pytest.mark.parametrize(("floor", "rounded"), [(0, True), (0.2, False)])
def test_a_logged_zero_is_doubted_if_the_loss_goes_on_falling(tmp_path, floor, rounded):
    log = Log(tmp_path)
    for step in range(1, 201):
        rate = 1e-4 if step <= 50 else 1e-5 if step <= 100 else 0.0
        log.add(step, {"lr": rate, "loss": max(2 / math.sqrt(step), floor)})
    assert ("rounded" in story(data_of(tmp_path))) == rounded


@pytest.mark.parametrize("rate", [None, math.nan])
def test_no_rate_has_no_story(tmp_path, rate):
    by_hand(tmp_path, lambda _: rate, 5)
    assert story(data_of(tmp_path)) is None
