"""Reading from object stores."""

import http.server
import json
import threading
import urllib.parse
from contextlib import contextmanager

import fsspec
import pytest

from tb_lr_plugin import Recorder, load
from tests.read.logs import LOSSES, by_epoch, opened, record, touch
from tests.storage.buckets import bucket, point_s3_at, s3_server  # noqa: F401
from tests.support import run_python

# ruff: noqa: F811

EVENTS = "events.out.tfevents.1.host"


@pytest.fixture
def project(tmp_path):
    by_epoch(tmp_path / "runs" / "third_party", first=1)
    touch(tmp_path / "checkpoints", "epoch_3.pt")
    return tmp_path


@contextmanager
def serving(answer):
    """`answer` takes a path, a query and the headers, and returns a status and a body."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            url = urllib.parse.urlparse(self.path)
            query = dict(urllib.parse.parse_qsl(url.query))
            status, body = answer(urllib.parse.unquote(url.path), query, self.headers)
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_bucket_gives_what_the_folder_gives(bucket, project):
    with Recorder(project / "runs" / "ours", keep_best=0) as recorder:
        for _ in range(40_000):
            recorder.step(lr=0.5)
    bucket.upload(project, "project")
    logs = load(f"{bucket.url}/project/runs/")
    best = logs.best()
    assert (best.run, best.value, best.epoch) == ("third_party", 0.125, 3)
    assert best.checkpoint.path == f"{bucket.url}/project/checkpoints/epoch_3.pt"
    assert best.checkpoint.status == "inferred"
    (rates,) = logs.runs["ours"].learning_rates.values()
    assert rates.values.tolist() == [0.5] * 40_000


def test_checkpoints_can_be_in_a_bucket_while_the_log_is_local(bucket, project):
    bucket.upload(project / "checkpoints", "kept")
    best = load(project / "runs", f"{bucket.url}/kept").best()
    assert best.checkpoint.path == f"{bucket.url}/kept/epoch_3.pt"


def test_a_run_beyond_the_first_thousand_objects_is_found(bucket, project):
    bucket.files.pipe({f"{bucket.url}/images/{index}.png": b"" for index in range(1001)})
    bucket.upload(project / "runs", "zebra")
    assert load(bucket.url).best().run == "zebra/third_party"


def test_a_reload_follows_objects_that_grow_change_and_go(bucket):
    def put(values):
        data = b"".join(record("val_loss", value, step) for step, value in enumerate(values))
        bucket.files.pipe(f"{bucket.url}/run/{EVENTS}", data)

    put(LOSSES[:2])
    directory = opened(bucket.url)
    first = directory.runs()["run"]
    directory.refresh()
    assert directory.runs()["run"] is first
    for values in (LOSSES, LOSSES[::-1], [9.0] * 7):
        put(values)
        directory.refresh()
        assert directory.runs()["run"].metric("val_loss").values.tolist() == values
    bucket.files.rm(f"{bucket.url}/run/{EVENTS}")
    directory.refresh()
    assert directory.runs() == {}


def test_a_missing_bucket_or_folder_is_named(bucket):
    for url in (f"{bucket.url}/nothing", f"{bucket.url}-not"):
        assert opened(url).problems == [f"{url} cannot be read: it does not exist."]


def test_a_refused_login_says_what_to_set(monkeypatch):
    refusal = b"<Error><Code>InvalidAccessKeyId</Code><Message>No such key</Message></Error>"
    with serving(lambda *request: (403, refusal)) as endpoint:
        point_s3_at(endpoint, monkeypatch)
        (problem,) = opened("s3://private/runs").problems
    assert "access was refused" in problem
    assert "AWS_PROFILE" in problem


def test_a_missing_driver_names_the_extra():
    printed = run_python("""
        import sys
        sys.modules["s3fs"] = sys.modules["gcsfs"] = None
        from tb_lr_plugin._read.directory import LogDirectory
        directory = LogDirectory({"a": "s3://a/runs", "b": "gs://b/runs", "c": "odd://c"})
        directory.refresh()
        print(*directory.problems, sep="\\n")
    """).splitlines()
    assert "pip install 'tb_lr_plugin[s3]'" in printed[0]
    assert "pip install 'tb_lr_plugin[gcs]'" in printed[1]
    assert "no driver for odd://" in printed[2]


def google_storage(folder):
    """The three calls of Google's JSON API that reading needs, on a bucket named "b"."""
    objects = {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}

    def described(name):
        facts = {"name": name, "bucket": "b", "size": str(len(objects[name])), "generation": "1"}
        return {"kind": "storage#object", "updated": "2021-01-01T00:00:00.000Z", **facts}

    def answer(path, query, headers):
        name = path.partition("/b/b/o")[2].lstrip("/")
        if name in objects and query.get("alt") == "media":
            first, last = map(int, headers["Range"].removeprefix("bytes=").split("-"))
            return 206, objects[name][first : last + 1]
        if name:
            return (200, json.dumps(described(name)).encode()) if name in objects else (404, b"{}")
        prefix = query.get("prefix", "")
        below = [name for name in objects if name.startswith(prefix)]
        deeper = [name for name in below if "delimiter" in query and "/" in name[len(prefix) :]]
        listing = {
            "items": [described(name) for name in below if name not in deeper],
            "prefixes": sorted({name[: name.index("/", len(prefix)) + 1] for name in deeper}),
        }
        return 200, json.dumps({"kind": "storage#objects", **listing}).encode()

    return answer


def point_gcs_at(endpoint, monkeypatch):
    from gcsfs.core import GCSFileSystem

    monkeypatch.setenv("STORAGE_EMULATOR_HOST", endpoint)
    options = {"endpoint_url": endpoint, "token": "anon", "project": "test"}
    for scheme in ("gs", "gcs"):
        monkeypatch.setitem(fsspec.config.conf, scheme, options)
        # The default subclass also speaks gRPC, which would not go to this endpoint.
        fsspec.register_implementation(scheme, GCSFileSystem, clobber=True)


def test_googles_driver_reads_too(project, monkeypatch):
    with serving(google_storage(project)) as endpoint:
        point_gcs_at(endpoint, monkeypatch)
        best = load("gs://b/runs").best()
    assert (best.value, best.checkpoint.path) == (0.125, "gs://b/checkpoints/epoch_3.pt")


def test_a_login_that_google_refuses_says_what_to_run(monkeypatch):
    refusal = json.dumps({"error": {"code": 403, "message": "No access"}}).encode()
    with serving(lambda *request: (403, refusal)) as endpoint:
        point_gcs_at(endpoint, monkeypatch)
        (problem,) = opened("gs://b/runs").problems
    assert "gcloud auth application-default login" in problem


def test_a_run_at_the_top_of_a_bucket_is_named_as_at_the_top_of_a_folder(bucket, tmp_path):
    with Recorder(tmp_path, keep_best=0) as recorder:
        recorder.step(lr=0.5)
    (file,) = (tmp_path / "lr_curve").iterdir()
    bucket.files.pipe(f"{bucket.url}/lr_curve/{file.name}", file.read_bytes())
    assert list(load(bucket.url).runs) == ["."]
