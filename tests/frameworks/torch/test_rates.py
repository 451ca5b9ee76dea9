"""A watched torch optimizer's recorded rates, against the change of its weights."""

import copy
import io
import pickle

import numpy as np
import prodigyopt
import pytest
import schedulefree
import torch
from torch.optim import SGD, lr_scheduler

from tb_lr_plugin import Recorder, resolve_learning_rates
from tests.frameworks.torch.oracle import assert_rates, falls, run_of, update, weight
from tests.frameworks.torch.schedules import SCHEDULERS
from tests.logs import data_of


def two_groups():
    head = {"params": [weight()], "name": "head"}
    return SGD([head, {"params": [weight(5)], "name": "backbone", "lr": 0.1}], lr=1.0)


def counting_up(optimizer):
    return lr_scheduler.LambdaLR(optimizer, lambda t: t + 1)


def record(log_dir, optimizer, scheduler=None, steps=4):
    with Recorder(log_dir) as recorder:
        recorder.watch(optimizer)
        truth = falls(optimizer, scheduler, steps)
    return run_of(log_dir).learning_rates, truth


def test_the_table_has_every_scheduler_of_torch():
    public = {name for name in lr_scheduler.__all__ if name != "LRScheduler"}
    assert public - set(SCHEDULERS) == {"ReduceLROnPlateau"}


@pytest.mark.parametrize("name", SCHEDULERS)
def test_every_scheduler_is_recorded_as_applied(tmp_path, name):
    optimizer = two_groups()
    scheduler = SCHEDULERS[name](optimizer, 12)
    with Recorder(tmp_path) as recorder:
        recorder.watch(optimizer, scheduler)
        truth = falls(optimizer, scheduler, 12)

    rates = run_of(tmp_path).learning_rates
    assert list(rates) == ["backbone", "head"]
    assert_rates(rates["head"], truth[:, 0])
    assert_rates(rates["backbone"], truth[:, 1])
    group = data_of(tmp_path).groups["backbone"]
    assert (group.optimizer, group.schedule, group.weights) == ("SGD", name, 5)


def test_a_plateau_drop_is_recorded_at_the_first_update_that_has_it(tmp_path):
    optimizer = SGD([weight()], lr=1.0)
    scheduler = lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=0)
    with Recorder(tmp_path) as recorder:
        recorder.watch(scheduler)
        truth = []
        for _ in range(4):
            truth.append(update(optimizer)[0])
            scheduler.step(1.0)

    assert truth == [1, 1, 0.5, 0.25]
    assert_rates(run_of(tmp_path).learning_rates["default"], truth)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("CosineAnnealingLR", {"T_max": 100, "eta_min": 0, "base_lr": 1.0}),
        ("OneCycleLR", {"total_steps": 100, "warmup_steps": 30, "max_lr": 1}),
        ("MultiStepLR", {"milestones": [25, 50], "gamma": 0.1}),
        ("SequentialLR", {"milestones": [50]}),
    ],
)
def test_a_watched_scheduler_gives_its_settings(tmp_path, name, settings):
    optimizer = two_groups()
    with Recorder(tmp_path) as recorder:
        recorder.watch(optimizer, SCHEDULERS[name](optimizer, 100))
        update(optimizer)

    assert data_of(tmp_path).groups["head"].settings.items() >= settings.items()


def test_calling_step_as_well_counts_nothing_twice(tmp_path):
    optimizer = SGD([weight()], lr=1.0)
    scheduler = counting_up(optimizer)
    with Recorder(tmp_path) as recorder:
        recorder.watch(optimizer, optimizer)
        for batch in range(1, 7):
            if batch % 2 == 0:
                falls(optimizer, scheduler, 1)
            recorder.step()
        recorder.log_metrics({"val_loss": 1.0})

    assert_rates(run_of(tmp_path).learning_rates["default"], [1, 2, 3])
    assert run_of(tmp_path).best().step == 3


def test_a_group_added_later_begins_there_and_renames_no_other(tmp_path):
    optimizer = SGD([weight()], lr=1.0)
    with Recorder(tmp_path) as recorder:
        recorder.watch(optimizer)
        falls(optimizer, None, 2)
        optimizer.add_param_group({"params": [weight()], "lr": 0.25})
        optimizer.add_param_group({"params": [weight()], "lr": 0.5, "name": "default"})
        truth = falls(optimizer, None, 2)

    rates = run_of(tmp_path).learning_rates
    assert_rates(rates["default"], [1, 1, 1, 1])
    assert_rates(rates["group_1"], truth[:, 1], steps=[3, 4])
    assert_rates(rates["default_2"], truth[:, 2], steps=[3, 4])


