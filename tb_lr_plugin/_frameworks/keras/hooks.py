"""One call of `fit`, from the callback's hooks to the engine."""

import math
import re
import weakref
from collections.abc import Callable, Mapping
from types import FrameType
from typing import Any

from tb_lr_plugin._checkpoints.formats.keras.files import KerasDetails
from tb_lr_plugin._format.records import Setup
from tb_lr_plugin._frameworks import ranks
from tb_lr_plugin._frameworks.adapter import Adapter
from tb_lr_plugin._frameworks.keras import (
    backends,
    hparams,
    optimizers,
    plan,
    private,
    weights,
    workers,
)
from tb_lr_plugin._frameworks.keras.evidence import KerasEvidence
from tb_lr_plugin._frameworks.keras.other_callbacks import OtherCallbacks
from tb_lr_plugin._frameworks.keras.protocols import CallbackList, FitCallback, Logs
from tb_lr_plugin._frameworks.keras.saves import KerasSaves
from tb_lr_plugin._frameworks.keras.steps import FitSteps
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

    def __init__(
        self, settings: Settings, faults: Faults, callback: FitCallback, epoch: int
    ) -> None:
        super().__init__(settings, faults, ranks.is_writer, callback.model)
        self._step_patches = Patches()
        self._wrapped_step: object = None
        self._expecting_step = self._wrapper_works = False
        self._logged: set[str] = set()
        self._epochs = (callback.params or {}).get("epochs")
        self._epoch = epoch
        #: How many of the epoch's batches are done, or None between two epochs.
        self._batches_done: int | None = None
        self._batches = (callback.params or {}).get("steps")
        self._history = getattr(self.model, "history", None)
        #: As our callback got them; the callbacks after it add to the same dict.
        self._logs: Logs | None = None
        self._closing_on_error(self._start, *private.find_fit(callback))

    def _start(self, callback_list: CallbackList | None, fit_frame: FrameType | None) -> None:
        """Begins the recording: logs the set-up, and wraps the step, saves and callback hooks."""
        if fit_frame:
            # No hook tells of a Ctrl-C in Keras's own code, but the frame of `fit` is then freed.
            fit_frame.f_locals[f"tb_lr_plugin {id(self)}"] = _Closer(self)
        patches = Patches()
        self.on_close(patches.undo)
        self.on_close(self._step_patches.undo)
        self._others = OtherCallbacks(callback_list.callbacks if callback_list else [])
        self._evidence = KerasEvidence(self._others.named(*_SET_THE_RATE))
        self._undisturbed = callback_list is not None and not self._others.act_on_batches()
        self._watch_step()
        session = self.begin(self._epoch)
        session.set_up(setup := self._setup())
        #: The steps that are yet to be planned: those after the first, up to the second.
        self._unplanned = (session.step, setup.last_step) if setup.last_step else None
        self._log_hparams()
        self._saves = KerasSaves(self, self._others, self._position)
        #: Whether we run around the other callbacks' `on_epoch_end`, and not among them.
        self._surrounds = callback_list is not None
        if callback_list is not None:
            patches.wrap(callback_list, "on_epoch_end", self._around_epoch_end)
            patches.wrap(callback_list, "on_train_end", self._before_train_end)
            for hook in ("on_epoch_begin", "on_train_batch_begin", "on_train_batch_end"):
                patches.wrap(callback_list, hook, self._closing_on_error)
        patches.wrap(self.model, "evaluate", self._evaluate)

    def counter(self) -> int:
        """Returns the highest count of updates among the optimizers, as far as recorded."""
        return self._steps.counter

    def catch_up(self) -> None:
        """Waits for the device, and records all updates made so far."""
        if self.begun:
            self._steps.catch_up()

    def sample(self) -> object:
        """Returns checksums of a few weights, or None if SwapEMAWeights swaps them."""
        # With averages swapped in and out, the saves themselves say where the validated ones are.
        return None if self._others.ema() else weights.sample(self.model.trainable_weights)

    def batch_begin(self, batch: int) -> None:
        """Notes that a batch begins, and follows a model that has been compiled again."""
        if self.closed:
            return
        step = getattr(self.model, "train_function", None)
        if step is not self._wrapped_step and step and not self._step_patches.intact():
            self.catch_up()  # A callback has compiled the model again.
            self._step_patches.undo()
            private.attach_state(self.model)
            self._watch_step()
        self._poll_unless_wrapped()
        self._expecting_step, self._batches_done = True, batch

    def validated(self, values: Mapping[str, float]) -> None:
        """Logs metrics from a user's callback, and saves the weights if they are the best."""
        self._poll_unless_wrapped()
        self.catch_up()
        private.attach_state(self.model)
        ending = self._batches_done is None and self.session.has_stepped
        self.session.write_off_vanished_saves()
        self.log_metrics(values, self._epoch if ending else None, self._state())
        self._save_if_best(others_may=ending and self._others.save_each_epoch())

    def epoch_end(self, epoch: int, logs: Logs | None) -> None:
        """Handles our callback's `on_epoch_end`: logs the epoch, unless our wrapper will."""
        self._logs = logs
        if not self._surrounds and not self.closed:
            self._before_callbacks(epoch, logs)
            self._after_callbacks(logs)

    def end(self) -> None:
        """Closes the recording of a `fit` that has not failed."""
        stopped = getattr(self.model, "stop_training", False)
        self.finish(cut_short=stopped and self._epoch != self._epochs)

    def _before_callbacks(self, epoch: int, logs: Logs | None) -> None:
        """Logs an epoch's metrics before other callbacks run, and saves a best if none will."""
        self._poll_unless_wrapped()
        self._steps.epoch_ended()
        self._epoch, self._batches_done, self._logged = epoch + 1, None, set()
        self._log_metrics(logs, {})
        self.note_weights()  # A callback may add the monitored metric after another changed them.
        self._save_if_best(others_may=self._others.save_each_epoch())

    def _after_callbacks(self, logs: Logs | None) -> None:
        """Records what the other callbacks did at an epoch's end: metrics, rates and saves."""
        self._log_metrics(logs, self._state())
        self._save_if_best()
        for reader in self._steps.readers:
            reader.check(self.faults)
        self._evidence.look(self.session, self._steps.leaves, self._steps.counts)

    def _setup(self) -> Setup:
        """Returns the run's replicas, device, updates per epoch and last step, where known."""
        replicas, device = workers.hardware(self.model)
        batches = self._batches
        plateau = bool(self._others.named("ReduceLROnPlateau"))
        if not batches or not self._epochs:
            return Setup(replicas, device, follows_metric=plateau)
        every = min((reader.leaf.accumulation for reader in self._steps.readers), default=1)
        last_step = self.session.step + int(batches) * (self._epochs - self._epoch) // every
        return Setup(replicas, device, int(batches) // every, last_step, plateau)

    def _watch_step(self) -> None:
        """Starts a new count of updates, and wraps the model's `train_function` to feed it."""
        self._steps = FitSteps(self, self._step_patches, self._undisturbed)
        if getattr(self.model, "train_function", None) is not None:
            self._step_patches.wrap(self.model, "train_function", self._train)
            self._wrapped_step = self.model.train_function

    def _poll_unless_wrapped(self) -> None:
        """Looks at the optimizers, as long as the loop has not called our `train_function`."""
        if not self._wrapper_works:
            self._steps.poll()

    def _train(self, original: Callable[..., Any], *arguments: Any, **options: object) -> object:
        """Calls `model.train_function`, and records the rates and loss of its updates.

        If the call raises, the recording is closed as interrupted.
        """
        if not (self._expecting_step or self.closed) and self.model.history is not self._history:
            self.close("interrupted")  # This is a later `fit`, without us.
        if self.closed:
            return original(*arguments, **options)
        self._expecting_step, self._wrapper_works = False, True
        steps, stateless = self._steps, len(arguments) == 2
        try:
            try:
                steps.before(arguments[0] if stateless else None)
            except Exception as error:
                self.faults.report("record a step", error)
            result = original(*arguments, **options)
            try:
                steps.after(*(result if stateless else (result, None)))
                self._batches_done = (self._batches_done or 0) + steps.batches_per_call
                if self._unplanned or steps.calls == 1:
                    self._after_early_call()
            except Exception as error:
                self.faults.report("record a step", error)
        except BaseException as error:
            if type(error).__name__ not in _END_OF_DATA:
                self.close("interrupted", error)
            raise
        return result

    def _after_early_call(self) -> None:
        """Logs the hyperparameters after the first step, and the planned rates after an update.

        Loss scaling may skip the first updates, so it tries again at steps 2, 4, 8 and so on.
        """
        if self._steps.calls.bit_count() > 1:  # Ever fewer are waited for.
            return
        self._steps.catch_up()
        if self._steps.calls == 1:
            self._log_hparams()
        if self._unplanned and (now := self.session.step) > self._unplanned[0]:
            (start, last), self._unplanned = self._unplanned, None
            if not self._others.named(*_SET_THE_RATE):
                self.plan(lambda: plan.of_fit(self.model, self._steps, start, now, last))

    def _closing_on_error(
        self, original: Callable[..., object], *args: object, **kwargs: object
    ) -> object:
        """Calls a function, and ends the recording as interrupted if that raises."""
        try:
            return original(*args, **kwargs)
        except BaseException as error:
            self.close("interrupted", error)
            raise

    def _evaluate(self, original: Callable[..., object], *args: object, **kwargs: object) -> object:
        """Wraps `model.evaluate`, to read the last losses before validation resets the metrics."""

        def validate() -> object:
            with self.faults.guard("record the last steps"):
                self._steps.epoch_ended()
            return original(*args, **kwargs)

        # A callback's own call may fail, and be caught, without ending the training.
        if kwargs.get(private.FROM_FIT):
            return self._closing_on_error(validate)
        return original(*args, **kwargs)

    def _around_epoch_end(
        self, original: Callable[..., object], epoch: int, logs: Logs | None = None
    ) -> None:
        """Wraps all callbacks' `on_epoch_end`, to record the epoch before and after they run."""

        def end_epoch() -> None:
            with self.faults.guard("record an epoch"):
                self._before_callbacks(epoch, logs)
            self._logs = None
            original(epoch, logs)
            with self.faults.guard("record an epoch"):
                self._after_callbacks(self._logs)

        self._closing_on_error(end_epoch)

    def _before_train_end(
        self, original: Callable[..., object], *args: object, **kwargs: object
    ) -> None:
        """Closes the recording, and only then runs the callbacks' `on_train_end`."""
        # From here on EarlyStopping and moving averages put other weights into the model.
        self._closing_on_error(self.end)
        original(*args, **kwargs)

    def _log_metrics(self, logs: Logs | None, state: Mapping[str, object]) -> None:
        """Logs the metrics in `logs` that are new this epoch, without learning rates.

        `state` is stored with them, for a resume from their checkpoint.
        """
        names = [name for name in logs or {} if name not in self._logged]
        self._logged.update(names)
        values = scalars({n: (logs or {})[n] for n in names if not _NOT_A_METRIC.fullmatch(n)})
        if self.settings.monitor in values:
            self.session.write_off_vanished_saves()
        if values or state:
            self.log_metrics(values, self._epoch, state)

    def _log_hparams(self) -> None:
        """Logs the settings. Keras tells no callback the batch size, but its own step counts it."""
        model, steps = self.model, self._steps
        is_stock = backends.is_stock(type(model).train_step) and "train_step" not in vars(model)
        with self.faults.guard("record the settings"):
            samples = steps.losses.samples if is_stock and not workers.are_several(model) else 0
            batch_size = samples // steps.batches_per_call or None
            self.session.log_hparams(hparams.of_training(steps.leaves, batch_size))

    def _position(self) -> KerasDetails:
        """Returns the epochs and batches done so far, for a checkpoint. Empty between epochs."""
        if self._batches_done is None:
            return KerasDetails()
        if self._batches_done >= (self._batches or math.inf):
            return KerasDetails(epochs_done=self._epoch + 1, batches_done=0)
        return KerasDetails(epochs_done=self._epoch, batches_done=self._batches_done)

    def _state(self) -> KerasDetails:
        """Returns what a resume needs and a checkpoint lacks: callbacks' state, the next rates."""
        state = KerasDetails()
        with self.faults.guard("record the callbacks' state"):
            if callbacks := self._others.state():
                state["callbacks"] = callbacks
            # A callback may have changed the rate after the checkpoint was written.
            sources = [leaf.source for leaf in optimizers.leaves(self.model.optimizer)]
            if self._others.named("ReduceLROnPlateau") and not any(map(callable, sources)):
                state["next_rates"] = [backends.rate_of(source) for source in sources]
        return state

    def _save_if_best(self, others_may: bool = False) -> None:
        """Saves the weights if they are among the best. See `should_save` for `others_may`."""
        saves, begun = self._saves, self._saves.begun
        if self.settings.keep_best and workers.anyone_wants(
            self.model, self.should_save(others_may)
        ):
            self.save(saves.write)
            # Another worker, or a chief whose disk failed: the rest are waiting in a collective.
            if saves.begun == begun and workers.are_several(self.model):
                workers.save_and_discard(saves.write)


class _Closer:
    """An object that closes a recording as it is freed, unless that is closed or gone by then."""

    def __init__(self, recording: KerasFit) -> None:
        self._recording = weakref.ref(recording)

    def __del__(self) -> None:
        if recording := self._recording():
            recording.abandon()
