"""A sweep's verdict in sentences."""

from collections.abc import Iterator, Sequence

from tb_lr_plugin._analysis.directions import cost
from tb_lr_plugin._analysis.marks import format_rate
from tb_lr_plugin._analysis.sweeps.verdict import Judgement, Point, runs_in_mean
from tb_lr_plugin._format.records import Mode
from tb_lr_plugin._words import listed

#: A list in a sentence has at most this many entries, of which the last may be "N more".
_MAX_LISTED = 4

FROM_SETTINGS = "These runs logged no rate, so the rates are those of their settings."


def no_verdict(varying: Sequence[str], points: Sequence[Point]) -> str:
    """Returns sentences on why runs that differ in these other ways get no verdict."""
    runs = sum(len(point.runs) for point in points)
    told = f"These {runs:,} runs differ in {_listed(varying)} as well as in the rate"
    return " ".join([f"{told}, so there is no verdict on it.", *_unfinished(points)])


def message(
    judged: Judgement, points: Sequence[Point], subject: str, metric: str, mode: Mode
) -> str:
    """Returns a sweep's verdict in sentences. `subject` names the rate, such as "rate of head"."""
    return " ".join([*_verdict(judged, points, subject, metric, mode), *_unfinished(points)])


def conclusion(
    ranked: Sequence[tuple[str, Point]], tied: Sequence[Point] | None, metric: str
) -> str:
    """Returns sentences on which sweep won, from each one's label and best point, winner first."""

    def result(label: str, best: Point) -> str:
        return f"{_quoted(label)} ({_mean_of(best, metric)}, at {format_rate(best.rate)})"

    winner, *others = ranked
    if level := [each for each in others if any(each[1] is point for point in tied or [])]:
        named = _listed([result(*each) for each in (winner, *level)])
        return f"At their own best rates, {named} are tied within seed noise."
    told = f"At their own best rates, {result(*winner)} is best, ahead of {result(*others[0])}"
    told += f" and {len(others) - 1:,} more" if len(others) > 1 else ""
    return f"{told}. The seed noise is unknown." if tied is None else f"{told}."


def still_open(labels: Sequence[str]) -> str:
    """Returns a caveat on the sweeps that lost, but whose best rate is at an edge of their grid."""
    return f"A rate beyond those tried may yet do better for {_listed(list(map(_quoted, labels)))}."


def remark(run: str, own: Point, best: Point, label: str, tied: bool, metric: str) -> str:
    """Returns two sentences that contrast the best single run with the best rate on average.

    `own` has the results at the run's rate. `label` names the sweep that has `best`, if that is
    another one.
    """
    if run in own.diverged or run in own.unfinished:
        state = "diverged later" if run in own.diverged else "is unfinished"
    else:
        state = f"has a peak rate of {format_rate(own.rate)}"
        state += ", at which another run diverged" if own.diverged else ""
    setting = format_rate(best.rate) + (f" with {label}" if label else "")
    though = ", though the two are tied within seed noise" if tied else ""
    told = f"The best setting is {setting} ({_mean_of(best, metric)}){though}"
    return f"This best single run {state}. {told}."


def _quoted(label: str) -> str:
    """Returns a label for use in a sentence, in quotes if its own commas would mislead."""
    return f'"{label}"' if "," in label else label


def _mean_of(point: Point, metric: str) -> str:
    """Returns words for a point's result, such as "mean loss 0.3 ± 0.01 over 4 runs"."""
    if point.spread is None:
        return f"{metric} {point.mean:.5g}"
    return f"mean {metric} {point.mean:.5g} ± {point.spread:.2g} over {runs_in_mean(point)} runs"


def _verdict(
    judged: Judgement, points: Sequence[Point], subject: str, metric: str, mode: Mode
) -> Iterator[str]:
    """Yields the sentences on the best rate, its noise, the dead runs and what to try next."""
    best = judged.best
    if judged.none_learned:
        died = [point for point in points if point.diverged]
        yield f"No run learned anything, so there is no best {subject}."
        yield from [f"Runs diverged at {_rates(died)}."] if died else []
        return
    if judged.verdict is None:
        yield "Fewer than two rates have a finished run, so there is no verdict yet."
        return
    if best is None:
        yield f"Every run that came to its end diverged, so there is no best {subject}."
    else:
        where = {
            "bracketed": "and it is bracketed: a lower and a higher rate were tried",
            "try-higher": "but it is the highest with a result, so a higher one may do better",
            "try-lower": "but it is the lowest with a result, so a lower one may do better",
        }[judged.verdict]
        yield f"The best {subject} is {format_rate(best.rate)} ({_mean_of(best, metric)}), {where}."
        yield from _noise(judged, points)
        yield from _failures(judged.cliff, best, points, metric, mode)
    if judged.next_rates:
        yield f"Try {_listed([format_rate(rate) for rate in judged.next_rates])} next."


def _noise(judged: Judgement, points: Sequence[Point]) -> Iterator[str]:
    """Yields the sentence on the seed noise, and on the rates that are tied with the best."""
    if judged.tied is None and any(point.spread is not None for point in points):
        yield "The repeats gave the same result, as one seed does, so the noise is unknown."
    elif judged.tied is None:
        yield "With one seed for each rate, the noise is unknown."
    elif judged.tied:
        yield f"It is tied with {_rates(judged.tied)} within seed noise."
    else:
        yield "No other rate is tied with it within seed noise."


def _failures(
    cliff: Point | None, best: Point, points: Sequence[Point], metric: str, mode: Mode
) -> Iterator[str]:
    """Yields sentences on a sharp worsening just above the best rate, and on the diverged runs."""
    if cliff:
        what = f"{_share(cliff)} diverged" if cliff.diverged else f"{metric} is {cliff.mean:.5g}"
        yield f"There is a cliff just above it: at {format_rate(cliff.rate)}, {what}."
    if others := [point for point in points if point.diverged and point is not cliff]:
        some = "A run" if sum(len(point.diverged) for point in others) == 1 else "Runs"
        yield f"{some} {'also ' if cliff and cliff.diverged else ''}diverged at {_rates(others)}."
    if fell := sum(kind == "fell-to-chance" for p in points for kind in p.outcomes.values()):
        dead = sum(len(point.diverged) for point in points)
        which = f"{fell} of them" if fell < dead else "It" if dead == 1 else "They"
        yield f"{which} ended at a poor loss."
    if risky := [p for p in points if p.diverged and cost(p.mean, mode) < cost(best.mean, mode)]:
        yield f"The runs that did not diverge did better at {_rates(risky)}."


def _share(point: Point) -> str:
    """Returns words for how many of a point's runs died, such as "2 of 4 runs"."""
    runs = len(point.runs)
    return "the run" if runs == 1 else f"{len(point.diverged)} of {runs} runs"


def _unfinished(points: Sequence[Point]) -> Iterator[str]:
    """Yields a sentence that names the unfinished runs, if there are any."""
    if names := [name for point in points for name in point.unfinished]:
        yield f"{_listed(names)} {'is' if len(names) == 1 else 'are'} unfinished, and not ranked."


def _rates(points: Sequence[Point]) -> str:
    """Returns the points' rates as a list in words."""
    return _listed([format_rate(point.rate) for point in points])


def _listed(items: Sequence[str]) -> str:
    """Returns the items as a list in words, which names only the first few of many."""
    return listed(items, _MAX_LISTED if len(items) <= _MAX_LISTED else _MAX_LISTED - 1)
