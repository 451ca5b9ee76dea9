"""The findings that need no optimizer: a plan against the rates, and what became of the best."""

import math
import random

import pytest

from tb_lr_plugin import Recorder, load, preview
from tests.analysis.findings.plain import BATCHES, STEPS, by_hand, found, only, problems


def test_training_again_from_scratch_with_another_schedule_than_was_previewed(tmp_path):
    preview(lambda _: 0.1, STEPS, tmp_path)
    by_hand(tmp_path, lambda _: 0.1)
    by_hand(tmp_path, lambda _: 0.01)
    assert not found(tmp_path)


@pytest.mark.parametrize("lead", [1, 4])
def test_a_rate_that_is_a_few_steps_ahead_of_its_plan(tmp_path, lead):
    def rate(step):
        return 0.1 * min(step / 40, (1 + math.cos(math.pi * step / 400)) / 2)

    preview(rate, 400, tmp_path)
    by_hand(tmp_path, lambda step: rate(step + lead), 400 - lead)
    assert not found(tmp_path)


def test_a_lone_schedule_is_the_plan_of_the_group_that_follows_it(tmp_path):
    preview(lambda step: 0.1 * 0.99**step, STEPS, tmp_path)
    by_hand(tmp_path, lambda step: {"backbone": 1e-5, "head": 0.1 * 0.99**step})
    assert not found(tmp_path)


def test_a_rate_that_adapts_at_random(tmp_path):
    source = random.Random(0)
    by_hand(tmp_path, lambda _: 10 ** source.uniform(-5, -2))
    assert not found(tmp_path)


def test_metrics_that_may_be_non_finite(tmp_path):
    with Recorder(tmp_path) as recorder:
        recorder.step(lr=0.1)
        others = {"grad_norm": math.inf, "val_precision": math.nan, "best_loss": math.inf}
        recorder.log_metrics({"val_loss": 1.0, **others})
    assert not found(tmp_path)


def test_a_best_whose_save_is_still_to_come(tmp_path):
    with Recorder(tmp_path) as recorder:
        for epoch in (1, 2):
            recorder.step(lr=0.1)
            recorder.log_metrics({"val_loss": 1 / epoch}, epoch=epoch)
            assert not problems(tmp_path)
            (tmp_path / f"{epoch}.bin").write_text(str(epoch))
            recorder.log_checkpoint(tmp_path / f"{epoch}.bin")


def test_other_code_that_sets_the_rate_is_off_plan_at_that_step(tmp_path):
    def rate(step):
        return 0.1 * 0.999**step

    preview(rate, STEPS, tmp_path)
    by_hand(tmp_path, lambda step: rate(step) / (2 if step >= 120 else 1))
    finding = only(tmp_path, "off-plan")
    assert finding.step == 121
    assert f"it is {rate(120) / 2:.3g}, and the plan has {rate(120):.3g}" in finding.message


def test_one_wrong_step_in_a_long_run_is_found_and_a_zero_is_placed_exactly(tmp_path):
    def rate(step):
        return 1e-3 * max(1 - step / 50_077, 0)

    with pytest.warns(UserWarning, match="rate-zero in the plan"):
        preview(rate, 100_000, tmp_path)
        by_hand(tmp_path, lambda step: rate(step) * (3 if step == 41_234 else 1), 100_000)
    assert {code: f.step for code, f in found(tmp_path).items()} == {
        "off-plan": 41_235,
        "rate-zero": 50_078,
    }


def save_each(folder, path_of, keep_best=0):
    with Recorder(folder, keep_best=keep_best) as recorder:
        for epoch, loss in enumerate([0.9, 0.5, 0.7], 1):
            for _ in range(BATCHES):
                recorder.step(lr=0.1)
            recorder.log_metrics({"val_loss": loss}, epoch=epoch)
            if path := path_of(epoch):
                path.write_text(f"weights of epoch {epoch}")
                recorder.log_checkpoint(path)


@pytest.mark.parametrize(
    ("name", "why"),
    [
        (lambda epoch: "last.bin", "overwritten by epoch 3"),
        (lambda epoch: epoch == 3 and "final.bin", "never saved"),
    ],
)
def test_a_best_that_was_overwritten_or_never_saved(tmp_path, name, why):
    save_each(tmp_path, lambda epoch: name(epoch) and tmp_path / name(epoch))
    finding = only(tmp_path, "best-not-restorable")
    assert (finding.step, finding.problem) == (2 * BATCHES, True)
    assert "epoch 2 (val_loss 0.5)" in finding.message
    assert why in finding.message


def test_a_kept_copy_makes_an_overwritten_best_no_problem(tmp_path):
    save_each(tmp_path, lambda _: tmp_path / "last.bin", keep_best=1)
    assert not found(tmp_path)


def test_a_deleted_best_shows_with_no_change_to_the_log(tmp_path):
    save_each(tmp_path, lambda epoch: tmp_path / f"{epoch}.bin")
    run = load(tmp_path).runs["."]
    assert run.findings == []
    (tmp_path / "2.bin").rename(tmp_path / "aside")
    assert [finding.code for finding in run.findings] == ["best-not-restorable"]
    (tmp_path / "aside").rename(tmp_path / "2.bin")
    assert run.findings == []


def test_a_flat_loss_under_a_vanished_rate_is_not_told_to_raise_it(tmp_path):
    with Recorder(tmp_path, monitor=None) as recorder:
        for step in range(100):
            recorder.step(lr=0.01 * 0.9**step)
            recorder.log_metrics({"loss": 2.3 + 0.001 * 0.9**step})
    message = only(tmp_path, "loss-flat").message
    assert "under 1% of its peak" in message
    assert "higher rate" not in message
