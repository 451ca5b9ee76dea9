"""The folder that a sharding strategy of Lightning writes in place of a `.ckpt` file."""

import os
from typing import Any

from tb_lr_plugin._checkpoints.formats import lightning
from tb_lr_plugin._checkpoints.formats.base import Description
from tb_lr_plugin._checkpoints.formats.subject import Subject
from tb_lr_plugin._checkpoints.formats.torch import files, pickles, writer
from tb_lr_plugin._checkpoints.formats.torch_folders import dcp_index, weights


class ShardedLightningDetails(lightning.LightningDetails, total=False):
    """Metadata of a sharded Lightning checkpoint, from which loading code is generated."""

    weights: weights.StoredWeights


def recognise(path: str, implied: str) -> Description | None:
    """Returns the format and metadata of Lightning's FSDP or DeepSpeed folder, else None."""
    details: dict[str, Any] = {}
    rest = os.path.join(path, "meta.pt")  # All but the weights and the optimizers' state.
    if (
        os.path.isfile(rest)
        and (index := dcp_index.read(path))
        and (read := pickles.structure_of(rest))
    ):
        if not read.too_large and files.LIGHTNING_KEY not in read.content:
            return None  # Fabric lays its saves out in the same way.
        details = {"weights": weights.find(path, ""), "weights_only": read.weights_only}
        details["classes"] = read.own_names
        if index.entries:
            details["optimizer"] = any(keys[0] == "optimizer_0" for keys in index.entries)
    elif implied == "lightning" and (found := weights.find(path, "checkpoint")):
        details = {"weights": found}
    return Description(path, "lightning-sharded", details) if details else None


def restore(subject: Subject[ShardedLightningDetails]) -> list[str]:
    """Returns Python code that loads a sharded Lightning checkpoint into one process."""
    return writer.restore(subject, weights.parts(subject.path, subject.details.get("weights")))


def resume(subject: Subject[ShardedLightningDetails]) -> list[str]:
    """Returns Python code that has a Trainer carry on from a sharded checkpoint, on every rank."""
    return [*lightning.resume(subject), "# Run it on every rank, with the strategy that saved it."]


def average(subject: Subject[ShardedLightningDetails]) -> list[str]:
    """Returns Python code that averages nearby checkpoints and validates the mean."""
    parts = weights.parts(subject.path, subject.details.get("weights"))
    return writer.average(subject, parts, lightning.VALIDATE)
