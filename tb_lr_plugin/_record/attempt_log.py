"""The log of one attempt, from first record to last: what happens on the worker's thread."""

import time
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from tb_lr_plugin._analysis.findings import foreseen
from tb_lr_plugin._analysis.model import Segment
from tb_lr_plugin._analysis.series import Curve, Series
from tb_lr_plugin._checkpoints.members import stats_of
from tb_lr_plugin._format import records
from tb_lr_plugin._record import processes
from tb_lr_plugin._record.attempt import AttemptContext
from tb_lr_plugin._record.background import Background
from tb_lr_plugin._record.best.keeper import Keeper
from tb_lr_plugin._record.best.reconcile import Reconciler
from tb_lr_plugin._record.history import History
from tb_lr_plugin._record.moments import Moment, Moments
from tb_lr_plugin._record.rates import SeriesLog
from tb_lr_plugin._record.saves import CheckpointLog, SaveEvent, SeenSave
from tb_lr_plugin._record.session import Session
from tb_lr_plugin._record.settings import Settings
from tb_lr_plugin._record.values import scalars
from tb_lr_plugin._record.writer import Writer
from tb_lr_plugin._storage import DISK, paths

_CHANGED = "the weights were changed between a validation and the save"
KEEP_APART = (
    "To keep trainings apart, give each its own log_dir, or leave log_dir out to get a new folder "
    "for each."
)


@dataclass(frozen=True)
class StartingPoint:
    """What is known of the step at which a training starts or resumes.

    The first usable field counts. With none, the training starts from 0, and is moved if its first
    epoch shows it to be a resume.
    """

    #: The optimizer's own count of updates.
    counter: int | None = None
    #: How many epochs are already done.
    epoch: int | None = None
    #: Where the caller last saw these weights, or 0 if it knows them to be new.
    step: int | None = None


