"""One call of `fit`, from the callback's hooks to the engine."""

import contextlib
import math
import re
from collections.abc import Callable, Mapping
from typing import Any

from tb_lr_plugin._checkpoints.formats.keras.files import Details
from tb_lr_plugin._format.records import Setup
from tb_lr_plugin._frameworks import ranks
from tb_lr_plugin._frameworks.adapter import Adapter
from tb_lr_plugin._frameworks.keras import backends, hparams, optimizers, plan, weights, workers
from tb_lr_plugin._frameworks.keras.evidence import KerasEvidence
from tb_lr_plugin._frameworks.keras.losses import BatchLosses
from tb_lr_plugin._frameworks.keras.other_callbacks import OtherCallbacks, find_list
from tb_lr_plugin._frameworks.keras.saves import SaveHooks
from tb_lr_plugin._frameworks.keras.steps import Steps
from tb_lr_plugin._frameworks.patches import Patches
from tb_lr_plugin._record.faults import Faults
from tb_lr_plugin._record.settings import Settings
from tb_lr_plugin._record.values import scalars

# Callbacks put the next rate among the metrics.
_NOT_A_METRIC = re.compile(r"lr|learning_rate(_.+)?")
_SET_THE_RATE = ("LearningRateScheduler", "ReduceLROnPlateau")
_END_OF_DATA = ("StopIteration", "OutOfRangeError")


