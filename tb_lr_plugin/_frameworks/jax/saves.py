"""Notices what an Orbax CheckpointManager saves and deletes."""

import contextlib
import inspect
import threading
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from tb_lr_plugin._frameworks.jax import trees
from tb_lr_plugin._frameworks.loop import Loop, Watcher
from tb_lr_plugin._frameworks.patches import Patches
from tb_lr_plugin._record.saves import SaveEvent


def watch(manager: Any, loop: Loop) -> Watcher:
    return ManagerWatcher(manager, loop)


class ManagerWatcher(Watcher):
    """The watcher of an Orbax manager.

    It uses three private members, for the manager tells nobody where it saves or what it rotates.
    `_get_old_steps_to_remove` runs inside `save`, when the previous save is complete and nothing
    has been deleted yet. That is the moment to secure it, and it costs no wait.
    """

    def __init__(self, manager: Any, loop: Loop) -> None:
        super().__init__(manager, loop)
        self._signature = inspect.signature(type(manager).save)
        self._latest = threading.Event()
        self._rotated: list[int] = []
        self._patches = Patches()
        self._patches.wrap(manager, "_get_old_steps_to_remove", self._rotate)
        self._patches.wrap(manager, "save", self._save)
        self._patches.wrap(manager, "delete", self._delete)

    def close(self) -> None:
        self._patches.undo()

    def _save(self, save: Callable[..., bool], *args: Any, **kwargs: Any) -> bool:
        saved = save(*args, **kwargs)
        if saved:
            with self.loop.faults.guard("record a checkpoint"):
                self._record(self._signature.bind(self.watched, *args, **kwargs).arguments)
        return saved

    def _rotate(self, choose: Callable[[], list[int]]) -> list[int]:
        steps = choose()
        with self.loop.faults.guard("record a checkpoint"):
            self._latest.set()
            self._rotated = list(steps)
            self.loop.before_save()
            limit = self.watched._options.max_to_keep
            rule = "its preservation_policy" if limit is None else f"max_to_keep={limit}"
            for step in steps:
                self.loop.session.log_removal(self._path(step), f"by the manager ({rule})")
        return steps

    def _delete(self, delete: Callable[[int], None], step: int) -> None:
        self.loop.before_save()
        delete(step)
        with self.loop.faults.guard("record a deletion"):
            self.loop.session.log_removal(self._path(step), "by `manager.delete`")

    def _record(self, arguments: Mapping[str, Any]) -> None:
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
        with contextlib.suppress(Exception):
            self.watched.wait_until_finished()

    def _path(self, step: int) -> str:
        return str(self.watched._get_write_step_directory(step, self.watched.directory))
