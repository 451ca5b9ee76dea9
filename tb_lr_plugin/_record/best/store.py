"""The folder of kept checkpoints, on a disk or in a bucket.

Each state of the weights has a folder of its own. A manifest is written last, and lists the files
that we made; nothing else is ever deleted. No folder is renamed and no file is opened a second
time for writing, since a mounted bucket allows neither.
"""

import contextlib
import json
import os
import shutil
import time
import uuid
from collections.abc import Collection

import msgspec

from tb_lr_plugin._checkpoints.members import is_contained
from tb_lr_plugin._format.records import BEST_FOLDER, Mode
from tb_lr_plugin._record import processes
from tb_lr_plugin._record.settings import Settings
from tb_lr_plugin._storage import DISK
from tb_lr_plugin._storage.paths import base_name, parent

MANIFEST = "kept.json"
_STAGING = ".staging-"
#: A staging folder of another machine's process is given up after it has been still for so long.
_STALE_SECONDS = 3600


class Manifest(msgspec.Struct, frozen=True):
    """The proof that a kept checkpoint is complete, and the list of its files."""

    checkpoint: str
    monitor: str
    mode: Mode
    #: None for the checkpoint that an attempt resumed from, if that has no score.
    value: float | None
    #: The numbers of the attempt and of the moment, which decide between equal scores.
    order: tuple[int, int]
    #: The size of each file, by its path within the folder.
    files: dict[str, int]


class BestStore:
    """The files of the kept copies, under `best/`. It keeps no state, so any thread may use it."""

    def __init__(self, settings: Settings) -> None:
        usual = f"{settings.folder}/{BEST_FOLDER}"
        self.folder = settings.best_folder or usual
        #: Where the copies of earlier attempts may be.
        self.folders = sorted({self.folder, usual})
        self.storage = settings.storage
        self._stagings = self.storage.scratch_for(self.folder)
        self._prefix = f"{_STAGING}{processes.this_one()}-"

    def home(self, label: str, checkpoint: str) -> str:
        """Returns the folder for the kept copies of one state of the weights."""
        return f"{self.folder}/{label}-{checkpoint}"

    def manifest_path(self, home: str, checkpoint: str) -> str:
        """Returns where a copy's manifest lies. All saves of one step share a folder."""
        first = home.endswith(f"-{checkpoint}")
        return f"{home}/{MANIFEST}" if first else f"{home}/kept-{checkpoint}.json"

    def sizes(self) -> dict[str, int]:
        """Returns the size of every file in the store, by its path."""
        files = [f"{top}/{file}" for top in self.folders for file in self.storage.below(top)]
        return {path: found.size for path, found in self.storage.stats(files).items()}

    def is_published(self, home: str, checkpoint: str) -> bool:
        """Whether a checkpoint's copy has a legible manifest, which shows it to be complete."""
        with contextlib.suppress(FileNotFoundError, ValueError, msgspec.MsgspecError):
            data = self.storage.bounded(self.storage.read, self.manifest_path(home, checkpoint))
            return msgspec.convert(json.loads(data), Manifest).checkpoint == checkpoint
        return False

    def publish(self, home: str, manifest: Manifest) -> None:
        """Writes a copy's manifest, and forces it, the files and their folders' entries to disk."""
        files = [f"{home}/{name}" for name in manifest.files]
        self.storage.sync(files)
        path = self.manifest_path(home, manifest.checkpoint)
        self.storage.write(path, json.dumps(msgspec.to_builtins(manifest), indent=1).encode())
        folders = {parent(file) for file in files} | {home, parent(home), parent(parent(home))}
        self.storage.sync([path, *sorted(folders, reverse=True)])

    def remove(self, home: str, checkpoint: str, names: Collection[str]) -> None:
        """Deletes a copy's files and the folders that they leave empty, never through a link."""
        files = [home + name for name in filter(is_contained, (f"/{name}" for name in names))]
        for file in [*files, self.manifest_path(home, checkpoint)]:
            self.storage.remove_within(parent(home), file)

    def staging_path(self) -> str:
        """Returns a new path for a local folder in which to prepare a copy.

        The name says whose the folder is, in case that process dies.
        """
        return f"{self._stagings}/{self._prefix}{uuid.uuid4().hex[:8]}"

    def make_staging(self, path: str) -> str:
        """Makes a private temporary folder to prepare a copy in, and returns its path."""
        os.makedirs(parent(path), exist_ok=True)
        os.mkdir(path, 0o700)  # It may lie in the machine's shared temporary folder.
        return path

    def size_of(self, staging: str) -> int:
        """Returns how many bytes have been written in a staging folder."""
        with contextlib.suppress(OSError):
            files = [f"{staging}/{file}" for file in DISK.below(staging)]
            return sum(found.size for found in DISK.stats(files).values())
        return 0

    def stagings(self) -> list[str]:
        """Returns the staging folders that lie among the kept copies. A bucket has none."""
        names = DISK.names(self.folder)
        return [f"{self.folder}/{name}" for name in names if name.startswith(_STAGING)]

    def clear_stagings(self) -> None:
        """Deletes the staging folders whose process has died, or that have long been still."""
        for folder in self.stagings():
            owner = base_name(folder).removeprefix(_STAGING).rpartition("-")[0]
            with contextlib.suppress(OSError):
                is_still = time.time() - _last_change(folder) > _STALE_SECONDS
                if processes.is_running(owner) is False or is_still:
                    shutil.rmtree(folder)


def discard(staging: str) -> None:
    """Deletes a staging folder. A link in it is removed, and not followed."""
    shutil.rmtree(staging, ignore_errors=True)


def _last_change(folder: str) -> float:
    """Returns when a folder, or any file in it, was last modified."""
    files = DISK.stats([f"{folder}/{file}" for file in DISK.below(folder)])
    return max([os.path.getmtime(folder), *map(os.path.getmtime, files)])
