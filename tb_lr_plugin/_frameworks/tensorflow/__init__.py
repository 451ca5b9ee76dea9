"""`tf.train` checkpoints and `tf.distribute`."""
