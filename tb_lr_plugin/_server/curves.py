"""Builds a run's lines for one view of the charts, thinned to the view's pixels."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from msgspec.structs import asdict

from tb_lr_plugin._analysis.best import best_of_run, spelling
from tb_lr_plugin._analysis.findings import RULES
from tb_lr_plugin._analysis.marks import marks
from tb_lr_plugin._analysis.model import Axis, RunData, Segment
from tb_lr_plugin._analysis.series import Curve, Floats, Steps
from tb_lr_plugin._analysis.smoothing import memory, smooth
from tb_lr_plugin._analysis.thinning import including, thin
from tb_lr_plugin._format.records import Group, Mode
from tb_lr_plugin._server import answers, schema

#: With more distinct rates than this, a run's groups are drawn as a band. Chosen by eye.
MAX_CURVES = 6

#: A line's arrays, which have one length, by the name of their field.
Columns = dict[str, Any]
#: A function that returns a segment's applied rates, or its planned ones, by parameter group.
RatesOf = Callable[[Segment], Mapping[str, Curve]]


@dataclass(frozen=True)
class View:
    """What the charts show: a metric, an axis, a window on it and a width in pixels."""

    metric: str | None
    mode: Mode | None
    axis: Axis = "step"
    low: float = -np.inf
    high: float = np.inf
    width: int = 1000
    #: Groups that are drawn one by one even among many.
    groups: Sequence[str] = ()
    #: Whether to list the checkpoints. The tab has them before a zoom, and thousands would slow it.
    checkpoints: bool = True
    #: The weight of the training curve's moving average; 0 for none.
    smoothing: float = 0.0
    #: A metric for one more chart.
    extra: str | None = None

    def shows(self, segment: Segment) -> bool:
        """Returns whether a segment of a run can be drawn on this view's x-axis, such as epochs."""
        return self.axis == "step" or self.axis in segment.scales

    def x(self, segment: Segment, steps: Steps, epochs: Floats | None = None) -> Floats:
        """Converts a segment's steps to positions on the x-axis. `epochs` are theirs, if known."""
        scale = segment.scales.get(self.axis)
        if scale is None:
            return steps.astype(np.float64)
        # A loop that never reported a step still has its epochs.
        if self.axis == "epoch" and epochs is not None and scale.steps[0] == scale.steps[-1]:
            return np.maximum.accumulate(np.nan_to_num(epochs))
        return scale.to_x(steps)

    def place(self, segment: Segment, step: int, epoch: int | None = None) -> float:
        """Converts one step of a segment to its position on the x-axis: a step, epoch or time."""
        if self.axis not in segment.scales:
            return float(step)
        epochs = None if epoch is None else np.array([epoch], np.float64)
        return float(self.x(segment, np.array([step]), epochs)[0])

    def steps(self, segment: Segment) -> tuple[float, float]:
        """Converts the ends of the visible range of the x-axis to steps of this segment."""
        if (scale := segment.scales.get(self.axis)) is None:
            return self.low, self.high
        window = np.array([self.low, self.high])
        low, high = np.where(np.isfinite(window), scale.to_steps(window), window)
        return float(low), float(high)

    def around(self, segment: Segment, steps: Steps) -> slice:
        """Returns the slice of `steps` in the visible range, plus one each side; all if few."""
        scale = segment.scales.get(self.axis)
        if len(steps) <= 2 * self.width or (scale and scale.steps[0] == scale.steps[-1]):
            return slice(0, len(steps))
        # Many steps can share an x, so the search is on x itself.
        x = partial(self.place, segment)
        start = bisect_left(steps, self.low, key=x) if self.low > -np.inf else 0
        stop = bisect_right(steps, self.high, key=x) if self.high < np.inf else len(steps)
        return slice(max(start - 1, 0), stop + 1)


