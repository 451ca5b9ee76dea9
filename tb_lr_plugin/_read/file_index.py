"""Looks for log files, and remembers what it saw, so that "nothing new" is cheap to tell."""

import os
import re
from collections import deque
from collections.abc import Collection, Iterable

from tb_lr_plugin._format.records import BEST_FOLDER, FILE_SUFFIX, FOLDER
from tb_lr_plugin._read.tables.headings import candidates
from tb_lr_plugin._storage.bucket_scan import BucketScan
from tb_lr_plugin._storage.paths import base_name, child, is_url
from tb_lr_plugin._storage.scan import FileState, Listing, LocalScan, Scan, cause

#: Files by their path.
Files = dict[str, FileState]

#: The second holds kept checkpoints.
_NO_LOGS = (".git", f"_{FOLDER}")
#: Their tables are a tool's copies or a package's samples.
_NO_TABLES = re.compile(r"/(\.[^/]+|__MACOSX|site-packages|node_modules)(/|$)")


def is_own(name: str) -> bool:
    return name.endswith(FILE_SUFFIX) and _is_event_file(name)


def is_third_party(name: str) -> bool:
    return _is_event_file(name) and not name.endswith((FILE_SUFFIX, ".profile-empty"))


def _is_event_file(name: str) -> bool:
    """A hidden one is a sync tool's unfinished copy."""
    return "tfevents" in name and not name.startswith(".")


class FileIndex:
    """A cache of the folder listings and file states that one refresh has seen."""

    def __init__(self, roots: Collection[str]) -> None:
        self._roots = roots
        self._stores: dict[str, Scan] = {"": LocalScan()}
        # A string is the cause of a failure, and an empty one means that it is not there.
        self._listings: dict[str, Listing | str] = {}
        self._states: dict[str, FileState | str] = {}
        self.problems: list[str] = []

    def store(self, path: str) -> Scan:
        scheme = path.partition("://")[0] if path[0] != "/" and is_url(path) else ""
        if scheme not in self._stores:
            self._stores[scheme] = BucketScan(self._roots)
        return self._stores[scheme]

    def state(self, path: str) -> FileState:
        """Any thread may ask. Raises OSError."""
        return self.store(path).state(path)

    def begin(self) -> bool:
        """Starts a new look. Returns whether anything differs from what the last one saw."""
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
        """Empty if it cannot be read."""
        listing = self._listing(folder)
        return Listing() if isinstance(listing, str) else listing

    def check(self, folder: str) -> None:
        """Makes it a problem if a folder that the user named cannot be read."""
        if isinstance(listing := self._listing(folder), str):
            self.problems.append(f"{folder} cannot be read: {listing or 'it does not exist'}.")

    def log_files(self, root: str) -> tuple[dict[str, Files], Files]:
        """The event files by folder, and the files that may be tables of a training.

        A folder that several links lead to is taken once, by its real name first.
        """
        self.check(root)
        found: dict[str, Files] = {}
        tables: Files = {}
        real_root = root if is_url(root) else os.path.realpath(root)
        queue, links, seen = deque([(root, real_root)]), deque[tuple[str, str]](), set()
        while queue or links:
            folder, real = (queue or links).popleft()
            if real in seen:
                continue
            seen.add(real)
            listing = self._listing(folder)
            if isinstance(listing, str):
                if listing and folder != root:
                    self.problems.append(f"{folder} cannot be read: {listing}.")
                continue
            events = [name for name in listing.files if "tfevents" in name]
            if files := self._files(folder, (n for n in events if is_own(n) or is_third_party(n))):
                found[folder] = files
            if not _NO_TABLES.search(folder, len(root.rstrip("/"))):
                tables.update(self._files(folder, candidates(listing.files)))
            ours = base_name(folder) == FOLDER and any(map(is_own, listing.files))
            for name in listing.folders:
                path = child(folder, name)
                if name in _NO_LOGS or (ours and name == BEST_FOLDER):
                    continue
                if name not in listing.links:
                    queue.append((path, child(real, name)))
                elif not f"{real_root}/".startswith(child(target := os.path.realpath(path), "")):
                    links.append((path, target))
        return found, tables

    def _files(self, folder: str, names: Iterable[str]) -> Files:
        files = {}
        for name in names:
            state = self._state(path := child(folder, name))
            if not isinstance(state, str):
                files[path] = state
            elif state and "tfevents" in name:  # Nothing says yet that any other is a log.
                self.problems.append(f"{path} cannot be read: {state}.")
        return files

    def _listing(self, folder: str) -> Listing | str:
        if folder not in self._listings:
            try:
                self._listings[folder] = self.store(folder).listing(folder)
            except OSError as error:
                self._listings[folder] = _failure(error)
        return self._listings[folder]

    def _state(self, path: str) -> FileState | str:
        if path not in self._states:
            try:
                self._states[path] = self.state(path)
            except OSError as error:
                self._states[path] = _failure(error)
        return self._states[path]


def _failure(error: OSError) -> str:
    return "" if isinstance(error, FileNotFoundError) else cause(error)
