"""One attempt being recorded: the engine behind the Recorder and every callback."""

import atexit
import os
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from tb_lr_plugin._analysis.findings import foreseen
from tb_lr_plugin._analysis.model import Outcome, Segment
from tb_lr_plugin._analysis.series import Curve, Series
from tb_lr_plugin._format import records
from tb_lr_plugin._record.best.keeper import Keeper
from tb_lr_plugin._record.faults import Faults
from tb_lr_plugin._record.history import History
from tb_lr_plugin._record.moments import Moments
from tb_lr_plugin._record.parts import PartWriter
from tb_lr_plugin._record.rates import RateLog, Resolver, SeriesBuffer, write_chunks
from tb_lr_plugin._record.retry import call_before_shutdown
from tb_lr_plugin._record.saves import CheckpointLog, SaveEvent
from tb_lr_plugin._record.settings import Settings
from tb_lr_plugin._record.writer import Writer

__all__ = ["Outcome", "Session"]

FLUSH_SECONDS = 3.0
_MAX_PENDING_STEPS = 32_768


class Session:
    """No method raises: a fault becomes one warning.

    In a process that does not write (another rank, a forked worker) they all do nothing.
    """

    def __init__(
        self,
        settings: Settings,
        faults: Faults,
        *,
        counter: int | None = None,
        epoch: int | None = None,
        step: int | None = None,
        writes: bool = True,
    ) -> None:
        """Finds the step to start from, by the first of these that tells.

        Args:
            counter: The optimizer's own count of updates.
            epoch: How many epochs are already done.
            step: Where the caller last saw these weights, or 0 if it knows them to be new.

        If none does, the attempt starts from 0, and moves if its first epoch shows it to resume.
        """
        self.settings, self.faults = settings, faults
        #: Called when the process ends with the session open, for the caller's last steps.
        self.before_exit: Callable[[], None] = lambda: None
        #: Called when the monitored metric has been logged.
        self.after_score: Callable[[], None] = lambda: None
        self._owner = os.getpid() if writes else None
        self._lock = threading.RLock()
        self._closed = threading.Event()
        self._tracks: list[SeriesBuffer] = []
        self._groups: dict[str, records.Group] = {}
        self._setup = records.Setup()

        folder, recalled = settings.folder(), False
        self._history = History.unknown() if settings.in_bucket else History()
        with self._working("read the earlier attempts") as working:
            if working:
                self._history, recalled = History.read(folder), True
        start = self._history.start(counter, epoch)
        start = step if start is None else start
        self._placed = start is not None
        self.step = start or 0
        self._reached = self.step, time.time()
        self._flushed_step = self._start = self.step

        number = self._history.attempts + 1
        attempt = records.Attempt(uuid.uuid4().hex[:8], number, settings.monitor, settings.mode)
        self._writer = (
            PartWriter(folder, attempt, self.step, faults)
            if settings.in_bucket
            else Writer(folder, attempt, self.step)
        )
        self._rates = RateLog(self._writer)
        self._moments = Moments(settings.monitor, self.step, faults)
        keeper = Keeper(settings, self._writer.sync, faults)
        self._saves = CheckpointLog(
            settings, attempt, self._log, keeper, self._history.checkpoints, faults
        )
        if writes:
            keeper.recall(wait=recalled)
            atexit.register(self._at_exit)
            if settings.in_bucket:
                call_before_shutdown(self._at_exit)
            threading.Thread(target=self._keep_flushing, name="tb_lr_plugin", daemon=True).start()

    # Rates

    def track(self, group: str, resolve: Resolver | None = None) -> SeriesBuffer:
        """A group may get a new track at any time, when the way to find its rate changes."""
        if not self._tracks and self._history.warning:
            self.faults.warn(self._history.warning, key="plan")
        track = SeriesBuffer(group, resolve)
        self._tracks.append(track)
        return track

    def advance(self, updates: int = 1) -> None:
        """Call it after noting those updates' rates, at `step + 1` and on."""
        self.step += updates
        self._reached = self.step, time.time()
        if self.step - self._flushed_step > _MAX_PENDING_STEPS:
            self.flush()

    @property
    def has_stepped(self) -> bool:
        return self.step != self._moments.start

    @property
    def judged(self) -> bool:
        """Whether the current step's weights have been validated or saved, so the step is over."""
        moment = self._moments.current
        return moment.step == self.step and (moment.value is not None or moment.saves > 0)

    def describe(self, group: records.Group) -> None:
        with self._working("describe a parameter group") as working:
            if working and self._groups.get(group.name) != group:
                self._groups[group.name] = group
                self._writer.add(group, self.step)

    def set_up(self, setup: records.Setup) -> None:
        with self._working("describe the run") as working:
            if working:
                self._setup = setup
                self._writer.add(setup, self.step)

    def plan(self, groups: Mapping[str, Series], preview: bool = False) -> None:
        """Warns of what it reveals, so call it after `set_up` and `describe`.

        A preview leaves its warning to the training that follows.
        """
        with self._working("record the plan") as working:
            if not working:
                return
            start, curves = self._start, {name: Curve.of(s) for name, s in groups.items() if len(s)}
            attempt = Segment(0, start, start, plan=curves, groups=self._groups, setup=self._setup)
            finding = foreseen(attempt)
            warning = f"{finding.code} in the plan: {finding.message}" if finding else None
            if preview:
                self._writer.add(records.Preview(warning), self.step)
            elif warning:
                self.faults.warn(warning, key="plan")
            for group, points in groups.items():
                write_chunks(self._writer, records.Plan, group, points, self._reached)

    # Metrics and checkpoints

    def log_metrics(
        self,
        values: Mapping[str, float],
        epoch: int | None = None,
        counter: int | None = None,
        state: Mapping[str, Any] | None = None,
    ) -> None:
        """`state` joins the details of this moment's checkpoints."""
        with self._working("record the metrics") as working:
            if not working:
                return
            if epoch is not None and not self._placed:
                self._place(epoch)
            moment = self._moments.measured(self.step, values, epoch)
            numbers = {name: records.to_number(value) for name, value in values.items()}
            record = records.Metrics(moment.number, numbers, epoch, counter, dict(state or {}))
            self._writer.add(record, self.step)
            self._writer.mirror(values, self.step, time.time())
            # A loop may log its training loss at every step; that waits for the next flush.
            if self.settings.monitor in values:
                self.flush()
                self._saves.secure(moment)
                self.after_score()

    def log_save(self, save: SaveEvent, counter: int | None = None) -> None:
        with self._working("record a checkpoint") as working:
            if working:
                moments = self._moments
                moment = moments.saved(self.step) if save.validated else moments.aside(self.step)
                self._saves.add(save, moment, counter)

    def log_removal(self, path: str, reason: str) -> None:
        """`reason` completes "It was deleted ...", as "by the manager (max_to_keep=1)" does."""
        with self._working("record a deletion") as working:
            if working:
                self._saves.removed(path, reason, self.step)

    def settle(self) -> None:
        """Waits for asynchronous saves and secures them. Call it before rotation can strike."""
        with self._working("record a checkpoint") as working:
            if working:
                self._saves.settle(wait=True)

    def wants_save(self) -> bool:
        """Whether the latest metrics are among the best, and nothing has saved their weights."""
        with self._working("keep the best checkpoint") as working:
            moment = self._moments.current
            return working and not moment.saves and self._saves.wants(moment)
        return False

    def save_if_best(self, write: Callable[[str], SaveEvent], counter: int | None = None) -> None:
        """If `wants_save`, calls `write` with a path that lacks only its suffix."""
        with self._working("save the best checkpoint") as working:
            if working and self._moments.current.step == self.step:
                self._saves.save_if_best(self._moments.current, write, counter)

    # Flushing

    def flush(self) -> None:
        self._flushed_step = self.step
        with self._working("write the log") as working:
            if not working:
                for track in self._tracks:
                    track.pending.clear()
                return
            self._drain()
            self._writer.flush()

    def close(self, outcome: Outcome | None = "finished") -> None:
        """`outcome` is None when the process ends and nobody has said how the run went."""
        with self._working("finish the log") as working:
            if not working:
                return
            with self.faults.guard("keep the best checkpoint"):
                self._saves.close()
            self._drain()
            self._rates.finish(self._reached[1])
            if outcome:
                self._writer.add(records.End(outcome), self.step)
            self.flush()
            self._closed.set()
            atexit.unregister(self._at_exit)
            self._writer.close()
            if outcome != "interrupted":
                self._moments.check_monitor()

    def _at_exit(self) -> None:
        if self._owner == os.getpid() and not self._closed.is_set():
            with self.faults.guard("record the last steps"):
                self.before_exit()
        self.close(None)

    def _drain(self) -> None:
        for track in list(self._tracks):
            with self.faults.guard(f"work out the learning rate of {track.group!r}"):
                if points := track.drain():
                    self._rates.write(track.group, points, self._reached)

    def _log(self, record: records.Record, step: int) -> None:
        self._writer.add(record, step)
        self.flush()

    def _place(self, epoch: int) -> None:
        """An attempt whose first epoch follows one in the log is a resume."""
        self._placed = True
        if by := self._history.step_before(epoch):
            self._saves.settle(wait=True)
            self._drain()
            self._writer.add(records.Shift(by), self.step)
            self._moments.shift(by)
            self.advance(by)

    def _keep_flushing(self) -> None:
        while not self._closed.wait(FLUSH_SECONDS):
            with self._working("record a checkpoint") as working:
                if working:
                    self._saves.settle(wait=False)
            self.flush()

    @contextmanager
    def _working(self, doing: str) -> Iterator[bool]:
        # A forked child must not touch the lock: its parent's thread may have held it.
        if self._owner != os.getpid():
            yield False
            return
        with self._lock, self.faults.guard(doing):
            yield not self._closed.is_set()
