"""Best checkpoints on their way to the shelf, where either end is in a bucket."""

import os
import queue
import shutil
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from tb_lr_plugin._checkpoints import fingerprints
from tb_lr_plugin._record.best.bucket_store import BucketBestStore
from tb_lr_plugin._record.best.store import BestStore, Manifest
from tb_lr_plugin._record.faults import Faults
from tb_lr_plugin._record.retry import RetryWorker
from tb_lr_plugin._storage import objects

# At close, a store that takes a checkpoint at least this fast is waited for.
_SLOWEST_BYTES_A_SECOND = 1 << 20


@dataclass(frozen=True)
class PendingCopy:
    #: Its folder on the shelf.
    home: str
    manifest: Manifest
    #: The checkpoint's name, in `home` and in `source`.
    name: str
    #: A temporary folder of ours, or the folder in a bucket where the user saved it.
    source: str
    #: For the latter: the stamp that it must still have once it is copied.
    stamp: str | None = None


@dataclass(frozen=True)
class Receipt:
    home: str
    stamp: str | None
    sha256: str | None


class _GoneError(Exception):
    """The source was deleted or overwritten before it could be copied."""


class CopyQueue:
    def __init__(
        self,
        shelf: BestStore | BucketBestStore,
        courier: RetryWorker,
        logged: Callable[[], None],
        faults: Faults,
    ) -> None:
        """`logged` returns once the log is stored, so that no kill leaves a best that it lacks."""
        self._shelf, self._worker, self._logged, self._faults = shelf, courier, logged, faults
        self._lock = threading.Lock()
        self._parcels: dict[str, PendingCopy] = {}
        self._begun: PendingCopy | None = None
        self._receipts: queue.SimpleQueue[Receipt] = queue.SimpleQueue()

    def parcels(self) -> list[PendingCopy]:
        with self._lock:
            return list(self._parcels.values())

    def send(self, parcel: PendingCopy) -> None:
        with self._lock:
            self._parcels[parcel.home] = parcel
        self._worker.submit(lambda: self._deliver(parcel))

    def cancel(self, parcel: PendingCopy) -> None:
        """One that is being copied right now may arrive all the same."""
        with self._lock:
            self._parcels.pop(parcel.home, None)
            if parcel is self._begun:
                return
        _discard(parcel)

    def receipts(self) -> Iterator[Receipt]:
        while not self._receipts.empty():
            yield self._receipts.get()

    def wait(self) -> bool:
        size = sum(sum(parcel.manifest.files.values()) for parcel in self.parcels())
        return self._worker.wait(size / _SLOWEST_BYTES_A_SECOND)

    def _deliver(self, parcel: PendingCopy) -> None:
        with self._lock:
            wanted = parcel.home in self._parcels
            if not wanted and parcel is not self._begun:
                return
            self._begun = parcel
        try:
            if wanted:
                self._receipts.put(self._copy(parcel))
        except _GoneError:
            wanted = False
            self._faults.warn(
                f"{parcel.source}/{parcel.name} was among the best, but was deleted or overwritten "
                "before it could be copied. Keep more checkpoints, each under a name of its own.",
                key="gone",
            )
        self.cancel(parcel)
        _discard(parcel)
        if not wanted and isinstance(self._shelf, BucketBestStore):
            # A try that seemed to fail may have published it; it is then pruned like any other.
            self._shelf.refresh()
            if parcel.home not in self._shelf.kept():
                self._shelf.clear(parcel.home, parcel.manifest)

    def _copy(self, parcel: PendingCopy) -> Receipt:
        def check() -> None:
            _check_source(parcel)
            self._logged()

        try:
            if isinstance(self._shelf, BestStore):
                return _download(parcel, self._shelf)
            self._shelf.fill(parcel.home, parcel.manifest, parcel.source, check)
        except FileNotFoundError:
            _check_source(parcel)
            raise
        return Receipt(parcel.home, objects.take(f"{parcel.home}/{parcel.name}").stamp, None)


def _download(parcel: PendingCopy, shelf: BestStore) -> Receipt:
    with shelf.staging() as staging:
        for name in parcel.manifest.files:
            if ".." in name.replace("\\", "/").split("/"):
                raise _GoneError
            objects.copy(f"{parcel.source}/{name}", os.path.join(staging, name))
        _check_source(parcel)
        fingerprint = fingerprints.take(os.path.join(staging, parcel.name))
        shelf.seal(staging, parcel.manifest)
        shelf.publish(staging, os.path.basename(parcel.home))
    return Receipt(parcel.home, fingerprint.stamp, fingerprint.sha256)


def _check_source(parcel: PendingCopy) -> None:
    path = f"{parcel.source}/{parcel.name}"
    if parcel.stamp is None:
        there = all(os.path.isfile(f"{parcel.source}/{name}") for name in parcel.manifest.files)
    else:
        there = objects.stamp(objects.members(path)) == parcel.stamp
    if not there:
        raise _GoneError


def _discard(parcel: PendingCopy) -> None:
    if parcel.stamp is None:
        shutil.rmtree(parcel.source, ignore_errors=True)
