"""Files on a local disk, a network share or a mounted bucket."""

import contextlib
import errno
import os
import shutil
import stat
import sys
import time
from collections.abc import Callable, Collection, Iterator
from typing import TypeVar

from tb_lr_plugin._storage import paths
from tb_lr_plugin._storage.base import FileStat

_T = TypeVar("_T")

_BLOCK = 1 << 20
_SECOND = 1_000_000_000
_FICLONE = 0x40049409  # `fcntl` names it only from Python 3.12.
#: How a mounted bucket answers when it has no such operation.
UNSUPPORTED = (errno.EPERM, errno.EACCES, errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EBADF)

_WITHOUT_REFLINKS: set[int] = set()


class LocalStorage:
    """The `Storage` for paths that the operating system opens."""

    local = True

    def usable_folder(self, path: str) -> str:
        if path.startswith(("s3:/", "gs:/")):
            raise ValueError(f"pathlib has made {path!r} of a URL. Pass log_dir as a string.")
        path = nearest = paths.resolved(path)
        while not os.path.exists(nearest) and nearest != os.path.dirname(nearest):
            nearest = os.path.dirname(nearest)
        if not os.path.isdir(nearest):
            raise NotADirectoryError(f"log_dir must be a folder, but {nearest} is a file.")
        if not os.access(nearest, os.W_OK | os.X_OK):
            raise PermissionError(
                f"log_dir cannot be written: there is no permission for {nearest}."
            )
        return path

    def bounded(self, function: Callable[[str], _T], path: str) -> _T:
        return function(path)

    def names(self, folder: str) -> list[str]:
        return sorted(os.listdir(folder)) if os.path.isdir(folder) else []

    def below(self, folder: str) -> list[str]:
        return list(_walk(folder, ())) if os.path.isdir(folder) else []

    def stats(self, paths: Collection[str]) -> dict[str, FileStat]:
        found = {}
        for path in paths:
            with contextlib.suppress(FileNotFoundError, NotADirectoryError, ValueError):
                if stat.S_ISREG((result := os.stat(path)).st_mode):
                    found[path] = _file_stat(result)
        return found

    def read(self, path: str) -> bytes:
        with open(path, "rb", opener=without_blocking) as file:
            return file.read()

    def blocks(self, path: str, size: int) -> Iterator[bytes]:
        with open(path, "rb", opener=without_blocking) as file:
            while size and (block := file.read(min(size, _BLOCK))):
                size -= len(block)
                yield block

    def write(self, path: str, data: bytes) -> None:
        self._make_way(path)
        with open(path, "wb") as file:
            file.write(data)

    def copy(self, source: str, target: str, link: bool = False) -> None:
        """`link` allows a hard link, and is only for a file that is never written again."""
        self._make_way(target)
        if link:
            with contextlib.suppress(OSError):  # Another device, or no hard links on this one.
                os.link(os.path.realpath(source), target)
                return
        if not _reflink(source, target):
            self.remove(target)
            shutil.copyfile(source, target)

    def move(self, source: str, target: str) -> None:
        """Moves one file. Some mounted buckets rename files, some copy; none renames a folder."""
        self._make_way(target)
        shutil.move(source, target, shutil.copyfile)

    def remove(self, path: str) -> None:
        if os.path.lexists(path):
            with contextlib.suppress(FileNotFoundError):  # Another process may be at it too.
                os.remove(path)

    def remove_empty(self, folder: str) -> None:
        for subfolder, _, _ in os.walk(folder, topdown=False):
            with contextlib.suppress(OSError):
                os.rmdir(subfolder)

    def sync(self, paths: Collection[str]) -> None:
        for path in paths:
            try:
                descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)
            except OSError as error:
                if error.errno not in UNSUPPORTED:
                    raise

    def _make_way(self, path: str) -> None:
        """A mounted bucket writes only new files, and an old one could be a hard link."""
        os.makedirs(os.path.dirname(path), exist_ok=True)
        self.remove(path)


def without_blocking(path: str, flags: int) -> int:
    """An opener for `open`. A pipe could have taken the file's name since we looked."""
    return os.open(path, flags | getattr(os, "O_NONBLOCK", 0))


def _walk(folder: str, passed: tuple[str, ...]) -> Iterator[str]:
    """A link that leads back up, to a folder on the way here or to one above it, is left out."""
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
    size, modified, changed = result.st_size, result.st_mtime_ns, result.st_ctime_ns
    tick = 2 * _SECOND if changed % _SECOND == 0 else _SECOND // 100
    unsettled = max(tick - abs(time.time_ns() - changed), 0) / _SECOND
    inode = result.st_ino
    return FileStat(size, (size, modified, changed, inode), (size, modified, inode), unsettled)


def _reflink(source: str, target: str) -> bool:
    """On Btrfs, XFS and ZFS a copy can share the original's blocks until one of them changes."""
    device = os.stat(os.path.dirname(target)).st_dev
    if sys.platform != "linux" or device in _WITHOUT_REFLINKS:
        return False
    import fcntl

    with open(source, "rb") as original, open(target, "wb") as copy:
        try:
            fcntl.ioctl(copy.fileno(), _FICLONE, original.fileno())
        except OSError:
            if os.stat(source).st_dev == device:
                _WITHOUT_REFLINKS.add(device)
            return False
    return True
