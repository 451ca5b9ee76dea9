"""Lets a range test read a `tf.data.Dataset` without changing the order of its later epochs."""

import warnings

import tensorflow as tf

from tb_lr_plugin._frameworks.tensorflow import private
from tb_lr_plugin._warnings import LRCurveWarning


def shuffled_apart(data: tf.data.Dataset) -> tf.data.Dataset:
    """Returns a copy of a data set whose shuffles leave the original's order alone.

    Each pass advances a shuffle's generator, whose state can be neither read nor set. So the data
    set's graph is copied, with a new generator for each shuffle.
    """
    if not private.reshuffles(data):
        return data
    try:
        serialized = tf.raw_ops.DatasetToGraphV2(
            input_dataset=tf.data.experimental.to_variant(data),
            external_state_policy=tf.data.experimental.ExternalStatePolicy.IGNORE.value,
        )
        graph = tf.compat.v1.GraphDef.FromString(serialized.numpy())
        for node in list(graph.node):
            if node.op == "ShuffleDatasetV3":
                node.input[4] = graph.node.add(
                    name=f"{node.name}/own", op="DummySeedGenerator"
                ).name
        variant = tf.raw_ops.DatasetFromGraph(graph_def=graph.SerializeToString())
    except tf.errors.OpError:
        warnings.warn(
            "tb_lr_plugin: The data set could not be copied (it may hold over 2 GB of arrays), so "
            "after the range test its epochs will be shuffled in another order.",
            LRCurveWarning,
            stacklevel=4,
        )
        return data
    return tf.data.experimental.from_variant(variant, data.element_spec)
