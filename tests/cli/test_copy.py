"""`tb-lr copy` puts whole, verified bytes at a path, or leaves that path as it was."""

import json
import os
from pathlib import Path

import pytest
from click.testing import CliRunner

from tb_lr_plugin import Recorder, _storage
from tb_lr_plugin._cli import main
from tests.cli.test_commands import tb_lr
from tests.logs import record, weights
from tests.storage.buckets import bucket, s3_server  # noqa: F401

# By layout: the files of a save, what is logged, DEST, and where each file must arrive.
LAYOUTS = {
    "file": (["m.keras"], ["m.keras"], "best.keras", ["best.keras"]),
    "into a folder": (["m.keras"], ["m.keras"], "in/", ["in/m.keras"]),
    "folder": (["m/a", "m/sub/b"], ["m"], "best", ["best/a", "best/sub/b"]),
    "prefix": (
        ["m.index", "m.data-00000-of-00001"],
        ["m"],
        "best",
        ["best.index", "best.data-00000-of-00001"],
    ),
    "shards": (
        ["m.safetensors.index.json", "shard.safetensors"],
        ["m.safetensors.index.json"],
        "best",
        ["best/m.safetensors.index.json", "best/shard.safetensors"],
    ),
    "parts": (["m.pt", "opt.pt"], ["m.pt", "opt.pt"], "best", ["best/m.pt", "best/opt.pt"]),
    "one of the parts": (["m.pt", "opt.pt"], ["m.pt", "opt.pt"], "best.pt", ["best.pt"]),
}


def content(name, epoch):
    return json.dumps({"of": [name, epoch], "weight_map": {"w": "shard.safetensors"}})


def tree(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_text() for path in files}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_file_arrives_and_is_replaced_only_if_asked(layout, tmp_path):
    files, logged, dest, arrivals = LAYOUTS[layout]
    with Recorder(tmp_path / "run") as recorder:
        for epoch, loss in enumerate([2.0, 1.0, 3.0], 1):
            recorder.step(lr=0.1)
            recorder.log_metrics({"val_loss": loss}, epoch=epoch)
            for name in files:
                (tmp_path / name).parent.mkdir(exist_ok=True)
                (tmp_path / name).write_text(content(name, epoch))
            for name in logged:
                recorder.log_checkpoint(tmp_path / name)

    def of(epoch):
        return {there: content(name, epoch) for there, name in zip(arrivals, files, strict=False)}

    out, command = tmp_path / "out", ("copy", tmp_path / "run", f"{tmp_path}/out/{dest}")
    printed = tb_lr(*command)
    assert tree(out) == of(2)
    assert str(out / arrivals[0]).startswith(printed.strip())
    assert tb_lr(*command) == printed
    assert "--force" in tb_lr(*command, "--latest", status=1)
    assert tree(out) == of(2)
    tb_lr(*command, "--latest", "--force")
    assert tree(out) == of(3)
    assert not list(out.glob(".*"))


@pytest.fixture
def logs(tmp_path):
    record(tmp_path / "run", [2.0, 1.0, 3.0], save=lambda e: tmp_path / f"{e}.keras", keep_best=0)
    (tmp_path / "out").mkdir()
    (tmp_path / "out/m.keras").write_text("the old one")
    return tmp_path / "run"


def test_a_lost_best_gives_the_next_with_a_warning(logs, tmp_path):
    (tmp_path / "2.keras").unlink()
    result = CliRunner().invoke(main, ["copy", str(logs), str(tmp_path / "m.keras")])
    assert (tmp_path / "m.keras").read_text() == weights(1, 2.0)
    assert "Warning: The best is run: epoch 2" in result.stderr


def test_a_best_in_a_bucket_is_downloaded(bucket, tmp_path):  # noqa: F811
    record(f"{bucket.url}/run", [2.0, 1.0, 3.0], save=lambda _: tmp_path / "last.keras")
    tb_lr("copy", f"{bucket.url}/run", tmp_path / "m.keras")
    assert (tmp_path / "m.keras").read_text() == weights(2, 1.0)


def flip_a_byte(source, target):
    Path(target).write_bytes(b"W" + Path(source).read_bytes()[1:])


def fill_the_disk(source, target):
    Path(target).write_text("wei")
    raise OSError(28, "No space left on device")


@pytest.mark.parametrize(
    ("fault", "cause"), [(flip_a_byte, "not those that were saved"), (fill_the_disk, "No space")]
)
def test_a_faulty_copy_changes_nothing(fault, cause, logs, tmp_path, monkeypatch):
    monkeypatch.setattr(_storage, "copy", fault)
    assert cause in tb_lr("copy", logs, tmp_path / "out/m.keras", "--force", status=1)
    assert tree(tmp_path / "out") == {"m.keras": "the old one"}
    assert os.listdir(tmp_path / "out") == ["m.keras"]


@pytest.mark.parametrize("theirs", [["w1", "thesis.tex"], ["w1", "w2"]])
def test_force_deletes_no_folder_that_holds_more_than_one_such_checkpoint(theirs, tmp_path):
    for path in ("saved/w7", *(f"out/{name}" for name in theirs)):
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).write_text(path)
    with Recorder(tmp_path / "run", monitor=None) as recorder:
        recorder.step(lr=0.1)
        recorder.log_checkpoint(tmp_path / "saved")
    assert "other files" in tb_lr("copy", tmp_path / "run", tmp_path / "out", "--force", status=1)
    assert sorted(tree(tmp_path / "out")) == sorted(theirs)


def test_a_kept_copy_and_a_url_are_no_destination(tmp_path):
    record(tmp_path / "run", [1.0, 2.0], save=lambda _: tmp_path / "m.keras")
    kept = tb_lr("best", tmp_path / "run", "--path").strip()
    assert "kept copies" in tb_lr("copy", tmp_path / "run", kept, "--latest", "--force", status=1)
    assert "local path" in tb_lr("copy", tmp_path / "run", "memory://best", status=2)


def test_rival_metrics_are_named_once(tmp_path):
    run = tmp_path / "run"
    run.mkdir()
    (run / "log.csv").write_text("epoch,val_acc,val_f1\n1,0.5,0.5\n2,0.75,0.75\n3,0.6,0.6\n")
    for epoch in (1, 2, 3):
        (run / f"epoch_{epoch}.keras").write_text(f"weights {epoch}")
    result = CliRunner().invoke(main, ["copy", str(run), str(tmp_path / "best.keras")])
    assert (result.exit_code, result.stderr.count("This goes by val_acc")) == (0, 1)
