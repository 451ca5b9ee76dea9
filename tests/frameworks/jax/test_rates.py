"""Loss = w under plain SGD: a weight's change in an update is the rate that was applied."""

import math
import sys
import threading

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from tb_lr_plugin import Recorder, load, resolve_learning_rates
from tb_lr_plugin._frameworks.jax import schedules
from tb_lr_plugin._read.directory import LogDirectory

ZEROS = {"head": jnp.zeros(2), "body": jnp.zeros(3)}
LABELS = {"head": "head", "body": "body"}
inject = optax.inject_hyperparams


def rising(count):
    return count + 1.0


def updater(optimizer, jit=True):
    """Returns the change of weights that start from 0, so that no rounding enters it."""

    def update(state, gradient=1.0, value=1.0):
        gradients = jax.tree.map(lambda w: w + gradient, ZEROS)
        with_value = optax.with_extra_args_support(optimizer)
        updates, state = with_value.update(gradients, state, ZEROS, value=value)
        return state, jax.tree.map(lambda w: -w[0], optax.apply_updates(ZEROS, updates))

    return jax.jit(update, donate_argnums=0) if jit else update


def fresh(optimizer):
    return jax.tree.map(jnp.copy, optimizer.init(ZEROS))


def train(folder, optimizer, gradients=(1.0,) * 6, watch=True, jit=True):
    """Returns the run and, by weight, the changes of the calls that changed any."""
    state, update, changes = fresh(optimizer), updater(optimizer, jit), []
    with Recorder(folder) as recorder:
        if watch:
            recorder.watch(optimizer)
        for gradient in gradients:
            state, change = update(state, gradient)
            recorder.step(state)
            changes.append(change)
    changes = [change for change in changes if any(change.values())]
    return load(folder).runs["."], {name: [float(c[name]) for c in changes] for name in ZEROS}


def assert_applied(series, changes, first=1):
    assert series.steps.tolist() == list(range(first, first + len(changes)))
    np.testing.assert_allclose(series.values, changes, rtol=2e-6)


def read(folder):
    directory = LogDirectory({"": str(folder)})
    directory.refresh()
    return directory.runs()["."]


