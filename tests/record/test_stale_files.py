"""A file that was not written again gets no new score, in the orders that are easiest to miss."""

from pathlib import Path

import pytest

from tb_lr_plugin import LRCurveWarning, Recorder
from tb_lr_plugin._checkpoints import fingerprints
from tests.logs import only_run, record


def test_a_file_of_an_earlier_attempt_that_is_logged_before_the_first_score(tmp_path):
    last = tmp_path / "last.bin"
    record(tmp_path / "run", [3.0, 2.0], save=lambda epoch: last)
    with pytest.warns(LRCurveWarning) as said, Recorder(tmp_path / "run") as recorder:
        recorder.step(0.1)
        recorder.log_checkpoint(last)
        recorder.log_metrics({"val_loss": 1.0}, epoch=1)
    assert any("still held the bytes" in str(warning.message) for warning in said)
    assert only_run(tmp_path / "run").best(restorable=True).value == 2.0


def test_an_old_optimizer_beside_an_old_model_after_a_save_of_our_own(tmp_path):
    files = [tmp_path / "optimizer.bin", tmp_path / "model.bin"]
    for file in files:
        file.write_text(f"{file.name} of the first epoch")
    with pytest.warns(LRCurveWarning, match="still held"), Recorder(tmp_path / "run") as recorder:
        for epoch in (1, 2):
            recorder.step(0.1)
            recorder.log_metrics({"val_loss": 1 / epoch}, epoch=epoch)
            recorder.save_if_best(lambda path: Path(path).write_text("weights"), "own.bin")
            for file in files:
                recorder.log_checkpoint(file)
    scored = [saved for saved in only_run(tmp_path / "run").checkpoints if saved.epoch == 2]
    assert [Path(saved.path).name for saved in scored if saved.metrics] == ["own.bin"]


def test_a_large_file_of_an_earlier_attempt_is_known_without_its_hash(tmp_path, monkeypatch):
    monkeypatch.setattr(fingerprints, "_HASHED_BYTES_A_SECOND", 1)
    last = tmp_path / "last.bin"
    record(tmp_path / "run", [3.0, 2.0], save=lambda epoch: last)
    with pytest.warns(LRCurveWarning) as said, Recorder(tmp_path / "run") as recorder:
        recorder.step(0.1)
        recorder.log_metrics({"val_loss": 1.0}, epoch=1)
        recorder.log_checkpoint(last)
        assert any("still held the bytes" in str(warning.message) for warning in said)
    assert only_run(tmp_path / "run").best(restorable=True).value == 2.0
