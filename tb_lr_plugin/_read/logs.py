"""A log: what the parsers hand on, whatever the shape of the files that they read."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, get_args

from tb_lr_plugin._analysis.model import RunData
from tb_lr_plugin._format.records import Setting
from tb_lr_plugin._read.existing.tags import SortedTags, classify
from tb_lr_plugin._read.points import ScalarSource
from tb_lr_plugin._read.scores import Scores
from tb_lr_plugin._storage.paths import parent

#: Of two logs of one training, the one whose kind comes first here usually says more.
LogKind = Literal["recorded", "events", "metric files", "table"]
LOG_KINDS: tuple[LogKind, ...] = get_args(LogKind)

#: The wall times at which a file's first and last record were written.
TimeSpan = tuple[float, float]

#: Where Lightning, Hugging Face and others put their logs, below the folder that they were given.
LOGGERS_FOLDER = re.compile(
    r"(/lightning_logs)?/(version_\d+|runs/[^/]+|logs?|tb|tensorboard|tb_logs|dvclive)$"
)


@dataclass(frozen=True, eq=False)
class ParsedLog:
    """The parsed content of what one writer logged of one training.

    It stays the same object until its files change.
    """

    kind: LogKind
    #: The folder of its run.
    folder: str
    paths: tuple[str, ...]
    #: The run of a recorded log, and the scalars of any other.
    recorded: RunData | None = None
    sources: tuple[ScalarSource, ...] = ()
    #: When each event file was being written. Other kinds of log have no spans.
    spans: tuple[TimeSpan, ...] = ()
    hparams: Mapping[str, Setting] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    #: The text that tells the log from the other logs of its folder, such as its file's name.
    title: str = ""
    #: The word by which its checkpoints' names may tell it from those others.
    stem: str = ""
    #: Its folder as the writer names it, where the real names are mere identifiers.
    alias: str | None = None
    #: A later training in the same file went at least as far, and so overwrote its checkpoints.
    outrun: bool = False

    def __post_init__(self) -> None:
        """Sorts a third party's tags now, so that a fault in that costs only this one log."""
        if not self.recorded:
            _ = self.tags

    @cached_property
    def tags(self) -> SortedTags:
        """The log's series, sorted into rates, metrics and counters."""
        return classify(self.folder, self.sources, None)

    @cached_property
    def scores(self) -> Scores:
        """The values by which the log is compared with others, to find duplicates."""
        return Scores.of_run(self.recorded) if self.recorded else Scores.of_tags(self.tags)

    @cached_property
    def logged_tags(self) -> frozenset[str]:
        """Every tag in the log, as its writer spelled it."""
        return frozenset(tag for source in self.sources for file in source.files for tag in file)

    @cached_property
    def writer(self) -> Hashable:
        """A key that is equal for two logs of a folder that the same code wrote."""
        return self.kind, self.paths[0].rpartition(".")[2], self.logged_tags

    @property
    def is_empty(self) -> bool:
        """Whether the log is a third party's and has neither a rate nor a metric."""
        return not (self.recorded or self.tags.rates or self.tags.metrics)


def project_of(folder: str) -> str:
    """Returns the folder that a logger was given, such as "out" for "out/version_0"."""
    return LOGGERS_FOLDER.sub("", folder)


def folder_and_above(folder: str) -> Iterator[str]:
    """Yields a folder, and then the folders that hold it, the nearest first."""
    yield folder
    while (above := parent(folder)) != folder:
        yield (folder := above)


def overlap(first: Sequence[TimeSpan], second: Sequence[TimeSpan]) -> bool:
    """Returns whether any span of time of the first overlaps any of the second."""
    return any(a[0] <= b[1] and b[0] <= a[1] for a in first for b in second)
