"""Logs with a file for each metric. tests/trackers holds these files to the real writers' shape."""

import pytest

from tb_lr_plugin import load
from tests.read.logs import LOSSES, by_epoch, only_run, opened
from tests.read.tables.writing import write

MEASURED = [loss + 1 / 7 for loss in LOSSES]


def mlflow_run(store, number, name, metrics, steps=range(5), stage="active", more=""):
    run = store / "mlruns" / "17" / f"{number:x}".ljust(32, "a")
    write(run.parent / "meta.yaml", "experiment_id: '17'\nname: digits\n")
    write(run / "meta.yaml", f"lifecycle_stage: {stage}\nrun_id: {run.name}\nrun_name: {name}\n")
    for metric, values in metrics.items():
        rows = enumerate(zip(values, steps, strict=True))
        lines = [
            f"{1700000000000 + 9000 * at} {value} {step}{more}\n" for at, (value, step) in rows
        ]
        write(run / "metrics" / metric, "".join(lines))
    return run


def download(path, values):
    rows = [f"{1700000000.5 + step},{step},{value}\r\n" for step, value in enumerate(values)]
    return write(path, "Wall time,Step,Value\r\n" + "".join(rows))


def test_mlflows_names_and_parameters_become_names_and_settings(tmp_path):
    run = mlflow_run(
        tmp_path, 1, "small", {"val/loss": LOSSES, "lr": [0.5] * 5, "system/cpu": LOSSES}
    )
    for name, text in {"lr": "1e-3", "net/depth": "3", "optimizer": "adam", "warm": "True"}.items():
        write(run / "params" / name, text)
    found = only_run(tmp_path)
    assert (found.name, found.metric_names) == ("mlruns/digits/small", ("val/loss",))
    assert found.hparams == {"lr": 0.001, "net/depth": 3, "optimizer": "adam", "warm": True}
    assert (list(found.rates), found.segments[0].scales["time"].x[-1]) == (["lr"], 36)
    assert (only_run(run.parent).name, only_run(run).name) == ("small", ".")


@pytest.mark.parametrize("name", ["1e-3", "0.10", "007", "0", "none"])
@pytest.mark.parametrize("tagged", [False, True])
def test_an_mlflow_name_that_looks_like_a_value_is_shown_as_written(tmp_path, name, tagged):
    run = mlflow_run(tmp_path, 1, "null" if tagged else f"'{name}'", {"val_loss": LOSSES})
    write(run.parent / "meta.yaml", f"name: '{name}'\n")
    if tagged:
        write(run / "tags" / "mlflow.runName", name)
    assert only_run(tmp_path).name == f"mlruns/{name}/{name}"


def test_an_mlflow_run_with_no_name_goes_by_its_id(tmp_path):
    run = mlflow_run(tmp_path, 1, "null", {"val_loss": LOSSES})
    assert only_run(tmp_path).name == f"mlruns/digits/{run.name}"


@pytest.mark.parametrize("how", [{}, {"steps": [0] * 5}, {"more": " digits 5f3a"}])
def test_mlflow_gives_the_best_epoch_with_or_without_steps(tmp_path, how):
    mlflow_run(tmp_path, 1, "small", {"val_loss": LOSSES}, **how)
    assert (load(tmp_path).best().value, load(tmp_path).best().epoch) == (0.125, 3)


def test_mlflows_namesakes_are_told_apart_and_its_deleted_runs_and_models_are_left_out(tmp_path):
    for number, stage in enumerate(("active", "active", "deleted"), 1):
        run = mlflow_run(tmp_path, number, "small", {"val_loss": MEASURED}, stage=stage)
    model = run.parent / "models" / f"m-{run.name}"
    write(model / "meta.yaml", "name: model\n")
    write(model / "metrics" / "val_loss", f"1700000000000 0.5 0 {run.name}\n")
    assert list(opened(tmp_path / "mlruns").runs()) == [f"digits/small ({n}aaaaaaa)" for n in "12"]


def test_a_live_mlflow_run_is_followed_and_another_stays_the_same_object(tmp_path):
    live = mlflow_run(tmp_path, 1, "live", {"val_loss": LOSSES})
    mlflow_run(tmp_path, 2, "done", {"val_loss": LOSSES})
    directory = opened(live.parent)
    done = directory.runs()["done"]
    write(live / "metrics" / "val_loss", "1700000099000 0.0625 5\n1700000099", "a")
    directory.refresh()
    assert directory.runs()["live"].metric("val_loss").values.tolist() == [*LOSSES, 0.0625]
    assert (directory.runs()["done"], directory.problems) == (done, [])


def test_a_training_in_mlflow_and_in_event_files_shows_once_with_mlflows_settings(tmp_path):
    write(mlflow_run(tmp_path, 1, "small", {"val_loss": MEASURED}) / "params" / "depth", "3")
    by_epoch(tmp_path / "events", MEASURED)
    assert (only_run(tmp_path).name, only_run(tmp_path).hparams) == ("events", {"depth": 3})


@pytest.mark.parametrize("timed", [False, True])
def test_dvclives_folders_say_which_metric_is_of_validation(tmp_path, timed):
    series = {"train/loss": [0.01] * 5, "eval/loss": LOSSES, "test_loss": [0.02]}
    for name, values in series.items():
        lines = [("timestamp", "step", name.rpartition("/")[2])]
        lines += [(1700000000000 + step, step, value) for step, value in enumerate(values)]
        text = "".join("\t".join(map(str, line[not timed :])) + "\r\n" for line in lines)
        write(tmp_path / "dvclive" / "plots" / "metrics" / f"{name}.tsv", text)
    write(tmp_path / "dvclive" / "metrics.json", '{\n"step": 4,\n"eval": {"loss": 0.375}\n}')
    write(tmp_path / "dvclive" / "params.yaml", "lr: 0.01\n")
    run, best = only_run(tmp_path), load(tmp_path).best()
    assert (run.name, run.hparams, opened(tmp_path).passed_over) == ("dvclive", {"lr": 0.01}, [])
    assert (best.metric, best.value, best.epoch) == ("eval/loss", 0.125, 3)


def test_tensorboards_downloads_are_gathered_by_the_run_in_their_names(tmp_path):
    for run, values in (("fit_a", LOSSES), ("fit_b", MEASURED)):
        download(tmp_path / f"run-{run}_train-tag-epoch_loss.csv", [0.01] * 5)
        download(tmp_path / f"run-{run}_train-tag-epoch_learning_rate.csv", [0.5] * 5)
        download(tmp_path / f"run-{run}_validation-tag-epoch_loss.csv", values)
    found = {
        name: (run.best().metric, run.best().value, run.best().epoch, len(run.learning_rates))
        for name, run in load(tmp_path).runs.items()
    }
    assert found == {"fit_a": ("val_loss", 0.125, 3, 1), "fit_b": ("val_loss", MEASURED[2], 3, 1)}


def test_downloads_may_be_named_after_their_metric_and_a_sampled_one_says_so(tmp_path):
    download(tmp_path / "train_loss.csv", [0.5] * 1000)
    download(tmp_path / "val_loss.csv", [0.25] * 1000)
    run = only_run(tmp_path)
    assert (run.name, run.monitor) == (".", "val_loss")
    assert "the true best may be missing" in " ".join(run.notes)
