"""The loss of each update under Lightning, and the settings that are recorded."""

import lightning.pytorch as pl
import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from tb_lr_plugin.lightning import LRCurveCallback
from tests.frameworks.lightning import lit
from tests.frameworks.torch.oracle import run_of

DATA = DataLoader(torch.arange(14.0), batch_size=2)


class Squares(pl.LightningModule):
    def __init__(self, manual=False, dropout=0.25, token="dummy-secret", lr=0.01):
        super().__init__()
        self.save_hyperparameters()
        self.w, self.losses = torch.nn.Parameter(torch.zeros(())), []
        self.automatic_optimization = not manual

    def training_step(self, batch, index):
        loss = (self.w - batch).square().mean()
        self.losses.append(loss.item())
        self.log("loss", loss, on_step=False, on_epoch=True)
        if not self.automatic_optimization:
            self.manual_backward(loss)
            if index % 3 == 2 or self.trainer.is_last_batch:
                self.optimizers().step()
                self.optimizers().zero_grad()
        return loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01, momentum=0.5, weight_decay=0.03)


def fit(folder, model, **options):
    ours = LRCurveCallback(folder, monitor=None)
    options = {"max_epochs": 2, "enable_checkpointing": False, **options}
    lit.trainer(folder, callbacks=[ours], **options).fit(model, DATA)
    return run_of(folder)


@pytest.mark.parametrize(("batches", "manual"), [(1, False), (3, False), (3, True)])
def test_the_batch_loss_is_the_mean_of_each_updates_batches(tmp_path, batches, manual):
    model = Squares(manual)
    metrics = fit(tmp_path, model, accumulate_grad_batches=1 if manual else batches).metrics
    epochs = np.reshape(model.losses, (2, 7))
    truth = [epoch[at : at + batches].mean() for epoch in epochs for at in range(0, 7, batches)]
    assert metrics["batch_loss"].steps.tolist() == list(range(1, len(truth) + 1))
    np.testing.assert_allclose(metrics["batch_loss"].values, truth, rtol=1e-6)
    np.testing.assert_allclose(metrics["loss"].values, epochs.mean(axis=1), rtol=1e-6)


def test_known_settings_are_recorded_and_no_others(tmp_path, monkeypatch):
    monkeypatch.setenv("PL_GLOBAL_SEED", "0")  # So that it is unset again afterwards.
    pl.seed_everything(7)
    assert fit(tmp_path, Squares(), gradient_clip_val=2.0).hparams == {
        "batch_size": 2,
        "seed": 7,
        "dropout": 0.25,
        "optimizer": "SGD",
        "weight_decay": 0.03,
        "momentum": 0.5,
        "gradient_accumulation_steps": 1,
        "max_grad_norm": 2.0,
        "precision": "32-true",
    }
