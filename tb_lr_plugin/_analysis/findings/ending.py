"""`best-not-restorable` and `still-improving`: what became of the run's best epoch."""

from collections.abc import Sequence
from dataclasses import dataclass

from tb_lr_plugin._analysis.best import Peak, choose_mode, peak, spelling
from tb_lr_plugin._analysis.findings.course import CheckedRun
from tb_lr_plugin._analysis.findings.finding import Finding
from tb_lr_plugin._analysis.model import CheckpointInfo, CheckpointLocation, RunData
from tb_lr_plugin._analysis.per_run import per_run


@dataclass(frozen=True)
class _Best:
    """A run's best by its monitored metric, and its place among the validations."""

    peak: Peak
    label: str
    #: How many validations led to the latest weights, and how many of them came after it.
    validations: int
    later: int


@per_run
def _best(run: RunData) -> _Best | None:
    mode = choose_mode([run], run.monitor, None) if run.monitor else None
    metric = spelling(run, run.monitor or "")
    if not metric or not mode or not (top := peak(run, metric, mode)):
        return None
    where = f"step {top.step:,}" if top.epoch is None else f"epoch {top.epoch}"
    points = run.metric(metric)
    # A loop that reports no steps has all of its validations at one.
    own = ((points.steps == top.step) & (points.values == top.value)).nonzero()[0]
    later = len(points) - 1 - int(own[0]) if len(own) else len(points)
    return _Best(top, f"{where} ({metric} {top.value:.6g})", len(points), later)


def validations_after_best(run: RunData) -> int:
    best = _best(run)
    return best.later if best else 0


def still_improving(checked: CheckedRun) -> Finding | None:
    run, best = checked.run, _best(checked.run)
    if best is None or best.later or best.validations < 2:
        return None
    if not (checked.finished or run.as_logged):
        return None
    ended = "The run ended" if checked.finished else "The log ends"
    message = f"{ended} on its best, {best.label}. Training for longer may do better."
    return Finding("still-improving", best.peak.step, message, problem=False)


def best_saves(run: RunData) -> tuple[CheckpointInfo, ...]:
    """The checkpoints of the best by the monitored metric."""
    best = _best(run)
    return best.peak.saves if best else ()


def not_restorable(run: RunData, locations: Sequence[CheckpointLocation]) -> Finding | None:
    """`locations` says where each of `best_saves(run)` is now."""
    best = _best(run)
    if best is None or any(location.restorable for location in locations):
        return None
    cause = best.peak.segment.not_kept.get(best.peak.step)
    has_checkpoints = any(segment.checkpoints for segment in run.segments)
    if cause:
        why = why_lost(next(iter(locations), None), cause)
    elif not has_checkpoints:
        return None  # It only records, or its checkpoints are not here.
    elif locations:
        why = f"{why_lost(locations[0], None)} With keep_best=1 a copy of the best is kept."
    elif not best.later and best.peak.segment.outcome is None:
        return None  # Its save may be under way.
    elif run.as_logged:
        why = "none of the checkpoints that were found matches it. It may be elsewhere."
    elif best.peak.step == 0 < run.steps:
        return None  # The weights that the run began with.
    else:
        why = f"{why_lost(None, None)} Save after each validation, with keep_best=1."
    instead = " `tb-lr best --restorable` names the best that can." if has_checkpoints else ""
    return Finding(
        "best-not-restorable",
        best.peak.step,
        f"The best, {best.label}, cannot be restored: {why}{instead}",
        # A third-party log does not record saves, so the file may have a name that tells nothing.
        problem=not run.as_logged,
    )


def why_lost(location: CheckpointLocation | None, not_kept: str | None) -> str:
    """The words that follow "cannot be restored:", for weights that may have no checkpoint."""
    if location is None:
        return f"it was not kept, because {not_kept}." if not_kept else "it was never saved."
    no_copy = not_kept and f"No copy was kept, because {not_kept}."
    state = f"{location.path} is {location.status}."
    return " ".join(filter(None, (state, location.note, no_copy)))
