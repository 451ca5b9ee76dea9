"""Files on a local disk, a network share or a mounted bucket."""

import atexit
import contextlib
import os
import shutil
import stat
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import NamedTuple, TypeVar

from tb_lr_plugin._storage import files, paths
from tb_lr_plugin._storage.base import FileStat, LogFile
from tb_lr_plugin._storage.log_files import DiskLog
from tb_lr_plugin._storage.scan import LocalScan, Scan

_T = TypeVar("_T")

_BLOCK = 1 << 20
_SECOND = 1_000_000_000
#: The longest tick of the clock that stamps a file: 10 ms on Linux, and 15.6 ms on Windows.
_TICK = _SECOND // (60 if os.name == "nt" else 100)


class Space(NamedTuple):
    """A disk's size and the part of it that we may still fill, in bytes."""

    total: int
    free: int


class LocalStorage:
    """The `Storage` for paths that the operating system opens."""

    instant = True
    reads_unnoticed = not files.OPEN_FILES_ARE_LOCKED

    def usable_folder(self, path: str) -> str:
        """Returns a `log_dir` as a resolved absolute path, or raises if it cannot be written."""
        if path.startswith(("s3:/", "gs:/")):
            raise ValueError(f"pathlib has made {path!r} of a URL. Pass log_dir as a string.")
        nearest = _nearest_existing(path := paths.resolved(path))
        if not os.path.isdir(nearest):
            raise NotADirectoryError(f"log_dir must be a folder, but {nearest} is a file.")
        if not os.access(nearest, os.W_OK | os.X_OK):
            raise PermissionError(
                f"log_dir cannot be written: there is no permission for {nearest}."
            )
        return path

    def bounded(self, function: Callable[[str], _T], path: str) -> _T:
        """Returns `function(path)`. A disk needs no timeout."""
        return function(path)

    def may_follow(self, log_dir: str, path: str) -> bool:
        """Whether a path read from a log is safe to access: it is no URL and no network share."""
        return not paths.names_a_host(path)

    def is_worth_reading(self, size: int) -> bool:
        """Returns True: a local file of any size may be read to verify that it has not changed."""
        return True

    def scan(self, roots: Collection[str]) -> Scan:
        """Returns a new view of the disk's files, for a reader that polls them."""
        return LocalScan()

    def names(self, folder: str) -> list[str]:
        """Returns the sorted names of a folder's files and folders. Empty if it is not there."""
        return sorted(os.listdir(folder)) if os.path.isdir(folder) else []

    def below(self, folder: str) -> list[str]:
        """Returns the relative paths of the files in a folder, at any depth and through links."""
        return list(_walk(folder, ())) if os.path.isdir(folder) else []

    def stats(self, paths: Collection[str]) -> dict[str, FileStat]:
        """Returns the size and version of each of the paths that is a regular file."""
        found = {}
        for path in paths:
            with contextlib.suppress(FileNotFoundError, NotADirectoryError, ValueError):
                if stat.S_ISREG((result := os.stat(path)).st_mode):
                    found[path] = _file_stat(result)
        return found

    def has_lost(self, sizes: Mapping[str, int]) -> bool:
        """Whether any of these files is gone, or no longer has the given size."""
        return {path: found.size for path, found in self.stats(sizes).items()} != sizes

    def read(self, path: str) -> bytes:
        """Returns a file's whole content, without keeping its owner from deleting it."""
        with files.open_shared(path, "rb") as file:
            return file.read()

    def blocks(self, path: str, size: int) -> Iterator[bytes]:
        """Yields the first `size` bytes of a file, 1 MiB at a time."""
        with files.open_shared(path, "rb") as file:
            while size and (block := file.read(min(size, _BLOCK))):
                size -= len(block)
                yield block

    def write(self, path: str, data: bytes) -> None:
        """Writes the bytes to a new file in place of any old one, making its folder if need be."""
        self._make_way(path)
        with open(path, "wb") as file:
            file.write(data)

    def copy(self, source: str, target: str, link: bool = False) -> None:
        """Copies one file. `link` allows a hard link, for a file that is never written again."""
        self._make_way(target)
        if link:
            with contextlib.suppress(OSError):  # Another device, or no hard links on this one.
                os.link(source, target)
                return
        if not files.reflink(source, target):
            self.remove(target)
            files.copy_bytes(source, target)

    def move(self, source: str, target: str) -> None:
        """Moves one file. Some mounted buckets rename files, some copy; none renames a folder."""
        self._make_way(target)
        shutil.move(source, target, shutil.copyfile)

    def take_in(self, moves: Mapping[str, str], top: str) -> bool:
        """Moves each existing file from below the folder `top` to its target, and returns True.

        A file that is reached through a symbolic link is copied instead.
        """
        present = self.stats(moves)
        # A link may lead to another of the files, so nothing moves until the copies are made.
        linked = {file for file in present if self.is_through_link(file, top)}
        for file in linked:
            self.copy(file, moves[file])
        for file in present:
            if file not in linked:
                self.move(file, moves[file])
        return True

    def remove(self, path: str) -> None:
        """Deletes one file, if it is there."""
        if os.path.lexists(path):
            with contextlib.suppress(FileNotFoundError):  # Another process may be at it too.
                os.remove(path)

    def remove_within(self, top: str, path: str) -> None:
        """Deletes a file and the folders below `top` that it leaves empty, never through a link."""
        folder = paths.parent(path)
        if self.is_through_link(folder, top):
            return
        self.remove(path)
        while len(folder) > len(top):
            with contextlib.suppress(OSError):
                os.rmdir(folder)
            folder = paths.parent(folder)

    def scratch_for(self, folder: str) -> str:
        """Returns the folder itself, as the place to prepare files that are bound for it."""
        return folder

    def open_log(
        self,
        path_of: Callable[[int], str],
        report: Callable[[Exception], None],
        warn: Callable[[str], None],
    ) -> LogFile:
        """Returns a new, empty log on the disk, whose nth file is at `path_of(n)`."""
        return DiskLog(path_of)

    def call_at_exit(self, function: Callable[[], None]) -> None:
        """Has the function called as the interpreter exits."""
        atexit.register(function)

    def sync(self, paths: Collection[str]) -> None:
        """Forces these files and folders to disk, so that they would outlive a power cut."""
        for path in paths:
            files.force_to_disk(path)

    def is_through_link(self, path: str, top: str) -> bool:
        """Whether a path below the folder `top` is a link, or has one on its way from there."""
        direct = os.path.join(os.path.realpath(top), os.path.relpath(path, top))
        return os.path.normcase(os.path.realpath(path)) != os.path.normcase(direct)

    def space(self, path: str) -> Space | None:
        """Returns the space on a path's disk. None for a URL, and for a mount with no size."""
        with contextlib.suppress(OSError):
            if not paths.is_url(path):
                usage = shutil.disk_usage(_nearest_existing(paths.parent(path)))
                return Space(usage.total, usage.free) if usage.total else None
        return None

    def _make_way(self, path: str) -> None:
        """Makes the folder for a new file, and deletes any old file of that name.

        A mounted bucket writes only new files, and an old one could be a hard link.
        """
        os.makedirs(os.path.dirname(path), exist_ok=True)
        self.remove(path)


