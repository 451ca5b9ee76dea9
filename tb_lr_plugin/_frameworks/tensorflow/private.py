"""All that the adapters use of TensorFlow beyond its public API. It imports no TensorFlow.

`tests/frameworks/tensorflow/test_private.py` holds each name to the installed source.
"""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import tensorflow as tf

_CONTEXT = "tensorflow.python.eager.context"


def global_seed() -> int | None:
    """What `tf.random.set_seed` was given."""
    context = sys.modules.get(_CONTEXT)
    seed: int | None = context.global_seed() if context else None
    return seed


def seed_generator() -> object:
    """The Python generator that seeds each random op. There is none until a seed is set."""
    return sys.modules[_CONTEXT].context()._rng if global_seed() is not None else None


def max_to_keep(manager: tf.train.CheckpointManager) -> int | None:
    """The `max_to_keep=` argument of a CheckpointManager."""
    limit: int | None = manager._max_to_keep
    return limit


def reshuffles(dataset: tf.data.Dataset) -> bool:
    """Whether a data set, or one that it is made from, is shuffled anew in each pass."""
    is_shuffle = type(dataset).__name__ == "_ShuffleDataset"
    if is_shuffle and dataset._reshuffle_each_iteration:
        return True
    return any(map(reshuffles, dataset._inputs()))


def cluster_context() -> Any:
    """Returns TensorFlow's context, which has the job's key-value store, if it has several workers.

    A strategy knows of the workers too, but a loop's bookkeeping runs outside of its scope.
    """
    module = sys.modules.get(_CONTEXT)
    context = module and module.context_safe()
    return context if context and context._collective_ops_server_def is not None else None


def is_chief() -> bool:
    """Whether this process leads TensorFlow's workers, or is the only one."""
    if (context := cluster_context()) is None:
        return True
    task = context._collective_ops_server_def
    own_name = f"/job:{task.job_name}/replica:0/task:{task.task_index}"
    return context._collective_leader in ("", own_name)
