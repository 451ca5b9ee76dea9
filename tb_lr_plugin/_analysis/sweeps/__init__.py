"""Compares runs by their peak rate, for the API, the CLI and the tab alike.

`trials` reduces each run to what is compared. `grouping` sorts those into sweeps by their
`settings`, `shapes` and `lengths`, `verdict` judges a sweep, and `labels` and `wording` word it.

`compare` raises on a fault, since its caller asked for nothing else. `compare_with_remarks` and
`outcomes_in_sweeps` add to another answer, which must survive such a fault, so they do not raise.

A threshold whose comment gives no origin was chosen by eye, on the sweeps in the tests.
"""

import logging
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from tb_lr_plugin._analysis import markup
from tb_lr_plugin._analysis.advice import Interface
from tb_lr_plugin._analysis.best import choose_metric, choose_mode
from tb_lr_plugin._analysis.directions import cost, request_for_mode
from tb_lr_plugin._analysis.marks import format_rate
from tb_lr_plugin._analysis.model import RunData
from tb_lr_plugin._analysis.outcome import DEAD, Kind, siblings
from tb_lr_plugin._analysis.sweeps import grouping, labels, shapes, wording
from tb_lr_plugin._analysis.sweeps.trials import peak_rate, score, tidy
from tb_lr_plugin._analysis.sweeps.verdict import (
    Judgement,
    Point,
    Verdict,
    judge,
    point,
    tied_with,
)
from tb_lr_plugin._format.records import Mode

__all__ = [
    "Point",
    "Sweep",
    "Verdict",
    "compare",
    "compare_with_remarks",
    "outcomes_in_sweeps",
    "peak_rate",
    "remarks",
]

_logger = logging.getLogger("tb_lr_plugin")


@dataclass(frozen=True)
class Sweep:
    """Runs that differ only in their peak rate and their seed, and which rate did best."""

    #: What tells this sweep from the others; empty if it is the only one.
    label: str
    metric: str
    mode: Mode
    #: The results at each peak rate, the lowest rate first.
    points: list[Point]
    #: Whether the best rate is inside the grid or at an edge. It is None where other settings vary
    #: too, or fewer than two rates have a finished run.
    verdict: Verdict | None
    #: The rate with the best mean; None without a verdict, or if every run died.
    best_rate: float | None
    #: The other rates whose means are within seed noise of it.
    tied: list[float]
    next_rates: list[float]
    #: What else differs between the runs. If anything does, they are no true sweep.
    varying: list[str]
    #: The verdict, the ties and the next rates in sentences.
    message: str
    #: Which rate the points are of: "rate", or one such as "rate of head" or "rate from step 41".
    swept: str = "rate"
    #: On the first of several sweeps with a best rate: which of them won, or that they are tied.
    conclusion: str | None = None

    def _repr_html_(self) -> str:
        """Returns the verdict and a table of each rate's results, as HTML for a notebook."""
        titles = [f"peak {self.swept}", f"mean {self.metric}", "spread", "runs", "diverged"]
        rows = [
            [
                format_rate(point.rate),
                "" if point.mean is None else f"{point.mean:.6g}",
                "" if point.spread is None else f"{point.spread:.2g}",
                str(len(point.runs)),
                str(len(point.diverged)),
            ]
            for point in self.points
        ]
        heading = markup.heading(self.label) if self.label else ""
        sentences = map(markup.paragraph, filter(None, [self.message, self.conclusion]))
        return "".join([heading, *sentences, markup.table(titles, rows)])


def compare(
    runs: Collection[RunData],
    metric: str | None = None,
    mode: str | None = None,
    interface: Interface = Interface.PYTHON,
) -> list[Sweep]:
    """Groups runs into learning-rate sweeps, and finds each one's best rate by `metric`.

    The sweep with the best mean comes first, and last a group of the runs that are in none.

    Raises NotFoundError for an unknown metric, and ValueError if its direction is unknown.
    """
    metric = choose_metric(runs, metric)
    direction = choose_mode(runs, metric or "", mode)
    if metric is None:
        return []
    if direction is None:
        raise ValueError(request_for_mode(runs, metric, interface))
    families, by_name = grouping.families(runs), {run.name: run for run in runs}
    named = labels.labels([family for family in families if not family.varying])
    # The group of the runs that are in no sweep comes last, if there is one.
    named.append("other runs" if named else "")
    found = [
        _sweep(family, label, by_name, metric, direction)
        for family, label in zip(families, named, strict=False)
    ]
    shown = (sweep for sweep in found if len(sweep.points) > 1)
    return _concluded(sorted(shown, key=lambda sweep: (bool(sweep.varying), _best_cost(sweep))))


def _log_fault(error: Exception) -> None:
    """Logs a warning that comparing the runs failed with this error."""
    _logger.warning("LR Curve could not compare the runs, so each is judged alone", exc_info=error)


@contextmanager
def _surviving(on_fault: Callable[[Exception], None]) -> Iterator[None]:
    """Hands an exception in comparing runs to `on_fault`, and goes on after the block."""
    try:
        yield
    except Exception as error:  # It must not cost the runs their own best and findings.
        on_fault(error)


def compare_with_remarks(
    runs: Collection[RunData], metric: str | None, mode: Mode | None
) -> tuple[list[Sweep], dict[str, str]]:
    """Returns the runs' sweeps, and caveats on their best runs by run name.

    There are none without a metric and its direction, or after a fault, which is logged.
    """
    with _surviving(_log_fault):
        found = compare(runs, metric, mode) if metric and mode else []
        return found, remarks(found)
    return [], {}


