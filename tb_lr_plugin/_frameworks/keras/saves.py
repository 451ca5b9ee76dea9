"""Saves a Keras model for the keeper, and notices the saves that others make of it."""

import contextlib
import dataclasses
import json
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from functools import partial

from tb_lr_plugin._checkpoints.formats.keras.files import KerasDetails, of_config
from tb_lr_plugin._frameworks.adapter import save_at
from tb_lr_plugin._frameworks.keras import backends, optimizers, private
from tb_lr_plugin._frameworks.keras.other_callbacks import OtherCallbacks
from tb_lr_plugin._frameworks.keras.protocols import OrbaxCallback, Variable
from tb_lr_plugin._frameworks.patches import Patches
from tb_lr_plugin._record.best import own_saves
from tb_lr_plugin._record.faults import raise_if_from_handler, suppress
from tb_lr_plugin._record.recording import Recording
from tb_lr_plugin._record.saves import SaveEvent


class KerasSaves:
    """Logs each save of a Keras model during one `fit`, and writes our own best checkpoints."""

    def __init__(
        self, recording: Recording, others: OtherCallbacks, position: Callable[[], KerasDetails]
    ) -> None:
        self._position = position
        self._recording, self._model, self._others = recording, recording.model, others
        self._keras = sys.modules["tf_keras" if backends.is_tf_keras(self._model) else "keras"]
        #: How many times `write` was called.
        self.begun = 0
        self._whole: bool | None = None
        patches = Patches()
        recording.on_close(patches.undo)
        for method in ("save", "save_weights"):
            patches.wrap(self._model, method, self._saved)
        for saver in others.named("OrbaxCheckpoint"):
            patches.wrap(saver, private.ORBAX_SAVE, partial(self._saved_by_orbax, saver))

    def write(self, stem: str) -> SaveEvent:
        """Saves the whole model where that is sure to load again, and else its weights."""
        self.begun += 1
        with own_saves.making(), self._averaged_weights_in_model() as ema:
            return self._describe(self._write(stem), ema)

    def _write(self, stem: str) -> str:
        """Saves the model to `stem`.keras, or else to `stem`.weights.h5, and returns the path."""
        if self._whole is None:
            self._whole = self._can_be_rebuilt()
        if self._whole:
            try:
                self._model.save(stem + ".keras")
                return stem + ".keras"
            except OSError:
                raise
            except Exception as error:  # Some part cannot be serialized. The weights still can.
                raise_if_from_handler(error)
                self._whole = False
                with suppress(FileNotFoundError):
                    os.remove(stem + ".keras")
        self._model.save_weights(stem + ".weights.h5")
        return stem + ".weights.h5"

    def _can_be_rebuilt(self) -> bool:
        """Whether the model is sure to load again from a whole-model `.keras` file."""
        model = self._model
        if not backends.is_stock(type(model)) and backends.is_stock(type(model).get_config):
            return False  # Keras would guess its constructor's arguments.
        if self._own_optimizers():
            return False  # Its `compile` takes arguments that no file holds.
        with suppress(Exception):  # A custom schedule may have no `get_config`.
            return "lambdas" not in self._config()
        return False

    def _config(self) -> KerasDetails:
        """Returns checkpoint details from the model's config. Raises if it cannot be serialized."""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            config = self._keras.saving.serialize_keras_object(self._model)
        json.dumps(config)
        return of_config(config)

    def _own_optimizers(self) -> bool:
        """Whether the model holds optimizers besides the one from `compile`, as a GAN does."""
        compiled = getattr(self._model, "optimizer", None)
        usual = len([*optimizers.leaves(compiled)]) if optimizers.is_optimizer(compiled) else 0
        return len(optimizers.leaves_of_model(self._model)) > usual

    def _saved(
        self, original: Callable[..., object], *arguments: object, **options: object
    ) -> object:
        """Wraps `model.save` and `save_weights`: logs the checkpoint, unless it is a backup."""
        result = original(*arguments, **options)
        with self._recording.faults.guard("record a checkpoint"):
            path = arguments[0] if arguments else options.get("filepath")
            path = os.fspath(path) if isinstance(path, os.PathLike) else path
            if isinstance(path, str) and not self._others.is_backup(path):
                self._recording.log_save(lambda: self._describe(path, self._others.ema()))
        return result

    def _saved_by_orbax(
        self,
        saver: OrbaxCallback,
        original: Callable[..., object],
        step: int,
        *arguments: object,
        **options: object,
    ) -> object:
        """Wraps an OrbaxCheckpoint's save: logs the checkpoint, unless Orbax skipped it."""
        self._recording.before_save()
        result = original(step, *arguments, **options)
        with self._recording.faults.guard("record a checkpoint"):
            latest = saver.checkpointer.latest
            if not latest or latest.step <= step:  # Otherwise Orbax has skipped it.
                self._recording.log_save(lambda: self._describe_step(saver, step))
        return result

    def _describe_step(self, saver: OrbaxCallback, step: int) -> SaveEvent:
        """Returns the save event of the folder that an OrbaxCheckpoint is writing for `step`."""
        path = os.path.join(os.fspath(saver.directory), str(step))
        details = self._details(self._others.ema())
        weights_only = KerasDetails(weights_only=True, optimizer=False)
        details.update(weights_only if saver.save_weights_only else self._config())
        # Orbax renames the folder into place when it is complete.
        ready, wait = partial(os.path.isdir, path), saver.checkpointer.wait
        return SaveEvent(path, "keras-orbax", details, written_once=True, ready=ready, wait=wait)

    def _describe(self, path: str, ema: str | None) -> SaveEvent:
        """Returns the save event of the checkpoint at `path`, with its format and details."""
        save = save_at(path, self._details(ema))
        if save.format == "tf-checkpoint":  # From `save_weights` in tf_keras.
            return dataclasses.replace(save, format="keras-weights")
        return save

    def _details(self, ema: str | None) -> KerasDetails:
        """Returns what a resume must know: position in the data, package, EMA and optimizers."""
        details = self._position()
        if backends.is_tf_keras(self._model):
            details["package"] = "tf_keras"
        if ema:
            details["ema"] = ema
        if self._own_optimizers():
            details["own_optimizers"] = True
        return details

    @contextlib.contextmanager
    def _averaged_weights_in_model(self) -> Iterator[str | None]:
        """Swaps the averaged weights into the model for a while, if SwapEMAWeights is in use.

        Yields "in_model" then, and None without that callback.
        """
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


def _swap(pairs: list[tuple[Variable, Variable]]) -> None:
    """Exchanges the values of the two variables in each pair, exactly."""
    for first, second in pairs:
        one, other = first.numpy().copy(), second.numpy().copy()
        first.assign(other)
        second.assign(one)
