"""`load`, and the objects that it returns."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property

from tb_lr_plugin._analysis import sweeps
from tb_lr_plugin._analysis.account import label
from tb_lr_plugin._analysis.best import Winner
from tb_lr_plugin._analysis.findings import Finding, in_sweep
from tb_lr_plugin._analysis.model import CheckpointInfo, RunData, Segment, Status
from tb_lr_plugin._analysis.outcome import Kind
from tb_lr_plugin._analysis.series import Series
from tb_lr_plugin._api import notebook
from tb_lr_plugin._checkpoints import snippets
from tb_lr_plugin._checkpoints.restorable import all_findings, best_of_runs
from tb_lr_plugin._format.records import Mode, Setting
from tb_lr_plugin._read.directory import LogDirectory
from tb_lr_plugin._warnings import LRCurveWarning


class Checkpoint:
    """A checkpoint of a run, with its step, epoch and metrics.

    `path` and `status` are looked up in the file system each time they are read.
    """

    def __init__(
        self, run: RunData, segment: Segment, saved: CheckpointInfo, metric: str | None = None
    ) -> None:
        self._run, self._segment, self._saved, self._metric = run, segment, saved, metric
        self.step: int = saved.step
        self.epoch: int | None = saved.epoch
        #: Measured on these very weights; empty if it was saved between two validations.
        self.metrics: dict[str, float] = dict(saved.metrics)

    @property
    def path(self) -> str:
        """The checkpoint's current path: the saved file, or the plugin's copy of it."""
        return self._saved.locate().path

    @property
    def status(self) -> Status:
        """The current state of the files, such as "present", "missing" or "overwritten"."""
        return self._saved.locate().status

    def snippet(self, kind: str = "restore") -> str:
        """Returns Python code that loads this checkpoint.

        `kind` is "restore" for the weights, "resume" to continue training, or "average" to average
        the weights with those of nearby checkpoints. Raises LookupError, with the reason, if the
        checkpoint cannot be used for that.
        """
        return snippets.snippet(self._run, self._segment, self._saved, kind, self._metric)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Checkpoint) and other._saved is self._saved

    def __hash__(self) -> int:
        return hash(self._saved)

    def __repr__(self) -> str:
        return f"<Checkpoint of {label(self._saved)}, {self.status}: {self.path}>"


@dataclass(frozen=True)
class Best:
    """The best value of a metric: the run and epoch that reached it, and their checkpoint."""

    #: The run's name.
    run: str
    metric: str
    mode: Mode
    value: float
    step: int
    epoch: int | None
    #: None if those weights were never saved, or could not be kept.
    checkpoint: Checkpoint | None

    def _repr_html_(self) -> str:
        """Shows the score, the checkpoint's path and the code to load it, in a notebook."""
        return notebook.of_best(self)


class Run:
    """One training run: its learning rates, metrics, checkpoints and diagnosed problems.

    If training was restarted, the series follow the attempts that led to the latest weights.
    `checkpoints` and `best` cover the abandoned attempts as well.
    """

    def __init__(self, data: RunData, outcomes: Callable[[], Mapping[str, Kind]]) -> None:
        self._data = data
        #: Gives the outcomes of the folder's runs in their sweeps, which takes a while at first.
        self._outcomes = outcomes
        self.name: str = data.name
        #: The training's settings: those that were given, and those that a callback found.
        self.hparams: dict[str, Setting] = dict(data.hparams)

    @cached_property
    def learning_rates(self) -> dict[str, Series]:
        """The learning rate over the steps, by parameter group, the largest group first."""
        return {name: curve.series() for name, curve in self._data.rates.items()}

    @cached_property
    def metrics(self) -> dict[str, Series]:
        """The values of each logged metric over the steps, by the metric's name."""
        return {name: self._data.metric(name) for name in self._data.metric_names}

    @cached_property
    def checkpoints(self) -> list[Checkpoint]:
        """The run's checkpoints, in the order in which they were saved."""
        return [Checkpoint(self._data, *pair) for pair in self._data.checkpoints()]

    @property
    def findings(self) -> list[Finding]:
        """What the diagnostic checks found in this run, problems first and then notes.

        The checkpoints' files are looked up each time.
        """
        return in_sweep(self._data, all_findings(self._data), self._outcomes().get(self.name))

    def best(
        self, metric: str | None = None, mode: str | None = None, restorable: bool = False
    ) -> Best | None:
        """Returns this run's best value of a metric, with its epoch and checkpoint, or None.

        The arguments and the errors are those of `Logs.best`.
        """
        return _best(best_of_runs([self._data], metric, mode, restorable))

    def __repr__(self) -> str:
        return f"<Run {self.name!r}, {self._data.steps} steps>"

    def _repr_html_(self) -> str:
        """Shows the run's best score, diagnosed problems and charts in a notebook."""
        return notebook.of_run(self._data, self.findings)


