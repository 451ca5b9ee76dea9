"""Compares the log with the disk when an attempt begins, and mends what a kill has left.

A copy counts only if the log knows it. Any other folder under `best/` is left alone.
"""

import re

from tb_lr_plugin._checkpoints import fingerprints
from tb_lr_plugin._checkpoints.fingerprints import ChangedError
from tb_lr_plugin._checkpoints.members import is_contained, stats_of
from tb_lr_plugin._checkpoints.status import status_of
from tb_lr_plugin._record.best import policy
from tb_lr_plugin._record.best.copy_queue import KeptCopy
from tb_lr_plugin._record.best.keeper import Keeper
from tb_lr_plugin._record.best.store import MANIFEST
from tb_lr_plugin._record.history import History
from tb_lr_plugin._record.moments import LoggedSave, Moment
from tb_lr_plugin._record.settings import Settings
from tb_lr_plugin._storage import paths, storage_for


class Reconciler:
    """The recovery, when a run restarts, of the best checkpoints that it saved or kept before.

    Only earlier attempts with the same monitored metric and mode count.
    """

    def __init__(self, settings: Settings, history: History, keeper: Keeper) -> None:
        self._settings, self._history, self._keeper = settings, history, keeper
        ours = settings.monitor, settings.mode
        ended = (attempt for attempt in history.attempts if not attempt.is_running)
        alike = [a for a in ended if (a.header.monitor, a.header.mode) == ours]
        self._moments = [m for attempt in alike for m in attempt.moments if settings.keep_best]
        self._start: int | None = None
        self._killed = {attempt.header.number for attempt in alike if attempt.outcome is None}

    def begin(self, start: int | None) -> None:
        """Takes over the run's kept copies, clears what a kill left, and copies any missed best.

        `start` is the step that training resumes from, or None while that is unknown.
        """
        store = self._keeper.store
        self._history.mark_line(start)
        if self._moments:
            sizes = store.storage.bounded(lambda _: store.sizes(), store.folder)
            for moment in self._moments:
                for save in moment.saves:
                    self._recover(moment, save, sizes)
        store.clear_stagings()
        self.place(start)

    def place(self, start: int | None) -> None:
        """Copies the intact earlier best checkpoints, and the one resumed from at `start`."""
        if start is not None and start == self._start:
            return
        self._start = start
        self._history.mark_line(start)
        keeper = self._keeper
        for moment in policy.ranked(self._moments, self._settings.mode):
            if keeper.holds(moment) or keeper.wants(moment):
                self._secure(moment)
        resumed = [m for m in self._moments if m.on_line and m.step == start]
        if start and resumed:
            keeper.resumed_from = resumed[-1]
            self._secure(resumed[-1])

    def _secure(self, moment: Moment) -> None:
        """Has earlier weights' intact checkpoints copied, or warns if a kill lost them all."""
        keeper, known = self._keeper, self._history.checkpoints
        if keeper.holds(moment) and moment.over:  # Its own attempt has kept all that it meant to.
            moment.saves = [save for save in moment.saves if keeper.has_copied(moment, save)]
            return
        lost = [s for s in moment.saves if not keeper.has_copied(moment, s) and not self._find(s)]
        if len(lost) == len(moment.saves):
            save, history = lost[0], known[lost[0].id]
            if moment.attempt in self._killed and not history.copy_removal and not history.not_kept:
                cause = f"the process was killed first, and {save.path} no longer holds it"
                keeper.report(moment, save, ChangedError(cause), final=True)
            moment.saves = []
            self._moments.remove(moment)
            return
        moment.saves = [save for save in moment.saves if save not in lost]
        for save in moment.saves:
            keeper.room.note(moment, save)
        keeper.secure(moment)

    def _find(self, save: LoggedSave) -> bool:
        """Whether a save's original is still whole. If it has moved, the save gets its new path."""
        history = self._history.checkpoints[save.id]
        place, log_dir = history.saved.place, self._settings.log_dir
        beside = place.relative and paths.joined(log_dir, place.relative)
        for path in () if history.is_own else filter(None, (beside, place.absolute)):
            # A log must not make us connect to a host of its choosing.
            if paths.is_within_reach(path, log_dir):
                moved, taken = path != place.absolute, save.fingerprint
                if status_of(path, taken, storage_for(path), moved, history.stamps) == "present":
                    save.path = path
                    return True
        return False

    def _recover(self, moment: Moment, save: LoggedSave, sizes: dict[str, int]) -> None:
        """Takes over the save's copy if it is whole, or else clears what a kill left of it."""
        keeper, store = self._keeper, self._keeper.store
        history = self._history.checkpoints[save.id]
        expected = history.copy_fingerprint
        path = history.copy and paths.joined(
            self._settings.log_dir, history.copy.place.relative or ""
        )
        folders = "|".join(map(re.escape, store.folders))
        where = re.fullmatch(rf"((?:{folders})/(?:epoch|step)_[\w-]+)/(.+)", path or "")
        if not (where and expected and history.copy and all(map(is_contained, expected.members))):
            return
        copy = KeptCopy(moment, save, where[1], where[2])
        pending, removed = history.copy.pending, bool(history.copy_removal)
        if pending and not removed:
            self._move_in_the_rest(copy)
        elif not any(f"{copy.home}/{name}" in sizes for name in (MANIFEST, *copy.files)):
            return
        status = status_of(copy.path, expected, store.storage, True, {}, store.storage.instant)
        usable = not removed and status in ("present", "unchecked")
        copy.published = usable and store.is_published(copy.home, save.id)
        if copy.published or (usable and pending and status == "present"):
            keeper.take_over(copy)
        elif removed or (pending and any(f"{copy.home}/{name}" in sizes for name in copy.files)):
            store.storage.bounded(lambda home: store.remove(home, save.id, copy.files), copy.home)

    def _move_in_the_rest(self, copy: KeptCopy) -> None:
        """Moves into the store the files of a logged copy that a kill has left in staging."""
        store = self._keeper.store
        history = self._history.checkpoints[copy.save.id]
        stamp = history.copy and history.copy.stamp
        for staging in store.stagings():
            source = f"{staging}/{paths.base_name(copy.name)}"
            members = copy.save.fingerprint.members
            stats = stats_of(source, members, store.storage)
            moved = stats_of(copy.path, members, store.storage)
            if stats and fingerprints.stamp(moved | stats, lasting=True) == stamp:
                copy.source, copy.staging = source, staging
                self._keeper.queue.move_in(copy)
