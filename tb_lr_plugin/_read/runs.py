"""The last stage: gives each training a name and its checkpoints, and assembles its run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

from tb_lr_plugin._analysis.model import RunData
from tb_lr_plugin._format.records import Setting
from tb_lr_plugin._read.duplicates import LogGroup
from tb_lr_plugin._read.existing import assembly, merging, tags
from tb_lr_plugin._read.existing.places import CheckpointFiles, CheckpointFinder
from tb_lr_plugin._read.file_index import FileIndex
from tb_lr_plugin._read.logs import ParsedLog
from tb_lr_plugin._read.memo import Memo
from tb_lr_plugin._storage.paths import base_name, child

_OUTRUN = "A later training in the same file went at least as far, so it has the checkpoints."


class ThirdPartyRun:
    """A run that another writer logged, of which the user may choose the series that is the rate.

    It keeps no file, so any thread can assemble it under another rate tag.
    """

    def __init__(
        self, name: str, home: str, log: ParsedLog, found: CheckpointFiles, file_index: FileIndex
    ) -> None:
        """Assembles the run. `home` is the folder from which its checkpoints were `found`."""
        self.name, self._home, self._log = name, home, log
        self._found, self._file_index = found, file_index
        self._assembled: dict[str | None, RunData] = {None: self._assemble(log.tags)}

    @cached_property
    def rate_tags(self) -> list[str]:
        """The names of the run's series that the user can choose as the learning rate."""
        return [series.name for series in (*self._log.tags.rates, *self._log.tags.metrics)]

    def has_tag(self, tag: str) -> bool:
        """Returns whether a name may be given as the rate: it is in `rate_tags`, or was logged."""
        return tag in self._log.logged_tags or tag in self.rate_tags

    def data(self, rate_tag: str | None = None) -> RunData:
        """Returns the run, with this tag as its rate if it has the tag."""
        tag = rate_tag if rate_tag is not None and self.has_tag(rate_tag) else None
        if tag not in self._assembled:
            run = self._assemble(tags.classify(self._log.folder, self._log.sources, tag))
            self._assembled.setdefault(tag, run)
        return self._assembled[tag]

    def _assemble(self, sorted_tags: tags.SortedTags) -> RunData:
        """Builds the run's data from these series, with the log's hyperparameters and notes."""
        run = assembly.assemble(self.name, self._home, sorted_tags, self._found, self._file_index)
        notes = (*run.notes, *self._log.notes, *([_OUTRUN] if self._log.outrun else []))
        return replace(run, hparams=self._log.hparams, notes=notes)


#: A run that we recorded, or one of another writer, whose rate tag can still be chosen.
AssembledRun = RunData | ThirdPartyRun


class RunPaths(NamedTuple):
    """The two paths that give a training its name and its checkpoints. Neither has to exist."""

    #: The run is named after this one.
    named: str
    #: Its checkpoints are sought from this one.
    home: str


def places_of(trainings: Sequence[LogGroup]) -> dict[LogGroup, RunPaths]:
    """Returns for each training the path that names its run, and where to seek its checkpoints.

    That is its folder if it is alone there, and else its file. An MLflow run goes by its name.
    """
    logs = [training.log for training in trainings]
    in_folder = Counter(log.folder for log in logs)
    saving = Counter(log.folder for log in logs if not log.outrun)
    aliases = Counter(log.alias for log in logs)
    places = {}
    for training, log in zip(trainings, logs, strict=True):
        named = home = log.folder
        if log.alias:
            unique = aliases[log.alias] == 1 and log.alias not in in_folder
            named = log.alias if unique else f"{log.alias} ({base_name(log.folder)[:8]})"
        elif log.title and in_folder[log.folder] > 1:
            named = child(log.folder, log.title)
            home = child(log.folder, log.stem) if saving[log.folder] > 1 else home
        places[training] = RunPaths(named, home)
    return places


class Assembler:
    """A builder of runs, with their checkpoints, from the logs below one root, for one refresh."""

    def __init__(
        self, root: str, file_index: FileIndex, finder: CheckpointFinder, memo: Memo
    ) -> None:
        self._root, self._file_index, self._memo = root, file_index, memo
        self._finder = self._table_finder = finder
        self._found: dict[tuple[str, int, bool], CheckpointFiles] = {}

    def learn_of_tables(self, places: Mapping[LogGroup, RunPaths]) -> None:
        """Tells the search for checkpoints which folders hold runs that were logged as CSV or JSON.

        Unlike runs of event files, those cannot be told from a folder's listing.
        """
        logs = ((training.log, place.home) for training, place in places.items())
        tables = {home: log.paths for log, home in logs if not log.spans and not log.outrun}
        self._table_finder = self._finder.among(tables)

    def assemble(self, training: LogGroup, name: str, home: str) -> AssembledRun | None:
        """Builds one run from all logs of a training; None if a fault of ours prevents it."""
        log, others = training.log, (*training.twins, *filter(None, [training.earlier]))
        if log.recorded:
            return self._with_third_party(log.recorded, training) if others else log.recorded
        if others:
            inputs = log, training.complement, others
            joined = partial(_joined, *inputs)
            log = self._memo.get(("joined", name), log.folder, inputs, joined) or log
        return self._third_party(name, home, log)

    def _third_party(self, name: str, home: str, log: ParsedLog) -> ThirdPartyRun | None:
        """Returns the run of a third-party log with its checkpoints; None after a fault of ours."""
        found = CheckpointFiles() if log.outrun else self._checkpoints(home, log)
        make = partial(ThirdPartyRun, name, home, log, found, self._file_index)
        return self._memo.get(("run", name, log.paths), log.folder, (log, home, found), make)

    def _checkpoints(self, home: str, log: ParsedLog) -> CheckpointFiles:
        """Returns the files near the folder `home` that could be this log's checkpoints."""
        reach = log.tags.convention.reach + (home != log.folder)
        if (key := (home, reach, bool(log.spans))) not in self._found:
            finder = self._finder if log.spans else self._table_finder
            relative = home[len(self._root) :].lstrip("/") or "."
            self._found[key] = finder.find(relative, home, reach)
        return self._found[key]

    def _with_third_party(self, ours: RunData, training: LogGroup) -> RunData:
        """Returns our recorded run, with what the training's third-party logs add to it."""

        def data(log: ParsedLog | None) -> RunData | None:
            if log is None or log.kind != "events" or log.is_empty:
                return None
            run = self._third_party(ours.name, log.folder, log)
            return run.data() if run else None

        twins, earlier = tuple(filter(None, map(data, training.twins))), data(training.earlier)
        hparams = _settings([*filter(None, [training.earlier]), *training.twins])
        make = partial(merging.merged, ours, twins, earlier, hparams)
        inputs = ours, twins, earlier, repr(hparams)
        return self._memo.get("merged", training.log.folder, inputs, make) or ours


def _joined(log: ParsedLog, complement: ParsedLog | None, others: Sequence[ParsedLog]) -> ParsedLog:
    """Returns the log plus the series of `complement` and the hyperparameters of `others`."""
    sources = (*log.sources, *(complement.sources if complement else ()))
    return replace(log, sources=sources, hparams=_settings([*others, log]))


def _settings(logs: Sequence[ParsedLog]) -> dict[str, Setting]:
    """Returns the hyperparameters of all these logs. A later log's value wins."""
    return {name: value for log in logs for name, value in log.hparams.items()}
