"""Saying what a checkpoint is: from any file, at a bounded cost, and from an untrusted log."""

import os
import pickle
import tracemalloc
import zipfile

import numpy as np
import pytest
import torch

from tb_lr_plugin._checkpoints import formats
from tests.frameworks.torch import loop
from tests.support import run_python

BULK = {
    "array": lambda: np.ones(20_000_000, np.uint8),
    "text": lambda: "x" * 20_000_000,
    "list": lambda: list(range(500_000)),
    "dicts": lambda: [{} for _ in range(390_000)],
    "sets": lambda: [set() for _ in range(390_000)],
}


def measured(path):
    """The description, and the megabytes that it took."""
    tracemalloc.start()
    try:
        return formats.describe(str(path)), tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("protocol", "zipped"), [(2, True), (5, True), (2, False), (4, False)])
@pytest.mark.parametrize("bulk", ["array", "text"])
def test_long_data_is_skipped_and_the_model_is_found(tmp_path, bulk, protocol, zipped):
    content = {"replay": BULK[bulk](), "actor": loop.network().state_dict()}
    options = {"pickle_protocol": protocol, "_use_new_zipfile_serialization": zipped}
    torch.save(content, tmp_path / "last", **options)
    found, megabytes = measured(tmp_path / "last")
    assert found.format == "torch"
    assert [part["keys"] for part in found.details["parts"]] == [["actor"]]
    assert found.details["weights_only"] == (bulk == "text" and protocol == 2 and zipped)
    assert megabytes < 10


@pytest.mark.parametrize("bulk", ["list", "dicts", "sets"])
def test_many_small_objects_take_bounded_memory(tmp_path, bulk):
    content = {"model": loop.network().state_dict(), "history": BULK[bulk]()}
    torch.save(content, tmp_path / "last.ckpt", pickle_protocol=4)
    found, megabytes = measured(tmp_path / "last.ckpt")
    assert found.format == "torch"
    assert formats.holds_weights(found.format, found.details)
    assert megabytes < 50


def test_another_programs_file_is_named_by_its_suffix_and_not_read(tmp_path):
    with zipfile.ZipFile(tmp_path / "images.pt", "w") as archive:
        for number in range(10_000):
            archive.writestr(f"{number}.png", b"")
    (tmp_path / "agent").write_bytes(pickle.dumps(bytes(5_000_000)))
    (tmp_path / "empty.keras").touch()
    (tmp_path / "cut.ckpt").write_bytes(b"PK\x03\x04")
    os.mkfifo(tmp_path / "pipe.pt")
    expected = {"images.pt": "torch", "agent": "unknown", "cut.ckpt": "lightning"}
    for name, kind in (expected | {"pipe.pt": "torch", "absent.h5": "keras-h5"}).items():
        found, megabytes = measured(tmp_path / name)
        assert (found.format, found.details) == (kind, {})
        assert megabytes < 1
    assert formats.describe(str(tmp_path / "empty.keras")).format == "keras"


@pytest.mark.parametrize(
    ("given", "path", "kind"),
    [
        ("memory://a/model.index", "memory://a/model", "tf-checkpoint"),
        ("memory://a/checkpoint-5/", "memory://a/checkpoint-5", "huggingface"),
        ("memory://m.bin.index.json", "memory://m.bin.index.json", "torch"),
    ],
)
def test_a_url_is_described_by_its_name(given, path, kind):
    assert formats.describe(given) == formats.Description(path, kind, {})


def test_an_ill_typed_detail_is_dropped_alone():
    stored = {"custom_objects": ["Mine"], "lambdas": "yes", "callbacks": [3], "later": 1}
    assert formats.FORMATS["keras"].checked(stored) == {"custom_objects": ["Mine"]}


def test_only_a_file_known_to_have_no_model_holds_no_weights():
    assert not formats.holds_weights("torch", {"parts": [{"keys": [], "role": "optimizer"}]})
    assert not formats.holds_weights("tf-checkpoint", {"keys": ["opt"], "optimizers": ["opt"]})
    assert formats.holds_weights("torch", {"parts": "ill-typed"})
    assert formats.holds_weights("a later release's", {})


def test_the_formats_import_no_framework():
    code = "import sys, tb_lr_plugin._checkpoints.snippets; print(*sys.modules)"
    assert not {"torch", "tensorflow", "keras", "h5py", "jax"} & set(run_python(code).split())
