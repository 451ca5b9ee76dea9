"""The moments of a run that the charts point out."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tb_lr_plugin._analysis.model import RunData, Segment
from tb_lr_plugin._analysis.per_run import per_run

#: A rate that drops more often than this is a staircase. Chosen by eye.
MAX_DROPS = 12
#: A drop leaves at most this share of the rate: nine tenths, with room for rounding.
_LEFT_BY_A_DROP = 0.9001

MarkKind = Literal["drop", "resume", "restart", "early-stop", "non-finite"]


@dataclass(frozen=True)
class Mark:
    """A moment of a run that the charts point out."""

    kind: MarkKind
    segment: Segment
    step: int
    label: str


@per_run
def marks(run: RunData) -> list[Mark]:
    """Returns a mark for each resume, restart, early stop, first NaN and drop of the rate."""
    found: list[Mark] = []
    previous = None
    for segment in run.segments:
        if previous is not None and segment.attempt != previous:
            if segment.start:
                found.append(Mark("resume", segment, segment.start, "Resumed"))
            else:
                found.append(Mark("restart", segment, 0, "Restarted"))
        previous = segment.attempt
        found += _non_finite(segment)
        if segment.outcome == "early-stop":
            found.append(Mark("early-stop", segment, segment.end, "Stopped early"))
    return [*found, *_drops(run)]


def format_rate(rate: float) -> str:
    """Formats a rate to three digits, as "2.5e-5" or "0.01", so a small one never reads as 0."""
    # In float32, 0.01 is a little less than that.
    if rate == 0 or 0.009995 <= abs(rate) < 1e4 or not np.isfinite(rate):
        return f"{rate:.3g}"
    return np.format_float_scientific(rate, 2, trim="-", exp_digits=1).replace(".e", "e")


def non_finite_word(value: float) -> str:
    """Returns "NaN" or "infinite", for a value that is one of the two."""
    return "NaN" if np.isnan(value) else "infinite"


def _non_finite(segment: Segment) -> Iterator[Mark]:
    """Yields a mark at the segment's first value that is NaN or infinite, if it has one."""
    firsts = [
        (int(readings.steps[bad[0]]), name, readings.values[bad[0]])
        for name, readings in segment.metrics.items()
        if len(bad := np.flatnonzero(~np.isfinite(readings.values)))
    ]
    if firsts:
        step, name, value = min(firsts, key=lambda first: first[0])
        yield Mark("non-finite", segment, step, f"{name} is {non_finite_word(value)}")


def _drops(run: RunData) -> list[Mark]:
    """Returns a mark wherever the rate falls by a tenth or more at once, from level to level."""
    curve = run.rate
    if not curve:
        return []
    outline = curve.outline.values
    if not (outline[1:] == outline[:-1]).any():
        return []  # Nowhere level, so its raw points need not be read.
    points = curve.series()
    rates = points.values
    level = np.concatenate(([True], rates[1:] == rates[:-1], [True]))
    steep = rates[1:] <= _LEFT_BY_A_DROP * rates[:-1]
    falls = np.flatnonzero(steep & level[:-2] & level[2:]) + 1
    falls = falls[rates[falls] < rates[falls - 1]]
    if len(falls) > MAX_DROPS:
        return []  # A staircase: marking each stair would bury the curve.
    found = []
    for index in falls:
        step = int(points.steps[index])
        segment = next((part for part in run.active if step <= part.end), run.active[-1])
        label = f"Rate {format_rate(rates[index - 1])} → {format_rate(rates[index])}"
        found.append(Mark("drop", segment, step, label))
    return found
