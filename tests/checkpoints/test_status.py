"""A checkpoint's status is the truth about its files, wherever they have gone."""

import os
import shutil
import time
from pathlib import Path

import pytest

from tb_lr_plugin import Recorder
from tb_lr_plugin._checkpoints import fingerprints
from tests.logs import only_run, record, weights


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "project"
    record(folder / "runs" / "a", [2.0, 1.0, 3.0], save=lambda e: folder / "ckpt" / f"{e}.keras")
    return folder


def found(log_dir, **options):
    return [(c.status, c.path) for c in only_run(log_dir, **options).checkpoints]


def present_in(folder):
    return [("present", str(folder / f"{epoch}.keras")) for epoch in (1, 2, 3)]


def test_a_same_size_rewrite_of_one_byte_is_noticed_even_with_its_time_put_back(tmp_path):
    path, data = tmp_path / "model.keras", bytearray(os.urandom(3 << 20))
    path.write_bytes(data)
    time.sleep(0.05)
    with Recorder(tmp_path / "run", keep_best=0) as recorder:
        recorder.log_checkpoint(path)
    (checkpoint,) = only_run(tmp_path / "run").checkpoints
    assert checkpoint.status == "present"

    before = path.stat()
    data[1_234_567] ^= 1
    path.write_bytes(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert checkpoint.status == "overwritten"
    path.unlink()
    assert checkpoint.status == "missing"


def test_a_copied_project_uses_its_own_files_and_hashes_each_once(project, tmp_path, monkeypatch):
    copy = shutil.copytree(project, tmp_path / "copy", copy_function=shutil.copy)
    time.sleep(0.05)
    hashed, digest = [], fingerprints.digest
    monkeypatch.setattr(fingerprints, "digest", lambda p, *s: hashed.append(p) or digest(p, *s))
    assert found(copy / "runs") == found(copy / "runs") == present_in(copy / "ckpt")
    assert len(hashed) == 3


def test_moving_the_project_and_opening_it_from_elsewhere(project, tmp_path, monkeypatch):
    moved = project.rename(tmp_path / "moved")
    monkeypatch.chdir(moved / "ckpt")
    assert found("../runs") == present_in(moved / "ckpt")


def test_moving_only_the_log_folder(project, tmp_path):
    assert found((project / "runs").rename(tmp_path / "logs")) == present_in(project / "ckpt")


def test_the_log_folder_alone_still_has_the_best(project, tmp_path):
    logs = (project / "runs").rename(tmp_path / "logs")
    shutil.rmtree(project)
    assert [status for status, _ in found(logs)] == ["missing", "present", "missing"]
    assert Path(only_run(logs).best().checkpoint.path).read_text() == weights(2, 1.0)


def test_checkpoint_dir_finds_files_that_moved_on_their_own(project, tmp_path):
    archive = (project / "ckpt").rename(tmp_path / "archive")
    assert found(project / "runs", checkpoint_dir=archive) == present_in(archive)


def test_a_pipe_in_a_checkpoints_place_is_not_opened(project):
    (project / "ckpt" / "1.keras").unlink()
    os.mkfifo(project / "ckpt" / "1.keras")
    assert found(project / "runs")[0][0] == "missing"


def test_a_folder_is_one_checkpoint(tmp_path):
    for name in ("a", "sub/b"):
        (tmp_path / "saved" / name).parent.mkdir(exist_ok=True, parents=True)
        (tmp_path / "saved" / name).write_text(name)
    with Recorder(tmp_path / "run") as recorder:
        recorder.log_metrics({"val_loss": 1.0})
        recorder.log_checkpoint(tmp_path / "saved")
    (tmp_path / "saved" / "sub" / "b").write_text("SUB/B")
    checkpoint = only_run(tmp_path / "run").best().checkpoint
    assert (Path(checkpoint.path) / "sub" / "b").read_text() == "sub/b"
