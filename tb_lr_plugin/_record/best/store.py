"""The folder of kept checkpoints, on a disk or in a bucket.

Each state of the weights has a folder of its own. A manifest is written last, and lists the files
that we made; nothing else is ever deleted. No folder is renamed and no file is opened a second
time for writing, since a mounted bucket allows neither.
"""

import contextlib
import json
import os
import re
import shutil
import socket
import tempfile
import time
import uuid
import zlib
from collections.abc import Collection

import msgspec

from tb_lr_plugin._checkpoints.members import is_contained
from tb_lr_plugin._format.records import BEST_FOLDER, Mode
from tb_lr_plugin._record.settings import Settings
from tb_lr_plugin._storage.local import LocalStorage
from tb_lr_plugin._storage.paths import parent

_STAGING = ".staging-"
_STALE_SECONDS = 3600


class Manifest(msgspec.Struct, frozen=True):
    """The proof that a kept checkpoint is complete, and the list of its files."""

    checkpoint: str
    monitor: str
    mode: Mode
    #: None for the checkpoint that an attempt resumed from, if that has no score.
    value: float | None
    #: The attempt's number and the moment.
    order: tuple[int, int]
    #: The size of each file, by its path within the folder.
    files: dict[str, int]


class BestStore:
    """The files under `best/`. It keeps no state, so any thread may use it."""

    def __init__(self, settings: Settings) -> None:
        usual = f"{settings.folder}/{BEST_FOLDER}"
        self.folder = settings.best_folder or usual
        #: Where the copies of earlier attempts may be.
        self.folders = sorted({self.folder, usual})
        self.storage = settings.storage

    def home(self, label: str, checkpoint: str) -> str:
        return f"{self.folder}/{label}-{checkpoint}"

    def manifest_path(self, home: str, checkpoint: str) -> str:
        """Files that were logged later at the same step join the folder of the first."""
        first = home.endswith(f"-{checkpoint}")
        return f"{home}/kept.json" if first else f"{home}/kept-{checkpoint}.json"

    def sizes(self) -> dict[str, int]:
        """Of every file, by its path."""
        files = [f"{top}/{file}" for top in self.folders for file in self.storage.below(top)]
        return {path: found.size for path, found in self.storage.stats(files).items()}

    def holds(self, home: str, manifest: Manifest) -> bool:
        expected = {f"{home}/{name}": size for name, size in manifest.files.items()}
        return {path: s.size for path, s in self.storage.stats(expected).items()} == expected

    def is_published(self, home: str, checkpoint: str) -> bool:
        with contextlib.suppress(FileNotFoundError, ValueError, msgspec.MsgspecError):
            data = self.storage.bounded(self.storage.read, self.manifest_path(home, checkpoint))
            return msgspec.convert(json.loads(data), Manifest).checkpoint == checkpoint
        return False

    def publish(self, home: str, manifest: Manifest) -> None:
        """Forces all to disk, the names in the folders too, for the old best is about to go."""
        files = [f"{home}/{name}" for name in manifest.files]
        self.storage.sync(files)
        path = self.manifest_path(home, manifest.checkpoint)
        self.storage.write(path, json.dumps(msgspec.to_builtins(manifest), indent=1).encode())
        folders = {parent(file) for file in files} | {home, parent(home), parent(parent(home))}
        self.storage.sync([path, *sorted(folders, reverse=True)])

    def remove(self, home: str, checkpoint: str, names: Collection[str]) -> None:
        for name in filter(is_contained, (f"/{name}" for name in names)):
            self.storage.remove(home + name)
        self.storage.remove(self.manifest_path(home, checkpoint))
        self.storage.remove_empty(home)

    def new_staging(self) -> str:
        """An empty local folder. Its name says whose it is, in case that process dies."""
        if not self.storage.local:
            return tempfile.mkdtemp(prefix="tb_lr_plugin-").replace(os.sep, "/")
        folder = f"{self.folder}/{_STAGING}{_host()}-{os.getpid()}-{uuid.uuid4().hex[:8]}"
        os.makedirs(folder)
        return folder

    def stagings(self) -> list[str]:
        names = self.storage.names(self.folder) if self.storage.local else []
        return [f"{self.folder}/{name}" for name in names if name.startswith(_STAGING)]

    def clear_stagings(self) -> None:
        """Those of a process that has died, or of one elsewhere that has been still for long."""
        for folder in self.stagings():
            with contextlib.suppress(OSError):
                if _owner_has_died(folder) or time.time() - _last_change(folder) > _STALE_SECONDS:
                    shutil.rmtree(folder)


def discard(staging: str) -> None:
    shutil.rmtree(staging, ignore_errors=True)


def _host() -> str:
    return f"{zlib.crc32(socket.gethostname().encode()):08x}"


def _owner_has_died(staging: str) -> bool:
    owner = re.search(rf"{_STAGING}{_host()}-(\d+)-\w+$", staging)
    if owner and os.name == "posix":  # On Windows, `kill` has no way to only ask.
        try:
            os.kill(int(owner[1]), 0)
        except ProcessLookupError:
            return True
    return False


def _last_change(folder: str) -> float:
    files = (f"{folder}/{file}" for file in LocalStorage().below(folder))
    return max(map(os.path.getmtime, (folder, *files)))
