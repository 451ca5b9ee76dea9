"""Saves a Keras model for the keeper, and notices the saves that others make of it."""

import contextlib
import dataclasses
import json
import math
import os
import sys
import warnings
import zlib
from collections.abc import Callable, Iterator
from typing import Any

from tb_lr_plugin._frameworks import files
from tb_lr_plugin._frameworks.keras import backends, optimizers
from tb_lr_plugin._frameworks.keras.files import of_config
from tb_lr_plugin._frameworks.keras.other_callbacks import OtherCallbacks
from tb_lr_plugin._frameworks.patches import Patches
from tb_lr_plugin._record.faults import Faults
from tb_lr_plugin._record.saves import SaveEvent

_PROBED_VARIABLES = 8
_PROBED_SIZE = 1 << 20


class SaveHooks:
    def __init__(
        self,
        model: Any,
        others: OtherCallbacks,
        faults: Faults,
        log: Callable[[SaveEvent], None],
        settle: Callable[[], None],
    ) -> None:
        self._model, self._others, self._faults = model, others, faults
        self._log, self._settle = log, settle
        self._keras = sys.modules["tf_keras" if backends.is_legacy(model) else "keras"]
        self._own = False
        #: How many times `write` was called.
        self.begun = 0
        self._whole: bool | None = None
        #: A sample of the weights as they were validated; None once training has moved on.
        self.probe: list[int] | None = None
        self._patches = Patches()
        for method in ("save", "save_weights"):
            self._patches.wrap(model, method, self._saved)
        for saver in others.named("OrbaxCheckpoint"):
            self._patches.wrap(saver, "_save_checkpoint", self._saved_by_orbax)

    def close(self) -> None:
        self._patches.undo()

    def validated(self) -> None:
        """Notes the weights, since a callback may change them before anyone saves."""
        self.probe = None if self._others.ema() else self._sample()

    def is_as_validated(self) -> bool:
        return self.probe is None or self.probe == self._sample()

    def write(self, stem: str) -> SaveEvent:
        """The whole model where that is sure to load again, else its weights."""
        self._own = True
        self.begun += 1
        try:
            with self._averaged_weights_in_model() as ema:
                return self._describe(self._write(stem), ema)
        finally:
            self._own = False

    def _write(self, stem: str) -> str:
        if self._whole is None:
            self._whole = self._can_be_rebuilt()
        if self._whole:
            try:
                self._model.save(stem + ".keras")
                return stem + ".keras"
            except OSError:
                raise
            except Exception:  # Some part of it cannot be serialized. Its weights still can.
                self._whole = False
                with contextlib.suppress(FileNotFoundError):
                    os.remove(stem + ".keras")
        self._model.save_weights(stem + ".weights.h5")
        return stem + ".weights.h5"

    def _can_be_rebuilt(self) -> bool:
        model = self._model
        stock = type(model).__module__.startswith(("keras.", "tf_keras."))
        if not stock and type(model).get_config.__module__.startswith(("keras.", "tf_keras.")):
            return False  # Keras would guess its constructor's arguments.
        if self._own_optimizers():
            return False  # Its `compile` takes arguments that no file holds.
        try:
            return "lambdas" not in self._config()
        except Exception:  # Such as a custom schedule without `get_config`.
            return False

    def _config(self) -> dict[str, Any]:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            config = self._keras.saving.serialize_keras_object(self._model)
        json.dumps(config)
        return of_config(config)

    def _own_optimizers(self) -> bool:
        compiled = getattr(self._model, "optimizer", None)
        usual = len([*optimizers.leaves(compiled)]) if optimizers.is_optimizer(compiled) else 0
        return len(optimizers.leaves_of_model(self._model)) > usual

    def _saved(self, original: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        result = original(*arguments, **options)
        with self._faults.guard("record a checkpoint"):
            path = arguments[0] if arguments else options.get("filepath")
            path = os.fspath(path) if isinstance(path, os.PathLike) else path
            if isinstance(path, str) and not self._own and not self._others.is_backup(path):
                self._log(self._describe(path, self._others.ema()))
        return result

    def _saved_by_orbax(self, original: Any, step: int, *arguments: Any, **options: Any) -> Any:
        self._settle()  # This save may rotate the last one away.
        result = original(step, *arguments, **options)
        with self._faults.guard("record a checkpoint"):
            saver = original.__self__
            if (latest := saver.checkpointer.latest) and latest.step > step:
                return result  # Orbax has skipped it.
            path = os.path.join(os.fspath(saver.directory), str(step))
            details = self._details(self._others.ema())
            if saver.save_weights_only:
                details |= {"weights_only": True, "optimizer": False}
            else:
                details |= self._config()
            save = SaveEvent(path, "keras-orbax", details, True, self.is_as_validated())
            wait = saver.checkpointer.wait
            # Orbax renames the folder into place when it is complete.
            self._log(dataclasses.replace(save, ready=lambda: os.path.isdir(path), wait=wait))
        return result

    def _describe(self, path: str, ema: str | None) -> SaveEvent:
        save = files.describe(path, self._details(ema))
        if save.format == "tf-checkpoint":  # From `save_weights` in tf_keras.
            save = dataclasses.replace(save, format="keras-weights")
        elif os.path.isfile(os.path.join(path, "saved_model.pb")):
            save = dataclasses.replace(save, format="keras")
        return dataclasses.replace(save, validated=self.is_as_validated())

    def _details(self, ema: str | None) -> dict[str, Any]:
        details = {
            "package": "tf_keras" if backends.is_legacy(self._model) else None,
            "ema": ema,
            "own_optimizers": self._own_optimizers(),
        }
        return {key: value for key, value in details.items() if value}

    @contextlib.contextmanager
    def _averaged_weights_in_model(self) -> Iterator[str | None]:
        ema = self._others.ema()
        if ema != "in_optimizer":
            yield ema
            return
        # SwapEMAWeights's own swap adds and subtracts, which would change the last bits.
        pairs = optimizers.moving_averages(self._model)
        _swap(pairs)
        try:
            yield "in_model"
        finally:
            _swap(pairs)

    def _sample(self) -> list[int]:
        weights = self._model.trainable_weights
        small = [weight for weight in weights if math.prod(weight.shape) <= _PROBED_SIZE]
        spread = small[:: max(len(small) // _PROBED_VARIABLES, 1)]
        return [zlib.crc32(weight.numpy().tobytes()) for weight in (*spread, *small[-1:])]


def _swap(pairs: list[tuple[Any, Any]]) -> None:
    for first, second in pairs:
        one, other = first.numpy().copy(), second.numpy().copy()
        first.assign(other)
        second.assign(one)
