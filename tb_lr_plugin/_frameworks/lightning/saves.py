"""Notices what a Lightning Trainer saves and deletes, and saves the best where nobody else does."""

import inspect
import os
from typing import Any

import torch

from tb_lr_plugin._frameworks import files
from tb_lr_plugin._frameworks.patches import Patches
from tb_lr_plugin._record.saves import Save
from tb_lr_plugin._record.session import Session


class SaveWatcher:
    """Wraps the checkpoint IO, because no hook is told a checkpoint's path."""

    def __init__(self, trainer: Any, session: Session) -> None:
        self._trainer, self._session = trainer, session
        self._io = trainer.strategy.checkpoint_io
        self._patches = Patches()
        self._patches.wrap(self._io, "save_checkpoint", self._saving)
        self._patches.wrap(self._io, "remove_checkpoint", self._removing)
        self._keeping = False
        self._details = {"asks_trust": "weights_only" in inspect.signature(trainer.fit).parameters}

    def keep_best(self) -> None:
        """Every rank must call it: the ranks collect a checkpoint together, and one writes it."""
        strategy = self._trainer.strategy
        if not self._session.settings.keep_best:
            return
        if not strategy.broadcast(self._session.wants_save()):
            return
        # Sharded strategies write past the IO, each rank its own part.
        if type(strategy).save_checkpoint.__qualname__ != "Strategy.save_checkpoint":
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
            self._session.log_save(self._describe(os.fspath(path)), counter)

    def _removing(self, remove: Any, path: Any) -> None:
        self._session.settle()
        remove(path)
        self._session.log_removal(os.fspath(path), "by ModelCheckpoint (save_top_k)")

    def _write(self, checkpoint: Any, stem: str) -> Save:
        torch.save(checkpoint, stem + ".ckpt")
        return files.describe(stem + ".ckpt", self._details)

    def _describe(self, path: str) -> Save:
        # AsyncCheckpointIO has no way to wait. It has one thread, so a job behind the save tells.
        executor = getattr(self._io, "_executor", None)
        if executor is None:
            return Save(path, "lightning", files.describe(path, self._details).details)
        details: dict[str, Any] = {}
        job = executor.submit(lambda: details.update(files.describe(path, self._details).details))
        return Save(path, "lightning", details, ready=job.done, wait=job.result)