OPTIMIZERS = {
    "constant": optax.sgd(0.25),
    "function": optax.sgd(rising),
    "warm-up cosine": optax.sgd(optax.warmup_cosine_decay_schedule(0.1, 1.0, 2, 9)),
    "exponential": optax.sgd(optax.exponential_decay(1.0, 2, 0.5, staircase=True)),
    "one cycle": optax.sgd(optax.cosine_onecycle_schedule(10, 0.5)),
    "piecewise": optax.sgd(optax.piecewise_constant_schedule(1.0, {2: 0.1, 4: 0.5})),
    "chained scale": optax.chain(optax.sgd(rising), optax.scale(0.5)),
    "scale before": optax.chain(optax.clip(9), optax.scale(0.5), optax.sgd(rising)),
    "scale that a sign cancels": optax.chain(optax.scale(0.5), optax.sign_sgd(rising)),
    "two schedules": optax.chain(optax.sgd(rising), optax.scale_by_schedule(rising)),
    "named chain": optax.named_chain(("clip", optax.clip(9)), ("sgd", optax.sgd(rising))),
    "injected": inject(optax.sgd)(rising),
    "injected and scaled": optax.chain(inject(optax.sgd)(rising), optax.scale(0.5)),
    "injected into own": inject(lambda lr: optax.chain(optax.sgd(lr), optax.scale(3)))(rising),
    "injected bfloat16": inject(optax.sgd, hyperparam_dtype=jnp.bfloat16)(0.1),
    "plateau": optax.chain(optax.sgd(1.0), optax.contrib.reduce_on_plateau(0.5, patience=1)),
    "accumulated": optax.MultiSteps(optax.sgd(rising), 2),
    "accumulated constant": optax.MultiSteps(optax.sgd(0.5), 3),
    "accumulated injected": optax.MultiSteps(inject(optax.sgd)(rising), lambda step: step + 1),
    "schedule of micro-steps": optax.chain(
        optax.MultiSteps(optax.sgd(1.0), 2), optax.scale_by_schedule(rising)
    ),
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_the_rate_is_the_change_of_the_weight(tmp_path, name):
    run, changes = train(tmp_path, OPTIMIZERS[name])
    assert len(changes["head"]) >= 2
    assert_applied(run.learning_rates["default"], changes["head"])


@pytest.mark.parametrize(
    "optimizer",
    [
        optax.apply_if_finite(optax.sgd(rising), 9),
        optax.apply_if_finite(optax.sgd(0.5), 9),
        optax.apply_if_finite(optax.MultiSteps(optax.sgd(rising), 2), 9),
        optax.MultiSteps(optax.sgd(rising), 2, should_skip_update_fn=optax.skip_not_finite),
    ],
)
def test_a_skipped_update_is_no_step(tmp_path, optimizer):
    run, changes = train(tmp_path, optimizer, [math.nan, 1.0, 1.0, math.inf, 1.0, 1.0])
    assert len(changes["head"]) in (2, 4)
    assert_applied(run.learning_rates["default"], changes["head"])


def test_a_schedule_that_cannot_be_traced(tmp_path):
    run, changes = train(tmp_path, optax.sgd(lambda count: 1.0 if count < 2 else 0.5), jit=False)
    assert changes["head"] == [1, 1, 0.5, 0.5, 0.5, 0.5]
    assert_applied(run.learning_rates["default"], changes["head"])


def test_a_schedule_is_not_evaluated_at_each_step(tmp_path):
    calls = []  # A schedule that counted its own calls would be left alone.
    for module in (sys, threading):
        module.setprofile(
            lambda frame, how, _: frame.f_code is rising.__code__ and calls.append(how)
        )
    try:
        run, _ = train(tmp_path, optax.sgd(rising), [1.0] * 200)
    finally:
        sys.setprofile(None)
        threading.setprofile(None)
    assert len(run.learning_rates["default"].steps) == 200
    assert 1 < calls.count("call") < 5


def test_a_schedule_that_keeps_a_log_is_called_no_more_often_than_without_us(tmp_path):
    calls = []
    with pytest.warns(UserWarning, match="keeps state .*`calls`"):
        train(tmp_path, optax.sgd(lambda count: calls.append(1) or 0.5))
    assert len(calls) == 1


def test_each_label_has_its_curve(tmp_path):
    parts = {"head": optax.sgd(rising), "body": inject(optax.sgd)(0.25)}
    optimizer = optax.chain(optax.multi_transform(parts, LABELS), optax.scale(0.5))
    run, changes = train(tmp_path, optax.MultiSteps(optimizer, 2))
    assert run.learning_rates.keys() == parts.keys()
    for name in parts:
        assert_applied(run.learning_rates[name], changes[name])


def test_groups_are_described_and_the_largest_comes_first(tmp_path):
    parts = {"head": optax.adamw(optax.cosine_decay_schedule(0.1, 50)), "body": optax.lion(0.01)}
    run, changes = train(tmp_path, optax.multi_transform(parts, LABELS))
    body, head = read(tmp_path).groups.values()
    assert (body.name, body.optimizer, body.schedule, body.weights) == ("body", "lion", None, 3)
    assert (head.optimizer, head.schedule, head.weights) == ("adamw", "cosine_decay_schedule", 2)
    assert head.settings["decay_steps"] == 50
    # With a constant gradient, Adam too moves by its rate.
    np.testing.assert_allclose(run.learning_rates["head"].values, changes["head"], rtol=1e-4)


def test_frozen_weights(tmp_path):
    parts = {"head": optax.sgd(rising), "body": optax.set_to_zero()}
    run, changes = train(tmp_path / "labels", optax.multi_transform(parts, LABELS))
    assert_applied(run.learning_rates["body"], changes["body"])
    masked = optax.chain(optax.sgd(rising), optax.freeze({"head": False, "body": True}))
    run, changes = train(tmp_path / "mask", masked)
    assert_applied(run.learning_rates["default"], changes["head"])


@pytest.mark.parametrize("name", ["adafactor", "lamb", "lars", "rmsprop", "sm3", "adagrad"])
def test_an_optimizer_that_does_not_move_by_its_rate_moves_in_proportion(name):
    def first_move(rate):
        optimizer, weights = getattr(optax, name)(rate), jnp.ones(3)
        state = optimizer.init(weights)
        move = optimizer.update(weights, state, weights)[0][0]
        return float(move), resolve_learning_rates(optimizer, state)["default"]

    (unit, _), (move, rate) = first_move(1.0), first_move(0.125)
    assert rate == pytest.approx(move / unit)


def test_several_optimizers_share_the_steps_of_the_run(tmp_path):
    optimizers = {"critic": optax.sgd(rising), "generator": optax.sgd(lambda n: 10 * rising(n))}
    states = {name: fresh(optimizer) for name, optimizer in optimizers.items()}
    applied = {name: {} for name in optimizers}
    with Recorder(tmp_path) as recorder:
        recorder.watch(optimizers)
        for step in range(1, 7):
            for name in optimizers if step % 3 == 0 else ["critic"]:
                states[name], change = updater(optimizers[name], jit=False)(states[name])
                applied[name][step] = float(change["head"])
            recorder.step(states)
    rates = load(tmp_path).runs["."].learning_rates
    assert {n: dict(zip(s.steps, s.values, strict=True)) for n, s in rates.items()} == applied


def test_two_optimizers_must_have_names(tmp_path):
    with pytest.raises(TypeError, match="as one dict"):
        Recorder(tmp_path).watch(optax.sgd(1.0), optax.sgd(2.0))


def test_a_new_optimizer_for_fine_tuning_carries_the_steps_on(tmp_path):
    changes = []
    with Recorder(tmp_path) as recorder:
        for optimizer in (optax.sgd(rising), inject(optax.sgd)(0.5)):
            recorder.watch(optimizer)
            state, update = fresh(optimizer), updater(optimizer)
            for _ in range(3):
                state, change = update(state)
                recorder.step(state)
                changes.append(float(change["head"]))
    assert_applied(load(tmp_path).runs["."].learning_rates["default"], changes)


@pytest.mark.parametrize("watch", [True, False])
def test_an_injected_rate_that_the_loop_assigns(tmp_path, watch):
    optimizer = inject(optax.sgd)(1.0)
    state, update, changes = fresh(optimizer), updater(optimizer), []
    with Recorder(tmp_path) as recorder:
        recorder.watch(*[optimizer] * watch)
        for rate in (0.5, 0.25, 2.0):
            state.hyperparams["learning_rate"] = rate
            assert resolve_learning_rates(state) == {"default": rate}
            state, change = update(state)
            recorder.step(state)
            changes.append(float(change["head"]))
    assert_applied(load(tmp_path).runs["."].learning_rates["default"], changes)


def test_the_state_alone_shows_an_injected_schedule(tmp_path):
    optimizer = optax.chain(optax.clip_by_global_norm(1.0), inject(optax.adam)(rising))
    run, changes = train(tmp_path, optimizer, watch=False)
    np.testing.assert_allclose(run.learning_rates["default"].values, changes["head"], rtol=1e-4)


@pytest.mark.parametrize(
    ("optimizer", "watch", "reason"),
    [
        (optax.chain(inject(optax.sgd)(1.0), optax.scale(0.5)), False, "chained scale"),
        (optax.adam(rising), False, "does not show a schedule"),
        (optax.contrib.prodigy(), True, "prodigy may scale"),
        (optax.rprop(0.1), True, "rprop may scale"),
        (optax.chain(optax.sgd(1.0), optax.stateless(lambda g, _: g)), True, "may scale"),
        (
            optax.chain(
                optax.sgd(1.0), optax.masked(optax.scale(0.1), {"head": True, "body": False})
            ),
            True,
            "multi_transform",
        ),
        (optax.scale_by_adam(), True, "no rate was found"),
    ],
)
def test_a_rate_that_cannot_be_known_is_not_guessed(tmp_path, optimizer, watch, reason):
    with pytest.warns(UserWarning, match=reason) as warned:
        run, _ = train(tmp_path, optimizer, watch=watch)
    assert len(warned) == 1
    assert not run.learning_rates
    assert reason in read(tmp_path).notes[0]
    assert read(tmp_path).steps == 6


@pytest.mark.parametrize(
    "optimizer", [optax.sgd(rising), inject(optax.sgd)(rising), optax.sgd(0.5)]
)
def test_many_updates_in_one_call(tmp_path, optimizer):
    optimizer = optax.MultiSteps(optimizer, 2)
    state, update, changes = fresh(optimizer), updater(optimizer, jit=False), []
    epoch = jax.jit(lambda state: jax.lax.scan(update, state, jnp.ones(8)))
    with Recorder(tmp_path) as recorder:
        recorder.watch(optimizer)
        recorder.step(state)
        for _ in range(3):
            state, change = epoch(state)
            recorder.step(state)
            changes += change["head"][1::2].tolist()
    assert_applied(load(tmp_path).runs["."].learning_rates["default"], changes)


def test_going_back_to_an_earlier_state_begins_an_attempt(tmp_path):
    optimizer = optax.sgd(rising)
    states, update = [fresh(optimizer)], updater(optimizer, jit=False)
    with Recorder(tmp_path) as recorder:
        recorder.watch(optimizer)
        for start in (0, 1, 2, 3, 4, 2):
            states.append(update(states[start])[0])
            recorder.step(states[-1])
    assert_applied(load(tmp_path).runs["."].learning_rates["default"], [1, 2, 3])
    assert [(s.start, s.end) for s in read(tmp_path).segments if s.abandoned] == [(2, 5)]


def test_a_step_without_the_state_says_what_is_missing(tmp_path):
    with Recorder(tmp_path) as recorder:
        recorder.watch(optax.sgd(rising))
        with pytest.warns(UserWarning, match=r"step\(opt_state\)"):
            recorder.step()
    assert not load(tmp_path).runs["."].learning_rates


def test_a_sweep_under_vmap_gets_no_single_rate(tmp_path):
    states = jax.vmap(lambda rate: inject(optax.sgd)(rate).init(ZEROS))(jnp.array([0.1, 0.2]))
    with Recorder(tmp_path) as recorder:
        with pytest.warns(UserWarning, match="batch of different"):
            recorder.step(states)
        recorder.log_metrics({"val_loss": 1.0})
    run = load(tmp_path).runs["."]
    assert not run.learning_rates
    assert run.best().step == 1


@pytest.mark.parametrize("name", ["constant", "chained scale", "injected and scaled"])
def test_resolve_gives_the_next_rate(name):
    optimizer = OPTIMIZERS[name]
    state, update = fresh(optimizer), updater(optimizer)
    for _ in range(3):
        rates = resolve_learning_rates(optimizer, state)
        state, change = update(state)
        assert rates == {"default": float(change["head"])}
        assert type(rates["default"]) is float


def test_resolve_says_what_it_lacks():
    optimizer = OPTIMIZERS["injected"]
    with pytest.raises(TypeError, match=r"\(optimizer, opt_state\)"):
        resolve_learning_rates(optimizer)
    with pytest.raises(ValueError, match=r"\(optimizer, opt_state\)"):
        resolve_learning_rates(fresh(optimizer))


@pytest.mark.parametrize(
    ("schedule", "formula"),
    [
        (optax.exponential_decay(1.0, 500, 0.5), lambda t: 0.5 ** (t / 500)),
        (optax.constant_schedule(0.25), lambda t: 0.25 + 0 * t),
        (lambda count: math.sqrt(count), np.sqrt),
    ],
)
def test_a_schedule_is_evaluated_over_a_range(schedule, formula):
    counts = np.arange(5, 1100)
    np.testing.assert_allclose(schedules.evaluate(schedule, counts), formula(counts), rtol=1e-5)
