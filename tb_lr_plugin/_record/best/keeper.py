"""Secures the best checkpoints. The old best goes only after the new one is safe."""

import time
from collections.abc import Callable, Iterable
from functools import partial

from tb_lr_plugin._checkpoints import deletions, fingerprints
from tb_lr_plugin._checkpoints.fingerprints import ChangedError
from tb_lr_plugin._checkpoints.members import BESIDE, file_of, stats_of
from tb_lr_plugin._format import records
from tb_lr_plugin._record.attempt import AttemptContext
from tb_lr_plugin._record.best import policy
from tb_lr_plugin._record.best.copy_queue import CopyQueue, KeptCopy
from tb_lr_plugin._record.best.room import Room
from tb_lr_plugin._record.best.shelf import Shelf
from tb_lr_plugin._record.best.store import MANIFEST, BestStore, discard
from tb_lr_plugin._record.faults import described
from tb_lr_plugin._record.moments import LoggedSave, Moment
from tb_lr_plugin._storage import DISK, paths

#: After a copy has failed, the next try waits this many times as long as that one took.
_PAUSE_FACTOR = 10
#: After a copy could not be forced to disk, the next try waits so many seconds. Chosen by eye.
_PAUSE_SECONDS = 10
#: How many copies each decision looks for on disk, in case the user has deleted one.
_CHECKS = 8