class Logs:
    """The runs of a log directory, as they stood when it was loaded."""

    def __init__(self, runs: Iterable[RunData]) -> None:
        every = list(runs)
        outcomes = cache(lambda: sweeps.outcomes_in_sweeps(every))
        self.runs: dict[str, Run] = {data.name: Run(data, outcomes) for data in every}

    @property
    def _data(self) -> list[RunData]:
        """The internal data of the runs that are in `runs` now."""
        return [run._data for run in self.runs.values()]

    def best(
        self, metric: str | None = None, mode: str | None = None, restorable: bool = False
    ) -> Best | None:
        """Returns the best value of a metric over all runs, with its epoch and checkpoint.

        The earliest wins a tie. The result is None if there is no finite value.

        Args:
            metric: By default the monitored one, else the validation loss.
            mode: "min" or "max"; by default as it was monitored, else as its name implies.
            restorable: Consider only weights whose checkpoint can be restored.

        Raises:
            LookupError: No run has that metric.
            ValueError: Its direction is unknown, so `mode` is needed.
        """
        return _best(best_of_runs(self._data, metric, mode, restorable))

    def compare(self, metric: str | None = None, mode: str | None = None) -> list[sweeps.Sweep]:
        """Finds the runs that differ only in peak rate and seed, and says which rate did best.

        The sweep with the best mean comes first. Runs whose other settings vary too come last, as
        one entry with no verdict. The arguments and the errors are those of `best`.
        """
        return sweeps.compare(self._data, metric, mode)

    def __repr__(self) -> str:
        return f"<Logs of {len(self.runs)} runs>"

    def _repr_html_(self) -> str:
        """Shows a ranked table of the runs, and charts of the leading ones, in a notebook."""
        return notebook.of_runs(self._data)


def load(
    log_dir: str | os.PathLike[str],
    checkpoint_dir: str | os.PathLike[str] | None = None,
    *,
    rate_tag: str | None = None,
) -> Logs:
    """Reads every run under `log_dir`, exactly and with no framework.

    A damaged file gets a warning, and what is legible in it is used. If there is no run, each
    file that looks like a log gets a warning that says why it was passed over.

    Args:
        log_dir: A folder, or the URL of one.
        checkpoint_dir: One more place to look for checkpoints.
        rate_tag: In logs that we did not write, the tag that holds the learning rate.
    """
    directory = open_directory(log_dir, checkpoint_dir)
    directory.refresh()
    runs = directory.runs(rate_tag)
    for problem in (*directory.problems, *([] if runs else directory.passed_over)):
        warnings.warn(problem, LRCurveWarning, stacklevel=2)
    return Logs(runs.values())


def open_directory(
    log_dir: str | os.PathLike[str], checkpoint_dir: str | os.PathLike[str] | None
) -> LogDirectory:
    """Returns a reader for a log directory, which has read nothing yet.

    Raises OSError if either argument is a local path that is not an existing folder.
    """
    root, extra = os.fspath(log_dir), os.fspath(checkpoint_dir or "")
    for path in (root, *filter(None, [extra])):
        if "://" not in path and not os.path.isdir(os.path.expanduser(path)):
            if os.path.exists(os.path.expanduser(path)):
                raise NotADirectoryError(f"{path} is a file. Pass the folder that holds it.")
            raise FileNotFoundError(f"There is no folder {path!r}.")
    return LogDirectory({"": root}, extra or None)


def _best(winner: Winner | None) -> Best | None:
    """Converts the internal record of a best score to the public `Best`. None stays None."""
    if winner is None:
        return None
    run, saved = winner.run, winner.checkpoint
    checkpoint = Checkpoint(run, winner.segment, saved, winner.metric) if saved else None
    return Best(
        run.name, winner.metric, winner.mode, winner.value, winner.step, winner.epoch, checkpoint
    )
