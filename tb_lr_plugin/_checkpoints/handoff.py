"""Copies a checkpoint to a path of the user's choice: whole, verified and in one step."""

import contextlib
import os
import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from tb_lr_plugin import _storage
from tb_lr_plugin._analysis.model import CheckpointInfo, CheckpointLocation, Segment
from tb_lr_plugin._checkpoints import fingerprints, formats
from tb_lr_plugin._checkpoints.members import BESIDE, file_of, is_contained, stats_of
from tb_lr_plugin._checkpoints.snippets import logged_with
from tb_lr_plugin._checkpoints.status import RecordedLocation
from tb_lr_plugin._format.records import BEST_FOLDER, FOLDER
from tb_lr_plugin._storage import DISK, paths

_STAGING = ".tb-lr-"
_DIGEST = re.compile(r"[0-9a-f]{16,}")


class HandOffError(Exception):
    """The checkpoint was not copied, and the destination is as it was."""


class OccupiedError(HandOffError):
    """Something else is at the destination, and replacing it was not asked for."""


@dataclass(frozen=True)
class HandOff:
    """A finished copy."""

    #: What the checkpoint's loader takes.
    path: str
    #: False if the same bytes were there already.
    copied: bool
    remarks: tuple[str, ...]


@dataclass(frozen=True)
class _Source:
    """One logged path, and what its files must match."""

    path: str
    sizes: Mapping[str, int]
    sha256: str

    @property
    def name(self) -> str:
        return paths.base_name(self.path)

    @property
    def is_file(self) -> bool:
        return list(self.sizes) == [""]

    @property
    def is_folder(self) -> bool:
        return all(member.startswith("/") for member in self.sizes)

    @property
    def has_files_beside(self) -> bool:
        return any(member.startswith(BESIDE) for member in self.sizes)

    def is_at(self, path: str) -> bool:
        found = stats_of(path, self.sizes, DISK)
        if fingerprints.sizes_of(found) != self.sizes:
            return False
        return fingerprints.digest(path, self.sizes, DISK) == self.sha256


def hand_off(segment: Segment, saved: CheckpointInfo, dest: str, replace: bool) -> HandOff:
    """A file, a folder or a TensorFlow prefix takes the name `dest`.

    An index with its shards, and files that were logged one by one, keep their names in a folder
    `dest`. Raises HandOffError or OSError.
    """
    main, target = _source(saved.locate()), paths.normalized(dest)
    places = [other.locate() for other in logged_with(segment, saved)]
    remarks = [f"{at.path} is {at.status}, so it was left out." for at in places if not at.exists]
    others = [at for at in places if at.exists]
    suffix = os.path.splitext(main.name)[1]
    if main.is_file and suffix and target.endswith(suffix) and others:
        names = ", ".join(paths.base_name(at.path) for at in others)
        remarks.append(f"It was saved with {names}. To copy all, give the name of a folder.")
        others = []

    inside = {main.name: main} if others or main.has_files_beside else {}
    for at in others:
        source = _source(at)
        if inside.setdefault(source.name, source).sha256 != source.sha256:
            raise HandOffError(f"two of its files have the name {source.name}.")
    if (
        not inside
        and not main.is_folder
        and (dest.endswith(("/", os.sep)) or os.path.isdir(target))
    ):
        target = paths.child(target, main.name)
    placed = {f"/{name}": source for name, source in inside.items()} or {"": main}
    path = target + next(iter(placed))
    if main.is_file and formats.guess(main.path) not in (formats.UNKNOWN, formats.guess(path)):
        remarks.append(f"It was called {main.name}, and its loader may go by the name's ending.")

    if all(source.is_at(target + place) for place, source in placed.items()):
        return HandOff(path, False, tuple(remarks))
    _check_free(target, placed, replace)
    # A folder that is there stays: it may be a working directory or a mount, and has its rights.
    is_filled = _is_real_folder(target) and _ends(placed) == [""] and (inside or main.is_folder)
    with _staging(target if is_filled else paths.parent(target)) as staging:
        staged = f"{staging}/new"
        for place, source in placed.items():
            _copy(source, staged + place)
        _check_free(target, placed, replace)
        if is_filled:
            _fill(target, staged, f"{staging}/old")
        else:
            _publish(staged, target, _ends(placed), f"{staging}/old")
    return HandOff(path, True, tuple(remarks))


