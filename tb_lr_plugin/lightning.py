"""The callback for Lightning's Trainer, from `lightning` or `pytorch_lightning`."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

# First, so that a missing framework is reported with the extra that installs it.
from tb_lr_plugin._frameworks.lightning.packages import Callback

# isort: split
from tb_lr_plugin._frameworks.lightning.after_checkpoints import AfterCheckpoints
from tb_lr_plugin._frameworks.lightning.hooks import LightningFit
from tb_lr_plugin._record.settings import Settings

__all__ = ["LRCurveCallback"]


class LRCurveCallback(Callback):
    """A callback that records each group's rate, the metrics and checkpoints, and keeps the best.

    Wrong arguments raise here. During training a fault of ours warns once and never stops it.

    Args:
        log_dir: The run's folder. Training into it again adds an attempt to the same run.
        monitor: The metric that decides which checkpoint is best, as given to `self.log`.
            With None there is no best, and the latest checkpoint is offered.
        mode: "min", "max", or "auto" to go by the metric's name.
        keep_best: How many of the best checkpoints to secure. With 0 it only records.
        hparams: The training's settings, as a flat dict of numbers, strings, bools and None.

    Example:
        Trainer(callbacks=[LRCurveCallback("runs/one_cycle")]).fit(model, data)
    """

    def __init__(
        self,
        log_dir: str | os.PathLike[str],
        monitor: str | None = "val_loss",
        mode: str = "auto",
        keep_best: int = 1,
        hparams: Mapping[str, object] | None = None,
    ) -> None:
        self._settings = Settings.checked(log_dir, monitor, mode, keep_best, hparams)
        self._fit: LightningFit | None = None
        self._runs_last = True

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_fit": None}

    def on_train_start(self, trainer: Any, module: Any) -> None:
        if trainer.fast_dev_run:
            return
        self._fit = LightningFit(self._settings, trainer)
        self._runs_last = not trainer.checkpoint_callbacks
        if not self._runs_last:
            AfterCheckpoints(self._fit, trainer)

    def on_train_epoch_start(self, trainer: Any, module: Any) -> None:
        if self._fit:
            self._fit.measure(within_epoch=False)

    on_train_end = on_train_epoch_start

    def on_train_batch_start(self, trainer: Any, module: Any, *_: Any) -> None:
        if self._fit:
            self._fit.begin_batch()

    def on_train_batch_end(self, trainer: Any, module: Any, outputs: Any, *_: Any) -> None:
        if self._fit:
            self._fit.end_batch(outputs)

    def on_validation_end(self, trainer: Any, module: Any) -> None:
        if self._fit and self._runs_last:
            self._fit.measure(within_epoch=True)

    on_train_epoch_end = on_validation_end

    def on_fit_end(self, trainer: Any, module: Any) -> None:
        if self._fit:
            self._fit.finish(cut_short=trainer.should_stop)
        self._fit = None

    def on_exception(self, trainer: Any, module: Any, exception: BaseException) -> None:
        if self._fit and self._runs_last:
            self._fit.close("interrupted", exception)
        self._fit = None
