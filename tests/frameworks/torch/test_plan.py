"""A scheduler's plan, against what then happens."""

import pickle
import random

import numpy as np
import pytest
import torch
from torch.optim import SGD, lr_scheduler

from tb_lr_plugin._frameworks import planning
from tb_lr_plugin._frameworks.torch import plan
from tests.frameworks.torch.oracle import assert_rates, falls, weight
from tests.frameworks.torch.schedules import SCHEDULERS


def two_groups(lr=1.0):
    return SGD([{"params": [weight()]}, {"params": [weight()], "lr": 0.1}], lr=lr)


@pytest.mark.parametrize("name", SCHEDULERS)
def test_the_plan_comes_true_and_changes_nothing(name):
    optimizer = two_groups()
    scheduler = SCHEDULERS[name](optimizer, 16)
    falls(optimizer, scheduler, 3)
    before = pickle.dumps((optimizer.state_dict(), scheduler.state_dict()))
    planned = plan.next_rates(scheduler, 12)

    assert pickle.dumps((optimizer.state_dict(), scheduler.state_dict())) == before
    truth = falls(optimizer, scheduler, 12)
    assert_rates(planned["default"], truth[:, 0])
    assert_rates(planned["group_1"], truth[:, 1])


@pytest.mark.parametrize("name", SCHEDULERS)
def test_a_plan_that_skips_steps_comes_true(name, monkeypatch):
    monkeypatch.setattr(planning, "MAX_POINTS", 20)
    optimizer = two_groups()
    scheduler = SCHEDULERS[name](optimizer, 120)
    falls(optimizer, scheduler, 7)
    planned = plan.of_training(scheduler, 110, lambda updates: updates)["default"]

    assert (len(planned), planned.steps[-1]) == (20, 110)
    truth = falls(optimizer, scheduler, 110)[:, 0]
    np.testing.assert_allclose(planned.values, truth[planned.steps - 1], rtol=1e-7)


@pytest.mark.parametrize(
    ("kind", "last"), [(lr_scheduler.LambdaLR, 10**9), (lr_scheduler.MultiplicativeLR, 51)]
)
def test_a_billion_steps_are_planned_to_the_end_only_by_a_formula(kind, last, monkeypatch):
    monkeypatch.setattr(planning, "MAX_POINTS", 100)
    monkeypatch.setattr(plan, "MAX_TICKS", 1000)
    scheduler = kind(SGD([weight()], lr=1.0), lambda t: 1 / (t + 1))
    planned = plan.of_training(scheduler, 10**9, lambda updates: updates)["default"]

    assert planned.steps[-1] == last
    assert len(planned) <= 100


def counting_closure():
    calls = 0

    def factor(_):
        nonlocal calls
        calls += 1
        return calls

    return factor


class Counting:
    def __init__(self):
        self.calls = []

    def __call__(self, step):
        self.calls.append(step)
        return len(self.calls)


class CountingModule(torch.nn.Module):
    calls = 0

    def factor(self, _):
        self.calls += 1
        return self.calls


@pytest.mark.parametrize("make", [counting_closure, Counting, lambda: CountingModule().factor])
def test_a_function_with_state_is_not_used_up(make):
    optimizer = two_groups(torch.tensor(1.0))
    scheduler = lr_scheduler.LambdaLR(optimizer, [make(), make()])
    planned = plan.next_rates(scheduler, 3)

    assert falls(optimizer, scheduler, 3)[:, 0].tolist() == [1, 2, 3]
    assert_rates(planned["default"], [1, 2, 3])


def test_no_random_number_is_used_up():
    def draw(_=None):
        return random.random() + np.random.rand() + torch.rand(()).item()

    def seed():
        random.seed(0), np.random.seed(0), torch.manual_seed(0)

    scheduler = lr_scheduler.LambdaLR(two_groups(), draw)
    seed()
    expected = draw()
    seed()
    plan.next_rates(scheduler, 3)
    assert draw() == expected


def test_the_plan_ends_where_the_scheduler_does():
    planned = plan.next_rates(SCHEDULERS["OneCycleLR"](two_groups(), 10), 50)
    assert 10 <= len(planned["default"]) <= 11


def test_a_scheduler_that_depends_on_a_metric_has_no_plan():
    with pytest.raises(ValueError, match="ReduceLROnPlateau depends on a metric"):
        plan.next_rates(lr_scheduler.ReduceLROnPlateau(two_groups()), 10)
