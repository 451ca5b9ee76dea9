"""The other callbacks of a `fit`, and what a checkpoint's snippets must know of them."""

from __future__ import annotations

import inspect
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from tb_lr_plugin._checkpoints.formats.keras.files import StoredCallback
from tb_lr_plugin._frameworks.keras import private
from tb_lr_plugin._frameworks.keras.optimizers import has_base
from tb_lr_plugin._record.values import plain
from tb_lr_plugin._storage import paths

if TYPE_CHECKING:
    import keras

# The stock callbacks that a resume rebuilds, with the state that Keras resets when `fit` begins.
_STATE = {
    "ReduceLROnPlateau": ("best", "wait", "cooldown_counter"),
    "EarlyStopping": ("best", "wait"),
    "ModelCheckpoint": (),
    "OrbaxCheckpoint": (),
}
_HARMLESS = ("keras.", "tf_keras.", "tb_lr_plugin.")
_BATCH_HOOKS = ("on_batch_begin", "on_batch_end", "on_train_batch_begin", "on_train_batch_end")


class OtherCallbacks:
    """The callbacks of one `fit`, ours among them."""

    def __init__(self, callbacks: Sequence[object]) -> None:
        self._callbacks = callbacks

    def named(self, *names: str) -> list[keras.callbacks.Callback]:
        """Returns the callbacks that are of one of the Keras classes with these names."""
        return [callback for callback in self._callbacks if has_base(callback, *names)]

    def save_each_epoch(self) -> bool:
        """Whether a checkpoint callback is set to save at each epoch's end."""
        return any(c.save_freq == "epoch" for c in self.named("ModelCheckpoint", "OrbaxCheckpoint"))

    def act_on_batches(self) -> bool:
        """Whether any callback runs code of the user's between two training batches."""
        hooks = (getattr(c, h) for c in self._callbacks for h in _BATCH_HOOKS)
        modules = (str(getattr(hook, "__module__", "")) for hook in hooks)
        return not all(module.startswith(_HARMLESS) for module in modules)

    def is_backup(self, path: str) -> bool:
        """Whether a path is BackupAndRestore's, which deletes its files when training ends."""
        folders = (os.path.abspath(c.backup_dir) for c in self.named("BackupAndRestore"))
        return any(os.path.abspath(path).startswith(folder + os.sep) for folder in folders)

    def ema(self) -> str | None:
        """Returns where SwapEMAWeights has the averaged weights: "in_model" or "in_optimizer".

        It is None without that callback.
        """
        for swapper in self.named("SwapEMAWeights"):
            return "in_model" if private.has_averages_in_model(swapper) else "in_optimizer"
        return None

    def state(self) -> list[StoredCallback]:
        """Describes the stock callbacks that a resume must rebuild, with their state."""
        stock = [c for c in self.named(*_STATE) if type(c).__name__ in _STATE]
        return [
            {
                "class": type(callback).__name__,
                "arguments": _arguments(callback),
                "state": {
                    key: plain(getattr(callback, key)) for key in _STATE[type(callback).__name__]
                },
            }
            for callback in stock
        ]


def _absolute(path: str, is_template: bool) -> str:
    """Makes a local path absolute. For a template, the working folder's braces are escaped."""
    if paths.is_url(path):
        return path
    here = os.getcwd().replace("{", "{{").replace("}", "}}") if is_template else os.getcwd()
    return os.path.normpath(os.path.join(here, path)).replace(os.sep, "/")


def _arguments(callback: keras.callbacks.Callback) -> dict[str, object]:
    """The arguments of a stock callback that differ from their defaults."""
    arguments = {}
    for name, parameter in inspect.signature(type(callback)).parameters.items():
        value = plain(getattr(callback, name, parameter.default))
        if name in ("filepath", "directory"):
            # A resume may run in another folder.
            value = _absolute(str(getattr(callback, name)), is_template=name == "filepath")
        if hasattr(callback, name) and value != parameter.default:
            arguments[name] = value
    arguments.pop("initial_value_threshold", None)
    if "min_delta" in arguments:
        arguments["min_delta"] = abs(arguments["min_delta"])  # Keras negates it for mode="min".
    if arguments.get("save_best_only") or (callback.monitor_op and "mode" not in vars(callback)):
        arguments["monitor"] = callback.monitor
        arguments["mode"] = "max" if callback.monitor_op and callback.monitor_op(1, 0) else "min"
    return arguments
