"""A real S3 API on loopback. Import the fixtures `s3_server` and `bucket` where they are needed."""

import logging
import uuid
from pathlib import Path

import fsspec
import pytest
from moto.server import ThreadedMotoServer


class Bucket:
    def __init__(self, endpoint):
        self.endpoint = endpoint
        self.url = f"s3://test-{uuid.uuid4().hex}"
        self.files = fsspec.filesystem("s3", skip_instance_cache=True, use_listings_cache=False)
        self.files.mkdir(self.url)

    def upload(self, folder, to=""):
        paths = [path for path in Path(folder).rglob("*") if path.is_file()]
        prefix = f"{self.url}/{to}".rstrip("/")
        self.files.pipe({f"{prefix}/{p.relative_to(folder)}": p.read_bytes() for p in paths})


@pytest.fixture(scope="module")
def s3_server():
    """The URL of moto's server."""
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    server.stop()


def point_s3_at(endpoint, monkeypatch):
    """Every client, also of a child process, gets this endpoint and looks for no other keys."""
    for name, value in {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "testing",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": "/dev/null",
        "AWS_SHARED_CREDENTIALS_FILE": "/dev/null",
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
    }.items():
        monkeypatch.setenv(name, value)
    for name in ("AWS_PROFILE", "AWS_SESSION_TOKEN", "AWS_ENDPOINT_URL_S3"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setitem(fsspec.config.conf, "s3", {"endpoint_url": endpoint})
    fsspec.get_filesystem_class("s3").clear_instance_cache()


@pytest.fixture
def bucket(s3_server, monkeypatch):
    """An empty bucket."""
    point_s3_at(s3_server, monkeypatch)
    return Bucket(s3_server)
