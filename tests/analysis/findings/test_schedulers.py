"""Mistakes with a torch scheduler or optimizer that only the evidence shows, made for real."""

import copy
import gc
import math

import pytest
import torch
from torch.optim import lr_scheduler as lr

from tb_lr_plugin import Recorder, load
from tb_lr_plugin._analysis.findings import review
from tests.analysis.findings.loops import half_precision, loop, sgd, train
from tests.analysis.findings.plain import BATCHES, EPOCHS, STEPS, by_hand, found, only
from tests.logs import data_of


def repeat(times, action):
    return lambda *arguments: [action(*arguments) for _ in range(times)]


def half_cosine(length, floor=0.0):
    return lambda step: floor + (1 - floor) * (1 + math.cos(math.pi * step / length)) / 2


@pytest.mark.parametrize(
    ("make", "times", "code"),
    [
        (lambda o: lr.CosineAnnealingLR(o, STEPS), 4, "rate-zero"),
        (lambda o: lr.PolynomialLR(o, STEPS), 2, "rate-zero"),
        (lambda o: lr.CosineAnnealingLR(o, STEPS, eta_min=0.01), 3, "schedule-overrun"),
        (lambda o: lr.LambdaLR(o, half_cosine(STEPS, 0.1)), 8, "schedule-overrun"),
        (lambda o: lr.LinearLR(o, 1, 0.1, STEPS), 2, "schedule-too-fast"),
        (lambda o: lr.MultiStepLR(o, [100, 150]), 4, "schedule-too-fast"),
    ],
)
def test_a_scheduler_that_is_stepped_several_times_per_update(tmp_path, make, times, code):
    optimizer = sgd()
    scheduler = make(optimizer)
    loop(tmp_path, optimizer, per_batch=repeat(times, scheduler.step))
    finding = only(tmp_path, code)
    assert finding.problem
    assert f"stepped {times} times per update" in finding.message


def test_a_schedule_with_no_length_that_is_stepped_twice_is_a_note(tmp_path):
    optimizer = sgd()
    loop(tmp_path, optimizer, per_batch=repeat(2, lr.ExponentialLR(optimizer, 0.995).step))
    assert not only(tmp_path, "schedule-too-fast").problem


def test_stairs_for_epochs_that_are_stepped_per_batch(tmp_path):
    applied = train(tmp_path, lambda o: lr.MultiStepLR(o, [5, 8]))
    finding = only(tmp_path, "schedule-too-fast")
    assert finding.problem
    assert applied[finding.step] == pytest.approx(1e-3) != applied[finding.step - 1]


@pytest.mark.parametrize("make", [lr.CosineAnnealingLR, lr.PolynomialLR])
def test_a_decay_that_is_twice_as_long_as_the_run_is_a_note(tmp_path, make):
    train(tmp_path, lambda o: make(o, 2 * STEPS), loss=lambda epoch: 1 + abs(epoch - 6) / 10)
    finding = only(tmp_path, "decay-cut-short")
    assert not finding.problem
    assert "50% of the way" in finding.message


@pytest.mark.parametrize(
    ("make", "every"),
    [
        (lambda o: lr.CosineAnnealingLR(o, 120, eta_min=0.02), "batch"),
        (lambda o: lr.CosineAnnealingLR(o, 160), "batch"),
        (lambda o: lr.CosineAnnealingLR(o, 5, eta_min=0.001), "epoch"),
        (lambda o: lr.CosineAnnealingLR(o, EPOCHS, eta_min=0.001), "batch"),
        (lambda o: lr.LambdaLR(o, half_cosine(100)), "batch"),
        (lambda o: lr.LambdaLR(o, half_cosine(6, 0.01)), "epoch"),
        (lambda o: lr.LambdaLR(o, lambda t: min(t / 10, half_cosine(100)(t - 10))), "batch"),
    ],
)
def test_a_cosine_that_climbs_again(tmp_path, make, every):
    applied = train(tmp_path, make, every)
    finding = only(tmp_path, "schedule-overrun")
    assert finding.problem
    assert applied[finding.step - 1] == pytest.approx(min(applied[10:]), abs=1e-9)


def test_a_cosine_that_is_set_by_hand_and_climbs_again(tmp_path):
    by_hand(tmp_path, half_cosine(130, 0.1))
    assert only(tmp_path, "schedule-overrun").step == 131


def test_a_warmup_with_no_cap(tmp_path):
    train(tmp_path, lambda o: lr.LambdaLR(o, lambda step: (step + 1) / 10))
    assert "20 times its base rate" in only(tmp_path, "schedule-overrun").message


def test_a_lambda_that_returns_a_rate_warns_once_in_the_first_steps(tmp_path):
    with pytest.warns(UserWarning, match="rate-scaled-twice") as caught:
        train(tmp_path, lambda o: lr.LambdaLR(o, lambda t: 1e-3 * 0.99**t), optimizer=sgd(1e-3))
    assert len(caught) == 1
    assert "never gets above 1e-6" in only(tmp_path, "rate-scaled-twice").message


