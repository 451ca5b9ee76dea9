"""Finds out what a torch file holds, so that its snippets fit."""

import json
import os
import re
import zlib
from collections.abc import Iterator
from itertools import islice
from typing import Any, Literal, TypedDict

from tb_lr_plugin._checkpoints.formats import toolkits
from tb_lr_plugin._checkpoints.formats.base import Description
from tb_lr_plugin._checkpoints.formats.torch import roles
from tb_lr_plugin._checkpoints.formats.torch.pickles import FileStructure, StandIn, structure_of
from tb_lr_plugin._storage.files import open_shared

# These bound what is stored of a file, and how deep its parts are sought. They are chosen by eye.
MAX_PARTS = 32
_MAX_DEPTH = 3
# How many items of a dict and of a list are searched. Longer ones are histories or data.
_MAX_KEYS, _MAX_ITEMS = 256, 32
# The safetensors library itself refuses a header of over 100 MB. This is some 100,000 tensors.
_MAX_HEADER_BYTES = 16 << 20
#: The key that every checkpoint of Lightning has.
LIGHTNING_KEY = "pytorch-lightning_version"
_Half = Literal["float16", "bfloat16"]
# By the names that `torch.save` and safetensors have for them.
_HALVES: dict[str, _Half] = {
    "torch.HalfStorage": "float16",
    "torch.BFloat16Storage": "bfloat16",
    "F16": "float16",
    "BF16": "bfloat16",
}
_NO_WEIGHTS = re.compile("loss|metric|score|stat(?!e)|rng|random|histor|pred|logits|labels", re.I)


class _PartPlace(TypedDict):
    """The required fields of a `StoredPart`: its keys in the saved dict, and its kind of object."""

    keys: list[str | int]
    role: str


class StoredPart(_PartPlace, total=False):
    """The logged metadata on one model, optimizer or other object in a torch file.

    `parts.Part` explains the fields.
    """

    whole: bool
    prefix: str
    strays: list[str]
    adapter: bool
    half: _Half
    checksum: int
    #: Nothing but its being the likeliest entry says that it is a model.
    unsure: bool


class LoadingDetails(TypedDict, total=False):
    """Metadata on how to load a torch file: `weights_only`, the user's classes, and TorchScript."""

    #: `torch.load(weights_only=True)` accepts it.
    weights_only: bool
    #: Classes and functions of the training script itself, which a pickle cannot import.
    classes: list[str]
    #: It is a TorchScript archive.
    script: bool


class TorchDetails(LoadingDetails, total=False):
    """Metadata of a torch file, such as the objects in it, from which loading code is generated."""

    #: Absent where nobody looked into the file.
    parts: list[StoredPart]
    #: The keys of a dict that holds the parts among other things.
    entries: list[str]
    #: See `Subject.validated`.
    validated: str
    #: The watched scheduler's state, for a file that lacks it. Empty where that is not known.
    scheduler: dict[str, Any]


def recognise(path: str, implied: str) -> Description | None:
    """Inspects a torch or safetensors file, and returns its format and contents, else None.

    Its content tells a file of Lightning, or of a toolkit such as YOLO, from a plain one.
    """
    if not os.path.isfile(path):
        return None
    if path.endswith(".safetensors"):
        return Description(path, "torch", {"parts": _of_safetensors(path)})
    if (found := structure_of(path)) is None:
        return None
    if found.too_large:
        # The user saved it, and what fills it is seldom something that `weights_only` accepts.
        kind = "lightning" if _mentions_lightning(path) else "torch"
        return Description(path, kind, {"weights_only": False})
    if found.script:
        whole = StoredPart(keys=[], role="model", whole=True)
        return Description(path, "torch", {"script": True, "parts": [whole]})
    content = found.content if isinstance(found.content, dict) else {}
    if of_toolkit := toolkits.of_torch_file(path, content):
        return of_toolkit
    details: dict[str, Any] = {"weights_only": found.weights_only, "classes": found.own_names}
    if LIGHTNING_KEY in content:
        details["optimizer"] = "optimizer_states" in content
        return Description(path, "lightning", details)
    parts = list(islice(_parts(found.content, [], found), MAX_PARTS))
    details["parts"] = _without_needless_guesses(parts)
    if isinstance(found.content, dict) and all(part["keys"] for part in parts):
        names = (key for key, value in content.items() if value is not None)
        details["entries"] = [key for key in names if isinstance(key, str)][:MAX_PARTS]
    return Description(path, "torch", details)


def holds_weights(details: TorchDetails, name: str) -> bool:
    """Whether a file has a model: by its content where that is sure, and else by its name."""
    models = [part for part in listed_parts(details) if part["role"] == "model"]
    if "parts" in details and not (models and all(part.get("unsure") for part in models)):
        return bool(models)
    return roles.role_by_name(name) == "model"


def listed_parts(details: TorchDetails) -> list[StoredPart]:
    """Returns the models, optimizers and other objects that a torch file's metadata lists.

    If none is a model, an entry with a key such as "model" is added as an unsure one.
    """
    parts = details.get("parts", [])
    named = next(filter(roles.names_a_model, details.get("entries", [])), None)
    if named is None or any(part["role"] == "model" or named in part["keys"] for part in parts):
        return parts
    return [StoredPart(keys=[named], role="model", unsure=True), *parts]


def _mentions_lightning(path: str) -> bool:
    """Whether the start of a torch file has the key that marks Lightning's checkpoints."""
    with open_shared(path, "rb") as file:
        return LIGHTNING_KEY.encode() in file.read(4096)  # It is among the first keys.


