"""Turns what a framework hands over into plain data, without importing it."""

import functools
import math
import operator
import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tb_lr_plugin._record import faults
from tb_lr_plugin._record.tensors import is_dtensor, is_tensor, read_together

#: `plain` keeps so many items of a list or a dict, and so many levels of them. Chosen by eye.
_MAX_ITEMS = 100
_MAX_DEPTH = 8
#: The names of the classes of an array on a device, in JAX and in TensorFlow.
_JAX_ARRAY, _TENSORFLOW_TENSOR = "ArrayImpl", "EagerTensor"


def number(value: Any) -> float:
    """Returns a number, or any framework's tensor of one element, as a float.

    Raises TypeError, ValueError or RuntimeError for anything else. A tensor waits for its device.
    """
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


def checked_count(name: str, count: Any, least: int) -> int:
    """Returns the argument `name` as an int. Raises unless it is a whole number from `least` on."""
    if isinstance(count, bool) or not hasattr(count, "__index__"):
        raise TypeError(f"{name} must be a whole number, not {count!r}.")
    if count < least:
        raise ValueError(f"{name} must be {least} or more, not {count}.")
    return operator.index(count)


def token(value: Any) -> Any:
    """Returns a value's "token": a stand-in, got with no wait, whose float is read later.

    That is the float itself or, if reading the value would wait for a device, a tensor that will
    not change. A torch tensor is later read by a `TensorQueue`, and any other by `number`. What is
    no single number raises as it does in `number`.
    """
    kind = type(value).__name__
    # A DTensor is read at once: that may wait for the other ranks, so all must do it at one step.
    if is_tensor(value) and not is_dtensor(value):
        is_readable = value.numel() == 1 and not (value.is_meta or value.is_complex())
        return value.detach().clone() if is_readable else number(value)
    if kind not in (_JAX_ARRAY, _TENSORFLOW_TENSOR) or math.prod(value.shape) != 1:
        return number(value)
    if kind == _JAX_ARRAY:  # The next step may be donated the array, which deletes it.
        return _copy_on_jax()(value if value.is_fully_addressable else value.addressable_data(0))
    return value


@functools.cache
def _copy_on_jax() -> Callable[[Any], Any]:
    """Returns a compiled function that copies a JAX array on its own device."""
    jax = sys.modules["jax"]
    copy: Callable[[Any], Any] = jax.jit(jax.numpy.copy)
    return copy


def tokens(metrics: Mapping[str, object]) -> dict[str, Any]:
    """Returns the `token` of each metric. What is no single number, such as a list, is left out."""
    found: dict[str, Any] = {}
    for name, value in metrics.items():
        if type(value) is not float:
            try:
                value = token(value)
            except (TypeError, ValueError, RuntimeError) as error:
                faults.raise_if_from_handler(error)
                continue
        found[name if type(name) is str else str(name)] = value
    return found


def scalars(metrics: Mapping[str, object]) -> dict[str, float]:
    """Returns each metric that is a single number, as a float. It waits for the device, once."""
    found = tokens(metrics)
    return dict(zip(found, map(number, read_together(found.values())), strict=True))


def plain(value: object, depth: int = 0) -> Any:
    """Returns a setting as JSON data of bounded size. What has no such form gives its name."""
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
