"""Refuses a copy that would leave less room than the user's next save needs."""

import errno

from tb_lr_plugin._record.moments import LoggedSave, Moment
from tb_lr_plugin._storage import DISK

#: Beyond the next save, this share of a copy's size stays free, for the job's small files.
_SLACK = 0.1


class Room:
    """A check that a disk has space for a copy of ours and for the user's next save.

    A link or a reflink needs the space too, as soon as the original is deleted or rewritten.
    """

    def __init__(self) -> None:
        #: The most bytes that were saved for one state of the weights, and a path of those saves.
        self._their_bytes = 0
        self._their_path: str | None = None
        self._latest: tuple[Moment | None, dict[str, int], int] = None, {}, 0

    def note(self, moment: Moment, save: LoggedSave) -> None:
        """Notes the size of a user's local checkpoint, to leave that much room for their next."""
        if DISK.space(save.path) is None:
            return
        _, sizes, total = self._latest if self._latest[0] is moment else (None, {}, 0)
        total += save.size - sizes.get(save.path, 0)
        sizes[save.path] = save.size
        self._latest = moment, sizes, total
        self._their_bytes, self._their_path = max(self._their_bytes, total), save.path

    def check(self, size: int, folder: str) -> None:
        """Raises OSError unless the disk has room for `size` bytes and the user's next save."""
        if (space := DISK.space(folder)) is None:
            return
        theirs = DISK.space(self._their_path) if self._their_path else None
        # Subvolumes and bind mounts of one disk have different device numbers, but the same size.
        reserved = self._their_bytes if theirs and theirs.total == space.total else 0
        if space.free < size * (1 + _SLACK) + reserved:
            needs = f"it takes {_megabytes(size)}, " if size else ""
            needs += f"your next save takes {_megabytes(reserved)}, " if reserved else ""
            raise OSError(errno.ENOSPC, f"No room: {needs}and {_megabytes(space.free)} are free")


def _megabytes(size: int) -> str:
    """Returns a number of bytes as text, such as "4.2 MB"."""
    return f"{size / 1e6:,.1f} MB"
