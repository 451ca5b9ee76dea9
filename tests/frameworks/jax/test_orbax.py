import os
import threading
from pathlib import Path

import numpy as np
import orbax.checkpoint as ocp
import pytest

from tb_lr_plugin import Recorder, load
from tests.frameworks.jax import job
from tests.support import run_snippets

EPOCHS = range(1, 6)
BEFORE = Path(job.__file__).read_text() + "\nstate = new_state()\n"


@pytest.fixture(scope="module")
def truth():
    """The state after each epoch of a run that we had no part in."""
    states = {}
    job.train(job.new_state(), EPOCHS, after_epoch=lambda state, e: states.update({e: state}))
    assert min(states, key=lambda epoch: job.evaluate(states[epoch])) == 3
    return states


def standard(state):
    return ocp.args.StandardSave(state)


def new_manager(folder, example, **options):
    """Orbax at its floor must be told the items of a `Composite` in advance."""
    items = list(example.keys()) if isinstance(example, ocp.args.Composite) else None
    options = ocp.CheckpointManagerOptions(**options)
    return ocp.CheckpointManager(folder, options=options, item_names=items)


def record(folder, epochs=EPOCHS, state=None, args=standard, save_first=False, **options):
    manager = new_manager(folder / "checkpoints", args(job.new_state()), **options)
    with manager, Recorder(folder / "logs") as recorder:
        recorder.watch(job.optimizer, manager)

        def after_epoch(state, epoch):
            metrics = {"val_loss": job.evaluate(state)}
            if not save_first:
                recorder.log_metrics(metrics, epoch=epoch)
            manager.save(epoch, args=args(state), metrics=metrics)
            if save_first:
                recorder.log_metrics(metrics, epoch=epoch)

        job.train(
            state or job.new_state(), epochs, lambda s: recorder.step(s["opt_state"]), after_epoch
        )
    assert "save" not in vars(manager)
    return load(folder / "logs").runs["."]


def restored(path):
    return ocp.StandardCheckpointer().restore(Path(path) / "default", job.new_state())


@pytest.mark.parametrize(
    ("background", "save_first"), [(True, False), (True, True), (False, False)]
)
def test_the_best_outlives_rotation(tmp_path, truth, background, save_first):
    run = record(
        tmp_path, save_first=save_first, max_to_keep=1, enable_async_checkpointing=background
    )
    assert os.listdir(tmp_path / "checkpoints") == ["5"]
    assert [(c.epoch, c.step, c.status) for c in run.checkpoints] == [
        (epoch, 3 * epoch, "present" if epoch in (3, 5) else "missing") for epoch in EPOCHS
    ]
    best = restored(run.best().checkpoint.path)
    assert np.array_equal(best["params"]["w"], truth[3]["params"]["w"])
    with pytest.raises(LookupError, match=r"by the manager \(max_to_keep=1\).*nearest"):
        run.checkpoints[3].snippet()


def test_only_real_saves_are_recorded_and_the_best_is_a_hard_link(tmp_path):
    run = record(tmp_path, save_interval_steps=3, step_prefix="epoch")
    saved = sorted((tmp_path / "checkpoints").iterdir())
    assert [c.path for c in run.checkpoints] == [str(path) for path in saved]
    assert len(saved) < len(EPOCHS)
    [kept] = (tmp_path / "logs").glob("lr_curve/best/*/epoch_3/default/_METADATA")
    assert kept.samefile(tmp_path / "checkpoints/epoch_3/default/_METADATA")


def test_rotation_after_a_resume_explains_an_earlier_attempts_checkpoint(tmp_path, truth):
    record(tmp_path, range(1, 5), max_to_keep=1)
    run = record(tmp_path, [5], truth[4], max_to_keep=1)
    assert (run.best().epoch, run.best().checkpoint.status) == (3, "present")
    with pytest.raises(LookupError, match=r"epoch 4.*by the manager"):
        run.checkpoints[3].snippet()


def test_a_manager_that_keeps_the_best_itself(tmp_path):
    run = record(tmp_path, max_to_keep=1, best_fn=lambda m: m["val_loss"], best_mode="min")
    assert run.best().checkpoint.path == str(tmp_path / "checkpoints/3")
    assert [c.epoch for c in run.checkpoints if c.status == "present"] == [3]


def test_a_save_runs_in_the_background_and_its_failure_reaches_the_user(tmp_path):
    go = threading.Event()

    def fail():
        assert go.wait(60)
        raise RuntimeError("the commit failed")

    options = ocp.CheckpointManagerOptions(
        save_interval_steps=10, async_options=ocp.AsyncOptions(post_finalization_callback=fail)
    )
    manager = ocp.CheckpointManager(tmp_path / "checkpoints", options=options)
    with pytest.warns(UserWarning, match="no checkpoint at"), Recorder(tmp_path) as recorder:
        recorder.watch(manager)
        saved = [manager.save(step, args=standard(job.new_state())) for step in range(3)]
        assert saved == [True, False, False]
        assert manager.is_saving_in_progress()
        go.set()
    with pytest.raises(RuntimeError, match="the commit failed"):
        manager.wait_until_finished()


