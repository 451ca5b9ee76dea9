"""Tells whether objects in a bucket are still the ones that were saved, mostly from listings."""

import time
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from tb_lr_plugin._analysis.model import Status
from tb_lr_plugin._format import records
from tb_lr_plugin._storage import objects

# One listing of a folder answers for all its checkpoints, and for every row of one view.
_FRESH_SECONDS = 5.0
_LARGEST_DOWNLOAD = 64 << 20


class BucketChecker:
    def __init__(self) -> None:
        self._answers: dict[tuple[str, str], tuple[float, Any]] = {}

    def status(self, url: str, fingerprint: records.Fingerprint, moved: bool) -> Status:
        """`moved` says that it was saved elsewhere: a copy can get other checksums."""
        sizes = fingerprint.members
        try:
            stored = self._fresh("members", url, lambda: objects.members(url, self._listing))
            found = {member: stored[member] for member in sizes if member in stored}
            if any(entry.size != sizes[member] for member, entry in found.items()):
                return "overwritten"
            if not found or len(found) < len(sizes):
                return "missing"
            stamp = objects.stamp(found)
            if stamp == fingerprint.stamp:
                return "present"
            if fingerprint.sha256 and sum(sizes.values()) <= _LARGEST_DOWNLOAD:
                same = _digest(url, tuple(sizes.items()), stamp) == fingerprint.sha256
                return "present" if same else "overwritten"
        except OSError:
            return "unchecked"
        return "unchecked" if moved or fingerprint.stamp is None else "overwritten"

    def _listing(self, folder: str) -> objects.Listing:
        listing: objects.Listing = self._fresh("listing", folder, lambda: objects.listing(folder))
        return listing

    def _fresh(self, question: str, url: str, ask: Callable[[], Any]) -> Any:
        """A failure is remembered too, or an outage would be waited out for each checkpoint."""
        at, answer = self._answers.get((question, url), (None, None))
        if at is None or time.monotonic() - at > _FRESH_SECONDS:
            try:
                answer = ask()
            except OSError as error:
                answer = error
            self._answers[question, url] = time.monotonic(), answer
        if isinstance(answer, OSError):
            raise OSError(*answer.args)
        return answer


@lru_cache(maxsize=65_536)
def _digest(url: str, sizes: tuple[tuple[str, int], ...], stamp: str) -> str:
    """`stamp` is there to key the cache, so that an unchanged object is downloaded once."""
    return objects.digest(url, dict(sizes))
