"""Finds out what a torch file holds, so that its snippets fit."""

import re
from collections.abc import Iterator
from typing import Any

from tb_lr_plugin._frameworks.torch.pickles import StandIn, outline
from tb_lr_plugin._record.saves import SaveEvent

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


def describe(path: str) -> SaveEvent:
    """The content decides between Lightning's format and plain torch, whatever the suffix."""
    found = outline(path)
    details: dict[str, Any] = {"weights_only": found.weights_only, "classes": found.own_names}
    if found.script:
        whole = {"keys": [], "role": "model", "whole": True}
        return SaveEvent(path, "torch", {"script": True, "parts": [whole]})
    if isinstance(found.content, dict) and "pytorch-lightning_version" in found.content:
        details["optimizer"] = "optimizer_states" in found.content
        return SaveEvent(path, "lightning", details)
    return SaveEvent(
        path, "torch", {**details, "parts": list(_parts(found.content, []))[:_MAX_PARTS]}
    )


def _parts(value: Any, keys: list[str | int]) -> Iterator[dict[str, Any]]:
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
