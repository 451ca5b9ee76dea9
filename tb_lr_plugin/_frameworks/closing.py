"""The lines that end a training: its best, its checkpoint, its problems and how to see it all.

They are read back from the log, so they say what the tab and `tb-lr` will say.
"""

import os
import shlex
import subprocess
from importlib.util import find_spec

from tb_lr_plugin._analysis import account
from tb_lr_plugin._analysis.model import RunData
from tb_lr_plugin._checkpoints import restorable
from tb_lr_plugin._read.directory import LogDirectory
from tb_lr_plugin._record.settings import Settings
from tb_lr_plugin._storage import paths
from tb_lr_plugin._words import counted


def closing_lines(settings: Settings) -> str | None:
    """Returns the summary printed after training: the best checkpoint, problems and what to run.

    It is read from the run's log, and is None if nothing was recorded there.
    """
    directory = LogDirectory({"": settings.log_dir})
    directory.refresh()
    run = directory.runs().get(".")
    if run is None or not (run.steps or run.metric_names):
        return None
    folder = _quoted(_shown(settings.log_dir))
    problems = sum(finding.problem for finding in restorable.all_findings(run))
    found = "The checks found no problem."
    if problems:
        found = f"{counted(problems, 'problem')}: run `tb-lr check {folder}`."
    return (
        f"tb_lr_plugin: {_best(run, settings)}\n"
        f"tb_lr_plugin: {found} {_how_to_see(_with_its_siblings(settings.log_dir))}"
    )


def _best(run: RunData, settings: Settings) -> str:
    """Returns a sentence on the run's best metric value and its checkpoint, or why it has none."""
    monitor = settings.monitor
    told = restorable.account_of(run, monitor, settings.mode) if monitor else None
    if told is None or told.best is None:
        why = f"with no finite {monitor}" if monitor else "with no monitored metric"
        recorded = f"Recorded {counted(run.steps, 'step')} in {_shown(settings.log_dir)}, {why}."
        if latest := restorable.latest_of(run):
            return f"{recorded} Latest checkpoint: {_shown(latest.location.path)}"
        return recorded
    earlier = ", of an earlier attempt" if told.best.segment.abandoned else ""
    said = f"Best: {account.describe(told.best)}{earlier}."
    if told.state == "restorable":
        return f"{said} Checkpoint: {_shown(told.offers[0].location.path)}"
    if not (run.checkpoints() or told.best.not_kept):
        return f"{said} No checkpoint was recorded."
    said = f"{said} It cannot be restored: {told.cause}"
    if scored := next((offer for offer in told.offers if offer.kind == "next-best"), None):
        return f"{said} Instead there is {scored.name}: {_shown(scored.location.path)}"
    return said


def _how_to_see(log_dir: str) -> str:
    """Returns a sentence with a command that shows the charts of the runs in a folder."""
    folder = _quoted(_shown(log_dir))
    # TensorBoard leaves a URL to TensorFlow if that is installed, and TensorFlow knows only gs://.
    if paths.scheme(log_dir) not in ("", "gs") and find_spec("tensorflow"):
        return f"For the charts, run `tb-lr report {folder} -o report.html`."
    return f"For the LR Curve tab, run `tensorboard --logdir {folder}`."


def _with_its_siblings(log_dir: str) -> str:
    """Returns the folder to suggest: the parent if named like "runs", or else `log_dir`."""
    parent = paths.parent(log_dir)
    return parent if paths.base_name(parent) in ("runs", "logs", "lightning_logs") else log_dir


def _shown(path: str) -> str:
    """Returns a path relative to the working directory if it lies below that, else unchanged."""
    relative = paths.relative(path, paths.resolved(os.curdir))
    return path if relative is None or relative.startswith(("..", "-")) else relative


def _quoted(argument: str) -> str:
    """Returns an argument quoted for this system's shell."""
    return subprocess.list2cmdline([argument]) if os.name == "nt" else shlex.quote(argument)
