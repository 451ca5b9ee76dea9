"""The Trainer as it is used on larger jobs: accumulation, searches, adapters and the Hub."""

import copy
import os

import numpy as np
import pytest
import torch
import transformers
from huggingface_hub.utils import filter_repo_objects

from tb_lr_plugin import load
from tb_lr_plugin._frameworks.huggingface import folders
from tb_lr_plugin.huggingface import LRCurveCallback
from tests.frameworks.huggingface import hf
from tests.frameworks.torch.oracle import run_of
from tests.support import run_snippets


class Squares(torch.nn.Module):
    """It notes each batch's loss."""

    def __init__(self):
        super().__init__()
        self.w, self.losses = torch.nn.Parameter(torch.zeros((), dtype=torch.float64)), []

    def forward(self, labels):
        loss = (self.w - labels).square().mean()
        if self.training:
            self.losses.append(loss.item())
        return {"loss": loss}


def squares(folder, callback, model=None, **options):
    """Two epochs of seven batches."""
    data = [{"labels": float(n)} for n in range(14)]
    options = {"num_train_epochs": 2, "learning_rate": 0.1, "save_strategy": "no", **options}
    return hf.trainer_for(folder, model or Squares(), data, data, [callback], **options)


@pytest.mark.parametrize("accumulation", [1, 3])
def test_the_batch_loss_is_the_mean_of_each_updates_batches(tmp_path, accumulation):
    ours = LRCurveCallback(tmp_path, monitor=None)
    options = {"gradient_accumulation_steps": accumulation, "logging_steps": 2}
    trainer = squares(tmp_path / "out", ours, **options)
    trainer.train()
    epochs = np.reshape(trainer.model.losses, (2, 7))
    truth = [e[at : at + accumulation].mean() for e in epochs for at in range(0, 7, accumulation)]
    metrics = run_of(tmp_path).metrics
    assert metrics["batch_loss"].steps.tolist() == list(range(1, len(truth) + 1))
    np.testing.assert_allclose(metrics["batch_loss"].values, truth, rtol=1e-6)
    logged = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    np.testing.assert_allclose(metrics["loss"].values, logged, rtol=1e-6)
    assert "training_step" not in vars(trainer)


def test_known_settings_are_recorded_and_no_others(tmp_path):
    ours = LRCurveCallback(tmp_path, monitor=None, hparams={"seed": "mine", "depth": 2})
    options = {"weight_decay": 0.03, "adam_beta2": 0.95, "hub_token": "dummy-secret"}
    squares(tmp_path / "out", ours, **options).train()
    found = run_of(tmp_path).hparams
    expected = {"batch_size": 2, "weight_decay": 0.03, "beta2": 0.95, "seed": "mine", "depth": 2}
    assert {name: found[name] for name in expected} == expected
    assert 0.1 not in found.values()
    assert not any(b"dummy-secret" in f.read_bytes() for f in tmp_path.rglob("events.*"))


def test_with_no_folder_each_model_gets_one_in_the_output_folder(tmp_path):
    ours, used = LRCurveCallback(monitor=None), []
    for model in (first := Squares(), first, Squares()):
        squares(tmp_path, ours, model).train()
        used.append(os.path.relpath(ours.log_dir, tmp_path / "runs"))
    runs = load(tmp_path / "runs").runs
    assert used[0] == used[1]
    assert {name: len(run.metrics["batch_loss"]) for name, run in runs.items()} == {
        used[0]: 28,
        used[2]: 14,
    }


@pytest.mark.parametrize("given", [True, False])
def test_each_trial_of_a_search_is_a_run_with_its_checkpoints(tmp_path, given):
    pytest.importorskip("optuna")
    folder = tmp_path / ("runs" if given else "out/runs")
    rates, data = [0.1, 0.5], [{"labels": 3.0}] * 4
    options = {"eval_strategy": "epoch", "save_strategy": "epoch", "num_train_epochs": 2}
    trainer = transformers.Trainer(
        model_init=lambda: Squares(),
        args=transformers.TrainingArguments(str(tmp_path / "out"), **hf.QUIET, **options),
        train_dataset=data,
        eval_dataset=data,
        callbacks=[LRCurveCallback(folder if given else None)],
    )

    def space(trial):
        rate = rates[trial.number]
        return {"learning_rate": trial.suggest_float("learning_rate", rate, rate)}

    trainer.hyperparameter_search(space, n_trials=2, backend="optuna")
    runs, names = load(folder).runs, ["run-0", "run-1"]
    assert list(runs) == names or not given
    by_rate = sorted(runs.values(), key=lambda run: run.learning_rates["default"].values.max())
    for name, run, rate in zip(names, by_rate, rates, strict=True):
        assert run.learning_rates["default"].values.max() == pytest.approx(rate)
        assert "learning_rate" not in run.hparams
        saved = [str(tmp_path / "out" / name / f"checkpoint-{step}") for step in (1, 2)]
        assert [(c.path, c.status) for c in run.checkpoints] == [(p, "present") for p in saved]


