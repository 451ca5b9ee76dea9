"""The session of the process that writes: what happens on the thread that calls it."""

import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

from tb_lr_plugin._analysis.series import Series
from tb_lr_plugin._checkpoints.deletions import Deletion
from tb_lr_plugin._format import records
from tb_lr_plugin._record.attempt_log import AttemptLog, StartingPoint
from tb_lr_plugin._record.best import own_saves
from tb_lr_plugin._record.faults import Faults, described, raise_if_from_handler, suppress
from tb_lr_plugin._record.frequent import Frequency
from tb_lr_plugin._record.rates import Resolver, SeriesBuffer
from tb_lr_plugin._record.saves import SaveEvent, SeenSave
from tb_lr_plugin._record.session import Session
from tb_lr_plugin._record.settings import Settings
from tb_lr_plugin._record.worker import Worker
from tb_lr_plugin._storage import DISK, paths

_T = TypeVar("_T")

FLUSH_SECONDS = 3.0
#: Looking for late saves takes at most one part in this many of the training's time.
_PAUSE_FACTOR = 100
_ONLY_FLOATS = frozenset([float])


class WritingSession(Session):
    """The session of the process that writes the log. Its file work is done on a worker thread.

    The calling thread keeps what must be done there: it notes each step, reads torch tensors, and
    runs the user's and the framework's code. The rest is handed to an `AttemptLog`.
    """

    def __init__(
        self, settings: Settings, faults: Faults, worker: Worker, point: StartingPoint
    ) -> None:
        """Opens the attempt's log, and starts to flush it. Call it on the worker's thread."""
        super().__init__(settings, faults, 0)
        self._worker = worker
        self._stopped = False
        self._log = AttemptLog(self, point, worker.hurry)
        self._moments, self._series = self._log.moments, self._log.series
        self._late_saves = self._log.saves.known.late
        self._frequency = Frequency(settings.monitor, faults)
        #: The latest step whose frequent metrics had a score among them.
        self._scored_row = -1
        self._next_look = 0.0
        self._flushed_step = self.step
        self.log_hparams({})
        worker.repeat(self._routine, FLUSH_SECONDS)

    # The run's description

    def add(self, record: records.Record) -> None:
        """Queues a record to be logged at the current step, without waiting."""
        self._post("write the log", partial(self._log.writer.add, record, self.step))

    def describe(self, group: records.Group) -> None:
        """Queues a record of an optimizer's parameter group, unless the log has it already."""
        self._post("describe a parameter group", partial(self._log.describe, group, self.step))

    def plan(self, groups: Mapping[str, Series], preview: bool = False) -> None:
        """Logs each group's planned learning rates, and warns of a mistake that they show.

        A `preview` leaves the warning to the next training.
        """
        self._call("record the plan", partial(self._log.plan, groups, preview))

    def bind_monitor(self, settings: Settings) -> None:
        """Switches to settings that name the metric to rank checkpoints by, once it is known."""
        self.settings, self._frequency = settings, Frequency(settings.monitor, self.faults)
        self._call("check the kept checkpoints", partial(self._log.bind_monitor, settings))

    # Steps

    def track(self, group: str, resolve: Resolver | None = None) -> SeriesBuffer:
        """Returns a new buffer for a parameter group's learning rates, which each flush writes.

        It also gives the warning that a preview of the schedule has left, if any.
        """
        if self._log.preview_warning:
            self.faults.warn(self._log.preview_warning, key="plan")
        self._series.buffers.append(("rates", buffer := SeriesBuffer(group, resolve)))
        return buffer

    def track_metric(self, name: str, resolve: Resolver | None = None) -> SeriesBuffer:
        """Returns a new buffer for a metric's values at each step, which each flush writes."""
        self._series.buffers.append(("metrics", buffer := SeriesBuffer(name, resolve)))
        return buffer

    def advance(self, updates: int = 1) -> None:
        """Counts optimizer updates, and now and then looks for checkpoints written late."""
        Session.advance(self, updates)
        if self._late_saves and updates and (began := time.monotonic()) >= self._next_look:
            self._call("check a checkpoint", self._log.saves.look_for_late_saves)
            self._next_look = began + _PAUSE_FACTOR * (time.monotonic() - began)

    @property
    def judged(self) -> bool:
        """Whether the current step's weights have got the monitored metric, or have been saved."""
        moment = self._moments.current
        return moment.step == self.step and (moment.value is not None or moment.begun > 0)

    # Metrics and checkpoints

    @property
    def compares_weights(self) -> bool:
        """Whether saves are compared with validated weights, which needs a step and a monitor."""
        # Where no step is reported, other weights are no surprise.
        return self.has_stepped and self.settings.monitor is not None

    @property
    def has_seen_a_change(self) -> bool:
        """Whether the weights were ever changed between a validation and the save after it."""
        return self._log.has_seen_a_change

    def note_metrics(self, tokens: Mapping[str, Any], epoch: int | None) -> bool:
        """Buffers per-step metrics until the next flush, and returns True.

        It returns False for any others, such as a validation's, which must go to `log_metrics`.
        """
        step, frequency = self.step, self._frequency
        if step == self.start or step == self._moments.current.step:
            return False
        if tokens.keys() != frequency.usual:
            if not frequency.is_frequent(tokens, step, epoch):
                return False
            if self.settings.monitor in tokens:
                self._scored_row = step
        if epoch is not None and not self._moments.placed:
            self.tensors.read()
            self._call("record the metrics", partial(self._log.place, epoch))
            step = self.step
        if self.tensors.waiting or not _ONLY_FLOATS.issuperset(map(type, tokens.values())):
            self.tensors.add(tokens.values(), partial(self._add_row, step, epoch, list(tokens)))
        else:
            self._series.rows.append((step, epoch, tokens))
        return True

    def log_metrics(
        self,
        values: Mapping[str, float],
        epoch: int | None = None,
        counter: int | None = None,
        state: Mapping[str, Any] | None = None,
        sample: object = None,
    ) -> None:
        """Logs metrics of the current weights.

        If the monitored metric is among them, they are written at once, and the checkpoints of
        these weights are kept if they are among the best.
        """
        self.tensors.read()
        if epoch is not None and not self._moments.placed and self._log.is_resumed_by(epoch):
            self._wait_for_saves()  # Their steps are about to be shifted.
        job = partial(self._log.add_metrics, self.step, values, epoch, counter, state, sample)
        self._call("record the metrics", job)
        if self.settings.monitor in values and not self._worker.is_inherited:
            # The worker may have gone on to a long copy, and a validation must not wait for that.
            with suppress(OSError):  # The worker meets it too, and reports it.
                self._log.writer.append()
            self._call("keep the best checkpoint", self._log.judge)

    def note_weights(self, sample: object) -> None:
        """Remembers a sample of the validated weights, to check this step's saves against."""
        self._call("look at the weights", partial(self._log.note_weights, self.step, sample))

    def is_as_validated(self, sample: object) -> bool:
        """Whether a sample may be of the weights validated at this step. If not, it warns."""
        job = partial(self._log.is_as_validated, self.step, sample)
        return self._call("look at the weights", job) is not False

    def log_save(self, save: SaveEvent, counter: int | None, sample: object = None) -> None:
        """Logs a checkpoint, and keeps a copy if it holds validated weights among the best."""
        self.tensors.read()
        # A signal handler may rewrite the file while we wait, so it is first looked at from here.
        path, stat = paths.normalized(save.path), None
        with suppress(OSError):
            stat = None if save.ready else DISK.stats([path]).get(path)
        seen = SeenSave(save, path, counter, sample, stat)
        self._call("record a checkpoint", partial(self._log.add_save, self.step, seen))
        self._next_look = 0.0

    def log_removal(self, path: str, reason: Deletion) -> None:
        """Logs that the checkpoint at a path was deleted, and why."""
        self._call("record a deletion", partial(self._log.saves.removed, path, reason))

    def log_miss(self, cause: str, warned: bool = False) -> None:
        """Logs why the current weights cannot be kept, if they are among the best.

        It also warns, unless the caller has `warned` already.
        """
        self._call("keep the best checkpoint", partial(self._log.miss, self.step, cause, warned))

    def settle(self) -> None:
        """Waits for asynchronous saves, and copies the best before their saver can delete them."""
        self._wait_for_saves()
        self._call("record a checkpoint", self._log.before_rotation)

    def write_off_vanished_saves(self) -> None:
        """Forgets the current weights' local checkpoints that vanished before they got a score."""
        self._call("check a checkpoint", self._log.write_off_vanished_saves)

    def wants_save(self, name: str | None = None) -> bool:
        """Whether the weights are among the best and still need saving, perhaps as `name`."""
        step = self.step
        may_have_a_score = step in (self._moments.current.step, self._scored_row)
        if not (self.settings.keep_best and may_have_a_score):
            return False
        self.tensors.read()
        job = partial(self._log.wants_save, step, name)
        return bool(self._call("keep the best checkpoint", job))

    def save_for_keeper(
        self, write: Callable[[str], SaveEvent], name: str | None, counter: int | None
    ) -> None:
        """Has `write` save the current weights in a temporary folder, and keeps that as a best.

        A failure is logged and warned of, and not raised.
        """
        moment, keeper = self._moments.current, self._log.keeper
        if moment.step != self.step or self._worker.is_inherited:
            return
        self.tensors.read()
        staging = keeper.store.staging_path()
        try:
            self._worker.call(partial(keeper.begin_own_save, staging))
            with own_saves.making():
                save = write(f"{staging}/{name or moment.label}")
            if not self._stopped:
                self._worker.call(partial(self._log.add_own_save, moment, save, staging, counter))
        except Exception as error:
            raise_if_from_handler(error)
            self.log_miss(f"we could not save the best weights ({described(error)})")
        finally:
            self._worker.call(partial(keeper.end_own_save, staging))

    # Flushing and ending

    def flush(self) -> None:
        """Logs the buffered rates and metrics. After `stop` or a fork it drops them."""
        self._flushed_step = self.step
        if self._stopped or self._worker.is_inherited:
            self._series.discard()
        self._call("write the log", self._log.flush)

    def tick(self) -> None:
        """Logs the asynchronous saves that have finished, retries failed copies, and flushes."""
        self._call("record a checkpoint", self._routine)

    def before_end(self) -> None:
        """Reads the buffered tensors and waits for asynchronous saves, on the training thread."""
        if not self._worker.is_inherited:
            self.tensors.read(last_chance=True)
            if self._log.saves.unfinished:
                self.flush()  # A job that is being preempted may not live to see its saves land.
                self._wait_for_saves()

    def stop(self, end: records.End | None) -> None:
        """Logs the last rates and saves and how training ended, and ignores all later calls."""
        self._call("finish the log", partial(self._log.stop, end))
        self._stopped = True
        self._worker.end_routine()

    def finish(self) -> None:
        """Waits, after `stop`, until the log and the best checkpoints' copies are stored."""
        if not self._worker.is_inherited:
            self._worker.call(partial(self._guarded, "finish the log", self._log.finish))

    def _add_row(self, step: int, epoch: int | None, names: list[str], read: list[Any]) -> None:
        """Buffers one call's frequent metrics, once their tensors have been read."""
        self._series.rows.append((step, epoch, dict(zip(names, read, strict=True))))

    def _routine(self) -> bool:
        """Logs finished saves, retries failed copies and flushes. Returns True, to run again."""
        self._flushed_step = self.step
        self._guarded("record a checkpoint", self._log.look_after_saves)
        self._guarded("write the log", self._log.flush)
        return True

    def _wait_for_saves(self) -> None:
        """Waits for the asynchronous saves. A saver's `wait` may take part in a collective."""
        for pending in [] if self._worker.is_inherited else list(self._log.saves.unfinished):
            succeeded = False
            with self.faults.guard("record a checkpoint"):
                if pending.seen.event.wait:
                    pending.seen.event.wait()
                succeeded = True
            self._call("record a checkpoint", partial(self._log.saves.end, pending, succeeded))

    def _call(self, doing: str, job: Callable[[], _T]) -> _T | None:
        """Has the worker do a job. Returns its result, or None after a fault, end or fork."""
        if self._stopped or self._worker.is_inherited:
            return None
        return self._worker.call(partial(self._unless_stopped, doing, job))

    def _post(self, doing: str, job: Callable[[], object]) -> None:
        """Has the worker do a job, and does not wait for it."""
        self._worker.post(partial(self._unless_stopped, doing, job))

    def _unless_stopped(self, doing: str, job: Callable[[], _T]) -> _T | None:
        """Runs a job unless the session has stopped. Returns its result, or warns if it fails."""
        return None if self._stopped else self._guarded(doing, job)

    def _guarded(self, doing: str, job: Callable[[], _T]) -> _T | None:
        """Returns a job's result, or None after warning that we "could not" do this."""
        with self.faults.guard(doing):
            return job()
        return None
