"""DDP in two real processes. A deadlock would end in the process group's timeout."""

import json

import pytest
import safetensors.torch
import torch

from tests.frameworks.torch.oracle import assert_rates, run_of
from tests.logs import data_of
from tests.support import run_python

# By job: the group, and how to read its weight from a checkpoint.
PLAIN = "default", lambda path: torch.load(path)["module.weight"]
LIGHTNING = "default", lambda path: torch.load(path)["state_dict"]["w"]
HUGGINGFACE = "head", lambda path: safetensors.torch.load_file(f"{path}/model.safetensors")["head"]
JOBS = {
    "plain": PLAIN,
    "with_lightning": LIGHTNING,
    "with_lightnings_checkpoints": LIGHTNING,
    "with_huggingface": HUGGINGFACE,
    "with_huggingfaces_checkpoints": HUGGINGFACE,
}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ddp")
    code = "import sys; from tests.frameworks.torch import ranks; ranks.launch(sys.argv[1])"
    run_python(code, folder, cwd=folder)
    return folder


def reports(root, job):
    return [json.loads((root / f"rank_{rank}.json").read_text())[job] for rank in (0, 1)]


@pytest.mark.parametrize("job", JOBS)
def test_one_rank_writes_the_rates_and_keeps_the_best(root, job):
    (first, second), (group, read) = reports(root, job), JOBS[job]
    assert first == second
    assert first["warnings"] == []
    assert len(list((root / job / "lr_curve").glob("events.*"))) == 1
    assert_rates(run_of(root / job).learning_rates[group], first["falls"])
    assert data_of(root / job).segments[0].setup.replicas == 2

    best = run_of(root / job).best()
    assert (best.step, best.epoch, best.checkpoint.status) == (8, 2, "present")
    assert read(best.checkpoint.path).item() == pytest.approx(-sum(first["falls"][:8]))


def test_a_kept_folder_has_the_files_of_every_rank(root):
    kept = (root / "with_huggingfaces_checkpoints" / "lr_curve").rglob("rng_state_*.pth")
    assert sorted(file.name for file in kept) == ["rng_state_0.pth", "rng_state_1.pth"]


def test_with_no_folder_given_the_ranks_agree_on_one(root):
    first, second = reports(root, "with_no_folder")
    written = {str(ours.parent) for ours in (root / "with_no_folder").rglob("lr_curve")}
    assert first == second
    assert set(first["falls"]) == written
    assert len(written) == 3


def test_a_failed_save_leaves_no_rank_waiting(root):
    first, second = reports(root, "with_lightning_and_no_room")
    assert first["falls"] == second["falls"] == list(range(1, 13))
    assert (len(first["warnings"]), len(second["warnings"])) == (1, 0)
