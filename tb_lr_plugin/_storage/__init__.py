"""Local disks and buckets behind one interface. Every failure is an OSError."""

from tb_lr_plugin._storage.base import FileStat, LogFile, Storage
from tb_lr_plugin._storage.bucket import BucketStorage
from tb_lr_plugin._storage.local import LocalStorage
from tb_lr_plugin._storage.paths import is_url

__all__ = ["DISK", "FileStat", "LogFile", "Storage", "copy", "storage_for"]

#: For paths that are known to be local. A URL is not found on it.
DISK = LocalStorage()


def storage_for(path: str, fresh_seconds: float = 0.0) -> Storage:
    """Returns the storage that holds a path. A bucket's listings are reused for `fresh_seconds`."""
    return BucketStorage(fresh_seconds) if is_url(path) else LocalStorage()


def copy(source: str, target: str) -> None:
    """Copies one file, from and to anywhere."""
    (BucketStorage() if is_url(source) or is_url(target) else LocalStorage()).copy(source, target)
