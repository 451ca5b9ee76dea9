"""Notices what a Lightning Trainer saves and deletes, and saves the best where nobody else does."""

import dataclasses
import inspect
import os
from typing import Any

import torch

from tb_lr_plugin._frameworks import files
from tb_lr_plugin._frameworks.patches import Patches
from tb_lr_plugin._frameworks.torch.probe import Probe
from tb_lr_plugin._record.saves import SaveEvent
from tb_lr_plugin._record.session import Session


def is_sharded(strategy: Any) -> bool:
    """Such a strategy writes past the IO, each rank its own part."""
    return bool(type(strategy).save_checkpoint.__qualname__ != "Strategy.save_checkpoint")


class SaveHooks:
    """Wraps the checkpoint IO, because no hook is told a checkpoint's path."""

    def __init__(self, trainer: Any, session: Session, probe: Probe) -> None:
        self._trainer, self._session, self._probe = trainer, session, probe
        self._io = trainer.strategy.checkpoint_io
        self._patches = Patches()
        self._patches.wrap(self._io, "save_checkpoint", self._saving)
        self._patches.wrap(self._io, "remove_checkpoint", self._removing)
        self._keeping = False
        self._details = {"asks_trust": "weights_only" in inspect.signature(trainer.fit).parameters}

    def keep_best(self, last_chance: bool) -> None:
        """Every rank must call it: the ranks collect a checkpoint together, and one writes it.

        Before the last chance it waits for another's save, unless the weights may change by then.
        """
        strategy = self._trainer.strategy
        if not self._session.settings.keep_best:
            return
        wanted = (last_chance or self._probe.has_seen_a_change) and self._session.wants_save()
        if not strategy.broadcast(wanted and self._probe.is_as_validated()):
            return
        if is_sharded(strategy):
            self._session.faults.warn(
                f"{type(strategy).__name__} saves in its own way, so the best checkpoint is not "
                "kept. Use a ModelCheckpoint with a monitor, and set keep_best=0."
            )
            return
        self._keeping = True
        try:
            self._trainer.save_checkpoint("best.ckpt", weights_only=False)
        finally:
            self._keeping = False

    def close(self) -> None:
        self._patches.undo()

    def _saving(self, save: Any, checkpoint: Any, path: Any, *args: Any, **kwargs: Any) -> None:
        counter = self._trainer.global_step
        if self._keeping:
            # This never raises, so the writing rank reaches the barrier where the others wait.
            self._session.save_if_best(lambda stem: self._write(checkpoint, stem), counter)
            return
        self._session.settle()
        save(checkpoint, path, *args, **kwargs)
        with self._session.faults.guard("record a checkpoint"):
            saved, validated = self._describe(os.fspath(path)), self._probe.is_as_validated()
            self._session.log_save(dataclasses.replace(saved, validated=validated), counter)

    def _removing(self, remove: Any, path: Any) -> None:
        self._session.settle()
        remove(path)
        self._session.log_removal(os.fspath(path), "by ModelCheckpoint (save_top_k)")

    def _write(self, checkpoint: Any, stem: str) -> SaveEvent:
        torch.save(checkpoint, stem + ".ckpt")
        return files.describe(stem + ".ckpt", self._details)

    def _describe(self, path: str) -> SaveEvent:
        # AsyncCheckpointIO has no way to wait. It has one thread, so a job behind the save tells.
        executor = getattr(self._io, "_executor", None)
        if executor is None:
            return SaveEvent(path, "lightning", files.describe(path, self._details).details)
        details: dict[str, Any] = {}
        job = executor.submit(lambda: details.update(files.describe(path, self._details).details))
        return SaveEvent(path, "lightning", details, ready=job.done, wait=job.result)
