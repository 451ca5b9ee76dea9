"""How the reader follows a tree of growing files, and the way to do that on a local disk."""

from __future__ import annotations

import os
import stat
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple, Protocol

from tb_lr_plugin._storage.files import open_shared

#: Takes an offset and a count. Returns fewer bytes only at the end of the file.
ReadAt = Callable[[int, int], bytes]

_SECOND = 1_000_000_000
#: No folder's times are believed for longer: a mount may fake them in a way that does not show.
_RELIST_SECONDS = 120


class Listing(NamedTuple):
    """The sorted names in a folder."""

    files: tuple[str, ...] = ()
    folders: tuple[str, ...] = ()
    #: Those of the folders that are symbolic links.
    links: tuple[str, ...] = ()


class FileState(NamedTuple):
    """A file's size and modification time, and marks that reveal a rewrite or a replacement."""

    size: int
    #: Seconds since 1970.
    modified: float
    #: Changes with every write.
    stamp: Hashable
    #: Changes when another file takes the name, where the store can tell.
    identity: Hashable = None


class Scan(Protocol):
    """A view of the files for a reader that looks again and again.

    Paths are absolute and use "/".
    """

    #: Whether reading is so quick that what was read need not be kept in memory.
    instant: bool

    def begin(self) -> None:
        """Starts a new look at the files: until the next, a folder is listed at most once."""

    def listing(self, folder: str) -> Listing:
        """Returns the names in a folder."""

    def state(self, path: str) -> FileState:
        """Returns a file's size and version."""

    def open(self, path: str) -> AbstractContextManager[ReadAt]:
        """Opens a file, and gives a function that reads its bytes from any offset."""


def cause(error: OSError) -> str:
    """Returns what an OSError says, as a clause for a message."""
    return (error.strerror or str(error) or type(error).__name__).rstrip(".")


class LocalScan:
    """The `Scan` of a local disk. It lists a folder again only when its times have changed."""

    instant = True

    def __init__(self) -> None:
        self._current: dict[str, tuple[Hashable, Listing]] = {}
        self._previous: dict[str, tuple[Hashable, Listing]] = {}
        self._listed_at = time.monotonic()
        #: The devices on which a folder was seen not to count its subfolders.
        self._mounts: set[int] = set()

    def begin(self) -> None:
        """Starts a new pass over the files, in which each folder is checked for changes once.

        Every two minutes it also drops all cached listings.
        """
        self._previous, self._current = self._current, {}
        if time.monotonic() - self._listed_at > _RELIST_SECONDS:
            self._previous, self._listed_at = {}, time.monotonic()

    def listing(self, folder: str) -> Listing:
        """Returns a folder's files and subfolders, from the cache if its times show no change."""
        known = self._current.get(folder)
        if known is None:
            result = os.stat(folder)
            stamp = (result.st_mtime_ns, result.st_ctime_ns, result.st_ino)
            known = self._previous.get(folder)
            if known is None or known[0] != stamp or result.st_dev in self._mounts:
                # A second change within one tick of the file system's clock leaves no trace.
                tick = 2 * _SECOND if result.st_mtime_ns % _SECOND == 0 else _SECOND // 20
                settled = time.time_ns() - result.st_mtime_ns > tick
                listing = _list(folder)
                # A mounted bucket's folders have no time or size of their own, and count no links.
                if settled and result.st_nlink == 2 and len(listing.folders) > len(listing.links):
                    self._mounts.add(result.st_dev)
                real = result.st_mtime_ns > 0 and result.st_size > 0 and result.st_nlink > 1
                known = (stamp if settled and real and any(listing) else None, listing)
            self._current[folder] = known
        return known[1]

    def state(self, path: str) -> FileState:
        """Returns a path's size, times and inode. Raises OSError for a pipe or a device."""
        result = os.stat(path)
        if not stat.S_ISREG(result.st_mode) and not stat.S_ISDIR(result.st_mode):
            raise OSError("it is not a regular file")
        return FileState(result.st_size, result.st_mtime, result.st_ctime_ns, result.st_ino)

    @contextmanager
    def open(self, path: str) -> Iterator[ReadAt]:
        """Opens a file, and gives a function that reads its bytes from any offset."""
        with open_shared(path, "rb") as file:

            def read_at(offset: int, count: int) -> bytes:
                file.seek(offset)
                return file.read(count)

            yield read_at


def _list(folder: str) -> Listing:
    """Reads a folder, and returns the sorted names of its files, folders and linked folders."""
    files, folders, links = [], [], []
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_symlink() and os.path.isdir(entry.path):
                folders.append(entry.name)
                links.append(entry.name)
            elif entry.is_dir(follow_symlinks=False):
                folders.append(entry.name)
            else:
                files.append(entry.name)
    return Listing(tuple(sorted(files)), tuple(sorted(folders)), tuple(sorted(links)))
