"""Each private name of transformers that we use still exists, and means what we take it to."""

from types import SimpleNamespace

import pytest
import torch
import transformers
from transformers.trainer_utils import HPSearchBackend

from tb_lr_plugin._frameworks.huggingface import private
from tests.frameworks.huggingface import hf


def test_a_hook_finds_its_trainer_and_hears_of_each_loss_and_of_the_last_load(tmp_path):
    heard = []

    class Listener(transformers.TrainerCallback):
        def on_train_begin(self, args, state, control, **_):
            found = private.calling_trainer(state)
            heard.append(found)
            private.TrainerHooks(
                found, lambda _: heard.append("loss"), lambda: heard.append("load")
            )

    options = {"save_strategy": "epoch", "load_best_model_at_end": True, "num_train_epochs": 1}
    trainer = hf.oracle(tmp_path, [Listener()], **options)
    trainer.train()
    assert heard == [trainer, *["loss"] * 4, "load"]


def test_a_trial_is_named_as_its_folder(tmp_path):
    trainer = hf.oracle(tmp_path, max_steps=1)
    trainer.train()
    assert "_trial" in vars(trainer)
    trainer._trial, trainer.hp_search_backend = SimpleNamespace(number=3), HPSearchBackend.OPTUNA
    assert private.trial_name(trainer, SimpleNamespace(is_hyper_param_search=True)) == "run-3"


class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        return iter([{"labels": 0}] * 8)


@pytest.mark.parametrize(("data", "expected"), [([{"labels": 0}] * 10, 5), (Stream(), None)])
def test_a_hook_learns_how_many_batches_an_epoch_has(tmp_path, data, expected):
    heard = []

    class Listener(transformers.TrainerCallback):
        def on_train_begin(self, args, state, control, **_):
            heard.append(private.batches_per_epoch(state))

    trainer = hf.oracle(tmp_path, [Listener()], max_steps=1, gradient_accumulation_steps=2)
    trainer.train_dataset = data
    trainer.train()
    assert heard == [expected]