def of_run(run: RunData, view: View) -> schema.RunCurves:
    """Builds all that the charts draw of one run: rates, metrics, checkpoints and findings."""
    shown = [segment for segment in run.segments if view.shows(segment)]
    rates = _distinct(run, shown, lambda segment: segment.rates)
    wanted = {run.overall, *(phase.group.name for phase in run.phases), *view.groups}
    drawn = [
        groups
        for index, groups in enumerate(rates)
        if len(rates) <= MAX_CURVES or index == 0 or not wanted.isdisjoint(groups)
    ]
    # An earlier attempt's plan was replaced by the latest one's.
    latest = [segment for segment in shown[-1:] if segment.plan]
    plans = _distinct(run, latest, lambda segment: segment.plan)
    plans = [groups for groups in plans if len(plans) <= MAX_CURVES or run.overall in groups]
    setup = run.segments[-1].setup if run.segments else None
    units = run.separate_axes
    return schema.RunCurves(
        **asdict(of_metric(run, view)),
        name=run.name,
        smoothed=smoothed(run, answers.twin(run, view.metric), view),
        extra=_named(run, view.extra, view) if view.extra else None,
        on_axis=bool(shown),
        rates=[_curve(run, groups, shown, lambda s: s.rates, view) for groups in drawn],
        band=_band([groups for groups in rates if groups not in drawn], shown, view),
        plan=[_curve(run, groups, latest, lambda s: s.plan, view) for groups in plans],
        as_logged=run.as_logged,
        separate_axes=schema.SeparateAxes(metric=units[0], rate=units[1]) if units else None,
        findings=_findings(run, shown, view),
        marks=[
            schema.ShownMark(
                kind=m.kind, x=view.place(m.segment, m.step), step=m.step, label=m.label
            )
            for m in marks(run)
            if view.shows(m.segment)
        ],
        checkpoints=[
            schema.PlacedCheckpoint(
                **asdict(answers.checkpoint(run, saved)),
                x=view.place(segment, saved.step, saved.epoch),
            )
            for segment, saved in (run.checkpoints() if view.checkpoints else ())
        ],
        unmatched=[answers.checkpoint(run, saved) for saved in run.unmatched if view.checkpoints],
        groups=[_group(group) for group in run.groups.values()],
        replicas=setup.replicas if setup else None,
        device=setup.device if setup else None,
    )


def of_metric(run: RunData, view: View) -> schema.MetricCurves:
    """Builds the run's lines of the view's metric and its training curve, and its best point."""
    metric, twin = spelling(run, view.metric or ""), answers.twin(run, view.metric)
    best = best_of_run(run, metric, view.mode) if metric and view.mode else None
    return schema.MetricCurves(
        metric=_metric_lines(run, metric, view),
        twin=schema.NamedLines(twin, _metric_lines(run, None if twin == metric else twin, view))
        if twin
        else None,
        best=schema.ChartPoint(x=view.place(best.segment, best.step, best.epoch), y=best.value)
        if best and view.shows(best.segment)
        else None,
    )


def smoothed(run: RunData, metric: str | None, view: View) -> list[schema.MetricLine]:
    """Returns a metric's chart lines as moving averages; none if the view's smoothing is 0."""
    return _metric_lines(run, metric, view, view.smoothing) if view.smoothing else []


def _named(run: RunData, metric: str, view: View) -> schema.NamedLines:
    """The run's lines of a metric, under the name by which it was asked for."""
    return schema.NamedLines(metric, _metric_lines(run, spelling(run, metric), view))


def _group(group: Group) -> schema.ShownGroup:
    """Converts an optimizer's parameter group to its form in an HTTP response."""
    return schema.ShownGroup(
        name=group.name,
        optimizer=group.optimizer,
        schedule=group.schedule,
        settings=group.settings,
        weights=group.weights,
        note=group.note,
        idle=group.idle,
    )


def _findings(run: RunData, shown: Sequence[Segment], view: View) -> list[schema.PlacedFinding]:
    """Returns the problems and remarks diagnosed in a run, each with its place on the x-axis."""
    placed = []
    for finding in answers.findings(run, files=view.checkpoints) if shown else ():
        homes = [part for part in shown if part.start <= finding.step <= part.end] or shown[-1:]
        home = min(homes, key=lambda part: part.abandoned)
        x, about_metric = view.place(home, finding.step), _is_about_metric(finding.code)
        placed.append(schema.PlacedFinding(**asdict(finding), x=x, about_metric=about_metric))
    return placed


def _is_about_metric(code: str) -> bool:
    """Whether a finding with this code points at the metric's chart, and not the rate's."""
    topic = RULES[code].topic if code in RULES else None
    return topic in ("loss", "checkpoints") or code in ("still-improving", "weights-not-restored")


def _metric_lines(
    run: RunData, metric: str | None, view: View, weight: float = 0.0
) -> list[schema.MetricLine]:
    """Returns a metric's chart lines, downsampled: the main line, then abandoned branches.

    A `weight` other than 0 smooths them.
    """
    lines: list[tuple[Segment, Columns]] = []
    thinned = False
    for segment in filter(view.shows, run.segments):
        if metric and (readings := segment.metrics.get(metric)):
            part = view.around(segment, readings.steps)
            steps, epochs = readings.steps[part], readings.epochs[part]
            y = _smooth(run, segment, metric, part, weight) if weight else readings.values[part]
            x = view.x(segment, steps, epochs)
            picked = thin(x, y, view.low, view.high, view.width)
            thinned |= len(picked) < len(x)
            columns = {"x": x, "y": y, "step": steps, "epoch": epochs}
            lines.append((segment, {name: column[picked] for name, column in columns.items()}))
    joined = []
    for line, abandoned in _joined(lines):
        line["epoch"] = [None if math.isnan(e) else int(e) for e in line["epoch"].tolist()]
        joined.append(schema.MetricLine(**line, abandoned=abandoned, thinned=thinned))
    return joined