@pytest.mark.parametrize("make", [None, lambda o: lr.CosineAnnealingLR(o, STEPS)])
def test_loaded_state_that_overrides_a_new_rate(tmp_path, make):
    old, new = sgd(0.1), sgd(0.1)
    old.defaults["lr"], new = 0.1, torch.optim.SGD(new.param_groups[0]["params"], 1e-3)
    schedulers = [make and make(optimizer) for optimizer in (old, new)]
    train(tmp_path, make and (lambda _: schedulers[0]), optimizer=old, last=5)
    new.load_state_dict(old.state_dict())
    if make:
        schedulers[1].load_state_dict(schedulers[0].state_dict())
    train(tmp_path, make and (lambda _: schedulers[1]), optimizer=new, first=6)
    assert "built with a rate of 1e-3" in only(tmp_path, "rate-overridden").message


def test_a_loop_that_gives_all_groups_one_rate(tmp_path):
    optimizer = sgd(0.1, 0.001)
    with Recorder(tmp_path) as recorder:
        recorder.watch(optimizer)
        for step in range(STEPS):
            for group in optimizer.param_groups:
                group["lr"] = 0.1 * 0.99**step
            optimizer.step()
    assert "group_1 was set to 1e-3 and default to 0.1" in only(tmp_path, "groups-alike").message


@pytest.mark.parametrize("key", ["learning_rate", "lr_scale"])
def test_a_groups_key_that_torch_ignores(tmp_path, key):
    optimizer = sgd(0.1, 0.1)
    optimizer.param_groups[1][key] = 0.01
    train(tmp_path, None, optimizer=optimizer)
    assert only(tmp_path, "groups-alike").problem


def test_one_cycle_that_replaces_the_groups_rates(tmp_path):
    train(tmp_path, lambda o: lr.OneCycleLR(o, 0.1, STEPS), optimizer=sgd(0.1, 0.001))
    assert not only(tmp_path, "groups-alike").problem


@pytest.mark.parametrize("warmup_by", ["batch", "epoch"])
def test_a_warmup_that_undoes_a_plateaus_cuts(tmp_path, warmup_by):
    optimizer = sgd()
    warmup = lr.LambdaLR(optimizer, lambda step: min((step + 1) / 2, 1))
    plateau = lr.ReduceLROnPlateau(optimizer, patience=0, threshold=0.9)

    def per_epoch(loss):
        plateau.step(loss)
        if warmup_by == "epoch":
            warmup.step()

    per_batch = warmup.step if warmup_by == "batch" else None
    loop(tmp_path, optimizer, warmup, plateau, per_batch=per_batch, per_epoch=per_epoch)
    message = only(tmp_path, "schedule-undone").message
    assert "ReduceLROnPlateau cut the rate to 0.01" in message
    assert "LambdaLR sets the rate too" in message


def test_a_warmup_that_undoes_a_cosine(tmp_path):
    optimizer = sgd()
    both = lr.CosineAnnealingLR(optimizer, STEPS), lr.LambdaLR(optimizer, lambda t: min(t / 9, 1))
    loop(tmp_path, optimizer, per_batch=lambda: [one.step() for one in both])
    assert "CosineAnnealingLR" in only(tmp_path, "schedule-undone").message


