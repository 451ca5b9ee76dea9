"""Reads the logs below one root, small runs first, and gathers them into runs."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from tb_lr_plugin._analysis.model import RunData
from tb_lr_plugin._format.records import FOLDER
from tb_lr_plugin._read.events.tailing import EventFile, OwnFile, ThirdPartyFile
from tb_lr_plugin._read.existing import folders
from tb_lr_plugin._read.existing.places import CheckpointFinder
from tb_lr_plugin._read.file_index import FileIndex, Files, is_own
from tb_lr_plugin._read.recorded import assembly
from tb_lr_plugin._read.runs import (
    RunFolder,
    ThirdPartyRun,
    hparams_of,
    merged,
    overlap,
    sources_of,
    versions,
)
from tb_lr_plugin._read.tables.runs import TableRuns
from tb_lr_plugin._storage.paths import base_name, parent

Run = RunData | ThirdPartyRun
Advance = Callable[[int], None]

_T = TypeVar("_T")


class RunTree:
    """The event files and tables below one root, and the runs that they make up."""

    def __init__(
        self, prefix: str, root: str, file_index: FileIndex, checkpoint_dir: str | None
    ) -> None:
        self._prefix, self._root = prefix, root
        self._file_index, self._checkpoint_dir = file_index, checkpoint_dir
        self._states: Files = {}
        self._files: dict[str, EventFile] = {}
        self._own_files: dict[str, list[OwnFile]] = {}
        self._third_party_files: dict[str, list[ThirdPartyFile]] = {}
        self._made: dict[Hashable, tuple[Hashable, Any]] = {}
        self._made_before: dict[Hashable, tuple[Hashable, Any]] = {}
        self._failures: list[str] = []
        self._tables = TableRuns(root, file_index, self._name, self._once)

    @property
    def problems(self) -> list[str]:
        of_events = (line for file in self._files.values() for line in file.problems)
        return [*of_events, *self._tables.problems, *self._failures]

    @property
    def settled(self) -> bool:
        """False if a file has to be tried again."""
        return all(file.state for file in self._files.values()) and self._tables.settled

    @property
    def third_party_runs(self) -> dict[str, list[str]]:
        """The third-party files of each run, as far as the folders' names tell."""
        found: dict[str, list[str]] = defaultdict(list)
        for folder, files in self._third_party_files.items():
            found[self._run_folder(folder)] += [file.path for file in files]
        return found

    def look(self) -> int:
        """Finds the files. Returns how many bytes of them are unread."""
        store, known = self._file_index.store(self._root), self._files
        self._states, self._files = {}, {}
        self._own_files, self._third_party_files = defaultdict(list), defaultdict(list)
        event_files, tables = self._file_index.log_files(self._root)
        for folder, states in event_files.items():
            self._states.update(states)
            for path in states:
                kind = OwnFile if is_own(base_name(path)) else ThirdPartyFile
                file = self._files[path] = known.get(path) or kind(store, path)
                if isinstance(file, OwnFile):
                    self._own_files[
                        parent(folder) if base_name(folder) == FOLDER else folder
                    ].append(file)
                elif isinstance(file, ThirdPartyFile):
                    self._third_party_files[folder].append(file)
        unread = sum(file.unread(self._states[path]) for path, file in self._files.items())
        return unread + self._tables.look(tables)

    def read(self, finder: CheckpointFinder, advance: Advance) -> Iterator[tuple[str, Run]]:
        """Yields each run as soon as all that can belong to it has been read."""
        self._made_before, self._made, self._failures = self._made, {}, []
        self._tables.read(advance)
        for home, run in self._event_runs(finder, advance):
            if self._tables.meet(home, run.data() if isinstance(run, ThirdPartyRun) else run):
                yield run.name, run
        for run in self._tables.remaining(finder):
            yield run.name, run
        self._made_before = {}

    def _event_runs(self, finder: CheckpointFinder, advance: Advance) -> Iterator[tuple[str, Run]]:
        """Each with its folder."""
        sizes = self._folder_sizes()
        ours: dict[str, RunData] = {}
        # Ours go first: they are quick, and a third-party log below one may be of its training.
        for home in sorted(self._own_files, key=lambda home: self._size(self._own_files[home])):
            self._update(self._own_files[home], advance)
            if run := self._once(
                "own", home, versions(self._own_files[home]), partial(self._ours, home)
            ):
                ours[home] = run
                if home not in sizes:
                    yield home, run

        parts: dict[str, list[RunFolder]] = defaultdict(list)
        twins: dict[str, list[RunData]] = defaultdict(list)
        # A folder holds at least as many bytes as any part of it, so those come before it.
        for home in sorted(sizes, key=lambda folder: (sizes[folder], -len(folder))):
            if files := self._third_party_files.get(home):
                self._update(files, advance)
                tags = {tag for file in files for tag in file.tags}
                has_hparams = any(file.hparams for file in files)
                owner, part, keyed = folders.home_of(
                    home, tags, self._root, self._third_party_files, has_hparams
                )
                if home in ours:
                    owner, part, keyed = home, "", False
                ordered = tuple(sorted(files, key=lambda file: (file.span[0], file.path)))
                parts[owner].append(RunFolder(ordered, part, keyed))
            if home in ours:
                run = self._merged(home, ours[home], parts[home], twins[home], finder)
                yield home, run
            elif other := self._third_party_run("third_party", home, parts[home], finder):
                host = next((folder for folder in self._above(home) if folder in ours), None)
                own = self._own_files[host] if host else []
                concurrent = any(overlap(file, own) for p in parts[home] for file in p.files)
                if host and other.is_twin(ours[host], concurrent):
                    twins[host].append(other.data())
                else:
                    yield home, self._completed(other, parts[home], finder)

    def _name(self, home: str) -> str:
        relative = home[len(self._root) :].lstrip("/")
        if home == self._root != parent(home) and parent(home) in self._own_files:
            relative = FOLDER  # The root is the folder of one run of ours, and itself a run.
        return "/".join(filter(None, (self._prefix, relative))) or "."

    def _above(self, folder: str) -> Iterator[str]:
        while len(folder) > len(self._root):
            yield (folder := parent(folder))

    def _run_folder(self, folder: str) -> str:
        if training := folders.training_twin(folder, self._third_party_files):
            return training
        inner = folder != self._root and folders.may_be_part(base_name(folder))
        return parent(folder) if inner else folder

    def _size(self, files: Sequence[EventFile]) -> int:
        return sum(self._states[file.path].size for file in files)

    def _folder_sizes(self) -> dict[str, int]:
        """The bytes of third-party files in and below each folder that may be a run with some."""
        sizes: Counter[str] = Counter()
        for folder, files in self._third_party_files.items():
            for holder in (folder, *self._above(folder)):
                sizes[holder] += self._size(files)
            if training := folders.training_twin(folder, self._third_party_files):
                sizes[training] += self._size(files) + 1
        homes = {
            *self._third_party_files,
            *map(self._run_folder, self._third_party_files),
            *self._own_files,
        }
        return {folder: size for folder, size in sizes.items() if folder in homes}

    def _update(self, files: Sequence[EventFile], advance: Advance) -> None:
        for file in files:
            if file.state != self._states[file.path]:
                file.update(self._states[file.path], advance)

    def _once(self, kind: str, home: str, inputs: Hashable, make: Callable[[], _T]) -> _T | None:
        """Makes it anew only from new inputs. A run that cannot be made hides no other."""
        made = self._made_before.get((kind, home))
        if made is None or made[0] != inputs:
            try:
                made = inputs, make()
            except Exception as error:
                self._failures.append(f"The run in {home} cannot be shown: {error!r}.")
                return None
        self._made[kind, home] = made
        result: _T = made[1]
        return result

    def _ours(self, home: str) -> RunData | None:
        contents = [file.content for file in self._own_files[home] if file.content]
        if not contents:
            return None
        return assembly.assemble(self._name(home), home, contents, self._checkpoint_dir)

    def _third_party_run(
        self,
        kind: str,
        home: str,
        parts: list[RunFolder],
        finder: CheckpointFinder,
        tables: Sequence[folders.Source] = (),
    ) -> ThirdPartyRun | None:
        if not any(part.files for part in parts):
            return None

        def make() -> ThirdPartyRun:
            sources, hparams = [*sources_of(parts), *tables], hparams_of(parts)
            return ThirdPartyRun(self._name(home), home, sources, self._file_index, hparams)

        inputs = (*((part.part, versions(part.files)) for part in parts), *tables)
        run = self._once(kind, home, inputs, make)
        if not run:
            return None
        relative = home[len(self._root) :].lstrip("/") or "."
        found = finder.find(relative, home, run.tags.convention.reach)
        run.set_checkpoints(found)
        return run if self._once(f"{kind} data", home, (run, found), run.data) else None

    def _completed(
        self, run: ThirdPartyRun, parts: list[RunFolder], finder: CheckpointFinder
    ) -> ThirdPartyRun:
        """With the rate or the validation that only a table of the same training has."""
        if tables := self._tables.completion(run.home, run.data()):
            return self._third_party_run("completed", run.home, parts, finder, tables) or run
        return run

    def _merged(
        self,
        home: str,
        ours: RunData,
        parts: list[RunFolder],
        twins: list[RunData],
        finder: CheckpointFinder,
    ) -> RunData:
        def written(meanwhile: bool) -> RunData | None:
            chosen = [
                replace(part, files=tuple(f for f in part.files if overlap(f, own) == meanwhile))
                for part in parts
            ]
            run = self._third_party_run(f"meanwhile {meanwhile}", home, chosen, finder)
            return run.data() if run else None

        own = self._own_files[home]
        twins, other = [*twins, *filter(None, [written(True)])], written(False)
        hparams = hparams_of(parts)
        inputs = ours, tuple(twins), other, repr(hparams)
        make = partial(merged, ours, twins, other, hparams)
        return self._once("merged", home, inputs, make) or ours
