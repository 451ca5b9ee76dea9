"""Turns what a framework hands over into plain data, without importing it."""

import contextlib
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

_MAX_ITEMS = 100
_MAX_DEPTH = 8


def number(value: Any) -> float:
    """Takes a tensor of any framework with one element. Raises TypeError or ValueError if not."""
    if isinstance(value, str | bytes):
        raise TypeError(f"{value!r} is not a number")
    if isinstance(value, np.ndarray) and np.any(getattr(value, "mask", False)):
        raise ValueError("it is masked")  # What lies under the mask is arbitrary, and often 0.
    if hasattr(value, "detach"):
        return float(value.detach())
    return float(np.asarray(value).item() if hasattr(value, "shape") else value)


def scalars(metrics: Mapping[str, Any]) -> dict[str, float]:
    """Leaves out what is not a single number, such as a score for each class."""
    found = {}
    for name, value in metrics.items():
        with contextlib.suppress(TypeError, ValueError, RuntimeError):
            found[str(name)] = number(value)
    return found


def plain(value: Any, depth: int = 0) -> Any:
    """Settings as bounded, standard JSON. What has no such form is named by its type."""
    if value is None or isinstance(value, bool | int | str):
        return value
    if depth < _MAX_DEPTH and isinstance(value, Mapping):
        return {str(k): plain(v, depth + 1) for k, v in list(value.items())[:_MAX_ITEMS]}
    if depth < _MAX_DEPTH and isinstance(value, list | tuple):
        return [plain(item, depth + 1) for item in value[:_MAX_ITEMS]]
    with contextlib.suppress(TypeError, ValueError, RuntimeError):
        found = number(value)
        return found if math.isfinite(found) else str(found)
    return getattr(value, "__name__", type(value).__name__)
