"""Finding runs, keeping up with them, and carrying on past what is broken."""

import os
import shutil
import threading
from contextlib import contextmanager

import pytest
from tensorboard.compat.proto import event_pb2

from tb_lr_plugin import Recorder, load
from tb_lr_plugin._format.framing import masked_crc
from tb_lr_plugin._read.directory import LogDirectory
from tb_lr_plugin._read.events import scalars
from tb_lr_plugin._read.existing import assembly
from tb_lr_plugin._storage.scan import LocalScan
from tests.read.logs import LOSSES, Log, by_epoch, event, framed, opened, record

NAME = "events.out.tfevents.1.host"
RECORDS = [record("val_loss", loss, step) for step, loss in enumerate(LOSSES, 1)]
SIZE = len(RECORDS[0])


def losses(directory, name="."):
    return directory.runs()[name].metric("val_loss").values.tolist()


def record_a_run(folder, steps=4):
    with Recorder(folder, keep_best=0) as recorder:
        for _ in range(steps):
            recorder.step(lr=0.5)
        recorder.log_metrics({"val_loss": 0.25}, epoch=1)


@pytest.fixture
def reads(monkeypatch):
    """The size of each read of an event file."""
    sizes, real = [], LocalScan.open

    @contextmanager
    def counting(store, path):
        with real(store, path) as read:
            yield lambda offset, count: (sizes.append(count), read(offset, count))[1]

    monkeypatch.setattr(LocalScan, "open", counting)
    return sizes


def test_nothing_is_read_before_the_first_refresh(tmp_path, reads):
    by_epoch(tmp_path)
    threads = threading.active_count()
    assert LogDirectory({"": str(tmp_path)}).runs() == {}
    assert (reads, threading.active_count()) == ([], threads)


def test_runs_are_named_by_prefix_and_folder(tmp_path):
    by_epoch(tmp_path / "a")
    by_epoch(tmp_path / "b" / "deep" / "er")
    directory = LogDirectory({"new": str(tmp_path / "b"), "old": str(tmp_path / "a")})
    directory.refresh()
    assert list(directory.runs()) == ["new/deep/er", "old"]


def test_our_folder_can_be_the_log_directory_and_a_run_can_have_its_name(tmp_path):
    record_a_run(tmp_path / "lr_curve")
    by_epoch(tmp_path / "lr_curve" / "lr_curve" / "best" / "copied")
    assert list(opened(tmp_path).runs()) == ["lr_curve"]
    assert list(opened(tmp_path / "lr_curve").runs()) == ["."]
    assert losses(opened(tmp_path / "lr_curve" / "lr_curve")) == [0.25]


def test_a_reload_reads_only_new_bytes_and_keeps_unchanged_runs(tmp_path, reads):
    live = by_epoch(tmp_path / "live", [1.0] * 200)
    by_epoch(tmp_path / "done")
    record_a_run(tmp_path / "ours")
    directory = opened(tmp_path)
    before = directory.runs()
    reads.clear()
    directory.refresh()
    assert (reads, directory.runs()) == ([], before)

    live.add(200, {"val_loss": 0.5})
    by_epoch(tmp_path / "new", [1.0])
    directory.refresh()
    after = directory.runs()
    assert sum(reads) < 1000 < live.path().stat().st_size / 10
    assert [name for name in before if after[name] is before[name]] == ["done", "ours"]
    assert losses(directory, "live") == [1.0] * 200 + [0.5]
    assert len(before["live"].metric("val_loss")) == 200


