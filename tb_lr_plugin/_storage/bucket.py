"""Objects on s3:// and gs://, through fsspec. Every failure is an OSError that says what to do."""

import contextlib
import os
import posixpath
import re
import tempfile
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import TypeVar

from tb_lr_plugin._storage.base import FileStat, LogFile
from tb_lr_plugin._storage.bucket_scan import BucketScan
from tb_lr_plugin._storage.drivers import check_driver, driver_for
from tb_lr_plugin._storage.log_files import BucketLog
from tb_lr_plugin._storage.paths import bucket_kind, is_url, normalized, parent
from tb_lr_plugin._storage.retry import call_before_shutdown, call_with_timeout
from tb_lr_plugin._storage.scan import Scan

_T = TypeVar("_T")

# The first two go by the content alone, and so mostly does an ETag: they survive a copy.
_CHECKSUMS = ("md5Hash", "crc32c", "ETag", "etag", "generation")
_BLOCK = 8 << 20
#: The most that is downloaded to check a checkpoint whose checksums do not tell.
LARGEST_DOWNLOAD = 64 << 20
# A plain bucket name leaves the host to the user's own settings.
_PLAIN_URL = re.compile(r"\w+://[\w.-]+/[^/]", re.ASCII)

#: By name; None for a folder.
_Listing = dict[str, FileStat | None]


