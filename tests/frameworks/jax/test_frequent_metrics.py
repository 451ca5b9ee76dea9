"""A loss at every step does not make the loop wait for the device, and still gets its own step."""

from functools import partial

import jax
import jax.numpy as jnp
import optax

from tb_lr_plugin import Recorder, resolve_learning_rates
from tb_lr_plugin._frameworks.jax.rates import OptaxRateReader
from tests.logs import only_run


def test_a_loss_waits_for_its_step_and_the_loop_does_not(tmp_path, monkeypatch):
    reads, read = [], OptaxRateReader.read
    monkeypatch.setattr(OptaxRateReader, "read", lambda *given: reads.append(1) or read(*given))
    monkeypatch.setattr("tb_lr_plugin._frameworks.jax.watcher._READ_SECONDS", 3600)
    optimizer, params = optax.MultiSteps(optax.sgd(0.5), 2), jnp.zeros(1)
    state = optimizer.init(params)
    with Recorder(tmp_path, monitor=None) as recorder:
        recorder.watch(optimizer)
        for call in range(1, 21):
            _, state = optimizer.update(jnp.ones(1), state)
            recorder.step(state)
            recorder.log_metrics({"loss": jnp.asarray(call / 4)})
        assert len(reads) == 1
    losses = only_run(tmp_path).metrics["loss"]
    assert losses.steps.tolist() == [call // 2 for call in range(1, 21)]
    assert losses.values.tolist() == [call / 4 for call in range(1, 21)]


def test_a_donated_loss_is_recorded_under_a_transfer_guard(tmp_path):
    optimizer = optax.sgd(lambda count: count + 1.0)

    @partial(jax.jit, donate_argnums=0)
    def train_step(state):
        change, opt = optimizer.update(jnp.ones(()), state["opt"])
        return {"opt": opt, "loss": state["loss"] + change}

    state = {"opt": optimizer.init(jnp.ones(())), "loss": jnp.zeros(())}
    # Unlike its context manager, the setting holds for our own thread too.
    jax.config.update("jax_transfer_guard", "disallow")
    try:
        with Recorder(tmp_path) as recorder:
            recorder.watch(optimizer)
            for _ in range(4):
                state = train_step(state)
                recorder.step(state["opt"])
                recorder.log_metrics({"loss": state["loss"]})
            recorder.log_metrics({"val_loss": state["loss"]})
        assert resolve_learning_rates(optimizer, state["opt"]) == {"default": 5}
    finally:
        jax.config.update("jax_transfer_guard", None)
    run = only_run(tmp_path)
    assert run.learning_rates["default"].values.tolist() == [1, 2, 3, 4]
    assert run.metrics["loss"].values.tolist() == [-1, -3, -6, -10]
    assert run.best().value == -10
