"""`watch` with other libraries' schedulers and optimizer wrappers, and from a global hook."""

import pytest
import torch
from torch.optim import SGD
from torch.optim.optimizer import register_optimizer_step_pre_hook

from tb_lr_plugin import Recorder, resolve_learning_rates
from tests.frameworks.torch.oracle import assert_rates, falls, run_of, update, weight
from tests.logs import data_of


class Wrapper:
    """It shares the groups of the optimizer that it steps, and is no `Optimizer`."""

    def __init__(self, inner):
        self.inner, self.param_groups = inner, inner.param_groups

    def step(self):
        self.inner.step()


class Uninitialised(Wrapper, torch.optim.Optimizer):
    """It skips `Optimizer.__init__`, as timm's Lookahead does."""


class Initialised(Wrapper, torch.optim.Optimizer):
    """Its own `step` fires hooks too."""

    def __init__(self, inner):
        torch.optim.Optimizer.__init__(self, inner.param_groups, inner.defaults)
        self.inner = inner


class SelfReliant(Initialised):
    """It makes the update itself, and never steps the optimizer that it holds."""

    def step(self):
        for group in self.param_groups:
            group["params"][0].data -= group["lr"]


WRAPPERS = [Wrapper, Uninitialised, Initialised, SelfReliant]


class Halving:
    """A scheduler with no base class and no count of its steps."""

    def __init__(self, optimizer):
        self._optimizer, self.factor = optimizer, 0.5

    def step(self):
        self._optimizer.param_groups[0]["lr"] *= self.factor

    def state_dict(self):
        pytest.fail("a function of the user's was called on our account")


@pytest.mark.parametrize("wrap", WRAPPERS)
def test_a_wrapper_and_its_optimizer_count_as_one(tmp_path, wrap):
    outer = wrap(SGD([weight()], lr=1.0))
    with Recorder(tmp_path) as recorder:
        recorder.watch(outer, outer.inner)
        truth = falls(outer, Halving(outer), 3)[:, 0]

    (rates,) = run_of(tmp_path).learning_rates.values()
    assert_rates(rates, truth)
    assert run_of(tmp_path).hparams["optimizer"] == wrap.__name__
    assert resolve_learning_rates(outer) == {"default": update(outer)[0]}


@pytest.mark.parametrize("wrap", [lambda inner: inner, *WRAPPERS])
def test_watching_from_torchs_global_hook_records_the_first_update_too(tmp_path, wrap):
    optimizer = wrap(SGD([weight()], lr=1.0))
    with Recorder(tmp_path) as recorder:
        handle = register_optimizer_step_pre_hook(lambda stepped, *_: recorder.watch(stepped))
        try:
            truth = falls(optimizer, Halving(optimizer), 3)[:, 0]
        finally:
            handle.remove()

    (rates,) = run_of(tmp_path).learning_rates.values()
    assert_rates(rates, truth)


@pytest.mark.parametrize("with_optimizer", [False, True])
def test_a_scheduler_of_another_library_names_the_schedule(tmp_path, with_optimizer):
    optimizer = Uninitialised(SGD([weight()], lr=1.0))
    scheduler = Halving(optimizer)
    with Recorder(tmp_path / "run") as recorder:
        recorder.watch(*[optimizer] * with_optimizer, scheduler)
        truth = falls(optimizer, scheduler, 40)[:, 0]
        recorder.log_metrics({"val_loss": 1.0})
        torch.save({"w": torch.ones(1)}, tmp_path / "last.pt")
        recorder.log_checkpoint(tmp_path / "last.pt")

    assert_rates(run_of(tmp_path / "run").learning_rates["default"], truth)
    group = data_of(tmp_path / "run").groups["default"]
    assert (group.schedule, group.settings, group.idle) == ("Halving", {"factor": 0.5}, False)


def test_the_optimizers_settings_are_recorded_and_the_users_count_for_more(tmp_path):
    groups = [{"params": [weight()], "weight_decay": 0.0}, {"params": [weight()]}]
    optimizer = torch.optim.AdamW(groups, 0.1, (0.8, 0.95), 1e-6, weight_decay=0.05)
    with Recorder(tmp_path, hparams={"beta1": "mine"}) as recorder:
        recorder.watch(optimizer)
        update(optimizer)

    settings = {"weight_decay": 0.05, "beta1": "mine", "beta2": 0.95, "epsilon": 1e-6}
    assert run_of(tmp_path).hparams == {"optimizer": "AdamW", **settings}


@pytest.mark.parametrize(
    ("watched", "remedy"),
    [
        (torch.nn.Linear(1, 1), "Pass the model's optimizer"),
        (lambda step: 0.1, "Leave the scheduler out"),
        (torch.amp.GradScaler("cpu"), "Leave it out"),
    ],
)
def test_an_error_says_the_least_that_must_change(tmp_path, watched, remedy):
    with pytest.raises(TypeError, match=remedy):
        Recorder(tmp_path).watch(watched)
