"""`tb-lr check`."""

import dataclasses
import shutil
import sys
import textwrap

import click

from tb_lr_plugin._analysis.findings import Finding
from tb_lr_plugin._analysis.model import RunData
from tb_lr_plugin._analysis.story import story
from tb_lr_plugin._checkpoints.restorable import all_findings
from tb_lr_plugin._cli import common


@click.command()
@common.reads_logs
@common.run_option
@common.json_option
def check(runs: common.Runs, run: str | None, as_json: bool) -> None:
    """Tell what each run's rate did, and what went wrong.

    The exit status is 1 if there is a problem. A note does not count as one.

    \b
    Examples:
      tb-lr check runs && ./publish.sh
      tb-lr check runs --json | jq -r '.[].findings[].code'
    """
    checked = [(data, all_findings(data)) for data in common.select(runs, run)]
    problems = sum(finding.problem for _, found in checked for finding in found)
    if as_json:
        common.print_json([_fields(*pair) for pair in checked])
    else:
        for pair in checked:
            _print(*pair)
        click.echo(f"{_count(problems, 'problem')} in {_count(len(checked), 'run')}.")
    if problems:
        sys.exit(1)


def _fields(run: RunData, found: list[Finding]) -> dict[str, object]:
    listed = [dataclasses.asdict(finding) for finding in found]
    return {"run": run.name, "story": story(run), "findings": listed}


def _print(run: RunData, found: list[Finding]) -> None:
    name = click.style(common.printable(run.name), bold=True)
    click.echo(f"{name}: {common.printable(story(run) or 'It has no learning rate.')}")
    for finding in found:
        kind, color = ("problem", "red") if finding.problem else ("note", "cyan")
        line = f"  {kind} {common.printable(str(finding))}"
        if sys.stdout.isatty():
            line = textwrap.fill(line, shutil.get_terminal_size().columns, subsequent_indent="    ")
        click.echo(line.replace(kind, click.style(kind, fg=color), 1))


def _count(number: int, noun: str) -> str:
    return f"{number or 'No'} {noun}{'' if number == 1 else 's'}"
