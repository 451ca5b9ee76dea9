"""The settings of TensorBoard's HParams plugin, as its own code and PyTorch's write them."""

import pytest
from tensorboard.compat.proto import event_pb2
from tensorboard.plugins.hparams import summary_v2

from tb_lr_plugin import load
from tb_lr_plugin._read.events import scanner
from tests.analysis.sweeps.logs import falling, grid, recorded, third_party
from tests.read.logs import BEGINNING, Log, by_epoch, framed, only_run, opened, record

GIVEN = {"batch_size": 32, "dropout": 0.25, "model": "résumé", "tied": True}


def settings(values):
    summary = summary_v2.hparams_pb(values, start_time_secs=BEGINNING).SerializeToString()
    event = event_pb2.Event(wall_time=BEGINNING)
    event.summary.MergeFromString(summary)
    return framed(event.SerializeToString())


def append(log, data):
    log.folder.mkdir(parents=True, exist_ok=True)
    with log.path().open("ab") as file:
        file.write(data)


def test_they_are_read_with_their_types_and_later_ones_count(tmp_path):
    append(log := Log(tmp_path), settings({**GIVEN, "dropout": 0.5}))
    by_epoch(log)
    directory = opened(tmp_path)
    assert directory.runs()["."].hparams["dropout"] == 0.5
    append(log, settings({"dropout": 0.25}))
    directory.refresh()
    assert repr(directory.runs()["."].hparams) == repr(GIVEN)


@pytest.mark.parametrize("before_the_end", [20, 60, 400])
def test_a_record_across_the_end_of_a_block_is_found(before_the_end, tmp_path):
    filler = record("lr", 0.5, 1)
    append(log := Log(tmp_path), filler * ((scanner.BLOCK - before_the_end) // len(filler)))
    append(log, settings(GIVEN) + filler)
    assert only_run(tmp_path).hparams == GIVEN


def test_a_damaged_record_is_reported_and_gives_no_settings(tmp_path):
    append(log := Log(tmp_path), settings(GIVEN).replace(b"dropout", b"dropoux"))
    by_epoch(log)
    directory = opened(tmp_path)
    assert directory.runs()["."].hparams == {}
    assert "checksum" in directory.problems[0]


def test_keras_writes_them_beside_its_two_folders(tmp_path):
    append(log := Log(tmp_path), settings(GIVEN))
    log.add(0, {"epoch_learning_rate": 0.5}, "train").add(0, {"epoch_loss": 1.0}, "validation")
    assert only_run(tmp_path).hparams == GIVEN


def test_a_recorded_run_takes_them_and_keeps_its_own(tmp_path):
    recorded(tmp_path, 0.1, [1.0], dropout=0.125)
    append(Log(tmp_path), settings(GIVEN))
    assert only_run(tmp_path).hparams == {**GIVEN, "dropout": 0.125}


def test_the_folder_that_pytorch_makes_for_them_is_no_run(tmp_path):
    writers = pytest.importorskip("torch.utils.tensorboard")
    with writers.SummaryWriter(tmp_path) as writer:
        for step, loss in enumerate(falling(1, 3)):
            writer.add_scalar("val_loss", loss, step)
        writer.add_hparams(GIVEN, {"hparam/loss": 1.0})
    run = only_run(tmp_path)
    assert (run.hparams, run.metric_names) == (GIVEN, ("val_loss",))


def test_they_tell_third_party_sweeps_apart(tmp_path):
    for size in (16, 64):
        grid(tmp_path / str(size), {1e-3: [size], 1e-2: [size + 1]}, third_party)
        for run in (tmp_path / str(size)).iterdir():
            append(Log(run), settings({"batch_size": size}))
    found = load(tmp_path).compare()
    assert [sweep.label for sweep in found] == ["batch_size 16", "batch_size 64"]
