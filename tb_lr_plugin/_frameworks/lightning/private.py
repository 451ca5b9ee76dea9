"""The private names of Lightning that we use, each with the reason that no public one will do.

No other module reads one. tests/frameworks/lightning/test_private.py shows that each still exists.
"""

from __future__ import annotations

from concurrent.futures import Executor
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lightning.pytorch import LightningModule, Trainer
    from lightning.pytorch.plugins import CheckpointIO
    from lightning.pytorch.strategies import Strategy


def attached_trainer(module: LightningModule) -> Trainer | None:
    """Returns a LightningModule's Trainer, or None. The public property raises if it has none."""
    return module._trainer


def is_sharded(strategy: Strategy) -> bool:
    """Whether a strategy saves past the CheckpointIO, each rank its own part. No flag says so."""
    return bool(type(strategy).save_checkpoint.__qualname__ != "Strategy.save_checkpoint")


def saves_shards_together(strategy: Strategy) -> bool:
    """Whether a strategy saves with `torch.distributed.checkpoint`, as its arguments chose.

    Such a save gathers no weights, and fails on all ranks alike.
    """
    of_fsdp = getattr(strategy, "_state_dict_type", None) == "sharded"
    return of_fsdp or bool(getattr(strategy, "_save_distributed_checkpoint", False))


def background_saver(checkpoint_io: CheckpointIO) -> Executor | None:
    """Returns the executor that an AsyncCheckpointIO saves on. It has no public way to wait."""
    return getattr(checkpoint_io, "_executor", None)
