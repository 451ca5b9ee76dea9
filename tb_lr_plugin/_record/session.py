"""One attempt being recorded. `Recording` decides when one begins and ends."""

import os
import threading
import time
import uuid
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from tb_lr_plugin._analysis.findings import foreseen
from tb_lr_plugin._analysis.model import Segment
from tb_lr_plugin._analysis.series import Curve, Series
from tb_lr_plugin._format import records
from tb_lr_plugin._record import signals
from tb_lr_plugin._record.attempt import Attempt
from tb_lr_plugin._record.background import Background
from tb_lr_plugin._record.best import own_saves, store
from tb_lr_plugin._record.best.keeper import Keeper
from tb_lr_plugin._record.best.reconcile import Reconciler
from tb_lr_plugin._record.faults import Faults, described
from tb_lr_plugin._record.frequent import Frequency
from tb_lr_plugin._record.history import History
from tb_lr_plugin._record.moments import Moment, Moments
from tb_lr_plugin._record.parts import open_writer
from tb_lr_plugin._record.rates import Resolver, SeriesBuffer, SeriesLog
from tb_lr_plugin._record.saves import CheckpointLog, SaveEvent
from tb_lr_plugin._record.settings import Settings
from tb_lr_plugin._record.values import scalars

FLUSH_SECONDS = 3.0
_MAX_PENDING_STEPS = 32_768


