"""The callback for Lightning's Trainer, from `lightning` or `pytorch_lightning`."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

# First, so that a missing framework is reported with the extra that installs it.
from tb_lr_plugin._frameworks.lightning.packages import Callback

# isort: split
from tb_lr_plugin._frameworks.lightning.after_checkpoints import AfterCheckpoints
from tb_lr_plugin._frameworks.lightning.hooks import LightningFit
from tb_lr_plugin._frameworks.options import Options

if TYPE_CHECKING:
    from lightning.pytorch import LightningModule, Trainer

__all__ = ["LRCurveCallback"]


class LRCurveCallback(Callback):
    """A callback that records each group's rate, the metrics and checkpoints, and keeps the best.

    Wrong arguments raise here. During training a fault of ours warns once and never stops it.

    Args:
        log_dir: The run's folder. Training into it again adds an attempt to the same run.
            By default it is the logger's folder, or a fresh one in `default_root_dir/runs`.
        monitor: The metric that decides which checkpoint is best, as given to `self.log`.
            With None there is no best, and the latest checkpoint is offered.
        mode: "min", "max", or "auto" to go by the metric's name.
        keep_best: How many of the best checkpoints to secure. With 0 it only records.
        hparams: The training's settings, as a dict of numbers, strings, bools and None.
            A nested dict's entries get dotted names.
        verbose: Whether training ends with a line or two on stderr about its best.

    Example:
        Trainer(callbacks=[LRCurveCallback()]).fit(model, data)
    """

    def __init__(
        self,
        log_dir: str | os.PathLike[str] | None = None,
        monitor: str | None = "val_loss",
        mode: str = "auto",
        keep_best: int = 1,
        hparams: Mapping[str, object] | None = None,
        verbose: bool = True,
    ) -> None:
        self._options = Options(log_dir, monitor, mode, keep_best, hparams, verbose)
        self._fit: LightningFit | None = None
        #: Whether no checkpoint callback runs after this one. If one does, `AfterCheckpoints` acts.
        self._runs_last = True

    @property
    def log_dir(self) -> str:
        """The folder of the latest training. Read before the first, it fixes that one's folder."""
        return self._options.log_dir

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_fit": None}

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        """Begins to record, unless this is a `fast_dev_run`."""
        if trainer.fast_dev_run:
            return
        self._fit = LightningFit(self._options, trainer)
        self._runs_last = not trainer.checkpoint_callbacks
        if not self._runs_last:
            AfterCheckpoints(self._fit, trainer)

    def on_train_epoch_start(self, trainer: Trainer, module: LightningModule) -> None:
        """Records the metrics that the epoch before has left."""
        if self._fit:
            self._fit.measure(within_epoch=False)

    on_train_end = on_train_epoch_start

    def on_train_batch_start(self, trainer: Trainer, module: LightningModule, *_: object) -> None:
        """Tells the recording that a batch is about to be trained on."""
        if self._fit:
            self._fit.begin_batch()

    def on_train_batch_end(
        self, trainer: Trainer, module: LightningModule, outputs: object, *_: object
    ) -> None:
        """Records the batch's loss."""
        if self._fit:
            self._fit.end_batch(outputs)

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        """Records the new metrics, unless that waits for the checkpoint callbacks."""
        if self._fit and self._runs_last:
            self._fit.measure(within_epoch=True)

    on_train_epoch_end = on_validation_end

    def on_fit_end(self, trainer: Trainer, module: LightningModule) -> None:
        """Ends the recording, and notes whether the Trainer stopped early."""
        if self._fit:
            self._fit.finish(cut_short=trainer.should_stop)
        self._fit = None

    def teardown(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        """Lets go of the module, so that it can be freed."""
        # Lightning lends each callback these methods, by which we would keep the module alive.
        for name in ("log", "log_dict"):
            self.__dict__.pop(name, None)

    def on_exception(
        self, trainer: Trainer, module: LightningModule, exception: BaseException
    ) -> None:
        """Ends the recording as interrupted, unless that waits for the checkpoint callbacks."""
        if self._fit and self._runs_last:
            self._fit.close("interrupted", exception)
        self._fit = None
