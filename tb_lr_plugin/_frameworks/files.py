"""Describes a checkpoint that the user has just saved, from its name and its own files."""

import contextlib
import dataclasses
import importlib
import os
from collections.abc import Mapping
from typing import Any

from tb_lr_plugin._checkpoints import kinds
from tb_lr_plugin._record.saves import SaveEvent

# By format: a module with `describe(path) -> SaveEvent`.
_DESCRIBERS = {
    "keras": "keras.files",
    "keras-h5": "keras.files",
    "keras-weights": "keras.files",
    "orbax": "jax.files",
    "tf-checkpoint": "tensorflow.files",
    "torch": "torch.files",
    "lightning": "torch.files",
    "huggingface": "huggingface.saves",
    kinds.UNKNOWN: "torch.files",  # torch has no suffix of its own.
}


def describe(path: str, details: Mapping[str, Any]) -> SaveEvent:
    """`details` come from the watched objects. The file's own word counts for more."""
    path = path.removesuffix(".index").rstrip("/")
    kind = "tf-checkpoint" if os.path.isfile(path + ".index") else kinds.guess(path)
    if os.path.isfile(os.path.join(path, "_CHECKPOINT_METADATA")):
        kind = "orbax"
    save = SaveEvent(path, kind)
    if kind in _DESCRIBERS and "://" not in path:
        # A file can have a framework's suffix and not be that framework's; it is still kept.
        with contextlib.suppress(Exception):
            save = importlib.import_module(f"{__package__}.{_DESCRIBERS[kind]}").describe(path)
    return dataclasses.replace(save, details={**details, **save.details})