def test_optimizers_share_a_step_until_one_of_them_updates_again(tmp_path):
    critic, generator = SGD([weight()], lr=1.0), SGD([weight()], lr=0.5)
    with Recorder(tmp_path) as recorder:
        recorder.watch(critic, generator)
        for batch in range(1, 7):
            update(critic)
            recorder.log_metrics({"critic_loss": 1.0, "val_loss": 1.0} if batch == 1 else {})
            if batch % 3 == 0:
                update(generator)

    rates = run_of(tmp_path).learning_rates
    assert_rates(rates["SGD"], [1] * 6)
    assert_rates(rates["SGD_2"], [0.5] * 2, steps=[3, 6])


def test_a_new_optimizer_does_not_join_a_step_that_was_validated(tmp_path):
    shared = weight()
    first, second = SGD([shared], lr=1.0), SGD([shared], lr=0.5)
    with Recorder(tmp_path) as recorder:
        recorder.watch(first)
        falls(first, None, 2)
        recorder.log_metrics({"val_loss": 1.0})
        recorder.watch(second)
        falls(second, None, 2)

    rates = run_of(tmp_path).learning_rates
    assert_rates(rates["default"], [1, 1])
    assert_rates(rates["SGD_2"], [0.5, 0.5], steps=[3, 4])


@pytest.mark.parametrize("fused", [False, True])
def test_an_update_that_the_scaler_skips_is_no_step(tmp_path, fused):
    w = torch.nn.Parameter(torch.zeros(1))
    optimizer, scaler = SGD([w], lr=1.0, fused=fused), torch.amp.GradScaler("cpu")
    truth = []
    with Recorder(tmp_path) as recorder:
        recorder.watch(optimizer)
        for rate, slope in enumerate([1, np.inf, 1, np.nan, 1], start=1):
            optimizer.param_groups[0]["lr"], before = rate, w.item()
            optimizer.zero_grad()
            scaler.scale((w * slope).sum()).backward()
            scaler.step(optimizer)
            scaler.update()
            truth += [before - w.item()] if w.item() != before else []

    assert truth == [1, 3, 5]
    assert_rates(run_of(tmp_path).learning_rates["default"], truth)


def test_a_tensor_rate_is_copied_before_the_scheduler_changes_it(tmp_path):
    optimizer = SGD([weight()], lr=torch.tensor(1.0))
    rates, truth = record(tmp_path, optimizer, counting_up(optimizer))
    assert_rates(rates["default"], truth[:, 0])
    assert truth[:, 0].tolist() == [1, 2, 3, 4]


def test_a_compiled_step_is_recorded_and_compiled_only_once(tmp_path):
    optimizer = SGD([weight()], lr=torch.tensor(1.0, dtype=torch.float64))
    scheduler = counting_up(optimizer)
    step, truth = torch.compile(lambda: optimizer.step(), backend="eager"), []
    with Recorder(tmp_path) as recorder:
        recorder.watch(optimizer)
        for done in range(12):
            with torch._dynamo.config.patch(error_on_recompile=done > 1):
                truth.append(update(optimizer, step)[0])
            scheduler.step()

    assert truth == list(range(1, 13))
    assert_rates(run_of(tmp_path).learning_rates["default"], truth)


def test_super_step_counts_once_and_at_the_rate_that_it_used(tmp_path):
    class Halving(SGD):
        def step(self):
            self.param_groups[0]["lr"] /= 2
            super().step()
            self.param_groups[0]["lr"] *= 2

    SGD([weight()])  # From its first instance on, the parent's `step` fires the hooks too.
    optimizer = Halving([weight()], lr=1.0)
    rates, truth = record(tmp_path, optimizer, counting_up(optimizer))
    assert_rates(rates["default"], truth[:, 0])


def test_a_step_that_raised_is_no_step(tmp_path):
    optimizer = SGD([weight()], lr=1.0)
    with Recorder(tmp_path) as recorder:
        recorder.watch(optimizer)
        with pytest.raises(ZeroDivisionError):
            optimizer.step(lambda: 1 / 0)
        truth = falls(optimizer, None, 2)

    assert_rates(run_of(tmp_path).learning_rates["default"], truth[:, 0])


def test_prodigy_is_recorded_as_lr_times_d(tmp_path):
    # Without momentum, Adam's direction is the gradient's sign.
    optimizer = prodigyopt.Prodigy([weight(1)], lr=0.5, betas=(1e-15, 0), eps=1e-30, d0=0.1)
    rates, truth = record(tmp_path, optimizer, steps=8)
    assert truth[-1, 0] > 2 * truth[0, 0]
    assert_rates(rates["default"], truth[:, 0])


