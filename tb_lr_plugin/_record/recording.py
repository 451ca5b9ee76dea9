"""A run's lifecycle: the one engine under the Recorder and every callback."""

from __future__ import annotations

import contextlib
import sys
import threading
import time
import weakref
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

from tb_lr_plugin._format.records import End, Outcome
from tb_lr_plugin._record.attempt_log import StartingPoint
from tb_lr_plugin._record.best import own_saves
from tb_lr_plugin._record.faults import Faults, suppress
from tb_lr_plugin._record.frequent import has_a_score
from tb_lr_plugin._record.saves import SaveEvent
from tb_lr_plugin._record.session import Session
from tb_lr_plugin._record.settings import Settings
from tb_lr_plugin._record.values import scalars
from tb_lr_plugin._record.worker import Worker
from tb_lr_plugin._record.writing import WritingSession
from tb_lr_plugin._storage import Storage

_T = TypeVar("_T")

_LONGEST_MESSAGE = 200

#: By id, the recordings that are not yet stored for good.
_OPEN: weakref.WeakValueDictionary[int, Recording] = weakref.WeakValueDictionary()
#: By model, then folder: the step and the optimizer's count at which its last training ended.
_ENDED: weakref.WeakKeyDictionary[Any, dict[str, tuple[int, int | None]]] = (
    weakref.WeakKeyDictionary()
)
#: The kinds of storage whose recordings will be closed at exit.
_HOOKED: set[type[Storage]] = set()


