"""A run's lifecycle: the one engine under the Recorder and every callback."""

from __future__ import annotations

import atexit
import contextlib
import functools
import sys
import threading
import weakref
from collections.abc import Callable, Mapping
from typing import Any

from tb_lr_plugin._format.records import End, Outcome
from tb_lr_plugin._record import signals
from tb_lr_plugin._record.best import own_saves
from tb_lr_plugin._record.faults import Faults
from tb_lr_plugin._record.frequent import has_a_score
from tb_lr_plugin._record.saves import SaveEvent
from tb_lr_plugin._record.session import Session
from tb_lr_plugin._record.settings import Settings
from tb_lr_plugin._record.values import scalars
from tb_lr_plugin._storage.retry import call_before_shutdown

_CHANGED = "the weights were changed between a validation and the save"
_LONGEST_MESSAGE = 200

_OPEN: weakref.WeakSet[Recording] = weakref.WeakSet()
# By model, then folder: the step and the optimizer's count at which its last training ended.
_ENDED: weakref.WeakKeyDictionary[Any, dict[str, tuple[int, int | None]]] = (
    weakref.WeakKeyDictionary()
)


class Recording:
    """One training being recorded: its start, its place after a resume, its best and its end.

    A framework's adapter extends it, and overrides what it can tell: `counter`, `sample` and
    `catch_up`. Only the adapter and its hooks hold it, so when an exception leaves it open, it
    closes as soon as the model is dropped, and at the latest when the process ends.
    """

    #: The outcome of a training that was never closed.
    unexplained_end: Outcome | None = "interrupted"

    def __init__(
        self, settings: Settings, faults: Faults, writes: Callable[[], bool], model: Any = None
    ) -> None:
        """`writes` tells whether this process is the one that writes the log."""
        self.settings, self.faults, self.model = settings, faults, model
        self.closed = False
        #: The weights have been changed after a validation, and so are likely to be again.
        self.has_seen_a_change = False
        self.writes = writes
        self._session: Session | None = None
        self._end: End | None = None
        self._releases: list[Callable[[], object]] = []
        for other in list(_OPEN):
            if model is not None and other.model is model and other.settings == settings:
                other.close("interrupted")
        _OPEN.add(self)

    def counter(self) -> int | None:
        """The optimizer's own count of updates, as far as they have been recorded."""
        return None

    def sample(self) -> object:
        """A few of the weights, to compare with `==`. None if there is no telling."""
        return None

    def catch_up(self) -> None:
        """Records the updates that are not yet recorded. It comes before metrics and saves."""

    def after_updates(self, action: Callable[[], None]) -> None:
        """Runs it once the updates so far are recorded: now, or when a device has done them."""
        self.catch_up()
        action()

    def on_close(self, release: Callable[[], object]) -> None:
        """Has it called at the end, to leave the user's objects as they were."""
        self._releases.append(release)

    # Attempts

    @property
    def begun(self) -> bool:
        return self._session is not None

    @property
    def session(self) -> Session:
        """It begins as late as it can, since a checkpoint is often restored at the last moment."""
        return self._session or self.begin()

    def begin(self, epoch: int | None = None) -> Session:
        """Begins an attempt, unless one is under way. `epoch` is how many are already done."""
        with signals.postponed():
            if self.closed:
                raise ValueError("the Recorder is closed")
            if self._session is None:
                counter, step = self.counter(), None
                if self.model is not None:
                    # The same weights go on where they stood, also under a new optimizer.
                    step, count = self._ended().get(self.settings.log_dir, (0, None))
                    counter, epoch = (None, None) if counter == count else (counter, epoch)
                place = {"counter": counter, "epoch": epoch, "step": step}
                self._session = Session(self.settings, self.faults, writes=self.writes(), **place)
                _close_at_exit(not self.settings.storage.local)
            return self._session

    def begin_again(self) -> None:
        """An optimizer's counter went back, as after a restore: what follows is a new attempt."""
        with signals.postponed():
            if self._session:
                self._session.close(self._end)
            self._session = None

    def finish(self, cut_short: bool) -> None:
        """For a trainer that has returned, perhaps before the end that it was given."""
        self.close("early-stop" if cut_short else "finished")

    def close(self, outcome: Outcome | None, error: BaseException | None = None) -> None:
        """`error` is the exception that interrupted it, if that is known."""
        with signals.postponed():
            if self.closed:
                return
            # Loading the best checkpoint just before the end must not hide how the run ended.
            self._end = End(outcome, *_described(error)) if outcome else None
            with self.faults.guard("record the last steps"):
                self.catch_up()
            self.closed = True
            _OPEN.discard(self)
            session, self._session = self._session, None
            try:
                if session:
                    session.close(self._end)
                    with self.faults.guard("note where the run ended"):
                        self._ended()[self.settings.log_dir] = session.step, self.counter()
            finally:
                while self._releases:
                    with self.faults.guard("stop watching"):
                        self._releases.pop()()
                self.model = None

    def abandon(self) -> None:
        """Closes it from a finaliser, which can run on a thread that the closing would wait for."""
        if self.closed:
            return
        if threading.current_thread() is threading.main_thread():
            self.close(self.unexplained_end)
        else:
            threading.Thread(target=self.close, args=[self.unexplained_end]).start()

    __del__ = abandon

    # Metrics and checkpoints

    def log_metrics(
        self,
        values: Mapping[str, float],
        epoch: int | None = None,
        state: Mapping[str, Any] | None = None,
    ) -> None:
        """`state` is what a resume needs and the checkpoint lacks, such as a plateau's."""
        with signals.postponed():
            self.catch_up()
            self.session.log_metrics(values, epoch, self.counter(), state)
            if self.settings.monitor in values:
                self.note_weights()

    def log_any_metrics(self, tokens: Mapping[str, Any], epoch: int | None = None) -> None:
        """For `values.tokens` that may come at every step, and then wait for the next flush."""
        if "jax" in sys.modules and tokens and not has_a_score(tokens, self.settings.monitor):
            self.after_updates(functools.partial(self._log_any, tokens, epoch))
            return
        self.catch_up()
        if not (tokens and (self._session or self.begin()).note_metrics(tokens, epoch)):
            self.log_metrics(scalars(tokens), epoch)

    def _log_any(self, tokens: Mapping[str, Any], epoch: int | None) -> None:
        if not self.session.note_metrics(tokens, epoch):
            self.session.log_metrics(scalars(tokens), epoch, self.counter())

    def log_save(self, describe: Callable[[], SaveEvent], vouched: bool = False) -> None:
        """Logs a save that the user or the framework has just made. It never raises.

        It is `vouched` for if it holds the validated weights apart from the model's own.
        """
        if not own_saves.under_way():
            with signals.postponed(), self.faults.guard("record a checkpoint"):
                self.catch_up()
                save = describe()
                self.session.log_save(save, self.counter(), vouched or self._is_as_validated())

    def before_save(self) -> None:
        """Secures the earlier saves, which this one may rotate away. It never raises."""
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
        if self.closed or (others_may and not self.has_seen_a_change):
            return False
        return self.session.wants_save(name) and self._is_as_validated()

    def save(self, write: Callable[[str], SaveEvent], name: str | None = None) -> None:
        """Keeps the current weights. It never raises.

        `write` gets a path that ends in `name`, or else in the epoch, and may add a suffix to it.
        """
        session = self.session
        if moment := session.moment:
            file = name or moment.label
            session.save_for_keeper(lambda folder: write(f"{folder}/{file}"), self.counter())

    def note_weights(self) -> None:
        """The current weights have been validated, and a save must hold these very ones."""
        # Where no step is reported, other weights are no surprise.
        moment = self.session.moment if self.session.has_stepped else None
        if moment and moment.names and moment.sample is None:
            with self.faults.guard("look at the weights"):
                moment.sample = self.sample()

    def _is_as_validated(self) -> bool:
        moment = self.session.moment
        with self.faults.guard("look at the weights"):
            if moment and moment.sample is not None and moment.sample != self.sample():
                self.has_seen_a_change = True
                self.faults.warn(
                    f"{_CHANGED}. Such a checkpoint gets no score, and is not kept as the best."
                )
                if not moment.begun:
                    self.session.log_miss(_CHANGED, warned=True)
                return False
        return True

    def _ended(self) -> dict[str, tuple[int, int | None]]:
        with contextlib.suppress(TypeError):  # There is no model, or none that can be a key.
            return _ENDED.setdefault(self.model, {})
        return {}


def any_open() -> bool:
    """Whether this process is recording a training."""
    return bool(_OPEN)


def _described(error: BaseException | None) -> tuple[str | None, str | None]:
    message = None
    with contextlib.suppress(Exception):
        message = str(error).partition("\n")[0][:_LONGEST_MESSAGE]
    return (None, None) if error is None else (type(error).__name__, message or None)


@functools.cache
def _close_at_exit(in_bucket: bool) -> None:
    """Registered only now, it runs before the hooks of the frameworks, which were there first."""

    def close_all() -> None:
        for recording in list(_OPEN):
            if in_bucket <= (not recording.settings.storage.local):
                # The interpreter keeps an exception that nothing has caught. A prompt goes on.
                error = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
                recording.close("interrupted" if error else recording.unexplained_end, error)

    (call_before_shutdown if in_bucket else atexit.register)(close_all)
