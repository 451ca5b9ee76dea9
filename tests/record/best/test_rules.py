"""The keeper's rules, one untidy path at a time."""

import builtins
import errno
import os
import shutil
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from tb_lr_plugin import Recorder
from tb_lr_plugin._checkpoints import fingerprints
from tb_lr_plugin._cli import main
from tb_lr_plugin._record import background
from tb_lr_plugin._storage import files, local
from tests.logs import only_run, record, weights
from tests.record.inside import finish_background_work

pytestmark = pytest.mark.usefixtures("here")
needs_their_hash = pytest.mark.skipif(
    files.OPEN_FILES_ARE_LOCKED, reason="On Windows no file of the user's is hashed later on."
)


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["small", "large"])
def any_size(request, monkeypatch):
    """A small file is hashed at once. A large one has only its stamp at first."""
    if request.param == "large":
        monkeypatch.setattr(fingerprints, "_HASHED_BYTES_A_SECOND", 1)


def put(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)
    return path


def validate(recorder, epoch, loss):
    recorder.step(0.1)
    recorder.log_metrics({"val_loss": loss}, epoch=epoch)


def kept(pattern="*"):
    found = Path("run/lr_curve/best").glob(f"*/**/{pattern}")
    return sorted(f.read_text() for f in found if f.is_file() and not f.name.startswith("kept"))


def best_text(**options):
    return Path(only_run("run").best(**options).checkpoint.path).read_text()


def last(epoch):
    return Path("last.pt")


# Whole


def test_files_logged_one_by_one_are_kept_side_by_side(any_size):
    with Recorder("run") as recorder:
        for epoch, loss in enumerate([0.9, 0.5, 0.7], 1):
            validate(recorder, epoch, loss)
            recorder.log_checkpoint(put("config.json", "the same"))
            for name in ("optimizer.pt", "a/model.pt", "b/model.pt"):
                recorder.log_checkpoint(put(name, f"{name} {epoch}"))
    assert kept() == ["a/model.pt 2", "b/model.pt 2", "optimizer.pt 2", "the same"]
    assert len(os.listdir("run/lr_curve/best")) == 1
    assert best_text() == "a/model.pt 2"


def test_the_old_best_stays_until_the_new_one_has_all_its_files():
    with Recorder("run") as recorder:
        validate(recorder, 1, 0.9)
        for name in ("optimizer.pt", "model.pt"):
            recorder.log_checkpoint(put(name, f"{name} 1"))
        validate(recorder, 2, 0.5)
        recorder.log_checkpoint(put("optimizer.pt", "optimizer.pt 2"))
    assert kept("model.pt") == ["model.pt 1"]


@pytest.mark.skipif(os.name != "posix", reason="A link takes a right on Windows.")
def test_a_folder_has_its_linked_subfolders_and_nobodys_logs():
    record("out/other", [1.0], save=lambda _: Path("theirs.pt"))
    os.mkdir("elsewhere")
    os.symlink("../elsewhere", "out/linked")
    os.symlink("..", "out/up")
    os.symlink("nowhere", "out/dangling")
    with Recorder("run") as recorder:
        for epoch, loss in enumerate([0.5, 0.9], 1):
            validate(recorder, epoch, loss)
            for name in ("out/model.pt", "elsewhere/head.pt", "out/train.log"):
                put(name, f"{name} {epoch}")
            recorder.log_checkpoint("out")
    assert kept() == ["elsewhere/head.pt 1", "out/model.pt 1"]


def test_an_index_brings_its_shards(any_size):
    index = '{"weight_map": {"a": "m-1.safetensors", "b": ["m-2.safetensors"]}}'
    with Recorder("run") as recorder:
        for epoch, loss in enumerate([0.9, 0.5, 0.7], 1):
            validate(recorder, epoch, loss)
            for shard in (1, 2):
                put(f"m-{shard}.safetensors", f"shard {shard} of {epoch}")
            recorder.log_checkpoint(put("m.safetensors.index.json", index))
        os.remove("m-2.safetensors")
        with pytest.warns(UserWarning, match="lacks its shard"):
            recorder.log_checkpoint("m.safetensors.index.json")
    assert kept("*.safetensors") == ["shard 1 of 2", "shard 2 of 2"]
    assert [c.status for c in only_run("run").checkpoints] == ["missing", "present", "missing"]