class KerasFit(Adapter):
    """The recording of one `fit`.

    It begins at the first epoch's start, when every callback has restored what it will.
    """

    def __init__(self, settings: Settings, faults: Faults, callback: Any, epoch: int) -> None:
        super().__init__(settings, faults, ranks.is_writer, model := callback.model)
        patches, self._step_patches = Patches(), Patches()
        self.on_close(patches.undo)
        self.on_close(self._step_patches.undo)
        self._expecting_step = self._wrapper_works = False
        self._logged: set[str] = set()
        self._epochs = (callback.params or {}).get("epochs")
        self._epoch = epoch
        #: How many of its batches are done, or None between two epochs.
        self._batches_done: int | None = None
        self._batches = (callback.params or {}).get("steps")
        self._history = getattr(model, "history", None)
        #: As our callback got them; the callbacks after it add to the same dict.
        self._logs: Mapping[str, Any] | None = None

        callback_list = find_list(callback)
        self._others = OtherCallbacks(callback_list.callbacks if callback_list else [])
        self._evidence = KerasEvidence(self._others.named("ReduceLROnPlateau"))
        self._undisturbed = callback_list is not None and not self._others.act_on_batches()
        self._steps = Steps(model, self._undisturbed)
        self.on_close(lambda: self._steps.close())
        session = self.begin(epoch)
        session.set_up(setup := self._setup())
        #: The steps that are yet to be planned: those after the first, up to the second.
        self._unplanned = (session.step, setup.last_step) if setup.last_step else None
        self._losses = BatchLosses(model, session, self._undisturbed)
        self._has_stepped = False
        self._log_hparams()
        self._saves = SaveHooks(self, self._others, self._position)
        self._wrap_step()
        #: Whether we run around the other callbacks' `on_epoch_end`, and not among them.
        self._surrounds = callback_list is not None
        if callback_list is not None:
            patches.wrap(callback_list, "on_epoch_end", self._around_epoch_end)
            patches.wrap(callback_list, "on_train_end", self._before_train_end)
            for hook in ("on_epoch_begin", "on_train_batch_begin", "on_train_batch_end"):
                patches.wrap(callback_list, hook, self._closing_on_error)
        patches.wrap(model, "evaluate", self._evaluate)

    def counter(self) -> int:
        return self._steps.counter

    def sample(self) -> object:
        # With averages swapped in and out, the saves themselves say where the validated ones are.
        return None if self._others.ema() else weights.sample(self.model.trainable_weights)

    def batch_begin(self, batch: int) -> None:
        if self.closed:
            return
        if not self._step_patches.intact() and getattr(self.model, "train_function", None):
            self._step_patches.undo()  # A callback has compiled the model again.
            self._steps.close()
            self._sync()
            self._steps = Steps(self.model, self._undisturbed)
            self._losses = BatchLosses(self.model, self.session, self._undisturbed)
            self._wrap_step()
        if not self._wrapper_works:
            self._steps.poll(self.session)
        self._expecting_step, self._batches_done = True, batch

    def validated(self, values: Mapping[str, float]) -> None:
        """A callback of the user's has measured the current weights."""
        if not self._wrapper_works:
            self._steps.poll(self.session)
        self._sync()
        ending = self._batches_done is None and self.session.has_stepped
        self.log_metrics(values, self._epoch if ending else None, self._state())
        self._save_if_best(others_may=ending and self._others.save_each_epoch())

    def epoch_end(self, epoch: int, logs: Mapping[str, Any] | None) -> None:
        """Our own callback's turn."""
        self._logs = logs
        if not self._surrounds and not self.closed:
            self._before_callbacks(epoch, logs)
            self._after_callbacks(logs)

    def end(self) -> None:
        stopped = getattr(self.model, "stop_training", False)
        self.finish(cut_short=stopped and self._epoch != self._epochs)

    def _before_callbacks(self, epoch: int, logs: Mapping[str, Any] | None) -> None:
        """The epoch is over, and no other callback has yet had its turn."""
        if not self._wrapper_works:
            self._steps.poll(self.session)
        self._steps.epoch_ended()
        self._end_losses()
        self._epoch, self._batches_done, self._logged = epoch + 1, None, set()
        self._log_metrics(logs, {})
        self.note_weights()  # A callback may add the monitored metric after another changed them.
        self._save_if_best(others_may=self._others.save_each_epoch())

    def _after_callbacks(self, logs: Mapping[str, Any] | None) -> None:
        """The other callbacks have added their metrics, changed the rate and saved."""
        self._log_metrics(logs, self._state())
        self._save_if_best()
        for reader in self._steps.readers:
            reader.check(self.faults)
        self._evidence.look(self.session, self._steps.leaves, self._steps.counts)

    def _setup(self) -> Setup:
        replicas, device = workers.hardware(self.model)
        batches = self._batches
        plateau = bool(self._others.named("ReduceLROnPlateau"))
        if not batches or not self._epochs:
            return Setup(replicas, device, follows_metric=plateau)
        every = min((reader.leaf.accumulation for reader in self._steps.readers), default=1)
        last_step = self.session.step + int(batches) * (self._epochs - self._epoch) // every
        return Setup(replicas, device, int(batches) // every, last_step, plateau)

    def _plan(self, start: int, last: int) -> None:
        self._unplanned = None
        if not self._others.named(*_SET_THE_RATE):
            self.plan(lambda: plan.of_fit(self.model, self._steps, start, self.session.step, last))

    def _wrap_step(self) -> None:
        if getattr(self.model, "train_function", None) is not None:
            self._step_patches.wrap(self.model, "train_function", self._train)

    def _train(self, original: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        if not (self._expecting_step or self.closed) and self.model.history is not self._history:
            self.close("interrupted")  # This is a later `fit`, without us.
        if self.closed:
            return original(*arguments, **options)
        self._expecting_step, self._wrapper_works = False, True
        session, stateless = self.session, len(arguments) == 2
        state = arguments[0] if stateless else None
        try:
            self._steps.before(state)
            self._losses.before(state)
        except Exception as error:
            self.faults.report("record a step", error)
        try:
            result = original(*arguments, **options)
        except BaseException as error:
            if type(error).__name__ not in _END_OF_DATA:
                self._interrupted(error)
            elif not stateless:
                with self.faults.guard("record a step"):
                    self._steps.ran_out(self.session)
            raise
        try:
            logs, state = result if stateless else (result, None)
            self._steps.after(session, state)
            self._batches_done = (self._batches_done or 0) + self._steps.batches_per_call
            if self._unplanned and session.step > self._unplanned[0]:
                self._plan(*self._unplanned)
            self._losses.after(logs, state)
            if not self._has_stepped:
                self._has_stepped = True
                self._log_hparams()
        except Exception as error:
            self.faults.report("record a step", error)
        except BaseException as error:
            self._interrupted(error)
            raise
        return result

    def _closing_on_error(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        try:
            return original(*args, **kwargs)
        except BaseException as error:
            self._interrupted(error)
            raise

    def _evaluate(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        # Only `fit` passes this. A callback's own call may fail, and be caught, without ending it.
        if kwargs.get("_use_cached_eval_dataset"):
            self._end_losses()
            return self._closing_on_error(original, *args, **kwargs)
        return original(*args, **kwargs)

    def _interrupted(self, error: BaseException) -> None:
        with contextlib.suppress(Exception):  # On JAX the counter went with the failed call.
            self._steps.ran_out(self.session)
        self.close("interrupted", error)

    def _around_epoch_end(self, original: Callable[..., Any], epoch: int, logs: Any = None) -> None:
        with self.faults.guard("record an epoch"):
            self._before_callbacks(epoch, logs)
        self._logs = None
        self._closing_on_error(original, epoch, logs)
        with self.faults.guard("record an epoch"):
            self._after_callbacks(self._logs)

    def _before_train_end(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
        # From here on EarlyStopping and moving averages put other weights into the model.
        self.end()
        original(*args, **kwargs)

    def _log_metrics(self, logs: Mapping[str, Any] | None, state: Mapping[str, Any]) -> None:
        names = [name for name in logs or {} if name not in self._logged]
        self._logged.update(names)
        values = scalars({n: (logs or {})[n] for n in names if not _NOT_A_METRIC.fullmatch(n)})
        if values or state:
            self.log_metrics(values, self._epoch, state)

    def _end_losses(self) -> None:
        with self.faults.guard("record the loss"):
            self._losses.epoch_ended()

    def _log_hparams(self) -> None:
        """Keras tells no callback the batch size, but its own step counts the samples."""
        counted = self._steps.is_stock and not workers.are_several(self.model)
        with self.faults.guard("record the settings"):
            samples = self._losses.samples() if counted else None
            batch_size = samples // self._steps.batches_per_call if samples else None
            self.session.log_hparams(hparams.of_fit(self._steps.leaves, batch_size))

    def _position(self) -> Details:
        """Where the current weights stand in the data, unless an epoch has just ended."""
        if self._batches_done is None:
            return Details()
        if self._batches_done >= (self._batches or math.inf):
            return Details(epochs_done=self._epoch + 1, batches_done=0)
        return Details(epochs_done=self._epoch, batches_done=self._batches_done)

    def _state(self) -> Details:
        state = Details()
        with self.faults.guard("record the callbacks' state"):
            if callbacks := self._others.state():
                state["callbacks"] = callbacks
            # A callback may have changed the rate after the checkpoint was written.
            sources = [leaf.source for leaf in optimizers.leaves(self.model.optimizer)]
            if self._others.named("ReduceLROnPlateau") and not any(map(callable, sources)):
                state["next_rates"] = [backends.rate_of(source) for source in sources]
        return state

    def _save_if_best(self, others_may: bool = False) -> None:
        saves, begun = self._saves, self._saves.begun
        if self.settings.keep_best and workers.anyone_wants(
            self.model, self.should_save(others_may)
        ):
            self.save(saves.write)
            # Another worker, or a chief whose disk failed: the rest are waiting in a collective.
            if saves.begun == begun and workers.are_several(self.model):
                workers.save_and_discard(saves.write)

    def _sync(self) -> None:
        for name in ("state_sync", "jax_state_sync"):
            if hasattr(self.model, name):
                getattr(self.model, name)()
                return
