"""`tb-lr runs`."""

import math

import click

from tb_lr_plugin._analysis.best import Winner, choose_metric, choose_mode, ranking
from tb_lr_plugin._analysis.marks import format_rate
from tb_lr_plugin._analysis.model import RunData
from tb_lr_plugin._checkpoints.restorable import best_in_run
from tb_lr_plugin._cli import common
from tb_lr_plugin._cli.best import as_fields


@click.command()
@common.reads_logs
@common.metric_option
@common.mode_option
@common.json_option
def runs(found: common.Runs, metric: str | None, mode: str | None, as_json: bool) -> None:
    """List the runs, the best first.

    \b
    Examples:
      tb-lr runs runs
      tb-lr runs runs --json | jq -r '.[0].name'
    """
    listed = list(found.values())
    metric = choose_metric(listed, metric)
    direction = choose_mode(listed, metric or "", mode)
    pairs = [
        (run, best_in_run(run, metric, direction) if metric and direction else None)
        for run in listed
    ]
    order = ranking([best.value if best else math.nan for _, best in pairs], direction or "min")
    ranked = [*(pairs[index] for index in order), *(pair for pair in pairs if not pair[1])]
    if as_json:
        common.print_json([_fields(*pair) for pair in ranked])
        return
    columns = ["run", f"best {metric or ''}", "epoch", "step", "steps", "last rate", "checkpoint"]
    common.print_table(columns, [_row(*pair) for pair in ranked], numeric=range(1, 6))
    if metric and not direction:
        click.echo(f"Pass --mode to say whether a low or a high {metric!r} is better.", err=True)


def _fields(run: RunData, best: Winner | None) -> dict[str, object]:
    return {
        "name": run.name,
        "steps": run.steps,
        "groups": list(run.groups),
        "metrics": list(run.metric_names),
        "notes": list(run.notes),
        "best": best and as_fields(best),
    }


def _row(run: RunData, best: Winner | None) -> list[object]:
    curve = run.rates.get(run.overall or "")
    rate = format_rate(curve.outline.values[-1]) if curve else None
    if best is None:
        return [run.name, None, None, None, run.steps, rate, None]
    status = best.checkpoint.locate().status if best.checkpoint else "not saved"
    return [run.name, f"{best.value:.6g}", best.epoch, best.step, run.steps, rate, status]
