"""The Recorder, for custom training loops."""

from __future__ import annotations

import operator
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from types import TracebackType
from typing import Any, SupportsFloat

from tb_lr_plugin import _frameworks
from tb_lr_plugin._frameworks.folds import Shaped, TrainedWeights
from tb_lr_plugin._frameworks.loop import Loop, Watcher
from tb_lr_plugin._frameworks.options import Options
from tb_lr_plugin._record.attempt_log import StartingPoint
from tb_lr_plugin._record.rates import DEFAULT_GROUP
from tb_lr_plugin._record.saves import SaveEvent
from tb_lr_plugin._record.values import tokens


class Recorder:
    """The recorder of a custom training loop: its rates, its metrics and its checkpoints.

    Wrong arguments raise here and in `watch`. After that a fault of ours warns once and never
    stops training. A signal handler may call it at any instant.

    Args:
        log_dir: The run's folder. A second Recorder on it ends the first, and adds an attempt to
            the same run. By default each training gets a new, dated folder in `runs`.
        monitor: The metric that decides which checkpoint is best.
            With None there is no best, and the latest checkpoint is offered.
        mode: "min", "max", or "auto" to go by the metric's name.
        keep_best: How many of the best checkpoints to secure. With 0 it only records.
        hparams: The training's settings, as a dict. Nested ones get dotted names.
        verbose: Whether to end with two lines on stderr: the best, and how to see the run.

    Example:
        with Recorder() as recorder:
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
        log_dir: str | os.PathLike[str] | None = None,
        monitor: str | None = "val_loss",
        mode: str = "auto",
        keep_best: int = 1,
        hparams: Mapping[str, object] | None = None,
        verbose: bool = True,
    ) -> None:
        self._options = Options(log_dir, monitor, mode, keep_best, hparams, verbose)
        self._begin_training()
        self._loop.take_over_folder()

    def __getstate__(self) -> Options:
        """Returns only the arguments, so that a pickle or a copy has not begun to record."""
        return self._options

    def __setstate__(self, options: Options) -> None:
        self._options = options
        self._begin_training()

    @property
    def log_dir(self) -> str:
        """The folder of the run that is being recorded, or was last."""
        return self._options.log_dir

    def watch(self, *objects: object) -> None:
        """Starts recording the rates of optimizers and schedulers, and checkpoint managers' saves.

        The objects may come in lists. Raises TypeError for any other kind of object. An optimizer
        of a second model like the first, given after a validation, is recorded as another training.
        """
        for watched in _flattened(objects):
            self._watch(watched)
        if self._trained.are_a_twin(_weights(watcher for _, watcher in self._newcomers)):
            self._begin_another_training(steps_done=0)

    def step(self, lr: SupportsFloat | Mapping[str, Any] | Any = None) -> None:
        """Records one update. Call it after each; a watched torch optimizer needs no call.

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
            epoch = None if epoch is None else operator.index(epoch)
            is_new_epoch = epoch is not None and epoch != self._epoch
            if is_new_epoch or self._loop.settings.monitor in values:
                self._notice_epoch(epoch)
            self._loop.log_any_metrics(values, epoch)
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
        """Ends the recording: writes out pending records and stops watching the optimizers.

        The end of a `with` block calls it. Without either, it is called when the Recorder is
        dropped or the script ends.
        """
        self._loop.close("finished")

    def _begin_training(self) -> None:
        """Sets up a new, empty recording with this Recorder's arguments."""
        self._loop = Loop(self._options)
        self._trained = TrainedWeights()
        #: The latest epoch that was logged, and the step of the latest epoch or validation.
        self._epoch: int | None = None
        self._measured_at: int | None = None
        #: What has been watched since that step. It may be the start of another training.
        self._newcomers: list[tuple[object, Watcher]] = []

    def _watch(self, watched: object) -> None:
        """Starts recording one optimizer, scheduler or checkpoint manager, unless it already is."""
        loop = self._loop
        if not any(watched is watcher.watched for watcher in loop.watchers):
            loop.identify_by(watched)
            loop.add(watcher := _frameworks.watch(watched, loop))
            if self._measured_at is not None:
                self._newcomers.append((watched, watcher))

    def _notice_epoch(self, epoch: int | None) -> None:
        """Notes a new epoch or validation, and checks whether another training has begun.

        If the epochs start over with another model's optimizer, a new recording begins. If they
        start over and the model cannot be told, it warns.
        """
        loop, previous = self._loop, self._epoch
        loop.catch_up()
        if epoch is not None and previous is not None and epoch <= 1 and epoch < previous:
            others = self._trained.are_others(_weights(watcher for _, watcher in self._newcomers))
            if others:
                self._begin_another_training(loop.session.step - (self._measured_at or 0))
            elif others is None and (self._newcomers or not loop.watchers):
                loop.faults.warn(
                    f"the epochs count from {epoch} again, and are drawn as one curve with those "
                    "before. If this is another training, such as the next fold, make a new "
                    "Recorder for it, with a folder of its own or with no log_dir."
                )
        if self._newcomers or self._measured_at is None:
            self._trained.note(_weights(self._loop.watchers))
        self._epoch = self._epoch if epoch is None else epoch
        self._measured_at, self._newcomers = self._loop.session.step, []

    def _begin_another_training(self, steps_done: int) -> None:
        """Closes the current recording and starts a new one, as for the next cross-validation fold.

        The new one watches the objects that were added since the last epoch or validation.
        `steps_done` of the steps so far were already the new training's.
        """
        newcomers = self._newcomers
        self._loop.close("finished")
        self._begin_training()
        for watched, _ in newcomers:
            self._watch(watched)
        if steps_done:
            self._loop.begin_at(StartingPoint(step=0)).advance(steps_done)

    def _describe(self, path: str, validated: str | None) -> SaveEvent:
        """Inspects the checkpoint at `path`, and returns the event that records its save.

        `validated`, the key of the weights that the metrics were measured on, is added to its
        details.
        """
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


def _flattened(objects: Iterable[Any]) -> Iterator[object]:
    """Yields the objects, and those in any lists and tuples among them."""
    for watched in objects:
        # An optax optimizer is a named tuple, and must stay whole.
        yield from _flattened(watched) if type(watched) in (list, tuple) else [watched]


def _weights(watchers: Iterable[Watcher]) -> list[Shaped]:
    """Returns the weights of all the watchers' optimizers."""
    return [weight for watcher in watchers for weight in watcher.weights()]
