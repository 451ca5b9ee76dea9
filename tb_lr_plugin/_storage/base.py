"""What the recorder and the checks of checkpoints ask of a place that holds files."""

from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple, Protocol, TypeVar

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


class Storage(Protocol):
    """A local disk, or the buckets. Paths are absolute and use "/"."""

    #: Whether it answers at once. Work on any other belongs on a thread that retries.
    local: bool

    def usable_folder(self, path: str) -> str:
        """Returns the path in its normal form, or raises if no log can be written there."""

    def bounded(self, function: Callable[[str], _T], path: str) -> _T:
        """Calls it for the training thread, which must not wait long. May raise TimeoutError."""

    def names(self, folder: str) -> list[str]:
        """Of the files and the folders in it, sorted. Empty if there is no such folder."""

    def below(self, folder: str) -> list[str]:
        """The files at any depth, also in linked folders, by their paths within `folder`."""

    def stats(self, paths: Collection[str]) -> dict[str, FileStat]:
        """Of those that are regular files. A log could name a pipe or a device."""

    def read(self, path: str) -> bytes: ...

    def blocks(self, path: str, size: int) -> Iterator[bytes]:
        """The first `size` bytes, a few MiB at a time."""

    def write(self, path: str, data: bytes) -> None: ...

    def copy(self, source: str, target: str) -> None: ...

    def remove(self, path: str) -> None:
        """Deletes this one file, if it is there."""

    def remove_empty(self, folder: str) -> None:
        """Deletes the folders in it that hold no file, and then itself if it is empty."""

    def sync(self, paths: Collection[str]) -> None:
        """Returns once these files and folders would outlive a power cut."""
