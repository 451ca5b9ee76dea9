"""Takes a kept copy from its first byte to its manifest.

Training waits only for `stage`: the local copy of a file that it may rewrite next. The hashing,
the forcing to disk and every transfer to or from a bucket happen in the background. So does the
copying of a sharded save under a new name, which links hold until then.
"""

import os
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

from tb_lr_plugin import _storage
from tb_lr_plugin._checkpoints import fingerprints
from tb_lr_plugin._checkpoints.fingerprints import ChangedError
from tb_lr_plugin._checkpoints.members import file_of, stats_of
from tb_lr_plugin._format.records import Fingerprint
from tb_lr_plugin._record.attempt import AttemptContext
from tb_lr_plugin._record.best.room import Room
from tb_lr_plugin._record.best.store import BestStore, Manifest, discard
from tb_lr_plugin._record.moments import LoggedSave, Moment
from tb_lr_plugin._storage import DISK, paths, storage_for

# A wait for a bucket goes on as long as it takes a checkpoint at least this fast.
_SLOWEST_BYTES_A_SECOND = 1 << 20


@dataclass(eq=False)
class KeptCopy:
    """Our copy of one best checkpoint under `best/`, complete or still being made."""

    moment: Moment
    save: LoggedSave
    #: Its folder in the store, and the checkpoint's name in that.
    home: str
    name: str
    #: Where it is still to be fetched from: a folder of ours, or the user's URL.
    source: str | None = None
    staging: str | None = None
    #: It is verified and on disk, and has its manifest.
    published: bool = False
    dropped: bool = False

    @property
    def path(self) -> str:
        """Where the copied checkpoint lies once it is complete."""
        return f"{self.home}/{self.name}"

    @property
    def files(self) -> dict[str, int]:
        """The size of each of the copy's files, by its path within `home`."""
        members = self.save.fingerprint.members
        return {file_of(self.path, m)[len(self.home) + 1 :]: size for m, size in members.items()}


