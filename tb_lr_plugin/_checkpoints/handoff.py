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
from tb_lr_plugin._words import listed

#: How the name of the temporary folder begins in which a copy is made and verified.
_STAGING = ".tb-lr-"
_DIGEST = re.compile(r"[0-9a-f]{16,}")


class HandOffError(Exception):
    """The checkpoint was not copied, and the destination is as it was."""


class OccupiedError(HandOffError):
    """Something else is at the destination, and replacing it was not asked for."""


@dataclass(frozen=True)
class HandOff:
    """The result of copying a checkpoint to the user's destination."""

    #: The copy's path, as the checkpoint's loader takes it.
    path: str
    #: False if the same bytes were there already.
    copied: bool
    #: Sentences for the user, as on a file that was left out.
    remarks: tuple[str, ...]


@dataclass(frozen=True)
class _CopySource:
    """A file or folder to be copied, with the sizes and SHA-256 that its copy must have."""

    path: str
    sizes: Mapping[str, int]
    sha256: str

    @property
    def name(self) -> str:
        """The last part of the checkpoint's path."""
        return paths.base_name(self.path)

    @property
    def is_file(self) -> bool:
        """Whether the checkpoint is one single file."""
        return list(self.sizes) == [""]

    @property
    def is_folder(self) -> bool:
        """Whether the checkpoint is a folder, and not a file or files with one prefix."""
        return all(member.startswith("/") for member in self.sizes)

    @property
    def is_prefix(self) -> bool:
        """Whether the checkpoint is neither one file nor a folder, as with a TensorFlow prefix."""
        return not (self.is_file or self.is_folder)

    @property
    def has_files_beside(self) -> bool:
        """Whether the checkpoint is an index file whose shards lie in the same folder."""
        return any(member.startswith(BESIDE) for member in self.sizes)

    def is_at(self, path: str) -> bool:
        """Whether the local files at `path` have exactly this source's bytes."""
        found = stats_of(path, self.sizes, DISK)
        if fingerprints.sizes_of(found) != self.sizes:
            return False
        return fingerprints.digest(path, self.sizes, DISK) == self.sha256


def hand_off(segment: Segment, saved: CheckpointInfo, dest: str, replace: bool) -> HandOff:
    """Copies a checkpoint to `dest`, where it appears only once it is whole and verified.

    A file, a folder or a TensorFlow prefix takes the name `dest`. An index with its shards, and
    files that were logged one by one, keep their names in a folder `dest`. `replace` lets it take
    the place of another checkpoint. Raises HandOffError or OSError.
    """
    main, target = _source(saved.locate()), paths.normalized(dest)
    places = [other.locate() for other in logged_with(segment, saved)]
    remarks = [f"{at.path} is {at.status}, so it was left out." for at in places if not at.exists]
    others = [at for at in places if at.exists]
    suffix = os.path.splitext(main.name)[1]
    if main.is_file and suffix and target.endswith(suffix) and others:
        names = listed(paths.base_name(at.path) for at in others)
        remarks.append(f"It was saved with {names}. To copy all, give the name of a folder.")
        others = []

    inside = {main.name: main} if others or main.has_files_beside else {}
    for at in others:
        source = _source(at)
        if inside.setdefault(source.name, source).sha256 != source.sha256:
            raise HandOffError(f"two of its files have the name {source.name}.")
    makes_a_folder = bool(inside) or main.is_folder
    names_a_folder = dest.endswith(("/", os.sep)) or os.path.isdir(target)
    if names_a_folder and not makes_a_folder:
        target = paths.child(target, main.name)
    # By what follows the target in each copy's path.
    placed = {f"/{name}": source for name, source in inside.items()} or {"": main}
    path = target + next(iter(placed))
    if main.is_file and formats.guess(main.path) not in (formats.UNKNOWN, formats.guess(path)):
        remarks.append(f"It was called {main.name}, and its loader may go by the name's ending.")

    if all(source.is_at(target + place) for place, source in placed.items()):
        return HandOff(path, False, tuple(remarks))
    _check_free(target, placed, replace)
    # A folder that is there stays: it may be a working directory or a mount, and has its rights.
    is_filled = makes_a_folder and _is_real_folder(target)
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


