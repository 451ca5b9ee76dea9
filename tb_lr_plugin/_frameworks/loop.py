"""A custom loop's recording, and the objects that are watched for it."""

from __future__ import annotations

import os
import sys
import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from tb_lr_plugin._format.records import Group
from tb_lr_plugin._frameworks import ranks
from tb_lr_plugin._frameworks.adapter import Adapter, save_at
from tb_lr_plugin._frameworks.folds import Shaped
from tb_lr_plugin._frameworks.options import Options
from tb_lr_plugin._record.attempt_log import StartingPoint
from tb_lr_plugin._record.faults import Faults, suppress
from tb_lr_plugin._record.rates import SeriesBuffer
from tb_lr_plugin._record.recording import open_recordings
from tb_lr_plugin._record.saves import SaveEvent
from tb_lr_plugin._record.session import Session
from tb_lr_plugin._record.tensors import is_tensor
from tb_lr_plugin._record.values import number, token

if TYPE_CHECKING:
    from tb_lr_plugin._frameworks.torch.sharding import FolderSaves


class Watcher:
    """The base class that reads one optimizer or checkpoint manager for a custom training loop.

    Every method does nothing by default. Override what applies.
    """

    def __init__(self, watched: Any, loop: Loop) -> None:
        self.watched = watched
        self.loop = loop

    def counter(self) -> int | None:
        """Returns the optimizer's own count of updates, as far as they are recorded, or None."""
        return None

    def catch_up(self) -> None:
        """Records pending updates and notices a restore, before metrics or a save are logged."""

    def before_first_step(self) -> None:
        """Prepares for the first `Recorder.step`, by which time one update may be done already."""

    def poll(self, session: Session) -> int | None:
        """Records the rates of the updates since the last call, from `session.step + 1` on.

        Returns how many updates there were, or None if this watcher does not count them.
        """
        return None

    def defer(self, action: Callable[[], None]) -> bool:
        """Queues `action` behind updates not yet read from the device. False if there are none."""
        return False

    def sample(self) -> object:
        """Returns a few of the weights, as plain data to compare with `==`. None if it cannot."""
        return None

    def weights(self) -> Sequence[Shaped]:
        """Returns the optimizer's own weights. Empty if they are not known."""
        return ()

    def details(self) -> Mapping[str, Any]:
        """Returns what the watched object adds to the details of a checkpoint saved by hand."""
        return {}

    def is_sharded(self) -> bool:
        """Whether torch's ranks must save together. Every rank gives the same answer."""
        return False

    def close(self) -> None:
        """Removes any hooks from the watched object, and leaves it as it was."""


