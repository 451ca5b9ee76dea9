"""`tb-lr check`."""

import dataclasses
import shutil
import sys
import textwrap
from collections import defaultdict
from collections.abc import Sequence
from traceback import format_exception

import click

from tb_lr_plugin._analysis.advice import Interface
from tb_lr_plugin._analysis.findings import RULES, Finding, Review, Unchecked, in_sweep
from tb_lr_plugin._analysis.model import RunData
from tb_lr_plugin._analysis.story import story
from tb_lr_plugin._analysis.sweeps import outcomes_in_sweeps
from tb_lr_plugin._checkpoints.restorable import review_of
from tb_lr_plugin._cli import common
from tb_lr_plugin._cli.explain import known_code
from tb_lr_plugin._warnings import shows_tracebacks
from tb_lr_plugin._words import counted, listed, printable

#: Up to this many runs are named. A note that more of them have is printed once for all.
_FEW_RUNS = 2
#: Up to this many codes of checks that did not run fit on a line.
_FEW_CODES = 4

Reviews = dict[RunData, Review]


@click.command()
@common.reads_logs
@common.run_option
@click.option(
    "--ignore",
    "ignored",
    metavar="CODE",
    type=known_code,
    multiple=True,
    help="Accept the findings with this code, and leave them out. It may be repeated.",
)
@click.option(
    "--verbose", "-v", is_flag=True, help="Tell of every run, and why a check did not run."
)
@common.json_option
def check(
    runs: common.Runs, run: str | None, ignored: tuple[str, ...], verbose: bool, as_json: bool
) -> None:
    """Tell what went wrong in each run, the problems first.

    The exit status is 1 if there is a problem. A note does not count as one.
    `tb-lr explain CODE` tells when a check fires.

    \b
    Examples:
      tb-lr check runs && ./publish.sh
      tb-lr check runs --ignore decay-unfinished
      tb-lr check runs --json | jq -r '.[].findings[].code'
    """
    whole = _reviews(common.select(runs, run), runs)
    reviews = {data: _without(review, ignored) for data, review in whole.items()}
    problems = _count_problems(reviews)
    if as_json:
        common.print_json([_fields(data, review) for data, review in reviews.items()])
    else:
        _print_runs(reviews, verbose)
        _print_unchecked(reviews, verbose)
        accepted = _count_problems(whole) - problems
        besides = f", apart from {accepted} ignored" if accepted else ""
        found = counted(problems, "problem") if problems else "No problems"
        click.echo(f"{found} in {counted(len(reviews), 'run')}{besides}.")
    if problems:
        sys.exit(1)


def _reviews(selected: Sequence[RunData], runs: common.Runs) -> Reviews:
    """Runs the diagnostic checks on each selected run, and returns the results by run.

    Each is also compared with those of all `runs` that are in its learning-rate sweep.
    """
    faults: list[Exception] = []
    outcomes, reviews = outcomes_in_sweeps(runs.values(), faults.append), {}
    gaps = list(map(_not_compared, faults))
    for run in selected:
        alone = review_of(run, Interface.CLI)
        findings = in_sweep(run, alone.findings, outcomes.get(run.name))
        reviews[run] = Review(findings, [*alone.unchecked, *gaps])
    return reviews


def _not_compared(fault: Exception) -> Unchecked:
    """Returns a record that the "loss-diverged" check is incomplete, as comparing runs failed."""
    reason = f"comparing the runs failed with {fault!r}"
    return Unchecked(("loss-diverged",), reason, "".join(format_exception(fault)))


def _without(review: Review, ignored: Sequence[str]) -> Review:
    """Returns the review without the findings that have an ignored code."""
    kept = [finding for finding in review.findings if finding.code not in ignored]
    return dataclasses.replace(review, findings=kept)


def _count_problems(reviews: Reviews) -> int:
    """Counts the findings of all runs that are problems, and not mere notes."""
    return sum(finding.problem for review in reviews.values() for finding in review.findings)


