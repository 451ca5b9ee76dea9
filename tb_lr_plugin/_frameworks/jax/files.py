"""Describes an Orbax checkpoint from its own files."""

import os

from tb_lr_plugin._record.saves import SaveEvent


def describe(path: str) -> SaveEvent:
    names = [] if os.path.isfile(os.path.join(path, "_METADATA")) else sorted(os.listdir(path))
    items = {
        name: "tree" for name in names if os.path.isfile(os.path.join(path, name, "_METADATA"))
    }
    for name in names:
        if name != "metrics" and os.path.isfile(os.path.join(path, name, "metadata")):
            items.setdefault(name, "json")
    # Orbax replaces a folder as a whole, and never writes into a finished one.
    ours = os.path.isfile(os.path.join(path, "_CHECKPOINT_METADATA"))
    return SaveEvent(path, "orbax", {"items": items} if items else {}, linkable=ours)
