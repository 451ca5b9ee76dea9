"""Watches an optax optimizer, whose states the loop hands to `Recorder.step`."""

import math
import time
from collections.abc import Callable
from functools import partial

import jax

from tb_lr_plugin._format.records import Setup
from tb_lr_plugin._frameworks.jax.rate_walk import follow
from tb_lr_plugin._frameworks.jax.rates import OptaxRateReader, StateCopy, StateValues, is_ready
from tb_lr_plugin._frameworks.jax.variables import arrays_of
from tb_lr_plugin._frameworks.loop import Loop, Watcher
from tb_lr_plugin._record.rates import SeriesBuffer
from tb_lr_plugin._record.session import Session

#: How often the states that the device has finished are read. It keeps the tab live.
_READ_SECONDS = 1.0
# A longer leap of the count is taken for a restore, not for updates under `lax.scan`.
_MAX_UPDATES_IN_ONE_GO = 1_000_000


def watch(optimizer: object, loop: Loop) -> Watcher:
    """Returns a watcher of an optax optimizer, which replaces any earlier one in `loop`."""
    make_room(loop)
    return OptaxWatcher(optimizer, loop)


def make_room(loop: Loop) -> None:
    """Removes the loop's earlier optax watcher. Raises TypeError if that has not stepped yet."""
    if earlier := _watcher(loop):
        if not earlier.has_stepped:
            raise TypeError(
                "Watch several optax optimizers as one dict, such as {'generator': ..., "
                "'critic': ...}, and pass `step` a dict of their states. Of an nnx.Optimizer, "
                "these are its `tx` and its `opt_state`."
            )
        loop.catch_up()
        loop.watchers.remove(earlier)


def step(state: object, loop: Loop) -> None:
    """Hands the state after an update to the loop's optax watcher, adding one if need be."""
    watcher = _watcher(loop)
    if watcher is None:
        loop.add(watcher := OptaxWatcher(None, loop))
    watcher.note(state)


def resolve(optimizer: object, state: object = None) -> dict[str, float]:
    """The rate of each group's next update. `optimizer` is None if only the state is known."""
    if state is None:
        raise TypeError(
            "An optax optimizer does not know its step. "
            "Call resolve_learning_rates(optimizer, opt_state)."
        )
    with jax.transfer_guard("allow"):
        groups = follow(optimizer, arrays_of(state), "next")
        rates = {group.name: float(group.rate) for group in groups}
    if unknown := next((group for group in groups if math.isnan(rates[group.name])), None):
        why = "Call resolve_learning_rates(optimizer, opt_state): the state alone does not show it."
        if optimizer is not None:
            why = unknown.unknown or "Its schedule has a state of its own."
        raise ValueError(f"The next rate of {unknown.name!r} is not known. {why}")
    return rates