class BucketStorage:
    """The file operations for S3 and GCS. The store's checksums tell whether a file has changed."""

    instant = reads_unnoticed = False

    def __init__(self, fresh_seconds: float = 0.0) -> None:
        self._fresh_seconds = fresh_seconds
        self._listings: dict[tuple[str, bool], tuple[float, _Listing | OSError]] = {}

    def usable_folder(self, path: str) -> str:
        """Returns a `log_dir` URL in its normal form, after checking its driver and bucket.

        It raises if the URL is malformed, or the bucket missing or forbidden. An outage passes.
        """
        if not bucket_kind(path):
            raise ValueError(f"log_dir must be a local folder, or on s3:// or gs://, not {path!r}.")
        scheme, _, rest = path.partition("://")
        names = [name for name in rest.split("/") if name not in ("", ".")]
        if not names or ".." in names:
            raise ValueError(
                f"log_dir must look like '{scheme}://bucket/runs/cosine', not {path!r}."
            )
        url = f"{scheme}://{'/'.join(names)}"
        check_driver(url)
        try:
            self.bounded(self._check_access, url)
        except (PermissionError, FileNotFoundError) as error:
            raise type(error)(f"log_dir cannot be used: {error}.") from error
        except OSError:
            pass  # An outage is no wrong argument. The log waits for its end.
        return url

    def bounded(self, function: Callable[[str], _T], path: str) -> _T:
        """Returns `function(path)`, or raises TimeoutError if the bucket takes too long."""
        return call_with_timeout(function, path)

    def may_follow(self, log_dir: str, path: str) -> bool:
        """Whether a path from a log is safe to access: a plain URL in the same kind of store."""
        kind = bucket_kind(log_dir)
        return bool(kind and bucket_kind(path) == kind and _PLAIN_URL.match(path))

    def is_worth_reading(self, size: int) -> bool:
        """Whether so many bytes are few enough to download just to verify a checkpoint."""
        return size <= LARGEST_DOWNLOAD

    def scan(self, roots: Collection[str]) -> Scan:
        """Returns a new view of the objects below the roots, for a reader that polls them."""
        return BucketScan(roots)

    def names(self, folder: str) -> list[str]:
        """Returns the sorted names of the files and folders directly in a folder."""
        return sorted(self._listing(folder, deep=False))

    def below(self, folder: str) -> list[str]:
        """Returns the sorted relative paths of the files in a folder, at any depth."""
        return sorted(name for name, found in self._listing(folder, deep=True).items() if found)

    def stats(self, paths: Collection[str]) -> dict[str, FileStat]:
        """Returns the size and checksum of each of the objects that exists, from one listing."""
        folders = {parent(path) for path in paths}
        if not folders:
            return {}
        top = posixpath.commonprefix([f"{folder}/" for folder in folders]).rpartition("/")[0]
        listing = self._listing(top, deep=len(folders) > 1)
        return {path: found for path in paths if (found := listing.get(path[len(top) + 1 :]))}

    def has_lost(self, sizes: Mapping[str, int]) -> bool:
        """Returns False: to check for missing files in a bucket would keep training waiting."""
        return False

    def read(self, path: str) -> bytes:
        """Downloads an object's whole content."""
        with driver_for(path) as driver:
            return bytes(driver.cat_file(path))

    def blocks(self, path: str, size: int) -> Iterator[bytes]:
        """Downloads and yields the first `size` bytes of an object, 8 MiB at a time."""
        with driver_for(path) as driver:
            for start in range(0, size, _BLOCK):
                yield driver.cat_file(path, start=start, end=min(start + _BLOCK, size))

    def write(self, path: str, data: bytes) -> None:
        """Uploads a whole object, in place of any that is there."""
        with driver_for(path) as driver:
            driver.pipe_file(path, data)

    def copy(self, source: str, target: str) -> None:
        """Copies a file to, from or between buckets. Within one store, the store does the work."""
        if not is_url(target):
            os.makedirs(os.path.dirname(target), exist_ok=True)
            with driver_for(source) as driver:
                driver.get_file(source, target)
        elif bucket_kind(source) in (None, bucket_kind(target)):
            with driver_for(target) as driver:
                (driver.cp_file if is_url(source) else driver.put_file)(source, target)
        else:
            with tempfile.TemporaryDirectory() as folder:
                self.copy(source, os.path.join(folder, "object"))
                self.copy(os.path.join(folder, "object"), target)

    def take_in(self, moves: Mapping[str, str], top: str) -> bool:
        """Moves nothing and returns False, since local files cannot enter a bucket instantly."""
        return False

    def remove(self, path: str) -> None:
        """Deletes one object, if it is there."""
        # A driver's `rm` would take a `*` or a `[` in the name for a pattern.
        with contextlib.suppress(FileNotFoundError), driver_for(path) as driver:
            driver.rm_file(path)

    def remove_within(self, top: str, path: str) -> None:
        """Deletes one object. `top` is unused, since a bucket has no empty folders to clear."""
        self.remove(path)

    def scratch_for(self, folder: str) -> str:
        """Returns the system's temporary folder, in which files are prepared for upload."""
        return normalized(tempfile.gettempdir())

    def open_log(
        self,
        path_of: Callable[[int], str],
        report: Callable[[Exception], None],
        warn: Callable[[str], None],
    ) -> LogFile:
        """Returns a new log that is uploaded in the background, its nth part to `path_of(n)`."""
        return BucketLog(path_of, self.write, report, warn)

    def call_at_exit(self, function: Callable[[], None]) -> None:
        """Has a function called at the process's exit, while a bucket's driver still works."""
        call_before_shutdown(function)

    def sync(self, paths: Collection[str]) -> None:
        """Does nothing, since an object is stored for good once its upload has returned."""

    def _check_access(self, url: str) -> None:
        """Raises an OSError if a URL's bucket is not there or may not be listed."""
        if self.names(url):
            return
        # A login may be limited to one folder of a bucket, and then cannot ask about the bucket.
        with contextlib.suppress(PermissionError), driver_for(url) as driver:
            driver.info("/".join(url.split("/")[:3]))

    def _listing(self, folder: str, deep: bool) -> _Listing:
        """Returns what a folder holds, at any depth if `deep`, from the cache while that is fresh.

        A failure is remembered too, or an outage would be waited out for each checkpoint.
        """
        at, answer = self._listings.get((folder, deep), (0.0, None))
        if answer is None or time.monotonic() - at >= self._fresh_seconds:
            try:
                answer = _list(folder, deep)
            except OSError as error:
                answer = error
            if self._fresh_seconds:
                self._listings[folder, deep] = time.monotonic(), answer
        if isinstance(answer, OSError):
            raise type(answer)(*answer.args)
        return answer


def _list(folder: str, deep: bool) -> _Listing:
    """Asks the bucket what a folder holds, at any depth if `deep`."""
    entries = []
    with contextlib.suppress(FileNotFoundError), driver_for(folder) as driver:
        entries = driver.ls(folder, detail=True)
        if deep and entries:  # By itself, `find` would hide a failure.
            entries = driver.find(folder, detail=True).values()
    prefix = folder.partition("://")[2].rstrip("/") + "/"
    found: _Listing = {}
    for info in entries:
        name = info["name"].removeprefix(prefix).rstrip("/")
        if not info["name"].startswith(prefix) or not name:
            continue
        if info["type"] == "directory" or info["name"].endswith("/"):
            found.setdefault(name, None)
        else:
            checksum = next((info[key] for key in _CHECKSUMS if info.get(key)), "")
            version = int(info["size"]), str(checksum)
            found[name] = FileStat(version[0], version, version)
    return found
