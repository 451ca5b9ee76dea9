"""Evaluates a schedule for many steps at once. One eager call costs more than a small update."""

import contextlib
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike, NDArray

from tb_lr_plugin._analysis.series import Floats

#: How many rows a compiled function gets at once. Chosen by eye.
_BLOCK = 1024


def evaluate(schedule: Callable[[jax.Array], object], counts: ArrayLike) -> Floats:
    """An optax schedule's, or a plain function's, value at each count.

    Counts are optax's: update k applies `schedule(k - 1)`.
    """
    column = np.asarray(counts, np.int32).reshape(-1)
    if not len(column):
        return np.empty(0)
    return np.asarray(InBulk(schedule)(column), np.float64).reshape(len(column))


class InBulk:
    """A function, mapped over the rows of its arguments, of which there is at least one.

    All blocks have one size, so that it is compiled once.
    """

    def __init__(self, function: Callable[..., object]) -> None:
        self._function = function
        self._compiled: Callable[..., object] | None = jax.jit(jax.vmap(function))

    def __call__(self, *columns: NDArray[np.generic]) -> Any:
        with _on_host(), jax.transfer_guard("allow"):  # The user's guard is for their own code.
            if self._compiled:
                try:
                    return _in_blocks(self._compiled, columns)
                except TypeError:  # It cannot be traced: it has an `if`, or calls `math.cos`.
                    self._compiled = None
            rows = [self._function(*map(jnp.asarray, row)) for row in zip(*columns, strict=True)]
            return jax.tree.map(lambda *values: np.array(values), *rows)


def _in_blocks(compiled: Callable[..., object], columns: tuple[NDArray[np.generic], ...]) -> Any:
    """Applies a jitted function to rows in padded blocks of one size, and joins the results."""
    count = len(columns[0])
    blocks = []
    for start in range(0, count, _BLOCK):
        rows = np.minimum(np.arange(start, start + _BLOCK), count - 1)
        blocks.append(compiled(*(column[rows] for column in columns)))
    return jax.tree.map(lambda *parts: np.concatenate(jax.device_get(parts))[:count], *blocks)


def _on_host() -> contextlib.AbstractContextManager[object]:
    """Puts JAX's work on the CPU. On an accelerator it would queue behind the updates."""
    with contextlib.suppress(RuntimeError):  # JAX_PLATFORMS leaves the CPU out.
        host: contextlib.AbstractContextManager[object]
        host = jax.default_device(jax.local_devices(backend="cpu")[0])
        return host
    return contextlib.nullcontext()
