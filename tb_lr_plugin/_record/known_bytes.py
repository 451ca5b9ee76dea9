"""Remembers which weights each checkpoint's bytes belong to, so that they get no other's score."""

import contextlib
from dataclasses import dataclass

from tb_lr_plugin._checkpoints import fingerprints
from tb_lr_plugin._format.records import Fingerprint
from tb_lr_plugin._record.moments import LoggedSave, Moment, Moments
from tb_lr_plugin._storage import DISK

#: A saver that numbers its files leaves a path to watch for each. Only the latest can matter.
_MAX_WATCHED = 64


@dataclass
class LateSave:
    """A checkpoint that may have been logged before its files were written."""

    moment: Moment
    #: The stamp of the files at its path, when they were last looked at.
    stamp: str = ""
    #: What was logged in its place, if that may be a file that an unrelated run left there.
    doubted: LoggedSave | None = None


class KnownBytes:
    """An index of the weights that each checkpoint's bytes were first seen with, by stamp and hash.

    When a path is logged with old bytes or with none, its save may be under way in the background.
    What lands there while training goes on is that late save, and must not pass for the next one.
    """

    def __init__(self, moments: Moments) -> None:
        self._moments = moments
        self._known: dict[str, Moment] = {}
        #: The watched paths. The dict is never replaced, since the training thread looks at it.
        self.late: dict[str, LateSave] = {}

    def claim(self, taken: Fingerprint, moment: Moment) -> Moment | None:
        """Notes that a checkpoint's files hold these weights, and returns None.

        If the same files were seen before with other weights, it returns those.
        """
        marks = filter(None, (taken.stamp, taken.sha256))
        firsts = [self._known.setdefault(mark, moment) for mark in marks]
        return next((m for m in firsts if not self._moments.same_weights(moment, m)), None)

    def expect(self, path: str, moment: Moment, doubted: LoggedSave | None = None) -> None:
        """Watches a local path for a checkpoint of these weights that may still be being written.

        The watch lasts until the path is logged again.
        """
        self.late[path] = LateSave(moment, _stamp(path) if doubted else "", doubted)
        if len(self.late) > _MAX_WATCHED:
            del self.late[next(iter(self.late))]

    def look_for_late_saves(self) -> list[tuple[Moment, LoggedSave]]:
        """Attributes new files at the watched paths to the weights whose save was expected there.

        It returns the logged saves that are thus shown to have been old files. Call it right after
        an update, when nothing can have saved the new weights yet.
        """
        replaced = []
        for path, late in list(self.late.items()):
            if (stamp := _stamp(path)) and stamp != late.stamp:
                late.stamp = stamp
                if late.doubted:
                    replaced.append((late.moment, late.doubted))
                    late.doubted = None
                with contextlib.suppress(OSError):
                    self.claim(fingerprints.take(path), late.moment)
        return replaced


def _stamp(path: str) -> str:
    """Returns a digest of a local checkpoint's file metadata, or "" if it is not there."""
    with contextlib.suppress(OSError):
        return fingerprints.stamp(fingerprints.look(path, DISK), lasting=True)
    return ""
