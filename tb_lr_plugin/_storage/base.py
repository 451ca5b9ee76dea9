"""What the recorder and the checks of checkpoints ask of a place that holds files."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import NamedTuple, Protocol, TypeVar

from tb_lr_plugin._storage.scan import Scan

_T = TypeVar("_T")


class FileStat(NamedTuple):
    """What can be known of a file without reading it."""

    size: int
    #: Changes with every write, even if the modification time is put back.
    version: tuple[object, ...]
    #: As `version`, but it stays when the file is renamed or gets a hard link.
    lasting_version: tuple[object, ...]
    #: Seconds until the file system's clock has ticked, so that a rewrite changes the versions.
    unsettled: float = 0.0
    #: When a local file was last written or renamed, in seconds since 1970.
    changed: float = 0.0


class LogFile(Protocol):
    """A log that only grows, as one or several files. Only `append` and `sync` are thread-safe."""

    #: What each of its files starts with.
    preamble: bytearray
    #: False where each flush makes a new file, or uploads one again.
    appends: bool

    @property
    def held(self) -> int:
        """How many bytes wait in memory."""

    @property
    def is_behind(self) -> bool:
        """Whether some bytes are not stored, and may never be."""

    def add(self, data: bytes) -> None:
        """Adds bytes to the log's end. They wait in memory until they are appended or flushed."""

    def append(self) -> None:
        """Stores what was added, if that takes no more than a write to the end of a file.

        It may be interrupted, or be called again before it has returned.
        """

    def flush(self) -> None:
        """Stores what was added, or starts to. On an OSError the next call tries again."""

    def sync(self) -> None:
        """Returns once all that was flushed is stored."""

    def close(self) -> None:
        """Stores the rest of the log, and frees its thread if it has one."""


class Storage(Protocol):
    """A place that holds files: a local disk, or the buckets. Paths are absolute and use "/"."""

    #: Whether training can wait for it. Work on any other belongs on a thread that retries.
    instant: bool
    #: Whether a large file can be read while its owner works on: at no cost, and locking nothing.
    reads_unnoticed: bool

    def usable_folder(self, path: str) -> str:
        """Returns the path in its normal form, or raises if no log can be written there."""

    def bounded(self, function: Callable[[str], _T], path: str) -> _T:
        """Calls `function(path)` while training waits, or raises TimeoutError if it is slow."""

    def may_follow(self, log_dir: str, path: str) -> bool:
        """Whether it is safe to access a path that was read from the log in `log_dir`.

        A log must not be able to make us connect to a host of its choice.
        """

    def is_worth_reading(self, size: int) -> bool:
        """Whether so many bytes may be read just to tell that they have not changed."""

    def scan(self, roots: Collection[str]) -> Scan:
        """Returns a new view of the files, for a reader that will keep looking below the roots."""

    def names(self, folder: str) -> list[str]:
        """Returns the sorted names of a folder's files and folders. Empty if it is not there."""

    def below(self, folder: str) -> list[str]:
        """Returns the files at any depth, also in linked folders, by their paths in `folder`."""

    def stats(self, paths: Collection[str]) -> dict[str, FileStat]:
        """Returns the stats of those paths that are regular files, and not pipes or devices."""

    def has_lost(self, sizes: Mapping[str, int]) -> bool:
        """Whether one of these files is seen to be gone or of another size, with no wait."""

    def read(self, path: str) -> bytes:
        """Returns a file's whole content."""

    def blocks(self, path: str, size: int) -> Iterator[bytes]:
        """Yields the first `size` bytes of a file, a few MiB at a time."""

    def write(self, path: str, data: bytes) -> None:
        """Writes a whole file, in place of any that is there."""

    def copy(self, source: str, target: str) -> None:
        """Copies the file at `source` to `target`."""

    def take_in(self, moves: Mapping[str, str], top: str) -> bool:
        """Moves local files from below the folder `top` to their places here, if that is instant.

        Returns whether it did. What a link leads to may be someone else's, and is copied.
        """

    def remove(self, path: str) -> None:
        """Deletes this one file, if it is there."""

    def remove_within(self, top: str, path: str) -> None:
        """Deletes a file and the folders below `top` that it leaves empty, never through a link."""

    def scratch_for(self, folder: str) -> str:
        """Returns the local folder in which to prepare files that are bound for this folder."""

    def open_log(
        self,
        path_of: Callable[[int], str],
        report: Callable[[Exception], None],
        warn: Callable[[str], None],
    ) -> LogFile:
        """Returns a new, empty log, whose nth file is at `path_of(n)`.

        `report` is told of each error in the background, and `warn` of bytes that were never
        stored.
        """

    def call_at_exit(self, function: Callable[[], None]) -> None:
        """Has a function called as late in the process's exit as this storage still works."""

    def sync(self, paths: Collection[str]) -> None:
        """Returns once these files and folders would outlive a power cut."""
