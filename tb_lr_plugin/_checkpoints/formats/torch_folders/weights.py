"""Finds a model's weights in a checkpoint's folder, and gives them as a part."""

import os
from dataclasses import replace
from typing import Literal, TypedDict

from tb_lr_plugin._checkpoints.formats.torch import files, roles
from tb_lr_plugin._checkpoints.formats.torch.choice import source_of
from tb_lr_plugin._checkpoints.formats.torch.parts import Part, PartSource
from tb_lr_plugin._checkpoints.formats.torch_folders import dcp_index

UNWRAPPED = "in one process, not sharded or wrapped"

# Before stage 3, DeepSpeed's ranks all have the whole model, and one of them writes it.
_WHOLE_MODEL = "mp_rank_00_model_states.pt"
_FIRST_PART = f"zero_pp_rank_0_{_WHOLE_MODEL}"


class _WeightsPlace(TypedDict):
    """The required fields of `StoredWeights`: how and where a model's weights are stored."""

    kind: Literal["dcp", "deepspeed", "zero3", "file"]
    #: Their file or folder within the checkpoint. None where DeepSpeed's "latest" names it.
    name: str | None
    #: What stands before the name of each weight.
    prefix: str


class StoredWeights(_WeightsPlace, total=False):
    """Where one model's weights lie in a folder, as the log stores it."""

    #: They are a PEFT adapter, without the base model.
    adapter: bool


def find(path: str, name: str) -> StoredWeights | None:
    """Detects how a model's weights are stored at `name` in a checkpoint folder, or gives None.

    They may be one file, a distributed checkpoint or DeepSpeed's. A `name` of "" is the folder
    itself.
    """
    place = os.path.join(path, name)
    if os.path.isfile(place):
        found = files.recognise(place, "torch")
        listed = found.details.get("parts") if found else None
        stored = listed[0] if listed else {}
        weights = StoredWeights(kind="file", name=name, prefix=stored.get("prefix", ""))
        return {**weights, "adapter": True} if stored.get("adapter") else weights
    if index := dcp_index.read(place):
        key = next((str(keys[0]) for keys in index.entries), "model")
        inner = [str(keys[-1]) for keys in index.entries if keys[0] == key]
        weights = StoredWeights(kind="dcp", name=name, prefix=f"{key}.{roles.wrapping(inner)}")
        return {**weights, "adapter": True} if roles.is_adapter(inner) else weights
    if os.path.isfile(os.path.join(place, _WHOLE_MODEL)):
        return {"kind": "deepspeed", "name": name, "prefix": ""}
    if os.path.isfile(os.path.join(place, _FIRST_PART)):
        return {"kind": "zero3", "name": name, "prefix": ""}
    return None


def parts(path: str, *models: StoredWeights | None) -> list[Part]:
    """Returns a `Part`, which says how to load it, for each model in a checkpoint folder.

    Their variables will be "model", "model_1" and so on.
    """
    return [
        replace(_part(path, weights), name=f"model_{number}" if number else "", remark=UNWRAPPED)
        for number, weights in enumerate(filter(None, models))
    ]


def _part(path: str, weights: StoredWeights) -> Part:
    """Returns the `Part` that says which file and keys hold one model of a checkpoint folder."""
    member, prefix, adapter = weights["name"] or "", weights["prefix"], "adapter" in weights
    if weights["kind"] == "dcp":
        keys = (prefix.removesuffix("."),) if prefix else ()
        return Part(PartSource(path, "dcp", member), "model", keys, adapter=adapter)
    if weights["kind"] == "zero3":
        return Part(PartSource(path, "zero3", member, by_latest=weights["name"] is None), "model")
    if weights["kind"] == "deepspeed":
        file = f"{member}/{_WHOLE_MODEL}".removeprefix("/")
        return Part(PartSource(path, "pickle", file, weights_only=False), "model", ("module",))
    source = source_of(path, {"weights_only": True}, member)
    return Part(source, "model", prefix=prefix, adapter=adapter)
