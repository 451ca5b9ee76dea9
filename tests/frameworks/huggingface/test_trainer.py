"""What the Hugging Face callback records."""

import os

import numpy as np
import pytest
import safetensors.torch
import transformers

from tb_lr_plugin import load
from tb_lr_plugin._format.records import Setup
from tb_lr_plugin.huggingface import LRCurveCallback
from tests.frameworks.huggingface import hf
from tests.frameworks.torch import loop
from tests.frameworks.torch.oracle import assert_rates, run_of
from tests.logs import data_of


def train(folder, others=(), resume=None, ours=None, **options):
    trainer = hf.oracle(folder / "out", [ours or LRCurveCallback(folder), *others], **options)
    trainer.train(resume_from_checkpoint=resume)
    return trainer


def saved_head(checkpoint):
    return safetensors.torch.load_file(f"{checkpoint.path}/model.safetensors")["head"].tolist()


@pytest.mark.parametrize("accumulation", [1, 2])
@pytest.mark.parametrize("schedule", ["linear", "cosine"])
def test_every_group_and_its_plan_are_what_was_applied(tmp_path, schedule, accumulation):
    trainer = train(tmp_path, lr_scheduler_type=schedule, gradient_accumulation_steps=accumulation)

    (segment,), truth = data_of(tmp_path).segments, np.array(trainer.witness.falls)
    for column, name in enumerate(["head", "group_1"]):
        assert_rates(run_of(tmp_path).learning_rates[name], truth[:, column])
        assert_rates(segment.plan[name].series(), truth[:, column])
    assert segment.setup == Setup(1, "cpu", 4 // accumulation, len(truth))
    assert segment.outcome == "finished"
    expected = {"num_warmup_steps": 3, "num_training_steps": len(truth)}
    assert segment.groups["head"].settings.items() >= expected.items()


@pytest.mark.parametrize("folder_is_fixed", [False, True])
def test_with_the_trainers_own_tensorboard_log_a_training_is_one_run(tmp_path, folder_is_fixed):
    ours = LRCurveCallback(tmp_path / "runs" / "mine" if folder_is_fixed else None)
    model = hf.Oracle(best=6 + 1 / 3)
    hf.oracle(tmp_path, [ours], model, report_to="tensorboard").train()
    assert len(os.listdir(tmp_path / "runs")) == 1 + folder_is_fixed
    assert list(load(tmp_path / "runs").runs) == [os.path.basename(ours.log_dir)]


def test_a_plateau_is_recorded_and_has_no_plan(tmp_path):
    plateau = {"lr_scheduler_type": "reduce_lr_on_plateau", "metric_for_best_model": "loss"}
    trainer = train(tmp_path, **plateau, lr_scheduler_kwargs={"patience": 0})

    truth = np.array(trainer.witness.falls)[:, 0]
    assert truth[-1] < truth[0]
    assert_rates(run_of(tmp_path).learning_rates["head"], truth)
    assert data_of(tmp_path).segments[0].plan == {}


def test_metrics_sit_at_their_steps_and_timings_are_left_out(tmp_path):
    trainer = train(tmp_path, logging_steps=5)
    trainer.evaluate()

    metrics = run_of(tmp_path).metrics
    assert set(metrics) == {"loss", "batch_loss", "grad_norm", "eval_loss"}
    assert metrics["loss"].steps.tolist() == [5, 10]
    assert metrics["eval_loss"].steps.tolist() == [4, 8, 12]
    assert metrics["eval_loss"].values.tolist() == [2, 2, 6]


@pytest.mark.parametrize(
    ("best", "epoch", "options"),
    [
        (8, 2, {}),
        (12, 3, {}),
        (0, None, {"eval_on_start": True}),
        (6, None, {"eval_strategy": "steps", "eval_steps": 3}),
    ],
)
def test_the_best_is_kept_where_the_trainer_saves_nothing(tmp_path, best, epoch, options):
    trainer = train(tmp_path, model=hf.Oracle(best), **options)

    found = run_of(tmp_path).best()
    assert (found.metric, found.step, found.epoch) == ("eval_loss", best, epoch)
    assert saved_head(found.checkpoint) == (trainer.witness.weights[best][0] if best else [0])
    assert os.listdir(tmp_path / "out") == []


def test_one_of_several_evaluation_sets_can_be_monitored(tmp_path):
    sets = {name: [{"labels": 0}] * 2 for name in ("a", "b")}
    ours = LRCurveCallback(tmp_path, monitor="eval_b_loss")
    train(tmp_path, ours=ours, model=hf.Oracle(8), validation=sets)
    assert run_of(tmp_path).best().checkpoint.metrics == {"eval_a_loss": 0, "eval_b_loss": 0}


def test_the_best_outlives_save_total_limit(tmp_path):
    trainer = train(tmp_path, model=hf.Oracle(4), save_strategy="epoch", save_total_limit=1)

    saves = run_of(tmp_path).checkpoints
    assert os.listdir(tmp_path / "out") == ["checkpoint-12"]
    assert [(s.step, s.status) for s in saves] == [(4, "present"), (8, "missing"), (12, "present")]
    assert saved_head(saves[0]) == trainer.witness.weights[4][0]
    with pytest.raises(LookupError, match=r"by the Trainer \(save_total_limit=1\)"):
        saves[1].snippet()


def test_a_best_between_the_trainers_saves_changes_nothing_of_its_own(tmp_path):
    options = {
        **{"eval_strategy": "steps", "eval_steps": 2, "save_strategy": "steps", "save_steps": 4},
        **{"save_total_limit": 2, "load_best_model_at_end": True},
    }
    alone = hf.oracle(tmp_path / "alone", **options)
    alone.train()
    with pytest.warns(UserWarning, match="argument-ignored"):
        watched = train(tmp_path, **options)

    assert sorted(os.listdir(tmp_path / "out")) == sorted(os.listdir(tmp_path / "alone"))
    assert loop.weights(watched.model) == loop.weights(alone.model)
    assert saved_head(run_of(tmp_path).best().checkpoint) == alone.witness.weights[6][0]
    files = [path for path in tmp_path.rglob("*") if path.suffix in (".json", ".bin", ".pt")]
    assert files
    assert not any(b"LRCurve" in file.read_bytes() for file in files)


def test_a_save_between_evaluations_has_no_score(tmp_path):
    train(tmp_path, save_strategy="steps", save_steps=5)
    saves = {saved.step: saved.metrics for saved in run_of(tmp_path).checkpoints}
    assert saves == {4: {"eval_loss": 2}, 5: {}, 10: {}, 12: {"eval_loss": 6}}


def test_a_last_best_is_saved_before_the_trainer_loads_its_own(tmp_path):
    class StopAt6(transformers.TrainerCallback):
        def on_evaluate(self, args, state, control, **_):
            control.should_training_stop = state.global_step == 6

    steps = {"eval_strategy": "steps", "eval_steps": 2, "save_strategy": "steps", "save_steps": 4}
    worst = {"metric_for_best_model": "loss", "greater_is_better": True}
    options = {**steps, **worst, "load_best_model_at_end": True, "eval_delay": 4}
    trainer = train(tmp_path, [StopAt6()], **options)

    assert loop.weights(trainer.model) == trainer.witness.weights[4]
    assert saved_head(run_of(tmp_path).best().checkpoint) == trainer.witness.weights[6][0]
    assert data_of(tmp_path).segments[0].outcome == "early-stop"


def test_one_rank_never_saves_a_sharded_model(tmp_path, monkeypatch):
    trainer = hf.oracle(tmp_path / "out", [LRCurveCallback(tmp_path)])
    # Sharding needs a GPU, so the launcher's flag is set only once the Trainer is built.
    monkeypatch.setenv("ACCELERATE_USE_FSDP", "true")
    with pytest.warns(UserWarning, match="the model is sharded"):
        trainer.train()

    assert (data_of(tmp_path).steps, run_of(tmp_path).checkpoints) == (12, [])


def test_save_only_model_offers_no_resume(tmp_path):
    train(tmp_path, save_only_model=True)
    with pytest.raises(LookupError, match="lacks the optimizer's state"):
        run_of(tmp_path).best().checkpoint.snippet("resume")


def test_an_interrupted_run_is_resumed_as_a_new_attempt(tmp_path):
    class Interrupt(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            if state.global_step == 10:
                raise KeyboardInterrupt

    ours = LRCurveCallback(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path, [Interrupt()], ours=ours, model=hf.Oracle(8))
    trainer = train(tmp_path, ours=ours, resume=run_of(tmp_path).best().checkpoint.path)

    segments, truth = data_of(tmp_path).segments, np.array(trainer.witness.falls)[:, 0]
    spans = [(part.start, part.end, part.outcome) for part in segments]
    assert spans == [(0, 8, None), (8, 10, "interrupted"), (8, 12, "finished")]
    assert_rates(segments[-1].rates["head"].series(), truth, steps=range(9, 13))
    assert_rates(segments[-1].plan["head"].series(), truth, steps=range(9, 13))


def test_a_best_that_cannot_be_written_warns_once_and_stops_nothing(tmp_path):
    (tmp_path / "lr_curve").mkdir()
    (tmp_path / "lr_curve" / "best").write_text("A file is in the way.")
    with pytest.warns(UserWarning, match="could not save the best") as caught:
        train(tmp_path, model=hf.Oracle(12))

    assert sum("tb_lr_plugin" in str(warning.message) for warning in caught) == 1
    assert data_of(tmp_path).steps == 12


@pytest.mark.parametrize("saving", ["no", "steps"])
def test_weights_that_change_after_evaluation_do_not_get_its_score(tmp_path, saving):
    class Halves(transformers.TrainerCallback):
        def on_evaluate(self, *_, model, **__):
            model.head.data /= 2

    saves = {"save_strategy": saving, "save_steps": 4}
    with pytest.warns(UserWarning, match="changed"):
        train(tmp_path, [Halves()], eval_strategy="steps", eval_steps=4, **saves)
    assert run_of(tmp_path).best(restorable=True) is None
