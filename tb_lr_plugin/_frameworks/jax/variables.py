"""Sees through the variables that Flax NNX puts around the arrays of an optax state."""

import sys
from typing import Any

import jax


def is_variable(value: Any) -> bool:
    nnx = sys.modules.get("flax.nnx")
    return nnx is not None and isinstance(value, nnx.Variable)


def array_of(leaf: Any) -> Any:
    if not is_variable(leaf):
        return leaf
    return leaf.get_value() if hasattr(type(leaf), "get_value") else leaf.value  # Before Flax 0.12.


def arrays_of(tree: Any) -> Any:
    return jax.tree.map(array_of, tree, is_leaf=is_variable)