def outcomes_in_sweeps(
    runs: Collection[RunData], on_fault: Callable[[Exception], None] = _log_fault
) -> dict[str, Kind]:
    """Returns how each run came out, such as "blew-up", when judged beside its sweep's others.

    The result is by run name. An exception goes to `on_fault`, and the result is then empty.
    """
    by_name = {run.name: run for run in runs}
    with _surviving(on_fault):
        judged = (_outcomes(family, by_name) for family in grouping.families(runs))
        return {name: kind for outcomes in judged for name, kind in outcomes.items()}
    return {}


def remarks(sweeps: Sequence[Sweep]) -> dict[str, str]:
    """Returns a caveat, by run name, on each top run whose setting is not the best on average."""
    judged = [(*_best_run(sweep), sweep) for sweep in sweeps if sweep.best_rate is not None]
    found: dict[str, str] = {}
    leading: Sweep | None = None
    # A run is named as the best only where no better one is in view, so those sweeps are left out.
    for _, name, own, sweep in sorted(judged, key=lambda each: -each[0]):
        leading = min(sweep, leading or sweep, key=_best_cost)
        if (best := _best_point(leading)) and own is not best:
            label = "" if leading is sweep else leading.label
            tied = leading is sweep and own.rate in sweep.tied
            found[name] = wording.remark(name, own, best, label, tied, sweep.metric)
    return found


def _sweep(
    family: grouping.Family, label: str, runs: Mapping[str, RunData], metric: str, mode: Mode
) -> Sweep:
    """Builds the `Sweep` of one group of runs: each rate's scores, the best rate and the verdict.

    `runs` has every run by its name.
    """
    outcomes = _outcomes(family, runs)
    scores = {name: score(runs[name], metric, mode) for name in outcomes}
    shown = [
        trial
        for trial in family.trials
        if scores[trial.name] is not None or outcomes[trial.name] in (*DEAD, "unfinished")
    ]
    points = []
    for trials in shapes.by_rate(shown):
        names, rate = sorted(trial.name for trial in trials), tidy(trials[len(trials) // 2].peak)
        points.append(point(rate, {n: scores[n] for n in names}, {n: outcomes[n] for n in names}))
    subject = family.trials[0].subject
    if family.varying:
        judged, message = Judgement(), wording.no_verdict(family.varying, points)
    else:
        judged = judge(points, mode)
        message = wording.message(judged, points, subject, metric, mode)
    if all(trial.from_settings for trial in family.trials):
        message += f" {wording.FROM_SETTINGS}"
    return Sweep(
        label=label,
        metric=metric,
        mode=mode,
        points=points,
        verdict=judged.verdict,
        best_rate=judged.best.rate if judged.best else None,
        tied=[each.rate for each in judged.tied or []],
        next_rates=list(judged.next_rates),
        varying=list(family.varying),
        message=message,
        swept=subject,
    )


def _outcomes(family: grouping.Family, runs: Mapping[str, RunData]) -> dict[str, Kind]:
    """Returns how each run came out; comparing them may show more to be diverged or unfinished."""
    outcomes: dict[str, Kind] = {}
    for trial in family.trials:
        kind = trial.outcome.kind
        if kind not in DEAD and trial.name in family.unfinished:
            kind = "unfinished"
        elif kind == "unfinished":  # It was cut off only after it had come as far as the others.
            kind = "unclear"
        outcomes[trial.name] = kind
    if not family.varying:
        ended = [trial for trial in family.trials if outcomes[trial.name] != "unfinished"]
        outcomes.update(siblings.killed([(runs[trial.name], trial.peak) for trial in ended]))
    return outcomes


def _concluded(sweeps: list[Sweep]) -> list[Sweep]:
    """Returns the sweeps, with a sentence on which of them won added to the first.

    They must come best first. They are unchanged unless at least two have a best rate.
    """
    ranked = [(sweep, best) for sweep in sweeps if (best := _best_point(sweep))]
    if len(ranked) < 2:
        return sweeps
    # Far from its best rate a run is much noisier, so only the best points measure the noise.
    bests = [best for _, best in ranked]
    labelled = [(sweep.label, best) for sweep, best in ranked]
    told = wording.conclusion(labelled, tied_with(bests[0], bests, bests), sweeps[0].metric)
    if at_edge := [sweep.label for sweep, _ in ranked[1:] if sweep.verdict != "bracketed"]:
        told += f" {wording.still_open(at_edge)}"
    return [replace(sweeps[0], conclusion=told), *sweeps[1:]]


def _best_point(sweep: Sweep) -> Point | None:
    """Returns the results at the sweep's best learning rate; None if it has no best rate."""
    return next((point for point in sweep.points if point.rate == sweep.best_rate), None)


def _best_cost(sweep: Sweep) -> float:
    """Returns the mean score at a sweep's best rate, signed so that lower is better; else inf."""
    best = _best_point(sweep)
    return cost(best.mean if best else None, sweep.mode)


def _best_run(sweep: Sweep) -> tuple[float, str, Point]:
    """Returns a sweep's best single run: its score, its name and the results at its rate.

    The score is signed so that lower is better. Of equally good runs, one at the best rate wins.
    """
    scored = [
        (cost(value, sweep.mode), name, point)
        for point in sweep.points
        for name, value in point.values.items()
    ]
    return min(scored, key=lambda each: (each[0], each[2].rate != sweep.best_rate))