def test_an_empty_path_is_refused_and_a_masked_value_is_no_score():
    put("anything", "in the working directory")
    with Recorder("run") as recorder:
        validate(recorder, 1, 0.5)
        with pytest.warns(UserWarning, match="its path is empty"):
            recorder.log_checkpoint("")
        for epoch, masked in enumerate([np.ma.masked, np.ma.array([0.0], mask=True)], 2):
            recorder._loop.faults._said.clear()
            with pytest.warns(UserWarning, match="not a single number"):
                validate(recorder, epoch, masked)
    run = only_run("run")
    assert (run.checkpoints, run.metrics["val_loss"].values.tolist()) == ([], [0.5])


# Verified, and its own score


def test_a_file_that_changed_before_its_score_does_not_displace_the_best(any_size):
    record("run", [0.9], save=last)
    with Recorder("run") as recorder:
        recorder.step(0.1)
        recorder.log_checkpoint(put("last.pt", "epoch 2"))
        put("last.pt", "EPOCH 2")
        with pytest.warns(UserWarning, match="of epoch 2, was not kept: .*last.pt was changed"):
            recorder.log_metrics({"val_loss": 0.5}, epoch=2)
    assert kept() == [weights(1, 0.9)]
    assert "No copy was kept: " in CliRunner().invoke(main, ["best", "run"]).output


@needs_their_hash
def test_a_faulty_copy_is_made_again(monkeypatch):
    real, copies = shutil.copyfile, []

    def faulty_at_first(source, target):
        copies.append(real(source, target))
        if len(copies) == 1:
            Path(target).write_bytes(bytes(os.path.getsize(source)))

    monkeypatch.setattr(fingerprints, "_HASHED_BYTES_A_SECOND", 1)
    monkeypatch.setattr(files, "reflink", lambda *_: False)
    monkeypatch.setattr(shutil, "copyfile", faulty_at_first)
    with pytest.warns(UserWarning, match="did not match"):
        record("run", [0.5], save=last)
    assert kept() == [weights(1, 0.5)]


@pytest.mark.parametrize("rewritten", [False, True])
@needs_their_hash
def test_old_bytes_get_no_new_score(rewritten, any_size):
    with pytest.warns(UserWarning, match="saved for epoch 1"), Recorder("run") as recorder:
        validate(recorder, 1, 0.9)
        recorder.log_checkpoint(put("last.pt", "epoch 1"))
        finish_background_work(recorder)
        validate(recorder, 2, 0.5)
        recorder.log_checkpoint(put("last.pt", "epoch 1") if rewritten else "last.pt")
    run = only_run("run")
    assert (run.best().checkpoint, run.best(restorable=True).epoch) == (None, 1)
    assert "still held the bytes" in CliRunner().invoke(main, ["best", "run"]).output


@pytest.mark.parametrize("companion", ["config.json", "optimizer.pt"])
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("mended", [False, True])
@needs_their_hash
def test_a_companion_of_old_weights_is_not_the_best(companion, order, mended, any_size):
    with pytest.warns(UserWarning, match="saved for epoch 1"), Recorder("run") as recorder:
        for epoch, loss in enumerate([0.9, 0.5], 1):
            validate(recorder, epoch, loss)
            for name, text in [(companion, f"beside {epoch}"), ("model.pt", "epoch 1")][::order]:
                recorder.log_checkpoint(put(name, text))
            finish_background_work(recorder)
        if mended:
            recorder.log_checkpoint(put("model.pt", "epoch 2"))
        validate(recorder, 3, 0.95)
    epoch, best = 1 + mended, only_run("run").best(restorable=True)
    assert (best.epoch, Path(best.checkpoint.path).read_text()) == (epoch, f"epoch {epoch}")
    copies = Path("run/lr_curve/best").glob("*/*")
    texts = {path.read_text() for path in copies if path.name in (companion, "model.pt")}
    assert texts == {f"beside {epoch}", f"epoch {epoch}"}


def test_a_save_that_lands_late_does_not_pass_for_the_next_one(any_size):
    with pytest.warns(UserWarning, match="in the background"), Recorder("run") as recorder:
        put("last.pt", "epoch 1")
        for epoch, loss in enumerate([0.9, 0.7, 0.5], 1):
            validate(recorder, epoch, loss)
            recorder.log_checkpoint("last.pt")
            put("last.pt", f"epoch {epoch}") if epoch > 1 else None
        validate(recorder, 4, 0.8)
        recorder.log_checkpoint(put("last.pt", "epoch 4"))
    assert [c.metrics.get("val_loss") for c in only_run("run").checkpoints] == [
        0.9,
        None,
        None,
        0.8,
    ]


# Reconciled, and the training at hand


