"""The tab as one HTML file: its script, and the routes' answers to all that it can ask.

frontend/src/data/embedded.ts is the reading side.
"""

import base64
import dataclasses
import gzip
import html
import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import get_args

from msgspec.structs import asdict, replace

from tb_lr_plugin._analysis.best import (
    all_metrics,
    choose_metric,
    choose_mode,
    ranking,
    spelling,
)
from tb_lr_plugin._analysis.model import Axis, RunData
from tb_lr_plugin._analysis.smoothing import WEIGHTS
from tb_lr_plugin._format.rate_finder import RangeTest
from tb_lr_plugin._format.records import Mode
from tb_lr_plugin._server import answers, bundle, curves, encoding, schema
from tb_lr_plugin._server.overview import Overviews

#: A report holds the curves and rankings of at most this many metrics, to limit its size.
MAX_METRICS = 20
#: How many of a run's checkpoints get snippets, besides the best one by each metric.
MAX_SNIPPETS = 100
#: The widths in pixels for which a report's lines are thinned. A zoom cannot ask for more points,
#: so a few runs get more columns than a screen has, and many runs share the total.
MAX_WIDTH, MIN_WIDTH, TOTAL_WIDTH = 4000, 200, 40_000
#: The most pixels for the rate of a group in a band, since a run may have hundreds of those.
PICKABLE_WIDTH = 400

#: A request, as the frontend spells it, and its response.
Entry = tuple[list[str | float | None], schema.Answer]

