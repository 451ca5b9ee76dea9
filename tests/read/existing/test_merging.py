"""A folder with our log and a third-party one."""

import time

import pytest

from tb_lr_plugin import Recorder, load
from tests.read.logs import LOSSES, Log, by_epoch, only_run, opened


def train(folder, third_party_folder, by_step=True, losses=LOSSES):
    log = Log(third_party_folder, time.time(), tick=0)
    with Recorder(folder, keep_best=0) as recorder:
        for epoch, loss in enumerate(losses, 1):
            for _ in range(4):
                recorder.step(lr=0.5)
            log.time = time.time()
            scalars = {"lr": 0.25, "Loss/val": loss, "Accuracy/val": 1 - loss}
            log.add(epoch * 4 if by_step else epoch - 1, scalars)
            recorder.log_metrics({"val_loss": loss}, epoch=epoch)


@pytest.mark.parametrize("inside", ["", "lightning_logs/version_0", "runs/Jan01_host", "mine"])
@pytest.mark.parametrize("by_step", [False, True])
def test_one_training_appears_once_with_our_rate_and_the_third_party_only_metrics(
    tmp_path, inside, by_step
):
    train(tmp_path / "run", tmp_path / "run" / inside, by_step)
    ((name, run),) = load(tmp_path).runs.items()
    (rates,) = run.learning_rates.values()
    assert (name, rates.values.tolist()) == ("run", [0.5] * 20)
    assert list(run.metrics) == ["val_loss", "Accuracy/val"]
    best = run.best("val_acc")
    assert (best.value, best.step) == (0.875, 12)
    assert not only_run(tmp_path).as_logged


def test_a_writer_in_a_sibling_folder_is_the_same_training_if_its_scores_are(tmp_path):
    losses = [loss + 1 / 3 for loss in LOSSES]
    train(tmp_path / "runs" / "ours", tmp_path / "runs" / "Jan01_host", losses=losses)
    by_epoch(tmp_path / "runs" / "older", losses)
    runs = load(tmp_path / "runs").runs
    assert list(runs) == ["older", "ours"]
    assert list(runs["ours"].metrics) == ["val_loss", "Accuracy/val"]


def test_a_training_beside_ours_that_shares_one_score_stays_a_run(tmp_path):
    with Recorder(tmp_path / "runs" / "ours", keep_best=0) as recorder:
        recorder.step(lr=0.5)
        by_epoch(Log(tmp_path / "runs" / "other", time.time(), tick=0))
        recorder.log_metrics({"val_loss": LOSSES[0]})
    assert list(load(tmp_path / "runs").runs) == ["other", "ours"]


def test_an_older_third_party_run_below_ours_stays_a_run(tmp_path):
    by_epoch(tmp_path / "lightning_logs" / "version_0")
    train(tmp_path, tmp_path / "lightning_logs" / "version_1")
    assert list(load(tmp_path).runs) == [".", "lightning_logs/version_0"]


def test_another_training_at_the_same_time_below_ours_stays_a_run(tmp_path):
    with Recorder(tmp_path, keep_best=0) as recorder:
        recorder.step(lr=0.5)
        by_epoch(Log(tmp_path / "other", time.time(), tick=0))
        recorder.log_metrics({"val_loss": 0.75})
    assert list(load(tmp_path).runs) == [".", "other"]


def test_an_older_third_party_training_in_the_same_folder_is_a_side_branch(tmp_path):
    by_epoch(tmp_path, [0.0625], metric="Loss/val")
    train(tmp_path, tmp_path)
    directory = opened(tmp_path)
    (run,) = directory.runs().values()
    assert [(part.attempt, part.abandoned) for part in run.segments] == [(0, True), (1, False)]
    assert run.metric("val_loss").values.tolist() == LOSSES
    assert load(tmp_path).best().value == 0.0625
    by_epoch(tmp_path / "new")
    directory.refresh()
    assert directory.runs()["."] is run
