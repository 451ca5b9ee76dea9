"""A file of an earlier attempt gets no score, also before the new attempt knows its step."""

import pytest

from tb_lr_plugin import LRCurveWarning, Recorder
from tests.logs import only_run, record


def test_an_old_file_that_is_logged_before_the_first_score(tmp_path):
    last = tmp_path / "last.bin"
    record(tmp_path / "run", [3.0, 2.0], save=lambda epoch: last)
    with pytest.warns(LRCurveWarning) as said, Recorder(tmp_path / "run") as recorder:
        recorder.step(0.1)
        recorder.log_checkpoint(last)
        recorder.log_metrics({"val_loss": 1.0}, epoch=1)
    assert any("still held the bytes" in str(warning.message) for warning in said)
    assert only_run(tmp_path / "run").best(restorable=True).value == 2.0
