"""A user's own Lightning code. It does not import us, so that a snippet's process can use it."""

import lightning.pytorch as pl
import torch
from torch.optim import lr_scheduler
from torch.utils.data import DataLoader, TensorDataset

from tests.frameworks.torch import loop

TRAIN = DataLoader(TensorDataset(loop.X, loop.Y), batch_size=8)
VALIDATION = DataLoader(TensorDataset(loop.X_VAL, loop.Y_VAL), batch_size=64)
QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}


def trainer(folder, package=pl, **options):
    options = {"max_epochs": loop.EPOCHS, **QUIET, **options}
    return package.Trainer(default_root_dir=folder, accelerator="cpu", **options)


def batches(count):
    return DataLoader(torch.zeros(count))


class Regression(pl.LightningModule):
    def __init__(self, seed=0, plateau=False):
        super().__init__()
        self.net, self.plateau = loop.network(seed), plateau
        self.rates, self.losses, self.validated = [], [], []

    def training_step(self, batch, _):
        self.rates.append(self.optimizers().param_groups[0]["lr"])
        return torch.nn.functional.mse_loss(self.net(batch[0]), batch[1])

    def validation_step(self, batch, _):
        loss = loop.val_loss(self.net)
        self.log("val_loss", loss)
        if not self.trainer.sanity_checking:
            self.losses.append(loss)
            self.validated.append(loop.weights(self))

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), lr=0.02)
        if self.plateau:
            # Its threshold is so high that the rate drops after nearly every epoch.
            drops = lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.9, patience=0, threshold=0.9)
            return [optimizer], [{"scheduler": drops, "monitor": "val_loss"}]
        cosine = lr_scheduler.CosineAnnealingLR(optimizer, 5 * loop.EPOCHS)
        return [optimizer], [{"scheduler": cosine, "interval": "step"}]


class Falling:
    """The oracle: loss = w under SGD, with a rate of 1, 2, 3 and so on."""

    def __init__(self, scores=(), **pace):
        super().__init__()
        self.w = torch.nn.Parameter(torch.zeros((), dtype=torch.float64))
        self.pace, self.scores = {"interval": "step", **pace}, iter(scores)
        self.falls = []

    def training_step(self, batch, _):
        return self.w * 1

    def on_train_batch_start(self, *_):
        self.before = self.w.item()

    def on_train_batch_end(self, *_):
        if fall := self.before - self.w.item():
            self.falls.append(fall)

    def validation_step(self, *_):
        self.log("val_loss", -1.0 if self.trainer.sanity_checking else next(self.scores, 9.0))

    def configure_optimizers(self):
        optimizer = torch.optim.SGD([self.w], lr=1.0)
        scheduler = lr_scheduler.LambdaLR(optimizer, lambda t: t + 1)
        return [optimizer], [{"scheduler": scheduler, **self.pace}]


class Oracle(Falling, pl.LightningModule):
    pass
