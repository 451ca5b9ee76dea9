"""The folder of kept checkpoints. Each has a folder of its own, which appears atomically.

A manifest in it lists the files that we made, and nothing else is ever deleted.
"""

import contextlib
import json
import os
import shutil
import time
import uuid
from collections.abc import Iterable, Iterator

import msgspec

from tb_lr_plugin._checkpoints import fingerprints
from tb_lr_plugin._format.records import Mode

MANIFEST = "kept.json"
_STAGING = ".staging-"
_STALE_SECONDS = 3600


class Manifest(msgspec.Struct, frozen=True):
    checkpoint: str
    monitor: str
    mode: Mode
    value: float
    #: The attempt's number and the moment: among equal values the earliest stays.
    order: tuple[int, int]
    #: The size of each file, by its path within the folder.
    files: dict[str, int]


class BestStore:
    def __init__(self, folder: str) -> None:
        self.folder = folder

    def kept(self) -> dict[str, Manifest]:
        """By folder. One whose files are gone or cut short is left out, and left alone."""
        found = {}
        for folder in self._folders(staging=False):
            with contextlib.suppress(OSError, ValueError, msgspec.MsgspecError):
                with open(os.path.join(folder, MANIFEST), "rb") as file:
                    manifest = msgspec.convert(json.load(file), Manifest)
                stats = fingerprints.stat_members(folder + os.sep, manifest.files)
                if {name: result.st_size for name, result in stats.items()} == manifest.files:
                    found[folder] = manifest
        return found

    @contextlib.contextmanager
    def staging(self) -> Iterator[str]:
        """An empty folder to write in. Unless it is published, it is removed afterwards."""
        for folder in self._folders(staging=True):
            # A killed process left it. A younger one may belong to a process that still runs.
            with contextlib.suppress(OSError):
                if time.time() - _last_change(folder) > _STALE_SECONDS:
                    shutil.rmtree(folder)
        folder = os.path.join(self.folder, _STAGING + uuid.uuid4().hex)
        os.makedirs(folder)
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def seal(self, staging: str, manifest: Manifest) -> None:
        """Adds the manifest and forces all to disk, for the old best is about to go."""
        with open(os.path.join(staging, MANIFEST), "w", encoding="utf-8") as file:
            json.dump(msgspec.to_builtins(manifest), file, indent=1)
        for name in (*manifest.files, MANIFEST):
            descriptor = os.open(os.path.join(staging, name), os.O_RDWR if os.name == "nt" else 0)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

    def publish(self, staging: str, name: str) -> None:
        os.rename(staging, os.path.join(self.folder, name))

    def remove(self, folder: str, manifest: Manifest) -> None:
        for name in (*manifest.files, MANIFEST):
            with contextlib.suppress(FileNotFoundError):  # Another process may be at it too.
                os.remove(folder + os.sep + name)
        for subfolder, _, _ in os.walk(folder, topdown=False):
            with contextlib.suppress(OSError):  # It holds a file that is not ours.
                os.rmdir(subfolder)

    def _folders(self, staging: bool) -> list[str]:
        if not os.path.isdir(self.folder):
            return []
        with os.scandir(self.folder) as entries:
            return [
                entry.path
                for entry in entries
                if entry.is_dir(follow_symlinks=False)
                if entry.name.startswith(_STAGING) == staging
            ]


def duplicate(source: str, target: str, members: Iterable[str], link: bool) -> None:
    """`link` is only for a format that is never rewritten in place."""
    for member in members:
        os.makedirs(os.path.dirname(target + member), exist_ok=True)
        if link:
            with contextlib.suppress(OSError):  # Another device, or no hard links on this one.
                os.link(os.path.realpath(source + member), target + member)
                continue
        shutil.copyfile(source + member, target + member)


def _last_change(folder: str) -> float:
    paths = [folder, *(folder + member for member in fingerprints.members_of(folder))]
    return max(os.path.getmtime(path) for path in paths)
