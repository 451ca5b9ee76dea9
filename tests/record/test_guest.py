"""The rules for a guest: their files, their disk, their threads and their objects."""

import copy
import os
import pickle
import shutil
import sys
import threading
import time
from pathlib import Path

import pytest

from tb_lr_plugin import LRCurveWarning, Recorder, load
from tb_lr_plugin._checkpoints import fingerprints
from tb_lr_plugin._frameworks import ranks
from tb_lr_plugin._frameworks.patches import Patches
from tb_lr_plugin._record.saves import SaveEvent
from tb_lr_plugin._storage import DISK, files, paths
from tb_lr_plugin._storage.local import LocalStorage, Space
from tb_lr_plugin._storage.log_files import DiskLog
from tests.logs import only_run
from tests.record.best.test_rules import any_size, here, kept, put, validate  # noqa: F401
from tests.record.inside import finish_background_work

pytestmark = pytest.mark.usefixtures("here")
with_links = pytest.mark.skipif(os.name != "posix", reason="A link takes a right on Windows.")


# Their files


@with_links
def test_a_saved_folder_may_link_to_anything_and_only_our_files_move():
    theirs = {put("shared/vocab.json", "vocab"), put("base.bin", "base"), put("hard.bin", "hard")}

    def write(path):
        put(f"{path}/weights.bin", f"epoch {epoch}")
        os.symlink(os.path.abspath("shared"), f"{path}/tokenizer")
        os.symlink(os.path.abspath("base.bin"), f"{path}/base.bin")
        os.link("hard.bin", f"{path}/hard.bin")
        os.symlink("weights.bin", f"{path}/z_latest.bin")
        os.symlink("nowhere", f"{path}/dangling")

    with Recorder("run") as recorder:
        for epoch in (1, 2):
            validate(recorder, epoch, 1 / epoch)
            recorder.save_if_best(write, "model")
    assert {Path(path).read_text() for path in theirs} == {"vocab", "base", "hard"}
    for path in theirs:
        put(path, "rewritten")
    assert kept() == ["base", "epoch 2", "epoch 2", "hard", "vocab"]
    assert only_run("run").best().checkpoint.status == "present"


@with_links
def test_a_managers_checkpoint_is_hard_linked_but_not_what_it_links_to():
    put("base.bin", "base")
    with Recorder("run") as recorder:
        validate(recorder, 1, 0.5)
        put("1/weights.bin", "weights")
        os.symlink("../base.bin", "1/base.bin")
        recorder._loop.log_save(lambda: SaveEvent("1", "unknown", written_once=True))
    assert (os.stat("1/weights.bin").st_nlink, os.stat("base.bin").st_nlink) == (2, 1)


@with_links
def test_a_kept_copy_that_was_moved_and_linked_back_is_not_deleted():
    with Recorder("run") as recorder:
        for epoch in (1, 2):
            validate(recorder, epoch, 1 / epoch)
            recorder.log_checkpoint(put("last.pt", f"epoch {epoch}"))
            finish_background_work(recorder)
            if epoch == 1:
                (home,) = Path("run/lr_curve/best").iterdir()
                home.rename("archive")
                home.symlink_to(os.path.abspath("archive"))
    assert sorted(os.listdir("archive")) == ["kept.json", "last.pt"]


@pytest.mark.parametrize("name", ["last.pt", "modèle 模型.pt"])
def test_a_file_that_we_read_can_be_renamed_and_deleted(name):
    with files.open_shared(put(name, "weights"), "rb") as file:
        os.rename(name, "best.pt")
        os.remove("best.pt")
        assert file.read() == b"weights"


@pytest.mark.parametrize("any_size", ["large"], indirect=True)
def test_where_open_files_are_locked_none_of_theirs_is_read_once_the_call_has_returned(
    any_size,  # noqa: F811
    monkeypatch,
):
    read, real = [], fingerprints.digest
    monkeypatch.setattr(LocalStorage, "reads_unnoticed", False)
    monkeypatch.setattr(fingerprints, "digest", lambda *a: (read.append(a[0]), real(*a))[1])
    with Recorder("run") as recorder:
        validate(recorder, 1, 0.5)
        recorder.log_checkpoint(put("last.pt", "epoch 1"))
    assert [path for path in read if "/best/" not in path] == []
    shutil.copytree("run", "moved")
    assert only_run("moved").best().checkpoint.status == "present"


