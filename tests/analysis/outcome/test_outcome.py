"""How a run came out, by its own log: each death beside the healthy run that is nearest to it."""

import math
import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tb_lr_plugin import Recorder
from tb_lr_plugin._analysis.findings import findings, review
from tb_lr_plugin._analysis.outcome import is_good, outcome_of, siblings
from tb_lr_plugin._analysis.series import Curve, Series
from tests.analysis.findings.plain import found
from tests.analysis.findings.test_losses import run_of
from tests.logs import data_of

CHANCE = math.log(10)
LEARNING = [1.0, 0.5, 0.35, 0.3, 0.27, 0.25]
GUESSES = [0.1, 0.09, 0.11, 0.1, 0.08, 0.1]


def batches(*levels, each=20, noise=0.01):
    """Noisy losses of single batches. A list is taken as it is, and a pair is a straight line."""
    parts = [
        part if isinstance(part, list) else np.linspace(*np.broadcast_to(part, 2), each)
        for part in levels
    ]
    values = np.concatenate(parts)
    return values * np.random.default_rng(0).lognormal(0, noise, len(values))


DEAD = {
    "a spike, and back to the first loss": (
        "fell-to-chance",
        {"loss": batches([CHANCE, 831, 40, 5], CHANCE, CHANCE, CHANCE)},
    ),
    "a mild spike, and back to the first loss": (
        "fell-to-chance",
        {"loss": batches([CHANCE, 4.5, 4, 3], CHANCE, CHANCE, CHANCE)},
    ),
    "a collapse after learning": (
        "fell-to-chance",
        {"loss": batches((CHANCE, 0.5), (0.5, 0.3), [9, 60, 4], CHANCE, CHANCE)},
    ),
    "a spike inside the first epoch's mean": (
        "fell-to-chance",
        {"loss": [25, 2.4, 2.33, 2.31, 2.31, 2.3], "val_acc": GUESSES},
    ),
    "a language model that falls back to counting words": (
        "blew-up",
        {"loss": batches((10.8, 4), (4, 3), 7.4, 7.3, 7.3)},
    ),
    "a slow climb that takes the accuracy with it": (
        "blew-up",
        {
            "loss": [*LEARNING, 0.5, 0.8, 1.1, 1.4, 1.7, 2.0],
            "val_acc": [0.7, 0.8, 0.9, 0.9, 0.9, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3],
        },
    ),
    "a reward model": ("blew-up", {"loss": [*LEARNING, *[5e3] * 4], "reward_accuracy": [0.5] * 10}),
}


@pytest.mark.parametrize("name", DEAD)
def test_a_dead_run_is_a_problem_in_numbers_of_its_log(name):
    kind, metrics = DEAD[name]
    run = run_of(**metrics)
    (finding,) = findings(run)
    assert (outcome_of(run).kind, finding.code, finding.problem) == (kind, "loss-diverged", True)
    quoted = re.findall(
        r"(?:was|reached|last at|only to|began) \(?(\d(?:[\d.e+]*\d)?)", finding.message
    )
    assert len(quoted) >= 2
    assert set(quoted) <= {f"{value:.3g}" for value in metrics["loss"]}


SOUND = {
    "one bad batch": {"loss": batches(2.0, [40], 2.0, 2.0)},
    "a second warm-up that ends a little lower": {"loss": batches([2.0], (3.5, 1.9), 1.8, 1.8)},
    "a spike in a fine-tuning that keeps its accuracy": {
        "loss": batches([0.3, 9, 5], 0.3, 0.3, 0.3),
        "val_acc": [0.91, 0.9, 0.92, 0.91, 0.93, 0.92],
    },
    "an annealed term": {"loss": batches((11, 1), 0.9, (0.9, 3), (3, 4.8), 4.7)},
    "a new term that is then learned": {"loss": [*LEARNING, 1.2, 1.1, 1.0, 0.92, 0.86, 0.8]},
    "a new term with a logged weight": {
        "loss": batches((2, 0.5), 0.5, 2, 2),
        "kl_weight": [0, 0, 0, 0, 1, 1, 1, 1],
    },
    "a new term that is logged": {
        "loss": batches((2, 0.5), 0.5, 2, 2),
        "adversarial_loss": [0, 0, 0, 0, 1.5, 1.4, 1.5, 1.4],
    },
    "harder inputs": {
        "loss": batches((CHANCE, 0.2), 0.1, 1.6, 1.5),
        "val_loss": [1, 0.3, 0.2, 0.2, 0.21, 0.22, 0.21, 0.22],
    },
    "pruning": {"loss": batches((CHANCE, 0.2), 0.1, (1.9, 0.6), 0.5, 0.45)},
    "overfitting to ten times the first loss": {"val_loss": np.linspace(0.05, 1.5, 30)},
}


@pytest.mark.parametrize("name", SOUND)
def test_a_rise_with_no_second_sign_is_no_problem(name):
    run = run_of(**SOUND[name])
    assert not outcome_of(run).dead
    assert not any(finding.problem for finding in findings(run))


def test_an_accuracy_in_a_group_of_losses_is_not_judged_as_one():
    run = run_of("losses/test_1", **{"losses/test_1": [4, 20, 50, 70, 76, 75]})
    assert not outcome_of(run).dead


