"""One call of `fit`, from the callback's hooks to a session."""

from __future__ import annotations

import contextlib
import re
import weakref
from collections.abc import Callable, Mapping
from typing import Any

from tb_lr_plugin._format.records import Setup
from tb_lr_plugin._frameworks import ranks
from tb_lr_plugin._frameworks.keras import backends, optimizers, plan, workers
from tb_lr_plugin._frameworks.keras.other_callbacks import OtherCallbacks, find_list
from tb_lr_plugin._frameworks.keras.saves import SaveHooks
from tb_lr_plugin._frameworks.keras.steps import Steps
from tb_lr_plugin._frameworks.patches import Patches
from tb_lr_plugin._record.faults import Faults
from tb_lr_plugin._record.saves import SaveEvent
from tb_lr_plugin._record.session import Outcome, Session
from tb_lr_plugin._record.settings import Settings
from tb_lr_plugin._record.values import scalars

# Callbacks put the next rate among the metrics.
_NOT_A_METRIC = re.compile(r"lr|learning_rate(_.+)?")
_SET_THE_RATE = ("LearningRateScheduler", "ReduceLROnPlateau")
_END_OF_DATA = ("StopIteration", "OutOfRangeError")

# By model and folder. Keras skips `on_train_end` after an exception, so a fit can be left open.
_OPEN: dict[tuple[int, str], Fit] = {}
# By model, then folder: the step and the optimizer's count at which its last fit ended.
_ENDED: weakref.WeakKeyDictionary[Any, dict[str, tuple[int, int]]] = weakref.WeakKeyDictionary()


