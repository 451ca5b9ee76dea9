"""Chooses the raw points that draw the same picture as all of them."""

import numpy as np
from numpy.typing import NDArray

#: An outline keeps the extremes of each block of this many points.
BLOCK = 128


def outline_indices(values: NDArray[np.float64]) -> NDArray[np.intp]:
    """Returns the indices of the first and last value, and of each block's lowest and highest."""
    whole = len(values) // BLOCK * BLOCK
    blocks, offsets = values[:whole].reshape(-1, BLOCK), np.arange(0, whole, BLOCK)
    picks = [np.array([0, len(values) - 1]), offsets + blocks.argmin(1), offsets + blocks.argmax(1)]
    if whole < len(values):
        picks.append(whole + np.array([values[whole:].argmin(), values[whole:].argmax()]))
    # A NaN or an infinity wins argmin or argmax, and would hide its block's real extremes.
    picked = _union(picks)
    if np.isfinite(values[picked]).all():
        return picked
    return _extremes(values, np.arange(0, len(values), BLOCK))


def thin(
    x: NDArray[np.float64], y: NDArray[np.float64], low: float, high: float, width: int
) -> NDArray[np.intp]:
    """Returns the indices of each pixel's first, lowest, highest and last point.

    The `width` pixels show `x` from `low` to `high`. One point beyond either edge is kept too, so
    that the line reaches the edge.
    """
    start = max(int(x.searchsorted(low, "left")) - 1, 0)
    stop = min(int(x.searchsorted(high, "right")) + 1, len(x))
    if stop - start <= 2 * width:
        return np.arange(start, stop)
    edges = np.linspace(max(low, x[start]), min(high, x[stop - 1]), width + 1)[:-1]
    starts = _union([np.array([0, stop - start - 1]), x[start:stop].searchsorted(edges)])
    return start + _extremes(y[start:stop], starts)


def including(
    picked: NDArray[np.intp], steps: NDArray[np.int64], wanted: NDArray[np.int64]
) -> NDArray[np.intp]:
    """Returns the `picked` indices into `steps`, plus those of the `wanted` steps among them."""
    wanted = wanted[(wanted >= steps[picked[0]]) & (wanted <= steps[picked[-1]])]
    at = steps.searchsorted(wanted).clip(picked[0])
    return _union([picked, at[steps[at] == wanted]]) if len(wanted) else picked


def _extremes(y: NDArray[np.float64], starts: NDArray[np.intp]) -> NDArray[np.intp]:
    """Returns the indices of each bucket's ends, finite extremes and first non-finite point.

    `starts` has the index at which each bucket of `y` begins.
    """
    stops = np.concatenate([starts[1:], [len(y)]])
    picks = [starts, stops - 1]
    finite = np.isfinite(y)
    all_finite = finite.all()
    # Most of a schedule only falls or only rises, and then the ends are the extremes.
    if all_finite and ((y[1:] < y[:-1]).all() or (y[1:] > y[:-1]).all()):
        return _union(picks)
    clean = y if all_finite else np.where(finite, y, np.nan)
    for wanted in (
        clean == np.fmin.reduceat(clean, starts).repeat(stops - starts),
        clean == np.fmax.reduceat(clean, starts).repeat(stops - starts),
        *([] if all_finite else [~finite]),
    ):
        (hits,) = wanted.nonzero()
        firsts = hits.searchsorted(starts)
        picks.append(hits[firsts[firsts < len(hits)]])
    return _union(picks)


def _union(parts: list[NDArray[np.intp]]) -> NDArray[np.intp]:
    """Returns the distinct indices, sorted. On so few, `np.unique` is several times slower."""
    merged = np.concatenate(parts)
    merged.sort()
    return np.concatenate([merged[:1], merged[1:][merged[1:] != merged[:-1]]])
