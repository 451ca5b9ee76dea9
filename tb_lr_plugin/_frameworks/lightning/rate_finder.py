"""Runs a range test of a LightningModule in a Trainer of our own, so all its hooks apply."""

from __future__ import annotations

import functools
import importlib
import logging
import signal
import statistics
import threading
import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, SupportsFloat

from tb_lr_plugin._frameworks import rate_finder
from tb_lr_plugin._frameworks.lightning import private
from tb_lr_plugin._frameworks.lightning.packages import Callback, package_of
from tb_lr_plugin._frameworks.rate_finder import Ramp
from tb_lr_plugin._frameworks.snapshot import Snapshot
from tb_lr_plugin._frameworks.torch.rate_finder import RampedOptimizer, keep

if TYPE_CHECKING:
    from lightning.pytorch import LightningModule, Trainer

#: What this module tests, in the words of an error message.
TAKES = "a LightningModule"


def run(
    model: LightningModule,
    data: object,
    ramp: Ramp,
    snapshot: Snapshot,
    *,
    trainer: Trainer | None = None,
) -> None:
    """Runs a learning-rate range test: fits the module in a new Trainer at `ramp`'s rising rates.

    `trainer` lends its device, precision, accumulation and clipping. `snapshot` is told what to
    restore afterwards.
    """
    if not model.automatic_optimization:
        raise ValueError(rate_finder.SEVERAL_OPTIMIZERS.format("manual optimization"))
    package = package_of(model)
    settings = _settings(trainer or private.attached_trainer(model))

    keep(snapshot, model)
    snapshot.keep_data(data)
    vars(model)["configure_callbacks"] = list  # The test runs none of the module's own callbacks.
    _keep_process(snapshot, package)
    own = importlib.import_module(package).Trainer(
        callbacks=[_LightningRamp(ramp, snapshot)],
        logger=importlib.import_module(f"{package}.loggers.logger").DummyLogger(),
        max_steps=ramp.most_updates,
        max_epochs=ramp.most_updates,
        limit_val_batches=0,
        enable_checkpointing=False,
        enable_model_summary=False,
        enable_progress_bar=False,
        log_every_n_steps=1,
        **settings,
    )
    try:
        with warnings.catch_warnings():
            # Its advice is about a Trainer that the user did not make.
            warnings.filterwarnings("ignore", module=package)
            own.fit(model, data)
    except SystemExit:
        if own.interrupted and not own.received_sigterm:  # Lightning exits on Ctrl-C.
            raise KeyboardInterrupt from None
        raise


class _LightningRamp(Callback):
    """A callback that sets each update's rate in a range test, and reports its loss to the test."""

    def __init__(self, ramp: Ramp, snapshot: Snapshot) -> None:
        self._ramp, self._snapshot = ramp, snapshot
        self._losses: list[float] = []
        self._step = 0

    def on_train_start(self, trainer: Trainer, model: LightningModule) -> None:
        """Disables the module's schedulers, and makes its optimizer use the range test's rates."""
        trainer.strategy.lr_scheduler_configs = []
        scaler = getattr(trainer.precision_plugin, "scaler", None)
        self._updates = RampedOptimizer(trainer.optimizers[0], self._ramp, self._snapshot, scaler)

    def on_train_batch_end(
        self,
        trainer: Trainer,
        model: LightningModule,
        outputs: Mapping[str, SupportsFloat] | None,
        *_: object,
    ) -> None:
        """Reports each update's mean loss to the range test, and stops training once it is done."""
        if outputs:  # Lightning has divided the loss, and a step may give none.
            self._losses.append(float(outputs["loss"]) * trainer.accumulate_grad_batches)
        if trainer.global_step > self._step and self._losses:
            self._updates.note(statistics.fmean(self._losses))
            self._losses.clear()
            trainer.should_stop = self._ramp.done
        self._step = trainer.global_step


def _settings(trainer: Trainer | None) -> dict[str, Any]:
    """Returns the Trainer's device, precision, accumulation and clipping, as keyword arguments.

    Raises ValueError for a Trainer of several processes.
    """
    if trainer is None:
        return {"devices": 1}
    if trainer.world_size > 1:
        raise ValueError(rate_finder.SEVERAL_PROCESSES)
    device = trainer.strategy.root_device
    return {
        "accelerator": trainer.accelerator,
        "devices": [device.index] if device.type == "cuda" else 1,
        "precision": trainer.precision,
        "accumulate_grad_batches": trainer.accumulate_grad_batches,
        "gradient_clip_val": trainer.gradient_clip_val,
        "gradient_clip_algorithm": trainer.gradient_clip_algorithm,
    }


def _keep_process(snapshot: Snapshot, package: str) -> None:
    """Quiets Lightning's log until the snapshot ends, and has it restore the handler of Ctrl-C.

    Lightning would leave Ctrl-C disabled after one.
    """
    for name in (package, f"{package}.utilities.rank_zero"):
        log = logging.getLogger(name)
        snapshot.on_exit(functools.partial(log.setLevel, log.level))
        log.setLevel(logging.WARNING)
    handler = signal.getsignal(signal.SIGINT)
    if handler is not None and threading.current_thread() is threading.main_thread():
        snapshot.on_exit(lambda: signal.signal(signal.SIGINT, handler))
