"""Notices what a Lightning Trainer saves and deletes, and saves the best where nobody else does."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import torch

from tb_lr_plugin._checkpoints import deletions
from tb_lr_plugin._checkpoints.formats.lightning import LightningDetails
from tb_lr_plugin._frameworks.adapter import save_at
from tb_lr_plugin._frameworks.lightning import private
from tb_lr_plugin._frameworks.patches import Patches
from tb_lr_plugin._frameworks.torch import sharding
from tb_lr_plugin._record.best import own_saves
from tb_lr_plugin._record.recording import Recording
from tb_lr_plugin._record.saves import SaveEvent

if TYPE_CHECKING:
    from lightning.pytorch import Trainer

_Path = str | os.PathLike[str]


class LightningSaves:
    """Wrappers around the methods by which a Trainer saves and deletes its checkpoints.

    They are needed because no callback's hook is told a checkpoint's path.
    """

    def __init__(self, trainer: Trainer, recording: Recording) -> None:
        self._trainer, self._recording = trainer, recording
        self._io = trainer.strategy.checkpoint_io
        patches = Patches()
        recording.on_close(patches.undo)
        patches.wrap(self._io, "save_checkpoint", self._saving)
        patches.wrap(self._io, "remove_checkpoint", self._removing)
        if private.is_sharded(trainer.strategy):
            patches.wrap(trainer.strategy, "save_checkpoint", self._saving_shards)
        #: Whether the save that is under way is ours, of a best that nobody else has saved.
        self._keeping = False
        asks_trust = "weights_only" in inspect.signature(trainer.fit).parameters
        self._details = LightningDetails(asks_trust=asks_trust)

    def save_if_best(self, others_may: bool) -> None:
        """Saves the weights if they are among the best and nobody else has saved them.

        `others_may` says that another callback may still save these weights.
        Every rank must call this: the ranks collect a checkpoint together, and one writes it.
        """
        strategy, recording = self._trainer.strategy, self._recording
        if not (
            recording.settings.keep_best and strategy.broadcast(recording.should_save(others_may))
        ):
            return
        if private.is_sharded(strategy) and not private.saves_shards_together(strategy):
            recording.session.log_miss(
                f"{type(strategy).__name__} saves in its own way, so only what the Trainer saves "
                "can be kept (use a ModelCheckpoint that saves after each validation)"
            )
            return
        self._keeping = True
        try:
            with own_saves.making():
                self._trainer.save_checkpoint("best.ckpt", weights_only=False)
        finally:
            self._keeping = False

    def _saving(
        self,
        save: Callable[..., None],
        checkpoint: Mapping[str, object],
        path: _Path,
        *args: object,
        **kwargs: object,
    ) -> None:
        """Wraps the IO's `save_checkpoint`: logs the Trainer's save, or writes our own best."""
        if self._keeping:
            # This never raises, so the writing rank reaches the barrier where the others wait.
            self._recording.save(lambda stem: self._write(checkpoint, stem))
            return
        self._recording.before_save()
        save(checkpoint, path, *args, **kwargs)
        self._recording.log_save(lambda: self._describe(os.fspath(path)))

    def _saving_shards(
        self,
        save: Callable[..., None],
        checkpoint: Mapping[str, object],
        filepath: _Path,
        *args: object,
        **kwargs: object,
    ) -> None:
        """Wraps a sharded `save_checkpoint`: logs the Trainer's save, or writes our own best."""
        recording = self._recording
        if self._keeping:
            sharding.save_together(
                recording,
                recording.writes(),
                lambda stem: save(checkpoint, stem + ".ckpt"),
                lambda stem: self._saved(stem + ".ckpt"),
            )
            return
        recording.before_save()
        save(checkpoint, filepath, *args, **kwargs)
        # A single file has gone through the IO, and is logged.
        if recording.writes() and os.path.isdir(filepath):
            recording.log_save(lambda: sharding.with_shards(self._saved(os.fspath(filepath))))

    def _removing(self, remove: Callable[..., None], path: _Path) -> None:
        """Wraps the IO's `remove_checkpoint`: secures the best first, and logs the deletion."""
        self._recording.before_save()
        remove(path)
        reason = deletions.rotated("ModelCheckpoint", "save_top_k")
        self._recording.session.log_removal(os.fspath(path), reason)

    def _write(self, checkpoint: Mapping[str, object], stem: str) -> SaveEvent:
        """Writes a checkpoint at `stem` plus ".ckpt", and returns the event of that save."""
        torch.save(checkpoint, stem + ".ckpt")
        return self._saved(stem + ".ckpt")

    def _saved(self, path: str) -> SaveEvent:
        """Returns the event of the complete save at `path`, be it a file or a folder of shards."""
        kind = "lightning-sharded" if os.path.isdir(path) else "lightning"
        return SaveEvent(path, kind, save_at(path, self._details).details)

    def _describe(self, path: str) -> SaveEvent:
        """Returns the save event of the checkpoint at `path`.

        If Lightning is still writing it in the background, the event is completed once that ends.
        """
        executor = private.background_saver(self._io)
        if executor is None:
            return self._saved(path)
        job = executor.submit(self._saved, path)
        return SaveEvent(
            path, "lightning", ready=job.done, wait=job.result, described_later=job.result
        )
