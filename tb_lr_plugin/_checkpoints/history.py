"""Gathers what a run's records say of each checkpoint, for the reader and for a resume alike."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from tb_lr_plugin._checkpoints import deletions
from tb_lr_plugin._checkpoints.deletions import Deletion
from tb_lr_plugin._format import records
from tb_lr_plugin._words import epoch_or_step

#: One attempt's records, each with its step.
Records = Sequence[tuple[int, records.Record]]


@dataclass
class CheckpointHistory:
    """What the log says about one checkpoint: its save, its backup copy, and any loss of either."""

    saved: records.Save
    #: The latest record of the keeper's copy. It stays when the copy is deleted.
    copy: records.Copy | None = None
    #: Why the file that was saved is gone, and why the copy is.
    removal: Deletion | None = None
    copy_removal: Deletion | None = None
    #: Why the keeper could make no copy.
    not_kept: str | None = None
    #: The file holds the bytes of other weights, so it has no score.
    stale: bool = False
    #: The next checkpoint that was written to the same path, such as "epoch 7".
    successor: str | None = None
    #: Training gives each save a name of its own, and so will not write over this one.
    numbered: bool = False
    #: Other files were logged for the same weights.
    has_companions: bool = False
    #: By stamp, the SHA-256 of each save to this path, or "" where it is not known.
    stamps: dict[str, str] = field(default_factory=dict)

    @property
    def is_own(self) -> bool:
        """Whether the plugin saved the checkpoint directly as its backup, with no other file."""
        return self.copy is not None and self.copy.place == self.saved.place

    @property
    def gave_way(self) -> bool:
        """Whether the checkpoint was overwritten or deleted as a normal part of training.

        It is False if a backup copy of it should still exist, or could not be made.
        """
        if self.not_kept or (self.copy and not self.copy_removal):
            return False  # It was meant to last.
        return bool(self.successor or (self.removal and self.removal.is_routine))

    @property
    def copy_fingerprint(self) -> records.Fingerprint | None:
        """The sizes and hashes that the backup copy must match, or None if there is no copy."""
        original, copy = self.saved.fingerprint, self.copy
        if original is None or copy is None:
            return None
        return replace(original, sha256=original.sha256 or copy.sha256 or "", stamp=copy.stamp)


def histories(attempts: Sequence[Records]) -> dict[str, CheckpointHistory]:
    """Gathers from a run's log records each checkpoint's save, copy, overwrite and deletion, by id.

    `attempts` has the records of each start of the training. A later one may tell of an earlier
    one's checkpoint.
    """
    found: dict[str, CheckpointHistory] = {}
    by_place: dict[records.Place, list[CheckpointHistory]] = defaultdict(list)
    for attempt in attempts:
        logged = (record for _, record in attempt if isinstance(record, records.Metrics))
        epochs = {record.moment: record.epoch for record in logged if record.epoch is not None}
        files = Counter(r.moment for _, r in attempt if isinstance(r, records.Save))
        for step, saved in attempt:
            if isinstance(saved, records.Save):
                found[saved.id] = CheckpointHistory(saved, has_companions=files[saved.moment] > 1)
                if earlier := by_place[saved.place]:
                    epoch = epochs.get(saved.moment)
                    earlier[-1].successor = epoch_or_step(epoch, step)
                earlier.append(found[saved.id])
    for attempt in attempts:
        for _, record in attempt:
            if history := found.get(getattr(record, "checkpoint", "")):
                _apply(record, history)
    _compare_places(by_place.values())
    return found


def _apply(record: records.Record, history: CheckpointHistory) -> None:
    """Updates a checkpoint's history from a record of its hash, copy, failed copy or deletion."""
    if isinstance(record, records.Digest) and (taken := history.saved.fingerprint):
        fingerprint = replace(taken, sha256=record.sha256, stamp=record.stamp)
        history.saved, history.stale = replace(history.saved, fingerprint=fingerprint), record.stale
    elif isinstance(record, records.Copy):
        history.copy, history.copy_removal, history.not_kept = record, None, None
    elif isinstance(record, records.NotKept):
        history.not_kept = record.cause
    elif isinstance(record, records.Removal):
        deletion = deletions.of_log(record.kind, record.reason)
        if record.of_copy:
            history.copy_removal = deletion
        if history.is_own or not record.of_copy:
            history.removal = history.removal or deletion


def _compare_places(places: Iterable[list[CheckpointHistory]]) -> None:
    """Notes in each history the hashes of all saves to its path, and whether that path is numbered.

    A numbered path was saved to once and differs from another only in digits, as "epoch_3.pt" does.
    `places` has the saves to each path, in order.
    """
    alike: dict[str, list[list[CheckpointHistory]]] = defaultdict(list)
    for saves in places:
        taken = [save.saved.fingerprint for save in saves if save.saved.fingerprint]
        stamps = {each.stamp: each.sha256 for each in taken if each.stamp}
        for save in saves:
            save.stamps = stamps
        alike[re.sub(r"\d+", "0", saves[0].saved.place.absolute or "")].append(saves)
    for family in alike.values():
        for saves in family:
            saves[-1].numbered = len(family) > 1 and len(saves) == 1 and not saves[0].is_own