def _of_safetensors(path: str) -> list[StoredPart]:
    """Returns metadata on the model in a safetensors file; none if it has optimizer state."""
    with open_shared(path, "rb") as file:
        length = min(int.from_bytes(file.read(8), "little"), _MAX_HEADER_BYTES)
        header = json.loads(file.read(length))
    header.pop("__metadata__", None)
    if not header or any(name.endswith(("exp_avg", "momentum_buffer")) for name in header):
        return []
    return [_model([], list(header), [tensor["dtype"] for tensor in header.values()])]


def _without_needless_guesses(parts: list[StoredPart]) -> list[StoredPart]:
    """Drops entries that are only guessed to be models, but keeps one if none is certain."""
    guesses = [part for part in parts if part.get("unsure")]
    has_model = any(part["role"] == "model" and not part.get("unsure") for part in parts)
    return [part for part in parts if part not in guesses[0 if has_model else 1 :]]


def _parts(value: object, keys: list[str | int], found: FileStructure) -> Iterator[StoredPart]:
    """Yields the models, optimizers and the like in `value`, which `keys` lead to in the file."""
    attributes = getattr(value, "state", None)
    if isinstance(attributes, dict) and (role := roles.role_of_keys(attributes)):
        part = StoredPart(keys=keys, role=role, whole=True)
        if half := _HALVES.get(found.storages.get(_first_weight(value), "")):
            part["half"] = half
        yield part
    elif isinstance(value, dict) and (role := roles.role_of_keys(value)):
        yield {"keys": keys, "role": role}
    elif weights := _weights_in(value, keys, found):
        yield weights
    elif len(keys) < _MAX_DEPTH and isinstance(value, dict | list | tuple):
        named = isinstance(value, dict)
        items = value.items() if isinstance(value, dict) else enumerate(value)
        for key, item in islice(items, _MAX_KEYS if named else _MAX_ITEMS):
            if isinstance(key, str | int) and isinstance(item, dict | list | tuple):
                yield from _parts(item, [*keys, key], found)


def _weights_in(value: object, keys: list[str | int], found: FileStructure) -> StoredPart | None:
    """Returns metadata on the model if `value` looks like a state dict of weights, and else None.

    `keys` lead to it in the file. A dict of tensors that may be something else is marked as unsure.
    """
    if not isinstance(value, dict) or not value or not all(isinstance(k, str) for k in value):
        return None
    attributes = getattr(value, "state", None)
    made_by_module = isinstance(attributes, dict) and "_metadata" in attributes
    tensors = {name: _data_of(item) for name, item in value.items() if _is_tensor(item)}
    has_layers = roles.has_layers(tensors)
    others = [name for name in value if name not in tensors and not name.endswith("_extra_state")]
    # People add entries such as "epoch" to a state dict before they save it.
    strays = [name for name in others if "." not in name and _is_plain(value[name])]
    if not made_by_module and (not tensors or others != (strays if has_layers else [])):
        return None
    names = [name for name in value if name not in strays]
    part = _model(keys, names, [found.storages.get(data, "") for data in tensors.values()])
    if strays:
        part["strays"] = strays[:MAX_PARTS]
    # The old format has no checksums, and torch can be told to leave them at zero.
    if any(sums := [found.checksums.get(data, 0) for data in tensors.values()]):
        part["checksum"] = zlib.crc32(repr(sums).encode())
    key = str(keys[-1]) if keys else "model"
    if made_by_module or has_layers or roles.names_a_model(key) or roles.names_an_average(key):
        return part
    # Beside other things, a dict of tensors may as well hold metrics or random states.
    part["unsure"] = True
    return None if _NO_WEIGHTS.search(key) else part


def _model(keys: list[str | int], names: list[str], types: list[str]) -> StoredPart:
    """Returns metadata on a state dict, given the names and the dtypes of its weights.

    It notes a wrapper's prefix such as "module.", a PEFT adapter, and half precision.
    """
    prefix = roles.wrapping(names)
    part = StoredPart(keys=keys, role="model", prefix=prefix)
    if roles.is_adapter(name.removeprefix(prefix) for name in names):
        part["adapter"] = True
    if half := next((_HALVES[kind] for kind in types if kind in _HALVES), None):
        part["half"] = half
    return part


def _first_weight(module: object) -> str:
    """Returns the storage key of a pickled module's first parameter, or "" if it has none."""
    waiting = [module]
    for _ in range(_MAX_KEYS):  # A pickle can hold a circle.
        if not waiting:
            break
        attributes = getattr(waiting.pop(), "state", None) or {}
        if weights := list(filter(_is_tensor, attributes.get("_parameters", {}).values())):
            return _data_of(weights[0])
        waiting += reversed(attributes.get("_modules", {}).values())
    return ""


def _data_of(tensor: StandIn) -> str:
    """Returns the storage key under which a torch file has a pickled tensor's data, or ""."""
    source = tensor.source.source if _is_tensor(tensor.source) else tensor.source
    return source if isinstance(source, str) else ""


def _is_tensor(value: object) -> bool:
    """Whether a value is the placeholder that our unpickler made for a tensor or a parameter."""
    return isinstance(value, StandIn) and "._rebuild_" in value.origin


def _is_plain(value: object) -> bool:
    """Whether a value is None, a number or a string."""
    return value is None or isinstance(value, int | float | str)
