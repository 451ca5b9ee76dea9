"""Silence on setups that are right."""

import math
import random

import pytest
from torch.optim import lr_scheduler as lr

from tb_lr_plugin import Recorder, preview
from tests.analysis.findings.loops import half_precision, loop, run_epochs, sgd, train
from tests.analysis.findings.plain import EPOCHS, STEPS, found, problems


def stages(optimizer, *parts):
    """Each part is a scheduler and its length."""
    ends = [sum(length for _, length in parts[: i + 1]) for i in range(len(parts) - 1)]
    return lr.SequentialLR(optimizer, [scheduler for scheduler, _ in parts], ends)


def warm_cosine(o, warmup=20, total=STEPS):
    rest = total - warmup
    return stages(
        o, (lr.LinearLR(o, 0.01, 1, warmup), warmup), (lr.CosineAnnealingLR(o, rest), rest)
    )


def warm_stable_decay(o):
    ramp, level = lr.LinearLR(o, 0.01, 1, 20), lr.ConstantLR(o, 1.0, 160)
    return stages(o, (ramp, 20), (level, 160), (lr.LinearLR(o, 1, 0, 20), 20))


def noam(o):
    o.param_groups[0]["lr"] = 1.0
    return lr.LambdaLR(o, lambda t: 512**-0.5 * min((t + 1) ** -0.5, (t + 1) * 40**-1.5))


SCHEDULERS = {
    "cosine to 0 at the very end": (lambda o: lr.CosineAnnealingLR(o, STEPS - 1), "batch"),
    "cosine by epoch": (lambda o: lr.CosineAnnealingLR(o, EPOCHS), "epoch"),
    "cosine to a high floor": (lambda o: lr.CosineAnnealingLR(o, STEPS, eta_min=0.09), "batch"),
    "linear to 0": (lambda o: lr.LinearLR(o, 1, 0, STEPS), "batch"),
    "linear to 0 in the last epoch": (lambda o: lr.LinearLR(o, 1, 0, EPOCHS - 1), "epoch"),
    "linear to nine tenths": (lambda o: lr.LinearLR(o, 1, 0.9, STEPS), "batch"),
    "polynomial": (lambda o: lr.PolynomialLR(o, STEPS, power=4), "batch"),
    "warm restarts": (lambda o: lr.CosineAnnealingWarmRestarts(o, 30, 2), "batch"),
    "warm restarts by epoch": (lambda o: lr.CosineAnnealingWarmRestarts(o, 5), "epoch"),
    "one-cycle": (lambda o: lr.OneCycleLR(o, 0.1, total_steps=STEPS), "batch"),
    "cyclic from 0": (lambda o: lr.CyclicLR(o, 0, 0.1, 20), "batch"),
    "cyclic, ending on a rise": (lambda o: lr.CyclicLR(o, 0.01, 0.1, 70), "batch"),
    "warm-up and cosine": (warm_cosine, "batch"),
    "warm-up and cosine by epoch": (lambda o: warm_cosine(o, 3, EPOCHS), "epoch"),
    "warm-up, stable, decay": (warm_stable_decay, "batch"),
    "warm-up and then level": (lambda o: lr.LinearLR(o, 0.1, 1, 150), "batch"),
    "warm-up from 0 by epoch": (lambda o: lr.LambdaLR(o, lambda e: min(e / 3, 1)), "epoch"),
    "inverse square root": (
        lambda o: lr.LambdaLR(o, lambda t: min((t + 1) / 50, (50 / (t + 1)) ** 0.5)),
        "batch",
    ),
    "slow exponential": (lambda o: lr.ExponentialLR(o, 0.9999), "batch"),
    "stairs": (lambda o: lr.MultiStepLR(o, [3, 6, 9]), "epoch"),
    "stairs that have no end": (lambda o: lr.StepLR(o, 30), "epoch"),
    "a constant scheduler": (lambda o: lr.LambdaLR(o, lambda _: 1), "batch"),
    "plateau that never drops": (lambda o: lr.ReduceLROnPlateau(o), "metric"),
    "plateau that always drops": (
        lambda o: lr.ReduceLROnPlateau(o, factor=0.01, patience=0, threshold=0.9),
        "metric",
    ),
    "a range test": (lambda o: lr.LambdaLR(o, lambda t: 1e-6 * 1.07**t), "batch"),
    "Noam on a base rate of 1": (noam, "batch"),
    "sine cycles that begin low": (
        lambda o: lr.LambdaLR(o, lambda t: 0.55 - 0.45 * math.cos(math.pi * t / 30)),
        "batch",
    ),
    "triangles that begin high": (
        lambda o: lr.LambdaLR(o, lambda t: 0.1 + abs(t % 80 - 40) / 45),
        "batch",
    ),
    "restarts by hand": (
        lambda o: lr.LambdaLR(o, lambda t: (1 + math.cos(math.pi * (t % 50) / 50)) / 2),
        "batch",
    ),
    "a cosine, and then level": (
        lambda o: lr.LambdaLR(o, lambda t: 0.55 + 0.45 * math.cos(math.pi * min(t / 100, 1))),
        "batch",
    ),
    "a short decay, and then level": (lambda o: lr.LinearLR(o, 1, 0.1, 50), "batch"),
    "a decay by time": (lambda o: lr.LambdaLR(o, lambda e: 1 / (1 + 0.5 * e)), "epoch"),
    "a stair at each resume": (lambda o: lr.MultiStepLR(o, [2, 5]), "epoch"),
    "a first epoch at a hundredth": (lambda o: lr.ConstantLR(o, 0.01, 2), "epoch"),
    "a warm-up to thrice the base": (
        lambda o: lr.LambdaLR(o, lambda t: 1 + 2 * min(t / 60, 1)),
        "batch",
    ),
    "a chain of a warm-up and a decay": (
        lambda o: lr.ChainedScheduler([lr.LinearLR(o, 0.1, 1, 3), lr.ExponentialLR(o, 0.9)]),
        "epoch",
    ),
    "a constant rate": (None, "never"),
}


