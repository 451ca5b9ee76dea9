"""Remembers which weights each checkpoint's bytes belong to, so that they get no other's score."""

import contextlib
import time
from dataclasses import dataclass

from tb_lr_plugin._checkpoints import fingerprints
from tb_lr_plugin._format.records import Fingerprint
from tb_lr_plugin._record.moments import Moment, Moments
from tb_lr_plugin._storage import storage_for

#: Looking for late saves takes at most one part in this many of the training's time.
_PAUSE_FACTOR = 100


@dataclass
class _Late:
    """A save that was logged before it had landed."""

    moment: Moment
    stamp: str = ""


class KnownBytes:
    """By stamp and by SHA-256, the weights that a checkpoint's bytes were first seen with.

    When a path is logged with old bytes, its save may be under way in the background. What lands
    there while training goes on is that late save, and must not pass for the next one.
    """

    def __init__(self, moments: Moments) -> None:
        self._moments = moments
        self._known: dict[str, Moment] = {}
        self.late: dict[str, _Late] = {}
        self._due = 0.0

    def claim(self, taken: Fingerprint, moment: Moment) -> Moment | None:
        """Notes the bytes as the moment's, or returns the other weights that they belong to."""
        marks = filter(None, (taken.stamp, taken.sha256))
        firsts = [self._known.setdefault(mark, moment) for mark in marks]
        return next((m for m in firsts if not self._moments.same_weights(moment, m)), None)

    def expect(self, path: str, moment: Moment) -> None:
        if storage_for(path).local:
            self.late[path], self._due = _Late(moment), 0.0

    def look_for_late_saves(self) -> None:
        """Call it right after an update, when nothing can have saved the new weights yet."""
        if (began := time.monotonic()) < self._due:
            return
        for path, late in list(self.late.items()):
            with contextlib.suppress(OSError):
                stamp = fingerprints.stamp(fingerprints.look(path, storage_for(path)))
                self._due = began + _PAUSE_FACTOR * (time.monotonic() - began)
                if stamp != late.stamp:
                    late.stamp = stamp
                    self.claim(fingerprints.take(path), late.moment)
