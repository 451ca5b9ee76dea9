"""Chooses the raw points that draw the same picture as all of them."""

import numpy as np
from numpy.typing import NDArray

BLOCK = 128


def outline_indices(values: NDArray[np.float64]) -> NDArray[np.intp]:
    """The first and the last point, and the lowest and the highest of every block."""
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
    """Each pixel's first, lowest, highest and last point, and one point beyond either edge."""
    start = max(int(np.searchsorted(x, low, "left")) - 1, 0)
    stop = min(int(np.searchsorted(x, high, "right")) + 1, len(x))
    if stop - start <= 2 * width:
        return np.arange(start, stop)
    edges = np.linspace(max(low, x[start]), min(high, x[stop - 1]), width + 1)[:-1]
    starts = _union([np.array([0, stop - start - 1]), np.searchsorted(x[start:stop], edges)])
    return start + _extremes(y[start:stop], starts)


def including(
    picked: NDArray[np.intp], steps: NDArray[np.int64], wanted: NDArray[np.int64]
) -> NDArray[np.intp]:
    """Adds the points at the wanted steps, of those that lie among the picked ones."""
    at = np.searchsorted(steps, wanted).clip(picked[0], picked[-1])
    return _union([picked, at[steps[at] == wanted]])


def _extremes(y: NDArray[np.float64], starts: NDArray[np.intp]) -> NDArray[np.intp]:
    """Of each bucket: both ends, the finite extremes and the first non-finite point."""
    sizes = np.diff(starts, append=len(y))
    picks = [starts, starts + sizes - 1]
    # Most of a schedule only falls or only rises, and then the ends are the extremes.
    if np.isfinite(y[[0, -1]]).all() and ((y[1:] < y[:-1]).all() or (y[1:] > y[:-1]).all()):
        return _union(picks)
    finite = np.isfinite(y)
    clean = y if finite.all() else np.where(finite, y, np.nan)
    for wanted in (
        clean == np.repeat(np.fmin.reduceat(clean, starts), sizes),
        clean == np.repeat(np.fmax.reduceat(clean, starts), sizes),
        ~finite,
    ):
        hits = np.flatnonzero(wanted)
        firsts = np.searchsorted(hits, starts)
        picks.append(hits[firsts[firsts < len(hits)]])
    return _union(picks)


def _union(parts: list[NDArray[np.intp]]) -> NDArray[np.intp]:
    """As `np.unique`, which hashes and is several times slower on a few thousand indices."""
    merged = np.sort(np.concatenate(parts))
    return np.append(merged[:1], merged[1:][merged[1:] != merged[:-1]])
