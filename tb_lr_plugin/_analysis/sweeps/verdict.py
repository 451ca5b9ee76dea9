"""Judges one sweep from its runs' scores."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from tb_lr_plugin._analysis.directions import cost
from tb_lr_plugin._analysis.outcome import DEAD, Kind
from tb_lr_plugin._format.records import Mode

Verdict = Literal["bracketed", "try-higher", "try-lower"]

#: Two means are tied if they are within this many standard errors of their difference.
TIED_ERRORS = 2
#: A cliff costs this share of the best mean, and this many times what the next lower rate costs.
CLIFF_SHARE, CLIFF_FACTOR = 0.25, 5
#: A rate that is over this many times the best is not just above it. A grid of decades still is.
CLIFF_REACH = 10.5
#: A gap between two rates is worth another run if they are this many times apart.
WIDE_GAP = 2.4
#: Runs that never moved have the same result if it differs by less than this share.
ALIKE = 0.05
#: Where every run died, the next rates are this many times lower. The grid is no guide to that.
FAR_LOWER = 10, 100
#: Beyond the grid, the next rates keep its spacing, but are between these factors apart.
MIN_SPACING, MAX_SPACING = 2, 10
#: A grid such as 1, 3, 10 goes on with 30 and 100. Its spacing is between these factors, and its
#: edge is within this share of a step from a power of the square root of 10.
HALF_A_DECADE, ON_THE_GRID = (2.9, 3.4), 0.1
#: Repeats whose spread is under this share of their mean differ only by rounding.
SAME_SEED = 1e-12
#: A next rate is rounded to one digit if that changes it by less than the first share, and is left
#: out if it is within the second share of one that was tried.
ONE_DIGIT, TRIED = 0.08, 0.1


@dataclass(frozen=True)
class Point:
    """The results at one peak rate of a sweep: its runs' scores, and their mean and spread."""

    rate: float
    #: The names of all runs at this rate, of the dead ones (which blew up or fell to chance), and
    #: of the others that are unfinished.
    runs: list[str]
    diverged: list[str]
    unfinished: list[str]
    #: Each run's best value of the metric; None where it has no finite one.
    values: dict[str, float | None]
    #: The mean best value of the runs that finished and are not dead; None if there is none.
    mean: float | None
    #: Their standard deviation; None with fewer than two.
    spread: float | None
    #: How each run came out, such as "learned", "blew-up" or "fell-to-chance".
    outcomes: dict[str, Kind]


@dataclass(frozen=True)
class Judgement:
    """The conclusions from a sweep's points: its best rate, the ties, and what to try next."""

    verdict: Verdict | None = None
    best: Point | None = None
    #: The rates within seed noise of the best; None where no rate was repeated to show that noise.
    tied: list[Point] | None = None
    #: The rate just above the best, if it killed a run or did far worse.
    cliff: Point | None = None
    next_rates: tuple[float, ...] = ()
    #: No run that is not dead ever moved, so the rates may all be too low, or all too high.
    none_learned: bool = False


def point(rate: float, values: dict[str, float | None], outcomes: dict[str, Kind]) -> Point:
    """Sums up the runs at one rate: their mean score and spread, without diverged or unfinished."""
    diverged = [name for name, kind in outcomes.items() if kind in DEAD]
    unfinished = [name for name, kind in outcomes.items() if kind == "unfinished"]
    scores = _scores(values, {*diverged, *unfinished})
    mean = spread = None
    if scores:
        mean = sum(score / len(scores) for score in scores)
        if len(scores) > 1:
            spread = math.hypot(*(score - mean for score in scores)) / math.sqrt(len(scores) - 1)
    return Point(rate, list(values), diverged, unfinished, values, mean, spread, outcomes)


def runs_in_mean(point: Point) -> int:
    """Returns how many runs count in the point's mean."""
    return len(_scores(point.values, {*point.diverged, *point.unfinished}))