class Recording:
    """One training being recorded: its start, its place after a resume, its best and its end.

    A framework's adapter extends it, and overrides what it can tell: `counter`, `sample` and
    `catch_up`. Only the adapter and its hooks hold it, so when an exception leaves it open, it
    closes as soon as the model is dropped, and at the latest when the process ends.
    """

    #: The outcome of a training that was never closed, and that no exception is known to have hit.
    unexplained_end: Outcome = "interrupted"

    def __init__(
        self, settings: Settings, faults: Faults, writes: Callable[[], bool], model: Any = None
    ) -> None:
        """Opens a recording, and ends an earlier one of the same model and settings.

        `writes` tells whether this process is the one that writes the log.
        """
        self.settings, self.faults, self.model = settings, faults, model
        self.closed = False
        self.writes = writes
        self._worker = Worker()
        self._session: Session | None = None
        self._end: End | None = None
        self._releases: list[Callable[[], object]] = []
        #: Whether it has trained and written, until `concluded` has been called.
        self._owes_conclusion = False
        self._older_error = id(_uncaught_error())
        for other in open_recordings():
            if model is not None and other.model is model and other.settings == settings:
                other.close("interrupted")
        _OPEN[id(self)] = self

    def counter(self) -> int | None:
        """Returns the optimizer's own count of updates, as far as they are recorded, or None."""
        return None

    def sample(self) -> object:
        """Returns a few of the weights, as plain data to compare with `==`. None if it cannot."""
        return None

    def catch_up(self) -> None:
        """Records the updates that are not yet recorded. It comes before metrics and saves."""

    def after_updates(self, action: Callable[[], None]) -> None:
        """Runs an action once the updates so far are recorded: now, or when a device is done."""
        self.catch_up()
        action()

    def concluded(self) -> None:
        """Lets a subclass sum up a training once its log is stored. Only the writer calls it."""

    def on_close(self, release: Callable[[], object]) -> None:
        """Has a function called at the end, on any thread, to leave the user's objects as found."""
        if self.closed:
            release()
        else:
            self._releases.append(release)

    def uninterrupted(self, function: Callable[[], _T]) -> _T:
        """Calls a function where no signal handler and no Ctrl-C can strike: on another thread."""
        return self._worker.call(function)

    # Attempts

    @property
    def begun(self) -> bool:
        """Whether logging has begun, and has not since been stopped."""
        return self._session is not None

    @property
    def session(self) -> Session:
        """The object to log through. Its first use begins the log, which is after any restore."""
        return self._session or self.begin()

    def begin(self, epoch: int | None = None) -> Session:
        """Returns the open session, or opens one at the step that the model starts or resumes from.

        `epoch` is how many epochs are already done.
        """
        if session := self._session:
            return session
        counter, step = self.counter(), None
        if self.model is not None:
            # The same weights go on where they stood, also under a new optimizer.
            step, count = self._ended().get(self.settings.log_dir, (0, None))
            counter, epoch = (None, None) if counter == count else (counter, epoch)
        return self.begin_at(StartingPoint(counter, epoch, step))

    def begin_at(self, point: StartingPoint) -> Session:
        """Returns the open session, or opens one that starts or resumes from the given point."""
        writes = self.writes() and not self._worker.is_inherited
        return self._worker.call(partial(self._open_session, point, writes))

    def begin_again(self) -> None:
        """Ends the session, so that the next use opens a new one, as after a restore."""
        if session := self._session:
            session.before_end()
            self._worker.call(self._end_session)

    def finish(self, cut_short: bool) -> None:
        """Closes the recording when a trainer has returned, at its planned end or `cut_short`."""
        self.close("early-stop" if cut_short else "finished")

    def close(self, outcome: Outcome | None, error: BaseException | None = None) -> None:
        """Ends the recording: logs the outcome, removes our hooks and waits until all is stored.

        `error` is the exception that interrupted the training, if that is known.
        """
        try:
            self._stop(outcome, error)
        except BaseException:  # Ctrl-C must not leave our hooks on the user's objects.
            self._stop(outcome, error)
            raise
        self._worker.join()
        if self._owes_conclusion and not self._worker.is_inherited:
            self._owes_conclusion = False
            with self.faults.guard("sum up the run"):
                self.concluded()
            self._worker.join()

    def close_unasked(self) -> None:
        """Closes a recording that the user left open, as interrupted if an exception ended it."""
        error = _uncaught_error()
        if error is None or id(error) == self._older_error:
            self.close(self.unexplained_end)
        elif hasattr(sys, "ps1"):  # At a prompt the error may be that of any other command.
            self.close("interrupted" if self.unexplained_end == "interrupted" else None)
        else:
            self.close("interrupted", error)

    def abandon(self) -> None:
        """Closes the recording from a finaliser, whose thread the closing may have to wait for."""
        if self.closed or sys.is_finalizing():  # In the second case no other thread runs any more.
            return
        if threading.current_thread() is threading.main_thread():
            self.close_unasked()
        else:
            threading.Thread(target=self.close_unasked, daemon=False).start()

    __del__ = abandon

    # Metrics and checkpoints

    def log_metrics(
        self,
        values: Mapping[str, float],
        epoch: int | None = None,
        state: Mapping[str, Any] | None = None,
    ) -> None:
        """Logs metrics. `state` is what a resume needs and the checkpoint lacks, as a plateau's."""
        self.catch_up()
        session = self.session
        if settings := self.settings.with_monitor_among(values):
            self.settings = settings
            session.bind_monitor(settings)
        sample = self._sample() if self.settings.monitor in values else None
        session.log_metrics(values, epoch, self.counter(), state, sample)

    def log_any_metrics(self, tokens: Mapping[str, Any], epoch: int | None = None) -> None:
        """Logs metrics that may come at every step, as `values.tokens` gives them.

        The frequent ones wait for the next flush, and a validation is logged at once.
        """
        if tokens and not has_a_score(tokens, self.settings.monitor):
            self.after_updates(partial(self._log_unscored, tokens, epoch))
            return
        self.catch_up()
        if not (tokens and self.session.note_metrics(tokens, epoch)):
            self.log_metrics(scalars(tokens), epoch)

    def log_save(self, describe: Callable[[], SaveEvent], vouched: bool = False) -> None:
        """Logs a save that the user or the framework has just made. A fault becomes a warning.

        The save is `vouched` for if it holds the validated weights apart from the model's own.
        """
        if not own_saves.under_way():
            with self.faults.guard("record a checkpoint"):
                self.catch_up()
                save = describe()
                self.session.log_save(save, self.counter(), None if vouched else self._sample())

    def before_save(self) -> None:
        """Copies the best checkpoints, which the coming save may delete. A fault only warns."""
        if not own_saves.under_way():
            with self.faults.guard("record a checkpoint"):
                self.catch_up()
                self.session.settle()

    def should_save(self, others_may: bool = False, name: str | None = None) -> bool:
        """Whether the current weights are among the best, and it is for us to save them now.

        Args:
            others_may: A saver of the user's has not had its turn yet. We leave it to that one,
                unless the weights may have changed by then.
            name: They are wanted under this name, whatever else has saved them.
        """
        if self.closed or (others_may and not self.session.has_seen_a_change):
            return False
        return self.session.wants_save(name) and self.session.is_as_validated(self._sample())

    def save(self, write: Callable[[str], SaveEvent], name: str | None = None) -> None:
        """Has `write` save the current weights, and keeps that as a best. A fault only warns.

        `write` gets a path that ends in `name`, or else in the epoch, and may add a suffix to it.
        """
        self.session.save_for_keeper(write, name, self.counter())

    def note_weights(self) -> None:
        """Notes that the current weights are the validated ones, which a save must then hold."""
        self.session.note_weights(self._sample())

    def _log_unscored(self, tokens: Mapping[str, Any], epoch: int | None) -> None:
        """Logs metrics among which is neither the monitor nor any validation metric."""
        session = self._session or self.begin()
        if not session.note_metrics(tokens, epoch):
            session.log_metrics(scalars(tokens), epoch, self.counter())

    def _sample(self) -> object:
        """Returns a few weights to compare saves by, or None if that is needless or fails."""
        with self.faults.guard("look at the weights"):
            if self.session.compares_weights:
                return self.sample()
        return None

    def _stop(self, outcome: Outcome | None, error: BaseException | None) -> None:
        """Stops recording and watching. It is harmless to call it again, at any point."""
        if not self.closed:
            # Loading the best checkpoint just before the end must not hide how the run ended.
            self._end = _end_record(outcome, error) if outcome else None
            counter = None
            with self.faults.guard("record the last steps"):
                self.catch_up()
                if session := self._session:
                    session.before_end()
                    counter = self.counter()
            self._worker.call(partial(self._let_go, counter))
        # An earlier call, which was interrupted, may have left the worker in the middle of that.
        while self._releases and not self._worker.is_current:
            time.sleep(0.001)
        self.model = None

    def _ended(self) -> dict[str, tuple[int, int | None]]:
        """Returns, by folder, the step and counter at which this model's last training ended."""
        with suppress(TypeError):  # There is no model, or none that can be a key.
            return _ENDED.setdefault(self.model, {})
        return {}

    # These run on the worker's thread, so no two of them overlap and none is interrupted.

    def _open_session(self, point: StartingPoint, writes: bool) -> Session:
        """Returns the current session, after making one if there is none."""
        if self.closed:
            raise ValueError("the Recorder is closed")
        if self._session is None and writes:
            self._session = WritingSession(self.settings, self.faults, self._worker, point)
        self._session = self._session or Session(
            self.settings, self.faults, point.counter or point.step or 0
        )
        _close_at_exit(self.settings.storage)
        return self._session

    def _stop_session(self) -> Session | None:
        """Logs the end of the current session, if there is one, and returns that session."""
        session, self._session = self._session, None
        if session:
            session.stop(self._end)
            self._owes_conclusion |= isinstance(session, WritingSession)
        return session

    def _end_session(self) -> None:
        """Stops the current session, and waits until all of it is stored."""
        if session := self._stop_session():
            session.finish()

    def _let_go(self, counter: int | None) -> None:
        """Ends the log and takes our hooks off. What takes long is left to a job of its own."""
        if self.closed:
            return
        self.closed = True
        if session := self._stop_session():
            with self.faults.guard("note where the run ended"):
                self._ended()[self.settings.log_dir] = session.step, counter
        while self._releases:
            with self.faults.guard("stop watching"):
                self._releases[-1]()
            self._releases.pop()
        self._worker.post(partial(self._store_for_good, session))

    def _store_for_good(self, session: Session | None) -> None:
        """Waits for a stopped session's copies and log, and then counts the recording as done."""
        if session:
            session.finish()
        _OPEN.pop(id(self), None)


