"""Notices what an Orbax CheckpointManager saves and deletes."""

import contextlib
import inspect
import threading
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Protocol

from tb_lr_plugin._checkpoints import deletions
from tb_lr_plugin._frameworks.jax import private, trees
from tb_lr_plugin._frameworks.loop import Loop, Watcher
from tb_lr_plugin._frameworks.patches import Patches
from tb_lr_plugin._record.saves import SaveEvent


class OrbaxManager(Protocol):
    """The parts of an Orbax `CheckpointManager` that we rely on."""

    def save(self, step: int, *args: object, **kwargs: object) -> bool:
        """Begins to save a step's checkpoint, and returns whether it did."""

    def is_saving_in_progress(self) -> bool:
        """Returns whether a save is still being written in the background."""

    def wait_until_finished(self) -> None:
        """Waits until the saves in the background are complete."""


def watch(manager: OrbaxManager, loop: Loop) -> Watcher:
    """Returns a watcher that logs an Orbax manager's saves and deletions in `loop`."""
    return OrbaxManagerWatcher(manager, loop)


class OrbaxManagerWatcher(Watcher):
    """Logs the checkpoints that an Orbax CheckpointManager saves and deletes.

    The best is secured when the manager chooses what to delete: the save is complete by then, so
    that costs no wait.
    """

    watched: OrbaxManager

    def __init__(self, manager: OrbaxManager, loop: Loop) -> None:
        super().__init__(manager, loop)
        self._signature = inspect.signature(type(manager).save)
        self._latest = threading.Event()
        self._rotated: list[int] = []
        self._patches = Patches()
        self._patches.wrap(manager, private.CHOOSE_ROTATION, self._rotate)
        self._patches.wrap(manager, "save", self._save)
        self._patches.wrap(manager, "delete", self._delete)

    def close(self) -> None:
        """Stops following the manager's saves, and takes our wrappers off it."""
        self._patches.undo()

    def _save(self, save: Callable[..., bool], *args: object, **kwargs: object) -> bool:
        """Wraps the manager's `save`, and logs the checkpoint if one was saved."""
        saved = save(*args, **kwargs)
        if saved:
            with self.loop.faults.guard("record a checkpoint"):
                self._record(self._signature.bind(self.watched, *args, **kwargs).arguments)
        return saved

    def _rotate(self, choose: Callable[[], list[int]]) -> list[int]:
        """Wraps the manager's choice of old steps to delete: secures the best, and logs them."""
        steps = choose()
        with self.loop.faults.guard("record a checkpoint"):
            self._latest.set()
            self._rotated = list(steps)
            self.loop.before_save()
            limit = private.max_to_keep(self.watched)
            rule = "its preservation_policy" if limit is None else f"max_to_keep={limit}"
            for step in steps:
                self.loop.session.log_removal(
                    self._path(step), deletions.rotated("the manager", rule)
                )
        return steps

    def _delete(self, delete: Callable[[int], None], step: int) -> None:
        """Wraps the manager's `delete`: secures the best first, and logs the deletion."""
        self.loop.before_save()
        delete(step)
        with self.loop.faults.guard("record a deletion"):
            self.loop.session.log_removal(self._path(step), deletions.rotated("`manager.delete`"))

    def _record(self, arguments: Mapping[str, Any]) -> None:
        """Logs the checkpoint that `save` has begun with `arguments`, unless it is dropped."""
        # With a `best_fn`, a poor checkpoint is deleted as soon as it is written.
        if arguments["step"] in self._rotated:
            return
        over = self._latest = threading.Event()

        def ready() -> bool:
            return over.is_set() or not self.watched.is_saving_in_progress()

        def wait() -> None:
            if not ready():
                # A failed save is raised once in each thread, and the user's must get it.
                waiter = threading.Thread(target=self._wait, daemon=True)
                waiter.start()
                waiter.join()

        path, args = self._path(arguments["step"]), arguments.get("args")
        details, unseen = trees.details(args), partial(trees.unseen, path, trees.writers(args))
        save = SaveEvent(
            path, "orbax", details, written_once=True, ready=ready, wait=wait, unseen=unseen
        )
        self.loop.log_save(lambda: save)

    def _wait(self) -> None:
        """Waits for the manager's background save to end, and ignores its failure."""
        with contextlib.suppress(Exception):
            self.watched.wait_until_finished()

    def _path(self, step: int) -> str:
        """Returns the folder into which the manager saves `step`."""
        return private.step_folder(self.watched, step)
