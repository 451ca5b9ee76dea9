"""`tb-lr snippet`."""

import codecs
import math
import sys

import click

from tb_lr_plugin._analysis.best import NotFoundError, choose_metric
from tb_lr_plugin._analysis.model import CheckpointInfo, RunData, Segment
from tb_lr_plugin._checkpoints import snippets
from tb_lr_plugin._cli import choice, common
from tb_lr_plugin._storage import paths


@click.command()
@common.reads_logs
@click.option("--run", metavar="R", help="By default the run with the best epoch.")
@click.option("--epoch", type=int, metavar="N", help="This epoch, counted from 1, not the best.")
@click.option("--step", type=int, metavar="N", help="This step, not the best.")
@click.option("--file", metavar="NAME", help="This file, also if it matches no epoch.")
@choice.latest_option
@click.option("--kind", type=click.Choice(snippets.KINDS), default="restore", show_default=True)
@common.metric_option
@common.mode_option
def snippet(
    runs: common.Runs,
    run: str | None,
    epoch: int | None,
    step: int | None,
    file: str | None,
    latest: bool,
    kind: str,
    metric: str | None,
    mode: str | None,
) -> None:
    """Print Python code that brings a checkpoint back.

    \b
    Examples:
      tb-lr snippet runs > restore.py
      tb-lr snippet runs --run cosine --epoch 7 --kind resume
    """
    if sum(given is not None for given in (epoch, step, file, latest or None)) > 1:
        raise click.UsageError("Pass only one of --epoch, --step, --file and --latest.")
    selected = common.select(runs, run)
    metric = choose_metric(selected, metric)
    if file is not None:
        chosen, segment, saved = _checkpoint_named(selected, file)
    elif epoch is not None or step is not None:
        chosen = selected[0] if len(selected) == 1 else choice.best(selected, metric, mode).run
        unit, number = ("step", step or 0) if epoch is None else ("epoch", epoch)
        segment, saved = _checkpoint_at(chosen, unit, number)
        if len(selected) > 1:
            name = common.run_name(chosen)
            common.remark(f"Using the best run, {name!r}. Pass --run for another.")
    elif choice.wants_latest(selected, metric, latest):
        chosen, offer = choice.latest(selected)
        segment, saved = offer.segment, offer.checkpoint
    else:
        winner = choice.best(selected, metric, mode)
        if not (winner.checkpoint and winner.checkpoint.locate().restorable):
            raise NotFoundError(choice.why_not(selected, winner))
        chosen, segment, saved = winner.run, winner.segment, winner.checkpoint
    _print_code(snippets.snippet(chosen, segment, saved, kind, metric))
    if warning := choice.death_in_sweep(runs, chosen):
        common.remark(warning)


def _print_code(code: str) -> None:
    """Prints generated code as it is to a UTF-8 stream, and to any other as ASCII with escapes."""
    if codecs.lookup(sys.stdout.encoding or "ascii").name != "utf-8":
        code = code.encode("ascii", "backslashreplace").decode()
    click.echo(code, nl=False)


def _checkpoint_named(runs: list[RunData], name: str) -> tuple[RunData, Segment, CheckpointInfo]:
    """Returns the checkpoint whose path is `name` or ends with it, with its run and segment."""
    files = [(run, *pair) for run in runs for pair in run.checkpoints()]
    files += [(run, run.segments[-1], saved) for run in runs for saved in run.unmatched]
    there = {at.path: file for file in files if (at := file[2].locate()).exists}
    end = f"/{name.rstrip('/')}"
    matches = [path for path in there if path.endswith(end) or path == paths.normalized(name)]
    if not matches:
        raise NotFoundError.among("checkpoint", name, sorted(set(map(paths.base_name, there))))
    if len(matches) > 1:
        raise NotFoundError(f"{name} could be {matches[0]} or {matches[1]}. Pass more of its path.")
    return there[matches[0]]


def _checkpoint_at(run: RunData, unit: str, number: int) -> tuple[Segment, CheckpointInfo]:
    """Returns the checkpoint at an "epoch" or a "step": of several, the latest restorable."""

    def distance(saved: CheckpointInfo) -> float:
        value = getattr(saved, unit)
        return math.inf if value is None else abs(value - number)

    matches = [pair for pair in reversed(run.checkpoints()) if distance(pair[1]) == 0]
    if not matches:
        lacks = "has no file that matches" if run.as_logged else "saved nothing at"
        raise NotFoundError(
            f"The run {common.run_name(run)!r} {lacks} {unit} {number}. "
            + snippets.nearest(run, distance)
        )
    matches.sort(key=lambda pair: pair[0].abandoned)
    return next((pair for pair in matches if pair[1].locate().restorable), matches[0])
