"""Each private name that we use of optax and Orbax is there, and means what we take it for."""

import jax.numpy as jnp
import optax
import orbax.checkpoint as ocp
import pytest

from tb_lr_plugin import Recorder
from tb_lr_plugin._frameworks import hidden_state
from tb_lr_plugin._frameworks.jax import private
from tests.logs import only_run

INNER = optax.scale(1.0)
MADE = {
    "chain": optax.chain(INNER),
    "named_chain": optax.named_chain(("inner", INNER)),
    "partition": optax.partition({"all": INNER}, "all"),
    "masked": optax.masked(INNER, True),
    "apply_if_finite": optax.apply_if_finite(INNER, 1),
    "scale": INNER,
    "scale_by_schedule": optax.scale_by_schedule(abs),
    "with_extra_args_support": optax.with_extra_args_support(INNER),
    "scale_by_optimistic_gradient": optax.scale_by_optimistic_gradient(),
    "set_to_zero": optax.set_to_zero(),
    "reduce_on_plateau": optax.contrib.reduce_on_plateau(),
    "normalize_by_update_norm": optax.normalize_by_update_norm(),
    "inject_hyperparams": optax.inject_hyperparams(optax.sgd)(1.0),
    "scale_by_adam": optax.scale_by_adam(),
    "scale_by_lion": optax.scale_by_lion(),
    "add_decayed_weights": optax.add_decayed_weights(),
    "trace": optax.trace(0.9),
    "clip_by_global_norm": optax.clip_by_global_norm(1.0),
}
WANTED = {
    **{maker: set(names.values()) for maker, (_, names) in private.CLOSURES.items()},
    **{maker: set(names) for maker, names in private.SETTINGS.items()},
}
del WANTED["multi_transform"]  # The name of `partition` before optax 0.2.5.


@pytest.mark.parametrize("maker", WANTED)
def test_a_transformation_has_its_parts_in_its_closure(maker):
    update = MADE[maker].update
    assert update.__qualname__.partition(".")[0] == maker
    assert WANTED[maker] <= hidden_state.closure(update).keys()


def test_an_orbax_manager_tells_its_folders_and_its_rotation(tmp_path):
    options = ocp.CheckpointManagerOptions(max_to_keep=2, step_prefix="at")
    with ocp.CheckpointManager(tmp_path, options=options) as manager:
        assert private.max_to_keep(manager) == 2
        assert private.step_folder(manager, 7) == str(tmp_path / "at_7")
        assert getattr(manager, private.CHOOSE_ROTATION)() == []


ADAMW = {"optimizer": "adamw", "beta1": 0.9, "beta2": 0.95, "epsilon": 1e-8, "weight_decay": 0.02}


@pytest.mark.parametrize(
    ("optimizer", "expected"),
    [
        (optax.adamw(0.1, b2=0.95, weight_decay=0.02, mask=lambda _: True), ADAMW),
        (optax.inject_hyperparams(optax.adamw)(0.1, b2=0.95, weight_decay=0.02), ADAMW),
        (
            optax.chain(optax.clip_by_global_norm(2.0), optax.sgd(0.1, momentum=0.8)),
            {"optimizer": "sgd", "momentum": 0.8, "max_grad_norm": 2.0},
        ),
    ],
)
def test_the_settings_of_a_watched_optimizer_are_recorded(tmp_path, optimizer, expected):
    with Recorder(tmp_path) as recorder:
        recorder.watch(optimizer)
        recorder.step(optimizer.init(jnp.ones(2)))
        recorder.log_metrics({"val_loss": 1.0})
    assert only_run(tmp_path).hparams == expected


def test_a_single_process_has_index_0_and_no_store():
    from jax._src import distributed, xla_bridge

    jnp.ones(1)
    assert xla_bridge._default_backend.process_index() == 0
    assert distributed.global_state.process_id == 0
    assert (private.process_index(), private.coordination_client()) == (0, None)