class Keeper:
    """The keeper of a run's best checkpoints, which copies each new best and deletes beaten copies.

    A copy competes as soon as it is begun. But it replaces a published one, which is verified and
    has its manifest, only when all of its own files are published, and any other only when the log
    has it. It is not thread-safe.
    """

    def __init__(self, attempt: AttemptContext) -> None:
        self._attempt = attempt
        self.store = BestStore(attempt.settings)
        self.room = Room()
        self.queue = CopyQueue(attempt, self.store, self.room)
        self._shelf = Shelf()
        #: The weights that the attempt resumed from, until it has saved newer ones.
        self.resumed_from: Moment | None = None
        #: The weights whose copies were begun while the log could not be written.
        self._unlogged: set[Moment] = set()
        self._retries: dict[object, Callable[[], None]] = {}
        self._retry_at = 0.0
        #: The saves whose failure is in the log, and those that no further try can help.
        self._reported: set[LoggedSave] = set()
        self._lost: set[LoggedSave] = set()
        #: By the key of each warning, the latest weights that it is about.
        self._warned: dict[str, Moment] = {}
        #: The folders in which a save is being made for us, and the bytes of the latest such save.
        self._stagings: set[str] = set()
        self._own_bytes = 0

    def wants(self, moment: Moment) -> bool:
        """Whether these weights score among the best, against the kept copies that still exist."""
        if moment.value is None or not self._attempt.settings.keep_best:
            return False
        for copy in self._shelf.next_to_check(_CHECKS):
            sizes = {f"{copy.home}/{name}": size for name, size in copy.files.items()}
            if self.store.storage.has_lost(sizes):
                self._shelf.remove(copy)
        return moment in self._best_of([moment, *self._shelf.moments])

    def holds(self, moment: Moment, name: str | None = None) -> bool:
        """Whether there is a copy of the moment's weights or, given a `name`, one of that name."""
        return moment in self._shelf.moments if name is None else self._shelf.has_name(moment, name)

    def has_copied(self, moment: Moment, save: LoggedSave) -> bool:
        """Whether this checkpoint of these weights has a kept copy, finished or not."""
        return self._shelf.copy_of(moment, save) is not None

    def saved(self, moment: Moment, save: LoggedSave) -> None:
        """Takes note of a save that the attempt has logged, and copies it if it is of the best."""
        self.room.note(moment, save)
        # Weights that have come after stale ones bring their companions back.
        self.secure(moment, None if moment.had_stale else [save])
        self._move_on(moment)

    def secure(self, moment: Moment, saves: Iterable[LoggedSave] | None = None) -> None:
        """Copies the checkpoints of these weights, if the weights are among the best.

        Those of the weights that training resumed from are copied too. `saves` limits it to some.
        """
        if moment.saves and (moment is self.resumed_from or self.wants(moment)):
            for save in saves or self._shelf.uncopied(moment):
                if save not in self._lost and self._shelf.lacks(moment, save):
                    self._copy(moment, save)

    # Saves that are made for the keeper

    def begin_own_save(self, staging: str) -> None:
        """Makes the temporary folder for a checkpoint that we save ourselves.

        It raises OSError if the disk has no room for one as large as the last.
        """
        self.room.check(self._own_bytes, staging)
        self._stagings.add(staging)
        self.store.make_staging(staging)

    def adopt(
        self,
        moment: Moment,
        checkpoint: str,
        path: str,
        staging: str,
        log: Callable[[records.Place, records.Fingerprint], None],
    ) -> None:
        """Keeps a checkpoint that we saved ourselves as a best, with all else in `staging`.

        `log` is called to record the save.
        """
        stats = fingerprints.look(path, DISK)
        own = {file_of(path, member) for member in stats}
        others = (BESIDE + file for file in DISK.below(staging) if f"{staging}/{file}" not in own)
        sizes = fingerprints.sizes_of(stats | stats_of(path, others, DISK))
        save = LoggedSave(checkpoint, "", records.Fingerprint(sizes, ""), ours=True)
        self._own_bytes = save.size
        linked = (n for m, n in sizes.items() if DISK.is_through_link(file_of(path, m), staging))
        self.room.check(sum(linked), staging)
        copy = self._new_copy(moment, save, path[len(staging) + 1 :])
        copy.source, copy.staging, save.path = path, staging, copy.path
        moment.saves.append(save)
        log(self._place(copy), records.Fingerprint(sizes, "", self.queue.stamp(copy)))
        self._stagings.discard(staging)
        self._begin(copy)
        self._move_on(moment)

    def end_own_save(self, staging: str) -> None:
        """Deletes the temporary folder of a checkpoint that we saved ourselves, unless it was kept.

        Its size is remembered, since the next such save will be at least as large.
        """
        if staging in self._stagings:
            self._stagings.remove(staging)
            self._own_bytes = max(self._own_bytes, self.store.size_of(staging))
            discard(staging)

    # Copies that fail, or are no longer wanted

    def take_over(self, copy: KeptCopy) -> None:
        """Takes over a copy that an earlier attempt began, and finishes it if need be."""
        self._shelf.add(copy)
        if not copy.published:
            self._finish(copy)

    def withdraw(self, moment: Moment, save: LoggedSave) -> None:
        """Deletes the copy of a save that turned out not to hold its moment's weights."""
        if copy := self._shelf.copy_of(moment, save):
            self._drop(copy, deletions.faulty("it held other weights"))

    def missed(self, moment: Moment, cause: str, warned: bool = False) -> None:
        """Logs, and warns, why no save has the moment's weights, if they are among the best."""
        if self.wants(moment):
            self._attempt.log(records.NotKept(cause), moment.step)
            if not warned:
                self._warn(moment, cause, kind=cause.partition(":")[0])

    def report(self, moment: Moment, save: LoggedSave, error: Exception, final: bool) -> None:
        """Reports that a best save could not be copied. Unless `final`, it is tried again."""
        if final:
            self._lost.add(save)
        else:
            self._retries[moment] = partial(self.secure, moment)
        cause = str(error)
        if not isinstance(error, ChangedError):
            cause = f"{save.path} could not be copied ({described(error)})"
        if save not in self._reported and moment in self._best_of([moment, *self._shelf.moments]):
            self._reported.add(save)
            self._attempt.log(records.NotKept(cause, save.id))
            again = "" if final else " It is tried again while that file lasts."
            self._warn(moment, cause, f"{type(error)} {getattr(error, 'errno', '')}", again)

    def retry(self, now: bool = False) -> None:
        """Tries the failed copies again, and deletes the copies that better ones have replaced.

        Without `now`, a failed copy waits until its pause is over.
        """
        if self._retries and (now or time.monotonic() >= self._retry_at):
            retries, self._retries = self._retries, {}
            for retry in retries.values():
                retry()
        self._prune()

    def before_rotation(self) -> None:
        """Hurries the copies of checkpoints that their owner may be about to delete."""
        self.retry(now=True)
        at_risk = [copy for copy in self._shelf.unfinished if copy.source and not copy.staging]
        if at_risk and not self._attempt.background.in_outage:
            self._attempt.background.wait_for_bucket(self.queue.patience(at_risk))

    def close(self) -> None:
        """Finishes every copy, and says where one is that did not reach its bucket."""
        for staging in list(self._stagings):
            self.end_own_save(staging)
        # The first round finishes what is under way, and the second retries what failed in that.
        for _ in range(2):
            self.retry(now=True)
            self._attempt.background.finish(self.queue.patience(self._shelf.unfinished))
            if not self._retries:
                break
        for copy in self._shelf.unfinished:
            if copy.source:
                self._attempt.faults.warn(
                    f"a best checkpoint did not reach {copy.home}. It is at {copy.source}; copy "
                    "it there to complete the run."
                )

    def _copy(self, moment: Moment, save: LoggedSave) -> None:
        """Begins a kept copy of a save. A failure is reported, and not raised."""
        began = time.monotonic()
        try:
            copy = self._new_copy(moment, save, paths.base_name(save.path))
            self.queue.stage(copy)
            self._begin(copy)
        except Exception as error:
            self._retry_at = began + _PAUSE_FACTOR * (time.monotonic() - began)
            self.report(moment, save, error, final=isinstance(error, ChangedError))

    def _new_copy(self, moment: Moment, save: LoggedSave, name: str) -> KeptCopy:
        """Chooses the folder and the name of a save's copy. It touches no file."""
        first = next(iter(self._shelf.of(moment)), None)
        home = first.home if first else self.store.home(moment.label, save.id)
        copy = KeptCopy(moment, save, home, name)
        if any(file == MANIFEST or self._shelf.has_file(moment, file) for file in copy.files):
            copy.name = f"{save.id}/{name}"
        return copy

    def _begin(self, copy: KeptCopy) -> None:
        """Logs a staged copy, moves it into the store, and has it finished in the background.

        The log comes first, so that the next attempt knows of whatever a kill leaves.
        """

        def announce(stamp: str | None) -> None:
            self._attempt.log(records.Copy(copy.save.id, self._place(copy), stamp, pending=True))

        announce(expected := self.queue.stamp(copy))
        try:
            self.queue.move_in(copy)
        except OSError:
            discard(copy.staging or "")
            self.store.remove(copy.home, copy.save.id, copy.files)
            raise
        if (stamp := self.queue.stamp(copy)) != expected:
            announce(stamp)
        self._unlogged.add(copy.moment)
        self.take_over(copy)
        self._prune()

    def _finish(self, copy: KeptCopy) -> None:
        """Has a copy verified and given its manifest in the background, and then logged."""
        self.queue.finish(copy, partial(self._finished, copy))

    def _finished(self, copy: KeptCopy, result: records.Fingerprint | Exception) -> None:
        """Logs a completed copy and deletes those it beats, or drops or retries a failed one."""
        save = copy.save
        if copy.dropped:
            return
        if isinstance(result, ChangedError):
            self._drop(copy, deletions.faulty(result))
            # A faulty copy of a local original is made once more.
            final = save in self._reported or save.path in (copy.source, copy.path)
            self.report(copy.moment, save, result, final)
        elif isinstance(result, Exception):
            # The copy is whole and is offered, but the old best stays until it is on disk too.
            self._attempt.faults.report("store the best checkpoint for good", result)
            self._retries[copy] = partial(self._finish, copy)
            self._retry_at = time.monotonic() + _PAUSE_SECONDS
        else:
            self._shelf.mark_published(copy)
            sha256 = None if save.fingerprint.sha256 else result.sha256 or None
            self._attempt.log(records.Copy(save.id, self._place(copy), result.stamp, sha256))
            for key, failed in list(self._warned.items()):
                if failed.step <= copy.moment.step and not self._shelf.uncopied(copy.moment):
                    self._attempt.faults.resolved(key)
                    del self._warned[key]
            self._prune()

    def _move_on(self, moment: Moment) -> None:
        """Frees the copy of the checkpoint that training resumed from, once a later one exists."""
        if self.resumed_from and moment.step > self.resumed_from.step:
            self.resumed_from = None
            self._prune()

    def _prune(self) -> None:
        """Deletes the copies that better ones have replaced."""
        if not self._attempt.file.is_behind:
            self._unlogged.clear()
        shelf, keep_best = self._shelf, self._attempt.settings.keep_best
        wanted = self._best_of(shelf.moments)
        beaten = [m for m in shelf.moments if m not in wanted and m is not self.resumed_from]
        if not beaten:
            return
        # Only what is at least as far along can take a copy's place.
        usual = max(len(shelf.of(moment)) for moment in shelf.moments)
        complete = {moment for moment in shelf.moments if self._is_complete(moment, usual)}
        unpublished = {copy.moment for copy in shelf.unfinished}
        for moment in beaten:
            rivals = complete if moment in self._unlogged else complete - self._unlogged
            winners = self._best_of([moment, *(rivals - unpublished)])
            copies = shelf.of(moment)
            if moment in winners:
                winners = self._best_of([moment, *rivals])
                copies = [copy for copy in shelf.unfinished if copy.moment is moment]
            if moment not in winners:
                winner = max(winners or shelf.moments, key=lambda m: (m.attempt, m.number))
                for copy in list(copies):
                    self._drop(copy, deletions.outdone(winner, keep_best))

    def _drop(self, copy: KeptCopy, why: deletions.Deletion) -> None:
        """Logs why a copy goes, and has it deleted."""
        self._shelf.remove(copy)
        self._retries.pop(copy, None)
        self._attempt.log(records.Removal(copy.save.id, why.clause, of_copy=True, kind=why.kind))
        self.queue.remove(copy)

    def _is_complete(self, moment: Moment, usual: int) -> bool:
        """Whether all of a moment's saves are copied. While more may come, `usual` are needed."""
        if self._shelf.uncopied(moment):
            return False
        return moment.over or len(self._shelf.of(moment)) >= usual or self._shelf.has_whole(moment)

    def _warn(self, moment: Moment, cause: str, kind: str, more: str = "") -> None:
        """Warns that a moment's checkpoint was not kept, once for each `kind` of cause."""
        self._warned[key := f"not kept: {kind}"] = moment
        self._attempt.faults.warn(
            f"the best checkpoint, of {moment}, was not kept: {cause}.{more}", key
        )

    def _best_of(self, moments: Iterable[Moment]) -> set[Moment]:
        """Returns those states of the weights that score among the `keep_best` best."""
        settings = self._attempt.settings
        return policy.among_the_best(moments, settings.mode, settings.keep_best)

    def _place(self, copy: KeptCopy) -> records.Place:
        """Returns a copy's path as the log stores it."""
        settings = self._attempt.settings
        return settings.place(copy.path, movable=copy.path.startswith(settings.folder))
