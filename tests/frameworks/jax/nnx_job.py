"""A user's Flax NNX script. Its source runs in the snippets' process too."""

import inspect

import jax.numpy as jnp
import optax
from flax import nnx

# Before Flax 0.11 an optimizer holds its model.
HOLDS_MODEL = "model" not in inspect.signature(nnx.Optimizer.update).parameters


class Model(nnx.Module):
    def __init__(self):
        self.w = nnx.Param(jnp.zeros(2))
        self.seen = nnx.BatchStat(jnp.zeros(()))


def build(tx=None):
    model = Model()
    tx = tx or optax.adam(optax.cosine_decay_schedule(0.4, 60))
    return model, nnx.Optimizer(model, tx, wrt=nnx.Param)


@nnx.jit
def train_step(model, optimizer):
    gradients = nnx.grad(lambda model: -jnp.sum(model.w[...]))(model)
    optimizer.update(*([] if HOLDS_MODEL else [model]), gradients)


def evaluate(model):
    """The weights pass 3 in the third epoch of three steps, and move away again."""
    return float(jnp.abs(model.w[...] - 3).mean())
