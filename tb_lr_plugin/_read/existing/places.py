"""Finds the files that could be a third-party run's checkpoints. It looks at names only."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial

from tb_lr_plugin._checkpoints import formats
from tb_lr_plugin._read.existing.folders import may_be_part, training_twin
from tb_lr_plugin._read.file_index import FileIndex, is_third_party
from tb_lr_plugin._storage.paths import base_name, child, parent

EXTENSION = re.compile(
    r"(\.weights)?\.(keras|h5|hdf5|pt|pth|pth\.tar|ckpt|safetensors|zip|(ckpt\.)?index)$"
)
_CHECKPOINT_FOLDER = re.compile(r"(checkpoint|ckpt|epoch|step|iter)[-_=]?\d+|.*\.ckpt")
_HOLDER = re.compile(
    r"(\w+[-_])?(checkpoints?|ch?kpts?|weights|models?|snapshots?|saved?|saves|best)([-_]?dir)?",
    re.I,
)
#: The search for neighbouring runs looks into at most this many folders of one depth.
_MOST_FOLDERS = 5000

#: The log files of each third-party run, by its folder.
LogFilesByRun = Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class CheckpointFiles:
    """The paths that could be one run's checkpoints, and what helps to match them."""

    #: Files and folders. A TensorFlow checkpoint is here as its ".index" file.
    paths: tuple[str, ...] = ()
    #: Whether other runs would find the same. They are among `neighbours`.
    shared: bool = False
    neighbours: LogFilesByRun = field(default_factory=dict, compare=False)
    #: When a file was last written; NaN, which lies in no span of time, if that is unknown.
    written: Callable[[str], float] = field(default=lambda path: math.nan, compare=False)
    #: Whether they lie above the run's folder, and neither a name nor the user gave them to it.
    outside: bool = False
    #: When the run's log was last written, or NaN.
    log_written: float = field(default=math.nan, compare=False)
    #: The files in each of the folders that Hugging Face's Trainer would have written.
    contents: tuple[tuple[str, tuple[str, ...]], ...] = ()


