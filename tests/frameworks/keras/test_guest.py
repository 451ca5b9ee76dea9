"""The callback waits for no device at each step, and leaves the user's objects as they were."""

import copy
import gc
import os
import pickle
import sys
import weakref

import numpy as np
import pytest

from tb_lr_plugin import Recorder, load
from tb_lr_plugin._frameworks.keras import probe, steps
from tests.frameworks.keras.toy import (
    SGD,
    Counting,
    LRCurveCallback,
    assert_rates,
    keras,
    keras3_only,
    once,
    oracle_model,
    train,
)
from tests.support import ROOT

X = np.ones((20, 1), "float32")
#: At how many lines, of about 600, a `fit` is interrupted.
CTRL_C_LINES = int(os.environ.get("TB_LR_SOAK_EXAMPLES", 25))


class OwnStep(keras.Model):
    def train_step(self, *arguments):
        return super().train_step(*arguments)


@pytest.fixture
def waits(monkeypatch):
    """Gets an item for each read from the device: of a single value, or of many readings."""
    seen = []

    def counted(original):
        return lambda *arguments: seen.append(1) or original(*arguments)

    for kind in (probe.Probe, probe.JaxProbe):
        monkeypatch.setattr(kind, "read", counted(kind.read))
    for name, module in list(sys.modules.items()):
        if name.startswith("tb_lr_plugin._frameworks.keras.") and hasattr(module, "rate_of"):
            monkeypatch.setattr(module, "rate_of", counted(module.rate_of))
    monkeypatch.setattr("tb_lr_plugin._frameworks.keras.updates._READ_AFTER_SECONDS", 99)
    return seen


def fit(model, *callbacks, x=X, epochs=1):
    model.fit(x, x, batch_size=1, epochs=epochs, shuffle=False, verbose=0, callbacks=callbacks)


@keras3_only
@pytest.mark.parametrize("singly", [100, 4])
def test_with_loss_scaling_and_a_step_of_the_users_no_step_is_waited_for(
    singly, waits, tmp_path, monkeypatch
):
    monkeypatch.setattr(steps, "_READ_SINGLY", singly)
    x = np.ones((60, 1), "float32")
    x[[0, 30, 31]] = 1e38
    decay = keras.optimizers.schedules.InverseTimeDecay(1.0, 1, 1.0)
    model = oracle_model(keras.optimizers.LossScaleOptimizer(SGD(decay)), kind=OwnStep)
    run = train(model, tmp_path, x=x, epochs=1)
    moved = model.get_layer("ledger").applied()
    assert_rates(run.learning_rates["default"], moved[moved != 0])
    assert len(run.learning_rates["default"]) == 57
    assert len(waits) < 20


def test_a_watched_optimizer_is_not_waited_for_and_its_settings_are_recorded(waits, tmp_path):
    model = oracle_model(SGD(Counting(), clipvalue=2.0))
    with Recorder(tmp_path, monitor=None) as recorder:
        recorder.watch(model.optimizer)
        for step in range(1, 61):
            model.train_on_batch(X[:1], X[:1])
            recorder.step()
            recorder.log_metrics({"loss": float(step)})
    run = load(tmp_path).runs["."]
    assert_rates(run.learning_rates["default"], model.get_layer("ledger").applied())
    assert run.metrics["loss"].steps.tolist() == run.metrics["loss"].values.tolist()
    assert {"optimizer": "SGD", "clipvalue": 2.0}.items() <= run.hparams.items()
    assert len(waits) < 20


@once
def test_a_rate_that_the_step_assigns_late_is_never_shown_wrong(tmp_path, monkeypatch):
    class Dropping(keras.Model):
        def train_step(self, data):
            late = self.optimizer.iterations >= 30
            self.optimizer.learning_rate.assign(keras.ops.where(late, 0.25, 1.0))
            return super().train_step(data)

    monkeypatch.setattr(steps, "_READ_SINGLY", 4)
    monkeypatch.setattr(steps, "_SECONDS_APART", 99)
    model = oracle_model(SGD(1.0), kind=Dropping)
    rates = train(model, tmp_path, x=X, epochs=3).learning_rates["default"]
    assert rates.steps.tolist() == [*range(1, 21), *range(40, 61)]
    assert rates.values.tolist() == model.get_layer("ledger").applied()[rates.steps - 1].tolist()


def test_the_callback_is_copied_in_mid_run_and_the_model_is_freed(tmp_path):
    class Holding(Counting):
        """As a schedule does that is a method of the user's trainer."""

    def duplicate(epoch, logs):
        ours.set_model(None)  # The oracle's loss is a lambda, which no model could be saved with.
        copies.extend([pickle.loads(pickle.dumps(ours)), copy.deepcopy(ours)])

    copies, ours = [], LRCurveCallback(tmp_path, "loss", keep_best=0)
    model = oracle_model(SGD(schedule := Holding()))
    schedule.model = model
    fit(model, ours, keras.callbacks.LambdaCallback(on_epoch_end=duplicate), x=X[:2])
    assert [other.log_dir for other in copies] == [str(tmp_path)] * 2

    reference = weakref.ref(schedule)
    model = schedule = None
    gc.collect()
    assert reference() is None


def wrappers_on(model):
    attributes = [*vars(model).values(), *vars(model.optimizer).values()]
    return [value for value in attributes if type(value).__module__.startswith("tb_lr_plugin")]


@once
def test_ctrl_c_at_any_line_leaves_nothing_of_ours_behind(tmp_path):
    """The lines are those of our adapter and of Keras's `fit`."""
    adapter = str(ROOT / "tb_lr_plugin" / "_frameworks" / "keras")
    model = oracle_model(SGD(0.5))
    data = sys.modules["tensorflow"].data.Dataset.from_tensors((X[:1], X[:1]))

    def interrupted_at(target):
        """Returns the lines that it has passed, each once."""
        passed = {}

        def on_line(frame, event, _):
            place = frame.f_code, frame.f_lineno
            passed[place] = None
            if event == "line" and place == target:
                raise KeyboardInterrupt
            return on_line

        def on_call(frame, *_):
            code = frame.f_code
            watched = code.co_filename.startswith(adapter) or code.co_name == "fit"
            return on_line if watched and code.co_name != "__del__" else None

        callbacks = [LRCurveCallback(tmp_path / str(id(passed)), keep_best=0, verbose=False)]
        sys.settrace(on_call)
        try:
            model.fit(data, epochs=2, validation_data=data, verbose=0, callbacks=callbacks)
        except KeyboardInterrupt:
            interrupts.append(target)
        finally:
            sys.settrace(None)
        assert wrappers_on(model) == [], target
        return list(passed)

    interrupts = []
    interrupted_at(None)  # Tracing the step runs lines that no later `fit` does.
    lines = interrupted_at(None)
    chosen = np.random.default_rng(0).permutation(len(lines))[:CTRL_C_LINES]
    for index in chosen:
        interrupted_at(lines[index])
    assert len(interrupts) > len(chosen) / 2


@once
def test_with_no_arguments_each_model_is_a_run_and_a_second_fit_carries_on(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    original, folders = LRCurveCallback(monitor=None), []
    for rate in (0.5, 0.25):
        model, ours = oracle_model(SGD(rate)), copy.deepcopy(original)  # As KerasTuner does.
        for _ in range(2):
            fit(model, ours, x=X[:2])
        folders.append(ours.log_dir)
    assert len(load("runs").runs) == 2
    found = [load(folder).runs["."].learning_rates["default"] for folder in folders]
    assert [rates.values.tolist() for rates in found] == [[0.5] * 4, [0.25] * 4]
