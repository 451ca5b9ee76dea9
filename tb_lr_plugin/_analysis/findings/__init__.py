"""Checks of what a run's rate did. docs/findings.md gives each rule. One more is one more row."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace

from tb_lr_plugin._analysis.findings import (
    divergence,
    ending,
    non_finite,
    off_plan,
    outcome,
    restarted,
    stuck,
    unfinished,
    zero,
)
from tb_lr_plugin._analysis.findings.course import CheckedRun
from tb_lr_plugin._analysis.findings.divergence import diverged
from tb_lr_plugin._analysis.findings.finding import Finding
from tb_lr_plugin._analysis.findings.outcome import how_it_ended
from tb_lr_plugin._analysis.model import CheckpointInfo, CheckpointLocation, RunData, Segment
from tb_lr_plugin._analysis.per_run import per_run

__all__ = ["Finding", "certain", "diverged", "findings", "foreseen", "how_it_ended", "in_order"]

Rule = Callable[[CheckedRun], Finding | None]

# In a row, each finding would explain those after it, so only the first is reported.
_RULES: tuple[tuple[Rule, ...], ...] = (
    (outcome.check,),
    (non_finite.check,),
    (divergence.check,),
    (stuck.check, restarted.check, unfinished.warmup, unfinished.decay),
    (zero.check,),
    (off_plan.check,),
    (ending.still_improving,),
)
_EARLY: tuple[Rule, ...] = ()
_LOSS_WENT_WRONG = ("loss-diverged", "non-finite")


def findings(
    run: RunData, where: Callable[[CheckpointInfo], CheckpointLocation] | None = None
) -> list[Finding]:
    """What the log reveals. Each code appears once at most.

    With `where`, which looks at a checkpoint's files, a loss that went wrong comes with the last
    good checkpoint. `_checkpoints.restorable.all_findings` passes it.
    """

    def completed(finding: Finding) -> Finding:
        if where is None or not finding.problem or finding.code not in _LOSS_WENT_WRONG:
            return finding
        sentence = divergence.last_good_checkpoint(run, finding, where)
        return replace(finding, message=f"{finding.message} {sentence}")

    return in_order(map(completed, _of_log(run)))


def in_order(found: Iterable[Finding]) -> list[Finding]:
    """Problems first, then by step. Beside a problem, nobody is told to train for longer."""
    listed = sorted(found, key=lambda finding: (not finding.problem, finding.step))
    return [f for f in listed if f.code != "still-improving" or not listed[0].problem]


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


def certain(attempt: Segment) -> Finding | None:
    """A problem that an attempt's evidence shows beyond doubt. Its rates may be a few samples."""
    found = _apply(_EARLY, CheckedRun(RunData("", (attempt,))))
    return next((finding for finding in found if finding.problem), None)
