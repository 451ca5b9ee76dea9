"""Tells whether a checkpoint's files are still the ones that were saved.

A fingerprint has the files' sizes, their stamp and their SHA-256. A stamp digests what a listing
says of the files, and costs nothing. While it holds, they need no hashing. Once it no longer does,
as after a move, the SHA-256 of their bytes decides.
"""

import hashlib
import time
from collections.abc import Mapping

from tb_lr_plugin._checkpoints.members import file_of, members_of, stats_of
from tb_lr_plugin._format.records import Fingerprint
from tb_lr_plugin._storage import FileStat, Storage, storage_for

#: What a listing says of each of a checkpoint's files, by member. `members.py` explains those.
Stats = Mapping[str, FileStat]

#: A rough speed of SHA-256, which only decides whether hashing or waiting is quicker.
_HASHED_BYTES_A_SECOND = 400e6
#: Files that take less than this to hash are hashed at once. It is chosen by eye.
_NO_WAIT_SECONDS = 0.001


class ChangedError(Exception):
    """A checkpoint's files no longer match their fingerprint. The message is a clause on how."""


def take(path: str) -> Fingerprint:
    """Returns a checkpoint's file sizes and a hash, by which a later overwrite can be detected.

    Small local files are hashed by content. For others only the metadata is hashed, which may take
    a short wait for the file system's clock, and `complete` adds the SHA-256 later.
    """
    storage = storage_for(path)
    stats = look(path, storage)
    sizes = sizes_of(stats)
    # A rewrite within one tick of the file system's clock would leave the stamp as it is. So it
    # waits for the tick, unless hashing is quicker.
    wait = unsettled(stats)
    hashing_seconds = sum(sizes.values()) / _HASHED_BYTES_A_SECOND
    if storage.instant and hashing_seconds < max(wait, _NO_WAIT_SECONDS):
        settled_stamp = None if wait else stamp(stats, lasting=True)
        return Fingerprint(sizes, digest(path, sizes, storage), settled_stamp)
    time.sleep(wait)
    return Fingerprint(sizes, "", stamp(stats, lasting=True))


def look(path: str, storage: Storage) -> dict[str, FileStat]:
    """Returns the stats of a checkpoint's files. Raises FileNotFoundError if any is absent."""
    members = members_of(path, storage)
    if not (stats := stats_of(path, members, storage)):
        raise FileNotFoundError(f"there is no checkpoint at {path}")
    if "" in stats and (absent := [member for member in members if member not in stats]):
        raise FileNotFoundError(f"{path} lacks its shard {file_of(path, absent[0])}")
    return stats


def complete(path: str, fingerprint: Fingerprint, linked: bool) -> Fingerprint:
    """Hashes a local checkpoint's files, and returns its fingerprint with the SHA-256 filled in.

    Hashing takes long, so call it on another thread. For files that are hard-`linked`, the hash of
    their metadata leaves out what making or deleting a link changes. Raises ChangedError if the
    files are no longer those of the fingerprint.
    """
    storage = storage_for(path)
    time.sleep(unsettled(whole(path, fingerprint, storage)))
    before = whole(path, fingerprint, storage)
    if fingerprint.sha256 or matches(before, fingerprint):
        sha256 = digest(path, fingerprint.members, storage)
        untouched = stamp(whole(path, fingerprint, storage), True) == stamp(before, True)
        if untouched and fingerprint.sha256 in ("", sha256):
            return Fingerprint(fingerprint.members, sha256, stamp(before, linked))
    raise ChangedError(changed(path))


def whole(path: str, fingerprint: Fingerprint, storage: Storage) -> dict[str, FileStat]:
    """Returns the stats of a checkpoint's files, after checking that all have their saved sizes.

    Raises ChangedError if one is missing or has another size than in the fingerprint.
    """
    stats = stats_of(path, fingerprint.members, storage)
    if sizes_of(stats) != fingerprint.members:
        raise ChangedError(
            changed(path) if stats else f"{path} was deleted before it could be copied"
        )
    return stats


def changed(path: str) -> str:
    """Returns the message of a ChangedError for a checkpoint that was written to again."""
    return f"{path} was changed after it was logged, before it could be copied"


def matches(stats: Stats, fingerprint: Fingerprint) -> bool:
    """Whether the files' metadata still has the hash that the fingerprint recorded."""
    return fingerprint.stamp in (stamp(stats), stamp(stats, lasting=True))


def stamp(stats: Stats, lasting: bool = False) -> str:
    """Returns a short hash of the files' metadata, which changes when a file is rewritten.

    With `lasting`, it stays the same when a hard link to a file is made or deleted.
    """
    facts = [s.lasting_version if lasting else s.version for _, s in sorted(stats.items())]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def digest(path: str, sizes: Mapping[str, int], storage: Storage) -> str:
    """Returns the SHA-256 of a checkpoint's files, read in the order of their names."""
    hashed = hashlib.sha256()
    for member, size in sorted(sizes.items()):
        for block in storage.blocks(file_of(path, member), size):
            hashed.update(block)
    return hashed.hexdigest()


def sizes_of(stats: Stats) -> dict[str, int]:
    """Returns the size in bytes of each of a checkpoint's files."""
    return {member: found.size for member, found in stats.items()}


def unsettled(stats: Stats) -> float:
    """Returns the seconds to wait until a rewrite of these files would get a new timestamp.

    A file system's clock is coarse, so a rewrite straight after a save can look like no change.
    """
    return max(found.unsettled for found in stats.values())
