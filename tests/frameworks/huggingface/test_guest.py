"""The callback leaves a Trainer's job its device, and its objects as they would be without it."""

import copy
import pickle
import sys
import threading
from types import SimpleNamespace

import pytest
import torch
import transformers

from tb_lr_plugin._record import tensors
from tb_lr_plugin.huggingface import LRCurveCallback
from tests.frameworks.huggingface import hf
from tests.frameworks.torch.devices import Reads
from tests.frameworks.torch.oracle import run_of


def test_in_mid_run_a_trainer_copies_and_its_callbacks_pickle_without_the_recording(tmp_path):
    """A running Trainer does not pickle as a whole, with us or without."""
    made = []

    class Copies(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            if state.global_step == 6:
                made.extend([pickle.dumps(ours), copy.deepcopy(trainer)])

    trainer = hf.oracle(tmp_path / "out", [ours := LRCurveCallback(tmp_path), Copies()])
    trainer.train()

    pickled, copied = made
    assert b"TrainerFit" not in pickled
    assert copied.training_step.__self__ is copied
    assert len(run_of(tmp_path).metrics["batch_loss"]) == 12


def test_losses_are_read_in_batches_by_the_training_thread(tmp_path, monkeypatch):
    monkeypatch.setattr(tensors, "WAIT_SECONDS", 3600)
    reads, ours = Reads(monkeypatch), LRCurveCallback(tmp_path, monitor=None)
    hf.oracle(tmp_path / "out", [ours], max_steps=60, eval_strategy="no").train()

    assert len(run_of(tmp_path).metrics["batch_loss"]) == 60
    assert reads.threads() == {threading.current_thread()}
    assert len(reads) < 5


def test_on_a_tpu_a_kept_checkpoint_has_the_random_state_that_a_resume_asks_for(
    tmp_path, monkeypatch
):
    stand_in = SimpleNamespace(get_rng_state=lambda: 7)
    monkeypatch.setitem(sys.modules, "torch_xla.core.xla_model", stand_in)
    hf.oracle(tmp_path / "out", [LRCurveCallback(tmp_path)]).train()

    path = run_of(tmp_path).best().checkpoint.path
    assert torch.load(f"{path}/rng_state.pth", weights_only=False)["xla"] == 7


@pytest.mark.parametrize("length", [{}, {"max_steps": 3}, {"num_train_epochs": 1.5}])
def test_the_data_is_asked_for_its_length_no_more_often_than_without_us(tmp_path, length):
    class Counted(list):
        calls = 0

        def __len__(self):
            self.calls += 1
            return super().__len__()

    def calls(*callbacks):
        trainer = hf.oracle(tmp_path / "out", callbacks, warmup_steps=0, **length)
        trainer.train_dataset = Counted(trainer.train_dataset)
        trainer.train()
        return trainer.train_dataset.calls

    assert calls(LRCurveCallback(tmp_path)) == calls() > 0