def test_a_resume_secures_a_best_that_is_still_whole():
    record("run", [0.9, 0.5], save=last, keep_best=0)
    record("run", [0.95, 0.96], first_epoch=3, save=last)
    assert kept() == [best_text()] == [weights(2, 0.5)]


def test_a_copy_that_no_log_knows_is_no_rival_and_is_left_alone():
    record("run", [0.1], save=last)
    for log in Path("run/lr_curve").glob("events.*"):
        log.unlink()
    record("run", [0.9, 0.5, 0.7], save=last)
    assert kept() == [weights(1, 0.1), weights(2, 0.5)]


def test_a_kept_copy_that_was_damaged_is_no_rival():
    record("run", [0.1, 0.9], save=last)
    (copy,) = Path("run/lr_curve/best").glob("*/last.pt")
    copy.write_text("?" * len(copy.read_text()))
    record("run", [0.5, 0.7], first_epoch=3, save=last)
    assert best_text(restorable=True) == weights(3, 0.5)


def test_a_new_training_keeps_its_best_beside_a_better_one_that_was_abandoned():
    for losses in ([0.5, 0.3, 0.4], [0.6, 0.35, 0.45], [0.8, 0.7, 0.9]):
        record("run", losses, save=last)
    assert kept() == [weights(2, 0.3), weights(2, 0.7)]


def test_the_checkpoint_that_training_resumed_from_is_kept_until_there_is_a_newer_one():
    record("run", [0.5, 0.9], save=last)
    record("run", [0.8], first_epoch=3)
    assert kept() == [weights(1, 0.5), weights(2, 0.9)]
    record("run", [0.7], first_epoch=3, save=last)
    assert kept() == [weights(1, 0.5)]


# Loud


