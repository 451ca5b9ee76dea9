"""Finds out what a torch file holds, so that its snippets fit."""

import re
from collections.abc import Iterator
from typing import Any, TypedDict

from tb_lr_plugin._checkpoints.formats.base import Description
from tb_lr_plugin._checkpoints.formats.torch.pickles import StandIn, outline

_MAX_DEPTH = 3
_MAX_PARTS = 32
# By a key of the state dict, or an attribute of the object.
_ROLES = {
    "_modules": "model",
    "param_groups": "optimizer",
    "last_epoch": "scheduler",
    "_schedulers": "scheduler",
    "growth_factor": "scaler",
}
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
    #: The watched scheduler's state, for a file that lacks it. Empty where that is not known.
    scheduler: dict[str, Any]


def recognise(path: str, implied: str) -> Description | None:
    """The content decides between Lightning's format and plain torch, whatever the suffix."""
    found = outline(path)
    details: dict[str, Any] = {"weights_only": found.weights_only, "classes": found.own_names}
    if found.script:
        whole = Part(keys=[], role="model", whole=True)
        return Description(path, "torch", {"script": True, "parts": [whole]})
    if isinstance(found.content, dict) and "pytorch-lightning_version" in found.content:
        details["optimizer"] = "optimizer_states" in found.content
        return Description(path, "lightning", details)
    details["parts"] = list(_parts(found.content, []))[:_MAX_PARTS]
    return Description(path, "torch", details)


def holds_weights(details: Details) -> bool:
    return "parts" not in details or any(part["role"] == "model" for part in details["parts"])


def _parts(value: Any, keys: list[str | int]) -> Iterator[Part]:
    attributes = getattr(value, "state", None)
    if role := _role(attributes):
        yield {"keys": keys, "role": role, "whole": True}
    elif role := _role(value):
        yield {"keys": keys, "role": role}
    elif _is_state_dict(value, nested=bool(keys)):
        prefixes = [match[0] for name in value if (match := _WRAPPERS.match(name))]
        yield {"keys": keys, "role": "model", "prefix": min(prefixes, key=len)}
    elif len(keys) < _MAX_DEPTH and isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(key, str | int):
                yield from _parts(item, [*keys, key])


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
