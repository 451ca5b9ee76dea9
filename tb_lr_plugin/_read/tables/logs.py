"""Reads the text files below one root, and makes a `ParsedLog` of each training in them."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from tb_lr_plugin._format.records import Setting
from tb_lr_plugin._read.discovery import Discovered
from tb_lr_plugin._read.file_index import FileIndex, FileStates
from tb_lr_plugin._read.logs import ParsedLog
from tb_lr_plugin._read.memo import Memo
from tb_lr_plugin._read.passed_over import Likelihood, Reason
from tb_lr_plugin._read.points import Points, ScalarSource
from tb_lr_plugin._read.tables.following import TableFile
from tb_lr_plugin._read.tables.metric_files import MetricFile
from tb_lr_plugin._read.tables.settings import SideFiles
from tb_lr_plugin._storage.paths import base_name, child, parent

_CHECKPOINT = re.compile(r"(tmp-)?checkpoint-\w+|(last|best|final)[-_](checkpoint|model)")
#: TensorBoard keeps this many points of a longer series, chosen at random.
_SAMPLED = 1000
_SAMPLED_NOTE = (
    f"TensorBoard downloads at most {_SAMPLED:,} points of a series, so the true best may be "
    "missing. Its event files have every point."
)
_DELETED = Reason("the run was deleted in MLflow", Likelihood.LOW)

#: The files of one run that hold one metric each, by their paths.
_Metrics = Mapping[str, MetricFile]


class TableLogs:
    """A reader of all text logs below one root, such as CSV and JSON files.

    A refresh calls `look`, and then `read`.
    """

    def __init__(self, root: str, file_index: FileIndex, memo: Memo) -> None:
        self._root, self._file_index, self._memo = root, file_index, memo
        self._side_files = SideFiles(file_index, memo)
        self._states: FileStates = {}
        self._known: dict[str, TableFile] = {}
        #: Each checkpoint of a Trainer has the history so far, so of the files in one of these
        #: lists only the longest that is legible is read. Any other file is alone in its list.
        self._alike: list[list[TableFile]] = []
        self._read: list[TableFile] = []
        #: By path: why a file gave no log.
        self.reasons: dict[str, Reason] = {}

    @property
    def problems(self) -> list[str]:
        """Sentences on the text files and lines that could not be read."""
        return [line for file in self._read for line in file.problems]

    @property
    def settled(self) -> bool:
        """Whether every file was read, so that none has to be tried again."""
        return all(file.state for file in self._read)

    def look(self, found: Discovered) -> int:
        """Updates which text files are followed, and returns the total size of the changed ones."""
        store, states = self._file_index.store(self._root), found.tables
        self._states, known = states, self._known
        self._known = {
            path: known.get(path) or TableFile(store, path, found.metric_places.get(path))
            for path in states
        }
        alike: dict[object, list[TableFile]] = defaultdict(list)
        for path, file in self._known.items():
            key = (
                (self._folder(file), file.training(states[path])) if file.is_trainer_state else path
            )
            alike[key].append(file)
        self._alike = [
            sorted(files, key=lambda file: -states[file.path].size) for files in alike.values()
        ]
        firsts = (files[0] for files in self._alike)
        return sum(states[file.path].size for file in firsts if file.state != states[file.path])

    def read(self, advance: Callable[[int], None]) -> Iterator[ParsedLog]:
        """Reads the files that have changed, and yields a log for each training in all files."""
        self._read = [file for files in self._alike for file in self._until_legible(files, advance)]
        self.reasons = {file.path: file.reason for file in self._read if file.reason}
        runs: dict[tuple[str, str], dict[str, MetricFile]] = defaultdict(dict)
        for file in self._read:
            if file.metric:
                runs[file.metric.place.folder, file.metric.place.run][file.path] = file.metric
            elif file.tables:
                folder = self._folder(file)
                hparams = self._side_files.settings(folder)
                make = partial(_table_logs, file, folder, hparams)
                yield from (
                    self._memo.get(file.path, folder, (file.state, repr(hparams)), make) or ()
                )
        yield from filter(None, map(self._metric_log, runs.values()))

    def _until_legible(
        self, files: Sequence[TableFile], advance: Callable[[int], None]
    ) -> Iterator[TableFile]:
        """Reads and yields these files in turn, up to the first that holds a table."""
        legible = False
        for file in files:
            if legible:
                file.forget()
                continue
            if file.state != self._states[file.path]:
                file.update(self._states[file.path], advance)
            legible = bool(file.tables)
            yield file

    def _folder(self, file: TableFile) -> str:
        """Returns the folder of a table's run. For a Trainer's state it is above the checkpoint."""
        folder = parent(file.path)
        inner = file.is_trainer_state and _CHECKPOINT.fullmatch(base_name(folder))
        return parent(folder) if inner and folder != self._root else folder

    def _metric_log(self, metrics: _Metrics) -> ParsedLog | None:
        """Returns the log of a run with a file for each metric, or None if MLflow deleted it."""
        place = next(iter(metrics.values())).place
        # The root may lie inside the tracker's folder, as "dvclive/plots" does.
        folder = max(place.folder, self._root, key=len)
        hparams, alias = self._side_files.settings(place.folder), None
        if place.tracker == "MLflow":
            meta = self._side_files.mlflow_meta(place.folder)
            if meta.get("lifecycle_stage") == "deleted":
                self.reasons[place.folder] = _DELETED
                return None
            hparams = self._side_files.mlflow_params(child(place.folder, "params"))
            alias = self._mlflow_alias(folder, meta)
        inputs = tuple(metric.points for metric in metrics.values()), repr(hparams), alias
        make = partial(_log_of_metrics, folder, metrics, hparams, alias)
        return self._memo.get(("metric files", place.run), folder, inputs, make)

    def _mlflow_alias(self, folder: str, meta: Mapping[str, str]) -> str | None:
        """Returns an MLflow run's path, with the names of experiment and run for their ids."""
        if folder == self._root:
            return None
        tagged = self._side_files.mlflow_tag(folder, "mlflow.runName")
        name = tagged or meta.get("run_name") or base_name(folder)
        above = parent(folder)
        if above != self._root:
            experiment = self._side_files.mlflow_meta(above).get("name") or base_name(above)
            above = child(parent(above), experiment)
        return child(above, name)


