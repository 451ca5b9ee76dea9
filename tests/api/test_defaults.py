"""A Recorder with no arguments, the end of a training, and several trainings in one process."""

import copy
import os
import re
import signal
import subprocess
import sys
import types
from pathlib import Path

import numpy as np
import pytest

from tb_lr_plugin import LRCurveWarning, Recorder, _frameworks, load
from tb_lr_plugin._frameworks.loop import Watcher
from tb_lr_plugin._frameworks.options import Options
from tb_lr_plugin._record.settings import FIRST_SCORE
from tests.logs import only_run
from tests.support import ROOT

pytestmark = pytest.mark.usefixtures("here")


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Optimizer:
    """All that the Recorder asks of an optimizer here: which weights it trains."""

    def __init__(self, weights):
        self.weights = weights


class OptimizerWatcher(Watcher):
    def weights(self):
        return self.watched.weights


@pytest.fixture
def optimizers(monkeypatch):
    monkeypatch.setattr(_frameworks, "watch", OptimizerWatcher)


def model(width=2):
    return [np.zeros((width, 3)), np.zeros(width)]


def train(recorder, losses, first_epoch=1, saves=False):
    for epoch, loss in enumerate(losses, first_epoch):
        for _ in range(10):
            recorder.step(0.1)
        recorder.log_metrics({"val_loss": loss}, epoch=epoch)
        if saves:
            recorder.save_if_best(lambda path, e=epoch: Path(path).write_text(f"epoch {e}"))


def outcomes(folder):
    return [segment.outcome for segment in only_run(folder)._data.segments]


# Folders


def test_each_recorder_gets_a_dated_folder_of_its_own():
    folders = []
    for loss in (0.5, 0.25):
        with Recorder() as recorder:
            train(recorder, [loss])
        folders.append(recorder.log_dir)
    assert sorted(os.listdir("runs")) == sorted(Path(folder).name for folder in folders)
    assert all(re.fullmatch(r"\d{4}-\d\d-\d\d_[\d-]{8}_\w+", name) for name in os.listdir("runs"))
    assert [only_run(folder).best().value for folder in folders] == [0.5, 0.25]


def test_a_folder_that_was_read_before_training_is_the_one_that_is_used():
    recorder = Recorder()
    promised = recorder.log_dir
    assert not os.path.exists("runs")
    train(recorder, [0.5])
    recorder.close()
    assert (recorder.log_dir, only_run(promised).best().value) == (promised, 0.5)


def options(log_dir=None, monitor="val_loss"):
    return Options(log_dir, monitor, "auto", 1, None, True)


def test_a_model_carries_on_in_its_folder_and_another_gets_a_new_one_also_through_copies():
    original, models = options(), [Optimizer([]) for _ in range(2)]
    promised = original.log_dir
    folders = [copy.deepcopy(original).for_training(each).log_dir for each in models]
    assert folders[0] == promised != folders[1]
    assert [options().for_training(each).log_dir for each in models] == folders
    assert options(monitor="val_accuracy").for_training(models[0]).log_dir not in folders


def test_a_trainers_folder_is_used_once_and_a_given_one_always(tmp_path):
    first, second = Optimizer([]), Optimizer([])
    own = (tmp_path.resolve() / "version_0").as_posix()
    assert options().for_training(first, own="version_0").log_dir == own
    other = options().for_training(second, own="version_0", under="out").log_dir
    assert Path(other).parent == tmp_path.resolve() / "out"
    assert Path(options("mine").for_training(first, own="version_1").log_dir).name == "mine"


# Ends


UNCLOSED = "import tb_lr_plugin; recorder = tb_lr_plugin.Recorder('run'); recorder.step(0.1); "
BY_CTRL_C = -signal.SIGINT if os.name == "posix" else 0xC000013A


@pytest.mark.parametrize(
    ("ending", "outcome", "status"),
    [
        ("", "finished", 0),
        ("del recorder", "finished", 0),
        ("1 / 0", "interrupted", 1),
        ("raise KeyboardInterrupt", "interrupted", BY_CTRL_C),
    ],
)
def test_a_script_that_is_never_closed_ends_as_its_process_does(ending, outcome, status):
    done = subprocess.run(
        [sys.executable, "-c", UNCLOSED + ending],
        env={**os.environ, "PYTHONPATH": str(ROOT)},
        stdin=subprocess.DEVNULL,
        capture_output=True,
    )
    assert (outcomes("run"), done.returncode) == ([outcome], status)
    assert b"Recorded 1 step in run, with no finite val_loss." in done.stderr


@pytest.mark.usefixtures("optimizers")
@pytest.mark.parametrize("log_dir", ["runs/a", None])
def test_running_a_cell_again_ends_the_earlier_recorder_and_carries_on(log_dir):
    optimizer, recorders = Optimizer(model()), []
    for cell in (1, 2):
        recorders.append(Recorder(log_dir))
        recorders[-1].watch([optimizer])
        train(recorders[-1], [1 / cell], first_epoch=cell)
    assert recorders[0]._loop.closed
    recorders[1].close()
    assert only_run("runs").metrics["val_loss"].steps.tolist() == [10, 20]


