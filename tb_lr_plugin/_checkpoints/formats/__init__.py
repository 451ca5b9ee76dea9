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
from tb_lr_plugin._checkpoints.formats.base import CheckpointFormat, Description
from tb_lr_plugin._checkpoints.formats.torch_folders import accelerate, dcp, deepspeed
from tb_lr_plugin._checkpoints.formats.torch_folders import lightning as lightning_folder
from tb_lr_plugin._storage import storage_for

__all__ = ["FORMATS", "UNKNOWN", "Description", "describe", "guess", "holds_weights", "look_into"]

UNKNOWN = "unknown"

#: By the name that a log stores. The first row that fits a path wins.
FORMATS: Mapping[str, CheckpointFormat] = {
    # These come first, since their folders may have the names that imply Orbax or Hugging Face.
    "accelerate": CheckpointFormat(
        accelerate, accelerate.AccelerateDetails, None, accelerate.recognise
    ),
    "lightning-sharded": CheckpointFormat(
        lightning_folder, lightning_folder.ShardedLightningDetails, None, lightning_folder.recognise
    ),
    "torch-dcp": CheckpointFormat(dcp, dcp.DcpDetails, None, dcp.recognise, dcp.holds_weights),
    "deepspeed": CheckpointFormat(deepspeed, deepspeed.DeepSpeedDetails, None, deepspeed.recognise),
    "tf-checkpoint": CheckpointFormat(
        tensorflow,
        tensorflow.TensorFlowDetails,
        r"(\.index|ckpt-\d+)$",
        tensorflow.recognise,
        tensorflow.holds_weights,
    ),
    "orbax": CheckpointFormat(orbax, orbax.OrbaxDetails, r"(^|[/\\])\d+$", orbax.recognise),
    "huggingface": CheckpointFormat(
        huggingface,
        huggingface.HuggingFaceDetails,
        r"(^|[/\\])checkpoint-\d+$",
        huggingface.recognise,
        huggingface.holds_weights,
    ),
    "keras": CheckpointFormat(keras, keras.KerasDetails, r"\.keras$", keras.recognise),
    "keras-weights": CheckpointFormat(keras, keras.KerasDetails, r"\.weights\.(h5|hdf5|json)$"),
    "keras-h5": CheckpointFormat(keras, keras.KerasDetails, r"\.(h5|hdf5)$"),
    "keras-orbax": CheckpointFormat(keras, keras.KerasDetails),
    "torch": CheckpointFormat(
        torch,
        torch.TorchDetails,
        r"\.(pt|pth|pth\.tar|(bin|safetensors)(\.index\.json)?)$",
        torch.recognise,
        torch.holds_weights,
    ),
    "lightning": CheckpointFormat(lightning, lightning.LightningDetails, r"\.ckpt$"),
    # `torch.recognise` tells the toolkits' files, but for the archives of stable-baselines3.
    **{
        name: CheckpointFormat(toolkit, toolkits.ToolkitDetails)
        for name, toolkit in toolkits.TOOLKITS.items()
    },
    "stable-baselines3": CheckpointFormat(
        toolkits.TOOLKITS["stable-baselines3"],
        toolkits.ToolkitDetails,
        None,
        toolkits.recognise_agent,
    ),
}


def guess(path: str) -> str:
    """Returns the name of the format that a checkpoint's path implies, or `UNKNOWN`."""
    fits = (name for name, row in FORMATS.items() if row.pattern and re.search(row.pattern, path))
    return next(fits, UNKNOWN)


def describe(path: str) -> Description:
    """Detects a checkpoint's format and metadata from its files or, failing that, from its name.

    It never raises, runs none of the file's code and opens no URL.
    """
    path = path.rstrip("/") or path
    implied, path = guess(path), path.removesuffix(".index")
    return _recognise(path, implied) or Description(path, implied)


def look_into(path: str, format: str, details: Mapping[str, Any]) -> tuple[str, Mapping[str, Any]]:
    """Opens a checkpoint known only by its name, and returns its real format and metadata.

    What the file shows overrides the given `format` and `details`. They are returned unchanged for
    a TensorFlow checkpoint, and for a file that is not recognised.
    """
    # Looking into a TensorFlow checkpoint takes TensorFlow, which a reader must not load.
    if format in ("tf-checkpoint", "estimator") or os.path.isfile(f"{path}.index"):
        return format, details
    found = _recognise(path, guess(path))
    if found is None:
        return format, details
    if format in toolkits.TOOLKITS and found.format == "torch" and _is_vague(found.details):
        return format, {**details, **toolkits.of_entries(format, found.details.get("entries"))}
    return found.format, {**details, **found.details}


def holds_weights(format: str, details: Mapping[str, Any], name: str = "") -> bool:
    """Whether a checkpoint may hold a model. It is False for an optimizer's file, for example.

    For one of several files that were logged together, give its `name`. That decides where
    nobody could look into the file, as for "optimizer.pt" in a bucket.
    """
    row = FORMATS.get(format)
    return row is None or row.holds_weights(row.checked(details), name)


def _recognise(path: str, implied: str) -> Description | None:
    """Tries each format's detector on a local checkpoint, and returns the first match or None.

    `implied` is the format that the file's name suggests.
    """
    for row in FORMATS.values() if storage_for(path).instant else ():
        # A file can have a framework's suffix and not be that framework's.
        with contextlib.suppress(Exception):
            if row.recognise and (found := row.recognise(path, implied)):
                return found
    return None


def _is_vague(details: Mapping[str, Any]) -> bool:
    """Whether inspecting a torch file was inconclusive: it was too large, or no model was found."""
    return "parts" not in details or ("entries" in details and not holds_weights("torch", details))
