"""Reads a log directory on s3://, gs:// or any other store that fsspec knows."""

from __future__ import annotations

import datetime
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from tb_lr_plugin._storage.drivers import driver_for
from tb_lr_plugin._storage.paths import base_name, parent
from tb_lr_plugin._storage.scan import FileState, Listing, ReadAt

_RIGHTS = "list and read it"
_VERSIONS = ("ETag", "generation", "etag")
_TIMES = ("LastModified", "mtime", "updated", "last_modified", "created")


class BucketScan:
    """A view of a bucket's files for a reader that polls them, from one deep listing per root."""

    instant = False

    def __init__(self, roots: Collection[str]) -> None:
        self._roots = sorted(roots, key=len)
        self._listings: dict[str, Listing] = {}
        self._states: dict[str, FileState] = {}

    def begin(self) -> None:
        """Forgets the cached listings, so that the bucket is asked anew."""
        self._listings = {}

    def listing(self, folder: str) -> Listing:
        """Returns a folder's files and subfolders, which are cached until the next `begin`."""
        if root := next((r for r in self._roots if f"{folder}/".startswith(f"{r}/")), None):
            if root not in self._listings:
                self._list_tree(root)
            return self._listings.get(folder, Listing())
        if folder not in self._listings:
            with driver_for(folder, _RIGHTS) as driver:
                entries = driver.ls(folder, detail=True)
                own = driver._strip_protocol(folder).rstrip("/")
            files, folders = [], []
            for info in entries:
                if (name := info["name"].rstrip("/")) == own:
                    continue
                if info["type"] == "directory":
                    folders.append(base_name(name))
                else:
                    files.append(base_name(name))
                    self._states[f"{folder}/{base_name(name)}"] = _state(info)
            self._listings[folder] = Listing(tuple(sorted(files)), tuple(sorted(folders)))
        return self._listings[folder]

    def state(self, path: str) -> FileState:
        """Returns an object's size and version, as of the latest listing."""
        if (state := self._states.get(path)) is None:
            raise FileNotFoundError("there is no such object")
        return state

    @contextmanager
    def open(self, path: str) -> Iterator[ReadAt]:
        """Gives a function that downloads a range of an object's bytes, and caches the latest."""
        held_at, held = 0, b""

        def read_at(offset: int, count: int) -> bytes:
            nonlocal held_at, held
            if offset < held_at or offset + count > held_at + len(held):
                with driver_for(path, _RIGHTS) as driver:
                    held_at, held = offset, driver.cat_file(path, start=offset, end=offset + count)
            return held[offset - held_at : offset - held_at + count]

        yield read_at

    def _list_tree(self, root: str) -> None:
        """Lists all objects below a root at once, and notes each folder's listing from that."""
        with driver_for(root, _RIGHTS) as driver:
            found = driver.find(root, detail=True)
            if not found:
                driver.ls(root)  # `find` hides why there is nothing.
            # Only the driver knows how it spells the paths that it returns.
            prefix = driver._strip_protocol(root).rstrip("/") + "/"
        states = {
            f"{root}/{name.removeprefix(prefix)}": _state(info)
            for name, info in found.items()
            if name.startswith(prefix) and not name.endswith("/") and info["type"] == "file"
        }
        files: dict[str, list[str]] = defaultdict(list)
        folders: dict[str, set[str]] = defaultdict(set)
        for path in states:
            files[folder := parent(path)].append(base_name(path))
            while len(folder) > len(root):
                folders[parent(folder)].add(base_name(folder))
                folder = parent(folder)
        for folder in {root, *files, *folders}:
            names = tuple(sorted(files[folder])), tuple(sorted(folders[folder] - {""}))
            self._listings[folder] = Listing(*names)
        outside = {p: s for p, s in self._states.items() if not p.startswith(f"{root}/")}
        self._states = outside | states


def _state(info: Mapping[str, Any]) -> FileState:
    """Returns an object's state, from a driver's entry for it in a listing."""
    version = next((info[key] for key in _VERSIONS if key in info), None)
    modified = next((info[key] for key in _TIMES if key in info), None)
    if isinstance(modified, datetime.datetime):
        modified = modified.timestamp()
    seconds = float(modified) if isinstance(modified, int | float) else 0.0
    return FileState(int(info["size"] or 0), seconds, str(version or modified))
