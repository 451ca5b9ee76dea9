"""The two sides of a resume, with a real model that is saved and loaded in part."""

import copy

import pytest
import torch
from torch.optim import lr_scheduler as lr

from tb_lr_plugin import Recorder
from tests.analysis.findings.plain import found

BATCHES = 10
_source = torch.Generator().manual_seed(0)
X = torch.randn(64, 8, generator=_source)
Y = X @ torch.randn(8, 8, generator=_source)


def cosine(optimizer):
    return lr.CosineAnnealingLR(optimizer, 8 * BATCHES)


def attempt(folder, epochs, saved=(), load=(), seed=0, schedule=cosine, target=Y, logs_loss=True):
    """Trains these epochs, after loading the named parts. Returns the state of every part."""
    torch.manual_seed(seed)
    model = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Linear(16, 8))
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    parts = {"model": model, "optimizer": optimizer, "scheduler": schedule(optimizer)}
    for name in load:
        parts[name].load_state_dict(saved[name])
    if "scheduler" in load:
        optimizer.param_groups[0]["lr"] = parts["scheduler"].get_last_lr()[0]
    with Recorder(folder, monitor=None, verbose=False) as recorder:
        recorder.watch(optimizer, parts["scheduler"])
        for epoch in epochs:
            for _ in range(BATCHES):
                optimizer.zero_grad()
                (loss := (model(X) - target).square().mean()).backward()
                optimizer.step()
                parts["scheduler"].step()
                if logs_loss:
                    recorder.log_metrics({"loss": loss})
            recorder.log_metrics({"score": 0.5}, epoch=epoch)
    return copy.deepcopy({name: part.state_dict() for name, part in parts.items()})


def resumed(folder, load, seed=1, target=Y, **both):
    saved = attempt(folder, range(1, 5), **both)
    attempt(folder, range(5, 9), saved, load, seed, target=target, **both)
    return found(folder)


def test_a_whole_resume(tmp_path):
    assert not resumed(tmp_path, ["model", "optimizer", "scheduler"])


@pytest.mark.parametrize(("seed", "words"), [(0, "where the run began"), (1, "nothing in common")])
@pytest.mark.parametrize("logs_loss", [True, False])
def test_everything_but_the_weights(tmp_path, seed, words, logs_loss):
    findings = resumed(tmp_path, ["optimizer", "scheduler"], seed, logs_loss=logs_loss)
    (finding,) = findings.values()
    assert (finding.code, finding.step, finding.problem) == ("weights-not-restored", 41, True)
    assert words in finding.message
    assert ("as high as at the start" in finding.message) == logs_loss


def test_a_new_task_that_sends_the_loss_back_is_not_laid_to_the_weights(tmp_path):
    # Twice the target leaves a trained model as far off as the untrained one was.
    findings = resumed(tmp_path, ["model", "optimizer", "scheduler"], target=2 * Y)
    assert "weights-not-restored" not in findings


def test_everything_but_the_optimizer(tmp_path):
    (finding,) = resumed(tmp_path, ["model", "scheduler"]).values()
    assert (finding.code, finding.step, finding.problem) == ("optimizer-not-restored", 41, True)


def test_the_weights_alone_at_a_constant_rate_are_a_note(tmp_path):
    findings = resumed(tmp_path, ["model"], schedule=lambda o: lr.LambdaLR(o, lambda _: 1.0))
    assert {code: f.problem for code, f in findings.items()} == {"optimizer-not-restored": False}


@pytest.mark.parametrize(("length", "problems"), [(40, {}), (80, {"schedule-restarted": True})])
def test_a_function_may_start_again_only_once_its_decay_is_over(tmp_path, length, problems):
    def schedule(optimizer):
        return lr.LambdaLR(optimizer, lambda t: min((t + 1) / 10, max(1 - 0.8 * t / length, 0.2)))

    findings = resumed(tmp_path, ["model"], schedule=schedule)
    assert {code: finding.problem for code, finding in findings.items()} == problems
