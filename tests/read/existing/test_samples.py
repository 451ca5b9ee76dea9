"""Logs that other people wrote, in the folder that TB_LR_SAMPLE_LOGS names."""

import json
import os
import shutil
from pathlib import Path

import pytest

from tb_lr_plugin import load
from tb_lr_plugin._analysis import names
from tests.read.logs import touch

if not os.environ.get("TB_LR_SAMPLE_LOGS"):
    pytest.skip("TB_LR_SAMPLE_LOGS is not set", allow_module_level=True)

SAMPLES = Path(os.environ["TB_LR_SAMPLE_LOGS"]).resolve()
PUBLIC = json.loads((SAMPLES / "public" / "expected.json").read_text())
MORE = json.loads((SAMPLES / "more" / "expected.json").read_text())


@pytest.mark.parametrize("folder", sorted((SAMPLES / "stock").iterdir()), ids=lambda f: f.name)
def test_a_frameworks_own_log_gives_its_training_history(folder):
    expected = json.loads((folder / "expected.json").read_text())
    (run,) = load(folder).runs.values()
    best, history = run.best(), expected["validation_history"]
    assert list(run.learning_rates) == expected["lr_tags"]
    assert run.metrics[best.metric].values.tolist() == pytest.approx(history)
    assert run.metrics[best.metric].steps.tolist() == [
        expected["steps_per_epoch"] * epoch for epoch in range(1, len(history) + 1)
    ]
    assert best.value == pytest.approx(expected["best_value"])
    assert (best.epoch - 1, best.step) == (
        expected["best_epoch_index"],
        expected["best_optimizer_steps"],
    )
    assert best.checkpoint.path == str(folder / expected["best_checkpoint"])
    assert best.checkpoint.status == "inferred"
    assert best.checkpoint.path in best.checkpoint.snippet("restore")

    applied = expected["applied_lr"]
    groups = applied if isinstance(applied[0], list) else [applied]
    for series, truth in zip(run.learning_rates.values(), groups, strict=True):
        if len(series) == len(truth):
            assert series.steps.tolist() == list(range(1, len(truth) + 1))
            assert series.values.tolist() == pytest.approx(truth)


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_log_gives_its_expected_best(name):
    expected, runs = PUBLIC[name], load(SAMPLES / "public" / name).runs
    for run in runs.values():
        assert list(run.learning_rates) == expected["lr_tags"]
    wanted = {
        os.path.normpath(f.removesuffix("validation")): b for f, b in expected["best"].items()
    }
    found = {folder: best for folder, run in runs.items() if (best := run.best())}
    assert runs
    assert found.keys() == wanted.keys()

    # The metric's axis is described last, or just after the rate's.
    axis = expected["step_axis"].lower()
    axis = axis.split(". ")[1] if axis.startswith("lr:") else axis.split(". ")[0]
    from_0 = "0-based" in axis or ("1-based" not in axis and "0-based" in expected["step_axis"])
    for folder, best in found.items():
        assert (best.value, best.mode) == (wanted[folder]["value"], expected["mode"])
        assert names.parse(best.metric).quantity == names.parse(expected["validation_tag"]).quantity
        assert (best.epoch if "epoch" in axis else best.step) == wanted[folder]["step"] + from_0


@pytest.mark.parametrize("name", MORE)
def test_a_further_public_log_gives_its_expected_best(name):
    expected = MORE[name]
    (run,) = load(SAMPLES / "more" / name).runs.values()
    assert list(run.learning_rates) == expected["lr_tags"]
    if name == "handwritten_imagenet":  # Its accuracy is in a group called "losses".
        with pytest.raises(ValueError, match="losses/test_1"):
            run.best()
        best = run.best(mode="max")
    else:
        best = run.best()
    if expected["best"] is None:
        assert best is None
        return
    assert (best.metric, best.mode) == (expected["validation_tag"], expected["mode"])
    from_0 = expected["writer"].startswith(("YOLOv5", "Lightning"))
    assert (best.step - from_0, best.value) == (expected["best"]["step"], expected["best"]["value"])


@pytest.mark.parametrize("name", [name for name in MORE if "checkpoints_beside" in MORE[name]])
def test_the_best_file_beside_a_public_log_is_matched(name, tmp_path):
    shutil.copytree(SAMPLES / "more" / name, tmp_path, dirs_exist_ok=True)
    touch(tmp_path, *MORE[name]["checkpoints_beside"])
    assert load(tmp_path).best().checkpoint.path == str(tmp_path / "weights/best.pt")


def test_a_public_training_with_a_table_and_event_files_shows_once(tmp_path):
    for name in ("yolov5_csv", "yolov5_resumed"):
        shutil.copytree(SAMPLES / "more" / name, tmp_path, dirs_exist_ok=True)
    assert list(load(tmp_path).runs) == ["."]
