"""The Recorder, for custom training loops."""

from __future__ import annotations

import operator
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from types import TracebackType
from typing import Any, SupportsFloat

from tb_lr_plugin import _frameworks
from tb_lr_plugin._frameworks.loop import Loop
from tb_lr_plugin._record.rates import DEFAULT_GROUP
from tb_lr_plugin._record.saves import SaveEvent
from tb_lr_plugin._record.settings import Settings
from tb_lr_plugin._record.values import tokens


class Recorder:
    """The recorder of a custom training loop: its rates, its metrics and its checkpoints.

    Wrong arguments raise here and in `watch`. After that a fault of ours warns once and never
    stops training. A signal handler may call it at any instant.

    Args:
        log_dir: The run's folder. A second Recorder on it adds an attempt to the same run.
        monitor: The metric that decides which checkpoint is best.
            With None there is no best, and the latest checkpoint is offered.
        mode: "min", "max", or "auto" to go by the metric's name.
        keep_best: How many of the best checkpoints to secure. With 0 it only records.
        hparams: The training's settings, as a flat dict of numbers, strings, bools and None.

    Example:
        with Recorder("runs/loop") as recorder:
            recorder.watch(optimizer, manager)
            for epoch in range(1, 31):
                for batch in data:
                    train_step(batch)
                    recorder.step()
                recorder.log_metrics({"val_loss": evaluate()}, epoch=epoch)
                manager.save()
    """

    def __init__(
        self,
        log_dir: str | os.PathLike[str],
        monitor: str | None = "val_loss",
        mode: str = "auto",
        keep_best: int = 1,
        hparams: Mapping[str, object] | None = None,
    ) -> None:
        self._loop = Loop(Settings.checked(log_dir, monitor, mode, keep_best, hparams))

    def watch(self, *objects: object) -> None:
        """Follows optimizers, torch schedulers and checkpoint managers, or raises TypeError."""
        for watched in objects:
            if not any(watched is watcher.watched for watcher in self._loop.watchers):
                self._loop.add(_frameworks.watch(watched, self._loop))

    def step(self, lr: SupportsFloat | Mapping[str, Any] | Any = None) -> None:
        """Call it after each update; a watched torch optimizer needs no call.

        Args:
            lr: The rate that the update applied, or a dict of them by group, where no optimizer
                is watched. For optax, the state that the update returned.
        """
        try:
            if type(lr) is float:
                self._loop.step({DEFAULT_GROUP: lr})
                return
            if lr is not None and _frameworks.is_optax_state(lr):
                _frameworks.step_optax(lr, self._loop)
                return
            self._loop.step(lr if lr is None or isinstance(lr, Mapping) else {DEFAULT_GROUP: lr})
        except Exception as error:
            self._loop.faults.report("record a step", error)

    def log_metrics(self, metrics: Mapping[str, Any], epoch: int | None = None) -> None:
        """Records numbers that were measured on the current weights. Epochs count from 1.

        It is cheap enough for every step. A tensor is then read later, so nothing waits for it.
        """
        faults = self._loop.faults
        try:
            values = tokens(metrics)
            if len(values) < len(metrics):
                skipped = [str(name) for name in metrics if str(name) not in values]
                faults.warn(f"{', '.join(skipped)}: not a single number, so not recorded.")
            if epoch is not None and not (hasattr(epoch, "__index__") and epoch >= 0):
                faults.warn(f"epoch must be a whole number from 1, not {epoch!r}.", key="epoch")
                epoch = None
            self._loop.log_any_metrics(values, None if epoch is None else operator.index(epoch))
        except Exception as error:
            faults.report("record the metrics", error)

    def log_checkpoint(self, path: str | os.PathLike[str], validated: str | None = None) -> None:
        """Records a file, a folder or a TensorFlow prefix that holds the current weights.

        Call it once the save is complete, or straight after torch's `async_save`. Files that are
        logged at one step belong together.

        Args:
            path: Where it was saved.
            validated: The file's entry that the metrics were measured on, such as "ema", if that
                is not the model being trained.
        """
        with self._loop.faults.guard("record a checkpoint"):
            if not (text := os.fspath(path)):
                raise ValueError("its path is empty")
            if not isinstance(validated, str | None):
                raise TypeError(f"validated must be the name of an entry, not {validated!r}")
            self._loop.log_save(lambda: self._describe(text, validated), bool(validated))

    def save_if_best(self, write: Callable[[str], object], name: str = "checkpoint") -> None:
        """Calls `write(path)` if the latest metrics are among the best, and keeps what it wrote.

        With a sharded optimizer every rank must call it, and `write` runs on all of them.

        Args:
            write: Saves the current weights as a file, a folder or a TensorFlow prefix.
            name: The last part of `path`, with the suffix that the saver wants.

        Example:
            recorder.save_if_best(lambda path: torch.save(model.state_dict(), path), "model.pt")
        """
        with self._loop.faults.guard("save the best checkpoint"):
            if name in ("", ".", "..") or name != os.path.basename(name):
                raise ValueError(f"name must be a file's name, such as 'model.pt', not {name!r}")
            self._loop.save_if_best(write, name)

    def close(self) -> None:
        """Writes all that is left and stops watching. Leaving the `with` block calls it."""
        self._loop.close("finished")

    def _describe(self, path: str, validated: str | None) -> SaveEvent:
        save = self._loop.describe(path)
        return (
            replace(save, details={**save.details, "validated": validated}) if validated else save
        )

    def __enter__(self) -> Recorder:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._loop.close("interrupted" if error else "finished", error)
