"""The HTML with which logs, a run and a best show themselves in a notebook. It has no script."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from tb_lr_plugin._analysis import markup
from tb_lr_plugin._analysis.account import Account, caveat, format_value
from tb_lr_plugin._analysis.best import Winner, choose_metric, choose_mode, spelling
from tb_lr_plugin._analysis.findings import Finding, in_sweep
from tb_lr_plugin._analysis.landmarks import shape
from tb_lr_plugin._analysis.marks import format_rate
from tb_lr_plugin._analysis.model import RunData
from tb_lr_plugin._analysis.outcome import Kind
from tb_lr_plugin._analysis.sketch import MOST_LINES, sketch, sketch_scores
from tb_lr_plugin._analysis.story import story
from tb_lr_plugin._analysis.sweeps import outcomes_in_sweeps, peak_rate
from tb_lr_plugin._checkpoints.restorable import all_findings, ranked_accounts
from tb_lr_plugin._words import epoch_or_step

if TYPE_CHECKING:
    from tb_lr_plugin._api.logs import Best

#: A table of more runs would push the charts off the screen.
_MOST_ROWS = 12


def of_runs(runs: Sequence[RunData]) -> str:
    """Returns HTML with a ranked table of runs, and charts of the top ones' scores and rates."""
    if not runs:
        return markup.paragraph("There is no run here.")
    metric, accounts = _ranked(runs)
    titles = "run", f"best {metric or ''}", "epoch", "step", "peak rate", "checkpoint", "problems"
    outcomes = outcomes_in_sweeps(runs)
    rows = (_row(account, outcomes.get(account.run.name)) for account in accounts[:_MOST_ROWS])
    parts = [markup.table(titles, rows)]
    if len(accounts) > _MOST_ROWS:
        parts.append(markup.paragraph(f"These are the first {_MOST_ROWS} of {len(accounts)} runs."))
    if accounts[0].state == "no-direction":
        parts.append(markup.paragraph(accounts[0].reason))
    leaders = [account.run for account in accounts[:MOST_LINES]]
    rates = {run.name: shape(run.rate) for run in leaders}
    return "".join([*parts, _charts(leaders, metric, sketch(rates, "The rate of each run"))])


def of_run(run: RunData, findings: Iterable[Finding]) -> str:
    """Returns HTML with a run's best score, a summary in words, its findings and its charts."""
    metric, (account,) = _ranked([run])
    sentences: list[str | None] = []
    if best := account.best:
        sentences += [_score(best), caveat(best)]
    sentences += [account.text, story(run)]
    parts = [markup.heading(run.name), markup.paragraph(" ".join(filter(None, sentences)))]
    for finding in findings:
        kind = "Problem" if finding.problem else "Note"
        parts.append(markup.paragraph(f"{kind} ({finding.code}): {finding.message}"))
    rates = {group: shape(curve) for group, curve in run.rates.items()}
    return "".join([*parts, _charts([run], metric, sketch(rates, "The rate of each group"))])


def of_best(best: Best) -> str:
    """Returns HTML with a best score, its checkpoint's path and the code that restores it."""
    parts = [markup.heading(best.run), markup.paragraph(_score(best))]
    if (checkpoint := best.checkpoint) is None:
        return "".join([*parts, markup.paragraph("No checkpoint is known to hold those weights.")])
    parts.append(markup.paragraph(f"Its checkpoint is {checkpoint.path} ({checkpoint.status})."))
    try:
        parts.append(markup.code(checkpoint.snippet()))
    except LookupError as error:
        parts.append(markup.paragraph(str(error)))
    return "".join(parts)


def _ranked(runs: Sequence[RunData]) -> tuple[str | None, list[Account]]:
    """Returns the default metric, and a summary of each run's best score by it, best first."""
    metric = choose_metric(runs, None)
    mode = choose_mode(runs, metric or "", None)
    return metric, ranked_accounts(runs, metric, mode)


def _row(account: Account, outcome: Kind | None) -> list[object]:
    """Returns a run's table row: name, best score, epoch, step, peak rate, checkpoint, problems.

    `outcome` is how the run fared beside the others of its learning-rate sweep.
    """
    run, best, peak = account.run, account.best, peak_rate(account.run)
    place = [format_value(best.value), best.epoch, f"{best.step:,}"] if best else [None] * 3
    findings = in_sweep(run, all_findings(run), outcome)
    problems = ", ".join(finding.code for finding in findings if finding.problem)
    return [run.name, *place, peak and format_rate(peak), account.summary, problems]


def _score(best: Best | Winner) -> str:
    """Returns the sentence that gives a best score, and the epoch or step that reached it."""
    place = epoch_or_step(best.epoch, best.step)
    return f"The best {best.metric} is {format_value(best.value)}, at {place}."


def _charts(runs: Iterable[RunData], metric: str | None, rates: str) -> str:
    """Returns a chart of the runs' `metric`, if they have it, and beside it the SVG `rates`."""
    scores = {r.name: r.metric(name) for r in runs if metric and (name := spelling(r, metric))}
    chart = markup.figure(metric, sketch_scores(scores, metric)) if metric and scores else ""
    return chart + markup.figure("learning rate", rates)
