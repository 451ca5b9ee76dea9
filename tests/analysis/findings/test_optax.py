"""Mistakes with an optax optimizer, whose settings and rates are all the evidence there is."""

import jax
import jax.numpy as jnp
import optax
import pytest

from tb_lr_plugin import Recorder
from tests.analysis.findings.plain import found

EPOCHS, BATCHES = 10, 6
STEPS = EPOCHS * BATCHES


def train(folder, optimizer, sign=1):
    """The optimizer is given the validation loss times `sign`, as a plateau needs."""
    optimizer, weights = optax.with_extra_args_support(optimizer), jnp.zeros(1)
    state, update = optimizer.init(weights), jax.jit(optimizer.update)
    with Recorder(folder) as recorder:
        recorder.watch(optimizer)
        for epoch in range(1, EPOCHS + 1):
            loss = 1 + abs(epoch - 9) / 10
            for _ in range(BATCHES):
                _, state = update(jnp.ones(1), state, weights, value=sign * loss)
                recorder.step(state)
            recorder.log_metrics({"val_loss": loss}, epoch=epoch)


def decay(rate, steps=STEPS):
    return optax.cosine_decay_schedule(rate, steps, alpha=0.1)


def plateau():
    cuts = optax.contrib.reduce_on_plateau(patience=3, accumulation_size=BATCHES)
    return optax.chain(optax.sgd(0.1), cuts)


@pytest.mark.parametrize(
    ("optimizer", "sign", "codes"),
    [
        (
            optax.chain(optax.sgd(1e-3), optax.scale_by_schedule(decay(1e-3))),
            1,
            ["rate-scaled-twice"],
        ),
        (optax.chain(optax.sgd(1e-3), optax.scale_by_schedule(decay(1.0))), 1, []),
        (optax.MultiSteps(optax.sgd(decay(0.1)), 2), 1, ["decay-cut-short"]),
        (optax.MultiSteps(optax.sgd(decay(0.1, STEPS // 2)), 2), 1, []),
        (optax.sgd(decay(0.1, EPOCHS)), 1, ["schedule-too-fast"]),
        (plateau(), -1, ["plateau-cuts-early"]),
        (plateau(), 1, []),
    ],
)
def test_each_mistake_and_its_correction(tmp_path, optimizer, sign, codes):
    train(tmp_path, optimizer, sign)
    assert list(found(tmp_path)) == codes
