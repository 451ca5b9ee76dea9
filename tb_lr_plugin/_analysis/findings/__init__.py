"""Checks of what a run did. Each is declared once, with `rule.rule`, in a module listed here.

A threshold whose comment gives no origin was chosen by eye, on the recipes in the tests.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from traceback import format_exception
from typing import get_args

from tb_lr_plugin._analysis.account import Files
from tb_lr_plugin._analysis.findings import (
    asked,
    continuity,
    divergence,
    ending,
    flat,
    improving,
    non_finite,
    not_restorable,
    off_plan,
    overrun,
    overwritten,
    pace,
    plateau,
    requests,
    restarted,
    resume,
    setters,
    stuck,
    unfinished,
    untrained,
    zero,
)
from tb_lr_plugin._analysis.findings.course import CheckedRun
from tb_lr_plugin._analysis.findings.ending import how_it_ended
from tb_lr_plugin._analysis.findings.rule import Finding, Occasion, Rule, Topic
from tb_lr_plugin._analysis.model import RunData, Segment
from tb_lr_plugin._analysis.outcome import DEAD, Kind, outcome_of
from tb_lr_plugin._analysis.per_run import per_run

__all__ = [
    "RULES",
    "Finding",
    "Review",
    "Unchecked",
    "certain",
    "findings",
    "foreseen",
    "how_it_ended",
    "in_sweep",
    "review",
]

_MODULES = (
    *(stuck, zero, overrun, pace, unfinished, asked, setters, plateau, off_plan),
    *(restarted, resume, continuity, requests, untrained),
    *(flat, divergence, non_finite, ending, improving, not_restorable, overwritten),
)
_DECLARED = [v for module in _MODULES for v in vars(module).values() if isinstance(v, Rule)]
#: Every rule by its code, in the order of their topics.
RULES = {
    rule.code: rule
    for rule in sorted(_DECLARED, key=lambda rule: get_args(Topic).index(rule.topic))
}


@dataclass(frozen=True)
class Unchecked:
    """Checks that could not run, for one reason."""

    codes: tuple[str, ...]
    #: A clause, such as "the log has no learning rate".
    reason: str
    #: Only where a check raised an exception, which is our fault and not the log's.
    traceback: str | None = None


@dataclass(frozen=True)
class Review:
    """What the rules found in a run, and which of them could not run. No code is there twice."""

    #: Problems first, then by step.
    findings: list[Finding]
    unchecked: list[Unchecked]


def review(run: RunData, files: Files | None = None) -> Review:
    """Applies every rule to the run. Without `files`, nothing is said of checkpoints' files."""
    if files is None:
        return _review_without_files(run)
    return _combined(_of_log(run), _apply(run, files, reads_files=True))


def findings(run: RunData, files: Files | None = None) -> list[Finding]:
    """Runs every check on the run, and returns a new list of the problems and notes found."""
    return list(review(run, files).findings)


def in_sweep(run: RunData, own: list[Finding], outcome: Kind | None) -> list[Finding]:
    """Returns a run's `own` findings, plus a divergence that only its rate sweep reveals.

    `outcome` is how the run came out beside the sweep's other runs, or None if it is in no sweep.
    Notes that the divergence contradicts are dropped.
    """
    if outcome not in DEAD or outcome_of(run).dead:
        return own
    death = divergence.dead_beside_siblings(run)
    return in_order([death, *(finding for finding in own if finding.code != death.code)])


def in_order(found: Iterable[Finding]) -> list[Finding]:
    """Sorts findings, problems first and then by step, and drops mere symptoms of others."""
    listed = list(found)
    explained = {code for finding in listed for code in RULES[finding.code].explains}
    troubled = {RULES[finding.code].topic for finding in listed if finding.problem}
    standing = [
        finding
        for finding in listed
        if finding.code not in explained and troubled.isdisjoint(RULES[finding.code].symptom_of)
    ]
    return sorted(standing, key=lambda finding: (not finding.problem, finding.step))


def foreseen(attempt: Segment) -> Finding | None:
    """Checks the planned learning rates before training, and returns the first problem."""
    # A later attempt's plan lacks the beginning.
    return _warning(attempt, {"any plan"} if attempt.start else {"any plan", "whole plan"})


def certain(attempt: Segment) -> Finding | None:
    """Checks the first updates of a running training, and returns the first problem."""
    return _warning(attempt, {"first updates"})


def _warning(attempt: Segment, occasions: set[Occasion]) -> Finding | None:
    """Runs the checks that may warn at these points of training; returns the first problem.

    This runs in the user's process, so it leaves exceptions to the recorder's own guard.
    """
    checked = CheckedRun(RunData("", (attempt,)))
    due = (rule for rule in RULES.values() if occasions.intersection(rule.warns))
    found = (rule.apply(checked) for rule in due if not rule.lacking(checked))
    return next(iter(in_order(finding for finding in found if finding and finding.problem)), None)


@per_run
def _of_log(run: RunData) -> Review:
    """Runs the checks that need no checkpoint files, and caches their unfiltered results."""
    return _apply(run, None, reads_files=False)


@per_run
def _review_without_files(run: RunData) -> Review:
    """Runs every check without looking at checkpoint files, and caches the result by run."""
    return _combined(_of_log(run), _apply(run, None, reads_files=True))


def _apply(run: RunData, files: Files | None, reads_files: bool) -> Review:
    """Runs either the checks that read checkpoint files or the others, and keeps every finding.

    A check that lacks its data, or raises an exception, is listed as unchecked.
    """
    results = Review([], [])
    if not run.active:
        return results
    checked = CheckedRun(run, files)
    for rule in (rule for rule in RULES.values() if rule.reads_files == reads_files):
        try:
            if need := rule.lacking(checked):
                results.unchecked.append(Unchecked((rule.code,), need.reason))
            elif finding := rule.apply(checked):
                results.findings.append(finding)
        except Exception as error:  # One rule's fault must not cost the findings of the others.
            reason, traceback = f"the check failed with {error!r}", "".join(format_exception(error))
            results.unchecked.append(Unchecked((rule.code,), reason, traceback))
    return results


def _combined(*results: Review) -> Review:
    """Merges raw results into one review, without the findings that others explain.

    The checks that did not run for the same reason become one entry.
    """
    by_reason: dict[str, Unchecked] = {}
    for gap in (gap for result in results for gap in result.unchecked):
        earlier = by_reason[gap.reason].codes if gap.reason in by_reason else ()
        by_reason[gap.reason] = Unchecked(earlier + gap.codes, gap.reason, gap.traceback)
    found = (finding for result in results for finding in result.findings)
    return Review(in_order(found), list(by_reason.values()))
