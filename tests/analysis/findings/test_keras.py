"""The plan of a Keras `fit`.

tests/frameworks/keras/test_backends.py runs this on the other backends.
"""

import random

import numpy as np
import pytest

from tb_lr_plugin import load, preview
from tb_lr_plugin._analysis.plans import NO_PLAN
from tb_lr_plugin._api.logs import open_directory
from tests.frameworks.keras import toy
from tests.frameworks.keras.toy import SGD, assert_rates, keras, oracle_model, schedules, train
from tests.frameworks.stateful import STATEFUL

STEPS = toy.BATCHES * toy.EPOCHS


def data_of(folder):
    directory = open_directory(folder, None)
    directory.refresh()
    return directory.runs()["."]


def plan_of(folder):
    return {name: curve.series() for name, curve in data_of(folder).segments[-1].plan.items()}


def applied(model, layer="ledger"):
    return model.get_layer(layer).applied()


def problems(run):
    return {finding.code: finding.step for finding in run.findings if finding.problem}


def warm_cosine(steps=STEPS):
    return schedules.CosineDecay(0.0, steps - 4, warmup_target=0.5, warmup_steps=4)


def one_weight(rate, dtype="float32"):
    """Its loss is its weight, which starts at 1."""
    layer = keras.layers.Dense(1, dtype=dtype, kernel_initializer="ones", use_bias=False)
    model = keras.Sequential([keras.Input((1,)), layer])
    model.compile(SGD(rate), lambda _, predicted: predicted)
    return model


class AtBatch(keras.callbacks.Callback):
    def __init__(self, action):
        super().__init__()
        self.action = action

    def on_train_batch_begin(self, batch, logs=None):
        self.action(self.model, batch)


@pytest.mark.parametrize(
    ("optimizer", "options"),
    [
        ({}, {}),
        ({}, {"steps_per_execution": 3}),
        pytest.param({"gradient_accumulation_steps": 2}, {}, marks=toy.keras3_only),
    ],
)
def test_the_plan_is_what_was_then_applied(tmp_path, optimizer, options):
    model = oracle_model(SGD(warm_cosine(), **optimizer), **options)
    run = train(model, tmp_path)
    every = optimizer.get("gradient_accumulation_steps", 1)
    assert_rates(plan_of(tmp_path)["default"], applied(model).reshape(-1, every).sum(1))
    assert not problems(run)


def test_a_schedule_of_keras_itself_is_planned_without_a_compiled_step(tmp_path):
    model = oracle_model(SGD(warm_cosine()), run_eagerly=True)
    train(model, tmp_path)
    # Eager and compiled code round a float32 cosine differently.
    np.testing.assert_allclose(plan_of(tmp_path)["default"].values, applied(model), atol=1e-7)


def test_the_plan_of_a_resume_goes_on_from_the_counter(tmp_path):
    model = oracle_model(SGD(warm_cosine()))
    train(model, tmp_path, epochs=2)
    run = train(model, tmp_path, initial_epoch=2)
    plan = plan_of(tmp_path)["default"]
    assert plan.steps.tolist() == list(range(13, STEPS + 1))
    np.testing.assert_allclose(plan.values, applied(model)[12:], rtol=2e-6)
    assert not problems(run)


def test_a_resume_with_a_fresh_optimizer(tmp_path):
    train(oracle_model(SGD(warm_cosine())), tmp_path, epochs=2)
    model = oracle_model(SGD(warm_cosine()))
    run = train(model, tmp_path, initial_epoch=2)
    np.testing.assert_allclose(plan_of(tmp_path)["default"].values, applied(model), rtol=2e-6)
    assert problems(run) == {"schedule-restarted": 13}


@toy.keras3_only
def test_each_scheduled_optimizer_of_a_multi_optimizer_has_its_plan(tmp_path):
    parts = {"head/.*": SGD(warm_cosine(), name="head"), "body/.*": SGD(0.0, name="body")}
    mapping = keras.optimizers.OptimizerMap(SGD(0.1), parts)
    model = oracle_model(keras.optimizers.MultiOptimizer(mapping), names=("head", "body"))
    run = train(model, tmp_path)
    assert list(plan_of(tmp_path)) == ["head"]
    assert_rates(plan_of(tmp_path)["head"], applied(model, "head"))
    assert not problems(run)


