import signal

import lightning
import pytest
import torch

from tb_lr_plugin import find_learning_rate
from tb_lr_plugin.lightning import LRCurveCallback
from tests.frameworks.torch.test_rate_finder import SHORT, Job, Line, assert_falls_by, assert_same

QUIET = {
    "logger": False,
    "enable_checkpointing": False,
    "enable_progress_bar": False,
    "enable_model_summary": False,
}


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.job, self.seen, self.failure = Job(), [], None
        self.model = self.job.model

    def training_step(self, batch):
        self.seen.append(self.global_step)
        if self.failure and self.global_step == 8:
            raise self.failure
        loss = self.job.loss(batch)
        self.log("loss", loss)
        return loss

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters())
        steps = self.trainer.estimated_stepping_batches
        scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=steps)
        return [optimizer], [{"scheduler": scheduler, "interval": "step"}]


class Oracle(lightning.LightningModule):
    def __init__(self, folder=None):
        super().__init__()
        self.line, self.folder = Line(), folder

    def training_step(self, batch):
        return batch * self.line(batch)

    def train_dataloader(self):
        return torch.utils.data.DataLoader([1.0, 3.0], batch_size=None)

    def configure_optimizers(self):
        optimizer = self.line.sgd()
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1)]

    def configure_callbacks(self):
        return [LRCurveCallback(self.folder)]


@pytest.mark.parametrize("failure", [None, RuntimeError, KeyboardInterrupt])
def test_training_afterwards_is_identical(failure):
    def trained(module):
        lightning.Trainer(max_epochs=2, **QUIET).fit(module, module.job.loader)
        return module.state_dict(), module.seen

    module, handler = Module(), signal.getsignal(signal.SIGINT)
    if failure:
        module.failure = failure
        with pytest.raises(failure):
            find_learning_rate(module, module.job.loader, start=0.01)
        module.failure = None
    else:
        assert find_learning_rate(module, module.job.loader).suggestion
    assert signal.getsignal(signal.SIGINT) is handler
    assert_same(trained(module), trained(Module()))


def test_the_trainers_settings_apply_and_no_callback_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = Oracle(tmp_path / "run").float()
    trainer = lightning.Trainer(
        accumulate_grad_batches=2,
        precision="64-true",
        gradient_clip_val=0.5,
        gradient_clip_algorithm="value",
        **QUIET,
    )
    assert_falls_by(find_learning_rate(module, trainer=trainer, **SHORT), 2 * 0.5 * 11)
    assert module.line.head.dtype == module.dtype == torch.float32
    assert not list(tmp_path.iterdir())


def test_several_processes_and_manual_optimization_are_refused():
    module = Oracle()
    with pytest.raises(ValueError, match="one process"):
        find_learning_rate(module, trainer=lightning.Trainer(devices=2, strategy="ddp", **QUIET))
    module.automatic_optimization = False
    with pytest.raises(ValueError, match="manual optimization"):
        find_learning_rate(module)
