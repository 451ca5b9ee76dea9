"""Secures the best checkpoints. The old best goes only after the new one is safe."""

import time
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial

from tb_lr_plugin._checkpoints import fingerprints
from tb_lr_plugin._checkpoints.fingerprints import ChangedError
from tb_lr_plugin._checkpoints.members import BESIDE, file_of, stats_of
from tb_lr_plugin._format import records
from tb_lr_plugin._record.attempt import Attempt
from tb_lr_plugin._record.best import policy
from tb_lr_plugin._record.best.copy_queue import CopyQueue, KeptCopy
from tb_lr_plugin._record.best.store import BestStore, discard
from tb_lr_plugin._record.faults import described
from tb_lr_plugin._record.moments import LoggedSave, Moment
from tb_lr_plugin._storage import paths
from tb_lr_plugin._storage.local import LocalStorage

#: After a copy has failed, the next try waits this many times as long as that one took.
_PAUSE_FACTOR = 10


class Keeper:
    """The kept copies of one run and one metric. Not thread-safe.

    A copy competes from the moment that it is begun, but pushes out a published one only when all
    of its own files are published.
    """

    def __init__(self, attempt: Attempt) -> None:
        self._attempt, self._settings = attempt, attempt.settings
        self.store = BestStore(attempt.settings)
        self.queue = CopyQueue(attempt, self.store)
        self._copies: list[KeptCopy] = []
        #: The weights that the attempt resumed from, until it has saved newer ones.
        self.resumed_from: Moment | None = None
        self._retries: dict[object, Callable[[], None]] = {}
        self._retry_at = 0.0
        #: The saves whose failure is in the log, and those that no further try can help.
        self._reported: set[LoggedSave] = set()
        self._lost: set[LoggedSave] = set()
        #: By the key of each warning, the latest weights that it is about.
        self._warned: dict[str, Moment] = {}

    def wants(self, moment: Moment) -> bool:
        """Whether its weights are among the best."""
        if moment.value is None or not self._settings.keep_best:
            return False
        self._copies = list(filter(self.queue.is_there, self._copies))
        return moment in self._best_of([moment, *(copy.moment for copy in self._copies)])

    def holds(self, moment: Moment, name: str | None = None) -> bool:
        """Whether it has a copy of these weights, or one under this name."""
        return any(name in (None, paths.base_name(copy.name)) for copy in self._of(moment))

    def has_copied(self, save: LoggedSave) -> bool:
        return any(copy.save is save for copy in self._copies)

    def saved(self, moment: Moment) -> None:
        """The attempt has logged a save."""
        self.secure(moment)
        self._move_on(moment)

    def secure(self, moment: Moment) -> None:
        """Copies its saves, if it is among the best."""
        if moment.saves and (moment is self.resumed_from or self.wants(moment)):
            for save in self._uncopied(moment):
                if save not in self._lost and save in self._uncopied(moment):
                    self._copy(moment, save)

    def adopt(
        self,
        moment: Moment,
        checkpoint: str,
        path: str,
        staging: str,
        log: Callable[[records.Place, records.Fingerprint], None],
    ) -> None:
        """Keeps all that was written in `staging`. `log` records it as a checkpoint."""
        name, disk = path[len(staging) + 1 :], LocalStorage()
        stats = fingerprints.look(path, disk)
        own = {file_of(path, member) for member in stats}
        others = (BESIDE + file for file in disk.below(staging) if f"{staging}/{file}" not in own)
        sizes = fingerprints.sizes_of(stats | stats_of(path, others, disk))
        save = LoggedSave(checkpoint, "", records.Fingerprint(sizes, ""))
        copy = self._new_copy(moment, save, name)
        copy.source, copy.staging, save.path = path, staging, copy.path
        moment.saves.append(save)
        log(self._place(copy), records.Fingerprint(sizes, "", self.queue.stamp(copy)))
        self._begin(copy)
        self._move_on(moment)

    def take_over(self, copy: KeptCopy) -> None:
        """Of an earlier attempt. If that could not finish it, this one does."""
        self._copies.append(copy)
        if not copy.published:
            self._finish(copy)

    def withdraw(self, save: LoggedSave) -> None:
        """It turned out not to hold the weights of its moment."""
        for copy in [copy for copy in self._copies if copy.save is save]:
            self._drop(copy, "because it held other weights")

    def missed(self, moment: Moment, cause: str, warned: bool = False) -> None:
        """No save has the moment's weights. If they are among the best, it says why."""
        if self.wants(moment):
            self._attempt.log(records.NotKept(cause), moment.step)
            if not warned:
                self._warn(moment, cause, kind=cause.partition(":")[0])

    def report(self, moment: Moment, save: LoggedSave, error: Exception, final: bool) -> None:
        """Says that a save of the best was not kept. Unless that is `final`, it is tried again."""
        if final:
            self._lost.add(save)
        else:
            self._retries[moment] = partial(self.secure, moment)
        cause = str(error)
        if not isinstance(error, ChangedError):
            cause = f"{save.path} could not be copied ({described(error)})"
        if save not in self._reported and moment in self._best_of([moment, *self._held()]):
            self._reported.add(save)
            self._attempt.log(records.NotKept(cause, save.id))
            again = "" if final else " It is tried again while that file lasts."
            self._warn(moment, cause, f"{type(error)} {getattr(error, 'errno', '')}", again)

    def retry(self, now: bool = False) -> None:
        """Tries the failed copies again: `now`, or else if their pause is over."""
        if self._retries and (now or time.monotonic() >= self._retry_at):
            retries, self._retries = self._retries, {}
            for retry in retries.values():
                retry()
        self._prune()

    def before_rotation(self) -> None:
        """Hurries the copies of checkpoints that their owner may be about to delete."""
        self.retry(now=True)
        at_risk = [copy for copy in self._unfinished() if copy.source and not copy.staging]
        if at_risk and not self._attempt.background.in_outage:
            self._attempt.background.wait_for_bucket(self.queue.patience(at_risk))

    def close(self) -> None:
        for _ in ("what is under way", "what that found to have failed"):
            self.retry(now=True)
            self._attempt.background.finish(self.queue.patience(self._unfinished()))
            if not self._retries:
                break
        for copy in self._unfinished():
            if copy.source:
                self._attempt.faults.warn(
                    f"a best checkpoint did not reach {copy.home}. It is at {copy.source}; copy "
                    "it there to complete the run."
                )

    def _copy(self, moment: Moment, save: LoggedSave) -> None:
        began = time.monotonic()
        try:
            copy = self._new_copy(moment, save, paths.base_name(save.path))
            self.queue.stage(copy)
            self._begin(copy)
        except Exception as error:
            self._retry_at = began + _PAUSE_FACTOR * (time.monotonic() - began)
            self.report(moment, save, error, final=isinstance(error, ChangedError))

    def _new_copy(self, moment: Moment, save: LoggedSave, name: str) -> KeptCopy:
        others = self._of(moment)
        home = others[0].home if others else self.store.home(moment.label, save.id)
        copy = KeptCopy(moment, save, home, name)
        taken = {"kept.json", *(file for other in others for file in other.files)}
        if not taken.isdisjoint(copy.files):
            copy.name = f"{save.id}/{name}"
        return copy

    def _begin(self, copy: KeptCopy) -> None:
        """The log comes first, so that the next attempt knows of whatever a kill leaves."""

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
        self.take_over(copy)
        self._prune()

    def _finish(self, copy: KeptCopy) -> None:
        self.queue.finish(copy, partial(self._finished, copy))

    def _finished(self, copy: KeptCopy, result: records.Fingerprint | Exception) -> None:
        save = copy.save
        if copy.dropped:
            return
        if isinstance(result, ChangedError):
            self._drop(copy, f"because {result}")
            # A faulty copy of a local original is made once more.
            final = save in self._reported or save.path in (copy.source, copy.path)
            self.report(copy.moment, save, result, final)
        elif isinstance(result, Exception):
            # The copy is whole and is offered, but the old best stays until it is on disk too.
            self._attempt.faults.report("store the best checkpoint for good", result)
            self._retries[copy] = partial(self._finish, copy)
            self._retry_at = time.monotonic() + _PAUSE_FACTOR
        else:
            copy.published = True
            sha256 = None if save.fingerprint.sha256 else result.sha256 or None
            self._attempt.log(records.Copy(save.id, self._place(copy), result.stamp, sha256))
            for key, failed in list(self._warned.items()):
                if failed.step <= copy.moment.step and not self._uncopied(copy.moment):
                    self._attempt.faults.resolved(key)
                    del self._warned[key]
            self._prune()

    def _move_on(self, moment: Moment) -> None:
        if self.resumed_from and moment.step > self.resumed_from.step:
            self.resumed_from = None
            self._prune()

    def _prune(self) -> None:
        held = self._held()
        wanted = self._best_of(held)
        if not (
            beaten := [c for c in self._copies if c.moment not in (*wanted, self.resumed_from)]
        ):
            return
        complete = list(filter(self._is_complete, held))
        safe = [moment for moment in complete if all(copy.published for copy in self._of(moment))]
        for copy in beaten:
            # Only what is at least as far along can take a copy's place.
            successors = self._best_of([copy.moment, *(safe if copy.published else complete)])
            if copy.moment not in successors:
                winner = max(successors or held, key=lambda moment: (moment.attempt, moment.number))
                self._drop(copy, f"when {winner} did better (keep_best={self._settings.keep_best})")

    def _drop(self, copy: KeptCopy, reason: str) -> None:
        self._copies.remove(copy)
        self._retries.pop(copy, None)
        self._attempt.log(records.Removal(copy.save.id, reason, of_copy=True))
        self.queue.remove(copy)

    def _is_complete(self, moment: Moment) -> bool:
        """Whether all its files are copied. While more may come, it needs as many as the others."""
        if self._uncopied(moment):
            return False
        copies = self._of(moment)
        usual = max(Counter(copy.moment for copy in self._copies).values())
        return moment.over or len(copies) >= usual or any(copy.save.whole for copy in copies)

    def _uncopied(self, moment: Moment) -> list[LoggedSave]:
        """Of several saves to one path the latest, unless an earlier one has been copied."""
        copied = [copy.save for copy in self._of(moment)]
        if any(save.whole for save in copied):
            return []
        latest = {save.path: save for save in moment.saves}
        return [save for path, save in latest.items() if all(path != c.path for c in copied)]

    def _warn(self, moment: Moment, cause: str, kind: str, more: str = "") -> None:
        self._warned[key := f"not kept: {kind}"] = moment
        self._attempt.faults.warn(
            f"the best checkpoint, of {moment}, was not kept: {cause}.{more}", key
        )

    def _best_of(self, moments: Iterable[Moment]) -> set[Moment]:
        return policy.among_the_best(moments, self._settings.mode, self._settings.keep_best)

    def _held(self) -> set[Moment]:
        return {copy.moment for copy in self._copies}

    def _of(self, moment: Moment) -> list[KeptCopy]:
        return [copy for copy in self._copies if copy.moment is moment]

    def _unfinished(self) -> list[KeptCopy]:
        return [copy for copy in self._copies if not copy.published]

    def _place(self, copy: KeptCopy) -> records.Place:
        return self._settings.place(copy.path, movable=copy.path.startswith(self._settings.folder))
