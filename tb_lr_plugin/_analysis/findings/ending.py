"""`best-not-restorable` and `still-improving`: what became of the run's best epoch."""

from dataclasses import dataclass

from tb_lr_plugin._analysis.best import best_of_run, choose_mode
from tb_lr_plugin._analysis.findings.course import Subject
from tb_lr_plugin._analysis.findings.finding import Finding
from tb_lr_plugin._analysis.model import RunData, Saved, Stretch
from tb_lr_plugin._analysis.per_run import per_run


@dataclass(frozen=True)
class _Best:
    """By the monitored metric. Unlike a `Winner` it holds neither the run nor a file's status."""

    stretch: Stretch
    step: int
    label: str
    saves: tuple[Saved, ...]
    #: How many validations led to the latest weights, and how many of them came after it.
    validations: int
    later: int


@per_run
def _best(run: RunData) -> _Best | None:
    mode = choose_mode([run], run.monitor, None) if run.monitor else None
    winner = best_of_run(run, run.monitor, mode) if run.monitor and mode else None
    if winner is None:
        return None
    saves = tuple(
        saved
        for saved in winner.stretch.checkpoints
        if saved.step == winner.step and saved.metrics.get(winner.metric) == winner.value
    )
    where = f"step {winner.step:,}" if winner.epoch is None else f"epoch {winner.epoch}"
    label = f"{where} ({winner.metric} {winner.value:.6g})"
    points = run.metric(winner.metric)
    # A loop that reports no steps has all of its validations at one.
    own = ((points.steps == winner.step) & (points.values == winner.value)).nonzero()[0]
    later = len(points) - 1 - int(own[0]) if len(own) else len(points)
    return _Best(winner.stretch, winner.step, label, saves, len(points), later)


def validations_after_best(run: RunData) -> int:
    best = _best(run)
    return best.later if best else 0


def still_improving(subject: Subject) -> Finding | None:
    run, best = subject.run, _best(subject.run)
    if best is None or best.later or best.validations < 2:
        return None
    if not (subject.finished or run.as_logged):
        return None
    ended = "The run ended" if subject.finished else "The log ends"
    message = f"{ended} on its best, {best.label}. Training for longer may do better."
    return Finding("still-improving", best.step, message, problem=False)


def not_restorable(run: RunData) -> Finding | None:
    best = _best(run)
    if best is None or not any(stretch.checkpoints for stretch in run.stretches):
        return None  # It only records, or its checkpoints are not here.
    places = [saved.locate() for saved in best.saves]
    if any(place.restorable for place in places):
        return None
    fix = "With keep_best=1 a copy of the best is kept."
    if places:
        why = f"{places[0].path} is {places[0].status}. {places[0].note or ''}".rstrip()
    elif not best.later and best.stretch.outcome is None:
        return None  # Its save may be under way.
    elif run.as_logged:
        why, fix = "none of the checkpoints that were found matches it.", "It may be elsewhere."
    elif best.step == 0 < run.steps:
        return None  # The weights that the run began with.
    else:
        why, fix = "it was never saved.", "Save after each validation, with keep_best=1."
    return Finding(
        "best-not-restorable",
        best.step,
        f"The best, {best.label}, cannot be restored: {why} {fix} "
        "`tb-lr best --restorable` names the best that can.",
        # A stock log does not record saves, so the file may have a name that tells nothing.
        problem=not run.as_logged,
    )
