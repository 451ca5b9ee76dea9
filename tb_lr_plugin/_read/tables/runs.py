"""Makes runs of the tables below one root, so that a training with several logs shows once."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol, TypeVar

from tb_lr_plugin._analysis.model import RunData
from tb_lr_plugin._read.existing.folders import Source
from tb_lr_plugin._read.existing.places import CheckpointFinder
from tb_lr_plugin._read.file_index import FileIndex, Files
from tb_lr_plugin._read.runs import LOGGERS_FOLDER, ThirdPartyRun
from tb_lr_plugin._read.tables import twins
from tb_lr_plugin._read.tables.following import TableFile
from tb_lr_plugin._storage.paths import base_name, child, parent

_CHECKPOINT = re.compile(r"(tmp-)?checkpoint-\w+|(last|best|final)[-_](checkpoint|model)")
_LIGHTNING = re.compile(r"/lightning_logs$")

_T = TypeVar("_T")


class Once(Protocol):
    """`RunTree`'s cache: it makes a thing anew only from new inputs, and reports a failure."""

    def __call__(
        self, kind: str, home: str, inputs: Hashable, make: Callable[[], _T]
    ) -> _T | None: ...


@dataclass(eq=False)
class _Training:
    """The tables of one training, during one refresh."""

    folder: str
    files: list[TableFile]
    #: Without checkpoints. It serves to compare the training with other logs.
    data: RunData
    #: Whether it is the only one in its folder.
    alone: bool = True
    #: Whether an event log stands for it, and whether it stands for an event log.
    has_twin: bool = False
    superseding: bool = False


