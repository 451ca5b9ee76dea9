"""The private names of Lightning that we use, each with the reason that no public one will do.

No other module reads one. tests/frameworks/lightning/test_private.py shows that each still exists.
"""

from concurrent.futures import Executor
from typing import Any


def attached_trainer(module: Any) -> Any:
    """The Trainer of a LightningModule, or None. The public property raises if there is none."""
    return module._trainer


def is_sharded(strategy: Any) -> bool:
    """Whether a strategy saves past the CheckpointIO, each rank its own part. No flag says so."""
    return bool(type(strategy).save_checkpoint.__qualname__ != "Strategy.save_checkpoint")


def saves_shards_together(strategy: Any) -> bool:
    """Whether a strategy saves with `torch.distributed.checkpoint`, as its arguments chose.

    Such a save gathers no weights, and fails on all ranks alike.
    """
    of_fsdp = getattr(strategy, "_state_dict_type", None) == "sharded"
    return of_fsdp or bool(getattr(strategy, "_save_distributed_checkpoint", False))


def background_saver(checkpoint_io: Any) -> Executor | None:
    """The one thread that an AsyncCheckpointIO saves on. It has no public way to wait."""
    return getattr(checkpoint_io, "_executor", None)
