"""Draws rates, scores or a range test as a small SVG chart, for a notebook.

It needs no plotting library. Text takes the page's colour, so that it suits a dark theme too.
"""

from collections.abc import Callable, Iterable, Mapping
from html import escape

import numpy as np

from tb_lr_plugin._analysis.marks import format_rate
from tb_lr_plugin._analysis.series import Floats, Series, take
from tb_lr_plugin._analysis.thinning import thin
from tb_lr_plugin._format.rate_finder import RangeTest

_LEFT, _TOP, _WIDTH, _HEIGHT = 64, 12, 560, 200
_BOTTOM = _TOP + _HEIGHT
_COLORS = ("#12b5cb", "#e52592", "#f9ab00", "#9334e6", "#7cb342", "#e8710a")
#: A chart draws no more lines than it has colours.
MOST_LINES = len(_COLORS)
#: On a linear axis, a rate this many times lower than the highest would be a few pixels high.
_MOST_ON_A_LINEAR_AXIS = 30


def sketch(groups: Mapping[str, Series], title: str = "The planned rate") -> str:
    """Draws the first six series of rates against the step, on a log axis if they are far apart."""
    lines = _drawable(groups)
    peaks = [peak for series in lines.values() if (peak := series.values.max(initial=0)) > 0]
    if peaks and max(peaks) > _MOST_ON_A_LINEAR_AXIS * min(peaks):
        positive = {name: take(series, series.values > 0) for name, series in lines.items()}
        powers = {name: Series(s.steps, np.log10(s.values)) for name, s in positive.items()}
        lowest, highest = np.log10(min(peaks)) - 2, np.log10(max(peaks))
        return _by_step(title, powers, lowest, highest, lambda p: format_rate(10**p), legend=True)
    low = min((series.values.min(initial=0) for series in lines.values()), default=0.0)
    high = max((series.values.max(initial=0) for series in lines.values()), default=0.0) or 1.0
    return _by_step(title, lines, low, high, format_rate, legend=len(groups) > 1)


def sketch_scores(runs: Mapping[str, Series], title: str) -> str:
    """Draws the first six runs' scores against the step, framed so that the first is whole.

    The frame also holds a point of each other run. What lies beyond it is cut off.
    """
    lines = _drawable(runs)
    first, *others = [series.values for series in lines.values() if len(series)] or [np.zeros(1)]
    nearest = [values[np.argmin(np.abs(values - np.median(first)))] for values in others]
    low, high = min([first.min(), *nearest]), max([first.max(), *nearest])
    margin = 0.05 * (high - low) or 0.05 * abs(high) or 1.0
    label = "{:.4g}".format
    return _by_step(title, lines, low - margin, high + margin, label, legend=len(runs) > 1)


def _drawable(lines: Mapping[str, Series]) -> dict[str, Series]:
    """Returns the finite points of as many series as there are colours."""
    return {n: take(s, np.isfinite(s.values)) for n, s in list(lines.items())[:MOST_LINES]}


def _by_step(
    title: str,
    lines: Mapping[str, Series],
    low: float,
    high: float,
    label: Callable[[float], str],
    legend: bool,
) -> str:
    """Returns an SVG line chart of the series against the step, from `low` to `high` in y.

    `label` formats the ticks of the y axis.
    """
    ends = [int(step) for series in lines.values() if len(series) for step in series.steps[[0, -1]]]
    first, last = min(ends, default=1) - 1, max(ends, default=1)

    def across(steps: Floats) -> Floats:
        return _LEFT + _WIDTH * (steps - first) / (last - first)

    def down(values: Floats) -> Floats:
        near = np.clip(values, 2 * low - high, 2 * high - low)  # Browsers misdraw huge numbers.
        return np.asarray(_TOP + _HEIGHT * (high - near) / (high - low))

    levels, steps = _ticks(low, high), _ticks(first, last, least=1)
    parts = _axes(
        "step",
        zip(across(steps), (f"{step:,.0f}" for step in steps), strict=True),
        zip(down(levels), map(label, levels), strict=True),
    )
    for row, ((name, series), color) in enumerate(zip(lines.items(), _COLORS, strict=False)):
        line = _line(across(series.steps.astype(np.float64)), down(series.values), color)
        parts.append(f'<svg height="{_BOTTOM + 2}" overflow="hidden">{line}</svg>')
        if legend:
            y = _BOTTOM + 46 + 16 * row
            parts.append(f'<path d="M{_LEFT} {y}h16" stroke="{color}" stroke-width="2"/>')
            parts.append(_text(_LEFT + 22, y + 4, name, "start"))
    return _svg(title, parts, len(lines) if legend else 0)