def _source(where: CheckpointLocation) -> _CopySource:
    """Returns a checkpoint's path, file sizes and SHA-256, against which its copy will be verified.

    The files are hashed if the log has no digest. Raises HandOffError if they are gone or change.
    """
    known = where.fingerprint if isinstance(where, RecordedLocation) else None
    if not where.exists:
        raise HandOffError(f"{where.path} is {where.status}.")
    if known and known.sha256:
        if not all(map(is_contained, known.members)):
            raise HandOffError(f"the log names a file outside of {where.path}.")
        return _CopySource(where.path, known.members, known.sha256)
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
    return _CopySource(where.path, sizes, sha256)


def _ends(placed: Mapping[str, _CopySource]) -> list[str]:
    """Returns the suffixes that the copied files add to the destination path.

    That is `[""]` for a file or a folder. For a TensorFlow prefix it is those of its shards, and
    then ".index".
    """
    main = placed.get("")
    return sorted(main.sizes) if main and main.is_prefix else [""]


def _check_free(target: str, placed: Mapping[str, _CopySource], replace: bool) -> None:
    """Raises HandOffError if copying a checkpoint to `target` would overwrite what it should not.

    The target must not be among the plugin's own copies of best checkpoints, or be a folder with
    unrelated files. Another checkpoint may be there only with `replace`.
    """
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
            if not _DIGEST.search(file):
                room[pattern] -= 1
    if taken and not replace:
        raise OccupiedError(f"{taken[0]} exists, and is not this checkpoint.")


def _is_real_folder(path: str) -> bool:
    """Whether a path is a folder itself, and not a link to one."""
    return os.path.isdir(path) and not os.path.islink(path)


def _files_in(folder: str) -> list[str]:
    """Lists a folder's files at any depth, except the temporary ones of a copy in progress."""
    return [file for file in DISK.below(folder) if not file.startswith(_STAGING)]


def _pattern(name: str) -> str:
    """Returns a file's name with 0 for its numbers and digests, which vary between saves."""
    return re.sub(r"\d+", "0", _DIGEST.sub("0", name))


@contextlib.contextmanager
def _staging(home: str) -> Iterator[str]:
    """Yields a temporary folder in `home` to assemble a copy in, and deletes it afterwards."""
    os.makedirs(home, exist_ok=True)
    folder = tempfile.mkdtemp(prefix=_STAGING, dir=home)
    try:
        yield paths.normalized(folder)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _copy(source: _CopySource, path: str) -> None:
    """Copies a source's files to `path`, verifies them and flushes them to the disk."""
    copies = [file_of(path, member) for member in source.sizes]
    for member, copy in zip(source.sizes, copies, strict=True):
        os.makedirs(paths.parent(copy), exist_ok=True)
        _storage.copy(file_of(source.path, member), copy)
    if not source.is_at(path):
        raise HandOffError(f"the bytes of {source.path} are not those that were saved.")
    DISK.sync(copies)


def _publish(staged: str, target: str, ends: Sequence[str], aside: str) -> None:
    """Renames a finished temporary copy to `target`.

    A single file replaces what was there. For a folder or a TensorFlow prefix, the old files are
    first moved to `aside`.
    """
    if os.path.isfile(staged):
        os.replace(staged, target)
    else:
        old = [(target + end, aside + end) for end in ends[::-1] if os.path.lexists(target + end)]
        _rename_all([*old, *((staged + end, target + end) for end in ends)])
    DISK.sync([paths.parent(target)])


def _fill(folder: str, staged: str, aside: str) -> None:
    """Replaces an existing folder's content with that of `staged`, and moves the old to `aside`."""
    new = DISK.names(staged)
    taken = {file.partition("/")[0] for file in _files_in(folder)}
    taken.update(name for name in new if os.path.lexists(f"{folder}/{name}"))
    os.mkdir(aside)
    old = [(f"{folder}/{name}", f"{aside}/{name}") for name in sorted(taken)]
    _rename_all([*old, *((f"{staged}/{name}", f"{folder}/{name}") for name in new)])
    DISK.sync([folder])


def _rename_all(moves: Sequence[tuple[str, str]]) -> None:
    """Renames each old path to its new one in order, and undoes all if one fails.

    No system call replaces a folder or several files, so the old ones step aside first. For an
    instant there is no whole checkpoint, but never a mixture of two.
    """
    with contextlib.ExitStack() as undo:
        for old, new in moves:
            os.rename(old, new)
            undo.callback(os.rename, new, old)
        undo.pop_all()
