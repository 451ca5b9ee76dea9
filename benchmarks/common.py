"""What the benchmarks share: interleaving, and how a result is printed."""

import re
import resource
import statistics
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path


def timed(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def peak_megabytes() -> float:
    if sys.platform == "linux":  # There, `ru_maxrss` starts from the parent's peak.
        status = Path("/proc/self/status").read_text()
        return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024 / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def interleaved(methods: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, list[float]]:
    """Each round runs every method once, and begins with a different one."""
    names = list(methods)
    results: dict[str, list[float]] = {name: [] for name in names}
    for number in range(rounds):
        shift = number % len(names)
        for name in names[shift:] + names[:shift]:
            results[name].append(methods[name]())
    return results


def spread(values: Sequence[float], unit: str = "s", digits: int = 3) -> str:
    """The median, and the range."""
    low, middle, high = (f"{f(values):.{digits}f}" for f in (min, statistics.median, max))
    return f"{middle} {unit} ({low} to {high})"


def ratio(ours: Sequence[float], peers: Sequence[float]) -> float:
    """The median of each round's own ratio, which a machine's drifting speed cannot skew."""
    return statistics.median(own / peer for own, peer in zip(ours, peers, strict=True))


def interval(ours: Sequence[float], peers: Sequence[float]) -> str:
    """Where the true median of those ratios lies, with about 95% confidence."""
    ratios = sorted(own / peer for own, peer in zip(ours, peers, strict=True))
    rank = max(int(len(ratios) / 2 - 0.98 * len(ratios) ** 0.5), 0)
    return f"{ratios[rank]:.2f} to {ratios[-1 - rank]:.2f}"


def verdict(value: float, target: float) -> str:
    return f"target {target:g}: {'met' if value <= target else 'MISSED'}"
