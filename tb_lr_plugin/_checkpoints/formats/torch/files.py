"""Finds out what a torch file holds, so that its snippets fit."""

import os
import re
import zlib
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any, TypedDict

from tb_lr_plugin._checkpoints.formats.base import Description
from tb_lr_plugin._checkpoints.formats.torch.pickles import StandIn, outline

_MAX_DEPTH = 3
_MAX_PARTS = 32
# How many items of a dict and of a list are searched. Longer ones are histories or data.
_MAX_KEYS, _MAX_ITEMS = 256, 32
# By a key of the state dict, or an attribute of the object.
_ROLES = {
    "_modules": "model",
    "param_groups": "optimizer",
    "last_epoch": "scheduler",
    "_schedulers": "scheduler",
    "growth_factor": "scaler",
}
_BY_NAME = {
    "model": "model",
    "optimizer": r"optim|^opt(?![a-z])",
    "scheduler": "sched",
    "scaler": "scaler",
    "data": "replay|buffer|history",
}
_OF_LIGHTNING = "pytorch-lightning_version"
_WRAPPERS = re.compile(r"(module\.|_orig_mod\.)*")


class _Place(TypedDict):
    #: The keys and indices that lead to it.
    keys: list[str | int]
    #: "model", "optimizer", "scheduler" or "scaler".
    role: str


class Part(_Place, total=False):
    """One object in a file."""

    #: The object itself was pickled, not its state dict.
    whole: bool
    #: What a wrapper put before the name of each weight.
    prefix: str
    #: Equal for a model that was saved to two files, such as "last.pt" and "best.pt".
    checksum: int


class Loading(TypedDict, total=False):
    """What it takes to load a torch file."""

    #: `torch.load(weights_only=True)` accepts it.
    weights_only: bool
    #: Classes and functions of the training script itself, which a pickle cannot import.
    classes: list[str]
    #: It is a TorchScript archive.
    script: bool


class Details(Loading, total=False):
    """What the snippets of a torch file need to know."""

    #: Absent where nobody looked into the file.
    parts: list[Part]
    #: The keys of a dict that holds the parts among other things.
    entries: list[str]
    #: See `Subject.validated`.
    validated: str
    #: The watched scheduler's state, for a file that lacks it. Empty where that is not known.
    scheduler: dict[str, Any]


def recognise(path: str, implied: str) -> Description | None:
    """The content decides between Lightning's format and plain torch, whatever the suffix."""
    if not os.path.isfile(path) or (found := outline(path)) is None:
        return None
    if found.too_large:
        # The user saved it, and what fills it is seldom something that `weights_only` accepts.
        kind = "lightning" if _mentions_lightning(path) else "torch"
        return Description(path, kind, {"weights_only": False})
    details: dict[str, Any] = {"weights_only": found.weights_only, "classes": found.own_names}
    if found.script:
        whole = Part(keys=[], role="model", whole=True)
        return Description(path, "torch", {"script": True, "parts": [whole]})
    if isinstance(found.content, dict) and _OF_LIGHTNING in found.content:
        details["optimizer"] = "optimizer_states" in found.content
        return Description(path, "lightning", details)
    details["parts"] = list(islice(_parts(found.content, [], found.checksums), _MAX_PARTS))
    if isinstance(found.content, dict) and all(part["keys"] for part in details["parts"]):
        details["entries"] = [key for key in found.content if isinstance(key, str)][:_MAX_PARTS]
    return Description(path, "torch", details)


def holds_weights(details: Details, name: str) -> bool:
    if "parts" not in details:
        return role_by_name(name) == "model"
    return any(part["role"] == "model" for part in details["parts"])


def role_by_name(name: str) -> str:
    """What one of several files holds, by its name. Anything else may have the model."""
    return next((role for role, fits in _BY_NAME.items() if re.search(fits, name, re.I)), "model")


def _mentions_lightning(path: str) -> bool:
    with open(path, "rb") as file:
        return _OF_LIGHTNING.encode() in file.read(4096)  # It is among the first keys.


def _parts(value: Any, keys: list[str | int], checksums: Mapping[str, int]) -> Iterator[Part]:
    attributes = getattr(value, "state", None)
    if role := _role(attributes):
        yield {"keys": keys, "role": role, "whole": True}
    elif role := _role(value):
        yield {"keys": keys, "role": role}
    elif _is_state_dict(value, nested=bool(keys)):
        prefixes = [match[0] for name in value if (match := _WRAPPERS.match(name))]
        part = Part(keys=keys, role="model", prefix=min(prefixes, key=len))
        sources = (item.source for item in value.values() if _is_tensor(item))
        # The old format has no checksums, and torch can be told to leave them at zero.
        sums = [checksums.get(source, 0) for source in sources if isinstance(source, str)]
        if any(sums):
            part["checksum"] = zlib.crc32(repr(sums).encode())
        yield part
    elif len(keys) < _MAX_DEPTH and isinstance(value, dict | list | tuple):
        named = isinstance(value, dict)
        items = value.items() if isinstance(value, dict) else enumerate(value)
        for key, item in islice(items, _MAX_KEYS if named else _MAX_ITEMS):
            if isinstance(key, str | int) and isinstance(item, dict | list | tuple):
                yield from _parts(item, [*keys, key], checksums)


def _role(value: Any) -> str | None:
    keys = value if isinstance(value, dict) else {}
    role = next((role for key, role in _ROLES.items() if key in keys), None)
    # A user's own dict may have a "last_epoch" beside the model.
    if role == "scheduler" and not any(key in keys for key in ("_last_lr", "base_lrs", "patience")):
        return None
    return role


def _is_state_dict(value: Any, nested: bool) -> bool:
    if not isinstance(value, dict) or not value or not all(isinstance(k, str) for k in value):
        return False
    attributes = getattr(value, "state", None)
    made_by_module = isinstance(attributes, dict) and "_metadata" in attributes
    weights = [item for name, item in value.items() if not name.endswith("_extra_state")]
    if made_by_module or not all(map(_is_tensor, weights)):
        return made_by_module
    # Beside other things, a dict of tensors may as well hold metrics or random states.
    return not nested or any("." in name or name in ("weight", "bias") for name in value)


def _is_tensor(value: Any) -> bool:
    return isinstance(value, StandIn) and "._rebuild_" in value.origin