def test_a_torn_tail_is_waited_for(tmp_path):
    directory, data = LogDirectory({"": str(tmp_path)}), b"".join(RECORDS)
    for size in range(1, len(data) + 1):
        with (tmp_path / NAME).open("ab") as file:
            file.write(data[size - 1 : size])
        directory.refresh()
        assert directory.problems == []
        assert (losses(directory) if directory.runs() else []) == LOSSES[: size // SIZE]


@pytest.mark.parametrize("at", range(SIZE))
def test_a_flipped_byte_costs_one_record_and_is_reported_with_its_offset(tmp_path, at):
    data = bytearray(b"".join(RECORDS))
    data[2 * SIZE + at] ^= 0x10
    (tmp_path / NAME).write_bytes(data)
    directory = opened(tmp_path)
    assert losses(directory) == [*LOSSES[:2], *LOSSES[3:]]
    (problem,) = directory.problems
    assert str(tmp_path / NAME) in problem
    assert f"byte {2 * SIZE} " in problem


def test_records_appended_after_a_cut_one_are_recovered(tmp_path):
    (tmp_path / NAME).write_bytes(b"".join([RECORDS[0], RECORDS[1][:20], *RECORDS[2:]]))
    directory = opened(tmp_path)
    assert losses(directory) == [LOSSES[0], *LOSSES[2:]]
    assert len(directory.problems) == 1


def test_a_hole_of_zeros_longer_than_a_block_is_crossed(tmp_path):
    (tmp_path / NAME).write_bytes(b"".join([*RECORDS[:2], bytes(5 << 20), *RECORDS[2:]]))
    assert losses(opened(tmp_path)) == LOSSES


def test_reports_on_one_file_are_limited(tmp_path):
    (tmp_path / NAME).write_bytes(framed(b"\xff" * 9) * 500 + b"".join(RECORDS))
    directory = opened(tmp_path)
    assert (len(directory.problems), losses(directory)) == (11, LOSSES)


def test_a_record_beyond_the_size_limit_is_refused_without_waiting_for_it(tmp_path):
    length = (2**31).to_bytes(8, "little")
    header = length + masked_crc(length).to_bytes(4, "little")
    (tmp_path / NAME).write_bytes(header + b"".join(RECORDS))
    directory = opened(tmp_path)
    assert losses(directory) == LOSSES
    assert "the limit is 2,147,483,647" in directory.problems[0]


def test_a_record_of_too_many_fields_is_refused(tmp_path):
    (tmp_path / NAME).write_bytes(framed(b"\x10\x01" * 100_001) + b"".join(RECORDS))
    directory = opened(tmp_path)
    assert losses(directory) == LOSSES
    assert "more than 100,000 fields" in directory.problems[0]


def test_a_newer_format_is_reported_once_a_file(tmp_path):
    message = event_pb2.Event()
    value = message.summary.value.add(tag="lr_curve/metrics")
    value.metadata.plugin_data.plugin_name = "lr_curve"
    value.tensor.string_val.append(b'{"version": 99}')
    (tmp_path / f"{NAME}.lr_curve").write_bytes(framed(message.SerializeToString()) * 30)
    (problem,) = opened(tmp_path).problems
    assert "Upgrade" in problem


@pytest.mark.parametrize("count", [2, 5, 8], ids=["shorter", "as long", "longer"])
@pytest.mark.parametrize("renamed", [False, True])
def test_a_replaced_file_is_read_anew(tmp_path, count, renamed):
    (tmp_path / NAME).write_bytes(b"".join(RECORDS))
    os.utime(tmp_path / NAME, (1, 1))
    directory = opened(tmp_path)
    target = tmp_path / ("new" if renamed else NAME)
    target.write_bytes(b"".join(record("val_loss", 2.0, step + 1) for step in range(count)))
    target.replace(tmp_path / NAME)
    directory.refresh()
    assert (losses(directory), directory.problems) == ([2.0] * count, [])


def test_a_deleted_run_goes_and_a_missing_root_is_a_problem_until_it_appears(tmp_path):
    directory = opened(tmp_path / "runs")
    assert directory.problems == [f"{tmp_path / 'runs'} cannot be read: it does not exist."]
    by_epoch(tmp_path / "runs" / "a")
    by_epoch(tmp_path / "runs" / "b")
    directory.refresh()
    assert (list(directory.runs()), directory.problems) == (["a", "b"], [])
    shutil.rmtree(tmp_path / "runs" / "a")
    directory.refresh()
    assert list(directory.runs()) == ["b"]


def test_long_rates_of_a_replaced_file_are_never_served_from_the_new_one(tmp_path):
    record_a_run(tmp_path, steps=70_000)
    curve = next(iter(opened(tmp_path).runs()["."].rates.values()))
    assert curve.series().values.tolist() == [0.5] * 70_000
    (file,) = (tmp_path / "lr_curve").glob("events*")
    file.write_bytes(b"\1" + file.read_bytes())
    with pytest.raises(OSError, match="has changed"):
        curve.series()


def test_odd_files_and_links_hide_no_run(tmp_path):
    root = tmp_path / "runs"
    by_epoch(root / "good")
    by_epoch(tmp_path / "elsewhere")
    (root / "odd").mkdir()
    (root / "odd" / "events.out.tfevents.1.empty").touch()
    (root / "odd" / "events.out.tfevents.2.text").write_text("not an event file\n" * 9)
    os.mkfifo(root / "odd" / "events.out.tfevents.3.pipe")
    (root / "odd" / "events.out.tfevents.4.dangling").symlink_to("nowhere")
    (root / "odd" / "events.out.tfevents.5.loop").symlink_to("events.out.tfevents.5.loop")
    (root / "odd" / "up").symlink_to(root)
    (root / "odd" / "further up").symlink_to(tmp_path)
    (root / "alias").symlink_to(root / "good")
    (root / "linked").symlink_to(tmp_path / "elsewhere")
    directory = opened(root)
    assert list(directory.runs()) == ["good", "linked"]
    named = [kind for kind in ("text", "pipe", "loop") if kind in " ".join(directory.problems)]
    assert (len(directory.problems), len(named)) == (3, 3)


def test_an_unreadable_file_is_reported_and_tried_again(tmp_path, monkeypatch):
    by_epoch(tmp_path / "good")
    locked, real = by_epoch(tmp_path / "locked").path(), LocalScan.open

    def refusing(store, path):  # Permissions do not stop root.
        if path == str(locked):
            raise PermissionError(13, "Permission denied")
        return real(store, path)

    with monkeypatch.context() as patched:
        patched.setattr(LocalScan, "open", refusing)
        directory = opened(tmp_path)
    assert list(directory.runs()) == ["good"]
    assert directory.problems == [f"{locked} cannot be read: Permission denied."]
    directory.refresh()
    assert (losses(directory, "locked"), directory.problems) == (LOSSES, [])


def test_a_run_that_cannot_be_assembled_hides_no_other(tmp_path, monkeypatch):
    by_epoch(tmp_path / "bad")
    by_epoch(tmp_path / "good")
    real = assembly.assemble
    monkeypatch.setattr(
        assembly, "assemble", lambda name, *rest: real(name, *rest) if name == "good" else 1 / 0
    )
    with pytest.warns(UserWarning, match="bad cannot be shown"):
        assert list(load(tmp_path).runs) == ["good"]


def test_images_are_stepped_over_unread(tmp_path, reads):
    image = event_pb2.Event()
    image.summary.value.add(tag="sample").image.encoded_image_string = bytes(1 << 20)
    blob = image.SerializeToString()
    big = len(blob).to_bytes(8, "little")
    big += masked_crc(big).to_bytes(4, "little") + blob + masked_crc(blob).to_bytes(4, "little")
    (tmp_path / NAME).write_bytes(b"".join(big * 4 + scalar for scalar in RECORDS))
    assert losses(opened(tmp_path)) == LOSSES
    assert sum(reads) < 3 << 20


def test_scalars_that_share_an_event_with_an_image_are_kept_and_checked(tmp_path):
    records = []
    for step, loss in enumerate(LOSSES, 1):
        message = event("val_loss", loss, step)
        picture = message.summary.value.add(tag="sample").image
        picture.encoded_image_string = bytes(2 * scalars.MAX_VALUE)
        message.summary.value.add(tag="lr", simple_value=0.5)
        records.append(bytearray(framed(message.SerializeToString())))
    records[1][1000] ^= 1
    (tmp_path / NAME).write_bytes(b"".join(records))
    directory = opened(tmp_path)
    assert losses(directory) == [LOSSES[0], *LOSSES[2:]]
    assert directory.runs()["."].rates["lr"].series().steps.tolist() == [1, 3, 4, 5]
    assert "checksum" in directory.problems[0]


def test_small_runs_appear_whole_while_a_big_one_is_still_being_read(tmp_path, monkeypatch):
    big = by_epoch(tmp_path / "a big one", [1.0] * 100).path()
    Log(tmp_path / "small").add(1, {"lr": 0.5}, "train").add(1, {"loss": 0.25}, "validation")
    directory, real = LogDirectory({"": str(tmp_path)}), LocalScan.open
    reached, carry_on = threading.Event(), threading.Event()

    def slow(store, path):
        if path == str(big):
            reached.set()
            carry_on.wait(60)
        return real(store, path)

    monkeypatch.setattr(LocalScan, "open", slow)
    thread = threading.Thread(target=directory.refresh)
    thread.start()
    assert reached.wait(60)
    early, progress = directory.runs(), directory.progress
    carry_on.set()
    thread.join()
    total = sum(file.stat().st_size for file in tmp_path.rglob("events*"))
    assert [(name, run.monitor, list(run.rates)) for name, run in early.items()] == [
        ("small", "validation/loss", ["lr"])
    ]
    assert progress == (total - big.stat().st_size, total)
    assert (directory.progress, len(directory.runs())) == ((total, total), 2)
