"""Turns what a framework hands over into plain data, without importing it."""

import functools
import math
import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tb_lr_plugin._record import faults
from tb_lr_plugin._record.tensors import is_tensor, read_together

_MAX_ITEMS = 100
_MAX_DEPTH = 8
_JAX_ARRAY = "ArrayImpl"


def number(value: Any) -> float:
    """The float in a number, or in any framework's tensor of one element. Else it raises."""
    if isinstance(value, str | bytes):
        raise TypeError(f"{value!r} is not a number")
    if isinstance(value, np.ndarray) and np.any(getattr(value, "mask", False)):
        raise ValueError("it is masked")  # What lies under the mask is arbitrary, and often 0.
    if hasattr(value, "detach"):
        return float(value.detach())
    if type(value).__name__ == _JAX_ARRAY:
        with sys.modules["jax"].transfer_guard("allow"):  # The user's guard is for their own code.
            return float(np.asarray(value).item())
    return float(np.asarray(value).item() if hasattr(value, "shape") else value)


def token(value: Any) -> Any:
    """A float or, if reading the value would wait for a device, a tensor that will not change.

    A torch tensor then goes through a `TensorQueue`, any other to `number`. It raises as that does.
    """
    kind = type(value).__name__
    # A DTensor is read at once: that may wait for the other ranks, so all must do it at one step.
    if is_tensor(value) and kind != "DTensor":
        is_readable = value.numel() == 1 and not (value.is_meta or value.is_complex())
        return value.detach().clone() if is_readable else number(value)
    if kind not in (_JAX_ARRAY, "EagerTensor") or math.prod(value.shape) != 1:
        return number(value)
    if kind == _JAX_ARRAY:  # The next step may be donated the array, which deletes it.
        return _copy_on_jax()(value if value.is_fully_addressable else value.addressable_data(0))
    return value


@functools.cache
def _copy_on_jax() -> Callable[[Any], Any]:
    jax = sys.modules["jax"]
    copy: Callable[[Any], Any] = jax.jit(jax.numpy.copy)
    return copy


def tokens(metrics: Mapping[str, Any]) -> dict[str, Any]:
    """The `token` of each metric. What is no single number, such as a list, is left out."""
    found = {}
    for name, value in metrics.items():
        if type(value) is not float:
            try:
                value = token(value)
            except (TypeError, ValueError, RuntimeError) as error:
                faults.raise_if_from_handler(error)
                continue
        found[name if type(name) is str else str(name)] = value
    return found


def scalars(metrics: Mapping[str, Any]) -> dict[str, float]:
    """Each metric that is a single number, as a float. It waits for the device, once."""
    found = tokens(metrics)
    return dict(zip(found, map(number, read_together(found.values())), strict=True))


def plain(value: Any, depth: int = 0) -> Any:
    """Settings as bounded, standard JSON. What has no such form is named by its type."""
    if value is None or isinstance(value, bool | int | str):
        return value
    if depth < _MAX_DEPTH and isinstance(value, Mapping):
        return {str(k): plain(v, depth + 1) for k, v in list(value.items())[:_MAX_ITEMS]}
    if depth < _MAX_DEPTH and isinstance(value, list | tuple):
        return [plain(item, depth + 1) for item in value[:_MAX_ITEMS]]
    with faults.suppress(TypeError, ValueError, RuntimeError):
        found = number(value)
        return found if math.isfinite(found) else str(found)
    return getattr(value, "__name__", type(value).__name__)