@pytest.mark.parametrize("name", SCHEDULERS)
def test_silence_after_every_epoch_and_at_the_end(tmp_path, name):
    make, every = SCHEDULERS[name]
    optimizer = sgd()
    scheduler = make(optimizer) if make else None
    if every == "batch":
        preview(scheduler, STEPS, tmp_path)
    with Recorder(tmp_path) as recorder:
        recorder.watch(optimizer)
        for epoch in range(1, EPOCHS + 1):
            run_epochs(recorder, optimizer, scheduler, every, [epoch])
            assert not found(tmp_path)
    assert not found(tmp_path)


@pytest.mark.parametrize("name", SCHEDULERS)
def test_silence_on_a_resume_that_restores_everything(tmp_path, name):
    make, every = SCHEDULERS[name]
    optimizer = sgd()
    scheduler = make(optimizer) if make else None
    for first, last in ((1, 2), (3, 5), (6, EPOCHS)):
        train(tmp_path, make and (lambda _: scheduler), every, optimizer, first, last)
    assert not found(tmp_path)


@pytest.mark.parametrize("rates", [(0.1, 0.0), (0.0, 0.1)])
def test_a_frozen_group(tmp_path, rates):
    train(tmp_path, lambda o: lr.CosineAnnealingLR(o, STEPS), optimizer=sgd(*rates))
    assert not found(tmp_path)


def test_a_group_that_is_frozen_part_way(tmp_path):
    factors = [lambda _: 1, lambda step: float(step < 50)]
    train(tmp_path, lambda o: lr.LambdaLR(o, factors), optimizer=sgd(0.1, 0.01))
    assert not found(tmp_path)


@pytest.mark.parametrize(("length", "every"), [(100, "epoch"), (10 * STEPS, "batch")])
def test_a_loop_that_stops_early(tmp_path, length, every):
    train(tmp_path, lambda o: lr.CosineAnnealingLR(o, length), every, loss=lambda e: abs(e - 7))
    assert not found(tmp_path)


def test_a_loop_that_is_interrupted_in_its_warmup(tmp_path):
    def loss(epoch):
        if epoch == 4:
            raise KeyboardInterrupt
        return 1 / epoch

    with pytest.raises(KeyboardInterrupt):
        train(tmp_path, lambda o: warm_cosine(o, 100, 1000), loss=loss)
    assert list(found(tmp_path)) == ["run-interrupted"]


def test_a_single_epoch_with_a_scheduler_for_epochs(tmp_path):
    train(tmp_path, lambda o: lr.CosineAnnealingLR(o, 1), "epoch", last=1)
    assert not found(tmp_path)


