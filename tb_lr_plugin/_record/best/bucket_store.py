"""The kept checkpoints in a bucket. Nothing can be renamed there, so the manifest comes last."""

import contextlib
import threading
from collections.abc import Callable

import msgspec

from tb_lr_plugin._record.best.store import MANIFEST, Manifest
from tb_lr_plugin._record.retry import RetryWorker
from tb_lr_plugin._storage import objects


class BucketBestStore:
    """`kept` and `remove` answer at once. The other methods are for the courier's thread."""

    def __init__(self, folder: str, courier: RetryWorker) -> None:
        self.folder, self._worker = folder, courier
        self._lock = threading.Lock()
        self._kept: dict[str, Manifest] = {}
        self._removed: set[str] = set()

    def kept(self) -> dict[str, Manifest]:
        """As of the latest `refresh`."""
        with self._lock:
            return {f: manifest for f, manifest in self._kept.items() if f not in self._removed}

    def remove(self, folder: str, manifest: Manifest) -> None:
        with self._lock:
            self._removed.add(folder)
        self._worker.submit(lambda: self.clear(folder, manifest))

    def refresh(self) -> None:
        """One whose objects are gone or cut short is left out, and left alone."""
        stored = objects.below(self.folder) if objects.listing(self.folder) else {}
        sizes = {f"{self.folder}/{path}": entry.size for path, entry in stored.items()}
        known, found = self.kept(), {}
        for path in stored:
            name, _, rest = path.partition("/")
            if rest != MANIFEST:
                continue
            folder = f"{self.folder}/{name}"
            with contextlib.suppress(FileNotFoundError, msgspec.MsgspecError):
                manifest = known.get(folder) or msgspec.json.decode(
                    objects.read(f"{folder}/{MANIFEST}"), type=Manifest
                )
                if all(sizes.get(f"{folder}/{n}") == size for n, size in manifest.files.items()):
                    found[folder] = manifest
        with self._lock:
            self._kept = found

    def fill(self, folder: str, manifest: Manifest, source: str, check: Callable[[], None]) -> None:
        """Copies the manifest's files from `source`, and publishes them unless `check` raises."""
        for name in manifest.files:
            objects.copy(f"{source}/{name}", f"{folder}/{name}")
        check()
        objects.write(f"{folder}/{MANIFEST}", msgspec.json.encode(manifest))
        self.refresh()

    def clear(self, folder: str, manifest: Manifest) -> None:
        for name in (*manifest.files, MANIFEST):
            objects.remove(f"{folder}/{name}")
