"""Each private name that we use of TensorFlow is there, and means what we take it for."""

import random

import tensorflow as tf

from tb_lr_plugin._frameworks.tensorflow import private


def test_the_seed_and_its_generator():
    tf.random.set_seed(11)
    assert private.global_seed() == 11
    assert private.seed_generator().getstate() == random.Random(11).getstate()


def test_a_managers_limit(tmp_path):
    manager = tf.train.CheckpointManager(tf.train.Checkpoint(), str(tmp_path), max_to_keep=3)
    assert private.max_to_keep(manager) == 3


def test_whether_a_data_set_is_reshuffled():
    data = tf.data.Dataset.range(4)
    assert private.reshuffles(data.shuffle(4).batch(2))
    assert not private.reshuffles(data.shuffle(4, reshuffle_each_iteration=False).batch(2))


def test_a_single_worker_is_the_chief_of_no_cluster():
    from tensorflow.python.eager import context

    tf.constant(1)
    names = "_collective_leader", "set_config_key_value", "get_config_key_value"
    assert all(hasattr(context.context_safe(), name) for name in names)
    assert (private.cluster_context(), private.is_chief()) == (None, True)