def _walk(folder: str, passed: tuple[str, ...]) -> Iterator[str]:
    """Yields the files below a folder, following links. `passed` has the folders on the way here.

    A link that leads back up, to one of those or to a folder above it, is left out.
    """
    real = paths.child(paths.resolved(folder), "")
    if any(other.startswith(real) for other in passed):
        return
    with os.scandir(folder) as entries:
        listed = [(entry.name, os.path.isdir(entry.path)) for entry in entries]
    for name, is_folder in sorted(listed):
        if not is_folder:
            yield name
            continue
        with contextlib.suppress(FileNotFoundError):  # Another run's keeper has just removed it.
            yield from (f"{name}/{path}" for path in _walk(f"{folder}/{name}", (*passed, real)))


def _file_stat(result: os.stat_result) -> FileStat:
    """Returns a file's size, change time and the versions that reveal a rewrite, from `os.stat`."""
    size, modified, changed = result.st_size, result.st_mtime_ns, result.st_ctime_ns
    # On Windows `st_ctime` is when the file was created.
    latest = max(changed, modified) if os.name == "nt" else changed
    tick = 2 * _SECOND if latest % _SECOND == 0 else _TICK
    unsettled = max(tick - abs(time.time_ns() - latest), 0) / _SECOND
    inode = result.st_ino
    version, lasting = (size, modified, changed, inode), (size, modified, inode)
    return FileStat(size, version, lasting, unsettled, latest / _SECOND)


def _nearest_existing(path: str) -> str:
    """Returns the path if it exists, and else the closest folder above it that does."""
    while not os.path.exists(path) and path != os.path.dirname(path):
        path = os.path.dirname(path)
    return path