def test_another_metric_for_best_model_gets_one_warning(tmp_path):
    trainer = hf.oracle(
        tmp_path / "out", [LRCurveCallback(tmp_path)], metric_for_best_model="runtime"
    )
    with pytest.warns(UserWarning, match="monitor='eval_runtime', mode='max'") as caught:
        trainer.train()
    assert sum("tb_lr_plugin" in str(w.message) for w in caught) == 1


def uploaded(folder):
    files = [file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file()]
    return list(filter_repo_objects(files, ignore_patterns=["_*", "checkpoint-*"]))


@pytest.mark.parametrize("log_dir", [".", "runs/a"])
def test_push_to_hub_would_upload_no_kept_copy(tmp_path, log_dir):
    out = tmp_path / "out"
    hf.oracle(out, [LRCurveCallback(out / log_dir)]).train()
    assert all("tfevents" in file for file in uploaded(out))
    out.rename(tmp_path / "moved")
    best = load(tmp_path / "moved").best()
    assert best.checkpoint.status == "present"
    assert os.path.isfile(f"{best.checkpoint.path}/optimizer.pt")


def test_a_copy_in_the_usual_folder_is_found_and_replaced(tmp_path, monkeypatch):
    def train(epochs, resumed=None):
        options = {"model": hf.Oracle(best=12), "num_train_epochs": epochs, "warmup_steps": 0}
        hf.oracle(tmp_path, [LRCurveCallback(tmp_path)], **options).train(resumed)
        return run_of(tmp_path).best().checkpoint

    with monkeypatch.context() as released:
        released.setattr(folders, "hidden_from_the_hub", lambda settings, *_: settings)
        old = train(1).path
    assert old.startswith(str(tmp_path / "lr_curve" / "best"))
    new = train(3, old)
    assert (new.step, new.status) == (12, "present")
    assert all("tfevents" in file for file in uploaded(tmp_path))


def test_a_plain_model_with_tied_weights_is_kept(tmp_path):
    model = Squares()
    model.twin = model.w
    trainer = squares(tmp_path / "out", LRCurveCallback(tmp_path), model, eval_strategy="epoch")
    trainer.train()
    scope = {"model": copy.deepcopy(model)}
    scope["model"].w.data.zero_()
    exec(run_of(tmp_path).best().checkpoint.snippet(), scope)
    assert scope["model"].twin.item() == model.w.item() != 0


def test_named_adapters_restore_resume_and_average(tmp_path):
    pytest.importorskip("peft")
    cases, truth = {}, {}
    for names in (["mine"], ["default", "mine"]):
        folder, options = tmp_path / str(len(names)), {"eval_strategy": "epoch"}
        ours = LRCurveCallback(folder, keep_best=9)
        trainer = hf.bert_trainer(folder / "out", hf.adapted(names), [ours], **options)
        trainer.train()
        saved, seen = run_of(folder).checkpoints[1], trainer.witness
        model = "from tests.frameworks.huggingface import hf\nmodel = hf.bert('stock')\n"
        again = f"{model}trainer = hf.bert_trainer('again', hf.adapted({names}, 1), **{options})"
        weights = "result = hf.flat(hf.loop.weights(trainer.model))"
        cases[f"{names} restore"] = model, saved.snippet(), "result = hf.eval_loss(model)"
        cases[f"{names} resume"] = again, saved.snippet("resume"), weights
        cases[f"{names} average"] = again, saved.snippet("average"), weights
        truth[f"{names} restore"] = seen.losses[8]
        truth[f"{names} resume"] = hf.flat(seen.weights[20])
        truth[f"{names} average"] = np.mean(
            [hf.flat(seen.weights[step]) for step in (4, 8, 12)], axis=0
        )
    for name, result in run_snippets(cases, cwd=tmp_path).items():
        np.testing.assert_allclose(result, truth[name], atol=1e-6, err_msg=name)
