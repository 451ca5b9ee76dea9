"""The warnings and findings under Lightning and Hugging Face."""

import pytest
import torch
from torch.optim import lr_scheduler as lr

from tb_lr_plugin import huggingface, lightning
from tests.analysis.findings.plain import problems
from tests.frameworks.huggingface import hf
from tests.frameworks.lightning import lit
from tests.frameworks.stateful import generator
from tests.logs import only_run


def fit(folder, length, interval, **options):
    class Module(lit.Oracle):
        def configure_optimizers(self):
            optimizer = torch.optim.SGD([self.w], lr=0.1)
            scheduler = lr.CosineAnnealingLR(optimizer, length)
            return [optimizer], [{"scheduler": scheduler, "interval": interval}]

    trainer = lit.trainer(
        folder, max_epochs=3, callbacks=[lightning.LRCurveCallback(folder)], **options
    )
    trainer.fit(Module(), lit.batches(10), lit.batches(1))


def said(caught):
    return [warning for warning in caught if "tb_lr_plugin" in str(warning.message)]


@pytest.mark.parametrize(
    ("length", "interval", "code"), [(30, "epoch", "decay-unfinished"), (3, "step", "rate-zero")]
)
def test_lightning_with_the_wrong_interval(tmp_path, length, interval, code):
    with pytest.warns(UserWarning, match=f"{code} in the plan") as caught:
        fit(tmp_path, length, interval)
    assert len(said(caught)) == 1
    assert [finding.code for finding in problems(tmp_path)] == [code]


@pytest.mark.parametrize(("length", "interval"), [(30, "step"), (3, "epoch")])
def test_lightning_with_the_right_interval(tmp_path, length, interval):
    fit(tmp_path, length, interval)
    assert not problems(tmp_path)


def test_lightning_with_a_decay_in_batches_under_accumulation(tmp_path):
    with pytest.warns(UserWarning, match="decay-cut-short"):
        fit(tmp_path, 30, "step", accumulate_grad_batches=2)
    (finding,) = problems(tmp_path)
    assert "counts batches, and an update has 2" in finding.message


def test_hugging_face_with_a_scheduler_of_another_optimizer(tmp_path):
    trainer = hf.oracle(tmp_path, [huggingface.LRCurveCallback(tmp_path)])
    trainer.lr_scheduler = lr.ExponentialLR(torch.optim.SGD(trainer.model.parameters(), 1.0), 0.9)
    with pytest.warns(UserWarning, match="scheduler-detached"):
        trainer.train()
    assert [finding.code for finding in problems(tmp_path)] == ["scheduler-detached"]


def test_hugging_face_with_too_long_a_warmup_in_two_groups(tmp_path):
    with pytest.warns(UserWarning, match="num_warmup_steps=500") as caught:
        hf.oracle(tmp_path, [huggingface.LRCurveCallback(tmp_path)], warmup_steps=500).train()
    assert len(said(caught)) == 1
    assert [finding.code for finding in problems(tmp_path)] == ["warmup-unfinished"]


@pytest.mark.parametrize("kind", ["linear", "cosine", "constant_with_warmup", "inverse_sqrt"])
def test_the_schedules_of_hugging_face(tmp_path, kind):
    hf.oracle(tmp_path, [huggingface.LRCurveCallback(tmp_path)], lr_scheduler_type=kind).train()
    assert not problems(tmp_path)


def test_lightning_trains_a_schedule_with_hidden_state_as_without_us(tmp_path):
    class Module(lit.Oracle):
        def configure_optimizers(self):
            optimizer = torch.optim.SGD([self.w], lr=1.0)
            scheduler = lr.LambdaLR(optimizer, generator())
            return [optimizer], [{"scheduler": scheduler, "interval": "step"}]

    def trained(*callbacks):
        module = Module()
        trainer = lit.trainer(tmp_path, max_epochs=3, callbacks=list(callbacks))
        trainer.fit(module, lit.batches(4), lit.batches(1))
        return module.w.item()

    assert trained(lightning.LRCurveCallback(tmp_path)) == trained()
    assert "preview" in only_run(tmp_path)._data.notes[-1]


def test_hugging_face_trains_a_schedule_with_hidden_state_as_without_us(tmp_path):
    def trained(*callbacks):
        trainer = hf.oracle(tmp_path, list(callbacks))
        trainer.lr_scheduler = lr.LambdaLR(trainer.optimizer, generator())
        trainer.train()
        return trainer.model.head.item(), trainer.lr_scheduler.lr_lambdas[0](0)

    assert trained(huggingface.LRCurveCallback(tmp_path)) == trained()
    assert "preview" in only_run(tmp_path)._data.notes[-1]


def test_hugging_face_ignores_a_warmup_under_a_constant_schedule(tmp_path):
    callback = huggingface.LRCurveCallback(tmp_path)
    hf.oracle(tmp_path, [callback], lr_scheduler_type="constant", learning_rate=0.3).train()
    (finding,) = problems(tmp_path)
    assert finding.code == "argument-ignored"
    assert "A warm-up of 3 steps" in finding.message
    assert "learning_rate is 0.3, but the optimizer's base rate is 1." in finding.message


@pytest.mark.parametrize("save_steps", [2, 4])
def test_hugging_face_loads_the_best_only_if_it_saved_it(tmp_path, save_steps, recwarn):
    steps = {"eval_strategy": "steps", "eval_steps": 2, "save_strategy": "steps"}
    options = {**steps, "save_steps": save_steps, "load_best_model_at_end": True}
    trainer = hf.oracle(tmp_path, [huggingface.LRCurveCallback(tmp_path)], **options)
    trainer.train()
    final = int(trainer.model.batches)
    assert (final == 6) == (save_steps == 2)
    words = f"weights of its step {final}, and its best evaluation was at step 6"
    told = [*map(str, problems(tmp_path)), *(str(warning.message) for warning in said(recwarn))]
    assert [words in text for text in told] == ([] if final == 6 else [True, True])
    recwarn.clear()


def test_hugging_face_resumes_only_by_the_argument_of_train(tmp_path):
    def trained(checkpoint, *resume):
        options = {"resume_from_checkpoint": str(tmp_path / checkpoint), "save_strategy": "epoch"}
        callback = huggingface.LRCurveCallback(tmp_path)
        hf.oracle(tmp_path, [callback], **options).train(*resume)
        return [finding.code for finding in problems(tmp_path)]

    assert trained("checkpoint-4") == []  # It does not exist yet.
    assert trained("checkpoint-4", str(tmp_path / "checkpoint-4")) == []
    with pytest.warns(UserWarning, match="the training began at step 0"):
        assert trained("checkpoint-4") == ["argument-ignored"]
