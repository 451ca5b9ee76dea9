"""The calls on local files that differ between Linux, macOS and Windows."""

import errno
import os
import shutil
import sys
from typing import BinaryIO, Literal

#: How a mounted bucket answers when it has no such operation.
UNSUPPORTED = (errno.EPERM, errno.EACCES, errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EBADF)
#: Whether a file that is open, however it was opened, cannot be replaced nor its folder renamed.
OPEN_FILES_ARE_LOCKED = sys.platform == "win32"

_FICLONE = 0x40049409  # `fcntl` names it only from Python 3.12.
_WITHOUT_REFLINKS: set[int] = set()


def open_shared(path: str, mode: Literal["rb", "r+b", "wb"]) -> BinaryIO:
    """Opens a file so that others can still delete or rename it, and never waits for a pipe."""
    return open(path, mode, opener=_descriptor)


def force_to_disk(path: str) -> None:
    """Returns once a file or a folder would outlive a power cut, where the system can say so."""
    try:
        descriptor = _descriptor(path, os.O_RDWR if sys.platform == "win32" else os.O_RDONLY)
        try:
            os.fsync(descriptor)
            if sys.platform == "darwin":  # There `fsync` stops at the drive's own cache.
                import fcntl

                fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in (*UNSUPPORTED, errno.ENOTTY):
            raise


def copy_bytes(source: str, target: str) -> None:
    """Copies a file's content, without keeping its owner from deleting it meanwhile."""
    if not OPEN_FILES_ARE_LOCKED:
        shutil.copyfile(source, target)
        return
    with open_shared(source, "rb") as original, open_shared(target, "wb") as copy:
        shutil.copyfileobj(original, copy)


def reflink(source: str, target: str) -> bool:
    """Tries to make a copy that shares the original's blocks, as Btrfs, XFS and ZFS can.

    Returns whether that worked.
    """
    device = os.stat(os.path.dirname(target)).st_dev
    if sys.platform != "linux" or device in _WITHOUT_REFLINKS:
        return False
    import fcntl

    with open_shared(source, "rb") as original, open_shared(target, "wb") as copy:
        try:
            fcntl.ioctl(copy.fileno(), _FICLONE, original.fileno())
        except OSError:
            if os.stat(source).st_dev == device:
                _WITHOUT_REFLINKS.add(device)
            return False
    return True


if sys.platform == "win32":
    import ctypes
    import msvcrt
    from ctypes.wintypes import DWORD, HANDLE, LPCWSTR, LPVOID

    _CREATE_FILE = ctypes.WinDLL("kernel32", use_last_error=True).CreateFileW
    _CREATE_FILE.argtypes = LPCWSTR, DWORD, DWORD, LPVOID, DWORD, DWORD, HANDLE
    _CREATE_FILE.restype = HANDLE
    _GENERIC_READ, _GENERIC_WRITE = 0x8000_0000, 0x4000_0000
    _SHARE_READ_WRITE_DELETE, _CREATE_ALWAYS, _OPEN_EXISTING = 7, 2, 3

    def _descriptor(path: str, flags: int) -> int:
        """Opens a file by Windows' own call, since `os.open` does not share the right to delete."""
        writes = flags & (os.O_WRONLY | os.O_RDWR)
        access = _GENERIC_READ | (_GENERIC_WRITE if writes else 0)
        creation = _CREATE_ALWAYS if flags & os.O_CREAT else _OPEN_EXISTING
        handle = _CREATE_FILE(path, access, _SHARE_READ_WRITE_DELETE, None, creation, 0, None)
        if handle == HANDLE(-1).value:
            code = ctypes.get_last_error()
            raise OSError(None, ctypes.FormatError(code), path, code)
        return msvcrt.open_osfhandle(handle, os.O_NOINHERIT)

else:

    def _descriptor(path: str, flags: int) -> int:
        """Opens a file without blocking, since a pipe could have taken its name meanwhile."""
        return os.open(path, flags | os.O_NONBLOCK, 0o666)