def open_recordings() -> list[Recording]:
    """Returns the recordings of this process that are open, or whose end is not yet stored."""
    return [recording for reference in _OPEN.valuerefs() if (recording := reference())]


def any_open() -> bool:
    """Whether this process is recording a training."""
    return any(not recording.closed for recording in open_recordings())


def _uncaught_error() -> BaseException | None:
    """Returns the latest exception that reached the top of the program, if any has."""
    return getattr(sys, "last_value", None)


def _end_record(outcome: Outcome, error: BaseException | None) -> End:
    """Returns the record of how a training ended, with any exception's type and first line."""
    if error is None:
        return End(outcome)
    message = None
    with suppress(Exception):
        message = str(error).partition("\n")[0][:_LONGEST_MESSAGE]
    return End(outcome, type(error).__name__, message or None)


def _close_at_exit(storage: Storage) -> None:
    """Has the open recordings on this kind of storage closed when the process ends.

    The hook is registered late, so that it runs before those of the frameworks.
    """

    def close_all() -> None:
        for recording in open_recordings():
            if type(recording.settings.storage) is type(storage):
                recording.close_unasked()
        if type(_uncaught_error()) is KeyboardInterrupt and not hasattr(sys, "ps1"):
            # CPython ends such a process by SIGINT, but forgets that whenever it runs source text,
            # as the import of a dataclass does. This reminds it.
            with contextlib.suppress(KeyboardInterrupt):
                exec("raise KeyboardInterrupt")

    if type(storage) not in _HOOKED:
        _HOOKED.add(type(storage))
        storage.call_at_exit(close_all)
