"""Checks of what a run's rate did. docs/findings.md gives each rule. One more is one more row."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from itertools import islice

from tb_lr_plugin._analysis.findings import (
    asked,
    divergence,
    improving,
    non_finite,
    off_plan,
    outcome,
    overrun,
    pace,
    plateau,
    restarted,
    resume,
    setters,
    stuck,
    unfinished,
    untrained,
    zero,
)
from tb_lr_plugin._analysis.findings.course import CheckedRun
from tb_lr_plugin._analysis.findings.divergence import diverged
from tb_lr_plugin._analysis.findings.finding import Finding
from tb_lr_plugin._analysis.findings.outcome import how_it_ended
from tb_lr_plugin._analysis.findings.unchecked import Unchecked, unchecked
from tb_lr_plugin._analysis.model import CheckpointInfo, CheckpointLocation, RunData, Segment
from tb_lr_plugin._analysis.per_run import per_run

__all__ = [
    "Finding",
    "Unchecked",
    "certain",
    "diverged",
    "findings",
    "foreseen",
    "how_it_ended",
    "in_order",
    "unchecked",
]

Rule = Callable[[CheckedRun], Finding | None]

# In a row, each finding would explain those after it, so only the first is reported.
_RULES: tuple[tuple[Rule, ...], ...] = (
    (outcome.check,),
    (non_finite.check,),
    (divergence.check,),
    (
        *(stuck.check, setters.detached, stuck.unseen, setters.undone),
        *(restarted.check, resume.jump, resume.not_restored),
        *(overrun.warmup, unfinished.warmup, unfinished.decay),
        *(asked.scaled_twice, pace.cut_short),
    ),
    (zero.check, overrun.cosine, pace.too_fast),
    (asked.compounding,),
    (asked.overridden,),
    (asked.groups_alike,),
    (plateau.overfed, plateau.wrong_mode, plateau.cuts_while_improving),
    (untrained.empty_group,),
    (off_plan.check,),
)
# These are asked only if no problem is known that would explain them.
_SYMPTOMS: tuple[Rule, ...] = (untrained.rounded_away, untrained.flat_loss)
# What the first updates can show beyond doubt, and what a plan can.
_EARLY: tuple[Rule, ...] = (
    *(setters.detached, untrained.empty_group, asked.scaled_twice),
    *(plateau.overfed, pace.too_fast, pace.cut_short, untrained.rounded_away),
)
_IN_ANY_PLAN: tuple[Rule, ...] = (zero.check, overrun.cosine)
_IN_A_WHOLE_PLAN: tuple[Rule, ...] = (
    *(asked.scaled_twice, overrun.warmup, unfinished.warmup, unfinished.decay),
)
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
    # A later attempt's plan lacks the beginning.
    return _first_problem(_IN_ANY_PLAN + (() if attempt.start else _IN_A_WHOLE_PLAN), attempt)


def certain(attempt: Segment) -> Finding | None:
    """A problem that an attempt's evidence shows beyond doubt. Its rates may be a few samples."""
    return _first_problem(_EARLY, attempt)


@per_run
def _of_log(run: RunData) -> list[Finding]:
    if not run.active:
        return []
    checked = CheckedRun(run)
    found = [finding for row in _RULES if (finding := next(_apply(row, checked), None))]
    if not any(finding.problem and finding.code != "group-empty" for finding in found):
        found += islice(_apply(_SYMPTOMS, checked), 1)
    return found or list(_apply([improving.check], checked))


def _first_problem(rules: Collection[Rule], attempt: Segment) -> Finding | None:
    found = _apply(rules, CheckedRun(RunData("", (attempt,))))
    return next((finding for finding in found if finding.problem), None)


def _apply(rules: Collection[Rule], checked: CheckedRun) -> Iterator[Finding]:
    return filter(None, (rule(checked) for rule in rules))