def test_a_very_long_fit_has_a_small_plan_to_its_last_step_and_may_stop_early(tmp_path):
    last = toy.BATCHES * 10**7
    stop = AtBatch(lambda model, batch: setattr(model, "stop_training", batch == 5))
    model = oracle_model(SGD(schedules.PolynomialDecay(1.0, last, 0.0)))
    run = train(model, tmp_path, after=[stop], epochs=10**7)
    plan = plan_of(tmp_path)["default"]
    assert (len(plan), plan.steps[0], plan.steps[-1]) == (2000, 1, last)
    np.testing.assert_allclose(plan.values, 1 - (plan.steps - 1) / last, atol=1e-6)
    assert not problems(run)


@pytest.mark.parametrize(
    ("schedule", "code", "step"),
    [
        (schedules.CosineDecay(0.5, toy.EPOCHS), "rate-zero", toy.EPOCHS + 1),
        (
            schedules.CosineDecay(0.0, 900, warmup_target=0.5, warmup_steps=100),
            "warmup-unfinished",
            STEPS,
        ),
        (schedules.CosineDecay(0.5, 8 * STEPS), "decay-unfinished", STEPS),
    ],
)
def test_a_mistake_in_the_plan_is_one_warning_after_the_first_step(tmp_path, schedule, code, step):
    said = []
    with pytest.warns(UserWarning, match=f"{code} in the plan") as caught:

        def count(*_):
            said.append(sum("tb_lr_plugin" in str(warning.message) for warning in caught))

        run = train(oracle_model(SGD(schedule)), tmp_path, after=[AtBatch(count)])
    assert said == [0] + [1] * (STEPS - 1)
    assert problems(run) == {code: step}


@pytest.mark.parametrize("eager", [False, True])
@pytest.mark.parametrize("name", ["generator", "list", "global random"])
def test_a_schedule_with_hidden_state_trains_as_without_us(tmp_path, name, eager, recwarn):
    class Wrapping(toy.Counting):
        def __call__(self, step):
            return self.scale(step)

    def started():
        model = oracle_model(SGD(Wrapping(STATEFUL[name]())), run_eagerly=eager)
        random.seed(0)
        return model

    x, alone = np.ones((toy.BATCHES, 1), "float32"), started()
    alone.fit(x, x, batch_size=1, epochs=1, shuffle=False, verbose=0)
    next_rate = alone.optimizer._learning_rate(0)
    model = started()
    run = train(model, tmp_path, epochs=1)

    assert applied(model).tolist() == applied(alone).tolist()
    assert model.optimizer._learning_rate(0) == next_rate
    assert plan_of(tmp_path) == {}
    if eager or toy.FLAVOR == "torch":
        assert_rates(run.learning_rates["default"], applied(model))
    else:
        assert not run.learning_rates
        assert any("rate is not shown" in str(warning.message) for warning in recwarn)
        recwarn.clear()


def test_a_schedule_that_counts_in_its_own_attribute_is_recorded(tmp_path, recwarn):
    class Halving(toy.Counting):
        def __call__(self, step):
            self.scale /= 2
            return self.scale

    x, alone = np.ones((toy.BATCHES, 1), "float32"), oracle_model(SGD(Halving()))
    alone.fit(x, x, batch_size=1, epochs=1, verbose=0)
    model = oracle_model(SGD(Halving()))
    run = train(model, tmp_path, epochs=1)
    assert applied(model).tolist() == applied(alone).tolist()
    assert_rates(run.learning_rates["default"], applied(model))
    # A compiled step keeps the first value, and that earns a warning.
    said = [str(w.message) for w in recwarn if "tb_lr_plugin" in str(w.message)]
    compiled = len(set(applied(model).round(6))) == 1
    assert ["changed after the training step was traced" in text for text in said] == [
        True
    ] * compiled
    recwarn.clear()


def test_a_scheduler_that_undoes_the_cuts_of_a_plateau(tmp_path):
    others = [
        keras.callbacks.LearningRateScheduler(lambda epoch: 0.5),
        keras.callbacks.ReduceLROnPlateau("loss", patience=1, min_delta=1e9),
    ]
    model = oracle_model(SGD(0.5))
    run = train(model, tmp_path, before=others, epochs=4)
    assert set(applied(model)) == {0.5}
    assert problems(run) == {"schedule-undone": 2 * toy.BATCHES}


def test_a_plateau_that_waits_for_the_loss_to_rise(tmp_path):
    plateau = keras.callbacks.ReduceLROnPlateau("loss", patience=1, mode="max")
    run = train(one_weight(0.01), tmp_path, after=[plateau], epochs=4)
    assert problems(run) == {"plateau-wrong-mode": 2 * toy.BATCHES + 1}


