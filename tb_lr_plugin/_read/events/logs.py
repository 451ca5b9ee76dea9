"""Reads the event files below one root, and gathers those of each run into a `ParsedLog`."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from tb_lr_plugin._format.records import FOLDER
from tb_lr_plugin._read.events.tailing import EventFile, OwnFile, ThirdPartyFile
from tb_lr_plugin._read.existing import folders
from tb_lr_plugin._read.existing.folders import HPARAMS, FolderRole
from tb_lr_plugin._read.file_index import FileIndex, FileStates, is_own
from tb_lr_plugin._read.logs import ParsedLog, folder_and_above, overlap
from tb_lr_plugin._read.memo import Memo
from tb_lr_plugin._read.points import ScalarSource
from tb_lr_plugin._read.recorded import assembly
from tb_lr_plugin._storage.paths import base_name, parent
from tb_lr_plugin._storage.scan import Scan


@dataclass(frozen=True)
class _Subfolder:
    """One folder of a third-party run's event files, such as its "validation" folder."""

    role: FolderRole
    #: The oldest comes first.
    files: tuple[ThirdPartyFile, ...]


class EventLogs:
    """A reader of all event files below one root, which makes a `ParsedLog` for each run.

    A refresh calls `look`, and then `read`.
    """

    def __init__(
        self,
        root: str,
        file_index: FileIndex,
        memo: Memo,
        name_of: Callable[[str], str],
        checkpoint_dir: str | None,
    ) -> None:
        """Begins with no files. `name_of` gives the name of the run in a folder."""
        self._root, self._file_index, self._memo = root, file_index, memo
        self._name_of, self._checkpoint_dir = name_of, checkpoint_dir
        self._states: FileStates = {}
        self._files: dict[str, OwnFile | ThirdPartyFile] = {}
        #: Our files by their run's folder, and third-party ones by the folder that they are in.
        self._own: dict[str, list[OwnFile]] = {}
        self._third_party: dict[str, list[ThirdPartyFile]] = {}

    @property
    def problems(self) -> list[str]:
        """Sentences on the event files and records that could not be read."""
        return [line for file in self._files.values() for line in file.problems]

    @property
    def settled(self) -> bool:
        """Whether every file was read, so that none has to be tried again."""
        return all(file.state for file in self._files.values())

    @property
    def third_party_runs(self) -> dict[str, list[str]]:
        """The third-party files of each run, as far as the folders' names tell."""
        found: dict[str, list[str]] = defaultdict(list)
        for folder, files in self._third_party.items():
            found[self._run_folder(folder)] += [file.path for file in files]
        return found

    def is_ours(self, folder: str) -> bool:
        """Returns whether we recorded a run in the folder."""
        return folder in self._own

    def look(self, by_folder: Mapping[str, FileStates]) -> int:
        """Updates which event files are followed, and returns how many bytes are still unread."""
        store, known = self._file_index.store(self._root), self._files
        self._states, self._files, self._own, self._third_party = {}, {}, {}, {}
        for folder, states in by_folder.items():
            self._states.update(states)
            for path in states:
                file = self._files[path] = known.get(path) or _event_file(store, path)
                if isinstance(file, OwnFile):
                    home = parent(folder) if base_name(folder) == FOLDER else folder
                    self._own.setdefault(home, []).append(file)
                else:
                    self._third_party.setdefault(folder, []).append(file)
        return sum(file.unread(self._states[path]) for path, file in self._files.items())

    def read(self, advance: Callable[[int], None]) -> Iterator[ParsedLog]:
        """Yields each log as soon as its files are read: ours first, and small before large."""
        recorded: dict[str, ParsedLog] = {}
        for home, files in sorted(self._own.items(), key=lambda pair: self._size(pair[1])):
            self._update(files, advance)
            make = partial(self._recorded, home)
            if log := self._memo.get("recorded", home, _versions(files), make):
                yield recorded.setdefault(home, log)

        subfolders: dict[str, list[_Subfolder]] = defaultdict(list)
        for folder in self._parts_before_wholes():
            if others := self._third_party.get(folder):
                self._update(others, advance)
                role = FolderRole(folder) if folder in recorded else self._role(folder)
                ordered = tuple(sorted(others, key=lambda file: (file.span[0], file.path)))
                subfolders[role.home].append(_Subfolder(role, ordered))
            for key, parts in enumerate(_by_time(subfolders[folder], recorded.get(folder))):
                inputs = tuple((part.role, _versions(part.files)) for part in parts)
                make_other = partial(_third_party_log, folder, parts)
                if parts and (log := self._memo.get(("events", key), folder, inputs, make_other)):
                    yield log

    def _recorded(self, home: str) -> ParsedLog | None:
        """Returns the log that we recorded in this folder, or None if it has no record yet."""
        files = self._own[home]
        if not (contents := [file.content for file in files if file.content.has_records]):
            return None
        run = assembly.assemble(self._name_of(home), home, contents, self._checkpoint_dir)
        paths, spans = zip(*((file.path, file.span) for file in files), strict=True)
        return ParsedLog("recorded", home, paths, recorded=run, spans=spans)

    def _role(self, folder: str) -> FolderRole:
        """Returns the run that a folder of event files belongs to, by its name and its tags."""
        files = self._third_party[folder]
        tags = {tag for file in files for tag in file.tags}
        has_hparams = any(file.hparams for file in files)
        return folders.role_of(folder, tags, self._root, self._third_party, has_hparams)

    def _run_folder(self, folder: str) -> str:
        """Returns the folder of the run that this folder belongs to, by names alone."""
        if training := folders.training_twin(folder, self._third_party):
            return training
        inner = folder != self._root and folders.may_be_part(base_name(folder))
        return parent(folder) if inner else folder

    def _parts_before_wholes(self) -> list[str]:
        """Returns the folders that may be third-party runs or parts of one, the smallest first.

        A folder's size includes that of its parts, such as "validation", so those come before it.
        """
        sizes: Counter[str] = Counter()
        for folder, files in self._third_party.items():
            size = self._size(files)
            for holder in folder_and_above(folder):
                sizes[holder] += size
            if training := folders.training_twin(folder, self._third_party):
                sizes[training] += size + 1
        homes = {*self._third_party, *map(self._run_folder, self._third_party)}
        return sorted(homes, key=lambda folder: (sizes[folder], -len(folder), folder))

    def _size(self, files: Sequence[EventFile]) -> int:
        """Returns the total bytes of these files."""
        return sum(self._states[file.path].size for file in files)

    def _update(self, files: Sequence[EventFile], advance: Callable[[int], None]) -> None:
        """Reads the new bytes of those of the files that have changed."""
        for file in files:
            if file.state != self._states[file.path]:
                file.update(self._states[file.path], advance)