class Loop(Adapter):
    """The recording of a hand-written training loop, fed by watchers of optimizers and savers."""

    unexplained_end = "finished"  # A Recorder need not be closed.

    def __init__(self, options: Options) -> None:
        super().__init__(options.settings, Faults(), ranks.is_writer)
        self.watchers: list[Watcher] = []
        self._options, self._has_folder = options, options.is_given
        #: A weak reference to the first watched object, which decides a default folder.
        self._subject: Callable[[], object] = lambda: None
        self._given: dict[str, SeriesBuffer] = {}
        self._stepped = False
        self._folders: FolderSaves | None = None
        self._sharded: bool | None = None

    def take_over_folder(self) -> None:
        """Ends any other loop that records into the folder that this one was given."""
        if self._options.is_given:
            self._end_earlier(lambda other: other.settings.log_dir == self.settings.log_dir)

    def identify_by(self, watched: object) -> None:
        """Remembers the first watched object, which chooses the run's folder if none was given.

        An earlier loop that watches the same object, with the same monitored metric, is ended.
        """
        if self._has_folder or self._subject() is not None:
            return
        with suppress(TypeError):  # An optax optimizer is a tuple, and has no weak reference.
            self._subject = weakref.ref(watched)
        monitor = self.settings.monitor
        self._end_earlier(lambda o: o._subject() is watched and o.settings.monitor == monitor)

    def begin_at(self, point: StartingPoint) -> Session:
        """Chooses the run's folder if need be, and starts a recording session from `point`."""
        self.uninterrupted(self._take_folder)
        return super().begin_at(point)

    def add(self, watcher: Watcher) -> None:
        """Adds a watcher, which is closed with the loop."""
        self.watchers.append(watcher)
        self._sharded = None
        self.on_close(self.watchers.clear)
        self.on_close(watcher.close)

    def counter(self) -> int | None:
        """Returns the highest count of updates among the watched optimizers, or None."""
        counters = [count for w in self.watchers if (count := w.counter()) is not None]
        return max(counters, default=None)

    def sample(self) -> object:
        """Returns each watcher's sample of the weights, to tell later whether they have changed."""
        return [watcher.sample() for watcher in self.watchers]

    def catch_up(self) -> None:
        """Has each watcher record its pending updates, and waits briefly for a background save."""
        for watcher in self.watchers:
            watcher.catch_up()
        if self._folders and self.begun:
            self._folders.catch_up()

    def after_updates(self, action: Callable[[], None]) -> None:
        """Runs `action` once all optimizer updates so far are recorded, which may be at once."""
        for watcher in self.watchers:
            if watcher.defer(action):
                return
        self.catch_up()
        action()

    def begin_again(self) -> None:
        """Starts the recording over as a new attempt, and forgets the rate groups given by hand."""
        super().begin_again()
        self._given = {}

    def step(self, rates: Mapping[str, object] | None) -> None:
        """Advances the run by the updates since the last call, and records any `rates` given."""
        updates = self._poll() if self.watchers else 1
        self._stepped = True
        session = self._session or self.begin()
        try:
            if rates and updates:
                self._note_rates(rates, updates)
            elif rates:  # A watcher counts the steps, and may still be waiting for its device.
                held = {name: _rate_token(rate) for name, rate in rates.items()}
                self.after_updates(partial(self._note_rates, held, 0))
        finally:
            session.advance(updates)

    def describe(self, path: str) -> SaveEvent:
        """Returns the save event of a checkpoint that the user wrote, perhaps in several files."""
        if not sys.modules.get("torch"):
            return self._describe(path)
        from tb_lr_plugin._frameworks.torch.sharding import FolderSaves

        self._folders = self._folders or FolderSaves(self)
        details = self._details()  # They are those of now, also for a save that lands later.
        return self._folders.describe(path, partial(self._describe, details=details))

    def save_if_best(self, write: Callable[[str], object], name: str) -> None:
        """Calls `write` with a path to save the current weights at, if they are among the best."""

        def found(path: str) -> SaveEvent:
            folder = os.path.dirname(path)
            # A saver may add a suffix, as NumPy does, or a number, as TensorFlow does.
            names = sorted(os.listdir(folder), key=lambda other: not other.endswith(".index"))
            if not os.path.exists(path):
                path = next((f"{folder}/{n}" for n in names if n.startswith(name)), path)
            return self._describe(path)

        def written(path: str) -> SaveEvent:
            write(path)
            return found(path)

        self.catch_up()
        if self._is_sharded():
            from tb_lr_plugin._frameworks.torch.sharding import save_together

            save_together(self, self.should_save(name=name), write, found, name)
        elif self.should_save(name=name):
            self.save(written, name)

    def _poll(self) -> int:
        """Has the watchers note their rates. Returns the count of updates since the last `step`."""
        if not self._stepped:
            self._stepped = True
            for watcher in self.watchers:
                watcher.before_first_step()
        counts = [n for w in self.watchers if (n := w.poll(self.session)) is not None]
        return max(counts, default=1)

    def _note_rates(self, rates: Mapping[str, object], ahead: int) -> None:
        """Notes rates that the user gave, for the session's step plus `ahead`."""
        session = self._session or self.begin()
        for name in rates:
            buffer, rate = self._given.get(name) or self._buffer(name), rates[name]
            if type(rate) is float and not session.tensors.waiting:
                buffer.pending.append((session.step + ahead, rate))
            else:
                note = partial(_note_rate, buffer, session.step + ahead)
                session.tensors.add([_rate_token(rate)], note)

    def _take_folder(self) -> None:
        """Chooses the run's folder, if none was given and none has been chosen yet."""
        if not self._has_folder:
            self.settings, self._has_folder = self._options.for_training(self._subject()), True

    def _end_earlier(self, is_replaced: Callable[[Loop], bool]) -> None:
        """Ends the loops that this one replaces, as when a notebook's cell is run again."""
        for other in open_recordings():
            if isinstance(other, Loop) and other is not self and is_replaced(other):
                other.close_unasked()

    def _describe(self, path: str, details: Mapping[str, Any] | None = None) -> SaveEvent:
        """Returns the save event of the checkpoint at `path`, with `details` or the watchers'."""
        details = self._details() if details is None else details
        # A format passes over a file that it cannot read, and so would over a handler's error.
        return self.uninterrupted(partial(save_at, path, details, whole=False))

    def _details(self) -> dict[str, Any]:
        """Merges what all watchers add to a checkpoint's record, such as a scheduler's state."""
        return {key: value for w in self.watchers for key, value in w.details().items()}

    def _is_sharded(self) -> bool:
        """Whether any watched optimizer is sharded across ranks. The answer is cached."""
        if self._sharded is None:
            self._sharded = any(watcher.is_sharded() for watcher in self.watchers)
        return self._sharded

    def _buffer(self, name: str) -> SeriesBuffer:
        """Logs a new group whose rates the user gives, and returns the buffer for them."""
        self.session.describe(Group(str(name)))
        self._given[name] = self.session.track(str(name))
        return self._given[name]


def _rate_token(rate: object) -> object:
    """Returns a rate as a float or, for a torch tensor, as a copy to be read later."""
    return token(rate) if is_tensor(rate) else number(rate)


def _note_rate(buffer: SeriesBuffer, step: int, read: list[float]) -> None:
    """Adds a rate to its buffer, once a `TensorQueue` has read it."""
    buffer.pending.append((step, read[0]))