def test_a_relative_folder_is_recorded_as_an_absolute_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with ocp.CheckpointManager("relative") as manager, Recorder("logs") as recorder:
        recorder.watch(manager)
        # Orbax itself refuses to write arrays to a relative path.
        manager.save(1, args=ocp.args.JsonSave({"epoch": 1}))
        manager.save(2, args=ocp.args.JsonSave({"epoch": 2}))
        manager.delete(1)
    monkeypatch.chdir(tmp_path.parent)
    first, second = load(tmp_path / "logs").runs["."].checkpoints
    assert (second.path, second.status) == (str(tmp_path / "relative/2"), "present")
    with pytest.raises(LookupError, match=r"manager\.delete"):
        first.snippet()


@pytest.mark.parametrize("evaluates_first", [False, True])
def test_a_resumed_run_has_the_steps_and_rates_of_an_uninterrupted_one(tmp_path, evaluates_first):
    weights = [0.0]
    job.train(job.new_state(), EPOCHS, lambda state: weights.append(state["params"]["w"][0]))
    state = restored(record(tmp_path, range(1, 5), max_to_keep=1).best().checkpoint.path)
    with Recorder(tmp_path / "logs") as recorder:
        recorder.watch(job.optimizer)
        if evaluates_first:
            recorder.log_metrics({"val_loss": job.evaluate(state)})
        job.train(state, range(4, 6), lambda state: recorder.step(state["opt_state"]))
    rates = load(tmp_path / "logs").runs["."].learning_rates["default"]
    assert rates.steps.tolist() == list(range(1, 16))
    # With a constant gradient, Adam moves by its rate.
    np.testing.assert_allclose(rates.values, np.diff(weights), rtol=1e-4)


def test_the_snippets_run_in_a_new_process(tmp_path, truth):
    def composite(state):
        trees = {
            "params": standard(state["params"]),
            "json": ocp.args.PyTreeSave(state["opt_state"]),
        }
        return ocp.args.Composite(**trees, notes=ocp.args.JsonSave({"loss": job.evaluate(state)}))

    best = record(tmp_path / "rotated", max_to_keep=1).best().checkpoint
    items = record(tmp_path / "items", range(1, 5), args=composite).best().checkpoint
    whole = record(tmp_path / "all", range(1, 5)).best().checkpoint
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(tmp_path / "by hand", truth[3])
    with Recorder(tmp_path / "hand") as recorder:
        recorder.log_checkpoint(tmp_path / "by hand")
        recorder.log_checkpoint(items.path)
    by_hand, items_by_hand = load(tmp_path / "hand").runs["."].checkpoints

    apart = BEFORE + "params, json_ = state['params'], state['opt_state']\n"
    weights = "result = state['params']['w']"
    results = run_snippets(
        {
            "restore": (BEFORE, best.snippet(), "result = evaluate(state)"),
            "resume": (
                BEFORE,
                best.snippet("resume"),
                f"state = train(state, range(initial_epoch + 1, 6)); {weights}",
            ),
            "average": (BEFORE, whole.snippet("average"), weights),
            "items": (apart, items.snippet(), "result = [notes['loss'], json_[0].count]"),
            "items by hand": (apart, items_by_hand.snippet(), "result = params['w']"),
            "by hand": (BEFORE, by_hand.snippet(), weights),
        }
    )
    expected = {epoch: state["params"]["w"].tolist() for epoch, state in truth.items()}
    assert results["restore"] == job.evaluate(truth[3]) == best.metrics["val_loss"]
    assert results["resume"] == expected[5]
    assert results["average"] == pytest.approx(np.mean([expected[e] for e in (2, 3, 4)], axis=0))
    assert results["items"] == [job.evaluate(truth[3]), 9]
    assert results["by hand"] == results["items by hand"] == expected[3]
    assert best.snippet().startswith("# Needs: state (a dict of opt_state, params,")


def test_a_resume_is_refused_where_the_optimizers_state_was_not_saved(tmp_path):
    run = record(tmp_path, [1], args=lambda state: standard(state["params"]))
    whole = record(tmp_path / "whole", [1], args=lambda state: standard([*state.values()]))
    with Recorder(tmp_path / "hand") as recorder:
        recorder.log_checkpoint(run.checkpoints[0].path)
        recorder.step(lr=1.0)
        recorder.log_checkpoint(whole.checkpoints[0].path)
    bare, full = load(tmp_path / "hand").runs["."].checkpoints
    for checkpoint in (run.checkpoints[0], bare):
        with pytest.raises(LookupError, match="lacks the optimizer's state"):
            checkpoint.snippet("resume")
    for checkpoint in (whole.checkpoints[0], full):
        assert "carries on from the optimizer's state.\n" in checkpoint.snippet("resume")
