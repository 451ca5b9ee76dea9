"""The folders of `torch.distributed.checkpoint` and of Accelerate, in one process."""

import threading

import accelerate
import pytest
import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_state_dict

from tb_lr_plugin import Recorder
from tb_lr_plugin._checkpoints.formats.subject import SnippetError
from tb_lr_plugin._record import saves
from tests.frameworks.torch.oracle import run_of
from tests.frameworks.torch.sharded import job


def training(seed=0):
    model = job.network(seed)
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    return model, optimizer, torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.95)


def record(folder, save, parts=None, **options):
    """One epoch, saved by `save(parts, path)`. Returns its parts and its checkpoint."""
    parts = parts or training()
    with Recorder(folder) as recorder:
        recorder.watch(*parts[1:])
        job.train_epoch(*parts)
        recorder.log_metrics({"val_loss": job.val_loss(parts[0])}, epoch=1)
        save(parts, folder / "checkpoint-1")
        recorder.log_checkpoint(folder / "checkpoint-1", **options)
    return parts, run_of(folder).checkpoints[0]


def weights_only(parts, path):
    dcp.save(parts[0].state_dict(), checkpoint_id=path)


@pytest.mark.parametrize("part", [".metadata", "__0_0.distcp", "half of __0_0.distcp"])
def test_a_save_that_lacks_a_part_is_unchecked(tmp_path, part):
    name = part.split()[-1]

    def save(parts, path):
        weights_only(parts, path)
        data = (path / name).read_bytes()
        (path / name).unlink()
        if "half" in part:
            (path / name).write_bytes(data[: len(data) // 2])

    with pytest.warns(UserWarning, match=f"cannot see all of .*{name}"):
        _, saved = record(tmp_path, save)
    assert saved.status == "unchecked"


def test_a_bare_state_dict_restores_and_does_not_resume(tmp_path):
    (model, *_), saved = record(tmp_path, weights_only)
    exec(saved.snippet(), scope := {"model": job.network(1)})
    assert job.weights(scope["model"]) == job.weights(model)
    with pytest.raises(SnippetError, match="lacks the optimizer's state"):
        saved.snippet("resume")


def test_a_flat_optimizer_resumes_and_an_average_is_named(tmp_path):
    def save(parts, path):
        options = StateDictOptions(flatten_optimizer_state_dict=True)
        weights, moments = get_state_dict(*parts[:2], options=options)
        state = {"ema": job.network(2).state_dict(), "net": weights, "opt": moments, "seen": 3}
        dcp.save(state, checkpoint_id=path)

    parts, saved = record(tmp_path, save, validated="ema")
    assert "from `ema`" in saved.snippet()
    again = training(1)
    scope = dict(zip(("net", "optimizer", "scheduler"), again, strict=True), ema=job.network(1))
    exec(code := saved.snippet("resume"), scope)
    assert 'not loaded here: "seen"' in code
    job.train_epoch(*parts)
    job.train_epoch(*again)
    assert job.weights(again[0]) == job.weights(parts[0])
    assert job.weights(scope["ema"]) == job.weights(job.network(2))


@pytest.mark.parametrize("rewritten", [False, True])
def test_links_hold_a_save_only_until_it_is_copied(tmp_path, monkeypatch, rewritten):
    go_on, hashed = threading.Event(), saves._hash
    monkeypatch.setattr(saves, "_hash", lambda save: go_on.wait(60) and hashed(save))
    parts, shard = training(), tmp_path / "7" / "__0_0.distcp"
    recorder = Recorder(tmp_path)
    recorder.log_metrics({"val_loss": 1.0}, epoch=1)
    weights_only(parts, shard.parent)
    recorder.log_checkpoint(shard.parent)
    (kept,) = (tmp_path / "lr_curve").rglob("*.distcp")
    is_linked, data = kept.samefile(shard), shard.read_bytes()
    if rewritten:
        shard.write_bytes(bytes(len(data)))
        with pytest.warns(UserWarning, match="was not kept"):
            go_on.set()
            recorder.close()
        assert not kept.exists()
    else:
        go_on.set()
        recorder.close()
        shard.write_bytes(bytes(len(data)))
        assert kept.read_bytes() == data
    assert is_linked


@pytest.mark.parametrize("safe", [True, False])
def test_accelerates_state_restores_and_resumes(tmp_path, safe):
    def prepared(seed):
        accelerator, parts = accelerate.Accelerator(cpu=True), training(seed)
        return accelerator, accelerator.prepare(*parts)

    accelerator, parts = prepared(0)
    _, saved = record(tmp_path, lambda _, path: accelerator.save_state(path, safe), parts)
    exec(saved.snippet(), scope := {"model": job.network(1)})
    assert job.weights(scope["model"]) == job.weights(parts[0])
    accelerator, again = prepared(1)
    exec(code := saved.snippet("resume"), {"accelerator": accelerator})
    assert "Not restored" not in code
    job.train_epoch(*parts)
    job.train_epoch(*again)
    assert job.weights(again[0]) == job.weights(parts[0])
