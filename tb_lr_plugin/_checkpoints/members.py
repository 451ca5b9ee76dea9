"""Which files make up a checkpoint.

A member is what follows the checkpoint's path in a file's own: "" for a single file, ".index" for
a TensorFlow prefix, "/sub/file" in a folder. "../name" is a file beside the checkpoint.
"""

import contextlib
import json
import re
from collections.abc import Iterable

from tb_lr_plugin._format.records import BEST_FOLDER, FOLDER
from tb_lr_plugin._storage import FileStat, Storage
from tb_lr_plugin._storage.paths import base_name, child, parent

BESIDE = "../"

# Logs grow while training goes on, and kept copies come and go.
_NO_MEMBER = re.compile(rf"tfevents[^/]*$|\.log$|(^|/)({FOLDER}/{BEST_FOLDER}|_{FOLDER})/")
_INDEX = re.compile(r"\.(index|weights)\.json$")


def members_of(path: str, storage: Storage) -> list[str]:
    """Lists the files that make up a checkpoint, each as a suffix of `path`.

    That is "" for a single file, "/sub/file" in a folder, ".index" and so on for a TensorFlow
    prefix, and "../name" for a shard beside an index. Logs in a folder are left out.
    """
    if storage.stats([path]):
        return ["", *(BESIDE + shard for shard in _shards(path, storage))]
    if files := storage.below(path):
        top = f"{base_name(path)}/"  # The folder may be our own, with kept copies in it.
        return [f"/{file}" for file in files if not _NO_MEMBER.search(top + file)]
    name = base_name(path)
    parts = re.compile(re.escape(name) + r"\.(index|data-\d+-of-\d+)")
    return [other[len(name) :] for other in storage.names(parent(path)) if parts.fullmatch(other)]


def file_of(path: str, member: str) -> str:
    """Returns the full path of a checkpoint's file, given its suffix or "../name" as `member`."""
    if member.startswith(BESIDE):
        return child(parent(path), member.removeprefix(BESIDE))
    return path + member


def stats_of(path: str, members: Iterable[str], storage: Storage) -> dict[str, FileStat]:
    """Returns the stats of those of a checkpoint's files that exist, by their relative names."""
    files = {member: file_of(path, member) for member in members if is_contained(member)}
    found = storage.stats(files.values())
    return {member: found[file] for member, file in files.items() if file in found}


def is_contained(member: str) -> bool:
    """Whether a checkpoint file's relative name has no ".." that leads out of its folder.

    One leading "../" is allowed: it marks a file beside the checkpoint.
    """
    return ".." not in re.split(r"[/\\]", member.removeprefix(BESIDE))


def _shards(path: str, storage: Storage) -> list[str]:
    """Returns the names of the shards that an index file lists, and none for another file.

    Keras and Hugging Face both list them in a "weight_map", one or several for each key.
    """
    with contextlib.suppress(AttributeError, KeyError, TypeError, ValueError):
        if _INDEX.search(path):
            listed = json.loads(storage.read(path))["weight_map"].values()
            names = {name for row in listed for name in ([row] if isinstance(row, str) else row)}
            return sorted(name for name in names if is_contained(BESIDE + name))
    return []