class OptaxWatcher(Watcher):
    """The watcher of an optax optimizer.

    Only the device knows whether a call was an update, so the run's step catches up later.
    """

    def __init__(self, optimizer: object, loop: Loop) -> None:
        super().__init__(optimizer, loop)
        self.transformation = optimizer
        self._reader: OptaxRateReader | None = None
        #: The unread copies, each with what waits for its step to be known.
        self._snapshots: list[tuple[StateCopy, list[Callable[[], None]]]] = []
        self._due = 0.0
        self._before: StateValues | None = None
        self._counter: int | None = None
        self._session: Session | None = None
        self._tracks: dict[int, SeriesBuffer] = {}

    @property
    def has_stepped(self) -> bool:
        """Whether any optimizer state has been handed in yet."""
        return self._reader is not None

    def counter(self) -> int | None:
        """Returns the update count in the last state read, or None if it has none."""
        return self._counter

    def poll(self, session: Session) -> int | None:
        """Warns that `step` was called without the optimizer's state, and counts nothing."""
        self.loop.faults.warn("an optax optimizer's rate needs its state: call `step(opt_state)`.")
        return None

    def note(self, state: object) -> None:
        """Copies the scalars of the state that an update has returned, and reads earlier copies."""
        if self._reader is None:
            self._reader = OptaxRateReader(self.transformation, state)
        self._snapshots.append((self._reader.snapshot(state), []))
        if (now := time.monotonic()) >= self._due:
            count, self._due = len(self._snapshots), now + _READ_SECONDS
            # The first is waited for: it tells where the attempt starts.
            while self._before and count and not is_ready(self._snapshots[count - 1][0]):
                count -= 1
            self.loop.uninterrupted(partial(self._read, count))

    def defer(self, action: Callable[[], None]) -> bool:
        """Queues `action` behind states not yet read from the device. False if there are none."""
        if self._snapshots:
            self._snapshots[-1][1].append(action)
        return bool(self._snapshots)

    def catch_up(self) -> None:
        """Waits for the device, and records the updates of all states not yet read."""
        if self._snapshots:
            self.loop.uninterrupted(partial(self._read, len(self._snapshots)))

    def _read(self, count: int) -> None:
        """Reads the oldest `count` state copies, records their rates and runs queued actions."""
        snapshots, self._snapshots = self._snapshots[:count], self._snapshots[count:]
        if not self._reader or not snapshots:
            return
        readings: list[StateValues | None] = [None] * len(snapshots)
        try:
            readings[:] = self._reader.read([snapshot for snapshot, _ in snapshots])
        except Exception as error:
            self.loop.faults.report("work out the learning rate", error)
        for reading, (_, actions) in zip(readings, snapshots, strict=True):
            if reading:
                self._record(self._reader, reading)
            else:  # Metrics and checkpoints still need their steps, so each call counts as one.
                self.loop.session.advance()
            for action in actions:
                action()

    def _record(self, reader: OptaxRateReader, now: StateValues) -> None:
        """Records the rates of the updates since the previous state, and advances the step.

        A count that went back, or leapt too far, is taken for a restore and begins a new attempt.
        """
        before, self._before = self._before, now
        updates = _updates(before, now)
        if not 0 <= min(updates) <= max(updates) <= _MAX_UPDATES_IN_ONE_GO:
            self.loop.begin_again()
            before, updates = None, _updates(None, now)
        most, counter = max(updates), max(now.counts)
        if before is None:
            self._counter = counter - most if counter >= 0 else None
            # Metrics that were logged before the first step began an attempt without a count.
            if self._counter and self.loop.begun and self.loop.session.step != self._counter:
                self.loop.begin_again()
        session = self.loop.session
        if session is not self._session:
            self._introduce(reader, session, now)

        earlier = reader.between(before, now, most) if before and most > 1 else None
        for index, track in self._tracks.items():
            if earlier is not None and (updates[index] == most or now.counts[index] < 0):
                points = enumerate(earlier[index].tolist(), session.step + 1)
                track.pending.extend(point for point in points if not math.isnan(point[1]))
            if updates[index]:
                track.pending.append((session.step + most, now.rates[index]))
        self._counter = counter if counter >= 0 else None
        if most:
            session.advance(most)

    def _introduce(self, reader: OptaxRateReader, session: Session, now: StateValues) -> None:
        """Logs hyperparameters, devices and groups in a new session. Warns of unknown rates."""
        self._session, self._tracks = session, {}
        session.log_hparams(reader.hparams(now))
        session.set_up(Setup(jax.device_count(), jax.local_devices()[0].device_kind))
        for index, (group, known) in enumerate(zip(reader.groups, reader.known, strict=True)):
            session.describe(group)
            if known:
                self._tracks[index] = session.track(group.name)
            else:
                self.loop.faults.warn(f"{group.name}: {group.note}")


def _watcher(loop: Loop) -> OptaxWatcher | None:
    """Returns the loop's watcher of an optax optimizer, or None."""
    return next((w for w in loop.watchers if isinstance(w, OptaxWatcher)), None)


def _updates(before: StateValues | None, now: StateValues) -> list[int]:
    """For each group, how many updates lie between two readings."""
    if before is None:
        fresh = max(now.counts) == 0
        return [
            int(not (fresh or idle or n == 0)) for n, idle in zip(now.counts, now.idle, strict=True)
        ]
    pairs = zip(before.counts, now.counts, before.skipped, now.skipped, strict=True)
    return [new - old if new >= 0 else int(skips == skipped) for old, new, skipped, skips in pairs]