class CopyQueue:
    """The file work on copies of best checkpoints: it makes, verifies and deletes them.

    Slow work is done in the background. `Keeper` decides and logs.
    """

    def __init__(self, attempt: AttemptContext, store: BestStore, room: Room) -> None:
        self._attempt, self._store, self._room = attempt, store, room

    def stage(self, copy: KeptCopy) -> None:
        """Copies or links a local save into a staging folder, where training cannot rewrite it.

        A save in a bucket is left for `finish`. Raises ChangedError if the files have changed.
        """
        save, taken = copy.save, copy.save.fingerprint
        if not storage_for(save.path).instant:
            self._room.check(save.size, self._store.folder)
            copy.source = save.path
            return
        before = fingerprints.whole(save.path, taken, DISK)
        copy.staging = self._new_staging(save.size)
        copy.source = staged = f"{copy.staging}/{paths.base_name(copy.name)}"
        link = save.written_once or (save.link_first and self._store.storage.instant)
        try:
            for member in taken.members:
                # What a checkpoint only links to is not its saver's, and may be written again.
                file = file_of(save.path, member)
                is_own = link and not DISK.is_through_link(file, paths.parent(save.path))
                DISK.copy(file, file_of(staged, member), link=is_own)
            after = fingerprints.whole(save.path, taken, DISK)
            still = fingerprints.stamp(before, True) == fingerprints.stamp(after, True)
            # Only a small file has no stamp, and only one that was touched has another.
            stamped = still and fingerprints.matches(before, taken)
            if not stamped and taken.sha256 != fingerprints.digest(staged, taken.members, DISK):
                raise ChangedError(fingerprints.changed(save.path))
        except BaseException:
            discard(copy.staging)
            raise

    def stamp(self, copy: KeptCopy) -> str | None:
        """Returns a digest of the file metadata that a copy has, or is likely to get, in its place.

        It returns None for a copy that is still to cross to another kind of storage.
        """
        source = copy.source or copy.path
        if paths.scheme(source) != paths.scheme(copy.path):
            return None
        if copy.source and not copy.staging:
            return copy.save.fingerprint.stamp  # A store's checksums mostly survive the copy.
        return fingerprints.stamp(stats_of(source, copy.save.fingerprint.members, DISK), True)

    def move_in(self, copy: KeptCopy) -> None:
        """Moves a copy from its temporary folder to its final place, unless that is in a bucket."""
        if copy.staging and copy.source:
            members = copy.save.fingerprint.members
            moves = {file_of(copy.source, m): file_of(copy.path, m) for m in members}
            if self._store.storage.take_in(moves, copy.staging):
                discard(copy.staging)
                copy.source = copy.staging = None

    def finish(self, copy: KeptCopy, then: Callable[[Fingerprint | Exception], None]) -> None:
        """Has a copy completed, verified and given its manifest, in the background.

        `then` gets its fingerprint, or why that failed.
        """
        job = partial(self._finish, copy, self._manifest(copy))
        self._attempt.background.submit(job, then, self._is_instant(copy))

    def remove(self, copy: KeptCopy) -> None:
        """Deletes a copy, in the background and after its `finish`, which may be under way."""

        def job() -> None:
            if copy.staging:
                discard(copy.staging)
            self._store.remove(copy.home, copy.save.id, copy.files)

        def then(result: Exception | None) -> None:
            if result:
                self._attempt.faults.report("delete a kept checkpoint", result)

        copy.dropped = True
        if copy.staging and self._attempt.background.in_outage:
            discard(copy.staging)  # Or an outage would fill the disk.
        self._attempt.background.submit(job, then, self._is_instant(copy))

    def patience(self, copies: Iterable[KeptCopy]) -> float:
        """Returns the seconds that these copies may take to reach a bucket."""
        return sum(sum(copy.files.values()) for copy in copies) / _SLOWEST_BYTES_A_SECOND

    def _new_staging(self, size: int) -> str:
        """Makes an empty folder for so many bytes. Raises OSError if the user needs that room."""
        self._room.check(size, path := self._store.staging_path())
        return self._store.make_staging(path)

    def _is_instant(self, copy: KeptCopy) -> bool:
        """Whether the work on a copy needs no bucket."""
        return self._store.storage.instant and storage_for(copy.source or copy.path).instant

    def _manifest(self, copy: KeptCopy) -> Manifest:
        """Builds the manifest of a kept checkpoint: its id, its score, its order and its files."""
        settings, moment = self._attempt.settings, copy.moment
        order = moment.attempt, moment.number
        return Manifest(
            copy.save.id, settings.monitor or "", settings.mode, moment.value, order, copy.files
        )

    def _finish(self, copy: KeptCopy, manifest: Manifest) -> Fingerprint:
        """Completes a copy, verifies it, writes its manifest, and returns its fingerprint."""
        if copy.dropped:
            raise ChangedError("it was no longer wanted")
        expected, storage = copy.save.fingerprint, self._store.storage
        if copy.source:
            self._transfer(copy, copy.source)
        # The copy is hashed where that takes no download: in the store, or else where it is staged.
        at_hand = copy.path if storage.instant else copy.staging and copy.source
        if at_hand == copy.path and not copy.save.written_once:
            self._replace_links(copy)
        stats = fingerprints.whole(copy.path, expected, storage)
        time.sleep(fingerprints.unsettled(stats))  # From then on, a change shows in the stamp.
        sha256 = fingerprints.digest(at_hand, expected.members, DISK) if at_hand else ""
        if sha256 and copy.save.fingerprint.sha256 not in ("", sha256):
            raise ChangedError(f"the copy of {copy.save.path} did not match it")
        self._attempt.file.sync()  # No kill must leave a best that the log lacks.
        self._store.publish(copy.home, manifest)
        if copy.staging:
            discard(copy.staging)
        stamp = fingerprints.stamp(stats, lasting=copy.save.written_once)
        return Fingerprint(expected.members, sha256, stamp)

    def _replace_links(self, copy: KeptCopy) -> None:
        """Puts copies in the place of hard links, since a restart writes into the originals."""
        taken = copy.save.fingerprint
        files = {member: file_of(copy.path, member) for member in taken.members}
        before = fingerprints.whole(copy.path, taken, DISK)
        # With no SHA-256 to hold the copy to, as when the original is gone, the stamp must do.
        if copy.save.link_first and not (taken.sha256 or fingerprints.matches(before, taken)):
            raise ChangedError(fingerprints.changed(copy.save.path))
        if not (linked := [member for member, file in files.items() if os.stat(file).st_nlink > 1]):
            return
        staging = self._new_staging(max(taken.members[member] for member in linked))
        try:
            for member in linked:
                DISK.copy(files[member], twin := f"{staging}/file")
                now = stats_of(copy.path, [member], DISK)[member]
                if now.lasting_version != before[member].lasting_version:
                    raise ChangedError(fingerprints.changed(copy.save.path))
                DISK.sync([twin])
                os.replace(twin, files[member])
        finally:
            discard(staging)

    def _transfer(self, copy: KeptCopy, source: str) -> None:
        """Uploads or downloads a copy's files. Raises ChangedError if their source has changed."""
        taken = copy.save.fingerprint
        try:
            for member in taken.members:
                _storage.copy(file_of(source, member), file_of(copy.path, member))
        except FileNotFoundError:
            fingerprints.whole(source, taken, storage_for(source))
            raise
        stats = fingerprints.whole(source, taken, storage_for(source))
        if not copy.staging and not fingerprints.matches(stats, taken):
            raise ChangedError(fingerprints.changed(source))
