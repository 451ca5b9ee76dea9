"""`tb-lr snippet`."""

import math

import click

from tb_lr_plugin._analysis.best import NotFoundError, choose_metric
from tb_lr_plugin._analysis.model import CheckpointInfo, RunData, Segment
from tb_lr_plugin._checkpoints import snippets
from tb_lr_plugin._cli import common
from tb_lr_plugin._cli.best import required_best, why_not


@click.command()
@common.reads_logs
@click.option("--run", metavar="R", help="By default the run with the best epoch.")
@click.option("--epoch", type=int, metavar="N", help="This epoch, counted from 1, not the best.")
@click.option("--step", type=int, metavar="N", help="This step, not the best.")
@click.option("--kind", type=click.Choice(snippets.KINDS), default="restore", show_default=True)
@common.metric_option
@common.mode_option
def snippet(
    runs: common.Runs,
    run: str | None,
    epoch: int | None,
    step: int | None,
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
    if epoch is not None and step is not None:
        raise click.UsageError("Pass --epoch or --step, not both.")
    selected = common.select(runs, run)
    metric = choose_metric(selected, metric)
    if epoch is None and step is None:
        winner = required_best(selected, metric, mode)
        if not (winner.checkpoint and winner.checkpoint.locate().restorable):
            raise NotFoundError(why_not(selected, winner))
        chosen, segment, saved = winner.run, winner.segment, winner.checkpoint
    else:
        chosen = selected[0] if len(selected) == 1 else required_best(selected, metric, mode).run
        unit, number = ("step", step or 0) if epoch is None else ("epoch", epoch)
        segment, saved = _at(chosen, unit, number)
        if len(selected) > 1:
            click.echo(f"Using the best run, {chosen.name!r}. Pass --run for another.", err=True)
    click.echo(snippets.snippet(chosen, segment, saved, kind, metric), nl=False)


def _at(run: RunData, unit: str, number: int) -> tuple[Segment, CheckpointInfo]:
    """Of several attempts' checkpoints, the latest that can be restored."""

    def distance(saved: CheckpointInfo) -> float:
        value = getattr(saved, unit)
        return math.inf if value is None else abs(value - number)

    matches = [pair for pair in reversed(run.checkpoints()) if distance(pair[1]) == 0]
    if not matches:
        raise NotFoundError(
            f"The run {run.name!r} saved nothing at {unit} {number}. "
            + snippets.nearest(run, distance)
        )
    matches.sort(key=lambda pair: pair[0].abandoned)
    return next((pair for pair in matches if pair[1].locate().restorable), matches[0])
