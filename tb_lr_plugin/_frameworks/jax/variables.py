"""Sees through the variables that Flax NNX puts around the arrays of an optax state."""

import sys
from typing import Any

import jax


def is_variable(value: object) -> bool:
    """Whether a value is a Flax NNX variable."""
    nnx = sys.modules.get("flax.nnx")
    return nnx is not None and isinstance(value, nnx.Variable)


def array_of(leaf: Any) -> Any:
    """Returns the array inside an NNX variable, or any other value unchanged."""
    if not is_variable(leaf):
        return leaf
    return leaf.get_value() if hasattr(type(leaf), "get_value") else leaf.value  # Before Flax 0.12.


def arrays_of(tree: object) -> object:
    """Returns a pytree with each NNX variable replaced by its array."""
    return jax.tree.map(array_of, tree, is_leaf=is_variable)
