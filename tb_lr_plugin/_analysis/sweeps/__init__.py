"""Compares runs by their peak rate, for the API, the CLI and the tab alike."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from tb_lr_plugin._analysis.best import choose_metric, choose_mode
from tb_lr_plugin._analysis.model import RunData
from tb_lr_plugin._analysis.sweeps import grouping, shapes, wording
from tb_lr_plugin._analysis.sweeps.trials import peak_rate, score, tidy, trial_of
from tb_lr_plugin._analysis.sweeps.verdict import Judgement, Point, Verdict, cost, judge, point
from tb_lr_plugin._format.records import Mode

__all__ = ["Point", "Sweep", "Verdict", "compare", "peak_rate", "remarks"]


@dataclass(frozen=True)
class Sweep:
    """Runs that differ only in their peak rate and their seed, and which rate did best."""

    #: The settings that tell it from the other sweeps; empty if it is the only one.
    label: str
    metric: str
    mode: Mode
    #: By peak rate, the lowest first.
    points: list[Point]
    #: None where other settings vary too, or fewer than two rates have a finished run.
    verdict: Verdict | None
    #: The rate with the best mean; None without a verdict, or if every rate diverged.
    best_rate: float | None
    #: The other rates whose means are within seed noise of it.
    tied: list[float]
    next_rates: list[float]
    #: What else differs between the runs. If anything does, they are no true sweep.
    varying: list[str]
    #: All of that in sentences.
    message: str


def compare(
    runs: Collection[RunData], metric: str | None = None, mode: str | None = None
) -> list[Sweep]:
    """The sweep with the best mean first, and last the runs that are in no sweep.

    Raises NotFoundError for an unknown metric, and ValueError if its direction is unknown.
    """
    metric = choose_metric(runs, metric)
    direction = choose_mode(runs, metric or "", mode)
    if metric is None:
        return []
    if direction is None:
        raise ValueError(f"Pass mode to say whether a low or a high {metric!r} is better.")
    scores = {run.name: score(run, metric, direction) for run in runs}
    families = grouping.families([trial for run in runs if (trial := trial_of(run))])
    found = [_sweep(family, scores, metric, direction) for family in families]
    return sorted(
        (sweep for sweep in found if len(sweep.points) > 1),
        key=lambda sweep: (bool(sweep.varying), _best_cost(sweep)),
    )


def remarks(sweeps: Sequence[Sweep]) -> dict[str, str]:
    """By run: a sentence for the best single run of a sweep, if another setting is the best."""
    judged = [(*_best_run(sweep), sweep) for sweep in sweeps if sweep.best_rate is not None]
    found: dict[str, str] = {}
    leading: Sweep | None = None
    # A run is named as the best only where no better one is in view, so those sweeps are left out.
    for _, name, own, sweep in sorted(judged, key=lambda each: -each[0]):
        leading = min(sweep, leading or sweep, key=_best_cost)
        best = next(point for point in leading.points if point.rate == leading.best_rate)
        if own is not best:
            label = "" if leading is sweep else leading.label
            tied = leading is sweep and own.rate in sweep.tied
            found[name] = wording.remark(name, own, best, label, tied, sweep.metric)
    return found


def _sweep(
    family: grouping.Family, scores: Mapping[str, float | None], metric: str, mode: Mode
) -> Sweep:
    points = []
    shown = [
        trial
        for trial in family.trials
        if scores[trial.name] is not None or trial.diverged or trial.name in family.unfinished
    ]
    for trials in shapes.by_rate(shown):
        values = {name: scores[name] for name in sorted(trial.name for trial in trials)}
        diverged = sorted(trial.name for trial in trials if trial.diverged)
        unfinished = sorted(family.unfinished.intersection(values).difference(diverged))
        points.append(point(tidy(trials[len(trials) // 2].peak), values, diverged, unfinished))
    if family.varying:
        judged, message = Judgement(), wording.no_verdict(family.varying, points)
    else:
        judged = judge(points, mode)
        message = wording.message(judged, points, metric, mode)
    return Sweep(
        label=family.label,
        metric=metric,
        mode=mode,
        points=points,
        verdict=judged.verdict,
        best_rate=judged.best.rate if judged.best else None,
        tied=[each.rate for each in judged.tied or []],
        next_rates=list(judged.next_rates),
        varying=list(family.varying),
        message=message,
    )


def _best_cost(sweep: Sweep) -> float:
    best = next((point for point in sweep.points if point.rate == sweep.best_rate), None)
    return cost(best.mean if best else None, sweep.mode)


def _best_run(sweep: Sweep) -> tuple[float, str, Point]:
    """Among equals, one of the best rate."""
    scored = [
        (cost(value, sweep.mode), name, point)
        for point in sweep.points
        for name, value in point.values.items()
    ]
    return min(scored, key=lambda each: (each[0], each[2].rate != sweep.best_rate))
