"""Logs checkpoints, gives each the score of its own weights, and hands them to the keeper."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from tb_lr_plugin._checkpoints import deletions, fingerprints, formats
from tb_lr_plugin._checkpoints.members import stats_of
from tb_lr_plugin._format import records
from tb_lr_plugin._record.attempt import AttemptContext
from tb_lr_plugin._record.best.keeper import Keeper
from tb_lr_plugin._record.history import History
from tb_lr_plugin._record.known_bytes import KnownBytes
from tb_lr_plugin._record.moments import LoggedSave, Moment, Moments
from tb_lr_plugin._storage import DISK, FileStat, paths, storage_for
from tb_lr_plugin._words import listed

_TEXT = re.compile(r"\.(json|ya?ml|toml|txt|md|py)$")
_STILL_HELD = "{} still held the bytes that were saved for {}"
_LOG_LATER = "If you save in the background, log the checkpoint once that is done."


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
        """Whether the save holds no weights, and only lies beside them, as a configuration does."""
        name = paths.base_name(self.path)
        weights = formats.holds_weights(self.format, self.details, name)
        return not weights or bool(_TEXT.search(name))


@dataclass(frozen=True)
class SeenSave:
    """A save, with what the training thread knew when it was logged."""

    event: SaveEvent
    #: The save's path, made absolute.
    path: str
    #: The optimizer's own count of updates.
    counter: int | None
    #: A few of the model's weights.
    sample: object
    #: The file's stat, if the save is a single complete file on a disk.
    stat: FileStat | None


@dataclass(eq=False)
class UnfinishedSave:
    """A save that is not yet in the log, since it may not be complete."""

    seen: SeenSave
    moment: Moment


class CheckpointLog:
    """The logger of one attempt's checkpoints, from a save to its last record. Not thread-safe."""

    def __init__(
        self, attempt: AttemptContext, moments: Moments, keeper: Keeper, history: History
    ) -> None:
        self._attempt, self._moments, self._keeper = attempt, moments, keeper
        self._faults = attempt.faults
        self.unfinished: list[UnfinishedSave] = []
        #: The id of the latest checkpoint at each path.
        self._ids: dict[str, str] = {}
        self.known = KnownBytes(moments)
        self._count = 0
        # Hashing replaces a save's first stamp, which is the one that a new save's can match.
        as_logged = {
            record.id: record.fingerprint
            for earlier in history.attempts
            for _, record in earlier.records
            if isinstance(record, records.Save)
        }
        for moment in (moment for earlier in history.attempts for moment in earlier.moments):
            for save in moment.saves:
                self._ids[save.path] = save.id
                for fingerprint in filter(None, (as_logged[save.id], save.fingerprint)):
                    self.known.claim(fingerprint, moment)

    def add(self, seen: SeenSave, moment: Moment) -> None:
        """Logs a checkpoint once it is completely written, and has it copied if it is a best."""
        for earlier in [other for other in self.unfinished if other.seen.path == seen.path]:
            self.unfinished.remove(earlier)
            if earlier.moment is not moment:
                cause = f"{seen.event.path} was saved again before it was seen to be complete"
                self._keeper.missed(earlier.moment, cause)
        self.unfinished.append(UnfinishedSave(seen, moment))
        self.settle()

    def add_own(self, event: SaveEvent, staging: str, moment: Moment, counter: int | None) -> None:
        """Logs and keeps a checkpoint we saved ourselves, in the temporary folder `staging`."""
        new_id = self._new_id()

        def log(place: records.Place, taken: records.Fingerprint) -> None:
            self._log(new_id, event, moment, place, taken, counter)

        self._keeper.adopt(moment, new_id, event.path, staging, log)

    def settle(self) -> None:
        """Logs the saves that have finished, and has those that are among the best copied."""
        for pending in list(self.unfinished):
            if not (ready := pending.seen.event.ready) or ready():
                self.end(pending, succeeded=True)

    def end(self, pending: UnfinishedSave, succeeded: bool) -> None:
        """Logs a finished save and has it copied if it is a best, or forgets it if it failed."""
        if pending not in self.unfinished:
            return
        self.unfinished.remove(pending)
        if not succeeded:
            return
        event, path = pending.seen.event, paths.resolved(pending.seen.path)
        with self._faults.guard("record a checkpoint"):
            try:
                if event.described_later:
                    later = event.described_later()
                    event = replace(later, details={**event.details, **later.details})
                    path = paths.resolved(event.path)
                self._record(replace(pending.seen, event=event, path=path), pending.moment)
            except FileNotFoundError as error:
                self.known.expect(path, pending.moment)
                # A wrong path must not use up the one warning that the disk gets.
                self._faults.warn(f"{error}, so it is not recorded. {_LOG_LATER}", "no checkpoint")

    def removed(self, path: str, why: deletions.Deletion) -> None:
        """Logs the deletion of the latest checkpoint at a path."""
        if checkpoint := self._ids.pop(paths.resolved(path), None):
            self._attempt.log(records.Removal(checkpoint, why.clause, kind=why.kind))

    def disown_other_weights(self, moment: Moment) -> bool:
        """Takes a moment's score from its saves that hold other weights than the validated ones.

        Returns whether there were any.
        """
        waiting = [p for p in self.unfinished if p.moment is moment]
        waiting = [pending for pending in waiting if not moment.may_be(pending.seen.sample)]
        for pending in waiting:
            pending.moment = self._moments.aside(moment.step)
            moment.begun -= 1
        logged = [save for save in moment.saves if not moment.may_be(save.sample)]
        self._disown(moment, logged)
        return bool(waiting or logged)

    def disown_earlier_bytes(self, moment: Moment) -> None:
        """Takes the score from a moment's saves whose bytes belong to an earlier attempt.

        Call it when the attempt has found its step. Until then they could have been of this one.
        """
        has_stepped = moment.step != self._moments.start
        for save in [save for save in moment.saves if has_stepped and not save.companion]:
            if other := self.known.claim(save.fingerprint, moment):
                self._disown(moment, [save])
                self._report_stale(moment, _STILL_HELD.format(save.path, other))

    def look_for_late_saves(self) -> None:
        """Takes the score from checkpoints that were logged while their path held an old file.

        It also deletes their copies, and warns. Call it right after an update. See `KnownBytes`.
        """
        for moment, save in self.known.look_for_late_saves():
            self._disown(moment, [save])
            self._report_stale(moment, f"{save.path} still held a file from before this training")

    def _record(self, seen: SeenSave, moment: Moment) -> None:
        """Fingerprints and logs a complete checkpoint, and has it hashed and, if a best, copied.

        One whose bytes are known from other weights gets no score.
        """
        event, path = seen.event, seen.path
        self.known.late.pop(path, None)
        unseen = event.unseen() if event.unseen else ()
        taken = None if unseen else self._fingerprint(path)
        if seen.stat and _was_rewritten(path, seen.stat):
            moment.begun -= 1
            self._keeper.missed(moment, fingerprints.changed(path))
            return
        if taken and self._is_stale(event, path, moment, taken):
            moment.begun -= 1
            self._settle_companions(moment)
            moment = self._moments.aside(moment.step)
        is_new, new_id = path not in self._ids, self._new_id()
        self._ids[path] = new_id
        self._log(new_id, event, moment, self._attempt.settings.place(path), taken, seen.counter)
        if unseen:
            self._report_unseen(event.path, unseen, moment)
            return
        if taken is None:
            self._keeper.missed(moment, f"{path} could not be looked at")
            return
        save = LoggedSave(new_id, path, taken, event.written_once, event.whole)
        # A name that has a number and is new to the log is not about to be written again.
        numbered = is_new and any(map(str.isdigit, paths.base_name(path)))
        save.link_first = numbered and event.unseen is not None and not event.written_once
        save.companion, save.sample = event.companion, seen.sample
        moment.saves.append(save)
        self._settle_companions(moment)
        if is_new and not save.companion and self._predates_the_attempt(save, moment):
            self.known.expect(path, moment, doubted=save)
        if storage_for(path).reads_unnoticed:
            then = partial(self._hashed, event, moment, save, bool(taken.sha256))
            self._attempt.background.submit(partial(_hash, save), then)
        self._keeper.saved(moment, save)

    def _predates_the_attempt(self, save: LoggedSave, moment: Moment) -> bool:
        """Whether a save's files look older than the attempt. It is a hint: a clock may be off."""
        stats = stats_of(save.path, save.fingerprint.members, DISK).values()
        has_stepped = moment.step != self._moments.start
        return has_stepped and bool(stats) and all(s.changed < self._attempt.began for s in stats)

    def _report_unseen(self, path: str, unseen: Sequence[str], moment: Moment) -> None:
        """Warns that a sharded save is not kept, since this process cannot see all of it."""
        cause = f"the process that writes the log cannot see all of {path}: {listed(unseen, 1)}"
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
        """Logs a save's SHA-256, or takes its score if the hash shows bytes of other weights.

        With `judged`, the hash was known, and checked, when the save was logged.
        """
        if isinstance(result, Exception):
            return  # It has been rewritten or deleted since, as its stamp shows.
        if not (judged or save.stale) and self._is_stale(event, save.path, moment, result):
            self._disown(moment, [save])
        else:
            self._log_digest(save.id, result, save.stale or save in moment.orphans)

    def _disown(self, moment: Moment, saves: Sequence[LoggedSave]) -> None:
        """Logs that these checkpoints lack the validated weights, and deletes their copies."""
        for save in saves:
            if not save.stale:
                save.stale = moment.had_stale = True
                moment.begun -= 1
                self._log_digest(save.id, save.fingerprint, stale=True)
                self._keeper.withdraw(moment, save)
        moment.saves = [save for save in moment.saves if not save.stale]
        moment.orphans = [save for save in moment.orphans if not save.stale]
        self._settle_companions(moment)

    def _settle_companions(self, moment: Moment) -> None:
        """Takes the score from side files, such as a config, while no weights lie beside them.

        They alone would pass for the best. They get the score back when weights are saved.
        """
        if not moment.had_stale:
            return
        ours = [save for save in moment.saves if save.ours]
        scored = [save for save in moment.saves if not save.ours]
        theirs = [*moment.orphans, *scored]
        alone = all(save.companion for save in theirs)
        changed = scored if alone else moment.orphans
        moment.orphans, moment.saves = (theirs, ours) if alone else ([], [*ours, *theirs])
        for save in changed:
            self._log_digest(save.id, save.fingerprint, stale=alone)
            self._keeper.withdraw(moment, save)

    def _log_digest(self, checkpoint: str, taken: records.Fingerprint, stale: bool) -> None:
        """Logs a checkpoint's hash, and whether it is `stale`: not of the validated weights."""
        self._attempt.log(records.Digest(checkpoint, taken.sha256, taken.stamp or "", stale))

    def _is_stale(
        self, event: SaveEvent, path: str, moment: Moment, taken: records.Fingerprint
    ) -> bool:
        """Whether a checkpoint's bytes were seen before with other weights. If so, it warns."""
        other = self.known.claim(taken, moment)
        # Weights that have stopped changing get the score that they had, which is no new one.
        same_score = other and moment.value is not None and moment.value == other.value
        # A companion may never change.
        if other is None or same_score or (event.companion and len(other.saves) > 1):
            return False
        moment.had_stale = True
        self.known.expect(path, moment)
        self._report_stale(moment, _STILL_HELD.format(event.path, other))
        return True

    def _report_stale(self, moment: Moment, cause: str) -> None:
        """Warns that a checkpoint held old weights and gets no score. A lost best is logged too."""
        self._keeper.missed(moment, cause, warned=True)
        message = f"{cause}, so it gets no score and is not kept as the best. {_LOG_LATER}"
        self._faults.warn(message, key="stale")

    def _fingerprint(self, path: str) -> records.Fingerprint | None:
        """Returns the fingerprint of the files at a path, or None if they cannot be looked at.

        It is taken at once, since later the name may hold other weights.
        """
        try:
            if paths.is_supported(path):
                return storage_for(path).bounded(fingerprints.take, path)
        except FileNotFoundError:
            raise
        except OSError as error:
            self._faults.report("check a checkpoint", error)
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
        """Writes the log's record of a save."""
        details = dict(event.details)
        saved = records.Save(new_id, moment.number, place, event.format, taken, details, counter)
        self._attempt.log(saved, moment.step)

    def _new_id(self) -> str:
        """Returns the next checkpoint's id: the attempt's id and a running number."""
        self._count += 1
        return f"{self._attempt.id}-{self._count}"


def _was_rewritten(path: str, before: FileStat) -> bool:
    """Whether a local file still exists, and has changed since its stat `before` was taken."""
    now = DISK.stats([path]).get(path)
    return now is not None and now.lasting_version != before.lasting_version


def _hash(save: LoggedSave) -> records.Fingerprint:
    """Hashes a save's files, and stores and returns its complete fingerprint.

    It is queued before the save's copy, which is checked against the result.
    """
    linked = save.written_once or save.link_first
    save.fingerprint = fingerprints.complete(save.path, save.fingerprint, linked)
    return save.fingerprint
