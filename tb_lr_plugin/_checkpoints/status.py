"""Finds a recorded checkpoint's files and tells whether they are still the ones that were saved."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from tb_lr_plugin._analysis.model import CheckpointLocation, Status
from tb_lr_plugin._checkpoints import fingerprints
from tb_lr_plugin._checkpoints.bucket_status import BucketChecker
from tb_lr_plugin._format import records
from tb_lr_plugin._storage import objects


@dataclass
class CheckpointHistory:
    """All that the log says about one checkpoint."""

    saved: records.Checkpoint
    copy: records.Copy | None = None
    removal: str | None = None
    #: The next checkpoint that was written to the same path, such as "epoch 7".
    successor: str | None = None


class Locator:
    def __init__(self, run_folder: str, checkpoint_dir: str | None) -> None:
        self._remote = "://" in run_folder
        self._folder = run_folder if self._remote else os.path.realpath(run_folder)
        self._checkpoint_dir = checkpoint_dir
        self._buckets = BucketChecker()

    def locate(self, trail: CheckpointHistory) -> CheckpointLocation:
        """Prefers the user's own file to the keeper's copy, and either to bad news."""
        saved, fingerprint, copy = trail.saved, trail.saved.fingerprint, trail.copy
        shown = saved.place.absolute or saved.place.relative or ""
        if fingerprint is None:
            return _unseen(shown, trail, "It was not checked when it was saved.")
        kept = fingerprint
        if copy:
            kept = records.Fingerprint(kept.members, kept.sha256 or copy.sha256 or "", copy.stamp)
        if copy and copy.place == saved.place:  # It was saved for the keeper alone.
            fingerprint, copy = kept, None

        size = sum(fingerprint.members.values())
        path, status = self._look(saved.place, fingerprint) or (shown, None)
        if status == "present":
            return CheckpointLocation(path, status, size=size)
        # Where the files cannot tell, the log still knows of a later save to the same path.
        if status == "unchecked" and trail.successor and (self._remote or not fingerprint.sha256):
            status = "overwritten"
        fate = _fate(status, trail) if status else "is on another kind of file system"
        if copy and (found := self._look(copy.place, kept)):
            lost = status in ("missing", "overwritten")
            if found[1] == "present" or (found[1] == "unchecked" and lost):
                note = f"This is the kept copy of {path}. The original {fate}."
                return CheckpointLocation(*found, note, size)
        if status is None:
            note = "It is on another kind of file system than the log, so it was not checked."
            return _unseen(shown, trail, note)
        return CheckpointLocation(path, status, f"It {fate}.", size)

    def _look(
        self, place: records.Place, fingerprint: records.Fingerprint
    ) -> tuple[str, Status] | None:
        """None if there is nowhere that we may look."""
        bad: dict[Status, str] = {}
        for path in dict.fromkeys(self._candidates(place)):
            if objects.store_of(path):
                status = self._buckets.status(path, fingerprint, moved=path != place.absolute)
            else:
                status = _status(path, fingerprint)
            if status == "present":
                return path, status
            bad.setdefault(status, path)
        return next(((bad[status], status) for status in _BAD_NEWS if status in bad), None)

    def _candidates(self, place: records.Place) -> Iterator[str]:
        if place.relative and not _elsewhere(place.relative):
            yield from _joined(self._folder, place.relative)
        if place.absolute and self._may_follow(place.absolute):
            yield place.absolute
        # The user named this folder, so it may be anywhere.
        if self._checkpoint_dir:
            parts = re.split(r"[/\\]+", place.absolute or place.relative or "")
            for count in range(1, min(len(parts), 3) + 1):
                if relative := "/".join(parts[-count:]).lstrip("/"):
                    yield from _joined(self._checkpoint_dir, relative)

    def _may_follow(self, path: str) -> bool:
        if not self._remote:
            return not _elsewhere(path)
        # A plain bucket name leaves the host to the user's own settings.
        store = objects.store_of(self._folder)
        return bool(store and objects.store_of(path) == store and _PLAIN_URL.match(path))


_PLAIN_URL = re.compile(r"\w+://[\w.-]+/[^/]", re.ASCII)
_BAD_NEWS: tuple[Status, ...] = ("unchecked", "overwritten", "missing")


def _elsewhere(path: str) -> bool:
    """A URL or a network share: a log must not make us connect to a host of its choosing."""
    return "://" in path or path.startswith(("//", "\\\\"))


def _joined(folder: str, relative: str) -> Iterator[str]:
    if "://" not in folder:
        yield os.path.normpath(os.path.join(folder, relative))
    elif objects.store_of(folder) and (url := objects.join(folder, relative)):
        yield url


def _unseen(path: str, trail: CheckpointHistory, note: str) -> CheckpointLocation:
    """With no look at the files, what the log says of them stands."""
    status: Status = "overwritten" if trail.successor else "unchecked"
    if trail.removal and not trail.successor and not trail.copy:
        status = "missing"
    return CheckpointLocation(
        path, status, note if status == "unchecked" else f"It {_fate(status, trail)}."
    )


def _fate(status: Status, trail: CheckpointHistory) -> str:
    if status == "unchecked":
        return "cannot be read or verified"
    if status == "overwritten":
        return f"was overwritten by {trail.successor}" if trail.successor else "has changed since"
    return f"was deleted {trail.removal}" if trail.removal else "was deleted or moved"


def _status(path: str, fingerprint: records.Fingerprint) -> Status:
    try:
        stats = fingerprints.stat_members(path, fingerprint.members)
        if not stats:
            return "missing"
        if any(result.st_size != fingerprint.members[name] for name, result in stats.items()):
            return "overwritten"
        if len(stats) < len(fingerprint.members):
            return "missing"
        stamp = fingerprints.stamp(stats)
        if stamp == fingerprint.stamp:
            return "present"
        if not fingerprint.sha256:
            return "unchecked"
        digest = _digest if fingerprints.settled(stats) else _digest.__wrapped__
        same = digest(path, tuple(fingerprint.members.items()), stamp) == fingerprint.sha256
    except OSError:
        return "unchecked"
    return "present" if same else "overwritten"


@lru_cache(maxsize=65_536)
def _digest(path: str, sizes: tuple[tuple[str, int], ...], stamp: str) -> str:
    """`stamp` is there to key the cache, so that an unchanged file is hashed once."""
    return fingerprints.digest(path, dict(sizes))
