"""Remembers the listings and file states that a refresh saw, so that "nothing new" is cheap."""

from collections.abc import Collection, Iterable

from tb_lr_plugin._format.records import FILE_SUFFIX
from tb_lr_plugin._storage import storage_for
from tb_lr_plugin._storage.paths import child, scheme
from tb_lr_plugin._storage.scan import FileState, Listing, Scan, cause

#: The state of each file, by its path.
FileStates = dict[str, FileState]


def is_own(name: str) -> bool:
    """Returns whether the name is that of an event file of our recorder."""
    return name.endswith(FILE_SUFFIX) and _is_event_file(name)


def is_third_party(name: str) -> bool:
    """Returns whether the name is that of any other writer's event file."""
    return _is_event_file(name) and not name.endswith((FILE_SUFFIX, ".profile-empty"))


def _is_event_file(name: str) -> bool:
    """Returns whether the name is an event file's.

    A hidden one is a sync tool's unfinished copy.
    """
    return "tfevents" in name and not name.startswith(".")


class FileIndex:
    """A cache of the folder listings and file states that one refresh has seen."""

    def __init__(self, roots: Collection[str]) -> None:
        self._roots = roots
        self._stores: dict[str, Scan] = {}
        # A string is the cause of a failure, and an empty one means that it is not there.
        self._listings: dict[str, Listing | str] = {}
        self._states: dict[str, FileState | str] = {}
        self.problems: list[str] = []

    def store(self, path: str) -> Scan:
        """Returns the view of the disk or the bucket that the path is in."""
        if (key := scheme(path)) not in self._stores:
            self._stores[key] = storage_for(path).scan(self._roots)
        return self._stores[key]

    def state(self, path: str) -> FileState:
        """Returns a file's state now, without the cache, so any thread may ask. Raises OSError."""
        return self.store(path).state(path)

    def read(self, path: str, count: int) -> bytes:
        """Returns a file's first `count` bytes, which are not cached. Raises OSError."""
        with self.store(path).open(path) as read:
            return read(0, count) if count else b""

    def begin(self) -> bool:
        """Starts a refresh, and returns whether any folder or file has changed since the last."""
        for store in self._stores.values():
            store.begin()
        listings, states = self._listings, self._states
        self._listings, self._states = {}, {}
        return not (
            listings
            and all(self._listing(folder) == seen for folder, seen in listings.items())
            and all(self._state(path) == seen for path, seen in states.items())
        )

    def listing(self, folder: str) -> Listing:
        """Returns the names in a folder, and none if it cannot be read."""
        listing = self._listing(folder)
        return Listing() if isinstance(listing, str) else listing

    def check(self, folder: str, must_exist: bool = True) -> None:
        """Adds a sentence to `problems` if the folder cannot be read."""
        if isinstance(failure := self._listing(folder), str) and (failure or must_exist):
            self.problems.append(f"{folder} cannot be read: {failure or 'it does not exist'}.")

    def files(self, folder: str, names: Iterable[str], report: bool = False) -> FileStates:
        """Returns by path the state, such as size and time, of each of these files that has one.

        With `report`, a file that exists and cannot be looked at is added to `problems`.
        """
        files = {}
        for name in names:
            state = self._state(path := child(folder, name))
            if not isinstance(state, str):
                files[path] = state
            elif state and report:
                self.problems.append(f"{path} cannot be read: {state}.")
        return files

    def _listing(self, folder: str) -> Listing | str:
        """Returns a folder's cached listing, or the cause of the failure to list it."""
        if folder not in self._listings:
            try:
                self._listings[folder] = self.store(folder).listing(folder)
            except OSError as error:
                self._listings[folder] = _failure(error)
        return self._listings[folder]

    def _state(self, path: str) -> FileState | str:
        """Returns a file's cached state, or the cause of the failure to get it."""
        if path not in self._states:
            try:
                self._states[path] = self.state(path)
            except OSError as error:
                self._states[path] = _failure(error)
        return self._states[path]


def _failure(error: OSError) -> str:
    """Returns the cause of an error in words, or an empty text if the file is merely missing."""
    return "" if isinstance(error, FileNotFoundError) else cause(error)