def test_a_file_url_names_its_path(tmp_path):
    assert paths.normalized("file:///" + tmp_path.as_posix().lstrip("/")) == tmp_path.as_posix()


@pytest.mark.skipif(os.name != "posix", reason="It stands in for macOS.")
def test_macos_is_asked_to_flush_the_drive(monkeypatch):
    import fcntl

    asked = []
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", lambda _, command: asked.append(command))
    DISK.sync([put("file", "text")])
    assert asked == [51]


# Their disk


def a_disk_of(size, monkeypatch):
    """Makes the checkpoints below the working directory share a disk of this many bytes."""

    def space(self, path):
        found = DISK.stats([path.as_posix() for path in Path.cwd().rglob("*.bin")])
        return Space(size, size - sum(stat.size for stat in found.values()))

    monkeypatch.setattr(LocalStorage, "space", space)


def test_no_copy_takes_the_room_of_their_next_save_and_it_is_made_when_there_is_room(monkeypatch):
    a_disk_of(3500, monkeypatch)
    put("data.bin", "d" * 1000)
    with Recorder("run") as recorder:
        validate(recorder, 1, 0.5)
        with pytest.warns(LRCurveWarning, match="No room.*your next save takes"):
            recorder.log_checkpoint(put("last.bin", "w" * 1000))
        assert kept() == []
        os.remove("data.bin")
    assert kept() == ["w" * 1000]


def test_a_save_of_our_own_is_not_begun_if_the_last_would_not_fit_again(monkeypatch):
    a_disk_of(1500, monkeypatch)
    written = []
    with Recorder("run") as recorder, pytest.warns(LRCurveWarning, match="epoch 2.*No room"):
        for epoch in (1, 2):
            validate(recorder, epoch, 1 / epoch)
            recorder.save_if_best(lambda path: written.append(put(path, "w" * 1000)), "m.bin")
    assert (len(written), only_run("run").best(restorable=True).epoch) == (1, 1)


def test_the_old_best_stays_while_the_log_cannot_tell_of_the_new_one(monkeypatch):
    def full(self):
        raise OSError(28, "No space left on device")

    with pytest.warns(LRCurveWarning, match="write the log"), Recorder("run") as recorder:
        for epoch, loss in enumerate([0.9, 0.5, 0.4, 0.3], 1):
            validate(recorder, epoch, loss)
            recorder.log_checkpoint(put("last.pt", f"epoch {epoch}"))
            finish_background_work(recorder)
            monkeypatch.setattr(DiskLog, "flush", full)
            monkeypatch.setattr(DiskLog, "append", full)
    assert kept() == ["epoch 1", "epoch 4"]
    assert Path(only_run("run").best(restorable=True).checkpoint.path).read_text() == "epoch 1"


# A score for its own weights only


@pytest.mark.parametrize("left_over", [False, True])
def test_saves_that_all_land_late_get_no_score(left_over, any_size):  # noqa: F811
    if left_over:
        put("last.pt", "of another project")
    with pytest.warns(LRCurveWarning, match="in the background"), Recorder("run") as recorder:
        for epoch, loss in enumerate([0.2, 0.7, 0.3], 1):
            validate(recorder, epoch, loss)
            recorder.log_checkpoint("last.pt")
            put("last.pt", "epoch" + "!" * epoch)
    assert (only_run("run").best(restorable=True), kept()) == (None, [])


@pytest.mark.parametrize("saved_first", [False, True])
def test_a_save_of_other_weights_gets_no_score_in_either_order(saved_first):
    live = ["raw"]

    def save():
        live[0] = "raw"
        recorder.log_checkpoint(put("raw.pt", "raw"))
        recorder.log_checkpoint(put("both.pt", "raw and ema"), validated="ema")

    with pytest.warns(LRCurveWarning, match="weights were changed"), Recorder("run") as recorder:
        recorder._loop.sample = lambda: live[0]
        recorder.step(0.1)
        save() if saved_first else None
        live[0] = "ema"
        recorder.log_metrics({"val_loss": 0.5}, epoch=1)
        None if saved_first else save()
    scores = {Path(saved.path).name: saved.metrics for saved in only_run("run").checkpoints}
    assert scores == {"raw.pt": {}, "both.pt": {"val_loss": 0.5}}
    assert kept() == ["raw and ema"]


