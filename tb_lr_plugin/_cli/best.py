"""`tb-lr best`."""

from typing import Any

import click

from tb_lr_plugin._analysis.best import NotFoundError, Winner
from tb_lr_plugin._analysis.findings.ending import why_lost
from tb_lr_plugin._analysis.model import RunData
from tb_lr_plugin._checkpoints.restorable import best_of_runs
from tb_lr_plugin._cli import common
from tb_lr_plugin._format.records import to_number


@click.command()
@common.reads_logs
@common.run_option
@common.metric_option
@common.mode_option
@click.option("--restorable", is_flag=True, help="The best whose checkpoint can be restored.")
@common.json_option
@click.option("--path", "as_path", is_flag=True, help="Print only the checkpoint's path.")
def best(
    runs: common.Runs,
    run: str | None,
    metric: str | None,
    mode: str | None,
    restorable: bool,
    as_json: bool,
    as_path: bool,
) -> None:
    """Name the best epoch and its checkpoint.

    \b
    Examples:
      tb-lr best runs
      tb-lr best runs --run cosine --metric val_accuracy --json
      cp "$(tb-lr best runs --restorable --path)" model.keras
    """
    if as_json and as_path:
        raise click.UsageError("Pass --json or --path, not both.")
    selected = common.select(runs, run)
    winner = required_best(selected, metric, mode, restorable)
    where = winner.checkpoint.locate() if winner.checkpoint else None
    if as_json:
        common.print_json(as_fields(winner))
    elif as_path:
        if where is None or not where.restorable:
            raise NotFoundError(f"{why_not(selected, winner)} See --restorable.")
        click.echo(where.path)
    else:
        click.echo(common.printable(describe(winner)))
        if where and where.restorable:
            click.echo(common.printable(f"{where.path} ({where.status})"))
        else:
            click.echo(common.printable(why_not(selected, winner)))


def required_best(
    runs: list[RunData], metric: str | None, mode: str | None, restorable: bool = False
) -> Winner:
    winner = common.find_best(runs, metric, mode, restorable)
    if winner is None:
        what = "checkpoint that can be restored has" if restorable else "run has"
        raise NotFoundError(f"No {what} a finite value of {metric or 'a metric'}.")
    return winner


def describe(winner: Winner) -> str:
    epoch = "" if winner.epoch is None else f"epoch {winner.epoch}, "
    return f"{winner.run.name}: {epoch}step {winner.step}, {winner.metric} {winner.value:.6g}"


def why_not(runs: list[RunData], winner: Winner) -> str:
    """Says why the best cannot be restored, and which is the best that can."""
    where = winner.checkpoint.locate() if winner.checkpoint else None
    reason = why_lost(where, winner.not_kept)
    other = best_of_runs(runs, winner.metric, winner.mode, restorable=True)
    instead = (
        f"The best that can is {describe(other)}."
        if other
        else "No other checkpoint can be restored."
    )
    return f"The best cannot be restored: {reason} {instead}"


def as_fields(winner: Winner) -> dict[str, Any]:
    """The fields of `Best`."""
    checkpoint = None
    if saved := winner.checkpoint:
        where = saved.locate()
        checkpoint = {
            "path": where.path,
            "step": saved.step,
            "epoch": saved.epoch,
            "metrics": {name: to_number(value) for name, value in saved.metrics.items()},
            "status": where.status,
        }
    fields = {name: getattr(winner, name) for name in ("metric", "mode", "value", "step", "epoch")}
    return {"run": winner.run.name, **fields, "checkpoint": checkpoint}
