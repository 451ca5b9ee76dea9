"""Finds a recorded checkpoint's files and tells whether they are still the ones that were saved."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from tb_lr_plugin._analysis.model import Status, Whereabouts
from tb_lr_plugin._format import fingerprints, records


@dataclass
class Trail:
    """All that the log says about one checkpoint."""

    saved: records.Checkpoint
    copy: records.Copy | None = None
    removal: str | None = None
    #: The next checkpoint that was written to the same path, such as "epoch 7".
    successor: str | None = None


class Finder:
    def __init__(self, run_folder: str, checkpoint_dir: str | None) -> None:
        self._remote = "://" in run_folder
        self._folder = run_folder if self._remote else os.path.realpath(run_folder)
        self._checkpoint_dir = checkpoint_dir

    def locate(self, trail: Trail) -> Whereabouts:
        """Prefers the user's own file to the keeper's copy, and either to bad news."""
        saved, fingerprint = trail.saved, trail.saved.fingerprint
        paths = list(self._candidates(saved.place))
        if fingerprint is None or not paths:
            note = "It is on another kind of file system than the log, so it was not checked."
            shown = saved.place.absolute or saved.place.relative or ""
            return Whereabouts(shown, "unchecked", note)

        size = sum(fingerprint.members.values())
        bad: dict[Status, str] = {}
        for path in paths:
            status = _status(path, fingerprint, fingerprint.stamp)
            if status == "present":
                return Whereabouts(path, status, size=size)
            bad.setdefault(status, path)

        status = next(s for s in _BAD_NEWS if s in bad)
        fate = _fate(status, trail)
        for path in self._candidates(trail.copy.place) if trail.copy else ():
            if trail.copy and _status(path, fingerprint, trail.copy.stamp) == "present":
                note = f"This is the kept copy of {bad[status]}. The original {fate}."
                return Whereabouts(path, "present", note, size)
        return Whereabouts(bad[status], status, f"It {fate}.", size)

    def _candidates(self, place: records.Place) -> Iterator[str]:
        if self._remote:
            return
        if place.relative and not _elsewhere(place.relative):
            yield os.path.normpath(os.path.join(self._folder, place.relative))
        if place.absolute and not _elsewhere(place.absolute):
            yield place.absolute
        if self._checkpoint_dir and not _elsewhere(self._checkpoint_dir):
            parts = re.split(r"[/\\]", place.absolute or place.relative or "")
            for count in range(1, min(len(parts), 3) + 1):
                yield os.path.join(self._checkpoint_dir, *parts[-count:])


_BAD_NEWS: tuple[Status, ...] = ("unchecked", "overwritten", "missing")


def _elsewhere(path: str) -> bool:
    """A URL or a network share: a log must not make us connect to a host of its choosing."""
    return "://" in path or path.startswith(("//", "\\\\"))


def _fate(status: Status, trail: Trail) -> str:
    if status == "unchecked":
        return "cannot be read"
    if status == "overwritten":
        return f"was overwritten by {trail.successor}" if trail.successor else "has changed since"
    return f"was deleted {trail.removal}" if trail.removal else "was deleted or moved"


def _status(path: str, fingerprint: records.Fingerprint, recorded_stamp: str | None) -> Status:
    try:
        stats = fingerprints.stat_members(path, fingerprint.members)
        if not stats:
            return "missing"
        if any(result.st_size != fingerprint.members[name] for name, result in stats.items()):
            return "overwritten"
        if len(stats) < len(fingerprint.members):
            return "missing"
        stamp = fingerprints.stamp(stats)
        if stamp == recorded_stamp:
            return "present"
        digest = _digest if fingerprints.settled(stats) else _digest.__wrapped__
        same = digest(path, tuple(fingerprint.members.items()), stamp) == fingerprint.sha256
    except OSError:
        return "unchecked"
    return "present" if same else "overwritten"


@lru_cache(maxsize=65_536)
def _digest(path: str, sizes: tuple[tuple[str, int], ...], stamp: str) -> str:
    """`stamp` is there to key the cache, so that an unchanged file is hashed once."""
    return fingerprints.digest(path, dict(sizes))
