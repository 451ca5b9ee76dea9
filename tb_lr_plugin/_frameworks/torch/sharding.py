"""Saves that several torch processes write: when one is complete, and how to make one together."""

import os
import threading
import time
import weakref
import zipfile
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch.distributed as dist

from tb_lr_plugin._checkpoints.formats.torch_folders import shards
from tb_lr_plugin._frameworks.torch import deepspeed, optimizers, private
from tb_lr_plugin._record import faults
from tb_lr_plugin._record.best import own_saves
from tb_lr_plugin._record.recording import Recording
from tb_lr_plugin._record.saves import SaveEvent

Describe = Callable[[str], SaveEvent]

# The last file that each rank writes, under the Trainer and under Accelerate.
_RANDOM_STATES = ("rng_state_{}.pth", "random_states_{}.pkl")
_RANK_SECONDS = 10.0
_LANDING_SECONDS = 5.0


def world_size() -> int:
    return int(dist.get_world_size()) if dist.is_available() and dist.is_initialized() else 1


def is_sharded(optimizer: Any) -> bool:
    """Whether each rank has only a part of an optimizer's weights or state. All say the same."""
    weights = optimizers.tensors(optimizer)
    parted = any(hasattr(w, "to_local") or private.is_flattened_by_fsdp(w) for w in weights)
    return parted or deepspeed.zero_around(optimizer) is not None


class FolderSaves:
    """The folders that are saved during one recording. It goes by their files, and asks no rank."""

    def __init__(self, recording: Recording) -> None:
        self._recording = weakref.proxy(recording)  # It must be freed as soon as it is dropped.
        self._shares_a_disk = True
        #: By another rank's file: when this rank's own was last written, and when that one was.
        self._written_at: dict[str, tuple[int, int]] = {}
        #: The step of the latest `async_save`, and the thread that logs it once it has landed.
        self._landing: tuple[int, threading.Thread] | None = None

    def describe(self, path: str, describe: Describe) -> SaveEvent:
        """Describes a save that is complete on this rank, or that `async_save` has just begun."""
        if os.path.isfile(path) or not self._recording.writes():
            return describe(path)
        if savers := private.background_savers():
            return self._when_landed(describe(path), describe, savers)
        self._wait_for_ranks(path)
        return with_shards(describe(path))

    def catch_up(self) -> None:
        """Gives an earlier step's save a moment to land, as the next one may replace it."""
        if self._landing and self._landing[0] != self._recording.session.step:
            (_, thread), self._landing = self._landing, None
            thread.join(_LANDING_SECONDS)

    def _when_landed(
        self, so_far: SaveEvent, describe: Describe, savers: list[threading.Thread]
    ) -> SaveEvent:
        session = self._recording.session

        def wait() -> None:
            for saver in savers:
                saver.join()

        def log_at_once() -> None:
            wait()
            session.tick()

        self._landing = session.step, threading.Thread(target=log_at_once, daemon=True)
        self._landing[1].start()
        return replace(
            so_far,
            ready=lambda: not any(saver.is_alive() for saver in savers),
            wait=wait,
            described_later=lambda: with_shards(describe(so_far.path), may_have_failed=True),
        )

    def _wait_for_ranks(self, folder: str) -> None:
        """Waits until each rank has written its last file, since no barrier follows these saves.

        Where the machines share no disk, it waits only once.
        """
        for name in _RANDOM_STATES:
            own, *others = (os.path.join(folder, name.format(n)) for n in range(world_size()))
            deadline = time.monotonic() + _RANK_SECONDS
            for file in others if os.path.exists(own) else ():
                while self._shares_a_disk and not self._is_new_and_whole(file, own):
                    self._shares_a_disk = time.monotonic() < deadline
                    time.sleep(0.01)

    def _is_new_and_whole(self, file: str, own: str) -> bool:
        """Whether another rank's `file` is complete, and of the same save as this rank's `own`.

        The folder may have been saved into before, or be logged for the second time.
        """
        with faults.suppress(OSError):
            ours, theirs = os.stat(own).st_mtime_ns, os.stat(file).st_mtime_ns
            earlier = self._written_at.get(file, (0, 0))
            if (ours == earlier[0] or theirs != earlier[1]) and zipfile.is_zipfile(file):
                self._written_at[file] = ours, theirs
                return True
        return False


def with_shards(save: SaveEvent, may_have_failed: bool = False) -> SaveEvent:
    """The same save, with what the engine must know if it is sharded."""
    lacking = shards.lacking(save.path, world_size(), may_have_failed)
    if save.format == "accelerate":
        save = replace(save, details={**save.details, "ranks": world_size()})
    return save if lacking is None else replace(save, unseen=lambda: lacking)


def save_together(
    recording: Recording,
    wanted: bool,
    write: Callable[[str], object],
    describe: Describe,
    name: str | None = None,
) -> None:
    """Keeps the current weights if rank 0 has `wanted` that. Every rank must call it.

    Each rank then calls `write` with the same path. Whatever fails outside of `write`, all ranks
    go through the same collectives.
    """
    announced = False

    def lead(path: str) -> SaveEvent:
        nonlocal announced
        announced = True
        if failure := _take_part(path, write):
            raise OSError(failure)
        return describe(path)

    if wanted:
        recording.save(lead, name)
    if not announced:
        _take_part(None, write)


def _take_part(path: str | None, write: Callable[[str], object]) -> str | None:
    """Writes this rank's part at rank 0's path, if any. Returns what went wrong on any rank."""
    if (path := _of_each_rank(path)[0]) is None:
        return None
    if not all(_of_each_rank(os.path.isdir(os.path.dirname(path)))):
        return "not every process can see the log folder"
    failure = None
    try:
        with own_saves.making():
            write(path)
            for saver in private.background_savers():
                saver.join()
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # torch's CheckpointException is no Exception.
        faults.raise_if_from_handler(error)
        failure = ": ".join([type(error).__name__, *str(error).strip().splitlines()[-1:]])
    return next(filter(None, _of_each_rank(failure)), None)


def _of_each_rank(value: Any) -> list[Any]:
    values = [value] * world_size()
    if len(values) > 1:
        dist.all_gather_object(values, value)
    return values
