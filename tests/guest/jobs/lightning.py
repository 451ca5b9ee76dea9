"""The job under Lightning's Trainer."""

import lightning.pytorch as pl
import torch

from tb_lr_plugin.lightning import LRCurveCallback
from tests.guest.jobs import torch_parts
from tests.guest.user import EPOCHS, LOG_DIR

#: The job's `User`. It is no attribute, since the module and its Trainer must stay picklable.
user = None


def schedule(step):
    return user.schedule(step)


class Module(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.network = torch_parts.Network()

    def training_step(self, batch, _):
        user.before_step()
        return self.network(batch).as_subclass(torch_parts.OnDevice)

    def on_train_batch_end(self, *_):
        user.after_step()

    def validation_step(self, *_):
        self.log("val_loss", user.score(), batch_size=1)

    def on_train_epoch_start(self):
        if user.epoch:
            user.after_save(module=self, trainer=self.trainer, optimizer=self.trainer.optimizers[0])

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), 0.01)
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, schedule)
        return [optimizer], [{"scheduler": scheduler, "interval": "step"}]


class Data(pl.LightningDataModule):
    """A spawned worker gets `collate` pickled, and with it this object and its Trainer."""

    def collate(self, examples):
        return torch.stack(examples)

    def train_dataloader(self):
        return torch_parts.loader(user, collate_fn=self.collate)

    def val_dataloader(self):
        return torch.utils.data.DataLoader([0])


class Saver(pl.callbacks.ModelCheckpoint):
    def state_dict(self):
        """Leaves out its absolute folder, which differs between the two sides."""
        return {}


def train(job_user):
    global user
    user = job_user
    torch_parts.watch_tensors(user)
    numbered = user.habits.saving in ("every epoch", "rotation")
    saver = Saver(
        user.saves,
        filename="{epoch}" if numbered else "last",
        save_top_k=-1 if user.habits.saving == "every epoch" else 1,
        enable_version_counter=False,
    )
    trainer = pl.Trainer(
        accelerator="cpu",
        precision="bf16-mixed" if user.habits.mixed_precision else "32-true",
        max_epochs=EPOCHS,
        callbacks=[saver, *([LRCurveCallback(LOG_DIR)] if user.recorded else [])],
        num_sanity_val_steps=0,
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    module = Module()
    try:
        trainer.fit(module, datamodule=Data())
    finally:
        torch_parts.note_weights(user, module)
