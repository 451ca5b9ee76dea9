"""A user's training script. Its source runs in the snippets' process too, so it imports no more."""

import jax
import jax.numpy as jnp
import optax

TARGET = 3.0
optimizer = optax.adam(optax.cosine_decay_schedule(0.4, 60))


def new_state():
    params = {"w": jnp.zeros(2)}
    return {"params": params, "opt_state": optimizer.init(params)}


@jax.jit
def train_step(state):
    gradients = jax.grad(lambda params: -params["w"].sum())(state["params"])
    updates, opt_state = optimizer.update(gradients, state["opt_state"])
    return {"params": optax.apply_updates(state["params"], updates), "opt_state": opt_state}


def evaluate(state):
    """The weights pass the target in the third epoch, and move away again."""
    return float(jnp.abs(state["params"]["w"] - TARGET).mean())


def train(state, epochs, after_step=lambda state: None, after_epoch=lambda state, epoch: None):
    for epoch in epochs:
        for _ in range(3):
            state = train_step(state)
            after_step(state)
        after_epoch(state, epoch)
    return state