def _smooth(run: RunData, segment: Segment, metric: str, part: slice, weight: float) -> Floats:
    """Smooths a part of a segment's metric, starting from earlier values, across a resume too."""
    reach, values = memory(weight), segment.metrics[metric].values
    earlier = [
        s.metrics[metric]
        for s in run.active
        if s.end <= segment.start and s is not segment and metric in s.metrics
    ]
    history = [*(readings.values[-reach:] for readings in earlier), values[: part.start][-reach:]]
    lead = np.concatenate(history)[-reach:]
    return smooth(np.concatenate([lead, values[part]]), weight)[len(lead) :]


def _joined(parts: Iterable[tuple[Segment, Columns]]) -> list[tuple[Columns, bool]]:
    """Joins the segments' points into one main line, followed by a line per abandoned branch.

    A branch begins at the point where it forks. Each line comes with whether it was abandoned.
    """
    trunk: Columns = {}
    branches = []
    for segment, columns in parts:
        if segment.abandoned:
            forks = bool(trunk) and trunk["step"][-1] == segment.start
            branches.append((_after(trunk, -1, columns) if forks else columns, True))
        else:
            trunk = _after(trunk, 0, columns) if trunk else columns
    return [(trunk, False), *branches] if trunk else branches


def _after(first: Columns, start: int, second: Columns) -> Columns:
    """The points of `first` from the index `start` on, and then those of `second`."""
    return {name: np.concatenate([first[name][start:], second[name]]) for name in second}


def _distinct(run: RunData, segments: Sequence[Segment], curves: RatesOf) -> list[list[str]]:
    """Returns the names of the parameter groups, gathered into lists with identical curves.

    The list with the run's main rate is first. Groups without points are left out.
    """
    alike: dict[object, list[str]] = {}
    for name in run.groups:
        signature = tuple(curves(part).get(name, Curve()).signature for part in segments)
        if any(signature):
            alike.setdefault(signature, []).append(name)
    return sorted(alike.values(), key=lambda groups: run.overall not in groups)


def _curve(
    run: RunData, groups: list[str], segments: Sequence[Segment], curves: RatesOf, view: View
) -> schema.RateCurve:
    """Builds the downsampled chart lines of the applied or planned rate that these groups share."""
    lines, thinned = [], False
    for segment in segments:
        if curve := curves(segment).get(groups[0]):
            x, y, steps = _thinned(segment, curve, view)
            thinned |= len(steps) < min(len(curve), int(steps[-1] - steps[0]) + 1)
            lines.append((segment, {"x": x, "y": y, "step": steps}))
    joined = [
        schema.Line(**line, abandoned=abandoned, thinned=thinned)
        for line, abandoned in _joined(lines)
    ]
    leads = [schema.StepRange(p.first, p.last) for p in run.phases if p.group.name in groups]
    return schema.RateCurve(groups=groups, overall=run.overall in groups, leads=leads, lines=joined)


def _thinned(segment: Segment, curve: Curve, view: View) -> tuple[Floats, Floats, Steps]:
    """Downsamples a rate curve to the view's range and width, and returns x, values and steps.

    The points at validations are kept, unless there are more of those than pixels.
    """
    points = curve.window(*view.steps(segment), view.width)
    x = view.x(segment, points.steps)
    picked = thin(x, points.values, view.low, view.high, view.width)
    # The rate at a validation is the one that people look up, and a report cannot ask for it.
    validations = segment.metrics.get(view.metric or "")
    if validations and len(validations) <= view.width:
        picked = including(picked, points.steps, validations.steps)
    return x[picked], points.values[picked], points.steps[picked]


def _band(rest: Sequence[list[str]], segments: Sequence[Segment], view: View) -> schema.Band | None:
    """Builds the band of the lowest and highest rate in each pixel, over the groups in `rest`."""
    lines = [
        _thinned(segment, curve, view)
        for groups in rest
        for segment in segments
        if not segment.abandoned and (curve := segment.rates.get(groups[0]))
    ]
    if not lines:
        return None
    x, y = (np.concatenate([line[column] for line in lines]) for column in (0, 1))
    order = np.argsort(x, kind="stable")
    x, y = x[order], y[order]
    starts = np.unique(np.searchsorted(x, np.linspace(x[0], x[-1], view.width + 1)))
    return schema.Band(
        groups=sum(map(len, rest)),
        x=x[starts].tolist(),
        low=np.fmin.reduceat(y, starts).tolist(),
        high=np.fmax.reduceat(y, starts).tolist(),
    )
