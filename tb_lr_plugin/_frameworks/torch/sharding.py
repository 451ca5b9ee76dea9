"""Tells when a save of several torch processes is complete, and makes one on all of them."""

import os
import threading
import time
import weakref
import zipfile
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import torch.distributed as dist

from tb_lr_plugin._checkpoints.formats.torch_folders import shards
from tb_lr_plugin._frameworks.torch import deepspeed, optimizers, private
from tb_lr_plugin._frameworks.torch.protocols import TorchOptimizer
from tb_lr_plugin._record import faults
from tb_lr_plugin._record.best import own_saves
from tb_lr_plugin._record.recording import Recording
from tb_lr_plugin._record.saves import SaveEvent
from tb_lr_plugin._record.tensors import is_dtensor

#: A function that describes the complete save at a path.
Describe = Callable[[str], SaveEvent]
_Value = TypeVar("_Value")

# The last file that each rank writes, under the Trainer and under Accelerate.
_RANDOM_STATES = ("rng_state_{}.pth", "random_states_{}.pkl")
#: How long to wait for the other ranks' last files. Chosen by eye.
_RANK_SECONDS = 10.0
#: How long the next save waits for an `async_save` that is still being written. Chosen by eye.
_LANDING_SECONDS = 5.0


def world_size() -> int:
    """Returns how many processes have joined `torch.distributed`, or 1 without it."""
    return int(dist.get_world_size()) if dist.is_available() and dist.is_initialized() else 1


def is_sharded(optimizer: TorchOptimizer) -> bool:
    """Whether each rank has only a part of an optimizer's weights or state. All ranks agree."""
    weights = optimizers.tensors(optimizer)
    parted = any(is_dtensor(w) or private.is_flattened_by_fsdp(w) for w in weights)
    return parted or deepspeed.zero_around(optimizer) is not None


class FolderSaves:
    """Builds the save events of checkpoint folders that several ranks or threads may be writing.

    It tells from the files whether a save is complete, and asks no other rank.
    """

    def __init__(self, recording: Recording) -> None:
        self._recording = weakref.proxy(recording)  # It must be freed as soon as it is dropped.
        self._shares_a_disk = True
        #: For each last file of another rank: the write times of this rank's own and of that file,
        #: as they were when both were last found complete.
        self._written_at: dict[str, tuple[int, int]] = {}
        #: The step of the latest `async_save`, and the thread that logs it once it has landed.
        self._landing: tuple[int, threading.Thread] | None = None

    def describe(self, path: str, describe: Describe) -> SaveEvent:
        """Returns the save event for `path`, after waiting for the other ranks' files.

        If `async_save` is still writing, the event is completed once that ends.
        """
        if os.path.isfile(path) or not self._recording.writes():
            return describe(path)
        if savers := private.background_savers():
            return self._when_landed(describe(path), describe, savers)
        self._wait_for_ranks(path)
        return with_shards(describe(path))

    def catch_up(self) -> None:
        """Waits briefly for an earlier step's `async_save`, which the next save may replace."""
        if self._landing and self._landing[0] != self._recording.session.step:
            (_, thread), self._landing = self._landing, None
            thread.join(_LANDING_SECONDS)

    def _when_landed(
        self, so_far: SaveEvent, describe: Describe, savers: list[threading.Thread]
    ) -> SaveEvent:
        """Returns the event of a save that `savers` still write, to be logged once they end."""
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
    """Returns a save's event with what a sharded save adds: its ranks, and any missing shards."""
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
    """Saves the current weights as a best checkpoint, on all ranks, if rank 0 has `wanted` that.

    Every rank must call this, and each then calls `write` with the same path. Whatever fails
    outside of `write`, all ranks go through the same collectives.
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


def _of_each_rank(value: _Value) -> list[_Value]:
    """Returns the `value` that each rank has passed, in their order. Every rank must call it."""
    values = [value] * world_size()
    if len(values) > 1:
        dist.all_gather_object(values, value)
    return values