class Fit:
    """Begins at the first epoch's start, when every callback has restored what it will."""

    def __init__(self, settings: Settings, faults: Faults, callback: Any, epoch: int) -> None:
        self._model = model = callback.model
        self._key = id(model), settings.log_dir
        if stale := _OPEN.get(self._key):
            stale.close("interrupted")
        self._faults = faults
        self._patches, self._step_patches = Patches(), Patches()
        self._wrapper: object = None
        self._expecting_step = self._wrapper_works = False
        self._logged: set[str] = set()
        self._epochs = (callback.params or {}).get("epochs")
        self._epoch = epoch
        self._history = getattr(model, "history", None)
        #: As our callback got them; the callbacks after it add to the same dict.
        self._logs: Mapping[str, Any] | None = None
        self._closed = False

        callback_list = find_list(callback)
        self._others = OtherCallbacks(callback_list.callbacks if callback_list else [])
        self._undisturbed = callback_list is not None and not self._others.act_on_batches(callback)
        self._steps = Steps(model, self._undisturbed)
        self._session = self._begin(settings, epoch)
        setup = self._setup(callback.params or {})
        self._session.set_up(setup)
        #: The steps that are yet to be planned: those after the first, up to the second.
        self._unplanned = (self._session.step, setup.last_step) if setup.last_step else None
        self._saving = SaveHooks(model, self._others, faults, self._log_save, self._session.settle)
        self._wrap_step()
        #: Whether we run around the other callbacks' `on_epoch_end`, and not among them.
        self._surrounds = callback_list is not None
        if callback_list is not None:
            self._patches.wrap(callback_list, "on_epoch_end", self._around_epoch_end)
            self._patches.wrap(callback_list, "on_train_end", self._before_train_end)
            for hook in ("on_epoch_begin", "on_train_batch_begin", "on_train_batch_end"):
                self._patches.wrap(callback_list, hook, self._closing_on_error)
        self._patches.wrap(model, "evaluate", self._evaluate)
        _OPEN[self._key] = self

    def batch_begin(self) -> None:
        if self._closed:
            return
        self._saving.probe = None
        if getattr(self._model, "train_function", None) is not self._wrapper:
            self._step_patches.undo()  # A callback has compiled the model again.
            self._steps.close()
            self._sync()
            self._steps = Steps(self._model, self._undisturbed)
            self._wrap_step()
        if not self._wrapper_works:
            self._steps.poll(self._session)
        self._expecting_step = True

    def epoch_end(self, epoch: int, logs: Mapping[str, Any] | None) -> None:
        """Our own callback's turn."""
        self._logs = logs
        if not self._surrounds:
            self._before_callbacks(epoch, logs)
            self._after_callbacks(logs)

    def _before_callbacks(self, epoch: int, logs: Mapping[str, Any] | None) -> None:
        """The epoch is over, and no other callback has yet had its turn."""
        if not self._wrapper_works:
            self._steps.poll(self._session)
        self._steps.epoch_ended()
        self._epoch, self._logged = epoch + 1, set()
        self._saving.validated()
        self._log_metrics(logs, {})
        if not self._others.save_each_epoch():
            self._save_if_best()

    def _after_callbacks(self, logs: Mapping[str, Any] | None) -> None:
        """The other callbacks have added their metrics, changed the rate and saved."""
        state: dict[str, Any] = {}
        with self._faults.guard("record the callbacks' state"):
            state = self._state()
        self._log_metrics(logs, state)
        self._save_if_best()
        for reader in self._steps.readers:
            reader.check(self._faults)

    def close(self, outcome: Outcome | None = None) -> None:
        if self._closed:
            return
        self._closed = True
        _OPEN.pop(self._key, None)
        for part in (
            self._patches.undo,
            self._step_patches.undo,
            self._steps.close,
            self._saving.close,
        ):
            part()
        cut_short = getattr(self._model, "stop_training", False) and self._epoch != self._epochs
        self._session.close(outcome or ("early-stop" if cut_short else "finished"))
        _ENDED.setdefault(self._model, {})[self._key[1]] = self._session.step, self._steps.counter

    def _begin(self, settings: Settings, epoch: int) -> Session:
        counter, writes = self._steps.counter, ranks.is_writer()
        step, last_counter = _ENDED.get(self._model, {}).get(settings.log_dir, (0, None))
        if counter == last_counter:
            return Session(settings, self._faults, step=step, writes=writes)
        return Session(
            settings, self._faults, counter=counter, epoch=epoch, step=step, writes=writes
        )

    def _setup(self, params: Mapping[str, Any]) -> Setup:
        replicas, device = workers.hardware(self._model)
        batches = params.get("steps")
        plateau = bool(self._others.named("ReduceLROnPlateau"))
        if not batches or not self._epochs:
            return Setup(replicas, device, follows_metric=plateau)
        every = min((reader.leaf.accumulation for reader in self._steps.readers), default=1)
        last_step = self._session.step + int(batches) * (self._epochs - self._epoch) // every
        return Setup(replicas, device, int(batches) // every, last_step, plateau)

    def _plan(self, start: int, last: int) -> None:
        self._unplanned, session = None, self._session
        if not ranks.is_writer() or self._others.named(*_SET_THE_RATE):
            return
        with self._faults.guard("work out the plan"):
            if planned := plan.of_fit(self._model, self._steps, start, session.step, last):
                session.plan(planned)

    def _wrap_step(self) -> None:
        self._wrapper = None
        if getattr(self._model, "train_function", None) is not None:
            self._wrapper = self._step_patches.wrap(self._model, "train_function", self._train)

    def _train(self, original: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        if not self._expecting_step and self._model.history is not self._history:
            self.close("interrupted")  # This is a later `fit`, without us.
        if self._closed:
            return original(*arguments, **options)
        self._expecting_step, self._wrapper_works = False, True
        stateless = len(arguments) == 2
        try:
            self._steps.before(arguments[0] if stateless else None)
        except Exception as error:
            self._faults.report("record a step", error)
        try:
            result = original(*arguments, **options)
        except BaseException as error:
            if type(error).__name__ not in _END_OF_DATA:
                self._interrupted()
            elif not stateless:
                with self._faults.guard("record a step"):
                    self._steps.ran_out(self._session)
            raise
        try:
            self._steps.after(self._session, result[1] if stateless else None)
            if self._unplanned and self._session.step > self._unplanned[0]:
                self._plan(*self._unplanned)
        except Exception as error:
            self._faults.report("record a step", error)
        except BaseException:
            self._interrupted()
            raise
        return result

    def _closing_on_error(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        try:
            return original(*args, **kwargs)
        except BaseException:
            self._interrupted()
            raise

    def _evaluate(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        # Only `fit` passes this. A callback's own call may fail, and be caught, without ending it.
        if kwargs.get("_use_cached_eval_dataset"):
            return self._closing_on_error(original, *args, **kwargs)
        return original(*args, **kwargs)

    def _interrupted(self) -> None:
        with contextlib.suppress(Exception):  # On JAX the counter went with the failed call.
            self._steps.ran_out(self._session)
        self.close("interrupted")

    def _around_epoch_end(self, original: Callable[..., Any], epoch: int, logs: Any = None) -> None:
        with self._faults.guard("record an epoch"):
            self._before_callbacks(epoch, logs)
        self._logs = None
        self._closing_on_error(original, epoch, logs)
        with self._faults.guard("record an epoch"):
            self._after_callbacks(self._logs)

    def _before_train_end(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
        # From here on EarlyStopping and moving averages put other weights into the model.
        self.close()
        original(*args, **kwargs)

    def _log_metrics(self, logs: Mapping[str, Any] | None, state: Mapping[str, Any]) -> None:
        names = [name for name in logs or {} if name not in self._logged]
        self._logged.update(names)
        values = scalars({n: (logs or {})[n] for n in names if not _NOT_A_METRIC.fullmatch(n)})
        if values or state:
            self._session.log_metrics(values, self._epoch, self._steps.counter, state)

    def _state(self) -> dict[str, Any]:
        state: dict[str, Any] = {"callbacks": self._others.state()}
        # A callback may have changed the rate after the checkpoint was written.
        sources = [leaf.source for leaf in optimizers.leaves(self._model.optimizer)]
        if self._others.named("ReduceLROnPlateau") and not any(map(callable, sources)):
            state["next_rates"] = [backends.rate_of(source) for source in sources]
        return {key: value for key, value in state.items() if value}

    def _log_save(self, save: SaveEvent) -> None:
        self._session.log_save(save, self._steps.counter)

    def _save_if_best(self) -> None:
        if not self._session.settings.keep_best:
            return
        saving, begun = self._saving, self._saving.begun
        wanted = self._session.wants_save() and saving.is_as_validated()
        if workers.anyone_wants(self._model, wanted):
            self._session.save_if_best(saving.write, self._steps.counter)
            # Another worker, or a chief whose disk failed: the rest are waiting in a collective.
            if saving.begun == begun and workers.are_several(self._model):
                workers.save_and_discard(saving.write)

    def _sync(self) -> None:
        for name in ("state_sync", "jax_state_sync"):
            if hasattr(self._model, name):
                getattr(self._model, name)()
                return
