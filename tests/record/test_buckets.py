# ruff: noqa: F811
"""Recording to S3. A checkpoint's bytes name its epoch, so that a test knows whose they are."""

import sys
import time
import warnings
from pathlib import Path

import fsspec
import numpy as np
import pytest

from tb_lr_plugin import Recorder, load
from tb_lr_plugin._checkpoints.history import CheckpointHistory
from tb_lr_plugin._checkpoints.status import Locator
from tb_lr_plugin._format import records
from tb_lr_plugin._storage import log_files, retry
from tests.storage.buckets import bucket, s3_server  # noqa: F401
from tests.storage.gated_s3 import gate  # noqa: F401
from tests.support import run_python, run_snippets

LOSSES = {1: 0.9, 2: 0.5, 3: 0.3, 4: 0.4, 5: 0.6}


def weights(epoch):
    return f"weights of epoch {epoch}".encode()


def train(recorder, epochs, save=None):
    """`save` takes the epoch, writes a checkpoint and returns its path."""
    for epoch in epochs:
        for step in range(10 * epoch - 9, 10 * epoch + 1):
            recorder.step(lr=1 / step)
        recorder.log_metrics({"val_loss": LOSSES[epoch]}, epoch=epoch)
        if save:
            recorder.log_checkpoint(save(epoch))


def saver(path):
    def save(epoch):
        with fsspec.open(str(path).format(epoch), "wb") as file:
            file.write(weights(epoch))
        return str(path).format(epoch)

    return save


def assert_whole(run, epochs=5):
    rates = run.learning_rates["default"]
    assert rates.steps.tolist() == list(range(1, 10 * epochs + 1))
    assert rates.values.tolist() == [1 / step for step in range(1, 10 * epochs + 1)]
    assert run.metrics["val_loss"].values.tolist() == list(LOSSES.values())[:epochs]


def kept(bucket):
    names = bucket.files.find(f"{bucket.url}/run/lr_curve/best")
    return sorted(bucket.files.cat_file(name) for name in names if not name.endswith("kept.json"))


def eventually(condition):
    for _ in range(3000):
        if condition():
            return
        time.sleep(0.02)
    pytest.fail("it never happened")


def test_a_run_and_its_best_go_to_the_bucket(bucket, gate, tmp_path):
    with Recorder(f"{bucket.url}/run/", keep_best=2) as recorder:
        train(recorder, LOSSES, saver(tmp_path / "last [1].pt"))
    assert kept(bucket) == [weights(3), weights(4)]
    assert not list(gate.temporary.iterdir())

    gate.requests.clear()
    run = load(bucket.url).runs["run"]
    assert_whole(run)
    statuses = [checkpoint.status for checkpoint in run.checkpoints]
    assert statuses == ["overwritten", "overwritten", "present", "present", "unchecked"]
    assert bucket.files.cat_file(run.best().checkpoint.path) == weights(3)
    assert not [path for _, path in gate.requests if path.endswith(".pt")]


def test_the_log_comes_first_the_manifest_last_and_then_the_old_best_goes(bucket, gate, tmp_path):
    save = saver(tmp_path / "{}.pt")
    with Recorder(f"{bucket.url}/run") as recorder:
        train(recorder, [1], save)
    [folder] = bucket.files.ls(f"{bucket.url}/run/lr_curve/best")
    bucket.files.pipe_file(f"{folder}/notes.txt", b"the user's own")
    gate.requests.clear()
    with Recorder(f"{bucket.url}/run") as recorder:
        train(recorder, [2], save)
    writes = [(m, path.rpartition("/")[2]) for m, path in gate.requests if m in ("PUT", "DELETE")]
    assert [write for write in writes if not write[1].endswith(".lr_curve")] == [
        ("PUT", "2.pt"),
        ("PUT", "kept.json"),
        ("DELETE", "1.pt"),
        ("DELETE", "kept.json"),
    ]
    assert any(
        name.endswith(".lr_curve") for _, name in writes[: writes.index(("PUT", "kept.json"))]
    )
    assert kept(bucket) == [b"the user's own", weights(2)]


def test_a_resume_finds_its_step_and_remembers_the_best(bucket, gate, tmp_path):
    for epochs in ([1, 2, 3], [4, 5]):
        gate.requests.clear()
        with Recorder(f"{bucket.url}/run") as recorder:
            train(recorder, epochs, saver(tmp_path / "last.pt"))
    assert not [path for _, path in gate.requests if path.endswith(".pt")]
    assert_whole(load(bucket.url).runs["run"])
    assert kept(bucket) == [weights(3)]


