import copy
import random
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from tb_lr_plugin import Recorder, find_learning_rate, load
from tb_lr_plugin._read.directory import LogDirectory

SHORT = {"steps": 20, "start": 1e-3, "end": 1.0}


class Job:
    """A training that draws on every kind of state."""

    def __init__(self):
        torch.manual_seed(0), np.random.seed(0), random.seed(0)
        x = torch.randn(96, 4)
        data = TensorDataset(x, x.sum(1, keepdim=True))
        self.loader = DataLoader(data, 16, shuffle=True, generator=torch.Generator().manual_seed(1))
        self.model = nn.Sequential(
            nn.Linear(4, 16), nn.BatchNorm1d(16), nn.Dropout(0.1), nn.Linear(16, 1)
        )
        self.optimizer = torch.optim.AdamW(self.model.parameters(), 0.01)
        self.scheduler = torch.optim.lr_scheduler.OneCycleLR(self.optimizer, 0.1, total_steps=30)

    def loss(self, batch):
        jitter = 0.01 * (random.random() + np.random.rand())
        return nn.functional.mse_loss(self.model(batch[0] + jitter), batch[1])

    def epoch(self):
        for batch in self.loader:
            self.optimizer.zero_grad()
            self.loss(batch).backward()
            self.optimizer.step()
            self.scheduler.step()

    def find(self, **options):
        options = {"optimizer": self.optimizer, "loss": self.loss, **options}
        return find_learning_rate(self.model, self.loader, **options)

    def state(self):
        state = self.model.state_dict(), self.optimizer.state_dict()["state"]
        return copy.deepcopy((*state, [p.grad for p in self.model.parameters()]))


def assert_same(one, other):
    torch.testing.assert_close(one, other, rtol=0, atol=0)


class Line(nn.Module):
    """Loss = head + body[0], so under SGD each falls by exactly its rate."""

    def __init__(self):
        super().__init__()
        self.head = nn.Parameter(torch.zeros(1, dtype=torch.float64))
        self.body = nn.Parameter(torch.zeros(3, dtype=torch.float64))

    def forward(self, batch):
        return self.head[0] + self.body[0]

    def sgd(self):
        """The head's rate is ten times the body's."""
        return torch.optim.SGD([{"params": [self.head]}, {"params": [self.body], "lr": 0.1}], 1.0)


def assert_falls_by(found, factor, steps=20):
    assert len(found.rates) == steps
    np.testing.assert_allclose(-np.diff(found.losses), factor * found.rates[:-1], rtol=1e-3)


@pytest.mark.parametrize("epochs_before", [0, 1])
@pytest.mark.parametrize("failure", [None, RuntimeError, KeyboardInterrupt])
def test_training_afterwards_is_identical(epochs_before, failure):
    def trained(interlude):
        job = Job()
        for _ in range(epochs_before):
            job.epoch()
        job.model[2].eval()
        before = job.state()
        interlude(job)
        assert_same(job.state(), before)
        job.epoch()
        return job.state()

    def interlude(job):
        if failure is None:
            assert len(job.find().rates) > 50
            return
        calls = []

        def failing(batch):
            calls.append(batch)
            if len(calls) == 9:
                raise failure
            return job.loss(batch)

        with pytest.raises(failure):
            job.find(loss=failing, start=0.01)

    assert_same(trained(interlude), trained(lambda job: None))


def test_groups_keep_their_ratios_during_a_warm_up():
    model = Line()
    optimizer = model.sgd()
    torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: step / 10)
    found = find_learning_rate(model, [0], optimizer=optimizer, loss=model, **SHORT)
    assert_falls_by(found, 11)
    assert found.suggestion is None
    assert "not begun to rise" in repr(found)
    assert [group["lr"] for group in optimizer.param_groups] == [0, 0]


def test_an_update_averages_its_batches_and_a_skipped_one_is_made_again():
    model = Line().float()
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**127)
    found = find_learning_rate(
        model,
        [2.0, 6.0],
        optimizer=model.sgd(),
        loss=lambda batch: batch * model(batch),
        accumulation=2,
        scaler=scaler,
        **SHORT,
    )
    assert_falls_by(found, 4 * 4 * 11)
    assert scaler.get_scale() == 2.0**127


def test_a_one_shot_iterator_is_cycled_with_a_warning():
    model, seen = Line(), []
    with pytest.warns(UserWarning, match="one-shot"):
        find_learning_rate(
            model,
            iter(range(4)),
            optimizer=model.sgd(),
            loss=lambda batch: seen.append(batch) or model(batch),
            **SHORT,
        )
    assert seen == [0, 1, 2, 3] * 5


def test_a_recorder_sees_nothing_of_it_and_the_log_is_no_run(tmp_path):
    job = Job()
    with Recorder(tmp_path / "run", monitor=None) as recorder:
        recorder.watch(job.optimizer)
        job.epoch()
        found = job.find(log_dir=tmp_path / "range")
        job.epoch()
    with Recorder(tmp_path / "plain", monitor=None) as recorder:
        job = Job()
        recorder.watch(job.optimizer)
        job.epoch(), job.epoch()

    runs = load(tmp_path).runs
    assert set(runs) == {"run", "plain"}
    watched, plain = (run.learning_rates["default"].values.tolist() for run in runs.values())
    assert watched == plain
    directory = LogDirectory({"": str(tmp_path)})
    directory.refresh()
    test = directory.range_tests()["range"]
    assert (test.suggestion, test.losses) == (found.suggestion, found.losses.tolist())


def test_it_shows_progress_a_sentence_and_a_chart(capsys):
    found = Job().find()
    assert f"step {len(found.rates)} of 200" in capsys.readouterr().err
    assert float(repr(found).split()[-1].rstrip(".")) == found.suggestion
    chart = ElementTree.fromstring(found._repr_svg_())
    assert repr(found).split()[-1].rstrip(".") in list(chart.itertext())
    assert "nan" not in found._repr_html_()


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"steps": 5}, ValueError, "steps must be 20 or more"),
        ({"start": 1.0, "end": 0.1}, ValueError, "must rise"),
        ({"batch_size": 8}, TypeError, "takes no batch_size"),
        ({"loss": None}, TypeError, "a function from a batch"),
        ({"loss": lambda batch: 1.0}, TypeError, "scalar tensor"),
        ({"optimizer": [Line().sgd(), Line().sgd()]}, ValueError, "2 optimizers"),
        ({"optimizer": Line().sgd()}, ValueError, "none of the model's"),
    ],
)
def test_wrong_arguments_are_named(options, error, words):
    with pytest.raises(error, match=words):
        Job().find(**options)


def test_empty_data_and_an_optimizer_with_no_rate_are_refused():
    model = Line()
    with pytest.raises(ValueError, match="no batch"):
        find_learning_rate(model, [], optimizer=model.sgd(), loss=model)
    with pytest.raises(ValueError, match="its own step size"):
        find_learning_rate(model, [0], optimizer=torch.optim.Rprop(model.parameters()), loss=model)
