"""Findings in logs that another tool wrote, which hold nothing but the rates and the scores."""

import math

import pytest

from tb_lr_plugin._analysis.story import story
from tests.analysis.findings.plain import BATCHES, EPOCHS, STEPS, found, only, overfitting
from tests.logs import data_of
from tests.read.logs import Log, touch


def write(log, rate, first=1, last=EPOCHS, loss=overfitting):
    """Logs the epochs from `first` to `last`. `rate` is given the number of earlier updates."""
    for step in range((first - 1) * BATCHES + 1, last * BATCHES + 1):
        log.add(step, {"lr": rate(step - 1)})
        if step % BATCHES == 0:
            log.add(step, {"val_loss": loss(step // BATCHES)})
    return log


def cosine(done):
    return 0.05 * (1 + math.cos(math.pi * done / STEPS))


def test_a_healthy_log_without_its_checkpoints_is_silent(tmp_path):
    write(Log(tmp_path), cosine)
    assert not found(tmp_path)
    assert story(data_of(tmp_path)).startswith("The rate fell from 0.1 to ")


def test_a_log_that_ends_in_its_warmup_may_still_be_going(tmp_path):
    write(Log(tmp_path), lambda done: 0.1 * (0.01 + 0.99 * done / 1000))
    assert not found(tmp_path)


def test_a_rate_at_zero(tmp_path):
    write(Log(tmp_path), lambda done: 0.1 * max(1 - done / EPOCHS, 0))
    assert only(tmp_path, "rate-zero").step == EPOCHS + 1


def test_a_loss_that_is_nan(tmp_path):
    def loss(epoch):
        return 1 if epoch < 4 else math.nan

    write(Log(tmp_path), lambda done: 0.1 * 0.1 ** (done // 50), loss=loss)
    assert "NaN at step 80, where the rate was 0.01." in only(tmp_path, "non-finite").message


def test_a_resume_that_restores_the_scheduler_is_silent(tmp_path):
    log = write(Log(tmp_path), cosine, last=5)
    write(log.again(), cosine, first=6)
    assert not found(tmp_path)


@pytest.mark.parametrize("reached", [5, 6])
def test_a_resume_with_a_fresh_scheduler(tmp_path, reached):
    log = write(Log(tmp_path), cosine, last=reached)
    write(log.again(), lambda done: cosine(done - 5 * BATCHES), first=6)
    assert only(tmp_path, "schedule-restarted").step == 5 * BATCHES + 1


def test_a_best_that_no_file_matches_is_only_a_note(tmp_path):
    write(Log(tmp_path), cosine)
    touch(tmp_path, f"step_{STEPS}.pt")
    assert not only(tmp_path, "best-not-restorable").problem


def test_a_log_that_ends_on_its_best(tmp_path):
    write(Log(tmp_path), cosine, loss=lambda epoch: 1 / epoch)
    assert not only(tmp_path, "still-improving").problem