def _fields(run: RunData, review: Review) -> dict[str, object]:
    """Returns a run's name, summary, findings and skipped checks as a dict for `--json`."""
    return {
        "run": run.name,
        "story": story(run),
        "findings": [dataclasses.asdict(finding) for finding in review.findings],
        "unchecked": [{"codes": gap.codes, "reason": gap.reason} for gap in review.unchecked],
    }


def _print_runs(reviews: Reviews, verbose: bool) -> None:
    """Prints the runs with problems, then those with notes, and sums up the rest."""
    in_full = verbose or len(reviews) == 1
    common_notes = {} if in_full else _common_notes(reviews)
    for run in sorted(reviews, key=lambda run: _urgency(reviews[run])):
        own = [f for f in reviews[run].findings if f.problem or f.code not in common_notes]
        if own or in_full:
            _print_run(run, own)
    for code, runs in common_notes.items():
        _print("note", "cyan", f" {code} in {_which(runs, reviews)}: {RULES[code].summary}")
    clean = [run for run, review in reviews.items() if not review.findings]
    if clean and not in_full:
        _print("Nothing found", None, f" in {_which(clean, reviews)}.")


def _urgency(review: Review) -> tuple[bool, bool]:
    """Returns a key that sorts runs with problems first, then those with notes."""
    return not any(finding.problem for finding in review.findings), not review.findings


def _common_notes(reviews: Reviews) -> dict[str, list[RunData]]:
    """Maps the code of each minor finding that more than a few runs share to those runs."""
    runs_by_code = defaultdict(list)
    for run, review in reviews.items():
        for note in (finding for finding in review.findings if not finding.problem):
            runs_by_code[note.code].append(run)
    return {code: runs for code, runs in runs_by_code.items() if len(runs) > _FEW_RUNS}


def _print_run(run: RunData, findings: Sequence[Finding]) -> None:
    """Prints a run's name and a summary of its learning rate, with these findings under it."""
    name = click.style(printable(common.run_name(run)), bold=True)
    click.echo(f"{name}: {printable(story(run) or 'It has no learning rate.')}")
    for finding in findings:
        kind, color = ("problem", "red") if finding.problem else ("note", "cyan")
        _print(f"  {kind}", color, f" {finding}")


def _print_unchecked(reviews: Reviews, verbose: bool) -> None:
    """Prints the checks that did not run: in one line, or with reasons if verbose or failed."""
    runs_by_gap: dict[Unchecked, list[RunData]] = defaultdict(list)
    for run, review in reviews.items():
        for gap in review.unchecked:
            runs_by_gap[gap].append(run)
    summed_up: set[str] = set()
    for gap, runs in runs_by_gap.items():
        if not (verbose or gap.traceback):
            summed_up.update(gap.codes)
            continue
        where = f" in {_which(runs, reviews)}" if len(reviews) > 1 else ""
        _print("Not checked", None, f"{where}, because {gap.reason}: {', '.join(gap.codes)}.")
        if gap.traceback and shows_tracebacks():
            click.echo(gap.traceback, err=True)
    if codes := [code for code in RULES if code in summed_up]:
        where = " in one run or more" if len(reviews) > 1 else ""
        _print("Not checked", None, f"{where}: {listed(codes, _FEW_CODES)}. --verbose tells why.")


def _print(label: str, color: str | None, text: str) -> None:
    """Prints a coloured label and its text, wrapped to the width of a terminal."""
    line = f"{label}{printable(text)}"
    if sys.stdout.isatty():
        width = shutil.get_terminal_size().columns
        line = textwrap.fill(line, width, subsequent_indent="    ", break_on_hyphens=False)
    click.echo(line.replace(label, click.style(label, fg=color), 1))


def _which(runs: Sequence[RunData], reviews: Reviews) -> str:
    """Returns the runs' names if they are few, and else a count such as "5 of 8 runs"."""
    if len(runs) <= _FEW_RUNS:
        return listed(map(common.run_name, runs))
    return f"{len(runs)} of {len(reviews)} runs"