def test_schedule_free_is_recorded_with_its_warm_up(tmp_path):
    w = weight(1)
    optimizer = schedulefree.SGDScheduleFree([w], lr=2.0, warmup_steps=4)
    optimizer.train()
    resolved, z = [], [0.0]
    with Recorder(tmp_path) as recorder:
        recorder.watch(optimizer)
        for _ in range(6):
            resolved.append(resolve_learning_rates(optimizer)["default"])
            update(optimizer)
            z.append(optimizer.state[w]["z"].item())  # The sequence that takes plain SGD steps.

    assert resolved == (-np.diff(z)).tolist() == [0.5, 1, 1.5, 2, 2, 2]
    assert_rates(run_of(tmp_path).learning_rates["default"], resolved)


def test_the_decay_inside_adagrad_is_part_of_the_rate(tmp_path):
    optimizer = torch.optim.Adagrad([weight()], lr=1.0, lr_decay=0.5, eps=0)
    rates, truth = record(tmp_path, optimizer)
    assert_rates(rates["default"], truth[:, 0] * np.sqrt([1, 2, 3, 4]))


def test_the_decay_inside_asgd_is_part_of_the_rate(tmp_path):
    w, truth = weight(), []
    optimizer = torch.optim.ASGD([w], lr=1.0, lambd=0.5)
    with Recorder(tmp_path) as recorder:
        recorder.watch(optimizer)
        for _ in range(4):
            w.data.zero_()  # Where its pull towards 0 has no effect.
            truth.append(update(optimizer)[0])

    assert truth[-1] < 0.6
    assert_rates(run_of(tmp_path).learning_rates["default"], truth)


def adafactor(parameters):
    from transformers.optimization import Adafactor

    return Adafactor(parameters, lr=None)


@pytest.mark.parametrize("make", [adafactor, torch.optim.Rprop])
def test_a_rate_that_cannot_be_known_gets_a_note_and_no_number(tmp_path, make):
    optimizer = make([torch.nn.Parameter(torch.ones(2))])
    rates, _ = record(tmp_path, optimizer)

    assert rates == {}
    assert data_of(tmp_path).steps == 4
    assert "cannot be known" in data_of(tmp_path).notes[0]
    with pytest.raises(ValueError, match="cannot be known"):
        resolve_learning_rates(optimizer)


def test_resolve_gives_floats_that_the_next_update_applies():
    optimizer = SGD([{"params": [weight()]}, {"params": [weight()], "lr": torch.tensor(0.5)}], 1)
    falls(optimizer, counting_up(optimizer), 2)
    rates = resolve_learning_rates(optimizer)

    assert rates == dict(zip(["default", "group_1"], update(optimizer), strict=True))
    assert {type(rate) for rate in rates.values()} == {float}


def test_resolve_refuses_a_scheduler():
    with pytest.raises(TypeError, match="Expected an optimizer"):
        resolve_learning_rates(counting_up(two_groups()))


def test_the_wrappers_of_accelerate_are_seen_through(tmp_path):
    from accelerate import Accelerator

    inner = SGD([weight()], lr=1.0)
    optimizer, scheduler = Accelerator(cpu=True).prepare(inner, counting_up(inner))
    with Recorder(tmp_path) as recorder:
        recorder.watch(optimizer, scheduler)
        truth = falls(optimizer, scheduler, 3)

    assert_rates(run_of(tmp_path).learning_rates["default"], truth[:, 0])
    assert data_of(tmp_path).groups["default"].schedule == "LambdaLR"


def test_a_watched_optimizer_saves_pickles_and_copies_as_before(tmp_path):
    def saved(optimizer):
        file = io.BytesIO()
        torch.save(optimizer.state_dict(), file)
        return file.getvalue()

    watched, plain = (torch.optim.Adam([weight()]) for _ in range(2))
    with Recorder(tmp_path) as recorder:
        recorder.watch(watched)
        assert update(watched) == update(plain)
        assert saved(watched) == saved(plain)
        assert b"tb_lr_plugin" not in pickle.dumps(watched)
        update(copy.deepcopy(watched))
        update(pickle.loads(pickle.dumps(watched)))
    update(watched)

    assert data_of(tmp_path).steps == 1


def test_a_rate_that_we_cannot_read_warns_once_and_stops_nothing(tmp_path):
    class Odd(torch.optim.Optimizer):
        def step(self):
            self.param_groups[0]["params"][0].data -= 1

    optimizer = Odd([weight()], {"lr": "auto"})
    with pytest.warns(UserWarning, match="could not read the learning rate") as caught:
        rates, truth = record(tmp_path, optimizer)

    assert (len(caught), rates, truth.sum(), data_of(tmp_path).steps) == (1, {}, 4, 4)