def judge(points: Sequence[Point], mode: Mode) -> Judgement:
    """Finds a sweep's best rate, the rates tied with it, and which rates to try next.

    `points` are sorted by rate. A rate at which any run diverged is the best only for lack of
    another.
    """
    known = [point for point in points if point.mean is not None or point.diverged]
    if len(known) < 2:
        return Judgement()
    scored = [point for point in known if point.mean is not None]
    if scored and _none_learned(scored):
        return Judgement(none_learned=True)
    if not scored:
        lower = [known[0].rate / factor for factor in FAR_LOWER]
        return Judgement("try-lower", next_rates=_untried(lower, points))
    best = min(scored, key=lambda point: (bool(point.diverged), cost(point.mean, mode)))
    place, tied = known.index(best), tied_with(best, [p for p in scored if not p.diverged], scored)
    below = known[place - 1] if place else None
    above = known[place + 1] if place + 1 < len(known) else None
    verdict: Verdict
    if above is None:
        verdict, wanted = "try-higher", _beyond(best, known[-2])
    elif below is None:
        verdict, wanted = "try-lower", _beyond(best, above)
    else:
        # A finer grid cannot tell apart what this one does not.
        gaps = [sorted([best.rate, p.rate]) for p in (below, above) if p not in (tied or [])]
        wide = [low * math.sqrt(high / low) for low, high in gaps if high >= WIDE_GAP * low]
        verdict, wanted = "bracketed", wide
    steep = above and above not in (tied or []) and _is_cliff(below, best, above, mode)
    return Judgement(verdict, best, tied, above if steep else None, _untried(wanted, points))


def _none_learned(scored: Sequence[Point]) -> bool:
    """Whether every run that did not diverge had a flat loss, with much the same result."""
    kinds = {kind for point in scored for kind in point.outcomes.values()}
    means = [point.mean or 0.0 for point in scored]
    alike = max(means) - min(means) <= ALIKE * max(map(abs, means))
    return alike and kinds.difference(DEAD) == {"never-moved"}


def _scores(values: Mapping[str, float | None], left_out: set[str]) -> list[float]:
    """Returns the runs' values that count in a mean: those that exist and are not `left_out`."""
    return [value for name, value in values.items() if value is not None and name not in left_out]


def tied_with(best: Point, rivals: Sequence[Point], near: Sequence[Point]) -> list[Point] | None:
    """Returns the rivals whose means are within seed noise of the best's; None if that is unknown.

    A point with one run is taken to be as noisy as the repeated ones of `near` are on average.
    """
    repeated = [
        (point.spread, runs_in_mean(point) - 1) for point in near if point.spread is not None
    ]
    freedom = sum(degrees for _, degrees in repeated)
    pooled = math.hypot(*(spread * math.sqrt(n / freedom) for spread, n in repeated))
    if pooled <= SAME_SEED * abs(best.mean or 0):
        return None

    def error(point: Point) -> float:
        return (pooled if point.spread is None else point.spread) / math.sqrt(runs_in_mean(point))

    return [
        point
        for point in rivals
        if point is not best
        if abs((point.mean or 0) - (best.mean or 0))
        <= TIED_ERRORS * math.hypot(error(point), error(best))
    ]


def _is_cliff(below: Point | None, best: Point, above: Point, mode: Mode) -> bool:
    """Whether the rate just above the best killed a run, or did far worse than that just below."""
    if above.rate > CLIFF_REACH * best.rate:
        return False
    if above.diverged:
        return True
    if below is None:
        return False
    least = cost(best.mean, mode)
    gentle, steep = (cost(point.mean, mode) - least for point in (below, above))
    return steep > max(CLIFF_SHARE * abs(least), CLIFF_FACTOR * gentle)


def _beyond(edge: Point, inner: Point) -> list[float]:
    """Returns two more rates beyond the `edge` of the grid, at about the grid's own spacing."""
    ratio = edge.rate / inner.rate
    factor = min(max(ratio, 1 / ratio, MIN_SPACING), MAX_SPACING)
    start, halves = edge.rate, 2 * math.log10(edge.rate)
    low, high = HALF_A_DECADE
    if low < factor < high and abs(halves - round(halves)) < ON_THE_GRID:
        start, factor = 10 ** (round(halves) / 2), math.sqrt(10)
    return [start * factor ** (power if ratio > 1 else -power) for power in (1, 2)]


def _untried(rates: Sequence[float], points: Sequence[Point]) -> tuple[float, ...]:
    """Returns the rates, rounded, and without those that the sweep already has."""
    short = [float(f"{rate:.0e}") for rate in rates]
    rounded = (
        one if abs(one / rate - 1) < ONE_DIGIT else float(f"{rate:.1e}")
        for one, rate in zip(short, rates, strict=True)
        if 0 < rate < math.inf
    )
    return tuple(r for r in sorted(rounded) if all(abs(r / p.rate - 1) > TRIED for p in points))
