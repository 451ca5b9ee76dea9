"""A schedule against epochs and updates, and through phases, with real torch schedulers."""

import math
import random

import pytest
import torch
from torch.optim import lr_scheduler as lr

from tb_lr_plugin import Recorder
from tb_lr_plugin._analysis.story import story
from tests.analysis.findings.loops import loop, run_epochs, sgd, train
from tests.analysis.findings.plain import BATCHES, EPOCHS, STEPS, found, only
from tests.logs import data_of


def polynomial(length):
    return lambda optimizer: lr.LambdaLR(optimizer, lambda t: 0.1 + max(1 - t / length, 0) ** 2)


def test_a_function_sized_in_updates_and_stepped_by_epoch(tmp_path):
    train(tmp_path, polynomial(STEPS), "epoch")
    finding = only(tmp_path, "decay-unfinished")
    assert finding.problem
    assert f"(a decay of {STEPS} steps) was stepped once an epoch" in finding.message


def test_stairs_sized_in_updates_and_stepped_by_epoch(tmp_path):
    train(tmp_path, lambda optimizer: lr.StepLR(optimizer, STEPS // 3), "epoch")
    finding = only(tmp_path, "decay-unfinished")
    assert not finding.problem
    assert f"StepLR (step_size={STEPS // 3}) was stepped once an epoch" in finding.message


def test_a_function_sized_in_epochs_and_stepped_by_update(tmp_path):
    train(tmp_path, polynomial(EPOCHS), "batch")
    finding = only(tmp_path, "schedule-too-fast")
    assert finding.problem
    assert "that length is the number of epochs" in finding.message


@pytest.mark.parametrize(
    ("length", "every"), [(STEPS, "batch"), (EPOCHS, "epoch"), (STEPS // 2, "batch"), (60, "epoch")]
)
def test_a_function_that_fits_its_own_clock_or_neither(tmp_path, length, every):
    train(tmp_path, polynomial(length), every)
    assert not found(tmp_path)


def test_a_function_with_state_is_not_asked_and_is_judged_by_its_pace(tmp_path):
    calls, source = [], random.Random(0)

    def factor(t):
        calls.append(source.random())
        return 1 - t / STEPS

    train(tmp_path, lambda optimizer: lr.LambdaLR(optimizer, factor), "epoch")
    assert len(calls) == EPOCHS + 1
    finding = only(tmp_path, "decay-unfinished")
    assert not finding.problem
    assert f"about {STEPS} changes" in finding.message


@pytest.mark.parametrize("decay_first", [True, False])
def test_a_second_scheduler_that_never_takes_over(tmp_path, decay_first):
    optimizer = sgd()
    decay = lr.LinearLR(optimizer, 1.0, 0.0, STEPS - 20)
    warmup = lr.LambdaLR(optimizer, lambda t: min(1, (t + 1) / 20))
    both = [decay, warmup] if decay_first else [warmup, decay]
    loop(tmp_path, optimizer, *both, per_batch=warmup.step)
    assert "its LinearLR was never stepped" in only(tmp_path, "schedule-stuck").message


def test_a_second_scheduler_whose_turn_has_not_come(tmp_path):
    optimizer = sgd()
    first, later = lr.CosineAnnealingLR(optimizer, STEPS), lr.PolynomialLR(optimizer, 5 * STEPS)
    loop(tmp_path, optimizer, first, later, per_batch=first.step)
    assert not found(tmp_path)


def two_phases(folder, length):
    with Recorder(folder) as recorder:
        recorder.watch(head := sgd(), warmup := lr.LinearLR(head, 0.1, 1.0, 4 * BATCHES))
        run_epochs(recorder, head, warmup, "batch", range(1, 5))
        whole = torch.optim.Adam(head.param_groups[0]["params"], 0.01)
        recorder.watch(whole, decay := lr.CosineAnnealingLR(whole, length))
        run_epochs(recorder, whole, decay, "batch", range(5, EPOCHS + 1))


def test_a_first_phase_is_told_and_is_not_judged_as_the_runs_end(tmp_path):
    two_phases(tmp_path, 6 * BATCHES)
    assert not found(tmp_path)
    last = 0.005 * (1 + math.cos(math.pi * 119 / 120))
    assert story(data_of(tmp_path)) == (
        "The rate rose from 0.01 to 0.0989. From step 81, with Adam, the rate fell from 0.01 to "
        f"{last * 1e6:.3g}e-6 along a cosine."
    )


def test_the_last_phase_is_judged_by_its_own_length(tmp_path):
    two_phases(tmp_path, 60 * BATCHES)
    assert "in its phase's 120 steps" in only(tmp_path, "decay-unfinished").message
