"""Takes the files below one root through the reader's four stages.

1. `discovery` finds the files that may be logs, by their names.
2. `events.logs` and `tables.logs` parse them into `ParsedLog`s.
3. `duplicates` merges the logs that are of one training.
4. `runs` assembles a run from each training.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence

from tb_lr_plugin._format.records import FOLDER
from tb_lr_plugin._read import duplicates, passed_over, runs
from tb_lr_plugin._read.discovery import discover
from tb_lr_plugin._read.duplicates import LogGroup
from tb_lr_plugin._read.events.logs import EventLogs
from tb_lr_plugin._read.existing.places import CheckpointFinder
from tb_lr_plugin._read.file_index import FileIndex
from tb_lr_plugin._read.logs import ParsedLog, folder_and_above
from tb_lr_plugin._read.memo import Memo
from tb_lr_plugin._read.passed_over import Likelihood, Reason
from tb_lr_plugin._read.runs import AssembledRun, Assembler
from tb_lr_plugin._read.tables.logs import TableLogs
from tb_lr_plugin._storage.paths import child, parent

_NO_SCALARS = Reason("it holds no rate and no metric", Likelihood.LOW)
_ONLY_TRAINING = Reason(
    "it has no learning rate and no validation, and another log in its folder has", Likelihood.HIGH
)


class RunTree:
    """The logs below one root, and the runs that they make up."""

    def __init__(
        self, prefix: str, root: str, file_index: FileIndex, checkpoint_dir: str | None
    ) -> None:
        self._prefix, self._root, self._file_index = prefix, root, file_index
        self._memo = Memo()
        self._events = EventLogs(root, file_index, self._memo, self._name, checkpoint_dir)
        self._tables = TableLogs(root, file_index, self._memo)
        self._reasons: dict[str, Reason] = {}
        #: Sentences on the files that may be logs and gave no run.
        self.passed_over: list[str] = []

    @property
    def problems(self) -> list[str]:
        """Sentences on what could not be read."""
        return [*self._events.problems, *self._tables.problems, *self._memo.failures.values()]

    @property
    def settled(self) -> bool:
        """Whether every file was read, so that none has to be tried again."""
        return self._events.settled and self._tables.settled

    @property
    def third_party_runs(self) -> dict[str, list[str]]:
        """The third-party event files of each run, as far as the folders' names tell."""
        return self._events.third_party_runs

    def look(self) -> int:
        """Finds the log files below the root, and returns how many bytes of them are unread."""
        found = discover(self._root, self._file_index)
        self._reasons = found.unread
        return self._events.look(found.event_files) + self._tables.look(found)

    def read(
        self,
        finder: CheckpointFinder,
        advance: Callable[[int], None],
        shown: Collection[str],
        show: Callable[[AssembledRun], None],
    ) -> list[AssembledRun]:
        """Reads what is new, and returns the runs. `advance` is told of the bytes as they are read.

        A run that is not yet among the names in `shown` is passed to `show` once its event files
        are read, so that small runs do not wait for large ones.
        """
        self._memo.begin()
        assembler = Assembler(self._root, self._file_index, finder, self._memo)
        logs = []
        for log in self._events.read(advance):
            logs.append(log)
            name = self._name(log.folder)
            is_new = name not in shown and self._stands_alone(log)
            if is_new and (run := assembler.assemble(LogGroup(log), name, log.folder)):
                show(run)
        logs += self._tables.read(advance)

        trainings = list(self._worth_showing(duplicates.merge(logs)))
        places = runs.places_of(trainings)
        assembler.learn_of_tables(places)
        made = [
            assembler.assemble(training, self._name(place.named), place.home)
            for training, place in places.items()
        ]
        self._memo.end()
        folders = {log.folder for log in logs if not log.is_empty}
        self.passed_over = passed_over.sentences(self._tables.reasons | self._reasons, folders)
        return [run for run in made if run]

    def _stands_alone(self, log: ParsedLog) -> bool:
        """Returns whether a log of event files surely is a run: ours, or outside any of ours."""
        if log.recorded:
            return True
        return not (log.is_empty or any(map(self._events.is_ours, folder_and_above(log.folder))))

    def _worth_showing(self, trainings: Sequence[LogGroup]) -> Iterator[LogGroup]:
        """Yields the trainings to show as runs, and records why each other one is left out.

        Left out are empty logs, and tables with no rate and no validation beside a fuller log.
        """

        def is_bare(training: LogGroup) -> bool:
            """Returns whether the training is a table with no rate and no validation."""
            is_table = training.log.kind == "table"
            return is_table and not (training.scores.rates or training.scores.monitor)

        full = {t.log.folder for t in trainings if not (t.log.is_empty or is_bare(t))}
        for training in trainings:
            log = training.log
            if log.is_empty:
                self._reasons[log.paths[0]] = _NO_SCALARS
            elif is_bare(training) and log.folder in full:
                self._reasons[child(log.folder, log.title)] = _ONLY_TRAINING
            else:
                yield training

    def _name(self, path: str) -> str:
        """Returns the name under which the run at this path is shown."""
        relative = path[len(self._root) :].lstrip("/")
        if path == self._root != parent(path) and self._events.is_ours(parent(path)):
            relative = FOLDER  # The root is the folder of one run of ours, and itself a run.
        return "/".join(filter(None, (self._prefix, relative))) or "."
