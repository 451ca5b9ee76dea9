"""Finds a recorded checkpoint's files and tells whether they are still the ones that were saved."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from tb_lr_plugin._analysis.model import CheckpointLocation, Status
from tb_lr_plugin._checkpoints import contents, fingerprints
from tb_lr_plugin._checkpoints.history import CheckpointHistory
from tb_lr_plugin._checkpoints.members import stats_of
from tb_lr_plugin._format.records import Fingerprint, Place
from tb_lr_plugin._storage import Storage, paths, storage_for

#: For this long, one listing of a bucket's folder answers for all its checkpoints, and so for every
#: row of one view. It is chosen by eye.
_FRESH_SECONDS = 5.0
#: The statuses of files that are not present, the least bad first.
_BAD_NEWS: tuple[Status, ...] = ("unchecked", "overwritten", "missing")

#: A checkpoint is sought in `checkpoint_dir` by its name, with up to two of its folders before it.
_MOST_PATH_PARTS = 3


@dataclass(frozen=True, kw_only=True)
class RecordedLocation(CheckpointLocation):
    """A logged checkpoint's current path and status, with its fingerprint and original folder."""

    #: What the files at `path` must match.
    fingerprint: Fingerprint | None
    #: The folder that it was saved to, and where that lies if it moved along with the log.
    folder_then: str | None
    folder_now: str | None


class _PathStatus(NamedTuple):
    """A path at which a checkpoint was looked for, and its status there."""

    path: str
    status: Status


class Locator:
    """A finder of a run's checkpoint files, which also verifies that they are the saved ones.

    It looks relative to the log's folder, at the original path, and in `checkpoint_dir`.
    """

    def __init__(self, run_folder: str, checkpoint_dir: str | None) -> None:
        self._folder = paths.resolved(run_folder)
        self._checkpoint_dir = checkpoint_dir
        self._storages: dict[str, Storage] = {}

    def locate(self, history: CheckpointHistory) -> CheckpointLocation:
        """Returns where a checkpoint is now, and whether it can be restored."""
        saved, place = history.saved, history.saved.place
        moved = next(self._candidates(Place(place.relative)), None)
        where = self._locate(history)
        name = paths.base_name(where.path) if history.has_companions else ""
        no_model = contents.by_details(saved.format, saved.details, where.size, name)
        return RecordedLocation(
            **vars(contents.marked(where, no_model)),
            fingerprint=history.copy_fingerprint or history.saved.fingerprint,
            folder_then=place.absolute and paths.parent(place.absolute),
            folder_now=moved and paths.parent(moved),
        )

    def _locate(self, history: CheckpointHistory) -> CheckpointLocation:
        """Returns the path and status of a checkpoint: of its backup copy or of the original file.

        An intact copy is preferred, unless the original has a numbered name that training never
        reuses. If neither is usable, the result says why.
        """
        place, fingerprint = history.saved.place, history.saved.fingerprint
        shown = place.absolute or place.relative or ""
        if fingerprint is None:
            note = f"It was not checked when it was saved.{_why_no_copy(history)}"
            return _unseen(shown, history, note)
        size = sum(fingerprint.members.values())
        copy = None if history.numbered else self._look_for_copy(history)
        original: _PathStatus | None
        if history.is_own and copy:
            original, copy = copy, None
        elif copy and copy.status == "present":
            original = self._look(place, fingerprint, history.stamps, read=False)
            return _kept_copy(copy, original, shown, history, size)
        else:
            original = self._look(place, fingerprint, history.stamps)
        if original and original.status == "present":
            return CheckpointLocation(*original, size=size)

        if history.numbered:
            copy = self._look_for_copy(history)
        # Where the files cannot tell, the log still knows of a later save to the same path.
        blind = not storage_for(self._folder).instant or not fingerprint.sha256
        if original and original.status == "unchecked" and history.successor and blind:
            original = _PathStatus(original.path, "overwritten")
        lost = original is not None and original.status != "unchecked"
        usable = ("present", "unchecked") if lost and not history.copy_removal else ("present",)
        if copy and copy.status in usable:
            return _kept_copy(copy, original, shown, history, size)
        if original is None:
            note = "It is on another kind of file system than the log, so it was not checked."
            return _unseen(shown, history, note)
        return _bad_news(*original, history, size)

    def _look_for_copy(self, history: CheckpointHistory) -> _PathStatus | None:
        """Returns the path and status of the plugin's backup copy of a checkpoint, or None."""
        kept = history.copy_fingerprint
        return self._look(history.copy.place, kept, {}) if history.copy and kept else None

    def _look(
        self, place: Place, fingerprint: Fingerprint, stamps: Mapping[str, str], read: bool = True
    ) -> _PathStatus | None:
        """Checks each path where a checkpoint may be, and returns the first whose files match.

        With no match, it returns the path with the least bad status, or None if there is no path at
        which we may look. `read` allows hashing the files.
        """
        bad: dict[Status, str] = {}
        for path in dict.fromkeys(filter(None, self._candidates(place))):
            storage = self._storages.setdefault(
                paths.scheme(path), storage_for(path, _FRESH_SECONDS)
            )
            found = status_of(path, fingerprint, storage, path != place.absolute, stamps, read)
            if found == "present":
                return _PathStatus(path, found)
            bad.setdefault(found, path)
        return next(
            (_PathStatus(bad[status], status) for status in _BAD_NEWS if status in bad), None
        )

    def _candidates(self, place: Place) -> Iterator[str | None]:
        """Yields the paths at which a saved checkpoint may be now, the likeliest first."""
        if place.relative and not paths.names_a_host(place.relative):
            yield _joined(self._folder, place.relative)
        if place.absolute and storage_for(self._folder).may_follow(self._folder, place.absolute):
            yield place.absolute
        # The user named this folder, so it may be anywhere.
        if self._checkpoint_dir:
            parts = re.split(r"[/\\]+", place.absolute or place.relative or "")
            for count in range(1, min(len(parts), _MOST_PATH_PARTS) + 1):
                if relative := "/".join(parts[-count:]).lstrip("/"):
                    yield _joined(self._checkpoint_dir, relative)


