"""Notices what a `tf.train.CheckpointManager` saves and deletes."""

import os
from collections.abc import Callable
from typing import Any, Protocol

import tensorflow as tf

from tb_lr_plugin._checkpoints import deletions
from tb_lr_plugin._checkpoints.formats.tensorflow import details_of
from tb_lr_plugin._frameworks.loop import Loop, Watcher
from tb_lr_plugin._frameworks.patches import Patches
from tb_lr_plugin._frameworks.tensorflow import private
from tb_lr_plugin._record.saves import SaveEvent


class TensorFlowManager(Protocol):
    """The parts of a `tf.train.CheckpointManager` that we rely on, besides its `save`."""

    #: The `tf.train.Checkpoint` that it saves.
    checkpoint: object
    #: The prefixes of the saves that it has not rotated away, the oldest first.
    checkpoints: list[str]
    latest_checkpoint: str | None

    def sync(self) -> None:
        """Waits until the saves in the background are complete."""


class TensorFlowManagerWatcher(Watcher):
    """The watcher of a TensorFlow manager: what it saves, and what it rotates away."""

    watched: TensorFlowManager

    def __init__(self, watched: TensorFlowManager, loop: Loop) -> None:
        super().__init__(watched, loop)
        self._known: list[str] = list(watched.checkpoints)
        self._patches = Patches()
        self._patches.wrap(watched, "save", self._save)

    def close(self) -> None:
        """Stops following the manager's saves, and takes our wrappers off it."""
        self._patches.undo()

    def _save(self, original: Callable[..., Any], *arguments: object, **options: object) -> object:
        """Wraps the manager's `save`: logs the new checkpoint, and those that it deleted."""
        with self.loop.faults.guard("record a checkpoint"):
            self.loop.before_save()
            self._log_rotation()
        prefix = original(*arguments, **options)
        with self.loop.faults.guard("record a checkpoint"):
            if prefix is not None:  # With `checkpoint_interval` it does not always save.
                self._log_save(prefix.numpy().decode() if tf.is_tensor(prefix) else prefix)
                self._log_rotation()
        return prefix

    def _log_save(self, prefix: str) -> None:
        """Logs the checkpoint at `prefix`, which may still be being written in the background."""
        manager = self.watched
        if prefix in self._known:
            manager.sync()  # It replaces an older one, so its being listed would tell us nothing.
        self._known.append(prefix)
        save = SaveEvent(
            prefix,
            "tf-checkpoint",
            details_of(manager.checkpoint),
            # It writes to a temporary name and renames, so a hard link keeps the old bytes.
            written_once=True,
            # An asynchronous save returns at once. The manager lists it when it is written.
            ready=lambda: manager.latest_checkpoint == prefix,
            wait=manager.sync,
        )
        self.loop.log_save(lambda: save)

    def _log_rotation(self) -> None:
        """Logs the removal of the checkpoints that the manager has deleted for `max_to_keep`."""
        limit = private.max_to_keep(self.watched)
        reason = deletions.rotated("the CheckpointManager", f"max_to_keep={limit}")
        listed = set(self.watched.checkpoints)
        older, newest = self._known[:-1], self._known[-1:]
        for prefix in older:
            # With `keep_checkpoint_every_n_hours` it stops listing files that it keeps.
            if prefix not in listed and not os.path.exists(prefix + ".index"):
                self.loop.session.log_removal(prefix, reason)
        self._known = [prefix for prefix in older if prefix in listed] + newest


def watch(manager: TensorFlowManager, loop: Loop) -> Watcher:
    """Returns a watcher that logs a CheckpointManager's saves and deletions in `loop`."""
    return TensorFlowManagerWatcher(manager, loop)
