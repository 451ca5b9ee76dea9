import pytest
import torch
import transformers

from tb_lr_plugin import find_learning_rate
from tb_lr_plugin.huggingface import LRCurveCallback
from tests.frameworks.huggingface import hf
from tests.frameworks.torch.test_rate_finder import SHORT, Line, assert_falls_by, assert_same


def language_model(folder, **options):
    transformers.set_seed(0)
    config = transformers.GPT2Config(vocab_size=16, n_positions=8, n_embd=8, n_layer=1, n_head=1)
    rows = [(torch.arange(8) + first) % 16 for first in range(16)]
    data = [{"input_ids": row, "labels": row} for row in rows]
    model = transformers.GPT2LMHeadModel(config)
    options = {"num_train_epochs": 1, "warmup_steps": 2, "learning_rate": 0.01, **options}
    return hf.trainer_for(folder, model, data, data, gradient_accumulation_steps=2, **options)


@pytest.mark.parametrize("failure", [None, KeyboardInterrupt])
def test_training_afterwards_is_identical(tmp_path, failure):
    def trained(trainer):
        trainer.train()
        return trainer.model.state_dict(), trainer.witness.rates

    trainer, calls = language_model(tmp_path), []

    def fail(*_):
        calls.append(None)
        if len(calls) == 9:
            raise failure

    if failure:
        with trainer.model.register_forward_hook(fail), pytest.raises(failure):
            find_learning_rate(trainer, start=0.01)
    else:
        assert find_learning_rate(trainer, steps=50).suggestion
    assert trainer.optimizer is trainer.lr_scheduler is None
    assert_same(trained(trainer), trained(language_model(tmp_path)))


def test_it_applies_the_rates_and_writes_nothing(tmp_path):
    class Oracle(Line):
        def forward(self, labels):
            return {"loss": super().forward(labels)}

    model = Oracle()
    trainer = hf.trainer_for(
        tmp_path / "out",
        model,
        [{"labels": 0}] * 6,
        None,
        [LRCurveCallback(tmp_path / "run")],
        model.sgd(),
        gradient_accumulation_steps=2,
        max_grad_norm=0,
        save_steps=1,
        warmup_steps=5,
    )
    assert_falls_by(find_learning_rate(trainer, **SHORT), 11)
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]
    assert trainer.witness.rates == []
    assert [group["lr"] for group in trainer.optimizer.param_groups] == [1.0, 0.1]
