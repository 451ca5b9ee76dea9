"""Counts the updates of Keras optimizers, without waiting for the device at each step.

Only the device knows whether a call of the training step was an update: loss scaling skips some,
and a `train_step` of the user's may make any number. So the counters and the rates' variables are
copied after a call and read later in bulk, and the run's step catches up then.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from operator import is_

from tb_lr_plugin._frameworks.keras.backends import is_variable
from tb_lr_plugin._frameworks.keras.optimizers import Leaf
from tb_lr_plugin._frameworks.keras.probe import CAPACITY, JaxState, Probe, Reading, new_probe
from tb_lr_plugin._frameworks.keras.protocols import Model, Variable
from tb_lr_plugin._frameworks.keras.rates import Asked, KerasRateReader
from tb_lr_plugin._record.session import Session

# Readings are read after a second, to keep the tab live. Slow steps would then each be waited for,
# so it also takes several calls, unless that leaves the log far behind.
_READ_AFTER_SECONDS, _READ_AFTER_CALLS, _READ_AT_THE_LATEST = 1.0, 8, 10.0


@dataclass(slots=True)
class Interval:
    """What happened between two copies of the optimizers' counters: steps run, rates computed."""

    #: How often the training step was called. With 0, only code of the user's has run.
    calls: int
    #: For each optimizer, the rates that it has asked its schedule for outside a compiled step.
    asked: list[list[Asked]]
    #: What is to be done once the updates up to here are recorded.
    actions: list[Callable[[], None]] = field(default_factory=list)


class UpdateCounter:
    """The base class that records Keras updates from bulk reads of their counters and rates.

    A copy of those variables is a "reading". A subclass records the interval between two.
    """

    def __init__(self, backend: str, model: Model | None = None) -> None:
        self.backend, self._model = backend, model
        self.readers: list[KerasRateReader] = []
        #: For each reader, its optimizer's counter as far as the updates are recorded.
        self.counts: list[int] = []
        #: The intervals whose readings are not yet read.
        self.waiting: list[Interval] = []
        self._probe: Probe | None = None
        #: For each reader, what gave the rate while the waiting readings were taken.
        self._sources: list[object] = []
        self._metric_variables: Sequence[Variable] = ()
        self._waiting_calls, self._last_read = 0, time.monotonic()
        self._is_reading = False

    @property
    def leaves(self) -> list[Leaf]:
        """The optimizers whose updates are counted."""
        return [reader.leaf for reader in self.readers]

    @property
    def counter(self) -> int:
        """The most updates that one of the optimizers has made, as far as they are recorded."""
        pairs = zip(self.readers, self.counts, strict=True)
        return max((count // reader.leaf.accumulation for reader, count in pairs), default=0)

    def add(self, reader: KerasRateReader, count: int) -> None:
        """Takes in another optimizer, whose counter stands at `count`."""
        self._change_probe()
        self.readers.append(reader)
        self.counts.append(count)

    def take(self, calls: int, state: JaxState | None = None, loss: object = 0.0) -> None:
        """Copies the counters and rates on the device after `calls` training steps.

        Now and then it also reads all the copies so far, and records their updates.
        """
        if self._is_reading:  # This is a signal's handler.
            return
        sources = [reader.source for reader in self.readers]
        if self._probe is None or not all(map(is_, sources, self._sources)):
            self._change_probe()
            self._probe, self._sources = self._new_probe(sources), sources
        interval = Interval(
            calls, [reader.take_asked() if calls else [] for reader in self.readers]
        )
        self._probe.take(state, loss)
        self.waiting.append(interval)
        self._waiting_calls += calls
        waited = time.monotonic() - self._last_read
        enough = self._waiting_calls >= _READ_AFTER_CALLS
        is_due = waited > (_READ_AFTER_SECONDS if enough else _READ_AT_THE_LATEST)
        if is_due or len(self.waiting) >= CAPACITY - 1 or self._is_live():
            self.read()

    def read(self) -> None:
        """Waits for the device, and records the updates in all counter copies not yet read."""
        if self._is_reading or not self._probe or not self.waiting:
            return
        try:
            self._is_reading = True
            intervals, self.waiting = self.waiting, []
            readings = self._probe.read()
            if len(readings) != len(intervals):  # Ctrl-C has struck in the middle of `take`.
                return
            for index, reader in enumerate(self.readers):
                reader.read_asked([asked for each in intervals for asked in each.asked[index]])
            counters = [id(leaf.counter) for leaf in self.leaves]
            for interval, reading in zip(intervals, readings, strict=True):
                self._record(interval, reading, [int(reading[key]) for key in counters])
        finally:
            self._is_reading = False
            self._waiting_calls, self._last_read = 0, time.monotonic()

    def _record(self, interval: Interval, reading: Reading, counts: list[int]) -> None:
        """Records the training steps of `interval`, given the variables' values at its end."""
        raise NotImplementedError

    def _advance(
        self, session: Session, counts: list[int], rates: Reading, known: bool = True
    ) -> list[int]:
        """Records the updates that took the counters to `counts`, and counts each optimizer's.

        `rates` has the rates' variables. Unless they are `known` to have had these values
        throughout, only the last update gets a point.
        """
        updates = []
        for reader, source, start, end in zip(
            self.readers, self._sources, self.counts, counts, strict=True
        ):
            updates.append(reader.record(session, start, end, source, rates.get(id(source)), known))
        self.counts = counts
        if any(updates):
            session.advance(max(updates))
        return updates

    def _is_live(self) -> bool:
        """Whether a schedule reads variables, so that each update must be recorded at once."""
        return any(reader.reads_variables for reader in self.readers)

    def _change_probe(self) -> None:
        """Records all pending updates, and has the variables to copy chosen anew next time."""
        self.read()
        self._probe = None

    def _new_probe(self, sources: list[object]) -> Probe:
        """Returns a copier of the optimizers' counters, rate variables and the loss's sums."""
        counters = [leaf.counter for leaf in self.leaves]
        # Optimizers may share one variable.
        variables = [*{id(s): s for s in sources if is_variable(s)}.values()]
        return new_probe(self.backend, self._model, counters, variables, self._metric_variables)
