"""The callback for Hugging Face's Trainer."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from tb_lr_plugin._frameworks.extras import require
from tb_lr_plugin._frameworks.options import Options

if TYPE_CHECKING:
    from transformers import TrainerControl, TrainerState, TrainingArguments

__all__ = ["LRCurveCallback"]

_Callback: Any = require("transformers", "huggingface").TrainerCallback
require("torch", "huggingface")

from tb_lr_plugin._frameworks.huggingface.hooks import TrainerFit  # noqa: E402


class LRCurveCallback(_Callback):
    """A callback that records each group's rate, the metrics and checkpoints, and keeps the best.

    Wrong arguments raise here. During training a fault of ours warns once and never stops it.

    Args:
        log_dir: The run's folder. Training into it again adds an attempt to the same run.
            By default it is a dated one in `output_dir/runs`, shared with the Trainer's own
            TensorBoard log. Each trial of a hyperparameter search is a run of its own.
        monitor: The metric that decides which checkpoint is best.
            With None there is no best, and the latest checkpoint is offered.
        mode: "min", "max", or "auto" to go by the metric's name.
        keep_best: How many of the best checkpoints to secure. With 0 it only records.
        hparams: The training's settings, as a dict of numbers, strings, bools and None.
            A nested dict's entries get dotted names.
        verbose: Whether training ends with a line or two on stderr about its best.

    Example:
        Trainer(model, args, ..., callbacks=[LRCurveCallback()]).train()
    """

    def __init__(
        self,
        log_dir: str | os.PathLike[str] | None = None,
        monitor: str | None = "eval_loss",
        mode: str = "auto",
        keep_best: int = 1,
        hparams: Mapping[str, object] | None = None,
        verbose: bool = True,
    ) -> None:
        self._options = Options(log_dir, monitor, mode, keep_best, hparams, verbose)
        self._fit: TrainerFit | None = None

    @property
    def log_dir(self) -> str:
        """The folder of the latest training. Read before the first, it fixes that one's folder."""
        return self._options.log_dir

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_fit": None}

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **objects: Any
    ) -> None:
        """Begins to record, after ending a training that an exception left open."""
        if self._fit:
            self._fit.close("interrupted")
        self._fit = TrainerFit(self._options, args, state, objects)

    def on_step_begin(self, *_: object, **objects: object) -> None:
        """Saves the weights before they change, if they are a best that nobody has saved."""
        if self._fit:
            self._fit.save_if_best()

    # Before the epoch's data loader draws a random number.
    on_epoch_begin = on_step_begin

    def on_step_end(self, *_: object, **objects: object) -> None:
        """Records the loss of the update that has just ended."""
        if self._fit:
            self._fit.loss.end_update()

    def on_log(self, *_: object, logs: dict[str, Any], **objects: object) -> None:
        """Records the training metrics that the Trainer logs."""
        if self._fit:
            self._fit.log_training(logs)

    def on_evaluate(self, *_: object, metrics: dict[str, Any], **objects: object) -> None:
        """Records the metrics of an evaluation."""
        if self._fit:
            self._fit.log_evaluation(metrics)

    def on_save(self, *_: object, **objects: object) -> None:
        """Records the checkpoint folder that the Trainer has just written."""
        if self._fit:
            self._fit.log_folder()

    def on_train_end(self, *_: object, **objects: object) -> None:
        """Ends the recording."""
        if self._fit:
            self._fit.end()
        self._fit = None
