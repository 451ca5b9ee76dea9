"""The callback leaves a Lightning job its device, and its objects as they would be without it."""

import copy
import gc
import pickle
import threading
import weakref

import lightning.pytorch as pl
import pytest
import torch
from lightning.pytorch.plugins import MixedPrecision

from tb_lr_plugin._record import tensors
from tb_lr_plugin.lightning import LRCurveCallback
from tests.frameworks.lightning import lit
from tests.frameworks.torch.devices import Reads
from tests.frameworks.torch.oracle import assert_rates, run_of


class Constant(lit.Oracle):
    """It has no lambda, which nothing could pickle."""

    def configure_optimizers(self):
        return torch.optim.SGD([self.w], lr=1.0)


class Data(pl.LightningDataModule):
    def train_dataloader(self):
        return lit.batches(4)

    def val_dataloader(self):
        return lit.batches(1)


class Copies(pl.Callback):
    """A spawned loader worker gets such a pickle, when a data module's method is its collate_fn."""

    def on_train_epoch_start(self, trainer, module):
        if trainer.current_epoch == 1:
            pickled = pickle.dumps(trainer.datamodule)
            self.made = pickled, pickle.loads(pickled).trainer, copy.deepcopy(trainer)


@pytest.mark.parametrize("checkpointing", [False, True])
def test_a_trainer_pickles_and_copies_in_mid_run_without_the_recording(tmp_path, checkpointing):
    listed, model = [LRCurveCallback(tmp_path), copies := Copies()], Constant(scores=[2, 1, 3])
    options = {"max_epochs": 3, "enable_checkpointing": checkpointing}
    lit.trainer(tmp_path, callbacks=listed, **options).fit(model, Data())

    pickled, *trainers = copies.made
    assert b"LightningFit" not in pickled
    for trainer in trainers:
        trainer.strategy.checkpoint_io.save_checkpoint({}, tmp_path / "of_a_copy.ckpt")
        (tmp_path / "of_a_copy.ckpt").unlink()
    assert_rates(run_of(tmp_path).learning_rates["default"], model.falls)
    assert run_of(tmp_path).best().checkpoint.status == "present"


def test_an_optimizer_that_is_replaced_is_freed_and_so_is_the_trainer(tmp_path):
    class Replaces(pl.Callback):
        def on_train_epoch_start(self, trainer, module):
            if trainer.current_epoch == 1:
                self.old = weakref.ref(trainer.optimizers[0])
                trainer.optimizers = [torch.optim.SGD([module.w], lr=0.5)]
            elif trainer.current_epoch == 2:
                gc.collect()
                self.was_freed = self.old() is None

    listed = [LRCurveCallback(tmp_path), Replaces()]
    trainer = lit.trainer(tmp_path, callbacks=list(listed), max_epochs=3)
    trainer.fit(Constant(), Data())
    trainer, was_freed = weakref.ref(trainer), listed.pop().was_freed
    gc.collect()

    assert (was_freed, trainer()) == (True, None)
    assert_rates(run_of(tmp_path).learning_rates["SGD_2"], [0.5] * 8, steps=range(5, 13))


def test_losses_and_a_fused_optimizers_skips_are_read_in_batches(tmp_path, monkeypatch):
    class Overflowing(lit.Oracle):
        def training_step(self, batch, index):
            return self.w * (torch.inf if index % 10 == 5 else 1) - self.w.detach() + index

        def configure_optimizers(self):
            return torch.optim.SGD([self.w], lr=1.0, fused=True)

    monkeypatch.setattr(tensors, "WAIT_SECONDS", 3600)
    reads, model = Reads(monkeypatch), Overflowing().float()
    scaling = MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu"))
    options = {"callbacks": [LRCurveCallback(tmp_path)], "plugins": [scaling], "max_epochs": 1}
    lit.trainer(tmp_path, **options).fit(model, lit.batches(100), lit.batches(1))

    run = run_of(tmp_path)
    assert_rates(run.learning_rates["default"], model.falls)
    assert_rates(run.metrics["batch_loss"], [index for index in range(100) if index % 10 != 5])
    assert (run.best().step, reads.threads()) == (90, {threading.current_thread()})
    assert len(reads) < 25
