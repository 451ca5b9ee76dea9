"""Reads the event files below one root, small runs first, and gathers them into runs."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from tb_lr_plugin._analysis.model import RunData
from tb_lr_plugin._format.records import FOLDER
from tb_lr_plugin._read import recorded
from tb_lr_plugin._read.runs import Part, StockRun, merged, overlap, versions
from tb_lr_plugin._read.stock import folders
from tb_lr_plugin._read.stock.places import Places
from tb_lr_plugin._read.stores import base_name, parent
from tb_lr_plugin._read.survey import Files, Survey, is_own
from tb_lr_plugin._read.tailing import EventFile, OwnFile, StockFile

Run = RunData | StockRun
Advance = Callable[[int], None]

_T = TypeVar("_T")


class Tree:
    def __init__(self, prefix: str, root: str, survey: Survey, checkpoint_dir: str | None) -> None:
        self._prefix, self._root = prefix, root
        self._survey, self._checkpoint_dir = survey, checkpoint_dir
        self._states: Files = {}
        self._files: dict[str, EventFile] = {}
        self._own: dict[str, list[OwnFile]] = {}
        self._stock: dict[str, list[StockFile]] = {}
        self._made: dict[Hashable, tuple[Hashable, Any]] = {}
        self._made_before: dict[Hashable, tuple[Hashable, Any]] = {}
        self._failures: list[str] = []

    @property
    def problems(self) -> list[str]:
        return [*(line for file in self._files.values() for line in file.problems), *self._failures]

    @property
    def settled(self) -> bool:
        """False if a file has to be tried again."""
        return all(file.state for file in self._files.values())

    @property
    def stock_runs(self) -> dict[str, list[str]]:
        """The stock files of each run, as far as the folders' names tell."""
        found: dict[str, list[str]] = defaultdict(list)
        for folder, files in self._stock.items():
            found[self._gatherer(folder)] += [file.path for file in files]
        return found

    def look(self) -> int:
        """Finds the files. Returns how many bytes of them are unread."""
        store, known = self._survey.store(self._root), self._files
        self._states, self._files = {}, {}
        self._own, self._stock = defaultdict(list), defaultdict(list)
        for folder, states in self._survey.event_files(self._root).items():
            self._states.update(states)
            for path in states:
                kind = OwnFile if is_own(base_name(path)) else StockFile
                file = self._files[path] = known.get(path) or kind(store, path)
                if isinstance(file, OwnFile):
                    self._own[parent(folder) if base_name(folder) == FOLDER else folder].append(
                        file
                    )
                elif isinstance(file, StockFile):
                    self._stock[folder].append(file)
        return sum(file.unread(self._states[path]) for path, file in self._files.items())

    def read(self, places: Places, advance: Advance) -> Iterator[tuple[str, Run]]:
        """Yields each run as soon as all that can belong to it has been read."""
        self._made_before, self._made, self._failures = self._made, {}, []
        weights = self._weights()
        ours: dict[str, RunData] = {}
        # Ours go first: they are quick, and a stock log below one may be of the same training.
        for home in sorted(self._own, key=lambda home: self._size(self._own[home])):
            self._update(self._own[home], advance)
            if run := self._once("own", home, versions(self._own[home]), partial(self._ours, home)):
                ours[home] = run
                if home not in weights:
                    yield run.name, run

        parts: dict[str, list[Part]] = defaultdict(list)
        twins: dict[str, list[RunData]] = defaultdict(list)
        # A folder weighs at least as much as any part of it, so those come before it.
        for home in sorted(weights, key=lambda folder: (weights[folder], -len(folder))):
            if files := self._stock.get(home):
                self._update(files, advance)
                tags = {tag for file in files for tag in file.tags}
                owner, part, keyed = folders.home_of(home, tags, self._root, self._stock)
                if home in ours:
                    owner, part, keyed = home, "", False
                ordered = tuple(sorted(files, key=lambda file: (file.span[0], file.path)))
                parts[owner].append(Part(ordered, part, keyed))
            if home in ours:
                run = self._merged(home, ours[home], parts[home], twins[home], places)
                yield run.name, run
            elif stock := self._stock_run("stock", home, parts[home], places):
                host = next((folder for folder in self._above(home) if folder in ours), None)
                own = self._own[host] if host else []
                concurrent = any(overlap(file, own) for p in parts[home] for file in p.files)
                if host and stock.is_twin(ours[host], concurrent):
                    twins[host].append(stock.data())
                else:
                    yield stock.name, stock
        self._made_before = {}

    def _name(self, home: str) -> str:
        relative = home[len(self._root) :].lstrip("/")
        if home == self._root != parent(home) and parent(home) in self._own:
            relative = FOLDER  # The root is the folder of one run of ours, and itself a run.
        return "/".join(filter(None, (self._prefix, relative))) or "."

    def _above(self, folder: str) -> Iterator[str]:
        while len(folder) > len(self._root):
            yield (folder := parent(folder))

    def _gatherer(self, folder: str) -> str:
        if training := folders.training_twin(folder, self._stock):
            return training
        inner = folder != self._root and folders.may_be_part(base_name(folder))
        return parent(folder) if inner else folder

    def _size(self, files: Sequence[EventFile]) -> int:
        return sum(self._states[file.path].size for file in files)

    def _weights(self) -> dict[str, int]:
        """The bytes of stock files in and below each folder that may be a run with some."""
        sizes: Counter[str] = Counter()
        for folder, files in self._stock.items():
            for holder in (folder, *self._above(folder)):
                sizes[holder] += self._size(files)
            if training := folders.training_twin(folder, self._stock):
                sizes[training] += self._size(files) + 1
        homes = {*self._stock, *map(self._gatherer, self._stock), *self._own}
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
        contents = [file.content for file in self._own[home] if file.content]
        if not contents:
            return None
        return recorded.assemble(self._name(home), home, contents, self._checkpoint_dir)

    def _stock_run(
        self, kind: str, home: str, parts: list[Part], places: Places
    ) -> StockRun | None:
        if not any(part.files for part in parts):
            return None
        inputs = tuple((part.part, versions(part.files)) for part in parts)
        make = partial(StockRun, self._name(home), home, parts, self._survey)
        run = self._once(kind, home, inputs, make)
        if not run:
            return None
        relative = home[len(self._root) :].lstrip("/") or "."
        found = places.find(relative, home, run.tracks.convention.reach)
        run.set_checkpoints(found)
        return run if self._once(f"{kind} data", home, (run, found), run.data) else None

    def _merged(
        self, home: str, ours: RunData, parts: list[Part], twins: list[RunData], places: Places
    ) -> RunData:
        def written(meanwhile: bool) -> RunData | None:
            chosen = [
                replace(part, files=tuple(f for f in part.files if overlap(f, own) == meanwhile))
                for part in parts
            ]
            run = self._stock_run(f"meanwhile {meanwhile}", home, chosen, places)
            return run.data() if run else None

        own = self._own[home]
        twins, other = [*twins, *filter(None, [written(True)])], written(False)
        make = partial(merged, ours, twins, other)
        return self._once("merged", home, (ours, tuple(twins), other), make) or ours