def test_the_closing_lines_name_the_best_its_file_and_the_command(capsys):
    with Recorder("runs/my run") as recorder:
        train(recorder, [0.9, 0.5, 0.7], saves=True)
    recorder.close()
    printed = capsys.readouterr()
    first, second = printed.err.splitlines()
    said, _, path = first.partition(" Checkpoint: ")
    assert (printed.out, said) == ("", "tb_lr_plugin: Best: epoch 2 (val_loss 0.5).")
    assert Path(path).read_text() == "epoch 2"
    assert "no problem" in second
    assert second.endswith("`tensorboard --logdir runs`.")


def test_the_closing_lines_count_the_problems_and_say_why_the_best_is_lost(capsys):
    with Recorder("run") as recorder:
        train(recorder, [0.9], saves=True)
        train(recorder, [0.5, 0.7], first_epoch=2)
    first, second = capsys.readouterr().err.splitlines()
    assert "epoch 2 (val_loss 0.5). It cannot be restored: " in first
    assert Path(first.rpartition(": ")[2]).read_text() == "epoch 1"
    assert "1 problem: run `tb-lr check run`" in second


def test_there_are_no_closing_lines_if_unwanted_or_if_nothing_was_recorded(capsys):
    with Recorder("quiet", verbose=False) as recorder:
        train(recorder, [0.5])
    Recorder("quiet").close()
    assert capsys.readouterr().err == ""


# Another training


def test_a_second_training_in_a_folder_is_warned_of_and_a_resume_is_not():
    for first_epoch in (1, 3):
        with Recorder("run") as recorder:
            train(recorder, [0.9, 0.8], first_epoch)
    with pytest.warns(LRCurveWarning, match="give each its own"), Recorder("run") as recorder:
        train(recorder, [0.7])
    assert only_run("run").metrics["val_loss"].steps.tolist() == [10]


@pytest.mark.usefixtures("optimizers")
@pytest.mark.parametrize("widths", [(2, 2, 2), (2, 3, 4)])
@pytest.mark.parametrize("log_dir", ["runs/a", None])
def test_folds_that_share_a_recorder_are_never_one_curve(widths, log_dir, recwarn):
    models = [model(width) for width in widths]
    with Recorder(log_dir) as recorder:
        for fold, weights in enumerate(models):
            recorder.watch(Optimizer(weights))
            train(recorder, [3 - fold / 10, 2 - fold / 10])
    logs = load("runs")
    assert len(logs.runs) == (1 if log_dir else 3)
    assert (logs.best().value, logs.best().step) == (1.8, 20)
    assert {tuple(run.metrics["val_loss"].steps) for run in logs.runs.values()} == {(10, 20)}
    assert any("keep trainings apart" in str(w.message) for w in recwarn) == bool(log_dir)


@pytest.mark.usefixtures("optimizers")
def test_a_second_phase_and_a_second_network_are_the_same_training():
    weights, critic = model(), model(5)
    with Recorder() as recorder:
        recorder.watch(Optimizer(weights[1:]))
        train(recorder, [0.9, 0.8])
        recorder.watch(Optimizer(weights))
        train(recorder, [0.7, 0.6])
        recorder.watch(Optimizer(critic))
        train(recorder, [0.5], first_epoch=3)
    assert only_run("runs").metrics["val_loss"].steps.tolist() == [10, 20, 30, 40, 50]


def test_epochs_that_start_again_with_no_optimizer_to_tell_why_are_warned_of():
    with Recorder() as recorder:
        train(recorder, [0.9, 0.8])
        with pytest.warns(LRCurveWarning, match="such as the next fold"):
            train(recorder, [0.9])


# Arguments


def test_nested_settings_get_dotted_names():
    given = {"model": types.MappingProxyType({"sizes": (8, 4), "head": {"p": 0.1}}), "seed": 1}
    with Recorder("run", hparams=given) as recorder:
        recorder.step(0.1)
    assert only_run("run").hparams == {"model.sizes": "[8, 4]", "model.head.p": 0.1, "seed": 1}


def test_settings_that_collide_or_contain_themselves_are_refused():
    with pytest.raises(ValueError, match=r"two entries named 'a\.b'"):
        Recorder(hparams={"a.b": 1, "a": {"b": 2}})
    endless = {}
    endless["again"] = endless
    with pytest.raises(ValueError, match="nested more than"):
        Recorder(hparams=endless)


def test_an_awaited_monitor_is_the_first_score_and_keeps_a_save_that_came_before_it():
    with Recorder("run", monitor=FIRST_SCORE) as recorder:
        for epoch, accuracy in enumerate([0.5, 0.9, 0.7], 1):
            recorder.step(0.1)
            recorder.log_metrics({"loss": 1 / epoch})
            Path("last.bin").write_text(f"epoch {epoch}")
            recorder.log_checkpoint("last.bin")
            recorder.log_metrics({"val_runtime": 3.0, "val_acc": accuracy}, epoch=epoch)
    run = only_run("run")
    assert (run._data.monitor, run._data.mode) == ("val_acc", "max")
    assert Path(run.best().checkpoint.path).read_text() == "epoch 2"
