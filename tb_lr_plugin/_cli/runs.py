"""`tb-lr runs`."""

import click

from tb_lr_plugin._analysis.account import Account, caveat, format_value
from tb_lr_plugin._analysis.advice import Interface
from tb_lr_plugin._analysis.best import choose_metric, choose_mode
from tb_lr_plugin._analysis.directions import request_for_mode
from tb_lr_plugin._analysis.findings import how_it_ended
from tb_lr_plugin._analysis.marks import format_rate
from tb_lr_plugin._analysis.sweeps import peak_rate
from tb_lr_plugin._checkpoints.restorable import ranked_accounts
from tb_lr_plugin._cli import common
from tb_lr_plugin._cli.best import as_fields
from tb_lr_plugin._cli.choice import died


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
    ranked = ranked_accounts(listed, metric, direction, Interface.CLI)
    if as_json:
        common.print_json(list(map(_fields, ranked)))
        return
    columns = ["run", f"best {metric or ''}", "epoch", "step", "steps", "peak rate", "last rate"]
    columns.append("checkpoint")
    rows = list(map(_row, ranked))
    if any(map(died, listed)):
        columns.append("ended")
        rows = [[*row, how_it_ended(told.run)] for row, told in zip(rows, ranked, strict=True)]
    common.print_table(columns, rows, numeric=range(1, 7))
    if metric and not direction:
        common.remark(request_for_mode(listed, metric, Interface.CLI))
    for sentence in dict.fromkeys(caveat(told.best) for told in ranked if told.best):
        if sentence:
            common.remark(sentence)


def _fields(told: Account) -> dict[str, object]:
    """Returns a run's summary, with its best score and checkpoint, as a dict for `--json`."""
    run = told.run
    return {
        "name": run.name,
        "steps": run.steps,
        "peak_rate": peak_rate(run),
        "ended": how_it_ended(run),
        "groups": list(run.groups),
        "metrics": list(run.metric_names),
        "notes": list(run.notes),
        "best": told.best and as_fields(told.best),
    }


def _row(told: Account) -> list[object]:
    """Returns a run's table row: name, best score, epoch, step, length, rates and checkpoint."""
    run, best = told.run, told.best
    last = run.rate.outline.values[-1] if run.rate else None
    rates = [None if rate is None else format_rate(rate) for rate in (peak_rate(run), last)]
    if best is None:
        latest = next((f"latest: {o.name}" for o in told.offers if o.kind == "latest"), None)
        return [common.run_name(run), None, None, None, run.steps, *rates, latest]
    where = [format_value(best.value), best.epoch, best.step, run.steps]
    return [common.run_name(run), *where, *rates, told.summary]
