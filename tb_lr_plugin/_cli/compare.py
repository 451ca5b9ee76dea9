"""`tb-lr compare`."""

import dataclasses

import click

from tb_lr_plugin._analysis import sweeps
from tb_lr_plugin._analysis.advice import Interface
from tb_lr_plugin._analysis.best import NotFoundError, choose_metric
from tb_lr_plugin._analysis.marks import format_rate
from tb_lr_plugin._cli import common
from tb_lr_plugin._words import printable


@click.command()
@common.reads_logs
@common.metric_option
@common.mode_option
@common.json_option
def compare(runs: common.Runs, metric: str | None, mode: str | None, as_json: bool) -> None:
    """Say which peak rate did best in each sweep.

    A sweep is the runs that differ only in their peak rate and their seed.

    \b
    Examples:
      tb-lr compare runs
      tb-lr compare runs --metric val_accuracy --json | jq '.[0].best_rate'
    """
    try:
        found = sweeps.compare(runs.values(), metric, mode, Interface.CLI)
    except ValueError as error:
        raise click.UsageError(printable(str(error))) from error
    if as_json:
        common.print_json([dataclasses.asdict(sweep) for sweep in found])
        return
    if not found:
        raise NotFoundError(f"There is no sweep: {_why_none(runs, metric)}.")
    for index, sweep in enumerate(found):
        if index:
            click.echo()
        _print(sweep)
    if found[0].conclusion:
        click.echo()
        common.say(found[0].conclusion)


def _why_none(runs: common.Runs, metric: str | None) -> str:
    """Returns a clause on why these runs cannot be compared as a learning-rate sweep."""
    name = choose_metric(runs.values(), metric) or "a validation metric"
    unknown = sum(not run.rates for run in runs.values())
    if unknown == len(runs):
        return "no run logged its learning rate, and their settings give no two rates"
    lacking = f" ({unknown:,} of the {len(runs):,} runs logged no rate)" if unknown else ""
    return f"no two runs with {name} are known to differ in peak rate{lacking}"


def _print(sweep: sweeps.Sweep) -> None:
    """Prints a learning-rate sweep: its label, a table of scores by rate, and its conclusion."""
    if sweep.label:
        click.secho(printable(f"{sweep.label}:"), bold=True)
    if sweep.varying:
        rows = [
            [format_rate(point.rate), _number(value), name, _state(point, name)]
            for point in sweep.points
            for name, value in point.values.items()
        ]
        common.print_table(["peak rate", f"best {sweep.metric}", "run", ""], rows, range(2))
    else:
        columns = [f"peak {sweep.swept}", "runs", f"mean {sweep.metric}", "spread", ""]
        common.print_table(columns, [_row(sweep, point) for point in sweep.points], range(4))
    common.say(sweep.message)


def _row(sweep: sweeps.Sweep, point: sweeps.Point) -> list[object]:
    """Returns one learning rate's table row: rate, run count, mean score, spread and remarks."""
    notes = {
        "best": point.rate == sweep.best_rate,
        "tied": point.rate in sweep.tied,
        f"{len(point.diverged)} diverged": point.diverged,
        f"{len(point.unfinished)} unfinished": point.unfinished,
    }
    said = ", ".join(note for note, holds in notes.items() if holds)
    spread = _number(point.spread, 2)
    return [format_rate(point.rate), len(point.runs), _number(point.mean), spread, said]


def _state(point: sweeps.Point, name: str) -> str:
    """Returns "diverged", "unfinished" or "" for the named run at one rate of a sweep."""
    if name in point.diverged:
        return "diverged"
    return "unfinished" if name in point.unfinished else ""


def _number(value: float | None, digits: int = 6) -> str | None:
    """Formats a value with so many significant digits, and passes None through."""
    return None if value is None else f"{value:.{digits}g}"
