"""What the snippets of a TensorFlow checkpoint need: above all its real keys."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import tensorflow as tf

from tb_lr_plugin._record.saves import SaveEvent

# A checkpoint of an object itself, and not of keys that name objects, has such children.
_OF_A_ROOT = frozenset(["root", "layer-0", "layer_with_weights-0", "_operations", "_layers"])
_OF_AN_OPTIMIZER = frozenset(["_iterations", "iter"])


def describe(path: str) -> SaveEvent:
    # `list_variables` would leave out a model whose weights an optimizer reaches first.
    view = tf.train.CheckpointView(path)
    # TensorFlow writes to a temporary name and renames, so a hard link keeps the old bytes.
    return SaveEvent(
        path, "tf-checkpoint", _details(view.children(0), view.children), linkable=True
    )


def details_of(checkpoint: Any) -> dict[str, Any]:
    """From the live object, since an asynchronous save has no file yet."""
    children = tf.train.TrackableView.children
    return _details(children(checkpoint), children)


def _details(top: Mapping[str, Any], children: Callable[[Any], Iterable[str]]) -> dict[str, Any]:
    rooted = not _OF_A_ROOT.isdisjoint(top)
    keys = [] if rooted else [key for key in top if key != "save_counter"]
    return {
        "keys": keys,
        "optimizers": [key for key in keys if not _OF_AN_OPTIMIZER.isdisjoint(children(top[key]))],
        "rooted": rooted,
        "save_counter": "save_counter" in top,
    }
