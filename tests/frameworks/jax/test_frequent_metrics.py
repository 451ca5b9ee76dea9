"""A loss at every step does not make the loop wait for the device, and still gets its own step."""

import jax.numpy as jnp
import optax

from tb_lr_plugin import Recorder
from tb_lr_plugin._frameworks.jax.rates import RateReader
from tests.logs import only_run


def test_a_loss_waits_for_its_step_and_the_loop_does_not(tmp_path, monkeypatch):
    reads, read = [], RateReader.read
    monkeypatch.setattr(RateReader, "read", lambda *given: reads.append(1) or read(*given))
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
