"""What the loss and the run's end reveal, and the healthy curves that are nearest to each."""

import contextlib
import math

import numpy as np
import pytest

from tb_lr_plugin import Recorder
from tb_lr_plugin._analysis.findings import findings, how_it_ended
from tb_lr_plugin._analysis.model import Readings, RunData, Segment
from tb_lr_plugin._analysis.outcome import outcome_of
from tests.analysis.findings.plain import found, only
from tests.logs import data_of

FALL = [3.2, 2.85, 2.7, 2.65, 2.6, 2.56]


def run_of(monitor="val_loss", **metrics):
    """Each metric is spread evenly over a million steps."""
    readings = {
        name: Readings(
            np.arange(1, len(values) + 1) * (10**6 // len(values)),
            np.array(values, float),
            np.full(len(values), np.nan),
        )
        for name, values in metrics.items()
    }
    return RunData("", (Segment(0, 0, 10**6, metrics=readings, outcome="finished"),), monitor)


def diverged(run):
    return outcome_of(run).dead


def codes(run):
    return [finding.code for finding in findings(run)]


def batches(count, seed=0):
    trend = 0.5 + 2 * np.exp(-np.linspace(0, 8, count))
    return trend * np.random.default_rng(seed).lognormal(0, 0.3, count)


def test_a_divergence_gives_its_step_its_rate_and_the_last_checkpoint_that_is_left(tmp_path):
    with Recorder(tmp_path, keep_best=0) as recorder:
        for epoch, loss in enumerate([*FALL, 12.9, 5.2, 4.0, 3.6, 3.47, 3.39], 1):
            for batch in range(10):
                recorder.step(lr=2.0 if (epoch, batch) == (7, 2) else 0.01)
            recorder.log_metrics({"val_loss": loss}, epoch=epoch)
            (tmp_path / f"{epoch}.bin").write_text(str(epoch))
            recorder.log_checkpoint(tmp_path / f"{epoch}.bin")
    finding = only(tmp_path, "loss-diverged")
    assert (finding.step, finding.problem) == (63, True)
    assert "from 0.01 to 2." in finding.message
    assert finding.message.endswith("6.bin, of step 60.")
    (tmp_path / "6.bin").unlink()
    assert found(tmp_path)["loss-diverged"].message.endswith("5.bin, of step 50.")


def test_a_divergence_among_a_million_batches_is_placed_to_the_step():
    losses = batches(10**6)
    losses[612_345:] += 3
    (finding,) = findings(run_of(batch_loss=losses))
    assert finding.code == "loss-diverged"
    assert abs(finding.step - 612_346) <= 2


@pytest.mark.parametrize(
    "metrics",
    [
        {"val_loss": [*FALL, math.nan]},
        {"val_loss": [2.0, 40, 9e3, 1e7]},
        {"batch_loss": 1.5 ** np.arange(100)},
        {"val_loss": [*np.linspace(5.6, 4.9, 9), *np.linspace(5, 7.5, 8), *[7.5, 7.6] * 60]},
        {"loss": [2.3, 0.9, 0.4, 0.3, 0.25, 2.31, 2.3, 2.31, 2.3, 2.3]},
    ],
)
def test_losses_that_diverged(metrics):
    run = run_of(**metrics)
    assert diverged(run)
    assert findings(run)[0].problem


HEALTHY = {
    "a spike that recovers": {"val_loss": [*FALL, 12.9, 4.0, 2.8, 2.6, 2.5, 2.51]},
    "a spike at the very end": {"val_loss": [*FALL, 2.5, 2.45, 6.0]},
    "overfitting": {"val_loss": [0.7, 0.45, 0.4, 0.5, 0.65, 0.8, 0.95, 1.1, 1.2, 1.3]},
    "long overfitting": {"val_loss": [0.7, 0.5, *(0.4 + 0.1 * np.sqrt(np.arange(200)))]},
    "sudden overfitting": {
        "val_loss": [0.7, 0.45, 0.4, 1.3, 1.3, 1.4, 1.4, 1.5],
        "loss": [0.7, 0.4, 0.2, 0.1, 0.05, 0.03, 0.02, 0.01],
    },
    "the losses of a GAN": {
        "g_loss": [0.7, 0.6, 3.0, 3.5, 3.2, 3.8, 4.0],
        "d_loss": [0.69, 0.69, 0.69, 0.69, 0.69, 0.69, 0.69],
    },
    "a loss that grows with the reward": {
        "loss": [0.1, 0.05, 3.0, 5.0, 9.0, 20.0, 30.0],
        "reward": [1, 2, 5, 9, 20, 30, 29],
    },
    "a loss that gains a term": {
        "loss": [2.0, 1.0, 0.8, 3.0, 2.8, 2.7, 2.6, 2.6],
        "val_loss": [2.0, 1.2, 1.0, 0.9, 0.8, 0.7, 0.6, 0.61],
    },
    "a tiny loss that doubles": {"val_loss": [1.0, 0.1, 0.01, 0.03, 0.03, 0.04, 0.03, 0.03]},
    "a negative loss": {"val_loss": [1.0, 0.2, -0.5, -1.0, -1.2, -1.1, -1.15]},
    "a loss of 0": {"val_loss": [0.0] * 8},
    "noisy batches": {"batch_loss": batches(5000)},
    "a few noisy batches": {"batch_loss": batches(30, seed=1)},
    "a last best within the noise": {"val_loss": [2, 1, 0.8, 0.9, 0.7, 0.85, 0.72, 0.8, 0.68]},
    "a last best by a hair": {"val_loss": 1 + 0.5 ** np.arange(12)},
}


@pytest.mark.parametrize("name", HEALTHY)
def test_silence(name):
    run = run_of(**HEALTHY[name])
    assert (codes(run), diverged(run)) == ([], False)


def test_a_tiny_set_that_overfits_at_once_is_no_problem():
    run = run_of(val_loss=[0.72, 0.49, 0.8, 1.06, 1.16, 1.16, 1.15, 1.15, 1.15, 1.15])
    assert not diverged(run)
    assert not any(finding.problem for finding in findings(run))


def test_a_nan_that_recovers_is_a_note():
    (finding,) = findings(run_of(val_loss=[3.0, math.nan, 2.0, 2.1]))
    assert (finding.code, finding.problem) == ("non-finite", False)


@pytest.mark.parametrize(("wobble", "problem"), [(0, True), (1e-3, False)])
def test_a_loss_that_never_moves_is_not_told_to_train_for_longer(wobble, problem):
    (finding,) = findings(run_of(val_loss=2.3 - wobble * np.arange(6)))
    assert (finding.code, finding.problem) == ("loss-flat", problem)


def test_a_run_with_no_monitor_has_no_finding_about_a_best():
    assert codes(run_of(val_loss=FALL[:3])) == ["still-improving"]
    assert codes(run_of(None, val_loss=FALL[:3])) == []


class TrialPruned(Exception):
    """Named as Optuna's is."""


@pytest.mark.parametrize(
    ("error", "words", "code"),
    [
        (MemoryError("no room"), "failed with MemoryError", "run-failed"),
        (KeyboardInterrupt(), "stopped by Ctrl-C", "run-interrupted"),
        (TrialPruned(), "pruned", "run-interrupted"),
    ],
)
def test_a_run_that_died_until_it_is_resumed(tmp_path, error, words, code):
    with contextlib.suppress(type(error)), Recorder(tmp_path) as recorder:
        recorder.step(lr=0.1)
        raise error
    finding = only(tmp_path, code)
    assert finding.problem == (code == "run-failed")
    assert words == how_it_ended(data_of(tmp_path))
    assert words in finding.message
    assert str(error) in finding.message

    with Recorder(tmp_path) as recorder:
        recorder.step(lr=0.1)
    assert (found(tmp_path), how_it_ended(data_of(tmp_path))) == ({}, "finished")