class AttemptLog:
    """The logger of one attempt: a stretch of training from a start or a resume to its end.

    It logs rates, metrics and checkpoints, and has the best checkpoints copied. It is not
    thread-safe. A method's `step` is the session's step when it was called, since training may have
    gone on.
    """

    def __init__(self, session: Session, point: StartingPoint, on_news: Callable[[], None]) -> None:
        """Reads the folder's earlier attempts, and sets the step that the session starts from.

        `on_news` is called, from any thread, when `look_after_saves` has something to do.
        """
        self._session, self._faults = session, session.faults
        settings, faults, began = session.settings, session.faults, time.time()
        self._history = History.unknown()
        with faults.guard("read the earlier attempts"):
            self._history = History.read(settings)
        start = self._history.start(point.counter, point.epoch)
        start = point.step if start is None else start
        session.step = session.start = self._first_step = start or 0
        #: What a preview of this run revealed, to be said when training starts.
        self.preview_warning = self._history.warning
        self.has_seen_a_change = False
        self._groups: dict[str, records.Group] = {}
        #: The weights that have just got their score, until the keeper has heard of it.
        self._scored: Moment | None = None
        self._end: records.End | None = None

        self._id, self._number = uuid.uuid4().hex[:8], self._history.count + 1
        self.writer = Writer(settings, self._header(settings), session.step, faults)
        self._background = Background(faults, on_news)
        self._attempt = AttemptContext(
            self._id, began, settings, faults, self._background, self._log, self.writer.file
        )
        self.series = SeriesLog(self.writer, faults)
        self.moments = Moments(settings.monitor, self._number, start, faults)
        self.keeper = Keeper(self._attempt)
        self.saves = CheckpointLog(self._attempt, self.moments, self.keeper, self._history)
        self._flush_quietly()  # A second process on this folder learns that we are running.
        self._reconcile()

    # The run's description

    def describe(self, group: records.Group, step: int) -> None:
        """Logs a parameter group, unless the log already has it in just this form."""
        if self._groups.get(group.name) != group:
            self._groups[group.name] = group
            self.writer.add(group, step)

    def plan(self, groups: Mapping[str, Series], preview: bool) -> None:
        """Logs the planned rates. A mistake in them is warned of or, for a `preview`, logged."""
        session, start = self._session, self._first_step
        curves = {name: Curve.of(series) for name, series in groups.items() if len(series)}
        attempt = Segment(0, start, start, plan=curves, groups=self._groups, setup=session.setup)
        finding = foreseen(attempt)
        warning = f"{finding.code} in the plan: {finding.message}" if finding else None
        if preview:
            self.writer.add(records.Preview(warning), session.step)
        elif warning:
            self._faults.warn(warning, key="plan")
        self.series.plan(groups, session.reached)

    def bind_monitor(self, settings: Settings) -> None:
        """Logs which metric ranks the checkpoints, and finds the run's earlier bests by it."""
        self._attempt.settings, self.moments.monitor = settings, settings.monitor
        self.writer.add(self._header(settings), self._session.start)
        self._reconcile()

    # Metrics

    def is_resumed_by(self, epoch: int) -> bool:
        """Whether an earlier attempt logged an epoch before this one. Any thread may ask."""
        return self._history.step_before(epoch) > 0

    def place(self, epoch: int | None) -> int:
        """Fixes where the attempt starts, given the first epoch that it logs.

        If an earlier attempt logged the epoch before, all steps are shifted to follow that one.
        Returns by how many.
        """
        if self.moments.placed:
            return 0
        session = self._session
        self.moments.placed = epoch is not None
        if by := self._history.step_before(epoch or 0):
            self.series.drain(session.reached)
            self.writer.add(records.Shift(by), session.step)
            self.moments.shift(by)
            session.start += by
            session.step += by
        with self._faults.guard("check the kept checkpoints"):
            self._reconciler.place(by)
            self.saves.disown_earlier_bytes(self.moments.current)
        return by

    def add_metrics(
        self,
        step: int,
        values: Mapping[str, float],
        epoch: int | None,
        counter: int | None,
        state: Mapping[str, Any] | None,
        sample: object,
    ) -> None:
        """Adds metrics of the current weights to the log, without flushing it.

        If the monitor is among them, call `judge` next.
        """
        scored = self._attempt.settings.monitor in values
        step = self._not_behind(step)
        if scored or epoch is not None:
            step += self.place(epoch)
            self._warn_of_a_second_training()
        self.series.drain(self._session.reached, buffers=scored)  # They keep their order.
        if epoch is None and (rows := self.series.rows_at(step)):
            epoch = rows[-1][1]
        moment = self.moments.measured(step, values, epoch)
        numbers = {name: records.to_number(value) for name, value in values.items()}
        record = records.Metrics(moment.number, numbers, epoch, counter, dict(state or {}))
        self.writer.add(record, step)
        self.writer.mirror(values, step, time.time())
        for name, value in values.items():
            self.series.watch_for_blow_up(name, [step], [value])
        if scored:
            self.note_weights(step, sample)
            self._scored = moment

    def judge(self) -> None:
        """Writes a validation to the log, and copies its weights' checkpoints if among the best."""
        self._flush_quietly()
        self._background.collect()
        self.keeper.retry()
        self._secure_scored()

    def note_weights(self, step: int, sample: object) -> None:
        """Remembers a sample of the validated weights. Saves of other weights lose the score."""
        moment = self._moment_at(step)
        if moment and moment.names and moment.sample is None and sample is not None:
            moment.sample = sample
            if self.saves.disown_other_weights(moment):
                self._report_change(moment)

    def is_as_validated(self, step: int, sample: object) -> bool:
        """Whether a sample may be of the weights that were validated at this step. Else warns."""
        moment = self._moment_at(step)
        if moment is None or moment.may_be(sample):
            return True
        self._report_change(moment)
        return False

    # Checkpoints

    def add_save(self, step: int, seen: SeenSave) -> None:
        """Logs a save of the user's, with the step's score if it holds the validated weights."""
        step = self._not_behind(step)
        self._background.collect()
        self._secure_scored()
        if self.is_as_validated(step, seen.sample):
            moment = self.moments.saved(step)
            self._join_rows(step, log=True)
        else:
            moment = self.moments.aside(step)
        self.saves.add(seen, moment)

    def add_own_save(
        self, moment: Moment, save: SaveEvent, staging: str, counter: int | None
    ) -> None:
        """Logs and keeps a checkpoint we saved ourselves, in the temporary folder `staging`."""
        if moment is self.moments.current:
            self._join_rows(moment.step, log=True)
        self.saves.add_own(save, staging, moment, counter)

    def miss(self, step: int, cause: str, warned: bool) -> None:
        """Reports why the step's weights cannot be kept, if they are among the best."""
        if (moment := self._moment_at(step)) and not self.keeper.holds(moment):
            self.keeper.missed(moment, cause, warned)

    def write_off_vanished_saves(self) -> None:
        """Forgets the local saves of the current weights that are gone before they got a score."""
        moment = self.moments.current
        for save in list(moment.saves) if moment.value is None else ():
            is_local = not paths.is_url(save.path)
            if is_local and not stats_of(save.path, save.fingerprint.members, DISK):
                moment.saves.remove(save)
                moment.begun -= 1

    def wants_save(self, step: int, name: str | None) -> bool:
        """Whether the step's weights are among the best and not yet saved, or kept under `name`."""
        self._join_rows(step, log=False)
        if (moment := self._moment_at(step)) is None:
            return False
        done = self.keeper.holds(moment, name) or (name is None and moment.begun > 0)
        return not done and self.keeper.wants(moment)

    def before_rotation(self) -> None:
        """Copies the best checkpoints at once, since their saver may be about to delete them."""
        self._secure_scored()
        self.keeper.before_rotation()

    def look_after_saves(self) -> None:
        """Logs the background saves, hashes and copies that are done. Retries failed copies."""
        self.saves.settle()
        self._background.collect()
        self.keeper.retry()

    # Flushing and ending

    def flush(self) -> None:
        """Writes the buffered rates, metrics and records to the log's file."""
        self.series.drain(self._session.reached)
        self.writer.flush()

    def stop(self, end: records.End | None) -> None:
        """Logs the last rates, the last saves and how the attempt ended.

        Nothing slow is done here: a job that is being preempted may not live to see `finish`.
        """
        self._end = end
        self.series.drain(self._session.reached)
        self.series.finish(self._session.reached)
        self._flush_quietly()
        with self._faults.guard("keep the best checkpoint"):
            self.saves.settle()
            self.saves.look_for_late_saves()
            self._secure_scored()
        if end:
            self._log(end)

    def finish(self) -> None:
        """Waits, after `stop`, for the copies and the log to be stored, and ends the threads."""
        try:
            with self._faults.guard("keep the best checkpoint"):
                self.keeper.close()
        finally:
            self._background.stop()
            self.writer.file.close()
        # An attempt that a restore has ended was not the whole training, nor was a broken one.
        if self._end and self._end.outcome != "interrupted":
            self.moments.check_monitor(self.series.metric_names)
            self._warn_of_a_second_training()

    def _header(self, settings: Settings) -> records.Attempt:
        """Returns the record that opens the attempt's log."""
        mode = settings.mode if settings.monitor else None
        return records.Attempt(self._id, self._number, settings.monitor, mode, processes.this_one())

    def _reconcile(self) -> None:
        """Takes over the run's earlier kept checkpoints, and copies any best that it missed."""
        self._reconciler = Reconciler(self._attempt.settings, self._history, self.keeper)
        with self._faults.guard("check the kept checkpoints"):
            self._reconciler.begin(self._session.start if self.moments.placed else None)

    def _log(self, record: records.Record, step: int | None = None) -> None:
        """Writes a record, by default at the session's step, and flushes the log."""
        self.writer.add(record, self._session.step if step is None else step)
        self._flush_quietly()

    def _flush_quietly(self) -> None:
        """Flushes the log. A fault becomes a warning."""
        with self._faults.guard("write the log"):
            self.flush()

    def _not_behind(self, step: int) -> int:
        """Returns the step, or the current weights' step if that is later.

        A second thread's call may have been overtaken by one of the training thread's.
        """
        return max(step, self.moments.current.step)

    def _moment_at(self, step: int) -> Moment | None:
        """Returns what is known of the current weights if they are of this step, and else None."""
        return self.moments.current if self.moments.current.step == step else None

    def _secure_scored(self) -> None:
        """Has the checkpoints of the latest validation copied, once, if they are among the best."""
        moment, self._scored = self._scored, None
        if moment:
            self.keeper.secure(moment)

    def _join_rows(self, step: int, log: bool) -> None:
        """Takes the current weights' score and epoch from this step's buffered metrics, if unknown.

        With `log` those metrics are also written as a record, so that a checkpoint has them.
        """
        rows, monitor = self.series.rows_at(step), self._attempt.settings.monitor
        if not rows or not (log or any(monitor in row[2] for row in rows)):
            return
        values = scalars({name: token for row in rows for name, token in row[2].items()})
        moment = self.moments.at(step)
        moment.epoch = rows[-1][1] if moment.epoch is None else moment.epoch
        if moment.value is None:
            moment.value = values.get(monitor or "")
        if log:
            numbers = {name: records.to_number(value) for name, value in values.items()}
            repeated = records.Metrics(moment.number, numbers, moment.epoch, repeats=True)
            self.writer.add(repeated, step)

    def _report_change(self, moment: Moment) -> None:
        """Warns that the weights were changed between their validation and their save."""
        self.has_seen_a_change = True
        self._faults.warn(
            f"{_CHANGED}. Such a checkpoint gets no score, and is not kept as the best."
        )
        if not moment.begun:
            self.miss(moment.step, _CHANGED, warned=True)

    def _warn_of_a_second_training(self) -> None:
        """Warns if training has begun again from step 0 in a folder that holds a finished one."""
        session = self._session
        if session.start == 0 and session.has_stepped and self._history.has_finished:
            self._faults.warn(
                f"the folder {session.settings.log_dir} holds a finished training, and this one "
                f"starts again from step 0, so the earlier one becomes a side branch. {KEEP_APART}"
            )
