"""Counts the updates of `fit`, from around `model.train_function`.

No callback runs between the start and the end of that call, so their order cannot matter.
"""

import time

from tb_lr_plugin._frameworks.keras import backends, optimizers
from tb_lr_plugin._frameworks.keras.losses import BatchLosses
from tb_lr_plugin._frameworks.keras.probe import JaxState, Reading
from tb_lr_plugin._frameworks.keras.protocols import Logs, Model
from tb_lr_plugin._frameworks.keras.rates import KerasRateReader
from tb_lr_plugin._frameworks.keras.updates import Interval, UpdateCounter
from tb_lr_plugin._frameworks.patches import Patches, unwrapped
from tb_lr_plugin._record.faults import suppress
from tb_lr_plugin._record.recording import Recording

# A reading costs 100 to 300 µs, since the step has emptied the processor's caches. Each of the
# first calls gets one, to show an early blow-up and a step that assigns its own rate. Later calls
# share one where it would otherwise add over about 0.1% to their time.
_READ_SINGLY = 100
_SECONDS_APART = 0.2


class FitSteps(UpdateCounter):
    """Records the updates, rates and losses of one compiled training step during `fit`.

    Compiling the model again calls for a new one.
    """

    def __init__(self, recording: Recording, patches: Patches, undisturbed: bool) -> None:
        """Watches the recording's model. It is `undisturbed` if no batch hook is the user's."""
        model: Model = recording.model
        super().__init__(backends.name_of(model), model)
        self._recording, self._patches, self._undisturbed = recording, patches, undisturbed
        function = unwrapped(getattr(model, "train_function", None))
        for leaf in optimizers.leaves_of_model(model):
            self.add(KerasRateReader(leaf, patches, model, function), leaf.count())
        self.losses = BatchLosses(model)
        self.batches_per_call = int(backends.rate_of(getattr(model, "steps_per_execution", 1) or 1))
        #: How often the step has been called, and how often since the last reading.
        self.calls = self._unread = 0
        #: A reading that several calls share waits for a whole number of updates.
        self._pace = min((leaf.accumulation for leaf in self.leaves), default=1)
        #: Calls may share a reading, since the updates between two can be told from the counters.
        self._is_steady = undisturbed
        self._due = 0.0
        #: The last reading has the values with which the next call will begin.
        self._is_current = False
        self._in_call = self._is_polled = False
        self._state: JaxState | None = None
        self._logs: Logs | None = None
        self._last: Reading = {}

    def before(self, state: JaxState | None) -> None:
        """Copies the counters, rates and loss sums before a step, if they may have been changed."""
        # On JAX the state is a new object if a callback has had access to it.
        untouched = self._undisturbed or (state is not None and state is self._state)
        if not (self._is_current and untouched):
            for reader in self.readers:
                reader.take_asked()  # What a callback has read is not what an update applies.
            self.take(0, state)
            self._is_current, self._is_polled = True, False
        self._state, self._in_call = state, True

    def after(self, logs: Logs | None, state: JaxState | None) -> None:
        """Counts a finished step, and copies the counters, rates and loss sums if that is due."""
        self._logs, self._state, self._in_call = logs, state, False
        self.calls += 1
        self._unread += 1
        if self._is_steady and self.calls > _READ_SINGLY:
            if (now := time.perf_counter()) < self._due or self.calls % self._pace:
                return
            self._due = now + _SECONDS_APART
        elif self.calls == 1:
            self._after_first_call()
        self._take_unread()

    def poll(self) -> None:
        """Copies the counters and rates, in a loop that does not call `train_function`.

        Call it as each batch begins: a variable rate is taken as it was at the last call.
        """
        self._is_polled = True
        self.take(1)

    def catch_up(self) -> None:
        """Records all updates so far. It waits for the device."""
        if self._unread or self._in_call:
            # On JAX, a call that is under way or has failed may have deleted the state.
            with suppress(RuntimeError, ValueError):
                self._take_unread()
        self.read()

    def epoch_ended(self) -> None:
        """Records the rest of an epoch. Call it before validation resets the metrics."""
        self.catch_up()
        self._is_current = self._in_call = False
        self._state = self._logs = None

    def _take_unread(self) -> None:
        """Copies the counters, rates and loss once, for all steps since they were last copied."""
        calls, self._unread = self._unread, 0
        self.take(calls or 1, self._state, self.losses.returned(self._logs) if calls else 0.0)

    def _after_first_call(self) -> None:
        """Finds the loss's metric and a MultiOptimizer's parts, which the first call builds."""
        self._change_probe()
        found = optimizers.leaves_of_model(self._recording.model)
        for leaf in optimizers.new_among(found, self.leaves):
            self.add(KerasRateReader(leaf, self._patches, self._model), 0)
        self._metric_variables = self.losses.find(self._logs, self._state)

    def _record(self, interval: Interval, reading: Reading, counts: list[int]) -> None:
        """Records the rates and the loss of the training steps between two device readings.

        If no step ran between them, it only takes the new counters and sums as the baseline.
        """
        last, self._last = self._last, reading
        if not interval.calls:
            self.counts = counts
            self.losses.restart(reading)
            return
        session = self._recording.session
        if self._is_polled:
            self._advance(session, counts, last)
            return
        rates = (key for key in map(id, self._sources) if key in last and key in reading)
        unchanged = all(last[key] == reading[key] for key in rates)
        updates = self._advance(session, counts, reading, unchanged or interval.calls == 1)
        # The step itself, or another thread, assigns a rate; or the optimizers take turns.
        paces = {made for made, count in zip(updates, counts, strict=True) if count}
        if not unchanged or len(paces) > 1 or self._is_live():
            self._is_steady = False
        self.losses.add(session, reading, interval.calls, any(updates))