# Their threads and processes


def test_any_thread_may_make_the_first_call():
    with Recorder("run") as recorder:
        start = threading.Barrier(4)

        def log(name):
            start.wait()
            recorder.log_metrics({name: 1.0})

        threads = [threading.Thread(target=log, args=[name]) for name in "abc"]
        for thread in threads:
            thread.start()
        start.wait()
        validate(recorder, 1, 0.5)
        for thread in threads:
            thread.join()
    run = only_run("run")
    assert (sorted(run.metrics), len(run._data.segments)) == (["a", "b", "c", "val_loss"], 1)
    assert len(run.learning_rates["default"]) == 1


def test_another_rank_writes_saves_and_says_nothing(monkeypatch, capsys):
    monkeypatch.setattr(ranks, "is_writer", lambda: False)
    with Recorder() as recorder:
        validate(recorder, 1, 0.5)
        recorder.log_checkpoint("nowhere.pt")
        recorder.save_if_best(lambda path: put("saved", path))
    assert (os.listdir(), capsys.readouterr().err) == ([], "")


class Model:
    def save(self):
        return "saved"


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_wrapped_object_is_copied_with_nothing_of_ours(clone):
    Patches().wrap(model := Model(), "save", lambda original: "wrapped")
    twin = clone(model)
    assert (model.save(), twin.save(), twin.save.__self__) == ("wrapped", "saved", twin)


def test_what_holds_a_recorder_can_be_copied_in_mid_run():
    with Recorder("run") as recorder:
        validate(recorder, 1, 0.5)
        twins = copy.deepcopy(recorder), pickle.loads(pickle.dumps(recorder))
        assert {twin.log_dir for twin in twins} == {recorder.log_dir}
        del twins
        validate(recorder, 2, 0.4)
    assert len(only_run("run")._data.segments) == 1


def test_a_fault_shows_its_traceback_on_request(monkeypatch):
    monkeypatch.setenv("TB_LR_DEBUG", "1")
    with Recorder("run") as recorder, pytest.warns(LRCurveWarning, match="Traceback"):
        recorder.step("fast")


def test_a_blow_up_is_warned_of_once_while_training_goes_on():
    with Recorder("run", monitor=None) as recorder, pytest.warns(LRCurveWarning) as caught:
        for step in range(200):
            recorder.step(0.1)
            recorder.log_metrics({"loss": 2.0 if step < 100 else float("nan")})
            if step in (150, 190):
                recorder._loop.session.flush()
    assert ["blew up at step 101" in str(warning.message) for warning in caught] == [True]


# Cost, as a count of the calls that our threads make, which no other load on the machine changes


def calls_made_by(work):
    count = 0

    def note(frame, event, argument):
        nonlocal count
        count += 1

    threading.setprofile(note)
    try:
        work()
    finally:
        threading.setprofile(None)
    return count


def many_names(size):
    with Recorder(f"names{size}", monitor=None, verbose=False) as recorder:
        for index in range(size):
            recorder.step(0.1)
            recorder.log_metrics({f"loss/sample_{index}": 1.0})


def many_files(size):
    with Recorder(f"files{size}", verbose=False) as recorder:
        for epoch in (1, 2):
            validate(recorder, epoch, 1 / epoch)
            for index in range(size):
                recorder.log_checkpoint(put(f"part{index}.bin", f"{epoch} {index}"))


@pytest.mark.parametrize("work", [many_names, many_files])
def test_five_times_the_work_takes_about_five_times_the_calls(work, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    monkeypatch.setattr(time, "sleep", lambda _: None)
    few, many = (calls_made_by(lambda size=size: work(size)) for size in (20, 100))
    assert many < 7 * few
    assert load(".").runs