@pytest.mark.parametrize(
    ("make", "rate"),
    [
        (None, 1e-4),
        (None, 0.1),
        (lambda o: lr.CosineAnnealingLR(o, 100), 0.01),
        (lambda o: lr.CosineAnnealingLR(o, 100), 0.1),
        (lambda o: warm_cosine(o, 20, 100), 0.1),
    ],
)
def test_fine_tuning_with_a_new_optimizer(tmp_path, make, rate):
    train(tmp_path, lambda o: lr.CosineAnnealingLR(o, 100), last=5)
    train(tmp_path, make, optimizer=sgd(rate), first=6)
    assert not found(tmp_path)


def test_a_scheduler_that_is_sized_for_four_steps_per_update(tmp_path):
    optimizer = sgd()
    scheduler = lr.CosineAnnealingLR(optimizer, 4 * STEPS)
    loop(tmp_path, optimizer, per_batch=lambda: [scheduler.step() for _ in range(4)])
    assert not found(tmp_path)


@pytest.mark.parametrize(("mode", "sign"), [("max", -1), ("min", 1)])
def test_a_plateau_on_a_loss_or_on_its_negative(tmp_path, mode, sign):
    optimizer = sgd()
    plateau = lr.ReduceLROnPlateau(optimizer, mode, patience=0)
    loop(tmp_path, optimizer, plateau, per_epoch=lambda loss: plateau.step(sign * loss))
    assert not found(tmp_path)


def test_a_plateau_on_the_loss_of_each_batch(tmp_path):
    optimizer, source = sgd(), random.Random(0)
    plateau = lr.ReduceLROnPlateau(optimizer, factor=0.5, patience=40)
    loop(tmp_path, optimizer, plateau, per_batch=lambda: plateau.step(source.random()))
    assert not problems(tmp_path)


def test_a_warmup_that_hands_over_to_a_plateau(tmp_path):
    optimizer = sgd()
    warmup = lr.LinearLR(optimizer, 0.1, 1, 10)
    plateau = lr.ReduceLROnPlateau(optimizer, patience=1, threshold=0.9)
    loop(tmp_path, optimizer, warmup, plateau, per_batch=warmup.step, per_epoch=plateau.step)
    assert not found(tmp_path)


def test_two_schedulers_that_build_on_each_other(tmp_path):
    optimizer = sgd()
    both = lr.ExponentialLR(optimizer, 0.9), lr.LinearLR(optimizer, 0.3, 1, 6)
    loop(tmp_path, optimizer, *both, per_epoch=lambda _: [one.step() for one in both])
    assert not found(tmp_path)


def test_a_scheduler_on_a_stand_in_whose_rate_is_copied(tmp_path):
    optimizer, stand_in = sgd(), sgd()
    scheduler = lr.CosineAnnealingLR(stand_in, EPOCHS)

    def per_epoch(_):
        scheduler.step()
        optimizer.param_groups[0]["lr"] = stand_in.param_groups[0]["lr"]

    loop(tmp_path, optimizer, scheduler, per_epoch=per_epoch)
    assert not found(tmp_path)


def test_twin_networks_of_which_one_has_a_scheduler(tmp_path):
    plain, scheduled = sgd(), sgd()
    scheduler = lr.CosineAnnealingLR(scheduled, STEPS)
    loop(tmp_path, plain, scheduler, per_batch=lambda: (scheduled.step(), scheduler.step()))
    assert not found(tmp_path)


def test_an_empty_group_at_the_rate_of_another(tmp_path):
    optimizer = sgd()
    optimizer.add_param_group({"params": [], "lr": 0.1, "weight_decay": 0.1})
    loop(tmp_path, optimizer)
    assert not found(tmp_path)


def test_a_backbone_that_its_lambda_scales_down(tmp_path):
    factors = [lambda t: 1e-3 * 0.99**t, lambda t: 0.99**t]
    train(tmp_path, lambda o: lr.LambdaLR(o, factors), optimizer=sgd(0.01, 0.01))
    assert not found(tmp_path)


@pytest.mark.parametrize("warmup", [1, 150])
def test_bfloat16_at_a_rate_that_moves_it(tmp_path, warmup):
    optimizer = half_precision(1e-3)
    scheduler = lr.LambdaLR(optimizer, lambda step: min((step + 1) / warmup, 1) ** 2)
    loop(tmp_path, optimizer, per_batch=scheduler.step)
    assert not found(tmp_path)