def test_the_best_is_saved_for_the_keeper_alone(bucket, gate):
    with Recorder(f"{bucket.url}/run") as recorder:
        for epoch, loss in LOSSES.items():
            recorder.step()
            recorder.log_metrics({"val_loss": loss}, epoch)
            recorder.save_if_best(lambda path, epoch=epoch: saver(path)(epoch), "model.pt")
    gate.requests.clear()
    run = load(bucket.url).runs["run"]
    assert [checkpoint.status for checkpoint in run.checkpoints] == [
        "missing",
        "missing",
        "present",
    ]
    assert kept(bucket) == [bucket.files.cat_file(run.best().checkpoint.path)] == [weights(3)]
    assert not [path for _, path in gate.requests if path.endswith(".pt")]


def test_objects_go_with_the_size_of_the_log_and_not_with_its_flushes(bucket, gate, monkeypatch):
    monkeypatch.setattr(log_files, "PART_BYTES", 30_000)
    rates = np.random.default_rng(0).random(5000)
    with Recorder(f"{bucket.url}/run") as recorder:
        for step, rate in enumerate(rates.tolist(), 1):
            recorder.step(lr=rate)
            if step % 25 == 0:
                recorder.log_metrics({"val_loss": 1 / step})
    sizes = bucket.files.du(bucket.url, total=False).values()
    assert 1 < len(sizes) <= sum(sizes) / 30_000 + 1 < 10
    run = load(bucket.url).runs["run"]
    assert np.array_equal(run.learning_rates["default"].values, rates)
    assert len(run.metrics["val_loss"].steps) == 200


def test_training_goes_on_while_the_store_does_not_answer(bucket, gate, tmp_path, monkeypatch):
    monkeypatch.setattr(retry, "PATIENCE_SECONDS", 100)
    with Recorder(f"{bucket.url}/run") as recorder:
        train(recorder, [1])
        gate.open.clear()
        train(recorder, [2, 3, 4, 5], saver(tmp_path / "last.pt"))
        assert not kept(bucket)
        gate.open.set()
    assert_whole(load(bucket.url).runs["run"])
    assert kept(bucket) == [weights(3)]


def test_an_outage_warns_once_and_loses_nothing(bucket, gate, tmp_path, monkeypatch):
    monkeypatch.setattr(log_files, "PART_BYTES", 500)
    save = saver(tmp_path / "last.pt")
    with warnings.catch_warnings(record=True) as warned, Recorder(f"{bucket.url}/run") as recorder:
        warnings.simplefilter("always", UserWarning)
        train(recorder, [1], save)
        eventually(lambda: bucket.files.glob(f"{bucket.url}/run/lr_curve/best/*/kept.json"))
        gate.error = lambda request: 503
        train(recorder, [2, 3, 4], save)
        for _ in range(5):
            assert gate.failed.acquire(timeout=60)
        assert kept(bucket) == [weights(1)]
        gate.error = lambda request: None
        train(recorder, [5], save)
    [message] = [str(w.message) for w in warned if "tb_lr_plugin:" in str(w.message)]
    assert "Training goes on" in message
    assert_whole(load(bucket.url).runs["run"])
    assert kept(bucket) == [weights(3)]
    assert not list(gate.temporary.iterdir())


def test_an_outage_at_the_end_leaves_the_rest_on_disk(bucket, gate, tmp_path, monkeypatch):
    save = saver(tmp_path / "last.pt")
    with warnings.catch_warnings(record=True) as warned, Recorder(f"{bucket.url}/run") as recorder:
        warnings.simplefilter("always", UserWarning)
        train(recorder, [1], save)
        eventually(lambda: bucket.files.glob(f"{bucket.url}/run/lr_curve/best/*/kept.json"))
        monkeypatch.setattr(retry, "PATIENCE_SECONDS", 0.2)
        gate.error = lambda request: 503
        train(recorder, [2, 3], save)
    said = " ".join(str(w.message) for w in warned)
    assert kept(bucket) == [weights(1)]
    [best] = [path for path in gate.temporary.glob("*/last.pt") if str(path) in said]
    assert best.read_bytes() == weights(3)
    [segment] = gate.temporary.glob("*/*.lr_curve")
    assert f"Copy the files in {segment.parent} to {bucket.url}/run/lr_curve/" in said
    bucket.upload(segment.parent, "run/lr_curve")
    gate.error = lambda request: None
    assert_whole(load(bucket.url).runs["run"], epochs=3)


def test_an_attempt_that_begins_in_an_outage_still_comes_last(bucket, gate):
    for _ in range(2):
        with Recorder(f"{bucket.url}/run") as recorder:
            recorder.step(lr=9.0)
    gate.error = lambda request: 503
    with Recorder(f"{bucket.url}/run") as recorder:
        with pytest.warns(UserWarning, match="could not read the earlier attempts"):
            train(recorder, [1])
        gate.error = lambda request: None
    assert_whole(load(bucket.url).runs["run"], epochs=1)