def test_a_loss_that_barely_moves_has_learned_if_its_score_gained():
    barely = 0.693 - 2e-4 * np.arange(8)
    assert outcome_of(run_of(val_loss=barely, val_acc=np.linspace(0.5, 0.95, 8))).kind == "learned"
    (note,) = findings(run_of(val_loss=barely))
    assert "The weights do learn, but slowly" in note.message


def test_rewards_turn_the_check_off_and_that_is_said():
    unchecked = review(run_of(loss=[0.1, 5, 90, 900], reward=[1, 2, 3, 4])).unchecked
    assert any("loss-diverged" in gap.codes and "rewards" in gap.reason for gap in unchecked)


def train(folder, losses, rates=None):
    """Logs ten updates, a validation loss and a checkpoint for each epoch."""
    with Recorder(folder, keep_best=0) as recorder:
        for epoch, loss in enumerate(losses, 1):
            for _ in range(10):
                recorder.step(lr=rates[epoch - 1] if rates else 0.1)
            recorder.log_metrics({"val_loss": loss}, epoch=epoch)
            (folder / f"{epoch}.bin").write_text(str(epoch))
            recorder.log_checkpoint(folder / f"{epoch}.bin")
    return data_of(folder)


@pytest.mark.parametrize(
    ("losses", "good"),
    [
        ([2.0, 1.0, 0.5, 90, 1e6, math.nan], [1, 2, 3]),
        ([2.0, 1.0, 0.5, math.nan], [1, 2, 3]),
        ([1e4, 1e9, 1e20, math.nan], []),
        ([2.0, 400, 9e3, 1e7], []),
        ([2.0, math.nan, 1.0, 0.5], [1, 3, 4]),
    ],
)
def test_a_last_good_checkpoint_is_a_good_one_or_there_is_none(tmp_path, losses, good):
    run = train(tmp_path, losses)
    assert [saved.epoch for _, saved in run.checkpoints() if is_good(run, saved)] == good
    if outcome_of(run).dead:
        (message,) = (f.message for f in found(tmp_path).values() if f.problem)
        assert (f"{good[-1]}.bin, of step" if good else "is known to be good") in message


def test_the_rate_that_is_blamed_is_not_that_of_a_wobble_before_the_jump(tmp_path):
    train(tmp_path, [2.16, 2.52, 1.34, 0.89, 1.72, 26e3, 27e3, 23e3], [0.3] * 5 + [1e4] * 3)
    finding = found(tmp_path)["loss-diverged"]
    assert finding.step == 51
    assert "from 0.3 to 1e+4" in finding.message


def test_a_jump_among_a_million_rates_is_placed_to_the_step():
    run = run_of(val_loss=[*LEARNING, 9, 40, 8, 7])
    rates = np.where(np.arange(1, 10**6 + 1) < 612_345, 1e-3, 0.5)
    curve = Curve.of(Series(np.arange(1, 10**6 + 1), rates))
    run = replace(run, segments=(replace(run.segments[0], rates={"lr": curve}),))
    assert [(f.code, f.step) for f in findings(run)] == [("loss-diverged", 612_345)]


def test_a_nan_is_not_blamed_on_a_meant_rise_long_before_it(tmp_path):
    run = train(tmp_path, [3.0, 1.0, 0.5, *np.linspace(1.2, 0.9, 12), math.nan])
    assert (outcome_of(run).step, outcome_of(run).last_good) == (160, 150)


def test_a_validation_loss_that_never_worked_kills_no_run():
    run = run_of(loss=LEARNING, val_loss=[math.nan] * 6)
    assert (outcome_of(run).kind, findings(run)[0].code) == ("learned", "non-finite")


def test_the_first_steps_of_a_warm_up_are_no_jump(tmp_path):
    with Recorder(tmp_path, monitor=None) as recorder:
        for step, loss in enumerate(batches([CHANCE] * 2, (4, 900), (900, 5e4), 5e4)):
            recorder.step(lr=1e-8 + min(step / 20, 1))
            recorder.log_metrics({"loss": loss})
    assert "The rate there was 0.1." in found(tmp_path)["loss-diverged"].message


def test_a_run_is_unfinished_until_it_ends(tmp_path):
    with pytest.raises(KeyboardInterrupt), Recorder(tmp_path) as recorder:  # noqa: PT012
        for loss in LEARNING:
            recorder.step(lr=0.1)
            recorder.log_metrics({"val_loss": loss})
        raise KeyboardInterrupt
    assert outcome_of(data_of(tmp_path)).kind == "unfinished"


_values = st.lists(st.sampled_from([0.0, 0.1, CHANCE, 50.0]) | st.floats(), min_size=1, max_size=60)
_metrics = st.dictionaries(st.sampled_from(["loss", "val_loss", "val_acc", "kl_weight"]), _values)


@settings(max_examples=150, derandomize=True)
@given(st.lists(_metrics, min_size=1, max_size=3))
def test_any_curves_are_judged_without_a_fault(sweep):
    runs = [run_of(**metrics) for metrics in sweep]
    siblings.killed([(run, 10.0**index) for index, run in enumerate(runs)])
    assert not any(gap.traceback for run in runs for gap in review(run).unchecked)
