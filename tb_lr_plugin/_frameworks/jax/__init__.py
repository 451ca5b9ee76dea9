"""Plain JAX: optax optimizers and Orbax checkpoints."""