@pytest.mark.parametrize(
    ("factor", "problem"),
    [
        (lambda epoch: 0.8**epoch, True),
        (lambda epoch: 0.5 ** (epoch // 3), True),
        (lambda epoch: 1 / (1 + 0.01 * epoch), False),
    ],
)
def test_a_decay_that_compounds(tmp_path, factor, problem):
    train(tmp_path, lambda o: lr.MultiplicativeLR(o, factor), "epoch")
    assert only(tmp_path, "decay-compounds").problem == problem


@pytest.mark.parametrize("factor", [0.2, 1.3])
def test_a_resume_whose_rate_jumps_for_good(tmp_path, factor):
    optimizer = sgd()
    scheduler = lr.CosineAnnealingLR(optimizer, STEPS)
    before = train(tmp_path, lambda _: scheduler, optimizer=optimizer, last=5)
    optimizer.param_groups[0]["lr"] *= factor * 1.1
    after = train(tmp_path, lambda _: scheduler, optimizer=optimizer, first=6)
    finding = only(tmp_path, "resume-jump")
    assert (finding.step, finding.problem) == (101, True)
    assert f"from {before[-1]:.3g} to {after[1]:.3g}" in finding.message


def test_a_resume_that_starts_the_decay_again_from_the_loaded_rate(tmp_path):
    old, new = sgd(), sgd()
    train(tmp_path, lambda o: lr.CosineAnnealingLR(o, STEPS), optimizer=old, last=5)
    forgotten = lr.CosineAnnealingLR(new, STEPS)
    new.load_state_dict(old.state_dict())
    train(tmp_path, lambda _: forgotten, optimizer=new, first=6)
    assert only(tmp_path, "scheduler-not-restored").step == 101


@pytest.mark.parametrize("watched", [True, False])
def test_a_scheduler_that_is_left_on_a_copy_of_the_optimizer(tmp_path, watched):
    optimizer = sgd()
    stale = copy.deepcopy(lr.CosineAnnealingLR(optimizer, STEPS))
    with pytest.warns(UserWarning, match="scheduler-detached"):
        loop(tmp_path, optimizer, *[stale][:watched], per_batch=stale.step)
    only(tmp_path, "scheduler-detached")
    assert list(load(tmp_path).runs["."].learning_rates) == ["default"]


def test_a_scheduler_that_the_collector_hides_is_not_passed_over_in_silence(tmp_path):
    optimizer = sgd()
    scheduler = lr.StepLR(optimizer, 3)
    gc.freeze()
    try:
        train(tmp_path, lambda _: scheduler, "never", optimizer)
    finally:
        gc.unfreeze()
    only(tmp_path, "scheduler-unseen")
    gaps = review(data_of(tmp_path)).unchecked
    assert any("schedule-stuck" in gap.codes and "not found" in gap.reason for gap in gaps)


@pytest.mark.parametrize(
    ("mode", "given", "watched", "code"),
    [
        ("max", lambda loss: loss, True, "plateau-wrong-mode"),
        ("max", lambda loss: loss, False, "plateau-wrong-mode"),
        ("min", lambda loss: -loss, True, "plateau-wrong-mode"),
        ("max", lambda loss: 100 * loss, True, "plateau-cuts-early"),
    ],
)
def test_a_plateau_that_looks_the_wrong_way(tmp_path, mode, given, watched, code):
    optimizer = sgd()
    plateau = lr.ReduceLROnPlateau(optimizer, mode, patience=2)
    loop(tmp_path, optimizer, *[plateau][:watched], per_epoch=lambda x: plateau.step(given(x)))
    finding = only(tmp_path, code)
    assert (finding.step, finding.problem) == (4 * BATCHES + 1, True)


def test_a_plateau_that_is_given_each_result_four_times(tmp_path):
    optimizer = sgd()
    plateau = lr.ReduceLROnPlateau(optimizer, patience=2)
    with pytest.warns(UserWarning, match="plateau-overfed"):
        loop(tmp_path, optimizer, plateau, per_epoch=repeat(4, plateau.step))
    assert "stepped 4 times in a row" in only(tmp_path, "plateau-overfed").message


def test_a_plateau_that_is_given_the_last_validation_after_every_batch(tmp_path):
    optimizer, losses = sgd(), [9.0]
    plateau = lr.ReduceLROnPlateau(optimizer)
    loop(
        tmp_path,
        optimizer,
        plateau,
        per_batch=lambda: plateau.step(losses[-1]),
        per_epoch=losses.append,
    )
    assert f"for {EPOCHS} validations" in only(tmp_path, "plateau-overfed").message


def test_a_group_with_no_weights(tmp_path):
    optimizer = sgd()
    optimizer.add_param_group({"params": [], "lr": 1e-4, "name": "backbone"})
    with pytest.warns(UserWarning, match="group-empty"):
        loop(tmp_path, optimizer)
    assert "backbone has no weights" in only(tmp_path, "group-empty").message


def test_updates_that_bfloat16_rounds_away(tmp_path):
    optimizer = half_precision(1e-5)
    weight = optimizer.param_groups[0]["params"][0]
    before = weight.clone()
    with pytest.warns(UserWarning, match="updates-rounded"):
        loop(tmp_path, optimizer)
    share = (weight == before).double().mean().item()
    assert f"{share:.0%} of the sampled weights" in only(tmp_path, "updates-rounded").message


def test_an_optimizer_of_other_weights_than_the_models(tmp_path):
    optimizer = sgd()
    with Recorder(tmp_path) as recorder:
        recorder.watch(optimizer)
        for epoch in range(1, EPOCHS + 1):
            optimizer.step()
            recorder.log_metrics({"val_loss": 2.3}, epoch=epoch)
    assert "had no gradients" in only(tmp_path, "loss-flat").message


def test_a_long_run_has_little_evidence(tmp_path):
    optimizer = sgd()
    scheduler = lr.ExponentialLR(optimizer, 0.9999)
    with Recorder(tmp_path) as recorder:
        recorder.watch(optimizer, scheduler)
        for step in range(1, 3001):
            optimizer.step()
            scheduler.step()
            recorder.log_metrics({"val_loss": 1 + 1 / step} if step % 10 == 0 else {"x": 1})
    assert len(data_of(tmp_path).segments[0].evidence) < 200
    assert not found(tmp_path)