def test_a_process_that_ends_in_an_exception_sends_its_last_steps(bucket, gate, monkeypatch):
    code = """
        import sys
        from tb_lr_plugin import Recorder
        recorder = Recorder(sys.argv[1])
        for step in range(1, 11):
            recorder.step(lr=1 / step)
        raise SystemExit
    """
    # By name, since looking one up is what fails late in a shutdown.
    env = {"AWS_ENDPOINT_URL": f"http://localhost:{gate.port}", "no_proxy": "localhost"}
    run_python(code, f"{bucket.url}/run", env=env)
    assert load(bucket.url).runs["run"].learning_rates["default"].values[-1] == 1 / 10


def test_checkpoints_in_the_bucket_are_checked_and_kept_without_a_download(bucket, gate):
    save = saver(f"{bucket.url}/models/{{}}.pt")
    with Recorder(f"{bucket.url}/run") as recorder:
        train(recorder, LOSSES, save)
    bucket.files.rm_file(f"{bucket.url}/models/1.pt")
    bucket.files.pipe_file(f"{bucket.url}/models/2.pt", weights(9))
    bucket.files.pipe_file(f"{bucket.url}/models/3.pt", weights(9))
    run = load(bucket.url).runs["run"]
    assert [c.status for c in run.checkpoints] == ["missing", "overwritten", *["present"] * 3]
    assert bucket.files.cat_file(run.best().checkpoint.path) == weights(3)
    assert not [path for method, path in gate.requests if method == "GET" and path.endswith(".pt")]

    for name in bucket.files.find(f"{bucket.url}/run"):
        bucket.files.cp_file(name, name.replace("/run/", "/archive/run/"))
        bucket.files.rm_file(name)
    moved = load(f"{bucket.url}/archive").runs["run"]
    assert moved.best().checkpoint.path.startswith(f"{bucket.url}/archive/run/lr_curve/best/")
    assert moved.checkpoints[4].status == "present"


def test_a_best_that_is_overwritten_before_its_copy_does_not_displace_the_old(bucket, gate):
    url = f"{bucket.url}/last.pt"
    with Recorder(f"{bucket.url}/run") as recorder:
        train(recorder, [1], saver(url))

    def overwrite(request):
        if "x-amz-copy-source" in request.headers:
            bucket.files.pipe_file(url, weights(9))

    gate.error = overwrite
    with (
        pytest.warns(UserWarning, match="before it could be"),
        Recorder(f"{bucket.url}/run") as recorder,
    ):
        train(recorder, [2], saver(url))
    assert kept(bucket) == [weights(1)]
    logs = load(bucket.url)
    assert (logs.best().checkpoint.status, logs.best(restorable=True).epoch) == ("overwritten", 1)


def test_a_downloaded_run_still_has_its_best(bucket, gate, tmp_path):
    with Recorder(f"{bucket.url}/run") as recorder:
        train(recorder, LOSSES, saver(tmp_path / "last.pt"))
    bucket.files.get(f"{bucket.url}/run", str(tmp_path / "down"), recursive=True)
    gate.requests.clear()
    best = load(tmp_path / "down").best().checkpoint
    assert (best.status, Path(best.path).read_bytes()) == ("present", weights(3))
    assert not gate.requests


def test_an_uploaded_run_is_hashed_unless_it_is_large(bucket, gate, tmp_path, monkeypatch):
    with Recorder(tmp_path / "run", keep_best=0) as recorder:
        train(recorder, [1, 2], saver(tmp_path / "run/{}.pt"))
    (tmp_path / "run/1.pt").write_bytes(weights(9))
    bucket.upload(tmp_path / "run", "run")
    assert [c.status for c in load(bucket.url).runs["run"].checkpoints] == [
        "overwritten",
        "present",
    ]
    monkeypatch.setattr("tb_lr_plugin._storage.bucket.LARGEST_DOWNLOAD", 4)
    assert [c.status for c in load(bucket.url).runs["run"].checkpoints] == ["unchecked"] * 2


def test_a_local_log_keeps_the_best_from_a_bucket_and_never_connects(bucket, gate, tmp_path):
    with Recorder(tmp_path / "run") as recorder:
        train(recorder, LOSSES, saver(f"{bucket.url}/{{}}.pt"))
    gate.requests.clear()
    run = load(tmp_path / "run").runs["."]
    assert [c.status for c in run.checkpoints] == [
        *["unchecked"] * 2,
        "present",
        *["unchecked"] * 2,
    ]
    assert Path(run.best().checkpoint.path).read_bytes() == weights(3)
    assert not gate.requests
    named = load(tmp_path / "run", checkpoint_dir=bucket.url).runs["."]
    assert {checkpoint.status for checkpoint in named.checkpoints} == {"present"}


