"""Draws rates as a small SVG chart, for a notebook that may have no plotting library."""

from collections.abc import Mapping
from html import escape

import numpy as np

from tb_lr_plugin._analysis.marks import format_rate
from tb_lr_plugin._analysis.series import Floats, Series, take
from tb_lr_plugin._analysis.thinning import thin

_LEFT, _TOP, _WIDTH, _HEIGHT = 64, 12, 560, 200
_COLORS = ("#12b5cb", "#e52592", "#f9ab00", "#9334e6", "#7cb342", "#e8710a")


def sketch(groups: Mapping[str, Series]) -> str:
    """Draws the first six. Text takes the page's colour, so that it suits a dark theme too."""
    lines = {n: take(s, np.isfinite(s.values)) for n, s in list(groups.items())[: len(_COLORS)]}
    first = min(int(series.steps[0]) for series in groups.values()) - 1
    last = max(int(series.steps[-1]) for series in groups.values())
    low = min(series.values.min(initial=0) for series in lines.values())
    high = max(series.values.max(initial=0) for series in lines.values()) or 1.0

    def across(steps: Floats) -> Floats:
        return _LEFT + _WIDTH * (steps - first) / (last - first)

    def down(rates: Floats) -> Floats:
        return np.asarray(_TOP + _HEIGHT * (high - rates) / (high - low))

    parts, bottom = [], _TOP + _HEIGHT
    rates, steps = _ticks(low, high), _ticks(first, last, least=1)
    for rate, y in zip(rates, down(rates), strict=True):
        parts.append(f'<path d="M{_LEFT} {y:.1f}h{_WIDTH}" stroke="#888" stroke-opacity=".3"/>')
        parts.append(_text(_LEFT - 8, y + 4, format_rate(rate), "end"))
    for step, x in zip(steps, across(steps), strict=True):
        parts.append(_text(x, bottom + 18, f"{step:,.0f}", "middle"))
    parts.append(_text(_LEFT + _WIDTH / 2, bottom + 34, "step", "middle"))

    legend = [] if len(groups) == 1 else list(lines)
    for row, ((name, series), color) in enumerate(zip(lines.items(), _COLORS, strict=False)):
        xs, ys = across(series.steps.astype(np.float64)), down(series.values)
        picked = thin(xs, ys, _LEFT, _LEFT + _WIDTH, _WIDTH)
        points = " ".join(f"{xs[index]:.1f},{ys[index]:.1f}" for index in picked)
        parts.append(f'<polyline points="{points}" fill="none" stroke="{color}" stroke-width="2"/>')
        if legend:
            y = bottom + 46 + 16 * row
            parts.append(f'<path d="M{_LEFT} {y}h16" stroke="{color}" stroke-width="2"/>')
            parts.append(_text(_LEFT + 22, y + 4, name, "start"))
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_LEFT + _WIDTH + 36}" '
        f'height="{bottom + 42 + 16 * len(legend)}" font-family="sans-serif" font-size="12" '
        f'fill="currentColor" role="img" aria-label="The planned rate">{"".join(parts)}</svg>'
    )


def _ticks(low: float, high: float, least: float = 0.0) -> Floats:
    """Three to seven round numbers."""
    power = 10 ** np.floor(np.log10((high - low) / 6))
    gap = max(next(power * n for n in (1, 2, 5, 10) if power * n >= (high - low) / 6), least)
    return np.asarray(gap * np.arange(np.ceil(low / gap), high / gap + 1e-6))


def _text(x: float, y: float, text: str, anchor: str) -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(text)}</text>'
