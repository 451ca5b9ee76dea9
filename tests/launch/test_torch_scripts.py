"""`tb-lr record` on plain torch scripts, against what each script knows of itself."""

import json
import sys

import pytest
import torch

from tb_lr_plugin import load
from tests.launch.habits import BATCHES, SCORES
from tests.launch.scripts import record, succeeded

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the scripts are forked")

PRINTED = "--printed", r"(?:epoch (?P<epoch>\d+) )?val loss (?P<val_loss>\S+)"
KEPT = "summary_writer printed_in_pieces logged_and_renamed two_optimizers_and_files".split()
KEPT += ["wrapped_optimizer", "crash"]
OTHERS = "old_copy_saved_last scored_with_other_weights scored_for_each_batch folds".split()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scripts")
    succeeded(record(folder, *PRINTED, sys.executable, "-m", "tests.launch.habits", *KEPT, *OTHERS))
    return folder


def outcome(folder):
    """Returns a script's only run, what the script knows, and the closing lines."""
    (run,) = load(folder / "runs").runs.values()
    said = (folder / "stderr").read_text()
    assert "tb_lr_plugin: could not" not in said
    return run, json.loads((folder / "truth.json").read_text()), said


def weight_in(path):
    saved = torch.load(path, weights_only=False)
    return (saved["model"].weight if "model" in saved else saved["weight"]).tolist()


@pytest.mark.parametrize("name", KEPT)
def test_the_rates_the_best_score_and_its_weights(folder, name):
    run, truth, said = outcome(folder / name)
    assert next(iter(run.learning_rates.values())).values == pytest.approx(truth["falls"])
    best = run.best()
    assert (best.value, best.step) == (min(SCORES), 2 * BATCHES)
    assert weight_in(best.checkpoint.path) == truth["weights"][1]
    assert "tb-lr record: captured the rate of" in said


@pytest.mark.parametrize("name", ["printed_in_pieces", "logged_and_renamed"])
def test_printed_epochs_count_from_one_and_the_last_save_is_not_lost(folder, name):
    run, truth, _ = outcome(folder / name)
    assert run.best().epoch == 2
    assert weight_in(run.checkpoints[-1].path) == truth["weights"][-1]


def test_the_loss_is_monitored_though_it_comes_second_and_a_logged_rate_is_no_metric(folder):
    run, _, said = outcome(folder / "summary_writer")
    assert (run.best().metric, set(run.metrics)) == ("Loss/val", {"Loss/val", "Accuracy/val"})
    assert "no printed line gave a number for epoch and val_loss" in said


def test_a_crash_is_recorded(folder):
    run, _, _ = outcome(folder / "crash")
    assert "run-failed" in [finding.code for finding in run.findings]


@pytest.mark.parametrize(
    ("name", "files"),
    [
        ("old_copy_saved_last", "old.pt and predictions.pt"),
        ("scored_with_other_weights", "last.pt"),
    ],
)
def test_a_file_without_the_scored_weights_gets_no_score_and_is_named(folder, name, files):
    run, _, said = outcome(folder / name)
    assert run.best().value == min(SCORES)
    assert run.checkpoints == []
    assert f"{files} did not hold the weights" in said
    assert ("buffer" in said) == (name == "old_copy_saved_last")


def test_a_score_for_each_batch_is_no_score(folder):
    run, _, said = outcome(folder / "scored_for_each_batch")
    assert run.metrics == {}
    assert "val/loss came several times between two updates" in said
    assert "no file of torch.save was seen" in said


def test_each_training_of_a_launch_is_a_run(folder):
    runs = load(folder / "folds" / "runs").runs.values()
    assert sorted(run.best(restorable=True).value for run in runs) == [0.25, 1.25]


def test_under_torchrun_one_rank_records_and_the_options_hold(tmp_path):
    (tmp_path / "train.py").write_text(
        """
import torch, torch.distributed as distributed
from tests.launch.habits import epochs, network
distributed.init_process_group("gloo")
for fold in range(2):
    model = network(fold)
    for epoch, score in epochs(model):
        print("zeta", score + fold)
        if distributed.get_rank() == 0:
            torch.save(model.state_dict(), "last.pt")
distributed.destroy_process_group()
"""
    )
    options = "--log-dir", "here", "--monitor", "zeta", "--mode", "max", "--keep-best", "2"
    local = "--nproc-per-node=2", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"
    torchrun = sys.executable, "-m", "torch.distributed.run", *local, "--local-addr=127.0.0.1"
    printed = "--printed", r"zeta (?P<zeta>\S+)"
    done = succeeded(record(tmp_path, *options, *printed, *torchrun, "train.py"))
    assert done.stderr.count("tb-lr record: ") == 1
    runs = load(tmp_path / "here").runs
    assert {name: run.best().value for name, run in runs.items()} == {".": 0.75, "training_2": 1.75}
    assert [saved.status for saved in runs["."].checkpoints].count("overwritten") == 1
