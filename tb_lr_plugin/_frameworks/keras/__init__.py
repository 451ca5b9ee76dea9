"""Keras 3, on any backend, and tf_keras."""
