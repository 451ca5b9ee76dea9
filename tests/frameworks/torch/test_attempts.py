"""Where a torch loop's steps go on after `load_state_dict`."""

import copy

import pytest
import torch

from tb_lr_plugin import Recorder
from tests.frameworks.torch.oracle import assert_rates, falls, run_of, weight
from tests.logs import data_of

OPTIMIZERS = [torch.optim.SGD, torch.optim.Adam]


class Training:
    def __init__(self, kind):
        self.model = torch.nn.ParameterList([weight()])
        # With a constant gradient, Adam moves a weight by the rate too.
        self.optimizer = kind(
            self.model, lr=1.0, **({"eps": 0} if kind is torch.optim.Adam else {})
        )
        self.scheduler = torch.optim.lr_scheduler.LambdaLR(self.optimizer, lambda t: t + 1)
        self.parts = self.optimizer, self.scheduler, self.model

    def train(self, steps):
        return falls(self.optimizer, self.scheduler, steps)[:, 0].tolist()

    def save(self):
        return copy.deepcopy([part.state_dict() for part in self.parts])

    def load(self, states):
        for part, state in zip(self.parts, states, strict=True):
            part.load_state_dict(state)


def branches(log_dir):
    return [(part.start, part.end, part.abandoned) for part in data_of(log_dir).segments]


@pytest.mark.parametrize("kind", OPTIMIZERS)
def test_a_rollback_leaves_a_side_branch(tmp_path, kind):
    training = Training(kind)
    with Recorder(tmp_path) as recorder:
        recorder.watch(training.optimizer)
        truth = training.train(3)
        saved = training.save()
        training.train(4)
        training.save()
        training.load(saved)
        recorder.log_metrics({"val_loss": 1.0})
        truth += training.train(2)

    assert branches(tmp_path) == [(0, 3, False), (3, 7, True), (3, 5, False)]
    assert_rates(run_of(tmp_path).learning_rates["default"], truth)
    assert run_of(tmp_path).best().step == 3


@pytest.mark.parametrize("kind", OPTIMIZERS)
def test_loading_the_present_state_is_no_new_attempt(tmp_path, kind):
    training = Training(kind)
    with Recorder(tmp_path) as recorder:
        recorder.watch(training.optimizer)
        truth = training.train(2)
        training.load(training.save())
        truth += training.train(2)

    assert branches(tmp_path) == [(0, 4, False)]
    assert_rates(run_of(tmp_path).learning_rates["default"], truth)


def test_loading_the_best_at_the_end_leaves_the_run_finished(tmp_path):
    training = Training(torch.optim.Adam)
    with Recorder(tmp_path) as recorder:
        recorder.watch(training.optimizer)
        training.train(2)
        best = training.save()
        training.train(2)
        training.load(best)

    assert [part.outcome for part in data_of(tmp_path).segments] == ["finished"]


@pytest.mark.parametrize("kind", OPTIMIZERS)
@pytest.mark.parametrize("load_first", [True, False])
def test_a_resume_goes_on_from_its_checkpoint(tmp_path, kind, load_first):
    first, second, saved = Training(kind), Training(kind), {}
    with Recorder(tmp_path) as recorder:
        recorder.watch(first.optimizer)
        truth = []
        for epoch in (1, 2, 3):
            truth += first.train(2)
            recorder.log_metrics({"val_loss": 1.0}, epoch=epoch)
            saved[epoch] = first.save()

    with Recorder(tmp_path) as recorder:
        if load_first:
            second.load(saved[2])
        recorder.watch(second.optimizer)
        if not load_first:
            second.load(saved[2])
        second.train(2)
        recorder.log_metrics({"val_loss": 1.0}, epoch=3)

    assert branches(tmp_path) == [(0, 4, False), (4, 6, True), (4, 6, False)]
    assert_rates(run_of(tmp_path).learning_rates["default"], truth)


def test_a_resume_that_is_placed_by_a_training_metric_loses_no_update(tmp_path):
    first, resumed = Training(torch.optim.SGD), Training(torch.optim.SGD)
    with Recorder(tmp_path) as recorder:
        recorder.watch(first.optimizer)
        truth = first.train(3)
        recorder.log_metrics({"val_loss": 2.0}, epoch=1)
    resumed.load(first.save())
    with Recorder(tmp_path) as recorder:
        recorder.watch(resumed.optimizer)
        for _ in range(3):
            truth += resumed.train(1)
            recorder.log_metrics({"loss": 1.0}, epoch=2)
        recorder.log_metrics({"val_loss": 1.0}, epoch=2)
    assert_rates(run_of(tmp_path).learning_rates["default"], truth)


def test_earlier_weights_that_are_put_back_do_not_get_the_last_score(tmp_path):
    training = Training(torch.optim.Adam)
    with Recorder(tmp_path) as recorder:
        recorder.watch(training.optimizer)
        training.train(2)
        recorder.log_metrics({"val_loss": 1.0}, epoch=1)
        best = copy.deepcopy(training.model.state_dict())
        training.train(2)
        recorder.log_metrics({"val_loss": 2.0}, epoch=2)
        training.model.load_state_dict(best)
        torch.save(best, tmp_path / "final.pt")
        with pytest.warns(UserWarning, match="changed"):
            recorder.log_checkpoint(tmp_path / "final.pt")
        recorder.log_metrics({"val_loss": 1.0})
        recorder.log_checkpoint(tmp_path / "final.pt")
    assert [c.metrics for c in run_of(tmp_path).checkpoints] == [{}, {"val_loss": 1.0}]
