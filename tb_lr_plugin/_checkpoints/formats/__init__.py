"""The checkpoint formats: how to recognise each, its details and its snippets.

A new format is one module and one row of `FORMATS`. Importing this imports no framework.
"""

import contextlib
import os
import re
from collections.abc import Mapping
from typing import Any

from tb_lr_plugin._checkpoints.formats import (
    huggingface,
    keras,
    lightning,
    orbax,
    tensorflow,
    toolkits,
    torch,
)
from tb_lr_plugin._checkpoints.formats.base import Description, Format
from tb_lr_plugin._checkpoints.formats.torch_folders import accelerate, dcp, deepspeed
from tb_lr_plugin._checkpoints.formats.torch_folders import lightning as lightning_folder

__all__ = ["FORMATS", "UNKNOWN", "Description", "describe", "guess", "holds_weights", "look_into"]

UNKNOWN = "unknown"

#: By the name that a log stores. The first row that fits a path wins.
FORMATS: Mapping[str, Format] = {
    # These come first, since their folders may have the names that imply Orbax or Hugging Face.
    "accelerate": Format(accelerate, accelerate.Details, None, accelerate.recognise),
    "lightning-sharded": Format(
        lightning_folder, lightning_folder.Details, None, lightning_folder.recognise
    ),
    "torch-dcp": Format(dcp, dcp.Details, None, dcp.recognise, dcp.holds_weights),
    "deepspeed": Format(deepspeed, deepspeed.Details, None, deepspeed.recognise),
    "tf-checkpoint": Format(
        tensorflow,
        tensorflow.Details,
        r"(\.index|ckpt-\d+)$",
        tensorflow.recognise,
        tensorflow.holds_weights,
    ),
    "orbax": Format(orbax, orbax.Details, r"(^|[/\\])\d+$", orbax.recognise),
    "huggingface": Format(
        huggingface, huggingface.Details, r"(^|[/\\])checkpoint-\d+$", huggingface.recognise
    ),
    "keras": Format(keras, keras.Details, r"\.keras$", keras.recognise),
    "keras-weights": Format(keras, keras.Details, r"\.weights\.(h5|hdf5|json)$"),
    "keras-h5": Format(keras, keras.Details, r"\.(h5|hdf5)$"),
    "keras-orbax": Format(keras, keras.Details),
    "torch": Format(
        torch,
        torch.Details,
        r"\.(pt|pth|pth\.tar|(bin|safetensors)(\.index\.json)?)$",
        torch.recognise,
        torch.holds_weights,
    ),
    "lightning": Format(lightning, lightning.Details, r"\.ckpt$"),
    **{name: Format(toolkit, toolkits.Details) for name, toolkit in toolkits.TOOLKITS.items()},
}

# A reader does not look into these: the first takes TensorFlow, and the rest only their toolkit.
_BY_NAME_ALONE = ("tf-checkpoint", *toolkits.TOOLKITS)


def guess(path: str) -> str:
    """The format that a checkpoint's name implies."""
    fits = (name for name, row in FORMATS.items() if row.pattern and re.search(row.pattern, path))
    return next(fits, UNKNOWN)


def describe(path: str) -> Description:
    """Says what a checkpoint is from its own files or, failing that, from its name.

    It never raises, runs none of the file's code and opens no URL.
    """
    path = path.rstrip("/") or path
    implied, path = guess(path), path.removesuffix(".index")
    if "://" not in path:
        for row in FORMATS.values():
            # A file can have a framework's suffix and not be that framework's.
            with contextlib.suppress(Exception):
                if row.recognise and (found := row.recognise(path, implied)):
                    return found
    return Description(path, implied)


def look_into(path: str, format: str, details: Mapping[str, Any]) -> tuple[str, Mapping[str, Any]]:
    """The format and the details of a file that was known by its name alone."""
    if format in _BY_NAME_ALONE or os.path.isfile(f"{path}.index"):
        return format, details
    found = describe(path)
    return format if found.format == UNKNOWN else found.format, {**found.details, **details}


def holds_weights(format: str, details: Mapping[str, Any], name: str = "") -> bool:
    """False only for a file that is known to hold no model, such as an optimizer's state.

    For one of several files that were logged together, give its `name`. That decides where
    nobody could look into the file, as for "optimizer.pt" in a bucket.
    """
    row = FORMATS.get(format)
    return row is None or row.holds_weights(row.checked(details), name)
