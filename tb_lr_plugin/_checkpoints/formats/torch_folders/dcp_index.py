"""Reads the index of a `torch.distributed.checkpoint` folder. It imports and runs nothing."""

import contextlib
import os
import re
from dataclasses import dataclass, field
from typing import Any

from tb_lr_plugin._checkpoints.formats.torch.pickles import InertUnpickler
from tb_lr_plugin._storage.files import open_shared

INDEX = ".metadata"
SUFFIX = ".distcp"
#: Some 100,000 pieces of tensors. Of a longer index only the shards' names are read.
_MAX_BYTES = 16 << 20

Keys = tuple[str | int, ...]


@dataclass(frozen=True)
class DcpIndex:
    """The shards and the entries that a `torch.distributed.checkpoint` folder's index lists."""

    #: The least size of each shard, by its name.
    shards: dict[str, int]
    #: By the keys that lead to each value of the saved dict: whether it is a tensor.
    entries: dict[Keys, bool] = field(default_factory=dict)


def read(folder: str) -> DcpIndex | None:
    """Reads the shards and keys from a distributed checkpoint's ".metadata" file, or gives None.

    Rank 0 writes that file once every rank has saved.
    """
    path = os.path.join(folder, INDEX)
    if not os.path.isfile(path):
        return None
    with open_shared(path, "rb") as file:
        data = file.read()
    if not (shards := {name.decode(): 0 for name in re.findall(rb"__\d+_\d+\.distcp", data)}):
        return None
    if len(data) <= _MAX_BYTES:
        with contextlib.suppress(Exception):  # Another version may lay it out in another way.
            return _parsed(InertUnpickler(data).load().state, dict(shards))
    return DcpIndex(shards)


def _parsed(index: dict[str, Any], shards: dict[str, int]) -> DcpIndex:
    """Builds a `DcpIndex` from the unpickled metadata's attributes and the shards' names."""
    for piece in (place.state for place in index["storage_data"].values()):
        name = piece["relative_path"]
        shards[name] = max(shards[name], piece["offset"] + piece["length"])
    nested = index["planner_data"] or {}
    entries = {
        tuple(nested.get(name, [name])): kind.origin.endswith(".TensorStorageMetadata")
        for name, kind in index["state_dict_metadata"].items()
    }
    return DcpIndex(shards, entries)