class CheckpointFinder:
    """A search for third-party runs' checkpoints, good for one refresh.

    A folder that many runs look into is scanned once.
    """

    def __init__(
        self,
        file_index: FileIndex,
        checkpoint_dir: str | None,
        runs: LogFilesByRun,
        tables: LogFilesByRun | None = None,
    ) -> None:
        self._file_index = file_index
        self._checkpoint_dir = checkpoint_dir
        self._tables = tables or {}
        self._runs = {**runs, **self._tables}
        self._scan = cache(self._scan_folder)
        self._written = cache(partial(_written, file_index))
        self._contents = cache(self._trainer_folders)
        self._runs_below = cache(self._find_runs)

    def among(self, tables: LogFilesByRun) -> CheckpointFinder:
        """Returns a new finder that also knows these runs, which were logged as CSV or JSON."""
        return CheckpointFinder(self._file_index, self._checkpoint_dir, self._runs, tables)

    def find(self, name: str, home: str, reach: int) -> CheckpointFiles:
        """Returns the possible checkpoints of the run `name` in the folder `home`.

        They are sought in `checkpoint_dir`, else in that folder, else up to `reach` folders above
        it.
        """
        found = self._nearest(name, home, reach)
        logs = self._runs.get(home, ()) if found.outside else ()
        return replace(
            found,
            written=self._written,
            log_written=max(map(self._written, logs), default=math.nan),
            contents=self._contents(found.paths),
        )

    def _trainer_folders(self, paths: Sequence[str]) -> tuple[tuple[str, tuple[str, ...]], ...]:
        """Returns each of the paths that is a Hugging Face checkpoint, with its files' names."""
        folders = [path for path in paths if formats.guess(path) == "huggingface"]
        return tuple((folder, self._file_index.listing(folder).files) for folder in folders)

    def _nearest(self, name: str, home: str, reach: int) -> CheckpointFiles:
        """Returns a run's possible checkpoints from the first place that has any.

        It tries `checkpoint_dir`, then the run's folder `home`, then up to `reach` folders above
        it.
        """
        if given := self._checkpoint_dir:
            for own in dict.fromkeys((name, base_name(home))):
                if own != "." and (paths := self._within(self._descend(given, own))):
                    return CheckpointFiles(paths)
            if paths := self._around(given):
                return self._claim(paths, home, self._runs)
        if paths := self._within(home):
            return CheckpointFiles(paths)
        above = home
        for level in range(1, reach + 1):
            above = parent(above)
            for holder in self._scan(above)[1]:
                named = self._descend(holder, base_name(home))
                if named != home and (paths := self._within(named)):
                    return CheckpointFiles(paths)
            if paths := self._around(above):
                found = self._claim(paths, home, self._runs_below(above, level))
                return replace(found, outside=_named_for(home, found.paths) != found.paths)
        return CheckpointFiles()

    def _claim(self, paths: tuple[str, ...], home: str, runs: LogFilesByRun) -> CheckpointFiles:
        """Picks from a folder's checkpoints those that may belong to the run in `home`.

        That is all if it is the only run, else those named after it, else all, marked as shared.
        """
        if all(run == home for run in runs):
            return CheckpointFiles(paths)
        named = _named_for(home, paths)
        if named and not _named_for(home, [run for run in runs if run != home]):
            return CheckpointFiles(named)
        return CheckpointFiles(paths, shared=True, neighbours=runs)

    def _descend(self, folder: str, relative: str) -> str | None:
        """Returns the folder at a relative path below this one, or None if there is none."""
        for name in relative.split("/"):
            if name not in self._file_index.listing(folder).folders:
                return None
            folder = child(folder, name)
        return folder

    def _around(self, folder: str) -> tuple[str, ...]:
        """Returns the checkpoints in a folder, and in its subfolders such as "checkpoints"."""
        paths, holders = self._scan(folder)
        return paths + tuple(path for holder in holders for path in self._scan(holder)[0])

    def _within(self, folder: str | None) -> tuple[str, ...]:
        """Returns the checkpoints in a run's folder, and in or just below its "checkpoints"."""
        if folder is None:
            return ()
        paths = list(self._around(folder))
        taken = set(paths)
        for holder in self._scan(folder)[1]:
            for name in self._file_index.listing(holder).folders:
                if (inner := child(holder, name)) not in taken and inner not in self._runs:
                    paths += self._scan(inner)[0]
        return tuple(paths)

    def _scan_folder(self, folder: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """Returns a folder's checkpoints, and its subfolders that are named for holding some."""
        listing = self._file_index.listing(folder)
        # macOS writes a hidden "._" file beside each file on a foreign disk.
        files = (name for name in listing.files if not name.startswith("."))
        paths = [child(folder, name) for name in files if EXTENSION.search(name)]
        numbered = _HOLDER.fullmatch(base_name(folder)) or folder == self._checkpoint_dir
        holders = []
        for name in listing.folders:
            path = child(folder, name)
            if _CHECKPOINT_FOLDER.fullmatch(name) or (numbered and name.isdigit()):
                paths += [] if any(self._event_files(path)) else [path]
            elif _HOLDER.fullmatch(name) and not any(self._event_files(path)):
                holders.append(path)
        return tuple(paths), tuple(holders)

    def _find_runs(self, top: str, depth: int) -> LogFilesByRun:
        """Returns the runs down to `depth` below `top`, even outside the log directory."""
        runs, level = {}, [top]
        for _ in range(depth):
            level = [
                child(folder, name)
                for folder in level
                for name in self._file_index.listing(folder).folders
                if not name.startswith(".") and not self._is_part(child(folder, name))
            ][:_MOST_FOLDERS]
            runs.update({f: files for f in level if (files := list(self._event_files(f)))})
        found = {home: files for home, files in runs.items() if not training_twin(home, runs)}
        below = child(top, "")
        return found | {
            home: list(files)
            for home, files in self._tables.items()
            if home.startswith(below) and home.count("/", len(below)) < depth
        }

    def _is_part(self, folder: str) -> bool:
        """Returns whether a folder such as "train" is part of a run, and no folder of runs."""
        return may_be_part(base_name(folder)) and any(
            map(is_third_party, self._file_index.listing(folder).files)
        )

    def _event_files(self, home: str) -> Iterator[str]:
        """Yields the third-party event files in a folder, and in its parts such as "train"."""
        parts = filter(may_be_part, self._file_index.listing(home).folders)
        for folder in (home, *(child(home, name) for name in parts)):
            for name in filter(is_third_party, self._file_index.listing(folder).files):
                yield child(folder, name)


def _named_for(home: str, paths: Sequence[str]) -> tuple[str, ...]:
    """Returns the paths whose last part mentions the name of the run in the folder `home`."""
    name = base_name(home)
    mention = re.compile(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])")
    return () if name.isdigit() else tuple(p for p in paths if mention.search(base_name(p)))


def _written(file_index: FileIndex, path: str) -> float:
    """Returns when a file was last written, or NaN if that is unknown."""
    try:
        return file_index.state(path).modified
    except OSError:
        return math.nan
