"""Follows a plain torch script: its optimizers, its calls of `torch.save` and its metrics."""

from __future__ import annotations

import atexit
import functools
import os
import sys
import threading
import weakref
from collections.abc import Mapping
from types import ModuleType
from typing import TYPE_CHECKING, Any

from tb_lr_plugin._launch.launch import Launch, rank
from tb_lr_plugin._launch.pending import Pending
from tb_lr_plugin._launch.tally import Tally
from tb_lr_plugin._launch.trainers import Trainers
from tb_lr_plugin._record.faults import Faults

if TYPE_CHECKING:
    from torch.optim import Optimizer

    from tb_lr_plugin._launch.training import Training


class TorchScript:
    """The hooks on torch, which turn what a script does into calls on a Recorder.

    Those that may run at every step catch their faults with `try`, which is cheaper than a `guard`.
    """

    def __init__(self, launch: Launch, faults: Faults, trainers: Trainers) -> None:
        self._launch, self._faults, self._trainers = launch, faults, trainers
        self._follows_renames = False
        self._start_afresh()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._start_afresh)

    def _start_afresh(self) -> None:
        """Resets all that is known of the script's training, at the start and in a forked child."""
        self._tally = Tally()
        self._training: Training | None = None
        self._training_thread: int | None = None
        self._pending: Pending | None = None
        #: The optimizers that have stepped since the training began, be they watched or not.
        self._known: weakref.WeakSet[Optimizer] = weakref.WeakSet()
        #: The optimizers that were made after the last update, and so may begin a new training.
        self._newly_made: weakref.WeakSet[Optimizer] = weakref.WeakSet()

    def patch(self, torch: ModuleType) -> None:
        """Hooks into torch, to learn of each new optimizer, optimizer step and `torch.save`."""
        optimizers = sys.modules["torch.optim.optimizer"]
        make, save = optimizers.Optimizer.__init__, torch.save

        @functools.wraps(make)
        def make_and_note(optimizer: Optimizer, *arguments: Any, **options: Any) -> None:
            make(optimizer, *arguments, **options)
            with self._faults.guard("follow a new optimizer"):
                self._made(optimizer)

        @functools.wraps(save)
        def save_and_note(obj: object, f: object, *arguments: Any, **options: Any) -> None:
            save(obj, f, *arguments, **options)
            with self._faults.guard("follow torch.save"):
                self._saved(obj, f)

        optimizers.Optimizer.__init__ = make_and_note
        # Pickle finds a function by the name of its module, so both places must hold the same one.
        for module in (torch, torch.serialization):
            vars(module)["save"] = save_and_note
        optimizers.register_optimizer_step_pre_hook(self._before_update)

    def measured(self, metrics: Mapping[str, float]) -> None:
        """Holds metrics that the script has logged or printed, to be recorded at its next update.

        Learning rates are left out, and so is all that comes while a framework's trainer runs.
        """
        if self._trainers.at_work or "torch" not in sys.modules:
            return
        try:
            self._tally.seen.update(metrics)
            pending = self._pending_now()
            for name, value in metrics.items():
                if _is_score(name, self._launch.monitor):
                    self._add_score(pending, name, value)
                elif not _is_rate(name):
                    pending.metrics[name] = value
        except Exception as error:
            self._faults.report("follow a metric", error)

    def closing_lines(self) -> list[str]:
        """Returns the lines to print at exit on what was and was not recorded from the script."""
        return list(self._tally.lines(self._launch))

    def _made(self, optimizer: Optimizer) -> None:
        """Notes a newly built optimizer, after logging the metrics and saves held until now."""
        if self._training:
            self._log_pending()  # What is reported from now on may belong to the next training.
        self._newly_made.add(optimizer)

    def _before_update(self, optimizer: Optimizer, *_: object) -> None:
        """Runs before each optimizer step, and logs the metrics and saves since the last one.

        An optimizer that has not stepped before begins to be watched.
        """
        try:
            if optimizer not in self._known:
                self._adopt(optimizer)
            if self._newly_made:
                self._newly_made.clear()
        except Exception as error:
            self._faults.report("follow an update", error)
        self._log_pending()

    def _adopt(self, optimizer: Optimizer) -> None:
        """Watches an optimizer that is about to make its first step, in the run that it belongs to.

        It joins the present training if it trains some of the same weights, as in a second phase,
        or was there from the start, as in a GAN. Otherwise it begins a new one, as in a next fold.
        """
        from tb_lr_plugin._record.recording import any_open

        self._known.add(optimizer)
        training = self._training
        if self._trainers.at_work or rank() != 0:
            return
        if training is None and any_open():
            self._launch.count_training()
            self._tally.has_own_recorder = True
            return
        if training and training.wraps_or_is_wrapped_by(optimizer):
            return
        is_new = optimizer in self._newly_made
        if training is None or (
            (is_new or training.has_a_score) and not training.shares_weights_with(optimizer)
        ):
            training = self._begin_training(takes_pending=is_new)
            self._known = weakref.WeakSet([optimizer])
        training.watch(optimizer)
        self._tally.optimizers.add(type(optimizer).__name__)

    def _begin_training(self, takes_pending: bool) -> Training:
        """Closes the current training's Recorder, if any, and starts a new run with a new one.

        With `takes_pending`, the metrics and saves that are not yet logged go to the new run.
        """
        from tb_lr_plugin import Recorder
        from tb_lr_plugin._launch.training import Training

        if self._training:
            if not takes_pending:
                self._log_pending()
            self._training.recorder.close()
        recorder = Recorder(**self._launch.arguments(self._launch.new_run()))
        self._training = Training(recorder, self._tally)
        self._training_thread = threading.get_ident()
        self._tally.trainings += 1
        return self._training

    def _add_score(self, pending: Pending, name: str, value: float) -> None:
        """Holds a validation metric for this step, with a sample of the weights that it is of."""
        self._tally.scores.add(name)
        training = self._training_on_this_thread()
        if training:
            training.has_a_score = True
        # A validation that logs each of its batches need not be looked at again and again.
        weights = training.sample() if training and name not in pending.repeated else None
        if not pending.add_score(name, value, weights):
            self._tally.of_other_weights.add(name)

    def _saved(self, saved: object, target: object) -> None:
        """Notes a finished `torch.save` and the weights in it, to be logged at the next update.

        A save to a buffer or on another thread is only noted for the summary at exit.
        """
        if self._training is None or self._trainers.at_work:
            return
        training = self._training_on_this_thread()
        name = target if isinstance(target, str | os.PathLike) else getattr(target, "name", None)
        if not isinstance(name, str | os.PathLike):
            # To pickle any tensor, torch saves its storage to a buffer. That is no checkpoint.
            self._tally.saved_to_a_buffer |= bool(training and training.inspect(saved, "").held)
            return
        path, pending = os.path.abspath(name), self._pending_now()
        pending.overwrite(path)
        if training is None:
            self._tally.saved_on_another_thread = True
            return
        pending.saves.append(training.inspect(saved, path))
        if not self._follows_renames:
            self._follows_renames = True
            sys.addaudithook(self._audit)

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        """Tracks renames and copies of saved files that are not yet logged, as an audit hook."""
        # Python also announces `os.replace`, `Path.rename` and `shutil.move` as "os.rename".
        if event in ("os.rename", "shutil.copyfile") and self._pending and self._pending.saves:
            with self._faults.guard("follow a renamed file"):
                source, target = (os.path.abspath(os.fsdecode(path)) for path in arguments[:2])
                self._pending.follow(source, target)

    def _training_on_this_thread(self) -> Training | None:
        """Returns the training, if this is its thread. No other thread may touch its tensors."""
        return self._training if threading.get_ident() == self._training_thread else None

    def _pending_now(self) -> Pending:
        """Returns the collector of this step's metrics and saves, after making one if need be."""
        if self._pending is None:
            self._pending = Pending()
            if self._training and not self._training.logs_at_exit:
                # Exit hooks run last first. The Recorder's own is there since the first update.
                self._training.logs_at_exit = True
                atexit.register(self._log_pending)
        return self._pending

    def _log_pending(self) -> None:
        """Hands the metrics and saves since the last update to the Recorder, and forgets them."""
        pending, self._pending = self._pending, None
        if pending and self._training:
            try:
                self._training.log(pending)
            except Exception as error:
                self._faults.report("log the script's metrics and saves", error)


@functools.lru_cache(maxsize=4096)
def _is_score(name: str, monitor: str | None) -> bool:
    """Whether a metric is the monitored one, or a held-out one whose better direction is known."""
    from tb_lr_plugin._analysis import names

    return name == monitor or (names.is_held_out(name) and names.direction(name) is not None)


@functools.lru_cache(maxsize=4096)
def _is_rate(name: str) -> bool:
    """Whether a metric's name is that of a learning rate."""
    from tb_lr_plugin._analysis import names

    return names.is_rate(name)