def status_of(
    path: str,
    fingerprint: Fingerprint,
    storage: Storage,
    moved: bool,
    stamps: Mapping[str, str],
    read: bool = True,
) -> Status:
    """Compares the files at `path` with a saved checkpoint's sizes and hashes.

    The result is "present", "missing", "overwritten" or, if nothing tells, "unchecked".

    Args:
        moved: They were saved elsewhere, so another stamp does not show that they were rewritten.
        stamps: See `CheckpointHistory.stamps`.
        read: Whether they may be hashed, where nothing else tells.
    """
    sizes = fingerprint.members
    try:
        stats = stats_of(path, sizes, storage)
        if any(found.size != sizes[member] for member, found in stats.items()):
            return "overwritten"
        if not stats or len(stats) < len(sizes):
            return "missing"
        if fingerprints.matches(stats, fingerprint):
            return "present"
        stamp = fingerprints.stamp(stats)
        sha256 = stamps.get(stamp, stamps.get(fingerprints.stamp(stats, lasting=True)))
        if not sha256 and fingerprint.sha256:
            if not read or not storage.is_worth_reading(sum(sizes.values())):
                return "unchecked"
            digest = _digest.__wrapped__ if fingerprints.unsettled(stats) else _digest
            sha256 = digest(path, tuple(sizes.items()), stamp)
    except OSError:
        return "unchecked"
    if sha256 is None:
        return "unchecked" if moved or fingerprint.stamp is None else "overwritten"
    return "present" if sha256 and sha256 == fingerprint.sha256 else "overwritten"


@lru_cache(maxsize=65_536)
def _digest(path: str, sizes: tuple[tuple[str, int], ...], stamp: str) -> str:
    """Returns the files' SHA-256. `stamp` keys the cache, so unchanged ones are hashed once."""
    return fingerprints.digest(path, dict(sizes), storage_for(path))


def _joined(folder: str, relative: str) -> str | None:
    """Joins a relative path to a folder, or returns None if that file system is not supported."""
    return paths.joined(folder, relative) if paths.is_supported(folder) else None


def _kept_copy(
    copy: _PathStatus,
    original: _PathStatus | None,
    shown: str,
    history: CheckpointHistory,
    size: int,
) -> CheckpointLocation:
    """Returns the location of a checkpoint's backup copy, with a note on the original's fate."""
    note = f"This is the kept copy of {original.path if original else shown}."
    if original and original.status in ("missing", "overwritten"):
        note += f" The original {_fate(original.status, history)}."
    return CheckpointLocation(*copy, note, size)


def _unseen(path: str, history: CheckpointHistory, note: str) -> CheckpointLocation:
    """Returns the location of a checkpoint that cannot be checked, with the log's status for it."""
    status: Status = "overwritten" if history.successor else "unchecked"
    # The first release gave the removal of a copy as that of its checkpoint.
    if history.removal and not history.successor and (history.copy_removal or not history.copy):
        status = "missing"
    if status == "unchecked":
        return CheckpointLocation(path, status, note)
    return _bad_news(path, status, history, None)


def _bad_news(
    path: str, status: Status, history: CheckpointHistory, size: int | None
) -> CheckpointLocation:
    """Returns the location of a missing, overwritten or unverified checkpoint, with the reason."""
    note = f"It {_fate(status, history)}.{_why_no_copy(history)}"
    return CheckpointLocation(path, status, note, size, status != "unchecked" and history.gave_way)


def _why_no_copy(history: CheckpointHistory) -> str:
    """Returns a space and a sentence on why backing a checkpoint up failed, or "" if it did not."""
    return f" No copy was kept: {history.not_kept}." if history.not_kept else ""


def _fate(status: Status, history: CheckpointHistory) -> str:
    """Returns a phrase on why a checkpoint is unavailable, such as "was deleted or moved"."""
    if status == "unchecked":
        return "cannot be read or verified"
    if status == "overwritten":
        successor = history.successor
        return f"was overwritten by {successor}" if successor else "has changed since"
    return f"was deleted {history.removal.clause}" if history.removal else "was deleted or moved"