def _event_file(store: Scan, path: str) -> OwnFile | ThirdPartyFile:
    """Returns a reader for the event file, of the class that its name calls for."""
    return OwnFile(store, path) if is_own(base_name(path)) else ThirdPartyFile(store, path)


def _versions(files: Sequence[EventFile]) -> Hashable:
    """Returns a value that changes whenever one of these files does."""
    return tuple((file.path, file.state) for file in files)


def _by_time(parts: list[_Subfolder], ours: ParsedLog | None) -> Iterator[list[_Subfolder]]:
    """Yields a run's subfolders, split into the files written during our own log and the rest.

    Where we recorded nothing in the folder, all files come at once.
    """
    if ours is None:
        yield parts
        return
    for meanwhile in (True, False):
        chosen = (
            (part, tuple(f for f in part.files if overlap((f.span,), ours.spans) == meanwhile))
            for part in parts
        )
        yield [replace(part, files=files) for part, files in chosen if files]


def _third_party_log(folder: str, parts: Sequence[_Subfolder]) -> ParsedLog:
    """Makes one log of the event files in a run's folder and its subfolders."""
    files = [file for part in parts for file in part.files]
    return ParsedLog(
        "events",
        folder,
        tuple(file.path for file in files),
        sources=tuple(
            ScalarSource(
                part.role.part, tuple(file.scalars() for file in part.files), part.role.keyed
            )
            for part in parts
            if part.role.part != HPARAMS
        ),
        spans=tuple(file.span for file in files),
        hparams={name: value for file in files for name, value in file.hparams.items()},
    )