def sketch_range_test(test: RangeTest) -> str:
    """Draws the loss against the rate, on a log axis. The losses that blew up leave the chart."""
    if len(test.rates) < 2:
        return _svg("The range test", [_text(_LEFT, _TOP + 20, "Too few losses to draw.", "start")])
    powers, losses = np.log10(test.rates), np.array(test.losses)
    shown = losses[: int(np.argmin(test.smoothed)) + 1]
    low, high = float(losses.min()), float(shown.max())
    high += 0.25 * (high - low) or abs(high) or 1.0
    first = min(powers[0], np.log10(test.suggestion or test.rates[0]))

    def across(power: Floats) -> Floats:
        return np.asarray(_LEFT + _WIDTH * (power - first) / (powers[-1] - first))

    def down(values: Floats) -> Floats:
        return np.asarray(_TOP + _HEIGHT * (high - np.minimum(values, high)) / (high - low))

    marks, levels = _ticks(first, powers[-1], least=powers[-1] - first > 2), _ticks(low, high)
    parts = _axes(
        "learning rate",
        zip(across(marks), map(format_rate, 10**marks), strict=True),
        zip(down(levels), (f"{level:.4g}" for level in levels), strict=True),
    )
    parts.append(f'<g opacity=".35">{_line(across(powers), down(losses), _COLORS[0])}</g>')
    parts.append(_line(across(powers), down(np.array(test.smoothed)), _COLORS[0]))
    if test.suggestion is not None:
        x = float(across(np.log10(test.suggestion)))
        parts.append(
            f'<path d="M{x:.1f} {_TOP}v{_HEIGHT}" stroke="{_COLORS[1]}" stroke-width="2"/>'
        )
        parts.append(_text(x - 6, _BOTTOM - 6, format_rate(test.suggestion), "end"))
    return _svg("The loss at each rate of the range test", parts)


def _axes(
    title: str, xs: Iterable[tuple[float, str]], ys: Iterable[tuple[float, str]]
) -> list[str]:
    """Returns SVG for a chart's grid lines, its tick labels and the title of its x axis."""
    parts = []
    for y, label in ys:
        parts.append(f'<path d="M{_LEFT} {y:.1f}h{_WIDTH}" stroke="#888" stroke-opacity=".3"/>')
        parts.append(_text(_LEFT - 8, y + 4, label, "end"))
    parts += [_text(x, _BOTTOM + 18, label, "middle") for x, label in xs]
    return [*parts, _text(_LEFT + _WIDTH / 2, _BOTTOM + 34, title, "middle")]


def _line(xs: Floats, ys: Floats, color: str) -> str:
    """Returns an SVG line through these pixel positions, thinned; a dot if there is only one."""
    picked = thin(xs, ys, _LEFT, _LEFT + _WIDTH, _WIDTH)
    points = " ".join(f"{xs[index]:.1f},{ys[index]:.1f}" for index in picked)
    if len(picked) == 1:
        return f'<circle cx="{xs[0]:.1f}" cy="{ys[0]:.1f}" r="3" fill="{color}"/>'
    return f'<polyline points="{points}" fill="none" stroke="{color}" stroke-width="2"/>'


def _svg(label: str, parts: list[str], legend_rows: int = 0) -> str:
    """Wraps the parts in an `<svg>` element with an accessible label, and room for a legend."""
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_LEFT + _WIDTH + 36}" '
        f'height="{_BOTTOM + 42 + 16 * legend_rows}" font-family="sans-serif" font-size="12" '
        f'fill="currentColor" role="img" aria-label="{escape(label)}">{"".join(parts)}</svg>'
    )


def _ticks(low: float, high: float, least: float = 0.0) -> Floats:
    """Returns a few round numbers from `low` to `high` for an axis, at least `least` apart."""
    power = 10 ** np.floor(np.log10((high - low) / 6))
    gap = max(next(power * n for n in (1, 2, 5, 10) if power * n >= (high - low) / 6), least)
    return np.asarray(gap * np.arange(np.ceil(low / gap), high / gap + 1e-6))


def _text(x: float, y: float, text: str, anchor: str) -> str:
    """Returns an SVG text element at this position, aligned by `anchor`."""
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(text)}</text>'
