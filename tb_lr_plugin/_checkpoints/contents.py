"""Tells why a checkpoint that exists gives no model. This fills `CheckpointLocation.no_model`."""

import contextlib
import zipfile
from collections.abc import Hashable, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

from tb_lr_plugin._analysis.model import CheckpointLocation
from tb_lr_plugin._checkpoints import formats
from tb_lr_plugin._storage.files import open_shared

_EMPTY = "is empty"
NO_MODEL = "holds no model"
_LFS_POINTER = b"version https://git-lfs"
_ZIP_START = b"PK\x03\x04"


def by_details(format: str, details: Mapping[str, Any], size: int | None, name: str) -> str | None:
    """Returns "is empty" or "holds no model" if a checkpoint's metadata shows so, else None.

    No file is opened. `name` is the file's name, which decides where the content is not known.
    """
    if size == 0:
        return _EMPTY
    return None if formats.holds_weights(format, details, name) else NO_MODEL


@lru_cache(maxsize=65_536)
def by_content(path: str, format: str, size: int, stamp: Hashable) -> str | None:
    """Opens a local checkpoint, and returns why no model can be loaded from it, or None.

    The reason is such as "is cut short" or "is only a Git LFS pointer". `stamp` only keys the
    cache, so that an unchanged file is opened once.
    """
    with contextlib.suppress(OSError), open_shared(path, "rb") as file:
        head = file.read(len(_LFS_POINTER))
        if head == _LFS_POINTER:
            return "is only a Git LFS pointer"
        if head.startswith(_ZIP_START) and not zipfile.is_zipfile(file):
            return "is cut short"
    # A Keras file always holds a model, and importing h5py for it would slow every first read.
    kind, details = (format, {}) if "keras" in format else formats.look_into(path, format, {})
    return by_details(kind, details, size, "")


def marked(where: CheckpointLocation, reason: str | None) -> CheckpointLocation:
    """Returns a checkpoint's location with `reason` noted as why no model can be loaded from it.

    It is returned unchanged if there is no reason or the files do not exist.
    """
    if reason is None or not where.exists:
        return where
    return replace(where, no_model=reason, note=f"It {reason}. {where.note or ''}".rstrip())