@pytest.mark.parametrize(
    ("epochs", "counts_on", "code"),
    [(1, False, "schedule-stuck"), (2, False, "schedule-restarted"), (1, True, None)],
)
def test_fit_in_a_loop_with_a_schedule_by_epoch(tmp_path, epochs, counts_on, code):
    model = oracle_model(SGD(0.5))
    for call in range(3):
        first = call * epochs * counts_on
        schedule = keras.callbacks.LearningRateScheduler(lambda epoch: 0.5 / (1 + epoch))
        run = train(model, tmp_path, [schedule], epochs=first + epochs, initial_epoch=first)
    assert list(problems(run)) == ([code] if code else [])
    assert all("initial_epoch" in finding.message for finding in run.findings if finding.problem)


def test_a_decay_that_compounds(tmp_path):
    decay = keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate * 0.5**epoch)
    assert list(problems(train(oracle_model(SGD(0.5)), tmp_path, [decay], epochs=6))) == [
        "decay-compounds"
    ]


@toy.keras3_only
def test_a_schedule_in_updates_that_counts_accumulated_batches(tmp_path):
    optimizer = SGD(schedules.CosineDecay(0.5, STEPS, alpha=0.1), gradient_accumulation_steps=2)
    run = train(oracle_model(optimizer), tmp_path, epochs=2 * toy.EPOCHS)
    assert "2 times per update, once for each accumulated batch" in run.findings[0].message


@toy.keras3_only
def test_updates_that_bfloat16_rounds_away(tmp_path):
    model = one_weight(1e-5, "bfloat16")
    with pytest.warns(UserWarning, match="updates-rounded"):
        run = train(model, tmp_path)
    assert list(problems(run)) == ["updates-rounded"]


@pytest.mark.parametrize(
    ("callback", "notes"),
    [
        (keras.callbacks.ReduceLROnPlateau("loss", patience=0), (NO_PLAN,)),
        (keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate / 2), ()),
    ],
)
def test_a_rate_that_a_callback_sets_has_no_plan(tmp_path, callback, notes):
    run = train(oracle_model(SGD(0.5)), tmp_path, after=[callback])
    assert (plan_of(tmp_path), data_of(tmp_path).notes, problems(run)) == ({}, notes, {})


def test_an_unknown_length_has_no_plan(tmp_path):
    batches = ((np.ones((1, 1), "float32"),) * 2 for _ in range(STEPS))
    ours = toy.LRCurveCallback(tmp_path, monitor="loss", keep_best=0)
    model = oracle_model(SGD(warm_cosine()))
    model.fit(batches, shuffle=False, verbose=0, callbacks=[ours])
    assert plan_of(tmp_path) == {}
    assert_rates(load(tmp_path).runs["."].learning_rates["default"], applied(model))


def test_the_log_of_the_third_party_callback_is_checked_by_epoch(tmp_path):
    x, third_party = (
        np.ones((2, 1), "float32"),
        keras.callbacks.TensorBoard(tmp_path, write_graph=False),
    )
    model = oracle_model(SGD(schedules.CosineDecay(0.5, decay_steps=8)))
    model.fit(x, x, batch_size=1, epochs=12, verbose=0, callbacks=[third_party])
    (finding,) = load(tmp_path).runs["."].findings
    assert finding.code == "rate-zero"
    # It logs the last applied rate or the next one, by the version of Keras.
    assert finding.step in (4, 5)
    assert f"from epoch {finding.step} of 12" in finding.message


def test_a_preview_is_what_a_fit_then_applies(tmp_path):
    schedule = warm_cosine()
    plan = preview(schedule, STEPS, tmp_path)
    model = oracle_model(SGD(schedule))
    assert not problems(train(model, tmp_path))
    assert_rates(plan, applied(model))


@toy.keras3_only
def test_accumulation_makes_a_schedule_run_ahead_of_its_preview(tmp_path):
    schedule = schedules.ExponentialDecay(0.5, 1, 0.8)
    preview(schedule, STEPS // 2, tmp_path)
    run = train(oracle_model(SGD(schedule, gradient_accumulation_steps=2)), tmp_path)
    assert problems(run) == {"off-plan": 1}


def test_a_preview_copes_with_a_schedule_that_cannot_be_traced():
    class Branching(schedules.LearningRateSchedule):
        def __call__(self, step):
            return 1.0 if step < 2 else 0.5

    assert preview(Branching(), 4).values.tolist() == [1, 1, 0.5, 0.5]
    with pytest.raises(ValueError, match="depends on the metric"):
        preview(keras.callbacks.ReduceLROnPlateau(), 4)
