"""What may be asked ahead. The tests for Keras are in analysis/findings/test_keras.py."""

import math
from bisect import bisect_right
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import transformers
from torch.optim import SGD, lr_scheduler

from tb_lr_plugin import Recorder, load, preview
from tb_lr_plugin._frameworks import hidden_state, planning
from tb_lr_plugin._frameworks.torch import plan
from tests.frameworks.stateful import STATEFUL, generator, seed
from tests.frameworks.torch.oracle import assert_rates, falls, weight

STEPS, WARMUP, MILESTONES = 12, 3, (4, 8)


def optimizer():
    return SGD([weight()], lr=1.0)


def planned(scheduler):
    return plan.of_training(scheduler, STEPS, lambda updates: updates)


def assert_comes_true(scheduler):
    rates = planned(scheduler)["default"]
    assert_rates(rates, falls(scheduler.optimizer, scheduler, STEPS)[:, 0])


def warm_cosine(step, floor=0.1):
    if step < WARMUP:
        return (step + 1) / WARMUP
    return max(floor, 0.5 * (1 + math.cos(math.pi * step / STEPS)))


PURE = {
    "branches": warm_cosine,
    "partial": partial(warm_cosine, floor=0.2),
    "closure": (lambda decay: lambda step: decay**step * warm_cosine(step))(0.9),
    "numpy": lambda step: float(np.cos(np.pi * step / 30)),
    "comprehension": lambda step: 0.1 ** sum(step >= at for at in MILESTONES),
    "bisect": lambda step: 0.1 ** bisect_right(MILESTONES, step),
}


@pytest.mark.parametrize("name", PURE)
def test_a_function_of_plain_arithmetic_is_planned(name):
    assert_comes_true(lr_scheduler.LambdaLR(optimizer(), PURE[name]))
    assert hidden_state.purity(PURE[name]).kind == "pure"


NEEDS = {
    "cosine_with_min_lr": {"min_lr": 0.1},
    "cosine_warmup_with_min_lr": {"min_lr": 0.1},
    "warmup_stable_decay": {"num_stable_steps": 4, "num_decay_steps": 5},
}


@pytest.mark.parametrize("kind", [kind.value for kind in transformers.SchedulerType])
def test_the_schedules_of_transformers_keep_their_plans(kind):
    scheduler = transformers.get_scheduler(kind, optimizer(), WARMUP, STEPS, NEEDS.get(kind))
    if kind in ("constant", "reduce_lr_on_plateau", "greedy"):
        assert planned(scheduler) == {}
    else:
        assert_comes_true(scheduler)


def subclassed(o, rate):
    class Own(lr_scheduler.StepLR):
        def get_lr(self):
            return [rate(self.last_epoch)]

    return Own(o, 1)


def patched(o, rate):
    scheduler = lr_scheduler.StepLR(o, 1)
    scheduler.get_lr = lambda: [rate(0)]
    return scheduler


HOLDERS = {
    "LambdaLR": lr_scheduler.LambdaLR,
    "MultiplicativeLR": lr_scheduler.MultiplicativeLR,
    "scale_fn": lambda o, f: lr_scheduler.CyclicLR(o, 0.1, 1, 3, scale_fn=f, cycle_momentum=False),
    "sequential": lambda o, f: lr_scheduler.SequentialLR(
        o, [lr_scheduler.ConstantLR(o), lr_scheduler.LambdaLR(o, f)], [2]
    ),
    "chained": lambda o, f: lr_scheduler.ChainedScheduler(
        [lr_scheduler.ConstantLR(o), lr_scheduler.MultiplicativeLR(o, f)]
    ),
    "subclass": subclassed,
    "patched": patched,
}


