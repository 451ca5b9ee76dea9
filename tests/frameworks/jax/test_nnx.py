from pathlib import Path

import numpy as np
import optax
import orbax.checkpoint as ocp
import pytest
from flax import nnx

from tb_lr_plugin import Recorder, load, resolve_learning_rates
from tests.frameworks.jax import nnx_job as job
from tests.frameworks.jax.test_orbax import new_manager
from tests.support import run_snippets

BEFORE = Path(job.__file__).read_text() + "\nmodel, optimizer = build()\nepoch = 0\n"
CARRY_ON = """
for _ in range(3 * (5 - initial_epoch)):
    train_step(model, optimizer)
result = model.w[...]
"""
save = ocp.args.StandardSave
LAYOUTS = {
    "dict": lambda m, o: save({"model": nnx.state(m), "optimizer": nnx.state(o), "epoch": 1}),
    "items": lambda m, o: ocp.args.Composite(
        model=save(nnx.state(m)), optimizer=save(nnx.state(o))
    ),
    "pair": lambda m, o: save(nnx.state((m, o))),
    "parameters": lambda m, o: save(nnx.state(m, nnx.Param)),
}


def steps(model, optimizer, count, after_step):
    """Returns how far each update moved a weight, which is its rate."""
    moves = []
    for _ in range(count):
        before = float(model.w[0])
        job.train_step(model, optimizer)
        after_step()
        moves.append(float(model.w[0]) - before)
    return moves


@pytest.mark.parametrize("directly", [True, False])
@pytest.mark.parametrize(
    "tx",
    [
        optax.sgd(0.5),
        optax.sgd(lambda count: count + 1.0),
        optax.inject_hyperparams(optax.sgd)(lambda count: count + 1.0, momentum=0.0),
    ],
)
def test_the_rates_are_those_that_moved_the_weight(tmp_path, tx, directly):
    model, optimizer = job.build(tx)
    with Recorder(tmp_path) as recorder:
        recorder.watch(optimizer if directly else tx)
        step = recorder.step if directly else lambda: recorder.step(optimizer.opt_state)
        moves = steps(model, optimizer, 4, step)
    rates = load(tmp_path).runs["."].learning_rates["default"]
    assert (rates.steps.tolist(), rates.values.tolist()) == ([1, 2, 3, 4], moves)
    coming = resolve_learning_rates(optimizer)
    assert [coming["default"]] == steps(model, optimizer, 1, lambda: None)


def test_a_restored_optimizer_carries_on_at_its_step(tmp_path):
    model, optimizer = job.build()
    moves = []
    for _ in range(2):
        with Recorder(tmp_path) as recorder:
            recorder.watch(optimizer)
            moves += steps(model, optimizer, 3, recorder.step)
    rates = load(tmp_path).runs["."].learning_rates["default"]
    assert rates.steps.tolist() == [1, 2, 3, 4, 5, 6]
    np.testing.assert_allclose(rates.values, moves, rtol=1e-4)
    assert len(list(tmp_path.glob("lr_curve/*.lr_curve"))) == 2


def test_the_best_is_kept_and_its_snippets_run(tmp_path):
    best, weights, cases = {}, {}, {}
    for name, layout in LAYOUTS.items():
        model, optimizer = job.build()
        example, kept = layout(model, optimizer), None if name == "dict" else 1
        manager = new_manager(tmp_path / name / "checkpoints", example, max_to_keep=kept)
        with manager, Recorder(tmp_path / name / "logs") as recorder:
            recorder.watch(optimizer, manager)
            for epoch in range(1, 6):
                steps(model, optimizer, 3, recorder.step)
                weights[epoch] = float(model.w[0])
                recorder.log_metrics({"val_loss": job.evaluate(model)}, epoch=epoch)
                manager.save(epoch, args=layout(model, optimizer))
        best[name] = load(tmp_path / name / "logs").best().checkpoint
        assert (best[name].epoch, best[name].step) == (3, 9)
        cases[name] = BEFORE, best[name].snippet(), "result = model.w[...]"
        if name != "parameters":
            cases[f"resume {name}"] = BEFORE, best[name].snippet("resume"), CARRY_ON
    cases["average"] = BEFORE, best["dict"].snippet("average"), "result = model.w[...]"

    results = run_snippets(cases)
    assert results.pop("average")[0] == pytest.approx(np.mean([weights[e] for e in (2, 3, 4)]))
    assert results == {name: [weights[5 if "resume" in name else 3]] * 2 for name in results}
    assert best["pair"].snippet().startswith("# Needs: model, optimizer (built as in training)")
    with pytest.raises(LookupError, match="optimizer's state"):
        best["parameters"].snippet("resume")
