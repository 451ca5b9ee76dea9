"""The callback for Keras 3, on any backend, and for tf_keras."""

from __future__ import annotations

import os
from collections.abc import Mapping

from tb_lr_plugin._frameworks.keras.base import BaseCallback
from tb_lr_plugin._frameworks.keras.hooks import KerasFit
from tb_lr_plugin._frameworks.keras.protocols import Logs
from tb_lr_plugin._frameworks.options import Options
from tb_lr_plugin._record.faults import Faults
from tb_lr_plugin._record.values import scalars

__all__ = ["LRCurveCallback"]


class LRCurveCallback(BaseCallback):
    """A callback that records the applied rate, the metrics and checkpoints, and keeps the best.

    Its place among the callbacks does not matter.

    Args:
        log_dir: The run's folder. Training into it again adds an attempt to the same run.
            By default each model gets a new, dated folder under `runs`, so that the trials of a
            search are runs of their own, and a second `fit` of one model carries on.
        monitor: The metric that decides which epoch is best.
            With None there is no best, and the latest checkpoint is offered.
        mode: "min", "max", or "auto" to go by the metric's name.
        keep_best: How many of the best epochs to keep. With 0 it only records.
        hparams: The training's settings: a dict of numbers, strings, bools, None and such dicts.
        verbose: Whether training ends with a line on stderr about its best epoch.

    Example:
        model.fit(x, y, validation_data=val, callbacks=[LRCurveCallback()])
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
        super().__init__()
        self._options = Options(log_dir, monitor, mode, keep_best, hparams, verbose)
        self._faults = Faults()
        self._fit: KerasFit | None = None

    @property
    def log_dir(self) -> str:
        """The folder of the latest `fit`. Before the first, it is the folder that one will get."""
        return self._options.log_dir

    def __getstate__(self) -> dict[str, object]:
        """A copy, even one that is made during `fit`, is a callback that has not yet recorded."""
        return {**vars(self), "_fit": None, "_faults": Faults()}

    def log_metrics(self, metrics: Mapping[str, object]) -> None:
        """Records numbers that a callback of yours has just measured on the current weights.

        Call it during `fit`, such as after a validation in mid-epoch. If the monitored metric is
        among them, this step can be the best, and is then kept.
        """
        with self._faults.guard("record the metrics"):
            values = scalars(metrics)
            if skipped := [str(name) for name in metrics if str(name) not in values]:
                self._faults.warn(f"{', '.join(skipped)}: not a single number, so not recorded.")
            if self._fit is None or self._fit.closed:
                self._faults.warn("log_metrics records only during the epochs of a `fit`.")
            elif values:
                self._fit.validated(values)

    def on_train_begin(self, logs: Logs | None = None) -> None:
        """Ends the recording of an earlier `fit` that an exception left open."""
        if self._fit:
            self._fit.close("interrupted")
        self._fit = None

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        """Begins to record at the first epoch, when the optimizer is ready."""
        if self._fit is None:
            with self._faults.guard("begin recording"):
                settings = self._options.for_training(self.model)
                self._fit = KerasFit(settings, self._faults, self, epoch)

    # There is no hook at a batch's end: one would turn off Keras's asynchronous dispatch.
    def on_train_batch_begin(self, batch: int, logs: Logs | None = None) -> None:
        """Tells the recording which batch is about to be trained on."""
        try:
            if self._fit:
                self._fit.batch_begin(batch)
        except Exception as error:
            self._faults.report("record a step", error)

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        """Records the epoch's metrics."""
        with self._faults.guard("record an epoch"):
            if self._fit:
                self._fit.epoch_end(epoch, logs)

    def on_train_end(self, logs: Logs | None = None) -> None:
        """Ends the recording."""
        if self._fit:
            self._fit.end()
        self._fit = None
