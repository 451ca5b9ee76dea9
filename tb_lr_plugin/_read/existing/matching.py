"""Matches checkpoint files to the moments of a log by their numbers, and never by a guess."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from tb_lr_plugin._read.existing import fitness, trainer_state
from tb_lr_plugin._read.existing.conventions import matches
from tb_lr_plugin._read.existing.numbers import CheckpointName
from tb_lr_plugin._read.existing.places import Found
from tb_lr_plugin._read.existing.timeline import Moment, Timeline
from tb_lr_plugin._read.file_index import FileIndex
from tb_lr_plugin._storage.paths import base_name

Doubt = Literal["unnumbered", "fitness", "numbering", "outside", "repeated", "shared"]
#: Where each file of a family would belong, under one way of reading its number.
Numbering = list[list[Moment]]

_SAVE_COUNTER = re.compile(r"(?<!model\.)ckpt-\d+\.index$")
#: Coarse file times, and an event file's last flush.
_SLACK_SECONDS = 2
#: The last save follows the last event.
_GRACE_SECONDS = 60


class Matcher:
    """A matcher of one run's files to its log. The results gather in `matched` and `doubts`."""

    def __init__(self, line: Timeline, home: str, found: Found, file_index: FileIndex) -> None:
        self._line, self._home, self._found, self._file_index = line, home, found, file_index
        self.matched: list[tuple[CheckpointName, Moment]] = []
        self.doubts: dict[Doubt, list[str]] = defaultdict(list)
        #: With the doubt "fitness": the epochs that the file may be of.
        self.rivals: list[int | None] = []

    def match(self, names: Sequence[CheckpointName]) -> None:
        families: dict[str, list[CheckpointName]] = defaultdict(list)
        for name in names:
            if name.numbered:
                families[name.family].append(name)
            elif base_name(name.path) == self._line.convention.last_file:
                self._settle(name, self._last())
            elif base_name(name.path) == "best.pt" and self._line.convention.fitness:
                self._settle_best(name)
            else:
                self.doubts["unnumbered"].append(name.path)
        for family in families.values():
            if self._found.shared and not self._may_be_ours(family):
                self.doubts["shared"] += [name.path for name in family]
                continue
            numbering = self._numbering(family)
            if numbering is None:
                self.doubts["numbering"] += [name.path for name in family]
            else:
                for name, moments in zip(family, numbering, strict=True):
                    self._settle(name, moments)

    def _settle_best(self, name: CheckpointName) -> None:
        moments = fitness.best_moments(self._line)
        if len(moments) == 1:
            self._settle(name, moments)
        else:
            self.rivals = [moment.epoch for moment in moments]
            self.doubts["fitness" if moments else "unnumbered"].append(name.path)

    def _may_be_ours(self, family: Sequence[CheckpointName]) -> bool:
        """Saves matching a thousand files to each of a thousand runs, only to refuse them all."""
        spans = [built.span for built in self._line.attempts]
        first, last = min(spans)[0], max(end for _, end in spans) + _GRACE_SECONDS
        return bool(self._found.contents) or any(
            name.scores or first <= self._found.written(name.path) <= last for name in family
        )

    def _last(self) -> list[Moment]:
        """The end of the last attempt that went far enough to have written it."""
        line = self._line
        ends = [line.at_step(built.segment.end) for built in line.attempts]
        moments = [m for index, found in enumerate(ends) for m in found if m.attempt == index]
        return moments[-1:] if line.by_epoch else moments

    def _numbering(self, family: Sequence[CheckpointName]) -> Numbering | None:
        """None if it cannot be said what the family's numbers mean."""
        line = self._line
        epochs, steps, bare = (
            [number for name in family if (number := getattr(name, kind)) is not None]
            for kind in ("epoch", "step", "bare")
        )
        if len(steps) == len(family) and line.has_steps:
            numbering, first = self._by_step(steps), line.convention.first_file_epoch
            if len(epochs) < len(family) or first is None or not line.last_epoch:
                return numbering
            # With several optimizers, Lightning's file names count more steps than its log.
            if _agrees(numbering, [epoch + 1 - first for epoch in epochs]):
                return numbering
        if len(epochs) == len(family):
            return self._by_epoch(family, epochs)
        return self._by_bare_number(family, bare) if len(bare) == len(family) else None

    def _by_bare_number(
        self, family: Sequence[CheckpointName], numbers: Sequence[int]
    ) -> Numbering | None:
        line, highest = self._line, max(numbers)
        counter = _SAVE_COUNTER.search(family[0].path)
        if counter and highest < 2 * len(numbers) + line.last_epoch:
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
        line = self._line
        if not line.last_epoch:
            return None

        def counting_from(first: int) -> Numbering:
            return [line.at_epoch(number + 1 - first) for number in numbers]

        has_0, highest = min(numbers) == 0, max(numbers)
        if has_0 and highest < line.last_epoch:
            return counting_from(0)
        first = line.convention.first_file_epoch
        if first is not None and matches(line.convention.own_files, family[0].path):
            return counting_from(first)
        numberings = counting_from(0), counting_from(1)
        for evidence in (self._shows, self._written_then):
            fitting = [
                numbering for numbering in numberings if _borne_out(family, numbering, evidence)
            ]
            if len(fitting) == 1:
                return fitting[0]
        # A loop that logs its epochs from 1 does not name its files from 0.
        if line.by_epoch and not line.shift:
            return numberings[1]
        # Files can be ahead of the log, which is flushed less often.
        if has_0:
            return numberings[0] if highest > line.last_epoch else None
        complete = len({n for n in numbers if n <= line.last_epoch}) == line.last_epoch
        from_1 = complete or highest == line.last_epoch
        return numberings[1] if from_1 else None

    def _settle(self, name: CheckpointName, moments: list[Moment]) -> None:
        if not moments:
            self.doubts["outside"].append(name.path)
            return
        if len(moments) > 1 or self._found.shared:
            scored = self._scored(name, moments)
            moments = scored or [moment for moment in moments if self._written_during(name, moment)]
        if len(moments) == 1:
            self.matched.append((name, moments[0]))
        else:
            self.doubts["shared" if self._found.shared else "repeated"].append(name.path)

    def _scored(self, name: CheckpointName, moments: list[Moment]) -> list[Moment]:
        """The one moment whose score the checkpoint states, in its name or in a Trainer's state."""
        if stated := trainer_state.score(name.path, self._file_index):
            found = [moment for moment in moments if stated.is_in(self._line.metrics(moment))]
        elif not self._found.shared or any(len(score) > len("0.12") for score in name.scores):
            found = [moment for moment in moments if self._shows(name, moment)]
        else:  # Two decimals do not tell runs apart.
            found = []
        return found if len(found) == 1 else []

    def _shows(self, name: CheckpointName, moment: Moment) -> bool:
        return bool(name.scores) and any(map(name.shows, self._line.metrics(moment).values()))

    def _written_then(self, name: CheckpointName, moment: Moment) -> bool:
        """Whether the file's time is within a quarter of an epoch of that validation's."""
        times = self._line.attempts[moment.attempt].validated
        if moment.index_ is None or len(times) < 2:
            return False
        epoch = (times[-1] - times[0]) / (len(times) - 1)
        return bool(
            epoch > 1 and abs(self._found.written(name.path) - times[moment.index_]) < epoch / 4
        )

    def _written_during(self, name: CheckpointName, moment: Moment) -> bool:
        """Whether its time lies in that attempt, and in no other run that could have written it."""
        time, attempts = self._found.written(name.path), self._line.attempts
        first, last = attempts[moment.attempt].span
        following = attempts[moment.attempt + 1 :]
        grace = min(
            (last - first) / 10,
            _GRACE_SECONDS,
            *((built.span[0] - last) / 2 for built in following),
        )
        return first <= time <= last + max(grace, 0) and not any(
            _began(path) <= time <= self._found.written(path) + _SLACK_SECONDS
            for home, paths in self._found.neighbours.items()
            if home != self._home
            for path in paths
        )


def _hits(numbering: Numbering) -> int:
    return sum(any(moment.index_ is not None for moment in moments) for moments in numbering)


def _borne_out(
    family: Sequence[CheckpointName],
    numbering: Numbering,
    evidence: Callable[[CheckpointName, Moment], bool],
) -> bool:
    return any(numbering) and all(
        not moments or any(evidence(name, moment) for moment in moments)
        for name, moments in zip(family, numbering, strict=True)
    )


def _agrees(numbering: Numbering, epochs: Sequence[int]) -> bool:
    return any(numbering) and all(
        not moments or any(moment.epoch == epoch for moment in moments)
        for moments, epoch in zip(numbering, epochs, strict=True)
    )


def _began(event_file: str) -> float:
    stamp = re.search(r"tfevents\.(\d{9,10})\b", event_file)
    return float(stamp[1]) if stamp else 0.0
