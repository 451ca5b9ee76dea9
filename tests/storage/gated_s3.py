"""moto's S3 behind a gate that a test can stall, shut or lock."""

import tempfile
import threading

import pytest
from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from werkzeug import Request, Response
from werkzeug.serving import make_server

from tb_lr_plugin._storage import retry
from tests.storage.buckets import point_s3_at

ERRORS = {503: "ServiceUnavailable", 403: "InvalidAccessKeyId"}


class Gate:
    def __init__(self):
        self._store = DomainDispatcherApplication(create_backend_app)
        #: Requests wait while it is clear.
        self.open = threading.Event()
        self.open.set()
        #: Takes a request, and returns one of ERRORS or None.
        self.error = lambda request: None
        self.failed = threading.Semaphore(0)
        #: The method and the path of each that got through.
        self.requests = []

    def __call__(self, environ, start_response):
        request = Request(environ)
        self.open.wait(120)
        if status := self.error(request):
            request.get_data()
            self.failed.release()
            body = f"<Error><Code>{ERRORS[status]}</Code><Message>No.</Message></Error>"
            return Response(body, status)(environ, start_response)
        self.requests.append((request.method, request.path))
        return self._store(environ, start_response)


@pytest.fixture
def gate(bucket, monkeypatch, tmp_path):
    """All clients go through it, but for `bucket.files`. moto's servers share their objects."""
    gate = Gate()
    server = make_server("127.0.0.1", 0, gate, threaded=True)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    gate.port = server.port
    point_s3_at(f"http://127.0.0.1:{server.port}", monkeypatch)
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")  # The retries under test are ours.
    monkeypatch.setattr(retry, "_FIRST_PAUSE", 0.02)
    gate.temporary = tmp_path / "temporary"
    gate.temporary.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(gate.temporary))
    yield gate
    gate.open.set()
    server.shutdown()
