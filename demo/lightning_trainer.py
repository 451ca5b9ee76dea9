"""Trains with Lightning under a plateau schedule. One callback keeps the best epoch."""

import argparse

import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from tb_lr_plugin import load
from tb_lr_plugin.lightning import LRCurveCallback

FEATURES = 20


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(FEATURES, 64), nn.ReLU(), nn.Linear(64, 2))

    def loss(self, name, inputs, labels):
        value = nn.functional.cross_entropy(self.layers(inputs), labels)
        self.log(name, value, on_step=False, on_epoch=True, prog_bar=True)
        return value

    def training_step(self, batch, index):
        return self.loss("train_loss", *batch)

    def validation_step(self, batch, index):
        self.loss("val_loss", *batch)

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), lr=5e-3)
        plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.3, patience=2)
        return [optimizer], [{"scheduler": plateau, "monitor": "val_loss"}]


def noisy_examples(count, batch_size):
    inputs = torch.randn(count, FEATURES)
    labels = inputs[:, :2].sum(1) > torch.randn(count)
    return DataLoader(TensorDataset(inputs, labels.long()), batch_size)


def main(log_dir):
    lightning.seed_everything(0)
    trainer = lightning.Trainer(
        max_epochs=15,
        default_root_dir=log_dir,
        logger=False,
        callbacks=[LRCurveCallback(log_dir)],
    )
    trainer.fit(Classifier(), noisy_examples(128, 16), noisy_examples(1000, 1000))
    print(f"\n{load(log_dir).best().checkpoint.snippet()}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--log-dir", default="runs/lightning", help="the run's folder")
    main(parser.parse_args().log_dir)
