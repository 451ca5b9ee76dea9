"""Several callbacks or Recorders on one model, and what is left of a run after an exception."""

import gc
import threading
import weakref

import numpy as np
import pytest
import torch

from tb_lr_plugin import Recorder
from tests.logs import only_run


def assert_both_kept(root, weights_at, truth):
    """One monitor is the other reversed, so that each has another best."""
    bests = [only_run(root / mode).best() for mode in ("min", "max")]
    assert bests[0].step != bests[1].step
    for best in bests:
        assert best.checkpoint.status == "present"
        assert weights_at(best.checkpoint.path) == truth[best.step]


def assert_freed(train):
    """`train` returns its model after an exception."""
    threads = set(threading.enumerate())
    model = weakref.ref(train())
    for _ in ("the trainer", "what our finaliser let go of"):
        gc.collect()
    assert model() is None
    assert not [t for t in set(threading.enumerate()) - threads if t.name == "tb_lr_plugin"]


class Line(torch.nn.Module):
    def __init__(self, fail_at=None):
        super().__init__()
        self.w, self.fail_at, self.calls = torch.nn.Parameter(torch.zeros(1)), fail_at, 0

    def forward(self, x, labels=None):
        self.calls += self.training
        if self.calls == self.fail_at:
            raise MemoryError
        return {"loss": self.w.sum()}


FALLS = {step: -float(step) for step in range(1, 9)}


def test_recorders_share_an_optimizer_and_a_file(tmp_path):
    model, path = Line(), tmp_path / "last.pt"
    optimizer = torch.optim.SGD(model.parameters(), 1.0)
    with Recorder(tmp_path / "min") as low, Recorder(tmp_path / "max", mode="max") as high:
        low.watch(optimizer)
        high.watch(optimizer)
        for epoch in range(1, 4):
            optimizer.zero_grad()
            model(None)["loss"].backward()
            optimizer.step()
            torch.save(model.state_dict(), path)
            for recorder in (low, high):
                recorder.log_metrics({"val_loss": model.w}, epoch)
                recorder.log_checkpoint(path)
    assert_both_kept(tmp_path, lambda path: torch.load(path)["w"].item(), FALLS)


def test_a_recorder_that_is_dropped_with_its_optimizer_ends(tmp_path):
    def train():
        model = Line()
        optimizer = torch.optim.SGD(model.parameters(), 1.0)
        Recorder(tmp_path).watch(optimizer)
        optimizer.step()
        return model.w

    assert_freed(train)
    assert only_run(tmp_path).learning_rates["default"].values.tolist() == [1.0]


def keras_model():
    import keras

    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, use_bias=False)])
    model.set_weights([np.zeros((1, 1))])
    model.compile(keras.optimizers.SGD(1.0), "mae")
    return model


@pytest.mark.parametrize("saver", [False, True])
def test_keras_callbacks_share_a_model(saver, tmp_path):
    import keras

    from tb_lr_plugin.keras import LRCurveCallback

    model, x = keras_model(), np.ones((1, 1))
    callbacks = [LRCurveCallback(tmp_path / mode, mode=mode) for mode in ("min", "max")]
    callbacks += [keras.callbacks.ModelCheckpoint(tmp_path / "last.keras")] * saver
    model.fit(x, -9 * x, validation_data=(x, -9 * x), epochs=3, verbose=0, callbacks=callbacks)
    assert_both_kept(tmp_path, lambda p: keras.saving.load_model(p).get_weights()[0].item(), FALLS)
    assert {"save", "save_weights", "evaluate"}.isdisjoint(vars(model))
    for mode in ("min", "max"):
        assert only_run(tmp_path / mode).learning_rates["default"].values.tolist() == [1.0] * 3


def test_a_keras_fit_that_fails_between_our_hooks_is_freed(tmp_path):
    from tb_lr_plugin.keras import LRCurveCallback

    def train():
        model, x = keras_model(), np.ones((1, 1))
        model._get_metrics_result_or_logs = lambda logs: 1 / 0
        with pytest.raises(ZeroDivisionError):
            model.fit(x, x, verbose=0, callbacks=[LRCurveCallback(tmp_path)])
        return model

    assert_freed(train)
    assert only_run(tmp_path)._data.segments[0].outcome == "interrupted"


def lightning_fit(root, callbacks, saver=False, fail_at=None):
    import lightning

    class Module(Line, lightning.LightningModule):
        def training_step(self, batch, index):
            return self(batch)["loss"]

        def validation_step(self, batch, index):
            self.log("val_loss", self.w.sum(), batch_size=1)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 1.0)

    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(
        max_epochs=3,
        callbacks=callbacks,
        enable_checkpointing=saver,
        default_root_dir=root,
        **quiet,
    )
    return lambda model: trainer.fit(model, [0], [0]), Module(fail_at)


def huggingface_fit(root, callbacks, saver=False, fail_at=None):
    import transformers

    args = transformers.TrainingArguments(
        str(root / "out"),
        max_steps=3,
        eval_strategy="steps",
        eval_steps=1,
        save_strategy="steps" if saver else "no",
        save_steps=1,
        save_total_limit=1,
        learning_rate=1.0,
        lr_scheduler_type="constant",
        optim="sgd",
        max_grad_norm=0,
        report_to=[],
        disable_tqdm=True,
    )
    data = [{"x": torch.ones(1), "labels": 0}] * 8
    given = {"train_dataset": data, "eval_dataset": data, "callbacks": callbacks}
    return lambda model: transformers.Trainer(model, args, **given).train(), Line(fail_at)


def weight_in(path):
    import safetensors.torch

    if path.endswith(".ckpt"):
        return torch.load(path)["state_dict"]["w"].item()
    return safetensors.torch.load_file(f"{path}/model.safetensors")["w"].item()


def trainer(name):
    module = __import__(f"tb_lr_plugin.{name}", fromlist=["LRCurveCallback"])
    return module.LRCurveCallback, globals()[f"{name}_fit"]


@pytest.mark.parametrize("saver", [False, True])
@pytest.mark.parametrize("name", ["lightning", "huggingface"])
def test_a_trainers_callbacks_share_a_model(name, saver, tmp_path):
    callback, build = trainer(name)
    fit, model = build(tmp_path, [callback(tmp_path / m, mode=m) for m in ("min", "max")], saver)
    fit(model)
    assert_both_kept(tmp_path, weight_in, FALLS)


@pytest.mark.parametrize("name", ["lightning", "huggingface"])
def test_a_failed_trial_is_freed_although_its_callback_lives_on(name, tmp_path):
    callback, build = trainer(name)
    ours = callback(tmp_path / "run")

    def train():
        fit, model = build(tmp_path, [ours], fail_at=3)
        with pytest.raises(MemoryError):
            fit(model)
        vars(ours).pop("log", None), vars(ours).pop("log_dict", None)  # Lightning's own.
        return model

    assert_freed(train)
    assert only_run(tmp_path / "run")._data.segments[0].outcome == "interrupted"
