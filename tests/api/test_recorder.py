import math
import pathlib
import shutil

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tb_lr_plugin import Recorder, load, resolve_learning_rates
from tests.logs import event_files, only_run, record


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"monitor": "val_quality"}, ValueError, "Pass mode='min' or mode='max'"),
        ({"mode": "minimum"}, ValueError, "mode must be"),
        ({"keep_best": -1}, ValueError, "0 or more"),
        ({"keep_best": 1.5}, TypeError, "whole number"),
        ({"keep_best": True}, TypeError, "whole number"),
        ({"monitor": ""}, TypeError, "metric's name"),
        ({"hparams": [1]}, TypeError, "must be a dict"),
        ({"hparams": {"a": {"b": object()}}}, TypeError, "a.b.. holds a object"),
        ({"hparams": {1: 1}}, TypeError, "must be strings"),
        ({"log_dir": 1}, TypeError, "must be a path"),
        ({"log_dir": ""}, ValueError, "is empty"),
        ({"log_dir": __file__ + "/run"}, NotADirectoryError, "is a file"),
    ],
)
def test_wrong_arguments_fail_at_construction(arguments, error, message, tmp_path):
    with pytest.raises(error, match=message):
        Recorder(**{"log_dir": tmp_path, **arguments})


def test_settings_come_back_as_they_were_given(tmp_path):
    given = {"batch_size": np.int64(32), "decay": 0.1, "data": pathlib.Path("a"), "aug": True}
    record(tmp_path, [1.0], hparams={"forgotten": 1})
    record(tmp_path, [1.0], hparams=given)
    record(tmp_path, [1.0], first_epoch=2, hparams={"decay": None})
    expected = {"batch_size": 32, "decay": None, "data": "a", "aug": True}
    assert repr(only_run(tmp_path).hparams) == repr(expected)


def test_what_is_no_optimizer_is_refused(tmp_path):
    with pytest.raises(TypeError, match="Cannot watch a str"):
        Recorder(tmp_path).watch("adam")
    with pytest.raises(TypeError, match="Expected an optimizer"):
        resolve_learning_rates(0.1)


def test_every_rate_comes_back_bit_for_bit_at_under_nine_bytes_a_step(tmp_path):
    rates = np.random.default_rng(0).random(100_000)
    with Recorder(tmp_path) as recorder:
        for rate in rates.tolist():
            recorder.step(lr=rate)
    series = only_run(tmp_path).learning_rates["default"]
    assert series.values.tobytes() == rates.tobytes()
    assert np.array_equal(series.steps, np.arange(1, 100_001))
    assert event_files(tmp_path)[0].stat().st_size < 9 * len(rates)


def test_a_constant_rate_takes_under_a_byte_a_step(tmp_path):
    with Recorder(tmp_path) as recorder:
        for _ in range(10_000):
            recorder.step(lr=3e-4)
    assert event_files(tmp_path)[0].stat().st_size < 10_000


def test_groups_may_come_and_go(tmp_path):
    with Recorder(tmp_path) as recorder:
        recorder.step(lr={"head": 1e-3})
        recorder.step(lr={"head": np.float32(0.5), "backbone": np.array([1e-5])})
        recorder.step()
        recorder.step(lr={"backbone": 0})
    rates = only_run(tmp_path).learning_rates
    assert {name: (s.steps.tolist(), s.values.tolist()) for name, s in rates.items()} == {
        "head": ([1, 2], [1e-3, 0.5]),
        "backbone": ([2, 4], [1e-5, 0]),
    }


def test_a_tensorboard_without_the_plugin_still_has_scalars(tmp_path):
    record(tmp_path, [0.5, 0.25], rate=lambda epoch: 1 / epoch)
    third_party = EventAccumulator(str(tmp_path / "lr_curve")).Reload()
    assert [(e.step, e.value) for e in third_party.Scalars("val_loss")] == [(10, 0.5), (20, 0.25)]
    assert [(e.step, e.value) for e in third_party.Scalars("learning_rate")] == [
        (1, 1),
        (10, 1),
        (11, 0.5),
        (20, 0.5),
    ]


def test_values_that_are_not_finite_are_kept_and_never_best(tmp_path):
    record(tmp_path, [math.nan, 2.0, -math.inf, 1.0, 1.0, 1e300])
    run = only_run(tmp_path)
    np.testing.assert_array_equal(
        run.metrics["val_loss"].values, [math.nan, 2, -math.inf, 1, 1, 1e300]
    )
    assert run.best().epoch == 4