_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; script-src 'unsafe-inline' data:; style-src 'unsafe-inline'">
<title>LR Curve report</title>
<body>
<noscript>This report needs JavaScript.</noscript>
<pre hidden>{notices}</pre>
<script type="text/plain" id="lr-curve-report">{data}</script>
<script type="module">import {{ render }} from "data:text/javascript;base64,{script}"; render();
</script>
</body>
</html>
"""


def page(
    runs: Collection[RunData],
    metric: str | None = None,
    mode: str | None = None,
    *,
    problems: Sequence[str] = (),
    log_dir: str | None = None,
    range_tests: Mapping[str, RangeTest] | None = None,
) -> str:
    """Returns a self-contained HTML report: the tab with these runs' data, opening on `metric`.

    The logs' text is all in base64, never HTML.
    """
    script = bundle.read("index.js")
    metric = choose_metric(runs, metric)
    direction = choose_mode(runs, metric or "", mode)
    data = _pack(_answers(runs, metric, direction, problems, log_dir, range_tests or {}))
    return _PAGE.format(
        notices=html.escape(bundle.read("THIRD_PARTY_NOTICES.txt").decode()),
        data=base64.b64encode(gzip.compress(data, compresslevel=6, mtime=0)).decode(),
        script=base64.b64encode(script).decode(),
    )


def _answers(
    runs: Collection[RunData],
    metric: str | None,
    mode: Mode | None,
    problems: Sequence[str],
    log_dir: str | None,
    range_tests: Mapping[str, RangeTest],
) -> Iterator[Entry]:
    """Yields each request that the offline report can make, with its precomputed response."""
    metrics = list(dict.fromkeys(filter(None, [metric, *all_metrics(runs)])))[:MAX_METRICS]
    overviews = Overviews(log_dir)
    width = max(MIN_WIDTH, min(MAX_WIDTH, TOTAL_WIDTH // max(len(runs), 1)))

    def overview(name: str | None, direction: Mode | None) -> schema.Overview:
        answer = overviews.of(runs, name, direction, range_tests)
        return replace(answer, metrics=metrics, problems=list(problems))

    yield ["runs", None, None], overview(metric, mode)
    views = {(metric, mode): None}
    #: By run: the checkpoints that an answer line can offer.
    offered: dict[str, set[str]] = {run.name: set() for run in runs}
    for name in metrics:
        usual = mode if name == metric else choose_mode(runs, name, None)
        for direction in dict.fromkeys([usual, *get_args(Mode)]):
            views[name, direction] = None
            answer = overview(name, direction)
            yield ["runs", name, direction], answer
            if direction == usual:
                yield ["runs", name, None], answer
            for summary in answer.runs:
                for best in (summary.best, summary.best_restorable):
                    if best and best.checkpoint:
                        offered[summary.name].add(best.checkpoint.id)
                offered[summary.name].update(o.checkpoint.id for o in summary.account.offers)

    for run in runs:
        for axis in get_args(Axis):
            view = curves.View(metric, mode, axis, width=width)
            yield ["curves", run.name, axis], _curves(run, view)
            for choice in views:
                other = curves.View(*choice, axis, width=width)
                yield ["curves", run.name, axis, *choice], curves.of_metric(run, other)
            yield from _smoothed(run, metrics, view)
        wanted = [*_likeliest(run, metric, mode), *sorted(offered[run.name])]
        yield from _checkpoints(run, dict.fromkeys(wanted), dict.fromkeys([metric, *metrics]))


def _curves(run: RunData, view: curves.View) -> schema.StoredCurves:
    """Builds a run's chart data for the report, with the rates of groups drawn only as a band.

    The reader can then pick out such a parameter group without a server.
    """
    answer, pickable = curves.of_run(run, view), []
    if answer.band:
        width = min(view.width, PICKABLE_WIDTH)
        every = dataclasses.replace(view, groups=list(run.groups), width=width)
        drawn = [curve.groups for curve in answer.rates]
        pickable = [each for each in curves.of_run(run, every).rates if each.groups not in drawn]
    return schema.StoredCurves(**asdict(answer), pickable=pickable)


def _smoothed(run: RunData, metrics: Sequence[str], view: curves.View) -> Iterator[Entry]:
    """Yields the report's entries for a run's training curves at each smoothing weight."""
    # There is a line for each of the slider's positions, so each gets fewer columns.
    width = max(view.width // len(WEIGHTS), MIN_WIDTH)
    for twin in dict.fromkeys(filter(None, (answers.twin(run, name) for name in metrics))):
        for weight in WEIGHTS:
            lines = curves.smoothed(
                run, twin, dataclasses.replace(view, width=width, smoothing=weight)
            )
            yield ["smoothed", run.name, view.axis, twin, weight], schema.NamedLines(twin, lines)


def _likeliest(run: RunData, metric: str | None, mode: Mode | None) -> list[str]:
    """Returns the ids of the checkpoints that get restore code in the report, up to a limit.

    The latest comes first, then the best by the metric, then the rest.
    """
    places = answers.saves(run)
    ids, name = list(places), spelling(run, metric or "") or ""
    scores = [saved.metrics.get(name, math.nan) for _, saved in places.values()]
    # The latest, to resume from; then the best; then those without a score.
    wanted = [*ids[-1:], *(ids[index] for index in ranking(scores, mode or "min")), *ids[::-1]]
    return list(dict.fromkeys(wanted))[:MAX_SNIPPETS]


def _checkpoints(
    run: RunData, ids: Iterable[str], metrics: Collection[str | None]
) -> Iterator[Entry]:
    """Yields the report's entry for each checkpoint's details and restore code, for each metric.

    The code differs by metric, since it names the score to expect.
    """
    places = answers.saves(run)
    for key in ids:
        for metric in metrics:
            detail = answers.checkpoint_detail(run, *places[key], metric)
            yield ["checkpoint", run.name, key, metric], detail


def _pack(found: Iterator[Entry]) -> bytes:
    """Encodes the report's requests and responses as JSON, storing each distinct value once."""
    values: dict[bytes, int] = {}

    def index(value: object) -> int:
        return values.setdefault(encoding.to_json(value), len(values))

    packed = [
        (question, {name: index(value) for name, value in asdict(answer).items()})
        for question, answer in found
    ]
    return b'{"values":[%b],"answers":%b}' % (b",".join(values), encoding.to_json(packed))
