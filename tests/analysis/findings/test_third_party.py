"""Findings in logs that torch's own SummaryWriter wrote."""

import math

import pytest
import torch
from torch.optim import lr_scheduler as lr
from torch.utils.tensorboard import SummaryWriter

from tb_lr_plugin._analysis.story import story
from tests.analysis.findings.loops import BATCHES, EPOCHS, STEPS, found, only, overfitting, sgd
from tests.frameworks.torch.oracle import data_of, falls


def log(folder, make, first=1, last=EPOCHS, loss=overfitting):
    optimizer = sgd()
    scheduler = make(optimizer)
    with SummaryWriter(folder) as writer:
        for step in range((first - 1) * BATCHES + 1, last * BATCHES + 1):
            writer.add_scalar("lr", optimizer.param_groups[0]["lr"], step)
            optimizer.step()
            scheduler.step()
            if step % BATCHES == 0:
                writer.add_scalar("val_loss", loss(step // BATCHES), step)


def cosine(optimizer):
    return lr.CosineAnnealingLR(optimizer, STEPS)


def test_a_healthy_log_without_its_checkpoints_is_silent(tmp_path):
    log(tmp_path, cosine)
    assert not found(tmp_path)
    assert story(data_of(tmp_path)).startswith("The rate fell from 0.1 to ")


def test_a_log_that_ends_in_its_warmup_may_still_be_going(tmp_path):
    log(tmp_path, lambda o: lr.LinearLR(o, 0.01, 1, 1000))
    assert not found(tmp_path)


def test_a_rate_at_zero(tmp_path):
    log(tmp_path, lambda o: lr.PolynomialLR(o, EPOCHS))
    assert only(tmp_path, "rate-zero").step == EPOCHS + 1


def test_a_loss_that_is_nan(tmp_path):
    log(tmp_path, lambda o: lr.StepLR(o, 50), loss=lambda epoch: 1 if epoch < 4 else math.nan)
    assert "NaN at step 80, where the rate was 0.01." in only(tmp_path, "non-finite").message


def test_a_resume_that_restores_the_scheduler_is_silent(tmp_path):
    def restored(optimizer):
        scheduler = cosine(optimizer)
        falls(optimizer, scheduler, 5 * BATCHES)
        return scheduler

    log(tmp_path, cosine, last=5)
    log(tmp_path, restored, first=6)
    assert not found(tmp_path)


@pytest.mark.parametrize("reached", [5, 6])
def test_a_resume_with_a_fresh_scheduler(tmp_path, reached):
    log(tmp_path, cosine, last=reached)
    log(tmp_path, cosine, first=6)
    assert only(tmp_path, "schedule-restarted").step == 5 * BATCHES + 1


def test_a_best_that_no_file_matches_is_only_a_note(tmp_path):
    log(tmp_path, cosine)
    torch.save({}, tmp_path / f"step_{STEPS}.pt")
    assert not only(tmp_path, "best-not-restorable").problem


def test_a_log_that_ends_on_its_best(tmp_path):
    log(tmp_path, cosine, loss=lambda epoch: 1 / epoch)
    assert not only(tmp_path, "still-improving").problem
