"""Checks of what a run's rate did. docs/findings.md gives each rule. One more is one more row."""

from collections.abc import Callable, Collection, Iterable, Iterator

from tb_lr_plugin._analysis.findings import (
    ending,
    non_finite,
    off_plan,
    restarted,
    stuck,
    unfinished,
    zero,
)
from tb_lr_plugin._analysis.findings.course import CheckedRun
from tb_lr_plugin._analysis.findings.finding import Finding
from tb_lr_plugin._analysis.model import RunData, Segment
from tb_lr_plugin._analysis.per_run import per_run

__all__ = ["Finding", "findings", "foreseen", "in_order"]

Rule = Callable[[CheckedRun], Finding | None]

# In a row, each finding would explain those after it, so only the first is reported.
_RULES: tuple[tuple[Rule, ...], ...] = (
    (non_finite.check,),
    (stuck.check, restarted.check, unfinished.warmup, unfinished.decay),
    (zero.check,),
    (off_plan.check,),
    (ending.still_improving,),
)


def findings(run: RunData) -> list[Finding]:
    """What the log alone reveals. Each code appears once at most.

    `_checkpoints.restorable.all_findings` adds what depends on the checkpoints' files.
    """
    return in_order(_of_log(run))


def in_order(found: Iterable[Finding]) -> list[Finding]:
    """Problems first, then by step."""
    return sorted(found, key=lambda finding: (not finding.problem, finding.step))


def foreseen(attempt: Segment) -> Finding | None:
    """What the plan of an attempt reveals before it has trained."""
    # A later attempt's plan lacks the beginning, which the other two rules need.
    rules = (zero.check,) if attempt.start else (zero.check, unfinished.warmup, unfinished.decay)
    return next(_apply(rules, CheckedRun(RunData("", (attempt,)))), None)


@per_run
def _of_log(run: RunData) -> list[Finding]:
    if not run.active:
        return []
    checked = CheckedRun(run)
    return [finding for row in _RULES if (finding := next(_apply(row, checked), None))]


def _apply(rules: Collection[Rule], checked: CheckedRun) -> Iterator[Finding]:
    return filter(None, (rule(checked) for rule in rules))
