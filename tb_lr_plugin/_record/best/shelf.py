"""The keeper's index of its copies, by the weights that they hold. It touches no disk."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field

from tb_lr_plugin._record.best.copy_queue import KeptCopy
from tb_lr_plugin._record.moments import LoggedSave, Moment
from tb_lr_plugin._storage import paths


@dataclass
class _Copies:
    """The kept copies of one state of the weights, with counts of their paths and file names."""

    by_save: dict[LoggedSave, KeptCopy] = field(default_factory=dict)
    sources: Counter[str] = field(default_factory=Counter)
    names: Counter[str] = field(default_factory=Counter)
    files: Counter[str] = field(default_factory=Counter)
    #: How many of the saves are all that there is to save.
    whole: int = 0

    def count(self, copy: KeptCopy, change: int) -> None:
        """Adds a copy to the counts with a `change` of 1, or takes it out with -1."""
        self.sources[copy.save.path] += change
        self.names[paths.base_name(copy.name)] += change
        self.files.update(dict.fromkeys(copy.files, change))
        self.whole += change * copy.save.whole


_NONE = _Copies()


class Shelf:
    """An in-memory index of a run's copies of best checkpoints, by the weights that they hold."""

    def __init__(self) -> None:
        self._moments: dict[Moment, _Copies] = {}
        #: The copies that are not yet published, oldest first.
        self.unfinished: dict[KeptCopy, None] = {}
        #: The published ones. The first is the one that was looked for on disk longest ago.
        self._published: dict[KeptCopy, None] = {}

    @property
    def moments(self) -> Collection[Moment]:
        """The states of the weights that have a kept copy."""
        return self._moments.keys()

    def add(self, copy: KeptCopy) -> None:
        """Adds a checkpoint's copy to the index, as finished or unfinished."""
        copies = self._moments.setdefault(copy.moment, _Copies())
        copies.by_save[copy.save] = copy
        copies.count(copy, 1)
        (self._published if copy.published else self.unfinished)[copy] = None

    def mark_published(self, copy: KeptCopy) -> None:
        """Marks a copy as finished: verified, stored and given its manifest."""
        copy.published = True
        self._published[copy] = self.unfinished.pop(copy, None)

    def remove(self, copy: KeptCopy) -> None:
        """Takes a copy out of the index. It deletes no file."""
        copies = self._moments[copy.moment]
        del copies.by_save[copy.save]
        copies.count(copy, -1)
        (self._published if copy.published else self.unfinished).pop(copy)
        if not copies.by_save:
            del self._moments[copy.moment]

    def next_to_check(self, count: int) -> list[KeptCopy]:
        """Returns up to `count` published copies to look for on disk. Each gets its turn."""
        due = [copy for copy, _ in zip(self._published, range(count), strict=False)]
        for copy in due:
            self._published[copy] = self._published.pop(copy)
        return due

    def of(self, moment: Moment) -> Collection[KeptCopy]:
        """Returns the copies of a moment's saves."""
        return self._at(moment).by_save.values()

    def copy_of(self, moment: Moment, save: LoggedSave) -> KeptCopy | None:
        """Returns the kept copy of this checkpoint of these weights, or None."""
        return self._at(moment).by_save.get(save)

    def has_name(self, moment: Moment, name: str) -> bool:
        """Whether a copy of the moment's weights has this file name or folder name."""
        return self._at(moment).names[name] > 0

    def has_file(self, moment: Moment, file: str) -> bool:
        """Whether a copy of these weights has a file of this path within their folder."""
        return self._at(moment).files[file] > 0

    def has_whole(self, moment: Moment) -> bool:
        """Whether these weights have a copy of a checkpoint that needs no other file."""
        return self._at(moment).whole > 0

    def lacks(self, moment: Moment, save: LoggedSave) -> bool:
        """Whether a checkpoint still needs a copy.

        It does unless its weights have one from the same path, or one that needs no other file.
        """
        return not self.has_whole(moment) and not self._at(moment).sources[save.path]

    def uncopied(self, moment: Moment) -> list[LoggedSave]:
        """Returns the moment's saves that need a copy. Of several to one path, the latest."""
        if len(self.of(moment)) == len(moment.saves):
            return []
        latest = {save.path: save for save in moment.saves}
        return [save for save in latest.values() if self.lacks(moment, save)]

    def _at(self, moment: Moment) -> _Copies:
        """Returns the index's entry for these weights, which is empty if they have no copy."""
        return self._moments.get(moment, _NONE)