def test_a_best_that_could_not_be_copied_is_tried_again_and_warned_of_each_time(monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left")

    with Recorder("run") as recorder:
        for epoch in (1, 2):
            validate(recorder, epoch, 1 / epoch)
            with monkeypatch.context() as patch, pytest.warns(UserWarning, match="No space left"):
                patch.setattr(local.LocalStorage, "copy", full)
                recorder.log_checkpoint(put("last.pt", f"epoch {epoch}"))
            recorder._loop.before_save()
            finish_background_work(recorder)
    assert kept() == ["epoch 2"]


# Out of the way


def test_saves_that_outrun_the_hashing_wait_for_a_place_and_stay_correct(monkeypatch):
    real, threads = fingerprints.digest, set()

    def slow(*arguments):
        threads.add(threading.current_thread())
        time.sleep(0.02)
        return real(*arguments)

    monkeypatch.setattr(fingerprints, "_HASHED_BYTES_A_SECOND", 1)
    monkeypatch.setattr(fingerprints, "digest", slow)
    monkeypatch.setattr(background, "MAX_WAITING", 2)
    with Recorder("run") as recorder:
        for epoch in range(1, 16):
            validate(recorder, epoch, abs(epoch - 10))
            time.sleep(0.015)  # So that the stamp needs no waiting for.
            recorder.log_checkpoint(put(f"{epoch}.pt", f"epoch {epoch}"))
            assert recorder._loop.session._log._background._local._jobs.qsize() <= 2
    assert threading.main_thread() not in threads
    assert kept() == ["epoch 10"]
    shutil.copytree(".", "../moved")
    assert {c.status for c in only_run("../moved/run").checkpoints} == {"present"}


@needs_their_hash
def test_a_reader_hashes_nothing_that_is_untouched(any_size, monkeypatch):
    record("run", [0.9, 0.5, 0.7], save=last)
    monkeypatch.setattr(fingerprints, "digest", None)
    assert [c.status for c in only_run("run").checkpoints] == ["overwritten", "present", "present"]


# Paths and file systems


def test_the_path_of_a_best_stays_true_when_training_goes_on():
    with Recorder("run") as recorder:
        validate(recorder, 1, 0.1)
        recorder.log_checkpoint(put("last.pt", "epoch 1"))
        path = only_run("run").best().checkpoint.path
        validate(recorder, 2, 0.9)
        recorder.log_checkpoint(put("last.pt", "epoch 2"))
    assert Path(path).read_text() == "epoch 1"


def test_what_is_logged_by_hand_is_never_linked():
    with Recorder("run") as recorder:
        for epoch, loss in enumerate([0.5, 0.9], 1):
            validate(recorder, epoch, loss)
            put("7/_CHECKPOINT_METADATA", "as of Orbax")
            put("7/weights", f"epoch {epoch}")
            recorder.log_checkpoint("7")
    assert kept() == ["as of Orbax", "epoch 1"]


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has this call.")
def test_a_reflink_takes_the_place_of_the_copy(monkeypatch):
    fcntl = pytest.importorskip("fcntl")
    monkeypatch.setattr(files, "_WITHOUT_REFLINKS", set())
    monkeypatch.setattr(fcntl, "ioctl", lambda new, _, old: os.write(new, os.read(old, 1000)))
    monkeypatch.setattr(shutil, "copyfile", None)
    record("run", [0.5, 0.9], save=last)
    assert kept() == [weights(1, 0.5)]


@pytest.mark.parametrize("own", [False, True])
def test_a_mounted_bucket_that_neither_links_nor_renames_nor_reopens(own, monkeypatch):
    mount, real_open = os.path.abspath("run"), open

    def refuse(*_, **__):
        raise OSError(errno.ENOSYS, "Function not implemented")

    def write_once(path, mode="r", *arguments, **options):
        if mode not in ("r", "rb") and str(path).startswith(mount) and os.path.exists(path):
            raise PermissionError(errno.EPERM, "Operation not permitted")
        return real_open(path, mode, *arguments, **options)

    for name in ("link", "rename", "replace", "fsync"):
        monkeypatch.setattr(os, name, refuse)
    monkeypatch.setattr(builtins, "open", write_once)
    for epochs in ({1: 0.9, 2: 0.5}, {3: 0.2, 4: 0.4}):
        with Recorder("run") as recorder:
            for epoch, loss in epochs.items():
                validate(recorder, epoch, loss)
                if own:
                    recorder.save_if_best(lambda path, epoch=epoch: put(path, f"epoch {epoch}"))
                else:
                    recorder.log_checkpoint(put("last.pt", f"epoch {epoch}"))
    assert only_run("run").learning_rates["default"].steps.tolist() == [1, 2, 3, 4]
    assert kept() == [best_text()] == ["epoch 3"]


# `save_if_best`


def test_save_if_best_writes_only_the_best_and_each_name_once():
    written = []

    def write(path):
        written.append((epoch, os.path.basename(path)))
        put(path, f"{os.path.basename(path)} {epoch}")

    with Recorder("run") as recorder:
        recorder.save_if_best(write)
        for epoch, loss in enumerate([0.9, 0.5, 0.7, float("nan")], 1):
            validate(recorder, epoch, loss)
            for name in ("model.pt", "optimizer.pt", "model.pt"):
                recorder.save_if_best(write, name)
    assert written == [(e, name) for e in (1, 2) for name in ("model.pt", "optimizer.pt")]
    assert kept() == ["model.pt 2", "optimizer.pt 2"]


@pytest.mark.parametrize(
    ("files", "name"),
    [
        (["{}/a", "{}/sub/b"], "checkpoint"),
        (["{}.npy"], "checkpoint.npy"),
        (["{}", "{}.meta"], "checkpoint"),
        (["{}-1.index", "{}-1.data-00000-of-00001"], "checkpoint-1"),
    ],
)
def test_save_if_best_keeps_all_that_was_written(files, name):
    with Recorder("run") as recorder:
        validate(recorder, 1, 0.5)
        recorder.save_if_best(lambda path: [put(file.format(path), file) for file in files])
    saved = only_run("run").best().checkpoint
    assert (os.path.basename(saved.path), saved.status, kept()) == (name, "present", sorted(files))


@pytest.mark.parametrize(
    ("write", "name", "cause"),
    [
        (lambda path: (put(path, "half"), 1 / 0), "a", "of epoch 2, was not kept: .*ZeroDivision"),
        (lambda path: None, "a", "there is no checkpoint"),
        (lambda path: put(path, "outside"), "../a", "must be a file's name"),
    ],
)
def test_a_save_that_fails_warns_and_costs_nothing_else(write, name, cause):
    with Recorder("run") as recorder:
        validate(recorder, 1, 0.9)
        recorder.save_if_best(lambda path: put(path, "epoch 1"))
        validate(recorder, 2, 0.5)
        with pytest.warns(UserWarning, match=cause):
            recorder.save_if_best(write, name)
    assert kept() == ["epoch 1"]
    assert len(os.listdir("run/lr_curve/best")) == 1


def test_a_save_that_failed_is_not_called_never_saved():
    with Recorder("run") as recorder, pytest.warns(UserWarning, match="not kept"):
        validate(recorder, 1, 0.5)
        recorder.save_if_best(lambda path: 1 / 0)
    assert "ZeroDivisionError" in CliRunner().invoke(main, ["best", "run"]).output
