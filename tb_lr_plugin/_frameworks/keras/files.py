"""Reads from a Keras file what its snippets need. It loads no model and runs none of its code."""

import importlib
import json
import sys
import zipfile
from collections.abc import Iterator
from typing import Any

from tb_lr_plugin._record.saves import SaveEvent

_IMPORTED_BY_KERAS = ("keras", "tf_keras", "keras_hub", "keras_cv", "keras_nlp")
_NAMESPACES = "layers models initializers regularizers constraints optimizers losses metrics"


def describe(path: str) -> SaveEvent:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            config = json.loads(archive.read("config.json"))
            version = json.loads(archive.read("metadata.json"))["keras_version"]
        return SaveEvent(path, "keras", {**_package(version), **of_config(config)})
    return _describe_h5(path)


def of_config(config: Any) -> dict[str, Any]:
    """What `load_model` must be told in order to rebuild a model with this config."""
    custom, lambdas = [], False
    for item in _objects(config):
        kind, module = item["class_name"], str(item.get("module") or "")
        # tf_keras marks a lambda in its layer's config, and Keras 3 as an object of its own.
        in_layer = kind == "Lambda" and item["config"].get("function_type") == "lambda"
        lambdas |= kind == "__lambda__" or in_layer
        if "module" in item and module.partition(".")[0] not in _IMPORTED_BY_KERAS:
            name = item.get("config") if kind == "function" else item.get("registered_name")
            custom += [name] if isinstance(name, str) else []
    details = {"custom_objects": list(dict.fromkeys(custom)), "lambdas": lambdas}
    return {key: value for key, value in details.items() if value}


def _describe_h5(path: str) -> SaveEvent:
    import h5py

    with h5py.File(path, "r") as file:
        details = _package(file.attrs.get("keras_version", "3"))
        if "model_config" not in file.attrs:
            stateless = {} if "optimizer" in file or "vars" in file else {"optimizer": False}
            return SaveEvent(path, "keras-weights", {**details, **stateless})
        if "optimizer_weights" not in file:
            details["optimizer"] = False
        configs = [
            json.loads(file.attrs.get(key, "{}")) for key in ("model_config", "training_config")
        ]
    # This format names classes without their modules, so we ask Keras which ones are its own.
    keras = sys.modules.get(details.get("package", "keras")) or importlib.import_module("keras")
    spaces = [keras, keras.optimizers.schedules, *(getattr(keras, n) for n in _NAMESPACES.split())]
    names = dict.fromkeys(item["class_name"] for item in _objects(configs))
    custom = [
        name
        for name in names
        if not name.startswith("__") and name not in ("Functional", "function", "DTypePolicy")
        if not any(hasattr(space, name.removeprefix("Custom>")) for space in spaces)
    ]
    if custom:
        details["custom_objects"] = custom
    if "__lambda__" in names:
        details["lambdas"] = True
    return SaveEvent(path, "keras-h5", details)


def _package(version: str | bytes) -> dict[str, Any]:
    text = version.decode() if isinstance(version, bytes) else str(version)
    return {"package": "tf_keras"} if text.startswith("2.") else {}


def _objects(config: Any) -> Iterator[dict[str, Any]]:
    if isinstance(config, dict) and isinstance(config.get("class_name"), str):
        yield config
    if isinstance(config, dict | list | tuple):
        for child in config.values() if isinstance(config, dict) else config:
            yield from _objects(child)
