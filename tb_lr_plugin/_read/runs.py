"""What one run is made of, and its assembly, which is repeated only when that changes."""

from __future__ import annotations

import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from tb_lr_plugin._analysis.model import RunData
from tb_lr_plugin._format.records import Setting
from tb_lr_plugin._read.events.tailing import EventFile, ThirdPartyFile
from tb_lr_plugin._read.existing import assembly, merging, tags
from tb_lr_plugin._read.existing.folders import HPARAMS, Source
from tb_lr_plugin._read.existing.places import Found
from tb_lr_plugin._read.file_index import FileIndex

#: Where Lightning and Hugging Face put their logs, below the folder that they were given.
LOGGERS_FOLDER = re.compile(r"/(version_\d+|runs/[^/]+|logs?|tb|tensorboard|tb_logs)$")


@dataclass(frozen=True)
class RunFolder:
    """A folder of third-party files, and what it is to its run; see `Source`."""

    files: tuple[ThirdPartyFile, ...]
    part: str
    keyed: bool


def versions(files: Sequence[EventFile]) -> Hashable:
    return tuple((file.path, file.state) for file in files)


def sources_of(parts: Sequence[RunFolder]) -> list[Source]:
    return [
        Source(part.part, tuple(file.scalars() for file in part.files), part.keyed)
        for part in parts
        if part.part != HPARAMS
    ]


def hparams_of(parts: Sequence[RunFolder]) -> dict[str, Setting]:
    return {k: v for part in parts for file in part.files for k, v in file.hparams.items()}


def overlap(file: EventFile, others: Sequence[EventFile]) -> bool:
    """Whether it was being written while one of the others was."""
    return any(file.span[0] <= other.span[1] and other.span[0] <= file.span[1] for other in others)


class ThirdPartyRun:
    """A snapshot of the scalars of one third-party run.

    It keeps no file, so any thread can assemble it under another rate tag.
    """

    def __init__(
        self,
        name: str,
        home: str,
        sources: Sequence[Source],
        file_index: FileIndex,
        hparams: Mapping[str, Setting] | None = None,
    ) -> None:
        self.name, self.home, self._file_index = name, home, file_index
        self._sources, self._hparams = sources, hparams or {}
        self.tags = tags.classify(home, self._sources, None)
        self._found = Found()
        self._assembled: dict[str | None, RunData] = {}

    def __bool__(self) -> bool:
        return bool(self.tags.rates or self.tags.metrics)

    @cached_property
    def rate_tags(self) -> list[str]:
        return [series.name for series in (*self.tags.rates, *self.tags.metrics)]

    @cached_property
    def accepted(self) -> set[str]:
        """A tag can also be named as it was logged."""
        return {*self.rate_tags, *(t for s in self._sources for file in s.files for t in file)}

    def set_checkpoints(self, found: Found) -> None:
        if found != self._found:
            self._found, self._assembled = found, {}

    def data(self, rate_tag: str | None = None) -> RunData:
        tag = rate_tag if rate_tag is not None and rate_tag in self.accepted else None
        assembled = self._assembled
        if tag not in assembled:
            sorted_tags = tags.classify(self.home, self._sources, tag) if tag else self.tags
            run = assembly.assemble(
                self.name, self.home, sorted_tags, self._found, self._file_index
            )
            assembled.setdefault(tag, replace(run, hparams=self._hparams))
        return assembled[tag]

    def is_twin(self, ours: RunData, concurrent: bool) -> bool:
        """Whether this log, in a folder below our run's, is of the same training."""
        if not concurrent:
            return False
        return bool(LOGGERS_FOLDER.search(self.home)) or merging.same_scores(ours, self.data())


def merged(
    ours: RunData, twins: Sequence[RunData], other: RunData | None, hparams: Mapping[str, Setting]
) -> RunData:
    """`other` is from the run's own folder, but was written at another time."""
    if found := {k: v for each in (hparams, *(t.hparams for t in twins)) for k, v in each.items()}:
        ours = replace(ours, hparams={**found, **ours.hparams})
    if other and merging.same_scores(ours, other):
        twins, other = [*twins, other], None
    for twin in twins:
        ours = merging.with_extra_metrics(ours, twin)
    return merging.with_earlier(ours, other) if other else ours
