"""Tells whether local files are still the ones that were saved."""

import glob
import hashlib
import os
import stat
import time
from collections.abc import Iterable, Mapping

from tb_lr_plugin._format.records import Fingerprint

_BLOCK = 1 << 20


def members_of(path: str) -> list[str]:
    """What follows `path` in the names of a file, a folder's files or a TensorFlow prefix's."""
    if os.path.isfile(path):
        return [""]
    if os.path.isdir(path):
        files = [os.path.join(top, name) for top, _, names in os.walk(path) for name in names]
    else:
        files = [path + ".index", *glob.glob(glob.escape(path) + ".data-*-of-*")]
    return sorted(file[len(path) :].replace(os.sep, "/") for file in files if os.path.isfile(file))


def take(path: str) -> Fingerprint:
    stats = stat_members(path, members_of(path))
    if not stats:
        raise FileNotFoundError(f"there is no checkpoint at {path}")
    sizes = {member: result.st_size for member, result in stats.items()}
    return Fingerprint(sizes, digest(path, sizes), stamp(stats) if settled(stats) else None)


def stat_members(path: str, members: Iterable[str]) -> dict[str, os.stat_result]:
    """Those members that are regular files. A log could name a pipe or a device."""
    found = {}
    for member in members:
        if ".." in member.replace("\\", "/").split("/"):
            continue
        try:
            result = os.stat(path + member)
        except (FileNotFoundError, NotADirectoryError, ValueError):
            continue
        if stat.S_ISREG(result.st_mode):
            found[member] = result
    return found


def digest(path: str, sizes: Mapping[str, int]) -> str:
    """SHA-256 of the members' bytes, in the order of their names."""
    hashed = hashlib.sha256()
    for member, left in sorted(sizes.items()):
        with open(path + member, "rb", opener=_without_blocking) as file:
            while left and (block := file.read(min(left, _BLOCK))):
                hashed.update(block)
                left -= len(block)
    return hashed.hexdigest()


def stamp(stats: Mapping[str, os.stat_result]) -> str:
    """Changes with every write: unlike the modification time, the change time cannot be set."""
    facts = [(s.st_size, s.st_mtime_ns, s.st_ctime_ns, s.st_ino) for _, s in sorted(stats.items())]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def settled(stats: Mapping[str, os.stat_result]) -> bool:
    """Whether the file system's clock has ticked since, so that a rewrite changes the stamp."""
    latest = max(result.st_ctime_ns for result in stats.values())
    tick = 2_000_000_000 if latest % 1_000_000_000 == 0 else 10_000_000
    return abs(time.time_ns() - latest) > tick


def _without_blocking(path: str, flags: int) -> int:
    return os.open(path, flags | getattr(os, "O_NONBLOCK", 0))