class TableRuns:
    """The tables below one root. A refresh calls `look`, `read`, `meet` and `remaining` in turn."""

    def __init__(
        self, root: str, file_index: FileIndex, name_of: Callable[[str], str], once: Once
    ) -> None:
        self._root, self._file_index, self._name_of, self._once = root, file_index, name_of, once
        self._states: Files = {}
        self._known: dict[str, TableFile] = {}
        #: Each checkpoint of a Trainer has the history so far, so of the files in one of these
        #: lists only the longest that is legible is read. Any other table is alone in its list.
        self._alike: list[list[TableFile]] = []
        #: By folder: those that were read.
        self._files: dict[str, list[TableFile]] = {}
        self._trainings: dict[str, list[_Training]] = {}
        self._below: dict[str, list[_Training]] = {}
        self._by_fingerprint: dict[float | None, list[_Training]] = {}
        self._taken: set[str] = set()

    @property
    def problems(self) -> list[str]:
        return [line for file in self._read for line in file.problems]

    @property
    def settled(self) -> bool:
        return all(file.state for file in self._read)

    @property
    def _read(self) -> list[TableFile]:
        return [file for files in self._files.values() for file in files]

    def look(self, states: Files) -> int:
        """Returns the bytes of the files that have changed."""
        store, self._states = self._file_index.store(self._root), states
        self._known = {path: self._known.get(path) or TableFile(store, path) for path in states}
        alike: dict[tuple[str, str], list[TableFile]] = defaultdict(list)
        for path in sorted(states, key=lambda path: (-states[path].size, path)):
            file = self._known[path]
            training = file.training(states[path]) if file.is_trainer_state else path
            alike[self._folder(file), training].append(file)
        self._alike = list(alike.values())
        firsts = (files[0] for files in self._alike)
        return sum(states[file.path].size for file in firsts if file.state != states[file.path])

    def read(self, advance: Callable[[int], None]) -> None:
        self._files = defaultdict(list)
        for first, *others in self._alike:
            file = self._updated(first, advance)
            for other in others:
                if file.source:
                    other.forget()
                else:
                    file = self._updated(other, advance)
        self._trainings = {
            folder: self._group(folder, files) for folder, files in self._files.items()
        }
        self._below, self._by_fingerprint = defaultdict(list), defaultdict(list)
        self._taken = set()
        for folder, trainings in self._trainings.items():
            for training in trainings:
                self._by_fingerprint[twins.fingerprint(training.data)].append(training)
                for holder in self._holders(folder):
                    self._below[holder].append(training)

    def meet(self, home: str, run: RunData) -> bool:
        """Notes the tables of an event log's training. Returns whether to show the event log."""
        shown = True
        for training in self._twins(home, run):
            if run.as_logged and twins.supersedes(training.data, run):
                training.superseding, shown = True, False
            else:
                training.has_twin = True
        if shown:
            self._taken.add(home)
        return shown

    def completion(self, home: str, run: RunData) -> list[Source]:
        """The tables that have what an event log lacks: the rate, or else the validation."""
        for training in [] if run.rates and run.monitor else self._twins(home, run):
            if twins.complete_each_other(training.data, run):
                return _sources(training.files)
        return []

    def remaining(self, finder: CheckpointFinder) -> Iterator[ThirdPartyRun]:
        """The runs that no event log stands for."""
        shown: dict[str, tuple[str, _Training]] = {}
        for folder, trainings in self._trainings.items():
            own = [t for t in trainings if t.superseding or not t.has_twin]
            for training in own:
                file = training.files[0]
                if len(own) == 1 and folder not in self._taken:
                    shown[folder] = folder, training
                else:  # It is named after its file, and shares the folder's checkpoints.
                    place = file.path if parent(file.path) == folder else parent(file.path)
                    stem = base_name(place).rpartition(".")[0] or f"{base_name(place)} run"
                    shown[place] = child(folder, stem), training
        finder = finder.among({home: [f.path for f in t.files] for home, t in shown.values()})
        for place, (home, training) in shown.items():
            if run := self._run("table", place, home, training.files):
                reach = run.tags.convention.reach + (home != training.folder)
                found = finder.find(home[len(self._root) :].lstrip("/") or ".", home, reach)
                run.set_checkpoints(found)
                if self._once("table data", place, (run, found), run.data):
                    yield run

    def _updated(self, file: TableFile, advance: Callable[[int], None]) -> TableFile:
        if file.state != self._states[file.path]:
            file.update(self._states[file.path], advance)
        self._files[self._folder(file)].append(file)
        return file

    def _folder(self, file: TableFile) -> str:
        folder = parent(file.path)
        inner = file.is_trainer_state and _CHECKPOINT.fullmatch(base_name(folder))
        return parent(folder) if inner and folder != self._root else folder

    def _holders(self, folder: str) -> Iterator[str]:
        yield folder
        while len(folder) > len(self._root):
            yield (folder := parent(folder))

    def _run(
        self, kind: str, place: str, home: str, files: Sequence[TableFile]
    ) -> ThirdPartyRun | None:
        make = partial(ThirdPartyRun, self._name_of(place), home, _sources(files), self._file_index)
        return self._once(kind, place, (home, *_sources(files)), make) or None

    def _compared(self, folder: str, files: list[TableFile]) -> _Training | None:
        kind, path = f"compared {len(files)}", files[0].path
        run = self._run(kind, path, folder, files)
        data = self._once(f"{kind} data", path, run, run.data) if run else None
        return _Training(folder, files, data) if data else None

    def _group(self, folder: str, files: Sequence[TableFile]) -> list[_Training]:
        """One folder's trainings, each with the fullest of its tables."""
        each = [t for file in files if file.source and (t := self._compared(folder, [file]))]
        each = [t for t in each if t.data.rates or t.data.monitor] or each
        by_kind: dict[Hashable, list[_Training]] = defaultdict(list)
        for new in sorted(each, key=lambda t: twins.fullness(t.data), reverse=True):
            # One writer does not log a training twice, but it may log two that are alike.
            own = by_kind[_kind(new.files[0])]
            others = (t for kept in by_kind.values() if kept is not own for t in kept)
            if not any(twins.agree(new.data, other.data) for other in others):
                own.append(new)
        found = [training for kept in by_kind.values() for training in kept]
        if len(found) == 2 and twins.complete_each_other(found[0].data, found[1].data):
            both = self._compared(folder, [*found[0].files, *found[1].files])
            found = [both] if both else found
        for training in found:
            training.alone = len(found) == 1
        return found

    def _twins(self, home: str, run: RunData) -> list[_Training]:
        if not self._below:
            return []
        above = (t for folder in self._holders(home) for t in self._trainings.get(folder, ()))
        near = {*self._below.get(home, ()), *above}
        far = {t for key in twins.fingerprints(run) for t in self._by_fingerprint.get(key, ())}
        found = []
        for training in sorted(near | far, key=lambda t: t.files[0].path):
            same = twins.agree(training.data, run)
            if same is None and training.alone and training in near:
                same = _project(training.folder) == _project(home)
            if same:
                found.append(training)
        return found


def _sources(files: Sequence[TableFile]) -> list[Source]:
    return [file.source for file in files if file.source]


def _kind(file: TableFile) -> Hashable:
    return file.path.rpartition(".")[2], frozenset(file.source.files[0] if file.source else ())


def _project(folder: str) -> str:
    """The folder that a logger was given, where it made one of its own below that."""
    return _LIGHTNING.sub("", LOGGERS_FOLDER.sub("", folder))
