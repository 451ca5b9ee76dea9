"""A mounted bucket gives every folder the time of the mount, whatever happens in it."""

import os
import stat
import time
from types import SimpleNamespace

import pytest

from tb_lr_plugin._storage import scan
from tests.read.logs import by_epoch, opened


def mount(monkeypatch, size, links):
    def frozen(path):
        result = os.stat(path)
        if not stat.S_ISDIR(result.st_mode):
            return result
        times = {"st_mtime_ns": 10**18, "st_ctime_ns": 10**18}
        return SimpleNamespace(st_ino=1, st_dev=1, st_size=size, st_nlink=links, **times)

    monkeypatch.setattr(scan, "os", SimpleNamespace(stat=frozen, scandir=os.scandir, path=os.path))


@pytest.mark.parametrize(("size", "links"), [(0, 2), (4096, 2), (4096, 1)])
def test_new_runs_and_files_appear_at_the_next_reload(tmp_path, monkeypatch, size, links):
    mount(monkeypatch, size, links)
    directory = opened(tmp_path)
    log = by_epoch(tmp_path / "a")
    directory.refresh()
    by_epoch(tmp_path / "b")
    by_epoch(log.again(), first=5)
    directory.refresh()
    assert {name: run.steps for name, run in directory.runs().items()} == {"a": 10, "b": 5}


def test_on_a_mount_that_passes_for_a_disk_they_appear_after_a_while(tmp_path, monkeypatch):
    mount(monkeypatch, 4096, 9)
    by_epoch(tmp_path / "a")
    directory = opened(tmp_path)
    by_epoch(tmp_path / "b")
    later = SimpleNamespace(time_ns=time.time_ns, monotonic=lambda: time.monotonic() + 121)
    monkeypatch.setattr(scan, "time", later)
    directory.refresh()
    assert list(directory.runs()) == ["a", "b"]