def _source(where: CheckpointLocation) -> _Source:
    """What a copy must match: the log's digest or, where it has none, the files as they are."""
    known = where.fingerprint if isinstance(where, RecordedLocation) else None
    if not where.exists:
        raise HandOffError(f"{where.path} is {where.status}.")
    if known and known.sha256:
        if not all(map(is_contained, known.members)):
            raise HandOffError(f"the log names a file outside of {where.path}.")
        return _Source(where.path, known.members, known.sha256)
    storage = _storage.storage_for(where.path)
    before = stats_of(where.path, known.members, storage) if known else {}
    before = before or fingerprints.look(where.path, storage)
    sizes = fingerprints.sizes_of(before)
    sha256 = fingerprints.digest(where.path, sizes, storage)
    after = stats_of(where.path, sizes, storage)
    if fingerprints.stamp(after) != fingerprints.stamp(before) or (
        known and known.members != sizes
    ):
        raise HandOffError(f"{where.path} has changed. Try again.")
    return _Source(where.path, sizes, sha256)


def _ends(placed: Mapping[str, _Source]) -> list[str]:
    """What follows the target's name in each thing to be renamed. A prefix's index comes last."""
    main = placed.get("")
    return sorted(main.sizes) if main and not (main.is_file or main.is_folder) else [""]


def _check_free(target: str, placed: Mapping[str, _Source], replace: bool) -> None:
    if f"/{FOLDER}/{BEST_FOLDER}/" in f"{paths.resolved(paths.parent(target))}/":
        raise HandOffError(f"{target} is among a run's kept copies. Give a path elsewhere.")
    taken = [target + end for end in _ends(placed) if os.path.lexists(target + end)]
    if _is_real_folder(target):
        if not (there := _files_in(target)):
            return
        files = [file_of(at, member) for at, source in placed.items() for member in source.sizes]
        # Its files would be deleted, so it must hold nothing but one checkpoint like this one.
        room = Counter(_pattern(file.lstrip("/")) for file in files)
        for file in there:
            pattern = _pattern(file)
            if room[pattern] < 1:
                raise HandOffError(f"{target} has other files, such as {file}. Give a new name.")
            # Orbax names its files by digests, and their number varies.
            room[pattern] -= not _DIGEST.search(file)
    if taken and not replace:
        raise OccupiedError(f"{taken[0]} exists, and is not this checkpoint.")


def _is_real_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def _files_in(folder: str) -> list[str]:
    """The files at any depth, without those that a copy under way has staged there."""
    return [file for file in DISK.below(folder) if not file.startswith(_STAGING)]


def _pattern(name: str) -> str:
    """The name without its numbers and digests, which differ between two saves of one model."""
    return re.sub(r"\d+", "0", _DIGEST.sub("0", name))


@contextlib.contextmanager
def _staging(home: str) -> Iterator[str]:
    """A temporary folder in `home`, so that a rename leads from the one to the other."""
    os.makedirs(home, exist_ok=True)
    folder = tempfile.mkdtemp(prefix=_STAGING, dir=home)
    try:
        yield paths.normalized(folder)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _copy(source: _Source, path: str) -> None:
    copies = [file_of(path, member) for member in source.sizes]
    for member, copy in zip(source.sizes, copies, strict=True):
        os.makedirs(paths.parent(copy), exist_ok=True)
        _storage.copy(file_of(source.path, member), copy)
    if not source.is_at(path):
        raise HandOffError(f"the bytes of {source.path} are not those that were saved.")
    DISK.sync(copies)


def _publish(staged: str, target: str, ends: Sequence[str], aside: str) -> None:
    """Gives a staged file, folder or prefix the target's name."""
    if os.path.isfile(staged):
        os.replace(staged, target)
    else:
        old = [(target + end, aside + end) for end in ends[::-1] if os.path.lexists(target + end)]
        _rename_all([*old, *((staged + end, target + end) for end in ends)])
    DISK.sync([paths.parent(target)])


def _fill(folder: str, staged: str, aside: str) -> None:
    """Puts the content of a staged folder in the place of another folder's files."""
    new = DISK.names(staged)
    taken = {file.partition("/")[0] for file in _files_in(folder)}
    taken.update(name for name in new if os.path.lexists(f"{folder}/{name}"))
    os.mkdir(aside)
    old = [(f"{folder}/{name}", f"{aside}/{name}") for name in sorted(taken)]
    _rename_all([*old, *((f"{staged}/{name}", f"{folder}/{name}") for name in new)])
    DISK.sync([folder])


def _rename_all(moves: Sequence[tuple[str, str]]) -> None:
    """Makes all the moves in order, or none.

    No system call replaces a folder or several files, so the old ones step aside first. For an
    instant there is no whole checkpoint, but never a mixture of two.
    """
    with contextlib.ExitStack() as undo:
        for old, new in moves:
            os.rename(old, new)
            undo.callback(os.rename, new, old)
        undo.pop_all()