def _table_logs(file: TableFile, folder: str, hparams: Mapping[str, Setting]) -> list[ParsedLog]:
    """Makes a log of each training in a table's file."""
    # A Trainer's state goes by the name of its checkpoint.
    name = base_name(file.path if parent(file.path) == folder else parent(file.path))
    stem = name.rpartition(".")[0] or f"{name} run"
    logs = []
    for table in file.tables:
        number = f"#{table.number}" if table.number else ""
        log = ParsedLog(
            "table",
            folder,
            (file.path,),
            sources=(table.source,),
            hparams=hparams,
            notes=table.notes,
            title=name + (f"/{table.run}" if table.run else "") + number,
            stem=(table.run.replace("/", " ") or stem) + number,
            outrun=table.outrun,
        )
        logs.append(log)
    return logs


def _log_of_metrics(
    folder: str, metrics: _Metrics, hparams: Mapping[str, Setting], alias: str | None
) -> ParsedLog:
    """Makes one log of the files of a run that hold one metric each."""
    parts: dict[str, dict[str, Points]] = defaultdict(dict)
    # Of two downloads of one metric, the longer is the later.
    by_length = sorted(metrics.values(), key=lambda metric: len(metric.points))
    for place, points in by_length:
        if len(points) and not place.tag.startswith("system/"):
            parts[place.part][place.tag] = points
    place, longest = by_length[-1]
    sampled = place.tracker == "TensorBoard" and len(longest) == _SAMPLED
    title = place.run or place.tracker
    return ParsedLog(
        "metric files",
        folder,
        tuple(metrics),
        sources=tuple(
            ScalarSource(part, (dict(sorted(tags.items())),)) for part, tags in parts.items()
        ),
        hparams=hparams,
        notes=(_SAMPLED_NOTE,) if sampled else (),
        title=title,
        stem=title,
        alias=alias,
    )
