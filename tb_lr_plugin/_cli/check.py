"""`tb-lr check`."""

import dataclasses
import shutil
import sys
import textwrap
from collections.abc import Sequence

import click

from tb_lr_plugin._analysis.findings import Finding, Unchecked, review
from tb_lr_plugin._analysis.model import RunData
from tb_lr_plugin._analysis.story import story
from tb_lr_plugin._checkpoints.restorable import all_findings
from tb_lr_plugin._cli import common

#: A note that tells nothing particular is printed once if more runs than this have it.
_FEW_RUNS = 2


@click.command()
@common.reads_logs
@common.run_option
@common.json_option
def check(runs: common.Runs, run: str | None, as_json: bool) -> None:
    """Tell what each run's rate did, and what went wrong.

    The exit status is 1 if there is a problem. A note does not count as one. The last lines
    name the checks that the logs have too little for.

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
        _print_all(checked)
        click.echo(f"{_count(problems, 'problem')} in {_count(len(checked), 'run')}.")
    if problems:
        sys.exit(1)


def _fields(run: RunData, found: list[Finding]) -> dict[str, object]:
    listed = [dataclasses.asdict(finding) for finding in found]
    gaps = [{"codes": gap.codes, "reason": gap.reason} for gap in review(run).unchecked]
    return {"run": run.name, "story": story(run), "findings": listed, "unchecked": gaps}


def _print_all(checked: Sequence[tuple[RunData, list[Finding]]]) -> None:
    improving = [run for run, found in checked if any(f.code == "still-improving" for f in found)]
    together = len(improving) > _FEW_RUNS
    for run, found in checked:
        name = click.style(common.printable(common.run_name(run)), bold=True)
        click.echo(f"{name}: {common.printable(story(run) or 'It has no learning rate.')}")
        for finding in found:
            if not (together and finding.code == "still-improving"):
                kind, color = ("problem", "red") if finding.problem else ("note", "cyan")
                _print(f"  {kind}", color, str(finding))
    if together:
        which = _which(improving, len(checked))
        _print(
            "note",
            "cyan",
            f"still-improving: {which} ended on their best. Training for longer may do better.",
        )

    runs_by_gap: dict[Unchecked, list[RunData]] = {}
    for run, _ in checked:
        for gap in review(run).unchecked:
            runs_by_gap.setdefault(gap, []).append(run)
    for gap, runs in runs_by_gap.items():
        where = f" in {_which(runs, len(checked))}" if len(checked) > 1 else ""
        _print("Not checked", None, f"{where}, because {gap.reason}: {', '.join(gap.codes)}.", "")


def _print(label: str, color: str | None, text: str, space: str = " ") -> None:
    line = f"{label}{space}{common.advice(text)}"
    if sys.stdout.isatty():
        width = shutil.get_terminal_size().columns
        line = textwrap.fill(line, width, subsequent_indent="    ", break_on_hyphens=False)
    click.echo(line.replace(label, click.style(label, fg=color), 1))


def _which(runs: Sequence[RunData], total: int) -> str:
    if len(runs) <= _FEW_RUNS:
        return " and ".join(map(common.run_name, runs))
    return f"{len(runs)} of {total} runs"


def _count(number: int, noun: str) -> str:
    return f"{number or 'No'} {noun}{'' if number == 1 else 's'}"
