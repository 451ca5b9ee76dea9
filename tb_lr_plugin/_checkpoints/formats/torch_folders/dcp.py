"""A folder that a loop of the user's own saved with `torch.distributed.checkpoint`."""

import os
import re
from collections.abc import Mapping
from typing import Any, Literal, TypedDict

from tb_lr_plugin._checkpoints.formats.base import Description
from tb_lr_plugin._checkpoints.formats.subject import Subject
from tb_lr_plugin._checkpoints.formats.torch import roles, writer
from tb_lr_plugin._checkpoints.formats.torch.files import MAX_PARTS
from tb_lr_plugin._checkpoints.formats.torch.parts import Part, PartSource
from tb_lr_plugin._checkpoints.formats.torch_folders import dcp_index, weights
from tb_lr_plugin._checkpoints.formats.torch_folders.dcp_index import Keys

_SAVE_BOTH = "save both results of get_state_dict(model, optimizer)"
_GUESSED = "Its index was not read, so its keys are a guess. Change them to those of your save."


class _EntryPlace(TypedDict):
    """The required fields of a `StoredEntry`: its dotted key, and its kind of object."""

    #: The keys that lead to it, joined by dots as they are stored.
    key: str
    role: roles.Role | Literal["other"]


class StoredEntry(_EntryPlace, total=False):
    """The logged metadata on one model, optimizer or other object in a distributed checkpoint.

    `parts.Part` explains the fields.
    """

    prefix: str
    layout: str
    adapter: bool


class DcpDetails(TypedDict, total=False):
    """Metadata of a `torch.distributed.checkpoint` folder, from which loading code is generated."""

    #: Absent where its index could not be read.
    parts: list[StoredEntry]
    #: The watched scheduler's state, for a save that lacks it. Empty where that is not known.
    scheduler: dict[str, Any]


def recognise(path: str, implied: str) -> Description | None:
    """Returns the format and the objects of a `torch.distributed.checkpoint` folder, else None.

    A folder whose save is unfinished is recognised too, with no objects.
    """
    if index := dcp_index.read(path):
        parts = _find(index.entries)[:MAX_PARTS]
        return Description(path, "torch-dcp", {"parts": parts} if parts else {})
    unfinished = os.path.isfile(os.path.join(path, f"__0_0{dcp_index.SUFFIX}"))
    return Description(path, "torch-dcp") if unfinished else None


def holds_weights(details: DcpDetails, name: str) -> bool:
    """Whether a distributed checkpoint has a model. It is True if its index could not be read."""
    return any(part["role"] == "model" for part in _listed(details))


def restore(subject: Subject[DcpDetails]) -> list[str]:
    """Returns Python code that loads a sharded folder's models into one process."""
    return writer.restore(subject, _parts(subject, on_ranks=False))


def resume(subject: Subject[DcpDetails]) -> list[str]:
    """Returns Python code that loads a sharded folder on every rank, so that training goes on."""
    parts = _parts(subject, on_ranks=True)
    return writer.resume(subject, parts, subject.details.get("scheduler"), _SAVE_BOTH)


def average(subject: Subject[DcpDetails]) -> list[str]:
    """Returns Python code that averages nearby folders' models and evaluates the mean."""
    return writer.average(subject, _parts(subject, on_ranks=False))


def _listed(details: DcpDetails) -> list[StoredEntry]:
    """Returns the folder's entries, or the usual model and optimizer if they are not known."""
    usual: list[StoredEntry] = [
        {"key": "model", "role": "model"},
        {"key": "optimizer", "role": "optimizer"},
    ]
    return details.get("parts", usual)


def _parts(subject: Subject[DcpDetails], on_ranks: bool) -> list[Part]:
    """Returns the models, optimizers and other objects to load from a distributed checkpoint.

    They are set up for loading on every rank if `on_ranks`, and else into one process.
    """
    listed = _listed(subject.details)
    others = tuple(entry["key"] for entry in listed if entry["role"] == "other")
    source = PartSource(subject.path, "dcp-on-ranks" if on_ranks else "dcp", entries=others)
    remark = "as in training, on every rank" if on_ranks else weights.UNWRAPPED
    parts = []
    for entry in listed:
        key = f"{entry['key']}.{entry.get('prefix', '')}".strip(".")
        if entry["role"] != "other":
            parts.append(
                Part(
                    source,
                    entry["role"],
                    (key,) if key else (),
                    roles.subject_of(entry["key"]),
                    remark if entry["role"] == "model" else "",
                    adapter=entry.get("adapter", False),
                    layout=entry.get("layout", ""),
                    doubt=None if "parts" in subject.details else _GUESSED,
                    validated=entry["key"] == subject.validated,
                )
            )
    return parts


def _find(entries: Mapping[Keys, bool], above: Keys = ()) -> list[StoredEntry]:
    """Finds the models, optimizers and other objects among a distributed checkpoint's nested keys.

    It recurses. `above` is the keys so far, and `entries` has the keys from there on, each with
    whether it leads to a tensor.
    """
    key, names = ".".join(map(str, above)), {str(keys[0]) for keys in entries if keys}
    heads = {name.partition(".")[0] for name in names}
    if role := roles.role_of_keys(heads):
        part = StoredEntry(key=key, role=role)
        states = [str(keys[1]) for keys in entries if keys[0] == "state" and len(keys) > 1]
        if role == "optimizer" and "param_groups" not in names:
            part["layout"] = "flat"
        elif role == "optimizer" and states and all(map(str.isdigit, states)):
            part["layout"] = "numbered"
        return [part]
    tensors = [str(keys[0]) for keys, is_tensor in entries.items() if is_tensor and len(keys) == 1]
    # A dict of tensors may as well hold metrics or random states.
    is_named_so = bool(tensors) and re.search("model|net|state_dict", key)
    if is_named_so or roles.has_layers(tensors):
        part = StoredEntry(key=key, role="model", prefix=roles.wrapping(tensors))
        return [{**part, "adapter": True} if roles.is_adapter(tensors) else part]
    inner: dict[str | int, dict[Keys, bool]] = {}
    for keys, is_tensor in entries.items():
        if keys:
            inner.setdefault(keys[0], {})[keys[1:]] = is_tensor
    parts = [part for name, rest in inner.items() for part in _find(rest, (*above, name))]
    if above and all(part["role"] == "other" for part in parts):
        return [StoredEntry(key=key, role="other")]
    return parts