@pytest.mark.parametrize(
    ("holder", "state"),
    [
        *(("LambdaLR", name) for name in STATEFUL),
        *((name, "generator") for name in list(HOLDERS)[1:]),
    ],
)
def test_a_scheduler_with_hidden_state_is_left_alone(holder, state):
    def started():
        seed()
        return HOLDERS[holder](optimizer(), STATEFUL[state]())

    alone = started()
    expected = falls(alone.optimizer, alone, STEPS).tolist()
    scheduler = started()
    with pytest.raises(planning.NotPureError, match=r"no plan.*`preview\("):
        planned(scheduler)
    assert falls(scheduler.optimizer, scheduler, STEPS).tolist() == expected


def test_a_patched_class_is_left_alone(monkeypatch):
    rate = generator()
    monkeypatch.setattr(lr_scheduler.StepLR, "get_lr", lambda self: [rate(0)])
    with pytest.raises(planning.NotPureError, match="`generator`"):
        planned(lr_scheduler.StepLR(optimizer(), 1))


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_preview_asks_what_training_would_not(holder):
    rates = preview(HOLDERS[holder](optimizer(), generator()), STEPS)
    scheduler = HOLDERS[holder](optimizer(), generator())
    assert_rates(rates, falls(scheduler.optimizer, scheduler, STEPS)[:, 0])


def test_there_is_simply_no_plan():
    epoch = 0
    assert planned(None) == {}
    assert planned(lr_scheduler.ReduceLROnPlateau(optimizer())) == {}
    assert planned(lr_scheduler.LambdaLR(optimizer(), lambda _: 0.5**epoch)) == {}


@pytest.mark.parametrize("count", [1, 2000, 2001, 10**9])
def test_a_thinned_plan_keeps_its_start_and_its_end(count):
    kept = planning.spread(count)
    assert (len(kept), kept[-1]) == (min(count, 2000), count - 1)
    assert kept[:1000].tolist() == list(range(min(count, 1000)))
    assert (np.diff(kept) > 0).all()


def optax_falls(transformation, recorder=None, jit=False):
    update = jax.jit(transformation.update) if jit else transformation.update
    state, changes = transformation.init(jnp.zeros(())), []
    for _ in range(4):
        change, state = update(jnp.ones(()), state)
        changes.append(-float(change))
        if recorder:
            recorder.step(state)
    return changes


@pytest.mark.parametrize("name", STATEFUL)
def test_an_optax_schedule_with_hidden_state_trains_as_without_us(tmp_path, name):
    def started():
        seed()
        return optax.sgd(optax.join_schedules([STATEFUL[name]()], []))

    expected = optax_falls(started())
    transformation = started()
    with pytest.warns(UserWarning, match="could change the training"), Recorder(tmp_path) as ours:
        ours.watch(transformation)
        assert optax_falls(transformation, ours) == expected
    assert not load(tmp_path).runs["."].learning_rates


def test_an_injected_schedule_with_hidden_state_is_read_from_the_state(tmp_path):
    expected = optax_falls(optax.inject_hyperparams(optax.sgd)(generator()))
    transformation = optax.inject_hyperparams(optax.sgd)(generator())
    with Recorder(tmp_path) as ours:
        ours.watch(transformation)
        assert optax_falls(transformation, ours) == expected
    rates = load(tmp_path).runs["."].learning_rates["default"]
    np.testing.assert_allclose(rates.values, expected, rtol=1e-6)


class Tabled:
    def __init__(self):
        self.table, self.options = [0.5, 0.25], {"warmup": 2}

    @property
    def warmup(self):
        return self.options["warmup"]

    def __call__(self, count):
        noise = jax.random.uniform(jax.random.fold_in(jax.random.key(0), count))
        return jnp.add(jnp.asarray(self.table)[(count >= self.warmup).astype(int)], noise)


@pytest.mark.parametrize("schedule", [Tabled(), jax.jit(Tabled().__call__)])
def test_a_schedule_that_only_reads_is_recorded(tmp_path, schedule):
    transformation = optax.sgd(schedule)
    with Recorder(tmp_path) as ours:
        ours.watch(transformation)
        changes = optax_falls(transformation, ours, jit=True)
    rates = load(tmp_path).runs["."].learning_rates["default"]
    np.testing.assert_allclose(rates.values, changes, rtol=1e-6)
