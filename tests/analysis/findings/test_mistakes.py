"""Each finding, by making its mistake with a real optimizer and scheduler."""

import math

import numpy as np
import pytest
import torch
from torch.optim import lr_scheduler as lr

from tb_lr_plugin import Recorder, preview
from tests.analysis.findings.loops import run_epochs, sgd, train
from tests.analysis.findings.plain import EPOCHS, STEPS, found, only


def warm_cosine(optimizer, warmup, decay):
    parts = [lr.LinearLR(optimizer, 0.01, 1, warmup), lr.CosineAnnealingLR(optimizer, decay)]
    return lr.SequentialLR(optimizer, parts, [warmup])


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("CosineAnnealingLR", lambda o: lr.CosineAnnealingLR(o, STEPS)),
        ("StepLR", lambda o: lr.StepLR(o, 3)),
        ("SequentialLR", lambda o: warm_cosine(o, 20, 180)),
        ("ChainedScheduler", lambda o: lr.ChainedScheduler([lr.ExponentialLR(o, 0.9)])),
    ],
)
def test_a_scheduler_that_is_never_stepped(tmp_path, name, make):
    train(tmp_path, make, "never")
    finding = only(tmp_path, "schedule-stuck")
    assert finding.step == 1
    assert f"{STEPS} steps, because its {name} was never stepped" in finding.message


def test_a_plateau_scheduler_that_is_never_stepped_shows_while_the_run_goes_on(tmp_path):
    optimizer = sgd()
    scheduler = lr.ReduceLROnPlateau(optimizer)
    with Recorder(tmp_path) as recorder:
        recorder.watch(scheduler)
        run_epochs(recorder, optimizer, scheduler, "never", range(1, 4))
        only(tmp_path, "schedule-stuck")


def test_a_length_given_in_epochs_is_zero_from_where_the_weight_stops_moving(tmp_path):
    applied = train(tmp_path, lambda o: lr.PolynomialLR(o, total_iters=EPOCHS))
    finding = only(tmp_path, "rate-zero")
    assert finding.step == applied.index(0) + 1
    assert f"is 0 from step {finding.step} of {STEPS}" in finding.message
    assert "total_iters=10" in finding.message


def test_a_step_decay_for_epochs_that_is_stepped_per_batch(tmp_path):
    train(tmp_path, lambda o: lr.StepLR(o, 3, gamma=0.2))
    finding = only(tmp_path, "rate-zero")
    assert finding.step == 3 * math.ceil(math.log(1e-6, 0.2)) + 1
    assert "practically 0" in finding.message


def test_a_cosine_for_epochs_that_is_stepped_per_batch_bounces_off_zero(tmp_path):
    train(tmp_path, lambda o: lr.CosineAnnealingLR(o, EPOCHS))
    finding = only(tmp_path, "rate-zero")
    assert finding.step == EPOCHS + 1
    assert "climbs again" in finding.message


def test_a_finished_schedule_that_is_loaded_to_train_on(tmp_path):
    optimizer = sgd()
    scheduler = lr.PolynomialLR(optimizer, STEPS)
    train(tmp_path, lambda _: scheduler, optimizer=optimizer)
    again = sgd()
    loaded = lr.PolynomialLR(again, STEPS)
    again.load_state_dict(optimizer.state_dict())
    loaded.load_state_dict(scheduler.state_dict())

    assert not any(train(tmp_path, lambda _: loaded, optimizer=again, first=11, last=11))
    finding = only(tmp_path, "rate-zero")
    assert finding.step == STEPS + 1
    assert "loaded from a finished run" in finding.message


@pytest.mark.parametrize(
    ("make", "every"),
    [
        (lambda o: warm_cosine(o, 1000, 9000), "batch"),
        (lambda o: warm_cosine(o, 40, 160), "epoch"),
        (lambda o: lr.OneCycleLR(o, 0.1, total_steps=STEPS), "epoch"),
        (lambda o: lr.LambdaLR(o, lambda step: min(1, step / 1000)), "batch"),
    ],
)
def test_a_warmup_that_outlasts_the_run(tmp_path, make, every):
    train(tmp_path, make, every)
    assert only(tmp_path, "warmup-unfinished").step == STEPS