class Session:
    """One attempt's log, from its first record to its last. Any thread may call it.

    No method raises: a fault becomes one warning. In a process that does not write (another rank,
    a forked worker) they all do nothing.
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
        self._owner = os.getpid() if writes else None
        self._lock = threading.RLock()
        self._closed = False
        self._groups: dict[str, records.Group] = {}
        self.setup = records.Setup()

        self._history = History.unknown()
        with self._working("read the earlier attempts") as working:
            if working:
                self._history = History.read(settings)
        start = self._history.start(counter, epoch)
        start = step if start is None else start
        self.step = self._flushed_step = self._start = start or 0
        self._reached = time.time()
        self._warning = self._history.warning

        number = self._history.count + 1
        mode = settings.mode if settings.monitor else None
        header = records.Attempt(uuid.uuid4().hex[:8], number, settings.monitor, mode)
        self._writer = open_writer(settings.folder, header, self.step, faults)
        self._background = Background(faults)
        attempt = Attempt(
            header.id, settings, faults, self._background, self._log, self._writer.sync
        )
        self._series = SeriesLog(self._writer, faults)
        self._frequency = Frequency(settings.monitor, faults)
        self._moments = Moments(settings.monitor, number, start, faults)
        self._keeper = Keeper(attempt)
        self._saves = CheckpointLog(attempt, self._moments, self._keeper, self._history)
        self._reconciler = Reconciler(settings, self._history, self._keeper)
        with self._working("check the kept checkpoints") as working:
            if working:
                self._reconciler.begin(start)
        arguments = weakref.ref(self), self._background.news
        self._flusher = threading.Thread(
            target=_keep_flushing, args=arguments, name="tb_lr_plugin", daemon=True
        )
        if writes:
            self._flusher.start()
        self.log_hparams({})

    def add(self, record: records.Record) -> None:
        """Logs it at the current step, with the next flush."""
        with self._working("write the log") as working:
            if working:
                self._writer.add(record, self.step)

    def log_hparams(self, found: Mapping[str, records.Setting]) -> None:
        """For the settings that a callback has found. The user's own count for more."""
        if values := {**found, **self.settings.hparams}:
            self.add(records.Hparams(values))

    # Rates

    def track(self, group: str, resolve: Resolver | None = None) -> SeriesBuffer:
        """A group may get a new track at any time, when the way to find its rate changes."""
        if self._warning:
            self.faults.warn(self._warning, key="plan")
        self._series.buffers.append(("rates", buffer := SeriesBuffer(group, resolve)))
        return buffer

    def track_metric(self, name: str, resolve: Resolver | None = None) -> SeriesBuffer:
        """As `track`, for a metric that a callback notes within the epoch."""
        self._series.buffers.append(("metrics", buffer := SeriesBuffer(name, resolve)))
        return buffer

    def advance(self, updates: int = 1) -> None:
        """Call it after noting those updates' rates, at `step + 1` and on."""
        self.step += updates
        self._reached = time.time()
        if self._saves.known.late:
            self._saves.known.look_for_late_saves()
        if self.step - self._flushed_step > _MAX_PENDING_STEPS:
            self.flush()

    @property
    def has_stepped(self) -> bool:
        return self.step != self._moments.start

    @property
    def judged(self) -> bool:
        """Whether the current step's weights have been validated or saved, so the step is over."""
        moment = self._moments.current
        return moment.step == self.step and (moment.value is not None or moment.begun > 0)

    def describe(self, group: records.Group) -> None:
        with self._working("describe a parameter group") as working:
            if working and self._groups.get(group.name) != group:
                self._groups[group.name] = group
                self._writer.add(group, self.step)

    def set_up(self, setup: records.Setup) -> None:
        self.setup = setup
        self.add(setup)

    def plan(self, groups: Mapping[str, Series], preview: bool = False) -> None:
        """Warns of what it reveals, so call it after `set_up` and `describe`.

        A preview leaves its warning to the training that follows.
        """
        with self._working("record the plan") as working:
            if not working:
                return
            start, curves = self._start, {name: Curve.of(s) for name, s in groups.items() if len(s)}
            attempt = Segment(0, start, start, plan=curves, groups=self._groups, setup=self.setup)
            finding = foreseen(attempt)
            warning = f"{finding.code} in the plan: {finding.message}" if finding else None
            if preview:
                self._writer.add(records.Preview(warning), self.step)
            elif warning:
                self.faults.warn(warning, key="plan")
            self._series.plan(groups, self._reached)

    # Metrics and checkpoints

    @property
    def moment(self) -> Moment | None:
        """The current weights, unless nothing has been logged of them."""
        moment = self._moments.current
        return moment if moment.step == self.step else None

    def note_metrics(self, tokens: Mapping[str, Any], epoch: int | None) -> bool:
        """Takes metrics that come often, with no lock and no wait. False if these are not such."""
        step, moments, frequency = self.step, self._moments, self._frequency
        if self._owner is None or self._closed:
            return True
        if step == moments.start or step == moments.current.step:
            return False
        if tokens.keys() != frequency.usual and not frequency.is_frequent(tokens, step, epoch):
            return False
        if epoch is not None and not moments.placed:
            with self._working("record the metrics") as working:
                if working:
                    self._place(epoch)
        self._series.rows.append((self.step, epoch, tokens))
        return True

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
            scored = self.settings.monitor in values
            if not self._moments.placed and (scored or epoch is not None):
                self._place(epoch)
            self._series.drain(self._reached, buffers=scored)  # They keep their order.
            if epoch is None and (rows := self._series.rows_at(self.step)):
                epoch = rows[-1][1]
            moment = self._moments.measured(self.step, values, epoch)
            numbers = {name: records.to_number(value) for name, value in values.items()}
            record = records.Metrics(moment.number, numbers, epoch, counter, dict(state or {}))
            self._writer.add(record, self.step)
            self._writer.mirror(values, self.step, time.time())
            if scored:
                self.flush()
                self._background.collect()
                self._keeper.retry()
                self._keeper.secure(moment)

    def log_save(self, save: SaveEvent, counter: int | None, validated: bool = True) -> None:
        """A save that lacks the `validated` weights gets no score, and is not kept."""
        with self._working("record a checkpoint") as working:
            if working:
                self._background.collect()
                moments = self._moments
                moment = moments.saved(self.step) if validated else moments.aside(self.step)
                if validated:
                    self._join_rows(log=True)
                self._saves.add(save, moment, counter)

    def log_removal(self, path: str, reason: str) -> None:
        """`reason` completes "It was deleted ...", as "by the manager (max_to_keep=1)" does."""
        with self._working("record a deletion") as working:
            if working:
                self._saves.removed(path, reason)

    def log_miss(self, cause: str, warned: bool = False) -> None:
        """Says why no save will have the current weights, if they are among the best."""
        with self._working("keep the best checkpoint") as working:
            if working and (moment := self.moment) and not self._keeper.holds(moment):
                self._keeper.missed(moment, cause, warned)

    def settle(self) -> None:
        """Waits for asynchronous saves and secures them. Call it before rotation can strike."""
        with self._working("record a checkpoint") as working:
            if working:
                self._saves.settle(wait=True)
                self._keeper.before_rotation()

    def wants_save(self, name: str | None = None) -> bool:
        """Whether the current weights are among the best, and not yet kept under this name.

        Without a name: whether they are, and nobody has saved them at all.
        """
        with self._working("keep the best checkpoint") as working:
            if working and self.settings.keep_best:
                self._join_rows(log=False)
            if working and (moment := self.moment):
                done = self._keeper.holds(moment, name) or (name is None and moment.begun > 0)
                return not done and self._keeper.wants(moment)
        return False

    def save_for_keeper(self, write: Callable[[str], SaveEvent], counter: int | None) -> None:
        """Keeps the current weights. `write` saves them in the empty folder that it is given."""
        if self._owner != os.getpid():
            return
        moment, staging = self._moments.current, None
        try:
            staging = self._keeper.store.new_staging()
            with own_saves.making():  # It may take long, so it holds neither lock nor signals.
                save = write(staging)
            with signals.postponed(), self._lock:
                if not self._closed:
                    self._join_rows(log=True)
                    self._saves.add_own(save, staging, moment, counter)
                    staging = None
        except Exception as error:
            self.log_miss(f"we could not save the best weights ({described(error)})")
        finally:
            if staging:
                store.discard(staging)

    # Flushing

    def flush(self) -> None:
        self._flushed_step = self.step
        with self._working("write the log") as working:
            if not working:
                self._series.discard()
                return
            self._drain()
            self._writer.flush()

    def tick(self) -> bool:
        """What the flushing thread does in each round. Returns whether there will be another."""
        with self._working("record a checkpoint") as working:
            if working:
                self._saves.settle(wait=False)
                self._background.collect()
                self._keeper.retry()
        self.flush()
        return not self._closed

    def close(self, end: records.End | None) -> None:
        """`end` is None when nobody has said how the run went."""
        with self._working("finish the log") as working:
            if not working:
                return
            # The log comes first: a job that is being preempted may not live to see the rest.
            self._drain()
            self._series.finish(self._reached)
            self.flush()
            try:
                with self.faults.guard("keep the best checkpoint"):
                    self._saves.settle(wait=True)
                    if end:
                        self._log(end)
                    self._keeper.close()
            finally:
                self._closed = True
                self._background.stop()
                self._writer.close()
            if not end or end.outcome != "interrupted":
                self._moments.check_monitor(self._series.metric_names)
        if self._flusher.is_alive() and self._flusher is not threading.current_thread():
            self._flusher.join(FLUSH_SECONDS)

    def _drain(self) -> None:
        self._series.drain(self._reached)

    def _join_rows(self, log: bool) -> None:
        """Gives the current moment the frequent metrics of its step, now that it may be saved."""
        rows = self._series.rows_at(self.step)
        if not rows or not (log or any(self.settings.monitor in row[2] for row in rows)):
            return
        values = scalars({name: token for row in rows for name, token in row[2].items()})
        moment = self._moments.at(self.step)
        moment.epoch = rows[-1][1] if moment.epoch is None else moment.epoch
        if moment.value is None:
            moment.value = values.get(self.settings.monitor or "")
        if log:
            numbers = {name: records.to_number(value) for name, value in values.items()}
            self.add(records.Metrics(moment.number, numbers, moment.epoch, repeats=True))

    def _log(self, record: records.Record, step: int | None = None) -> None:
        self._writer.add(record, self.step if step is None else step)
        self.flush()

    def _place(self, epoch: int | None) -> None:
        """An attempt whose first epoch follows one in the log is a resume."""
        self._moments.placed = epoch is not None
        if by := self._history.step_before(epoch or 0):
            self._saves.settle(wait=True)
            self._drain()
            self._writer.add(records.Shift(by), self.step)
            self._moments.shift(by)
            self.advance(by)
        with self.faults.guard("check the kept checkpoints"):
            self._reconciler.place(by)

    @contextmanager
    def _working(self, doing: str) -> Iterator[bool]:
        # A forked child must not touch the lock: its parent's thread may have held it.
        if self._owner != os.getpid():
            yield False
            return
        with signals.postponed(), self._lock, self.faults.guard(doing):
            yield not self._closed


def _keep_flushing(reference: weakref.ref[Session], news: threading.Event) -> None:
    """It holds the session only during a round, so that an abandoned run can be freed."""
    while True:
        news.wait(FLUSH_SECONDS)
        news.clear()
        session = reference()
        if session is None or not session.tick():
            return
        del session
