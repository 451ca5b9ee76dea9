"""All that the adapters use of TensorFlow beyond its public API. It imports no TensorFlow.

`tests/frameworks/tensorflow/test_private.py` holds each name to the installed source.
"""

import sys
from typing import Any

_CONTEXT = "tensorflow.python.eager.context"


def global_seed() -> int | None:
    """What `tf.random.set_seed` was given."""
    context = sys.modules.get(_CONTEXT)
    seed: int | None = context.global_seed() if context else None
    return seed


def seed_generator() -> Any:
    """The Python generator that seeds each random op. There is none until a seed is set."""
    return sys.modules[_CONTEXT].context()._rng if global_seed() is not None else None


def max_to_keep(manager: Any) -> int | None:
    """The `max_to_keep=` argument of a CheckpointManager."""
    limit: int | None = manager._max_to_keep
    return limit


def reshuffles(dataset: Any) -> bool:
    """Whether a data set, or one that it is made from, is shuffled anew in each pass."""
    is_shuffle = type(dataset).__name__ == "_ShuffleDataset"
    if is_shuffle and dataset._reshuffle_each_iteration:
        return True
    return any(map(reshuffles, dataset._inputs()))
