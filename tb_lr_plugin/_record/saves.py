"""Logs checkpoints, and hands the best of them to the keeper."""

import os
import posixpath
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec

from tb_lr_plugin._checkpoints import fingerprints
from tb_lr_plugin._format import records
from tb_lr_plugin._record.best import store
from tb_lr_plugin._record.best.keeper import Candidate, Keeper
from tb_lr_plugin._record.faults import Faults
from tb_lr_plugin._record.moments import Moment
from tb_lr_plugin._record.retry import call_with_timeout
from tb_lr_plugin._record.settings import Settings
from tb_lr_plugin._storage import objects


@dataclass(frozen=True)
class SaveEvent:
    """A checkpoint that was just written, or is being written."""

    path: str
    #: A key of `snippets.FORMATS`.
    format: str
    details: Mapping[str, Any] = field(default_factory=dict)
    #: The format is never rewritten in place, so a hard link keeps it.
    linkable: bool = False
    #: False when it lacks the weights that were validated. It then gets no score, and is not kept.
    validated: bool = True
    #: For an asynchronous save: whether it is complete, from any thread; and a wait for that.
    ready: Callable[[], bool] | None = None
    wait: Callable[[], object] | None = None


class CheckpointLog:
    """Not thread-safe."""

    def __init__(
        self,
        settings: Settings,
        attempt: records.Attempt,
        log: Callable[[records.Record, int], None],
        keeper: Keeper,
        earlier: Mapping[str, str],
        faults: Faults,
    ) -> None:
        """`log` writes a record at a step, and flushes it. `earlier` is `History.checkpoints`."""
        self._settings, self._attempt, self._log, self._faults = settings, attempt, log, faults
        self._keeper = keeper
        self._unfinished: deque[tuple[SaveEvent, Moment, int | None]] = deque()
        self._ids = dict(earlier)
        #: By their folder on the shelf.
        self._sent: dict[str, tuple[records.Copy, Moment]] = {}
        self._count = 0

    def add(self, save: SaveEvent, moment: Moment, counter: int | None) -> None:
        self._unfinished.append((save, moment, counter))
        self.settle(wait=False)

    def settle(self, wait: bool) -> None:
        """Logs and secures the asynchronous saves that are complete, in order."""
        self._settle_saves(wait)
        if wait:
            self._keeper.before_rotation()
        self._note_arrivals()

    def close(self) -> None:
        self._settle_saves(wait=True)
        arrived = self._keeper.transit.wait()
        self._note_arrivals()
        self._keeper.close(wait=arrived)

    def _settle_saves(self, wait: bool) -> None:
        while self._unfinished:
            save, moment, counter = self._unfinished[0]
            if not wait and save.ready and not save.ready():
                return
            self._unfinished.popleft()
            with self._faults.guard("record a checkpoint"):
                if wait and save.wait:
                    save.wait()
                try:
                    self._record(save, moment, counter)
                except FileNotFoundError as error:
                    # A wrong path must not use up the one warning that the disk gets.
                    self._faults.warn(f"{error}, so it is not recorded.", key="no checkpoint")
            self.secure(moment)

    def removed(self, path: str, reason: str, step: int) -> None:
        if checkpoint := self._ids.pop(_absolute(path), None):
            self._log(records.Removal(checkpoint, reason), step)

    def wants(self, moment: Moment) -> bool:
        return moment.value is not None and not moment.secured and self._keeper.wants(moment.value)

    def secure(self, moment: Moment) -> None:
        """Keeps a copy of the moment's first save, if it is among the best."""
        with self._faults.guard("keep the best checkpoint"):
            if moment.source is None or not self.wants(moment):
                return
            saved, linkable = moment.source
            source, name = saved.place.absolute or "", os.path.basename(saved.place.absolute or "")
            if saved.fingerprint and objects.store_of(source):
                self._keep_from_bucket(moment, saved.id, source, saved.fingerprint)
                return
            with self._keeper.staging() as staging:
                members = saved.fingerprint.members if saved.fingerprint else {}
                store.duplicate(source, os.path.join(staging, name), members, linkable)
                stats = fingerprints.stat_members(os.path.join(staging, name), members)
                stays = fingerprints.settled(stats) and not self._settings.in_bucket
                stamp = fingerprints.stamp(stats) if stays else None
                self._publish(
                    moment, saved.id, staging, name, lambda at: records.Copy(saved.id, at, stamp)
                )

    def save_if_best(
        self, moment: Moment, write: Callable[[str], SaveEvent], counter: int | None
    ) -> None:
        """Has `write` save the model, unless a save of this moment is there to be kept."""
        if moment.saves or not self.wants(moment):
            return
        with self._keeper.staging() as staging:
            save = write(os.path.join(staging, moment.label))
            fingerprint, new_id = fingerprints.take(save.path), self._new_id()
            if self._settings.in_bucket:
                fingerprint = msgspec.structs.replace(fingerprint, stamp=None)

            def record(at: records.Place) -> records.Checkpoint:
                details = dict(save.details)
                return records.Checkpoint(
                    new_id, moment.number, at, save.format, fingerprint, details, counter
                )

            self._publish(moment, new_id, staging, os.path.relpath(save.path, staging), record)

    def _record(self, save: SaveEvent, moment: Moment, counter: int | None) -> None:
        path = _absolute(save.path)
        saved = records.Checkpoint(
            id=self._new_id(),
            moment=moment.number,
            place=records.Place(self._relative(path), path),
            format=save.format,
            fingerprint=self._fingerprint(path),
            details=dict(save.details),
            counter=counter,
        )
        self._ids[path] = saved.id
        if saved.fingerprint and (moment.source is None or moment.source[0].place == saved.place):
            moment.source = saved, save.linkable
        self._log(saved, moment.step)

    def _fingerprint(self, path: str) -> records.Fingerprint | None:
        if "://" not in path:
            return _without_logs(path, self._settings.folder())
        if objects.store_of(path):
            # It cannot be put off: later, the name may hold other weights.
            with self._faults.guard("check a checkpoint"):
                return call_with_timeout(objects.take, path)
        return None

    def _publish(
        self,
        moment: Moment,
        checkpoint: str,
        staging: str,
        name: str,
        record: Callable[[records.Place], records.Record],
    ) -> None:
        candidate, place = self._candidate(moment, checkpoint, name)
        self._keeper.secure(candidate, staging, name, lambda: self._log(record(place), moment.step))
        if self._settings.in_bucket:
            self._sent[self._keeper.home(candidate)] = records.Copy(checkpoint, place), moment
        self._prune(moment)

    def _keep_from_bucket(
        self, moment: Moment, checkpoint: str, url: str, fingerprint: records.Fingerprint
    ) -> None:
        candidate, place = self._candidate(moment, checkpoint, url.rpartition("/")[2])
        # A store's checksums mostly survive the copy, which then needs no later word.
        copy = records.Copy(checkpoint, place, fingerprint.stamp)
        self._log(copy, moment.step)
        self._keeper.secure_from_bucket(candidate, url, fingerprint)
        self._sent[self._keeper.home(candidate)] = copy, moment
        self._prune(moment)

    def _note_arrivals(self) -> None:
        """Only now is a copy's stamp known, and only now may the old best go."""
        for receipt in self._keeper.transit.receipts():
            if sent := self._sent.pop(receipt.home, None):
                copy, moment = sent
                copy = msgspec.structs.replace(copy, stamp=receipt.stamp, sha256=receipt.sha256)
                self._log(copy, moment.step)
                self._prune(moment)

    def _candidate(
        self, moment: Moment, checkpoint: str, name: str
    ) -> tuple[Candidate, records.Place]:
        order = self._attempt.number, moment.number
        candidate = Candidate(checkpoint, moment.value or 0.0, order, moment.label)
        path = f"{self._keeper.home(candidate)}/{name}"
        return candidate, records.Place(self._relative(path), path if "://" in path else None)

    def _prune(self, moment: Moment) -> None:
        moment.secured = True
        for beaten in self._keeper.prune():
            reason = f"when {moment} did better (keep_best={self._settings.keep_best})"
            self._log(records.Removal(beaten, reason), moment.step)

    def _new_id(self) -> str:
        self._count += 1
        return f"{self._attempt.id}-{self._count}"

    def _relative(self, path: str) -> str | None:
        if "://" in path or self._settings.in_bucket:
            here, there = self._settings.log_dir.split("/", 3), path.split("/", 3)
            if here[:3] != there[:3]:
                return None
            return posixpath.relpath("/" + "".join(there[3:]), "/" + "".join(here[3:]))
        try:
            return os.path.relpath(path, self._settings.log_dir).replace(os.sep, "/")
        except ValueError:  # Another drive, on Windows.
            return None


def _without_logs(path: str, own_folder: str) -> records.Fingerprint:
    """A model may be saved to a folder that also holds growing logs, and the copies we keep."""
    members = [member for member in fingerprints.members_of(path) if "tfevents" not in member]
    if own_folder.startswith(path + os.sep):
        ours = own_folder.removeprefix(path).replace(os.sep, "/") + "/"
        members = [member for member in members if not member.startswith(ours)]
    if not (stats := fingerprints.stat_members(path, members)):
        raise FileNotFoundError(f"there is no checkpoint at {path}")
    sizes = {member: result.st_size for member, result in stats.items()}
    digest = fingerprints.digest(path, sizes)
    stamp = fingerprints.stamp(stats) if fingerprints.settled(stats) else None
    return records.Fingerprint(sizes, digest, stamp)


def _absolute(path: str) -> str:
    path = path.removeprefix("file://")
    return path.rstrip("/") if "://" in path else os.path.realpath(path)
