"""A plain JAX loop with two parameter groups, whose Orbax manager keeps only the latest epoch."""

import argparse
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import orbax.checkpoint as ocp

from tb_lr_plugin import Recorder, load

EPOCHS, BATCHES, BATCH_SIZE, FEATURES, HIDDEN = 12, 8, 16, 20, 64


def make_data(random, count):
    """Few and noisy examples, so that the network overfits before its last epoch."""
    x = random.normal(size=(count, FEATURES)).astype(np.float32)
    return x, (x[:, 0] + x[:, 1] + random.normal(size=count) > 0).astype(np.float32)


@jax.jit
def loss(params, x, y):
    logits = jax.nn.relu(x @ params["body"]) @ params["head"]
    return optax.sigmoid_binary_cross_entropy(logits, y).mean()


def main(log_dir):
    random = np.random.default_rng(0)
    (x, y), validation = make_data(random, BATCHES * BATCH_SIZE), make_data(random, 1000)
    params = {
        "body": jnp.asarray(random.normal(size=(FEATURES, HIDDEN)) / FEATURES**0.5),
        "head": jnp.zeros(HIDDEN),
    }
    steps = EPOCHS * BATCHES
    optimizer = optax.multi_transform(
        {
            "body": optax.adamw(optax.warmup_cosine_decay_schedule(0, 0.02, BATCHES, steps)),
            "head": optax.adam(optax.exponential_decay(0.03, steps, 0.1)),
        },
        {"body": "body", "head": "head"},
    )
    opt_state = optimizer.init(params)

    @jax.jit
    def train_step(params, opt_state, x, y):
        updates, opt_state = optimizer.update(jax.grad(loss)(params, x, y), opt_state, params)
        return optax.apply_updates(params, updates), opt_state

    # Orbax needs an absolute path, and saves nothing in a folder that holds later steps.
    log_dir.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="checkpoints-", dir=log_dir)).resolve()
    manager = ocp.CheckpointManager(folder, options=ocp.CheckpointManagerOptions(max_to_keep=1))
    with manager, Recorder(log_dir) as recorder:
        recorder.watch(optimizer, manager)
        for epoch in range(1, EPOCHS + 1):
            for rows in random.permutation(len(x)).reshape(BATCHES, BATCH_SIZE):
                params, opt_state = train_step(params, opt_state, x[rows], y[rows])
                recorder.step(opt_state)
            metrics = {"loss": loss(params, x, y), "val_loss": loss(params, *validation)}
            recorder.log_metrics(metrics, epoch=epoch)
            state = {"params": params, "opt_state": opt_state}
            manager.save(epoch, args=ocp.args.StandardSave(state))
            print(f"epoch {epoch:2}  val_loss {metrics['val_loss']:.4f}")

    print(f"\n{load(log_dir).best().checkpoint.snippet()}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--log-dir", type=Path, default=Path("runs/jax_loop"))
    main(parser.parse_args().log_dir)
