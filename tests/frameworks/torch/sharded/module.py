"""The same training as a LightningModule. It does not import us."""

import lightning.pytorch as pl
import torch

from tests.frameworks.torch.sharded import job


class Lit(pl.LightningModule):
    def __init__(self, seed=0):
        super().__init__()
        self.net, self.losses = job.network(seed), []

    def training_step(self, *_):
        return job.train_loss(self.net)

    def validation_step(self, *_):
        self.losses.append(job.val_loss(self.net))
        self.log("val_loss", self.losses[-1])

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), 0.02)
        scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.95)
        return [optimizer], [{"scheduler": scheduler, "interval": "step"}]
