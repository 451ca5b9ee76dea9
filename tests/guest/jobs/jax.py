"""The job as a JAX loop with optax, which donates its state to each step."""

import contextlib
import functools
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax._src.array import ArrayImpl

from tb_lr_plugin import Recorder
from tests.guest.user import BALLAST, BATCHES, EPOCHS, LOG_DIR, probe


def train(user):
    probe(ArrayImpl, "__array__ __float__ __int__ __bool__ block_until_ready", user.waited)
    optimizer = optax.adam(optax.cosine_decay_schedule(0.01, EPOCHS * BATCHES))
    kind = jnp.float16 if user.habits.mixed_precision else jnp.float32
    if user.habits.mixed_precision:
        optimizer = optax.apply_if_finite(optimizer, 10)

    def loss_of(weights, batch):
        return jnp.square(weights.astype(kind) @ batch.astype(kind) - 1).astype(jnp.float32)

    @functools.partial(jax.jit, donate_argnums=0)
    def step(state, batch):
        loss, gradients = jax.value_and_grad(loss_of)(state["weights"], batch)
        updates, moments = optimizer.update(gradients, state["moments"])
        return {"weights": state["weights"] + updates, "moments": moments, "loss": loss}

    def write(path):
        Path(path).write_bytes(np.asarray(state["weights"]).tobytes() + bytes(4 * BALLAST))

    state = {
        "weights": jnp.zeros(4),
        "moments": optimizer.init(jnp.zeros(4)),
        "loss": jnp.zeros(()),
    }
    batches = np.random.default_rng(0).normal(size=(BATCHES, 4)).astype("float32")
    with contextlib.ExitStack() as stack:
        stack.callback(lambda: user.note_weights([state["weights"]]))
        recorder = stack.enter_context(Recorder(LOG_DIR)) if user.recorded else None
        stack.enter_context(user.logging_from_a_thread(recorder))
        if recorder:
            recorder.watch(optimizer)
        for epoch in range(1, EPOCHS + 1):
            for batch in batches:
                user.before_step()
                state = step(state, batch)
                user.after_step()
                if recorder:
                    recorder.step(state["moments"])
                    recorder.log_metrics({"loss": state["loss"]})

            path = user.save(write, ".bin")
            user.after_save(weights=state["weights"])
            if recorder:
                recorder.log_metrics({"val_loss": user.score()}, epoch=epoch)
                recorder.log_checkpoint(path)
                if user.habits.links:
                    recorder.save_if_best(user.save_with_a_link)
