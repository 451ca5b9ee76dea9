"""Rules that compare a log's own records, on plain data."""

import math

import numpy as np
import pytest

from tb_lr_plugin import Recorder
from tb_lr_plugin._analysis.attempts import lineage
from tb_lr_plugin._analysis.findings import findings
from tb_lr_plugin._analysis.model import Readings, RunData, Segment
from tb_lr_plugin._analysis.series import Curve, Series
from tb_lr_plugin._frameworks.evidence import decay_end
from tests.analysis.findings.plain import found


@pytest.mark.parametrize(
    ("factor", "end"),
    [
        (lambda t: (1 - t / 100) ** 0.9, 100),
        (lambda t: 1 - t / 54_321, 54_321),
        (
            lambda t: t / 50 if t < 50 else 0.1 + 0.45 * (1 + math.cos(math.pi * (t - 50) / 950)),
            1000,
        ),
        (lambda t: max(1 - t / 10, 0.1), 9),
        (lambda t: 1 - t % 10 / 10, None),
        (lambda t: 0.95**t, None),
        (lambda t: 0.1 ** (t // 30), None),
        (lambda t: min(t / 400, math.sqrt(400 / (t + 1))), None),
        (lambda t: min(t / 400, 1), None),
        (lambda t: [1, 0.9, 0.1][t], 3),
    ],
)
def test_where_a_function_ends_its_decay(factor, end):
    assert decay_end(factor) == end


def logged(rates, losses, joints=()):
    """A third-party log with one rate and one loss at every step."""
    steps, losses = np.arange(1, len(rates) + 1), np.array(losses, float)
    segment = Segment(
        0,
        0,
        len(steps),
        rates={"lr": Curve.of(Series(steps, np.array(rates, float)))},
        metrics={"loss": Readings(steps, losses, losses * np.nan)},
        joints=joints,
    )
    return {f.code: f.problem for f in findings(RunData("", lineage([segment]), as_logged=True))}


FALLING = 2 / np.sqrt(np.arange(1, 201))


@pytest.mark.parametrize(
    ("last_rate", "losses", "is_zero"),
    [(1e-5, FALLING, False), (1e-5, np.maximum(FALLING, 0.2), True), (1.25e-5, FALLING, True)],
)
def test_a_logged_zero_may_be_a_rounded_rate(last_rate, losses, is_zero):
    assert ("rate-zero" in logged([1e-4] * 50 + [last_rate] * 50 + [0] * 100, losses)) == is_zero


def test_a_loss_that_starts_over_in_a_new_file_is_a_note():
    again = [*FALLING[:100], *FALLING[:100]]
    assert logged([0.1] * 200, again, joints=(101,)) == {"weights-not-restored": False}
    assert logged([0.1] * 200, FALLING, joints=(101,)) == {}


LOSSES = [0.9, 0.7, 0.4, 0.6, 0.5, 0.8, 0.55, 0.7]


def save_best(
    folder, epochs, is_saved, name="best.bin", accuracy=lambda epoch: 1 - LOSSES[epoch - 1]
):
    with Recorder(folder) as recorder:
        for epoch in epochs:
            recorder.step(lr=0.1)
            recorder.log_metrics({"val_loss": LOSSES[epoch - 1], "val_acc": accuracy(epoch)}, epoch)
            if is_saved(epoch):
                (folder / name).write_text(f"weights of epoch {epoch}")
                recorder.log_checkpoint(folder / name)


def beats_the_last(epoch):
    return epoch == 1 or LOSSES[epoch - 1] < LOSSES[epoch - 2]


def test_a_best_file_that_is_saved_on_any_gain(tmp_path):
    save_best(tmp_path, range(1, 9), beats_the_last)
    finding = found(tmp_path)["best-overwritten"]
    assert (finding.step, finding.problem) == (7, True)
    assert "val_loss 0.55, over the better weights of step 3 (0.4). Each save" in finding.message


def test_a_best_score_that_is_forgotten_at_a_resume(tmp_path):
    save_best(tmp_path, range(1, 4), lambda epoch: True)
    save_best(tmp_path, range(4, 9), lambda epoch: epoch in (4, 5))
    assert "forgotten at the resume" in found(tmp_path)["best-overwritten"].message


def test_a_best_file_by_a_metric_that_is_not_logged_is_a_note(tmp_path):
    save_best(tmp_path, range(1, 9), lambda epoch: epoch in (1, 3, 4))
    assert not found(tmp_path)["best-overwritten"].problem


@pytest.mark.parametrize(
    "options",
    [
        {"is_saved": lambda epoch: epoch <= 3},
        {"is_saved": beats_the_last, "name": "last.bin"},
        {"is_saved": beats_the_last, "accuracy": lambda epoch: epoch / 10},
    ],
)
def test_a_file_that_is_the_best_by_some_metric_or_is_not_called_so(tmp_path, options):
    save_best(tmp_path, range(1, 9), **options)
    assert "best-overwritten" not in found(tmp_path)
