"""Secures the best checkpoints. The old best goes only after the new one is safe."""

import contextlib
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from tb_lr_plugin._analysis.best import ranking
from tb_lr_plugin._checkpoints import fingerprints
from tb_lr_plugin._format import records
from tb_lr_plugin._record.best.bucket_store import BucketBestStore
from tb_lr_plugin._record.best.copy_queue import CopyQueue, PendingCopy
from tb_lr_plugin._record.best.store import BestStore, Manifest
from tb_lr_plugin._record.faults import Faults
from tb_lr_plugin._record.retry import RetryWorker
from tb_lr_plugin._record.settings import Settings


@dataclass(frozen=True)
class Candidate:
    checkpoint: str
    value: float
    order: tuple[int, int]
    #: Begins the name of its folder, such as "epoch_05".
    label: str


class Keeper:
    """Its memory is the shelf itself, so it holds across restarts and between processes.

    What goes to or comes from a bucket is in `transit` for a while. It is a rival from the start,
    but pushes nothing off the shelf until it has arrived.
    """

    def __init__(self, settings: Settings, logged: Callable[[], None], faults: Faults) -> None:
        """`logged` returns once the log is stored."""
        self._settings, self._faults = settings, faults
        self._worker = RetryWorker(faults)
        folder = settings.folder("best")
        self._shelf = (
            BucketBestStore(folder, self._worker) if settings.in_bucket else BestStore(folder)
        )
        self.transit = CopyQueue(self._shelf, self._worker, logged, faults)

    def recall(self, wait: bool) -> None:
        """Looks at what earlier attempts kept in a bucket."""
        if isinstance(self._shelf, BucketBestStore) and self._settings.keep_best:
            self._worker.submit(self._shelf.refresh)
            if wait:
                self._worker.wait()

    def wants(self, value: float) -> bool:
        """Whether a checkpoint with this value would be among the best."""
        if not self._settings.keep_best:
            return False
        values = [manifest.value for _, manifest in self._rivals(self.transit.parcels())]
        return len(values) in self._winners([*values, value])

    def home(self, candidate: Candidate) -> str:
        return self._settings.folder("best", f"{candidate.label}-{candidate.checkpoint}")

    @contextlib.contextmanager
    def staging(self) -> Iterator[str]:
        """An empty local folder to write in, and then to `secure`."""
        if isinstance(self._shelf, BestStore):
            with self._shelf.staging() as folder:
                yield folder
            return
        folder = tempfile.mkdtemp(prefix="tb_lr_plugin-")
        try:
            yield folder
        finally:
            if all(parcel.source != folder for parcel in self.transit.parcels()):
                shutil.rmtree(folder, ignore_errors=True)

    def secure(
        self, candidate: Candidate, staging: str, name: str, announce: Callable[[], None]
    ) -> None:
        """Publishes what is in `staging` at `home(candidate)`. `name` is the checkpoint's there.

        `announce` puts it in the log first, so that no kill leaves a best that the log lacks.
        """
        stats = fingerprints.stat_members(staging, fingerprints.members_of(staging))
        files = {member.lstrip("/"): result.st_size for member, result in stats.items()}
        manifest = self._manifest(candidate, files)
        if isinstance(self._shelf, BestStore):
            self._shelf.seal(staging, manifest)
            announce()
            self._shelf.publish(staging, os.path.basename(self.home(candidate)))
        else:
            announce()
            self.transit.send(PendingCopy(self.home(candidate), manifest, name, staging))

    def secure_from_bucket(
        self, candidate: Candidate, url: str, fingerprint: records.Fingerprint
    ) -> None:
        source, _, name = url.rpartition("/")
        files = {name + member: size for member, size in fingerprint.members.items()}
        manifest = self._manifest(candidate, files)
        self.transit.send(
            PendingCopy(self.home(candidate), manifest, name, source, fingerprint.stamp)
        )

    def prune(self) -> list[str]:
        """Removes what is no longer among the best, and returns those checkpoints' ids."""
        parcels = self.transit.parcels()
        overtaken = self._beaten(self._rivals(parcels)) if parcels else {}
        cancelled = [parcel for parcel in parcels if parcel.home in overtaken]
        for parcel in cancelled:
            self.transit.cancel(parcel)
        beaten = self._beaten(self._rivals([]))
        for folder, manifest in beaten.items():
            self._shelf.remove(folder, manifest)
        return [m.checkpoint for m in (*beaten.values(), *(p.manifest for p in cancelled))]

    def before_rotation(self) -> None:
        """Waits for the copies of checkpoints that their owner may be about to delete."""
        if not self._worker.failing and any(parcel.stamp for parcel in self.transit.parcels()):
            self.transit.wait()

    def close(self, wait: bool) -> None:
        if wait:
            self._worker.wait()
        self._worker.stop()
        for parcel in self.transit.parcels():
            self._faults.warn(
                f"a best checkpoint did not reach {parcel.home}. It is at "
                f"{parcel.source}/{parcel.name}; copy it there to complete the run."
            )

    def _manifest(self, candidate: Candidate, files: dict[str, int]) -> Manifest:
        monitor, mode = self._settings.monitor, self._settings.mode
        return Manifest(
            candidate.checkpoint, monitor, mode, candidate.value, candidate.order, files
        )

    def _rivals(self, parcels: list[PendingCopy]) -> list[tuple[str, Manifest]]:
        """Oldest first. What was kept for another metric is not ours to judge."""
        ours = self._settings.monitor, self._settings.mode
        known = {parcel.home: parcel.manifest for parcel in parcels} | self._shelf.kept()
        rivals = [
            (f, m) for f, m in known.items() if (m.monitor, m.mode) == ours and _is_home(f, m)
        ]
        return sorted(rivals, key=lambda rival: (rival[1].order, rival[0]))

    def _beaten(self, rivals: list[tuple[str, Manifest]]) -> dict[str, Manifest]:
        winners = self._winners([manifest.value for _, manifest in rivals])
        return dict(rival for index, rival in enumerate(rivals) if index not in winners)

    def _winners(self, values: list[float]) -> list[int]:
        return [int(i) for i in ranking(values, self._settings.mode)[: self._settings.keep_best]]


def _is_home(folder: str, manifest: Manifest) -> bool:
    """A folder that the user has copied or renamed has our manifest, but is theirs."""
    pattern = rf"(epoch|step)_\d+-{re.escape(manifest.checkpoint)}"
    return re.fullmatch(pattern, os.path.basename(folder)) is not None
