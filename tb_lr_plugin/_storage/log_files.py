"""A log that only grows, on a disk and in a bucket. `base.LogFile` describes the methods."""

import os
import tempfile
import threading
from collections.abc import Callable
from dataclasses import dataclass, field

from tb_lr_plugin._storage.files import UNSUPPORTED, open_shared
from tb_lr_plugin._storage.paths import base_name, parent
from tb_lr_plugin._storage.retry import RetryWorker

#: A bucket's part is uploaded anew at each flush, until it has grown by this much.
PART_BYTES = 256 << 10


@dataclass
class _Tail:
    """The bytes that belong in a file from some offset on. They are only ever added to.

    Writing them twice changes nothing, so two threads may do it at once, with no lock.
    """

    path: str
    offset: int
    data: bytearray = field(default_factory=bytearray)
    written: int = 0

    def write(self) -> None:
        """Writes the bytes that are not yet written, each at its own place in the file."""
        # The file is opened each time: a held descriptor would write on into a deleted file.
        start, data = self.written, bytes(self.data)
        if start < len(data):
            with open_shared(self.path, "r+b" if self.offset else "wb") as file:
                file.seek(self.offset + start)
                file.write(data[start:])
            self.written = len(data)


class DiskLog:
    """A log on a disk: one file, unless that vanishes or cannot be opened a second time."""

    def __init__(self, path_of: Callable[[int], str]) -> None:
        self.preamble = bytearray()
        self.appends = True
        self._path_of, self._part = path_of, 0
        #: At offset 0, its file is yet to be made.
        self._tail = _Tail(path_of(0), 0)

    @property
    def held(self) -> int:
        """How many bytes wait in memory to be written."""
        return len(self._tail.data) - self._tail.written

    @property
    def is_behind(self) -> bool:
        """Whether some added bytes are not yet written to the file."""
        return self.held > 0

    def add(self, data: bytes) -> None:
        """Buffers bytes in memory, for the next `append` or `flush` to write."""
        self._tail.data += data

    def append(self) -> None:
        """Writes the buffered bytes, but only if the file has been made and can be appended to."""
        if (tail := self._tail).offset and self.appends:
            tail.write()

    def flush(self) -> None:
        """Writes the buffered bytes, to a new file if the current one cannot be appended to.

        If the file has vanished, it begins a new one and then raises FileNotFoundError.
        """
        tail = self._tail
        if not tail.offset or (self.held and not self.appends):
            return self._begin_part()
        try:
            tail.write()
        except FileNotFoundError as error:
            self._begin_part()
            raise FileNotFoundError(f"{tail.path} vanished; the log begins anew") from error
        except OSError as error:
            # Windows refuses in the same way while a virus scanner has the file.
            if error.errno not in UNSUPPORTED:
                raise
            self.appends = os.name == "nt"  # Mountpoint for S3 never opens a file again.
            return self._begin_part()
        self._tail = _Tail(tail.path, tail.offset + len(tail.data))
        return None

    def sync(self) -> None:
        """Does nothing, since what was flushed is stored already."""

    def close(self) -> None:
        """Writes the bytes that are still buffered."""
        self.flush()

    def _begin_part(self) -> None:
        """Continues the log in a new file, and writes its header and the buffered bytes there."""
        if (old := self._tail).offset:
            self._part += 1
            self._tail = _Tail(self._path_of(self._part), 0, old.data[old.written :])
        whole = _Tail(self._tail.path, 0, self.preamble + self._tail.data)
        os.makedirs(parent(whole.path), exist_ok=True)
        whole.write()
        self._tail = _Tail(whole.path, len(whole.data))


class BucketLog:
    """A log in a bucket, which cannot append. `flush` only hands the bytes to a thread.

    The latest part is uploaded anew as it grows, so that the count of objects goes with the size
    of the log and not with the count of flushes.
    """

    appends = False
    #: Its uploads are tried until they succeed, and `sync` waits for them.
    is_behind = False

    def __init__(
        self,
        path_of: Callable[[int], str],
        upload: Callable[[str, bytes], None],
        report: Callable[[Exception], None],
        warn: Callable[[str], None],
    ) -> None:
        self.preamble = bytearray()
        self._path_of, self._part = path_of, 0
        self._upload, self._warn = upload, warn
        self._worker = RetryWorker(report)
        #: What was added since the last flush, and all of the latest part before that.
        self._backlog, self._latest = bytearray(), bytearray()
        self._lock = threading.Lock()
        self._unsent: dict[str, bytes] = {}
        self._unsent_bytes = 0

    @property
    def held(self) -> int:
        """How many bytes wait in memory to be uploaded."""
        return len(self._backlog) + self._unsent_bytes

    def add(self, data: bytes) -> None:
        """Buffers bytes in memory until the next `flush`."""
        self._backlog += data

    def append(self) -> None:
        """Does nothing, since a bucket cannot append."""

    def flush(self) -> None:
        """Adds the buffered bytes to the log's latest file, and queues that file for upload.

        Once that file has grown large, later bytes go to a new one.
        """
        if not self._backlog and (self._latest or self._part):
            return
        self._latest += self._backlog if self._latest else self.preamble + self._backlog
        self._backlog = bytearray()
        url = self._path_of(self._part)
        with self._lock:
            self._unsent_bytes += len(self._latest) - len(self._unsent.get(url, b""))
            self._unsent[url] = bytes(self._latest)
        if len(self._latest) - len(self.preamble) >= PART_BYTES:
            self._part, self._latest = self._part + 1, bytearray()
        self._worker.submit(self._upload_unsent)

    def sync(self) -> None:
        """Waits for the queued uploads, or raises TimeoutError if they take too long."""
        if not self._worker.wait():
            raise TimeoutError(f"{parent(self._path_of(0))} does not take the log")

    def close(self) -> None:
        """Uploads the rest and ends the thread. What fails is saved locally, with a warning."""
        self.flush()
        self._worker.wait()
        self._worker.stop()
        with self._lock:
            unsent = dict(self._unsent)
        if not unsent:
            return
        folder = tempfile.mkdtemp(prefix="tb_lr_plugin-")
        for url, data in unsent.items():
            with open(os.path.join(folder, base_name(url)), "wb") as file:
                file.write(data)
        self._warn(
            f"the end of the log did not reach the bucket. Copy the files in {folder} to "
            f"{parent(self._path_of(0))}/ to complete it."
        )

    def _upload_unsent(self) -> None:
        """Uploads each of the log's files whose latest content is not yet in the bucket."""
        with self._lock:
            unsent = dict(self._unsent)
        for url, data in unsent.items():
            self._upload(url, data)
            with self._lock:
                if self._unsent[url] is data:
                    self._unsent_bytes -= len(self._unsent.pop(url))
