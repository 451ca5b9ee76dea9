"""A custom loop's session, and the objects that are watched for it."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from tb_lr_plugin._format.records import Group
from tb_lr_plugin._frameworks import files, ranks
from tb_lr_plugin._record.faults import Faults
from tb_lr_plugin._record.rates import SeriesBuffer
from tb_lr_plugin._record.session import Outcome, Session
from tb_lr_plugin._record.settings import Settings
from tb_lr_plugin._record.values import number


class Watcher:
    """Follows one optimizer or checkpoint manager. Override what applies."""

    def __init__(self, watched: Any, loop: Loop) -> None:
        self.watched = watched
        self.loop = loop

    def counter(self) -> int | None:
        """The optimizer's own count of updates, as far as they have been recorded."""
        return None

    def catch_up(self) -> None:
        """Metrics or a checkpoint are about to be logged, perhaps of weights just restored."""

    def before_first_step(self) -> None:
        """The first `Recorder.step` is under way: one update may be done and not yet recorded."""

    def poll(self, session: Session) -> int | None:
        """Notes the rates of the updates since the last call, from `session.step + 1` on.

        Returns how many there were, or None if it has no say in that.
        """
        return None

    def validated(self) -> None:
        """The current weights have been given a score."""

    def is_as_validated(self) -> bool:
        """False if it knows that the weights have changed since."""
        return True

    def details(self) -> dict[str, Any]:
        """What it can add to the details of a checkpoint that the user saved by hand."""
        return {}

    def close(self) -> None:
        """Leaves the watched object as it was."""


class Loop:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.faults = Faults()
        self.watchers: list[Watcher] = []
        self._session: Session | None = None
        self._given: dict[str, SeriesBuffer] = {}
        self._closed = False
        self._stepped = False
        self._outcome: Outcome | None = None
        self._validated_at: tuple[Session, int] | None = None

    @property
    def session(self) -> Session:
        """Begins as late as it can, since a checkpoint is often restored after `watch`."""
        if self._session is None:
            if self._closed:
                raise ValueError("the Recorder is closed")
            counter = self.counter()
            self._session = Session(
                self.settings, self.faults, counter=counter, writes=ranks.is_writer()
            )
            self._session.before_exit = self.catch_up
            self._session.after_score = self._note_weights
        return self._session

    @property
    def begun(self) -> bool:
        return self._session is not None

    def begin_again(self) -> None:
        """An optimizer's counter went back, as after a restore: what follows is a new attempt."""
        if self._session:
            self._session.close(self._outcome)
        self._session, self._given = None, {}

    def catch_up(self) -> None:
        for watcher in self.watchers:
            watcher.catch_up()

    def counter(self) -> int | None:
        counters = [count for w in self.watchers if (count := w.counter()) is not None]
        return max(counters, default=None)

    def step(self, rates: Mapping[str, Any] | None) -> None:
        if not self._stepped:
            self._stepped = True
            for watcher in self.watchers:
                watcher.before_first_step()
        counts = [n for w in self.watchers if (n := w.poll(self.session)) is not None]
        session, updates = self.session, max(counts, default=1)
        try:
            for name, rate in rates.items() if rates else ():
                track = self._given.get(name) or self._track(name)
                value = rate if type(rate) is float else number(rate)
                track.pending.append((session.step + updates, value))
        finally:
            session.advance(updates)

    def log_checkpoint(self, path: str) -> None:
        self.catch_up()
        details = {key: value for w in self.watchers for key, value in w.details().items()}
        save, session = files.describe(path, details), self.session
        scored = self._validated_at == (session, session.step)
        if scored and not all(watcher.is_as_validated() for watcher in self.watchers):
            save = dataclasses.replace(save, validated=False)
        session.log_save(save, self.counter())

    def close(self, outcome: Outcome) -> None:
        # Loading the best checkpoint just before the end must not hide how the run ended.
        self._outcome = outcome
        with self.faults.guard("record the last steps"):
            self.catch_up()
        self._closed = True
        if self._session:
            self._session.close(outcome)
        self._session = None
        while self.watchers:
            with self.faults.guard("stop watching"):
                self.watchers.pop().close()

    def _note_weights(self) -> None:
        # Where no step is reported, other weights are no surprise.
        if self.session.has_stepped:
            self._validated_at = self.session, self.session.step
            for watcher in self.watchers:
                watcher.validated()

    def _track(self, name: str) -> SeriesBuffer:
        self.session.describe(Group(str(name)))
        self._given[name] = self.session.track(str(name))
        return self._given[name]
