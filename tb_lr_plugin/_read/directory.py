"""A log directory: finds its runs and keeps up with them."""

from __future__ import annotations

import threading
from collections.abc import Mapping

from tb_lr_plugin._analysis.best import NotFoundError
from tb_lr_plugin._analysis.model import RunData
from tb_lr_plugin._format.rate_finder import RangeTest
from tb_lr_plugin._read.existing.places import CheckpointFinder
from tb_lr_plugin._read.file_index import FileIndex
from tb_lr_plugin._read.runs import AssembledRun, ThirdPartyRun
from tb_lr_plugin._read.tree import RunTree
from tb_lr_plugin._storage.paths import normalized


class LogDirectory:
    """The runs below one or more roots, kept up to date by `refresh`.

    It reads nothing before the first refresh. Other threads may look at it while one refreshes.
    """

    def __init__(self, roots: Mapping[str, str], checkpoint_dir: str | None = None) -> None:
        """Begins with no runs.

        `roots` maps a prefix for run names, which may be empty, to a path or a URL.
        `checkpoint_dir` is a folder in which the user says that the checkpoints are.
        """
        paths = {prefix: normalized(root) for prefix, root in roots.items()}
        self._checkpoint_dir = normalized(checkpoint_dir) if checkpoint_dir else None
        self._file_index = FileIndex(list(paths.values()))
        self._trees = [
            RunTree(prefix, root, self._file_index, self._checkpoint_dir)
            for prefix, root in paths.items()
        ]
        self._lock = threading.Lock()
        self._runs: dict[str, AssembledRun] = {}
        self._problems: list[str] = []
        self._passed_over: list[str] = []
        self._progress = (0, 0)
        self._settled = False

    @property
    def problems(self) -> list[str]:
        """Sentences on what could not be read, as of the last refresh."""
        return list(self._problems)

    @property
    def passed_over(self) -> list[str]:
        """Sentences on the files that may be logs and gave no run, each with the path and why."""
        return list(self._passed_over)

    @property
    def progress(self) -> tuple[int, int]:
        """The bytes read and the bytes to read, in the refresh under way or else the last one."""
        return self._progress

    @property
    def rate_tags(self) -> list[str]:
        """The tags of third-party runs that the user can choose as the learning rate."""
        return list(dict.fromkeys(tag for run in self._third_party_runs() for tag in run.rate_tags))

    def runs(self, rate_tag: str | None = None) -> dict[str, RunData]:
        """Returns the runs, sorted by name. A run is the same object until its files change.

        `rate_tag` names the rate in third-party runs. Raises NotFoundError if none has that tag.
        """
        if rate_tag is not None and not any(
            run.has_tag(rate_tag) for run in self._third_party_runs()
        ):
            raise NotFoundError.among("rate tag", rate_tag, self.rate_tags)
        return {
            name: run.data(rate_tag) if isinstance(run, ThirdPartyRun) else run
            for name, run in self._snapshot().items()
            if isinstance(run, ThirdPartyRun) or run.segments or not run.range_test
        }

    def range_tests(self) -> dict[str, RangeTest]:
        """Returns the recorded learning-rate range tests, by their folders' names.

        A folder that holds only a range test is not among the runs.
        """
        recorded = (run for run in self._snapshot().values() if isinstance(run, RunData))
        return {run.name: run.range_test for run in recorded if run.range_test}

    def refresh(self) -> None:
        """Finds the log files, reads their new bytes, and updates the runs and the problems.

        Only one thread may call it at a time.
        """
        file_index = self._file_index
        if not file_index.begin() and self._settled:
            self._progress = (0, 0)
            return
        self._settled, file_index.problems = False, []
        total = sum(tree.look() for tree in self._trees)
        self._progress = (0, total)
        if self._checkpoint_dir:
            file_index.check(self._checkpoint_dir)
        files_by_run = {
            home: files for tree in self._trees for home, files in tree.third_party_runs.items()
        }
        finder = CheckpointFinder(file_index, self._checkpoint_dir, files_by_run)
        read = (tree.read(finder, self._advance, self._runs, self._show) for tree in self._trees)
        runs = {run.name: run for found in read for run in found}
        with self._lock:
            self._runs = runs
        self._passed_over = [line for tree in self._trees for line in tree.passed_over]
        self._problems = [*file_index.problems, *(p for tree in self._trees for p in tree.problems)]
        self._progress = (total, total)
        self._settled = all(tree.settled for tree in self._trees)

    def _advance(self, count: int) -> None:
        """Adds this many bytes to the progress."""
        done, total = self._progress
        self._progress = (min(done + count, total), total)

    def _show(self, run: AssembledRun) -> None:
        """Makes a run visible to other threads before the refresh has ended."""
        with self._lock:
            self._runs[run.name] = run

    def _snapshot(self) -> dict[str, AssembledRun]:
        """Returns a copy of the runs, sorted by name, that a refresh will not change."""
        with self._lock:
            return dict(sorted(self._runs.items()))

    def _third_party_runs(self) -> list[ThirdPartyRun]:
        """Returns the runs that another logger than our recorder wrote, sorted by name."""
        return [run for run in self._snapshot().values() if isinstance(run, ThirdPartyRun)]
