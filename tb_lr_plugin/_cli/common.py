"""What the commands share: reading the logs, failing, and printing."""

import functools
import json
import os
import sys
import threading
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import NamedTuple

import click
from rich import box
from rich.console import Console, JustifyMethod
from rich.progress import DownloadColumn, Progress
from rich.table import Table
from rich.text import Text

from tb_lr_plugin._analysis.best import NotFoundError
from tb_lr_plugin._analysis.model import RunData
from tb_lr_plugin._api.logs import open_directory
from tb_lr_plugin._checkpoints.snippets import SnippetError
from tb_lr_plugin._read.directory import LogDirectory
from tb_lr_plugin._storage import paths
from tb_lr_plugin._words import printable

Runs = Mapping[str, RunData]

#: How many passed-over files are named. More would push the answer out of sight.
_MOST_NAMED = 10
#: How long a read may take before its progress is shown. It is chosen by eye.
_QUIET_SECONDS = 0.5
#: The width of a table in a pipe, which no row reaches, so that none is wrapped.
_UNLIMITED_WIDTH = 100_000
#: The key of the `LogSource` in click's context.
_LOG_SOURCE = "tb_lr_plugin.log_source"


class LogSource(NamedTuple):
    """The LOGDIR argument of the current command, and the reader that loaded its runs."""

    logdir: str
    directory: LogDirectory


run_option = click.option("--run", metavar="R", help="Only this run.")
metric_option = click.option(
    "--metric", metavar="M", help="By default the monitored one, else the validation loss."
)
mode_option = click.option(
    "--mode", type=click.Choice(["min", "max"]), help="Whether low or high is better."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def reads_logs(command: Callable[..., None]) -> Callable[..., None]:
    """Decorates a command so that it takes LOGDIR, reads the logs there, and is passed their runs.

    It adds `--checkpoint-dir` and `--rate-tag`, and prints warnings on unreadable files. Having no
    run, or a failed lookup in the command, ends in an error message.
    """

    @click.argument("logdir")
    @click.option("--checkpoint-dir", metavar="DIR", help="One more place to look for checkpoints.")
    @click.option("--rate-tag", metavar="TAG", help="In third-party logs, the learning rate's tag.")
    @functools.wraps(command)
    def read(
        logdir: str, checkpoint_dir: str | None, rate_tag: str | None, **options: object
    ) -> None:
        try:
            directory = open_directory(logdir, checkpoint_dir)
        except OSError as error:
            raise click.UsageError(str(error)) from error
        _refresh(directory)
        click.get_current_context().meta[_LOG_SOURCE] = LogSource(logdir, directory)
        for problem in directory.problems:
            remark(f"Warning: {problem}")
        try:
            runs = directory.runs(rate_tag)
            for sentence in _first_few(directory.passed_over):
                remark(sentence)
            if not runs:
                raise NotFoundError(f"There is no run in {logdir}.")
            command(runs, **options)
        except (NotFoundError, SnippetError) as error:
            raise click.ClickException(printable(str(error))) from error

    return read


def log_source() -> LogSource:
    """Returns the log directory that the current command has read."""
    found: LogSource = click.get_current_context().meta[_LOG_SOURCE]
    return found


def run_name(run: RunData) -> str:
    """Returns a run's name for display. The run "." gets the name of the LOGDIR folder."""
    if run.name != ".":
        return run.name
    return paths.base_name(paths.normalized(log_source().logdir)) or run.name


def select(runs: Runs, name: str | None) -> list[RunData]:
    """Returns the run that `--run` names, or all runs. Raises NotFoundError for a wrong name."""
    if name is None:
        return list(runs.values())
    known = {run_name(run): run for run in runs.values() if run.name == "."} | dict(runs)
    if name not in known and (name := os.path.normpath(name).replace(os.sep, "/")) not in known:
        raise NotFoundError.among("run", name, list(map(run_name, runs.values())))
    return [known[name]]


def say(text: str) -> None:
    """Prints a line of the answer to the standard output."""
    click.echo(printable(text))


def remark(text: str) -> None:
    """Prints a line to the standard error, so that it stays out of what is redirected."""
    click.echo(printable(text), err=True)


def print_path(path: str) -> None:
    """Prints a path in the file system's own bytes, since an escape would name another file."""
    click.echo(os.fsencode(path))


def print_json(value: object) -> None:
    """Prints a value as indented JSON. It must hold no NaN or infinity."""
    click.echo(json.dumps(value, indent=2, allow_nan=False))


def print_table(
    columns: Sequence[str], rows: Iterable[Sequence[object]], numeric: Container[int] = ()
) -> None:
    """Prints a table, with the `numeric` columns aligned right.

    In a pipe it has no colour and no rule, and a row is never wrapped.
    """
    terminal = sys.stdout.isatty()
    table = Table(box=box.SIMPLE_HEAD if terminal else None, pad_edge=False, show_edge=False)
    for index, title in enumerate(columns):
        justify: JustifyMethod = "right" if index in numeric else "left"
        table.add_column(Text(printable(title)), justify=justify, overflow="fold")
    for row in rows:
        table.add_row(*(Text("-" if cell is None else printable(str(cell))) for cell in row))
    console = Console(width=None if terminal else _UNLIMITED_WIDTH)
    with console.capture() as captured:
        console.print(table)
    click.echo("\n".join(line.rstrip() for line in captured.get().splitlines()))


def _first_few(sentences: Sequence[str]) -> Sequence[str]:
    """Cuts a long list of messages on skipped log files short, and adds that there were more."""
    if len(sentences) <= _MOST_NAMED + 1:
        return sentences
    return [*sentences[:_MOST_NAMED], "Further files were passed over too."]


def _refresh(directory: LogDirectory) -> None:
    """Reads the logs, with a progress bar on a terminal once that takes long enough to notice."""
    if not sys.stderr.isatty():
        directory.refresh()
        return
    done = threading.Event()

    def show() -> None:
        if done.wait(_QUIET_SECONDS):
            return
        columns = (*Progress.get_default_columns(), DownloadColumn())
        with Progress(*columns, console=Console(stderr=True), transient=True) as progress:
            task = progress.add_task("Reading")
            while not done.wait(0.1):
                read, total = directory.progress
                progress.update(task, completed=read, total=total or None)

    bar = threading.Thread(target=show)
    bar.start()
    try:
        directory.refresh()
    finally:
        done.set()
        bar.join()