@pytest.mark.parametrize(
    ("make", "every"),
    [
        (lambda o: lr.CosineAnnealingLR(o, STEPS), "epoch"),
        (lambda o: lr.CosineAnnealingLR(o, 4 * STEPS), "batch"),
        (lambda o: lr.LinearLR(o, 1, 0, 8 * STEPS), "batch"),
        (lambda o: warm_cosine(o, 20, 8 * STEPS), "batch"),
        (lambda o: lr.MultiStepLR(o, [100, 150]), "epoch"),
        (lambda o: lr.LambdaLR(o, lambda t: (1 + math.cos(math.pi * t / STEPS)) / 2), "epoch"),
    ],
)
def test_a_decay_that_barely_began(tmp_path, make, every):
    applied = train(tmp_path, make, every)
    fall = 100 * (1 - applied[-1] / max(applied))
    message = only(tmp_path, "decay-unfinished").message
    assert (f"by only {fall:.2g}%" if fall > 1e-6 else "never falls") in message


def test_a_decay_stepped_per_epoch_is_not_taken_for_an_early_stop(tmp_path):
    def loss(epoch):
        return 1 + abs(epoch - 3) / 50

    train(tmp_path, lambda o: lr.CosineAnnealingLR(o, STEPS), "epoch", loss=loss)
    only(tmp_path, "decay-unfinished")


@pytest.mark.parametrize(
    ("make", "every"),
    [
        (lambda o: warm_cosine(o, 20, 180), "batch"),
        (lambda o: lr.ExponentialLR(o, 0.99), "batch"),
        (lambda o: lr.StepLR(o, 2, 0.5), "epoch"),
    ],
)
def test_a_resume_with_a_fresh_optimizer(tmp_path, make, every):
    before = train(tmp_path, make, every, last=5)
    after = train(tmp_path, make, every, first=6)
    assert after == pytest.approx(before)
    assert only(tmp_path, "schedule-restarted").step == len(before) + 1


def test_a_resume_that_loads_the_optimizer_and_forgets_the_scheduler(tmp_path):
    def make(optimizer):
        return lr.LambdaLR(optimizer, lambda step: 1 - step / STEPS)

    optimizer, again = sgd(), sgd()
    train(tmp_path, make, optimizer=optimizer, last=5)
    forgotten = make(again)
    again.load_state_dict(optimizer.state_dict())
    applied = train(tmp_path, lambda _: forgotten, optimizer=again, first=6)
    assert only(tmp_path, "schedule-restarted").step == 100 + np.argmax(applied) + 1


def test_a_scheduler_stepped_per_epoch_leaves_its_preview_where_the_two_first_differ(tmp_path):
    optimizer = sgd()
    scheduler = lr.CosineAnnealingLR(optimizer, STEPS)
    plan = preview(scheduler, STEPS, tmp_path)
    applied = train(tmp_path, lambda _: scheduler, "epoch", optimizer)
    findings = found(tmp_path)
    assert set(findings) == {"off-plan", "decay-unfinished"}
    assert findings["off-plan"].step == np.argmax(applied > 1.001 * plan.values + 1e-7) + 1


def test_a_rate_that_is_too_high_makes_the_loss_infinite(tmp_path):
    weight = torch.nn.Parameter(torch.ones(()))
    optimizer, losses = torch.optim.SGD([weight], lr=500.0), []
    with Recorder(tmp_path, monitor=None) as recorder:
        recorder.watch(optimizer)
        for _ in range(20):
            optimizer.zero_grad()
            (weight**2).backward()
            optimizer.step()
            losses.append((weight**2).item())
            recorder.log_metrics({"loss": losses[-1]})
    finding = only(tmp_path, "non-finite")
    assert finding.step == losses.index(math.inf) + 1
    assert f"infinite at step {finding.step}, where the rate was 500." in finding.message


def test_ending_on_the_best_epoch_is_a_note(tmp_path):
    train(tmp_path, None, loss=lambda epoch: 1 / epoch)
    finding = only(tmp_path, "still-improving")
    assert (finding.step, finding.problem) == (STEPS, False)
