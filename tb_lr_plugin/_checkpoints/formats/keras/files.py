"""Reads from a Keras file what its snippets need. It loads no model and runs none of its code."""

import json
import os
import re
import sys
import zipfile
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import IO, Any, TypedDict

from tb_lr_plugin._checkpoints.formats.base import Description
from tb_lr_plugin._storage.files import open_shared

_IMPORTED_BY_KERAS = ("keras", "tf_keras", "keras_hub", "keras_cv", "keras_nlp")
_NAMESPACES = "layers models initializers regularizers constraints optimizers losses metrics"
_ALIAS = re.compile(r'"(bce|kld|mae|mape|mse|msle)"', re.I)

#: One of Keras's own callbacks: its class's name, its arguments, and the attributes to put back.
StoredCallback = TypedDict(
    "StoredCallback", {"class": str, "arguments": dict[str, Any], "state": dict[str, Any]}
)


class KerasDetails(TypedDict, total=False):
    """Metadata of a Keras checkpoint, from which the code that loads it is generated."""

    #: "tf_keras", where that wrote the file.
    package: str
    #: The names that `load_model` must be given.
    custom_objects: list[str]
    #: Short names, such as "mse", that an .h5 file was compiled with.
    aliases: list[str]
    lambdas: bool
    weights_only: bool
    #: False where the file lacks the optimizer's state.
    optimizer: bool
    #: The model has optimizers besides the one that it was compiled with.
    own_optimizers: bool
    #: Where the averaged weights that were validated are: "in_model" or "in_optimizer".
    ema: str
    callbacks: list[StoredCallback]
    #: The rate of each optimizer once the epoch's callbacks had run.
    next_rates: list[float]
    #: Of a save within an epoch: the whole epochs behind it, and the batches of the next one.
    epochs_done: int
    batches_done: int


def recognise(path: str, implied: str) -> Description | None:
    """Returns the format and metadata of a Keras model, weights file or SavedModel, else None."""
    if os.path.isfile(os.path.join(path, "keras_metadata.pb")):  # A SavedModel.
        return Description(path, "keras", {"package": "tf_keras"})
    if not implied.startswith("keras"):
        return None
    if index := _index_of_shards(path):
        return Description(index, "keras-weights")
    if not os.path.isfile(path):
        return None
    with open_shared(path, "rb") as file:
        if not zipfile.is_zipfile(file):
            return _describe_h5(path, file)
        with zipfile.ZipFile(file) as archive:
            config = json.loads(archive.read("config.json"))
            version = json.loads(archive.read("metadata.json"))["keras_version"]
    # A model that trains with optimizers of its own may say nothing of how it was compiled.
    stock = config.get("class_name") in ("Sequential", "Functional")
    stateless = {"optimizer": False} if stock and not config.get("compile_config") else {}
    return Description(path, "keras", {**_package(version), **of_config(config), **stateless})


def _index_of_shards(path: str) -> str | None:
    """Returns the index "x.weights.json" that Keras wrote for a sharded "x.weights.h5", if any."""
    index = os.path.splitext(path)[0] + ".json"
    if not index.endswith(".weights.json") or not os.path.isfile(index):
        return None
    if path == index:
        return index
    # Either may be left from an earlier save, and a user's own notes may have such a name.
    if os.path.exists(path) and os.stat(path).st_mtime_ns >= os.stat(index).st_mtime_ns:
        return None
    with open_shared(index, "rb") as file:
        return index if b'"weight_map"' in file.read(1024) else None


def of_config(config: object) -> KerasDetails:
    """Finds the custom objects and lambdas in a Keras config, which `load_model` must allow."""
    custom: list[str] = []
    lambdas = False
    for item in _objects(config):
        kind, module = item["class_name"], str(item.get("module") or "")
        # tf_keras marks a lambda in its layer's config, and Keras 3 as an object of its own.
        in_layer = kind == "Lambda" and item["config"].get("function_type") == "lambda"
        lambdas |= kind == "__lambda__" or in_layer
        if "module" in item and module.partition(".")[0] not in _IMPORTED_BY_KERAS:
            name = item.get("config") if kind == "function" else item.get("registered_name")
            custom += [name] if isinstance(name, str) else []
    details: KerasDetails = {"custom_objects": list(dict.fromkeys(custom))} if custom else {}
    if lambdas:
        details["lambdas"] = True
    return details


def _describe_h5(path: str, opened: IO[bytes]) -> Description:
    """Reads an open Keras HDF5 file, and returns its format and the metadata needed to load it.

    That says whether it is a whole model or only weights, and notes its optimizer and custom
    objects.
    """
    import h5py

    # Given the path, HDF5 would lock the file against a training that saves to it again.
    with h5py.File(opened, "r") as file:
        details = _package(file.attrs.get("keras_version", "3"))
        if "model_config" not in file.attrs:
            stateless = {} if _has_optimizer(file) else {"optimizer": False}
            return Description(path, "keras-weights", {**details, **stateless})
        if "optimizer_weights" not in file:
            details["optimizer"] = False
        configs = [
            json.loads(file.attrs.get(key, "{}")) for key in ("model_config", "training_config")
        ]
    if "package" not in details and (aliases := _ALIAS.findall(json.dumps(configs[1]))):
        details["aliases"] = list(dict.fromkeys(aliases))
    names = list(dict.fromkeys(item["class_name"] for item in _objects(configs)))
    # This format names classes without their modules, so we ask Keras which ones are its own.
    # The process that saved the file has it loaded, and a reader must not load it.
    keras = sys.modules.get(details.get("package", "keras"))
    if keras and (custom := _foreign(names, keras)):
        details["custom_objects"] = custom
    if "__lambda__" in names:
        details["lambdas"] = True
    return Description(path, "keras-h5", dict(details))


def _foreign(names: list[str], keras: ModuleType) -> list[str]:
    """Returns those of these class names that are the user's own, and not built into Keras."""
    spaces = [keras, keras.optimizers.schedules, *(getattr(keras, n) for n in _NAMESPACES.split())]
    return [
        name
        for name in names
        if not name.startswith("__") and name not in ("Functional", "function", "DTypePolicy")
        if not any(hasattr(space, name.removeprefix("Custom>")) for space in spaces)
    ]


def _has_optimizer(weights: Mapping[str, Any]) -> bool:
    """Whether a weights file has an optimizer, whose first variable counts its updates."""
    firsts = (weights.get(f"{name}/vars/0") for name in weights)
    counts = (v for v in firsts if v is not None and v.shape == () and v.dtype.kind in "iu")
    return any("optimizer" in name for name in weights) or any(True for _ in counts)


def _package(version: str | bytes) -> KerasDetails:
    """Returns `{"package": "tf_keras"}` for a Keras 2 version from 2.16 on, and else `{}`."""
    text = version.decode() if isinstance(version, bytes) else str(version)
    # Up to 2.15, Keras 2 was imported as `keras`.
    return {"package": "tf_keras"} if re.match(r"2\.(1[6-9]|[2-9]\d)", text) else {}


def _objects(config: object) -> Iterator[dict[str, Any]]:
    """Yields each serialized object, at any depth, in a Keras config."""
    if isinstance(config, dict) and isinstance(config.get("class_name"), str):
        yield config
    if isinstance(config, dict | list | tuple):
        for child in config.values() if isinstance(config, dict) else config:
            yield from _objects(child)
