# ruff: noqa: F811
"""The command that the closing lines suggest for a run in a bucket."""

import sys

import pytest

from tb_lr_plugin import Recorder
from tests.storage.buckets import bucket, s3_server  # noqa: F401


def record_a_step(log_dir):
    with Recorder(log_dir) as recorder:
        recorder.step(lr=0.1)


def test_with_tensorflow_a_report_is_suggested_since_tensorboard_refuses_s3(bucket, capsys):
    pytest.importorskip("tensorflow")
    record_a_step(f"{bucket.url}/runs/cosine")
    assert f"run `tb-lr report {bucket.url}/runs -o report.html`." in capsys.readouterr().err


def test_without_tensorflow_tensorboard_is_suggested(bucket, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    record_a_step(f"{bucket.url}/runs/cosine")
    assert f"run `tensorboard --logdir {bucket.url}/runs`." in capsys.readouterr().err