def test_a_log_in_a_bucket_leads_nowhere_else(bucket, gate, tmp_path):
    (tmp_path / "file").write_bytes(b"x")
    for place in (
        records.Place(absolute=str(tmp_path / "file")),
        records.Place(absolute=f"http://127.0.0.1:{gate.port}/file"),
        records.Place(absolute=f"s3://127.0.0.1:{gate.port}/file"),
        records.Place(relative="../../other/file"),
        records.Place(relative=str(tmp_path / "file")),
    ):
        saved = records.Save("id", 1, place, "torch", records.Fingerprint({"": 1}, "0"))
        assert (
            Locator(f"{bucket.url}/run", None).locate(CheckpointHistory(saved)).status
            == "unchecked"
        )
    assert not gate.requests


def test_snippets_fetch_an_object_a_folder_and_a_prefix(bucket, gate, tmp_path):
    import orbax.checkpoint as ocp

    with Recorder(f"{bucket.url}/orbax", keep_best=3) as recorder:
        for epoch, loss in enumerate([2.0, 1.0, 3.0], 1):
            recorder.step(lr=0.1)
            recorder.log_metrics({"val_loss": loss}, epoch=epoch)
            with ocp.StandardCheckpointer() as checkpointer:
                checkpointer.save(tmp_path / f"it's {epoch}", {"w": np.full(2, loss**2)})
            recorder.log_checkpoint(tmp_path / f"it's {epoch}")
    for name in ("model.pt", "ckpt-1.index", "ckpt-1.data-00000-of-00001", "ckpt-10.index"):
        bucket.files.pipe_file(f"{bucket.url}/models/{name}", name.encode())
    with Recorder(f"{bucket.url}/others") as recorder:
        recorder.log_checkpoint(f"{bucket.url}/models/model.pt")
        recorder.log_checkpoint(f"{bucket.url}/models/ckpt-1")
    runs = load(bucket.url).runs
    best = runs["orbax"].best().checkpoint
    # These two are not real checkpoints, so they run only as far as the framework's import.
    file, prefix = (
        c.snippet().partition(f"import {name}")[0]
        for c, name in zip(runs["others"].checkpoints, ("torch", "tensorflow"), strict=True)
    )
    before = "import numpy as np; state = {'w': np.zeros(2)}; evaluate = len"
    listed = "result = sorted(os.listdir(fetched + '/0'))"
    results = run_snippets(
        {
            "restore": (before, best.snippet(), "result = state['w']"),
            "average": (before, best.snippet("average"), "result = state['w']"),
            "file": ("", file, listed),
            "prefix": ("", prefix, listed),
        },
        env={"TMPDIR": str(gate.temporary)},
    )
    assert results == {
        "restore": [1.0, 1.0],
        "average": pytest.approx([(4 + 1 + 9) / 3] * 2),
        "file": ["model.pt"],
        "prefix": ["ckpt-1.data-00000-of-00001", "ckpt-1.index"],
    }
    assert best.snippet().startswith("# Needs: state")


def test_a_refused_login_and_a_missing_bucket_fail_at_construction(bucket, gate):
    with pytest.raises(FileNotFoundError, match="no such bucket"):
        Recorder(f"{bucket.url}-not/run")
    gate.error = lambda request: 403
    with pytest.raises(PermissionError, match="Set AWS_ACCESS_KEY_ID"):
        Recorder(f"{bucket.url}/run")


def test_a_login_that_may_only_read_is_told_so(bucket, gate):
    gate.error = lambda request: 403 if request.method == "PUT" else None
    with warnings.catch_warnings(record=True) as warned, Recorder(f"{bucket.url}/run") as recorder:
        warnings.simplefilter("always", UserWarning)
        train(recorder, [1])
        eventually(lambda: any("who may list, read, write" in str(w.message) for w in warned))
        gate.error = lambda request: None
    assert_whole(load(bucket.url).runs["run"], epochs=1)


def test_a_missing_driver_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "gcsfs", None)
    monkeypatch.delitem(sys.modules["fsspec.registry"]._registry, "gs", raising=False)
    with pytest.raises(ImportError, match=r"pip install 'tb_lr_plugin\[gcs\]'"):
        Recorder("gs://bucket/run")


@pytest.mark.parametrize(
    "log_dir", ["ftp://127.0.0.1/run", "s3://", "s3://a/../b", Path("s3://a/b")]
)
def test_a_url_that_cannot_work_is_refused(log_dir):
    with pytest.raises(ValueError, match="log_dir"):
        Recorder(log_dir)
