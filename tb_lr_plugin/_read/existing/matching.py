"""Matches checkpoint files to the moments of a log by their numbers, and never by a guess."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from tb_lr_plugin._read.existing import fitness, habits, trainer_state
from tb_lr_plugin._read.existing.conventions import matches
from tb_lr_plugin._read.existing.file_times import FileTimes
from tb_lr_plugin._read.existing.numbers import CheckpointName
from tb_lr_plugin._read.existing.places import CheckpointFiles
from tb_lr_plugin._read.existing.timeline import SavePoint, Timeline
from tb_lr_plugin._read.file_index import FileIndex
from tb_lr_plugin._storage import storage_for
from tb_lr_plugin._storage.paths import base_name

Doubt = Literal["unnumbered", "fitness", "numbering", "outside", "repeated", "shared"]
#: Where each file of a family would belong, under one way of reading its number.
Numbering = list[list[SavePoint]]

_SAVE_COUNTER = re.compile(r"(?<!model\.)ckpt-\d+\.index$")
#: A number up to this many for each file that is left, beyond the epochs, may count saves and not
#: steps. Chosen by eye.
_SAVES_PER_FILE = 2
#: A score with more characters than one of two decimals has can tell runs apart.
_SHORT_SCORE = len("0.12")
_BY_NUMBER = "Matched by the number in its name; the log does not record saves."


class Match(NamedTuple):
    """A checkpoint file, the point of the log at which it was saved, and how that is known."""

    name: CheckpointName
    moment: SavePoint
    evidence: str


class Matcher:
    """A matcher of a third-party run's checkpoint files to the steps at which they were saved.

    The results gather in `matched`, and the unmatched files in `doubts`, by reason.
    """

    def __init__(
        self, line: Timeline, home: str, found: CheckpointFiles, file_index: FileIndex
    ) -> None:
        self._line, self._found, self._file_index = line, found, file_index
        self._times = FileTimes(line, home, found)
        self.matched: list[Match] = []
        self.doubts: dict[Doubt, list[str]] = defaultdict(list)
        #: By a file's path: the moments that it may be of, if it is unmatched or its match unsure.
        self.possible: dict[str, list[SavePoint]] = {}
        #: The files outside the run's folder that nothing ties to the run.
        self.untied: set[str] = set()

    def match(self, names: Sequence[CheckpointName]) -> None:
        """Matches each checkpoint file to a point of the log, or records why it cannot be."""
        families: dict[str, list[CheckpointName]] = defaultdict(list)
        for name in names:
            families[name.family if name.numbered else name.path].append(name)
        # The numbered come first, since a file with no number may be a link to one of them.
        for family in sorted(families.values(), key=lambda family: not family[0].numbered):
            paths = [name.path for name in family]
            if self._found.outside and all(map(self._times.predates_run, paths)):
                self.untied.update(paths)
            elif family[0].numbered:
                self._match_family(family)
            else:
                self._match_unnumbered(family[0])

    def _match_family(self, family: Sequence[CheckpointName]) -> None:
        """Matches to the log the checkpoints whose names differ only in their numbers."""
        if self._found.shared and not self._may_be_ours(family):
            for name in family:
                self._doubt(name, "shared")
            return
        numbering = self._numbering(family)
        for index, name in enumerate(family):
            if numbering is None:
                self._doubt(name, "numbering", self._either_epoch(name))
            else:
                self._settle(name, numbering[index], _BY_NUMBER)

    def _match_unnumbered(self, name: CheckpointName) -> None:
        """Matches a file such as "best.pt", by a link to it or by its writer's known rule."""
        convention, file = self._line.convention, base_name(name.path)
        if twin := self._linked_to(name.path):
            evidence = f"It is the same file as {base_name(twin.name.path)}. {twin.evidence}"
            self.matched.append(Match(name, twin.moment, evidence))
        elif file == convention.last_file:
            self._settle(name, self._last(), f"{convention.name} saves its latest weights here.")
        elif file == "best.pt" and (moments := fitness.best_moments(self._line)):
            if len(moments) > 1:
                self._doubt(name, "fitness", moments)
            else:
                evidence = f"{convention.how_best_is_chosen}, which was highest at this epoch."
                self._settle(name, moments, evidence)
        else:
            self._doubt(name, "unnumbered")

    def _doubt(
        self, name: CheckpointName, doubt: Doubt, possible: Sequence[SavePoint] = ()
    ) -> None:
        """Records why a checkpoint stays unmatched, and the points at which it may have been saved.

        One outside the run's folder is marked as unrelated, unless it was written during the run.
        """
        is_stray = self._found.outside and not self._times.may_be_of_run(name.path)
        if is_stray:
            self.untied.add(name.path)
        if doubt == "shared" or not is_stray:
            self.doubts[doubt].append(name.path)
            self.possible[name.path] = list(possible)

    def _either_epoch(self, name: CheckpointName) -> list[SavePoint]:
        """Returns the points at which a file was saved if its number is an epoch, from 1 or 0."""
        number = name.bare if name.epoch is None else name.epoch
        if number is None or _SAVE_COUNTER.search(name.path):
            return []
        return [*self._line.at_epoch(number), *self._line.at_epoch(number + 1)]

    def _linked_to(self, path: str) -> Match | None:
        """Returns the match of a numbered file that this one is a link to, as timm's best is."""
        try:
            if not storage_for(path).instant:
                return None
            if not (os.path.islink(path) or os.stat(path).st_nlink > 1):
                return None
            numbered = (match for match in self.matched if match.name.numbered)
            return next((m for m in numbered if os.path.samefile(m.name.path, path)), None)
        except OSError:  # Training has just rotated one of them away.
            return None

    def _may_be_ours(self, family: Sequence[CheckpointName]) -> bool:
        """Returns whether any of these checkpoints, in a folder that runs share, may be this run's.

        This saves matching a thousand files to each of a thousand runs, only to refuse them all.
        """
        return bool(self._found.contents) or any(
            name.scores or self._times.is_during_run(name.path) for name in family
        )

    def _last(self) -> list[SavePoint]:
        """Returns the ends of training at which a file such as "last.pt" may have been written."""
        line = self._line
        ends = [line.at_step(built.segment.end) for built in line.attempts]
        moments = [m for index, found in enumerate(ends) for m in found if m.attempt == index]
        return moments[-1:] if line.by_epoch else moments

    def _numbering(self, family: Sequence[CheckpointName]) -> Numbering | None:
        """Returns for each of these like-named checkpoints the points its number may mean.

        The result is None if it is unclear what the numbers count.
        """
        line = self._line
        epochs = [name.epoch for name in family if name.epoch is not None]
        steps = [name.step for name in family if name.step is not None]
        bare = [name.bare for name in family if name.bare is not None]
        if len(steps) == len(family) and line.has_steps:
            numbering, first = self._by_step(steps), line.convention.first_file_epoch
            if len(epochs) < len(family) or first is None or not line.last_epoch:
                return numbering
            # With several optimizers, Lightning's file names count more steps than its log.
            if _borne_out(family, numbering, partial(_names_epoch, first)):
                return numbering
        if len(epochs) == len(family):
            return self._by_epoch(family, epochs)
        return self._by_bare_number(family, bare) if len(bare) == len(family) else None

    def _by_bare_number(
        self, family: Sequence[CheckpointName], numbers: Sequence[int]
    ) -> Numbering | None:
        """Returns the possible save points of checkpoints whose numbers may be epochs or steps.

        The result is None if the log does not settle which they are.
        """
        line, highest = self._line, max(numbers)
        counter = _SAVE_COUNTER.search(family[0].path)
        if counter and highest < _SAVES_PER_FILE * len(numbers) + line.last_epoch:
            # It counts saves, which are epochs only if there was one for each.
            each = line.by_epoch and highest == line.last_epoch
            return [line.at_epoch(number) for number in numbers] if each else None
        fits_epochs = highest <= line.last_epoch + 1
        if fits_epochs and (line.by_epoch or line.convention.epoch_folder):
            return self._by_epoch(family, numbers)
        if not line.has_steps:
            return None
        numbering = self._by_step(numbers)
        known = line.convention.file_step_shift is not None and not line.convention.epoch_folder
        if known and not counter:
            return numbering
        # Epochs 1 to 9 also hit the validations at steps 4 and 8.
        if _hits(numbering) and not fits_epochs and 1 not in np.diff(sorted(numbers)):
            return numbering
        return self._by_epoch(family, numbers) if fits_epochs else None

    def _by_step(self, numbers: Sequence[int]) -> Numbering:
        """Returns the points of the log for files whose numbers are steps."""
        line = self._line
        if (shift := line.convention.file_step_shift) is not None:
            return [line.at_step(number + shift) for number in numbers]
        numbering = [line.at_step(number) for number in numbers]
        if line.shift and not line.by_epoch and not _hits(numbering):
            # Named after the step as it was logged, as Lightning did before version 1.6.
            logged = [line.at_step(number + line.shift) for number in numbers]
            return logged if _hits(logged) == len(numbers) else numbering
        return numbering

    def _by_epoch(
        self, family: Sequence[CheckpointName], numbers: Sequence[int]
    ) -> Numbering | None:
        """Returns the possible save points of each checkpoint, whose number is an epoch.

        The result is None if nothing settles whether the epochs count from 0 or from 1.
        """
        line = self._line
        if not line.last_epoch:
            return None

        def counting_from(first: int) -> Numbering:
            return [line.at_epoch(number + 1 - first) for number in numbers]

        if min(numbers) == 0 and max(numbers) < line.last_epoch:
            return counting_from(0)
        first = line.convention.first_file_epoch
        if first is not None and matches(line.convention.own_files, family[0].path):
            return counting_from(first)
        numberings = counting_from(0), counting_from(1)
        for evidence in (self._shows, self._times.is_at_validation):
            fitting = [
                numbering for numbering in numberings if _borne_out(family, numbering, evidence)
            ]
            if len(fitting) == 1:
                return fitting[0]
        first = self._first_epoch_by_habit(family, numbers)
        return None if first is None else numberings[first]

    def _first_epoch_by_habit(
        self, family: Sequence[CheckpointName], numbers: Sequence[int]
    ) -> int | None:
        """Returns 0 or 1, from which the files' epochs count, by the usual ways of saving.

        The result is None if that does not settle it. Files whose count is only the likelier one
        are noted in `possible`.
        """
        line, highest = self._line, max(numbers)
        from_0, from_1 = (habits.fitting(line, numbers, first) for first in (0, 1))
        if line.by_epoch and not line.shift:
            # A loop that logs its epochs from 1 seldom names its files from 0. That takes several
            # files that fit no other way, and less evidence only raises a doubt.
            if len(numbers) > 1 and from_0 and not from_1:
                return 0
            if from_0 - {"multiples"}:
                self.possible.update({name.path: self._either_epoch(name) for name in family})
            return 1
        if bool(from_0) != bool(from_1):
            return 1 if from_1 else 0
        # Files can be ahead of the log, which is flushed less often.
        if min(numbers) == 0:
            return 0 if highest > line.last_epoch else None
        complete = len({n for n in numbers if n <= line.last_epoch}) == line.last_epoch
        return 1 if complete or highest == line.last_epoch else None

    def _settle(self, name: CheckpointName, possible: list[SavePoint], evidence: str) -> None:
        """Matches a checkpoint to one of the `possible` points, or records why it stays unmatched.

        Among several, the score that it states decides, or else the time at which it was written.
        """
        moments = possible
        if len(moments) > 1 or (moments and self._found.shared):
            moments = self._scored(name, possible) or [
                moment
                for moment in possible
                if self._times.is_during_attempt(name.path, moment.attempt)
            ]
        if len(moments) == 1:
            self.matched.append(Match(name, moments[0], evidence))
        elif not possible:
            self._doubt(name, "outside")
        else:
            self._doubt(name, "shared" if self._found.shared else "repeated", possible)

    def _scored(self, name: CheckpointName, moments: list[SavePoint]) -> list[SavePoint]:
        """Returns the one point whose score the checkpoint states, in its name or its state."""
        if stated := trainer_state.stated_loss(name.path, self._file_index):
            found = [moment for moment in moments if stated.is_in(self._line.metrics(moment))]
        elif not self._found.shared or any(len(score) > _SHORT_SCORE for score in name.scores):
            found = [moment for moment in moments if self._shows(name, moment)]
        else:  # Two decimals do not tell runs apart.
            found = []
        return found if len(found) == 1 else []

    def _shows(self, name: CheckpointName, moment: SavePoint) -> bool:
        """Returns whether a file's name has one of the scores that were logged at this point."""
        return bool(name.scores) and any(map(name.shows, self._line.metrics(moment).values()))


def _hits(numbering: Numbering) -> int:
    """Counts the checkpoints for which one of the possible save points is a validation."""
    return sum(any(moment.validation is not None for moment in moments) for moments in numbering)


def _borne_out(
    family: Sequence[CheckpointName],
    numbering: Numbering,
    evidence: Callable[[CheckpointName, SavePoint], bool],
) -> bool:
    """Returns whether `evidence` holds at some possible save point of each checkpoint with any.

    It is False if no checkpoint has a possible save point.
    """
    return any(numbering) and all(
        not moments or any(evidence(name, moment) for moment in moments)
        for name, moments in zip(family, numbering, strict=True)
    )


def _names_epoch(first: int, name: CheckpointName, moment: SavePoint) -> bool:
    """Returns whether a file's name has this point's epoch, if names count epochs from `first`."""
    return name.epoch is not None and moment.epoch == name.epoch + 1 - first
