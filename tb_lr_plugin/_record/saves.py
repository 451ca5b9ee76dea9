"""Logs checkpoints, gives each the score of its own weights, and hands them to the keeper."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from tb_lr_plugin._checkpoints import fingerprints, formats
from tb_lr_plugin._format import records
from tb_lr_plugin._record.attempt import Attempt
from tb_lr_plugin._record.best.keeper import Keeper
from tb_lr_plugin._record.history import History
from tb_lr_plugin._record.known_bytes import KnownBytes
from tb_lr_plugin._record.moments import LoggedSave, Moment, Moments
from tb_lr_plugin._storage import paths, storage_for

_TEXT = re.compile(r"\.(json|ya?ml|toml|txt|md|py)$")


@dataclass(frozen=True)
class SaveEvent:
    """A checkpoint that was just written, or is being written."""

    path: str
    #: A key of `formats.FORMATS`.
    format: str
    details: Mapping[str, Any] = field(default_factory=dict)
    #: Its saver is known never to write into these files again, so a hard link keeps them.
    written_once: bool = False
    #: It is all that there is to save. Otherwise the step's other saves belong with it.
    whole: bool = True
    #: For an asynchronous save: whether it is complete, from any thread; and a wait for that.
    ready: Callable[[], bool] | None = None
    wait: Callable[[], object] | None = None
    #: For an asynchronous save whose files must tell what it is: describes it once it is complete.
    described_later: Callable[[], "SaveEvent"] | None = None
    #: For a sharded save, once it is complete: the parts that this process cannot see whole.
    unseen: Callable[[], Sequence[str]] | None = None

    @property
    def companion(self) -> bool:
        """See `LoggedSave`."""
        name = paths.base_name(self.path)
        weights = formats.holds_weights(self.format, self.details, name)
        return not weights or bool(_TEXT.search(name))


class CheckpointLog:
    """The checkpoints of one attempt, from the save to its last record. Not thread-safe."""

    def __init__(
        self, attempt: Attempt, moments: Moments, keeper: Keeper, history: History
    ) -> None:
        self._attempt, self._moments, self._keeper = attempt, moments, keeper
        self._faults = attempt.faults
        self._unfinished: list[tuple[SaveEvent, Moment, int | None]] = []
        #: The id of the latest checkpoint at each path.
        self._ids: dict[str, str] = {}
        self.known = KnownBytes(moments)
        self._count = 0
        for moment in (moment for earlier in history.attempts for moment in earlier.moments):
            for save in moment.saves:
                self._ids[save.path] = save.id
                self.known.claim(save.fingerprint, moment)

    def add(self, event: SaveEvent, moment: Moment, counter: int | None) -> None:
        for earlier, its_moment, _ in self._unfinished:
            if earlier.path == event.path and its_moment is not moment:
                cause = f"{event.path} was saved again before it was seen to be complete"
                self._keeper.missed(its_moment, cause)
        self._unfinished = [entry for entry in self._unfinished if entry[0].path != event.path]
        self._unfinished.append((event, moment, counter))
        self.settle(wait=False)

    def add_own(self, event: SaveEvent, staging: str, moment: Moment, counter: int | None) -> None:
        """For a save that was made for the keeper, in its folder `staging`."""
        new_id = self._new_id()

        def log(place: records.Place, taken: records.Fingerprint) -> None:
            self._log(new_id, event, moment, place, taken, counter)

        self._keeper.adopt(moment, new_id, event.path, staging, log)

    def settle(self, wait: bool) -> None:
        """Logs and secures the asynchronous saves that are complete."""
        for entry in list(self._unfinished):
            event, moment, counter = entry
            if not wait and event.ready and not event.ready():
                continue
            self._unfinished = [other for other in self._unfinished if other is not entry]
            with self._faults.guard("record a checkpoint"):
                if wait and event.wait:
                    event.wait()
                try:
                    if event.described_later:
                        later = event.described_later()
                        event = replace(later, details={**event.details, **later.details})
                    self._record(event, moment, counter)
                except FileNotFoundError as error:
                    # A wrong path must not use up the one warning that the disk gets.
                    self._faults.warn(f"{error}, so it is not recorded.", key="no checkpoint")

    def removed(self, path: str, reason: str) -> None:
        if checkpoint := self._ids.pop(paths.resolved(path), None):
            self._attempt.log(records.Removal(checkpoint, reason))

    def _record(self, event: SaveEvent, moment: Moment, counter: int | None) -> None:
        path, new_id = paths.resolved(event.path), self._new_id()
        self.known.late.pop(path, None)
        unseen = event.unseen() if event.unseen else ()
        taken = None if unseen else self._fingerprint(path)
        if taken and self._is_stale(event, moment, taken):
            moment.begun -= 1
            self._settle_companions(moment)
            moment = self._moments.aside(moment.step)
        # A name that has a number and is new to the log is not about to be written again.
        numbered = path not in self._ids and any(map(str.isdigit, paths.base_name(path)))
        self._ids[path] = new_id
        self._log(new_id, event, moment, self._attempt.settings.place(path), taken, counter)
        if unseen:
            self._report_unseen(event.path, unseen, moment)
            return
        if taken is None:
            self._keeper.missed(moment, f"{path} could not be looked at")
            return
        save = LoggedSave(new_id, path, taken, event.written_once, event.whole)
        save.link_first = numbered and event.unseen is not None and not event.written_once
        save.companion = event.companion
        moment.saves.append(save)
        self._settle_companions(moment)
        if storage_for(path).local:
            then = partial(self._hashed, event, moment, save, bool(taken.sha256))
            self._attempt.background.submit(partial(_hash, save), then)
        self._keeper.saved(moment)

    def _report_unseen(self, path: str, unseen: Sequence[str], moment: Moment) -> None:
        more = f" and {len(unseen) - 1} more" if len(unseen) > 1 else ""
        cause = f"the process that writes the log cannot see all of {path}: {unseen[0]}{more}"
        self._keeper.missed(moment, cause, warned=True)
        self._faults.warn(
            f"{cause}. Such a checkpoint is unchecked, and is not kept as the best. Save to a disk "
            "that all processes share, or keep the best one yourself.",
            key="unseen",
        )

    def _hashed(
        self,
        event: SaveEvent,
        moment: Moment,
        save: LoggedSave,
        judged: bool,
        result: records.Fingerprint | Exception,
    ) -> None:
        if isinstance(result, Exception):
            return  # It has been rewritten or deleted since, as its stamp shows.
        stale = not judged and self._is_stale(event, moment, result)
        self._log_digest(save.id, result, stale or save in moment.orphans)
        if stale:
            (moment.orphans if save in moment.orphans else moment.saves).remove(save)
            self._keeper.withdraw(save)
            self._settle_companions(moment)

    def _settle_companions(self, moment: Moment) -> None:
        """Beside stale weights they get no score, or they alone would pass for the best."""
        saves = [*moment.orphans, *moment.saves]
        alone = moment.had_stale and all(save.companion for save in saves)
        changed = moment.saves if alone else moment.orphans
        moment.orphans, moment.saves = (saves, []) if alone else ([], saves)
        for save in changed:
            self._log_digest(save.id, save.fingerprint, stale=alone)
            self._keeper.withdraw(save)

    def _log_digest(self, checkpoint: str, taken: records.Fingerprint, stale: bool) -> None:
        self._attempt.log(records.Digest(checkpoint, taken.sha256, taken.stamp or "", stale))

    def _is_stale(self, event: SaveEvent, moment: Moment, taken: records.Fingerprint) -> bool:
        """Whether the log knows these bytes from other weights. If so, it warns."""
        other = self.known.claim(taken, moment)
        # Weights that have stopped changing get the score that they had, which is no new one.
        same_score = other and moment.value is not None and moment.value == other.value
        # A companion may never change.
        if other is None or same_score or (event.companion and len(other.saves) > 1):
            return False
        moment.had_stale = True
        cause = f"{event.path} still held the bytes that were saved for {other}"
        self.known.expect(paths.resolved(event.path), moment)
        self._keeper.missed(moment, cause, warned=True)
        self._faults.warn(
            f"{cause}, so it gets no score and is not kept as the best. If you save in the "
            "background, log the checkpoint once that is done.",
            key="stale",
        )
        return True

    def _fingerprint(self, path: str) -> records.Fingerprint | None:
        """It cannot be put off: later, the name may hold other weights."""
        storage = storage_for(path)
        if storage.local:
            return fingerprints.take(path)
        if paths.bucket_kind(path):
            with self._faults.guard("check a checkpoint"):
                return storage.bounded(fingerprints.take, path)
        return None

    def _log(
        self,
        new_id: str,
        event: SaveEvent,
        moment: Moment,
        place: records.Place,
        taken: records.Fingerprint | None,
        counter: int | None,
    ) -> None:
        details = dict(event.details)
        saved = records.Checkpoint(
            new_id, moment.number, place, event.format, taken, details, counter
        )
        self._attempt.log(saved, moment.step)

    def _new_id(self) -> str:
        self._count += 1
        return f"{self._attempt.id}-{self._count}"


def _hash(save: LoggedSave) -> records.Fingerprint:
    """It is queued before the save's copy is verified, which is held to the result."""
    linked = save.written_once or save.link_first
    save.fingerprint = fingerprints.complete(save.path, save.fingerprint, linked)
    return save.fingerprint
