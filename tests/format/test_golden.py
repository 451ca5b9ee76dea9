"""Logs that released versions wrote. Never write them again: every later release must open them."""

import math
import shutil
from pathlib import Path

import numpy as np
import pytest

from tb_lr_plugin import load
from tests.logs import record, weights


@pytest.fixture
def version_1(tmp_path):
    """A preview, four epochs, then a resume after the second, all saving to one file."""
    return shutil.copytree(Path(__file__).with_name("golden") / "v1", tmp_path / "moved")


def test_version_1_opens_whole(version_1):
    run = load(version_1 / "runs").runs["golden"]
    steps = np.arange(1, 51)
    assert list(run.learning_rates) == ["head", "body"]
    assert run.learning_rates["head"].steps.tolist() == steps.tolist()
    assert run.learning_rates["head"].values.tolist() == (1 / steps).tolist()
    assert run.learning_rates["body"].values.tolist() == [1e-5] * 50
    assert run.metrics["val_loss"].steps.tolist() == [10, 20, 30, 40, 50]
    assert run.metrics["val_loss"].values.tolist() == [0.9, 0.7, 0.6, 0.5, 0.55]

    assert [(c.epoch, c.status) for c in run.checkpoints] == [
        (1, "overwritten"),
        (2, "overwritten"),
        (3, "present"),
        (4, "overwritten"),
        (3, "overwritten"),
        (4, "overwritten"),
        (5, "present"),
    ]
    assert math.isnan(run.checkpoints[3].metrics["val_loss"])
    best = run.best()
    assert (best.value, best.epoch, best.step) == (0.25, 3, 30)
    assert Path(best.checkpoint.path).read_text() == "epoch 3 scored 0.25\n"
    assert "keras.models.load_model" in best.checkpoint.snippet()

    last, group = run._data.segments[-1], run._data.groups["head"]
    assert (last.outcome, last.setup.replicas, last.setup.device) == ("finished", 2, "CPU")
    assert (group.optimizer, group.settings, group.weights) == ("Adam", {"decay_rate": 1.0}, 650)
    assert last.plan["head"].series().values.tolist() == (1 / steps).tolist()


def test_training_carries_on_in_a_folder_of_version_1(version_1):
    folder = version_1 / "runs" / "golden"
    record(folder, [0.3, 0.1], first_epoch=6, save=lambda _: version_1 / "ckpt" / "last.keras")
    assert load(folder).runs["."].metrics["val_loss"].steps.tolist() == list(range(10, 80, 10))
    assert [path.read_text() for path in folder.glob("lr_curve/best/*/*.keras")] == [
        weights(7, 0.1)
    ]


def test_version_2_opens_whole(tmp_path):
    """As version 1's, with a loss at every step, settings, a save that failed and an exception."""
    moved = shutil.copytree(Path(__file__).with_name("golden") / "v2", tmp_path / "moved")
    run, steps = load(moved / "runs").runs["golden"], np.arange(1, 51)
    assert run.learning_rates["head"].values.tolist() == (1 / steps).tolist()
    assert run.learning_rates["body"].values.tolist() == [1e-5] * 50
    assert run.metrics["loss"].steps.tolist() == steps.tolist()
    assert run.metrics["loss"].values.tolist() == np.float32(2 / steps).tolist()
    assert run.metrics["grad_norm"].steps.tolist() == [13, 14, 17]
    assert run.metrics["grad_norm"].values.tolist() == [13 / 3, 14 / 3, 17 / 3]
    assert run.metrics["val_loss"].values.tolist() == [0.9, 0.7, 0.6, 0.5, 0.55]
    assert run.hparams == {"seed": 7, "data": "digits", "decay": 0.1}

    present = {c.metrics["val_loss"]: c for c in run.checkpoints if c.status == "present"}
    assert {score: Path(saved.path).read_text() for score, saved in present.items()} == {
        0.25: "epoch 3 scored 0.25\n",
        0.5: "epoch 4 scored 0.5\n",
        0.55: "epoch 5 scored 0.55\n",
    }
    assert present[0.25].metrics["loss"] == np.float32(2 / 30)
    assert (run.best().value, run.best().checkpoint) == (0.05, None)

    _, died, last = run._data.segments
    assert (died.abandoned, died.error, died.error_message) == (
        True,
        "MemoryError",
        "out of memory",
    )
    assert "ZeroDivisionError" in died.not_kept[40]
    assert last.plan["head"].series().values.tolist() == (1 / steps).tolist()
    assert last.scales["epoch"].to_x(np.array([35])) == [3.5]