def test_bad_values_warn_once_and_lose_nothing_else(tmp_path):
    with pytest.warns(UserWarning, match="tb_lr_plugin") as caught, Recorder(tmp_path) as recorder:
        for epoch in (1, 2):
            recorder.step(lr="fast")
            recorder.log_metrics({"val_loss": 1 / epoch, "per_class": [1, 2]}, epoch=epoch)
            recorder.log_checkpoint(tmp_path / "nowhere.keras")
    assert len(caught) == 3
    run = only_run(tmp_path)
    assert run.metrics["val_loss"].steps.tolist() == [1, 2]
    assert run.checkpoints == []


def test_a_warning_of_ours_does_not_raise_under_the_error_filter(tmp_path, capsys):
    import warnings

    with warnings.catch_warnings(), Recorder(tmp_path) as recorder:
        warnings.simplefilter("error")
        recorder.step(lr="fast")
    assert "could not record a step" in capsys.readouterr().err


@pytest.mark.parametrize("steps", [0, 3])
@pytest.mark.parametrize("save_first", [False, True])
def test_metrics_and_saves_are_matched_in_either_order(save_first, steps, tmp_path):
    with Recorder(tmp_path / "run") as recorder:
        for epoch, loss in enumerate([3.0, 1.0, 2.0], 1):
            for _ in range(steps):
                recorder.step(lr=0.1)
            if not save_first:
                recorder.log_metrics({"val_loss": loss}, epoch=epoch)
            (tmp_path / "model.pt").write_text(str(loss))
            recorder.log_checkpoint(tmp_path / "model.pt")
            if save_first:
                recorder.log_metrics({"val_loss": loss}, epoch=epoch)
    run = only_run(tmp_path / "run")
    assert [(c.epoch, c.metrics["val_loss"]) for c in run.checkpoints] == [(1, 3), (2, 1), (3, 2)]
    assert pathlib.Path(run.best().checkpoint.path).read_text() == "1.0"


def test_a_save_after_more_steps_does_not_inherit_the_score(tmp_path):
    with Recorder(tmp_path) as recorder:
        recorder.step(lr=0.1)
        recorder.log_metrics({"val_loss": 1.0}, epoch=1)
        recorder.step(lr=0.1)
        (tmp_path / "model.pt").write_text("later")
        recorder.log_checkpoint(tmp_path / "model.pt")
    run = only_run(tmp_path)
    assert run.best().checkpoint is None
    assert run.best(restorable=True) is None
    assert run.checkpoints[0].metrics == {}


def test_a_change_of_working_directory_does_not_move_the_log(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Recorder("runs/a") as recorder:
        monkeypatch.chdir("/")
        recorder.step(lr=0.1)
    assert list(load(tmp_path / "runs").runs) == ["a"]


@pytest.mark.parametrize("save_first", [False, True])
def test_a_training_loss_by_step_and_by_epoch_does_not_cost_a_save_its_score(save_first, tmp_path):
    (tmp_path / "model.pt").write_text("weights")
    with Recorder(tmp_path / "run") as recorder:
        recorder.step(lr=0.1)
        recorder.log_metrics({"loss": 0.5})
        if save_first:
            recorder.log_checkpoint(tmp_path / "model.pt")
            recorder.log_metrics({"loss": 0.7, "val_loss": 1.0}, epoch=1)
        else:
            recorder.log_metrics({"val_loss": 1.0}, epoch=1)
            recorder.log_metrics({"loss": 0.7}, epoch=1)
            recorder.log_checkpoint(tmp_path / "model.pt")
    (tmp_path / "model.pt").unlink()
    assert only_run(tmp_path / "run").best().checkpoint.status == "present"


def test_a_second_validation_at_one_step_is_of_other_weights(tmp_path):
    (tmp_path / "model.pt").write_text("weights")
    with Recorder(tmp_path / "run") as recorder:
        recorder.step(lr=0.1)
        recorder.log_metrics({"val_loss": 2.0})
        recorder.log_checkpoint(tmp_path / "model.pt")
        recorder.log_metrics({"val_loss": 1.0})
    assert only_run(tmp_path / "run").best().checkpoint is None


def test_a_wrong_checkpoint_path_does_not_silence_a_later_fault_of_the_disk(tmp_path):
    with Recorder(tmp_path / "run") as recorder:
        with pytest.warns(UserWarning, match="there is no checkpoint"):
            recorder.log_checkpoint(tmp_path / "nowhere.pt")
        recorder.log_metrics({"val_loss": 2.0})
        shutil.rmtree(tmp_path / "run")
        with pytest.warns(UserWarning, match="vanished"):
            recorder.log_metrics({"val_loss": 1.0})
