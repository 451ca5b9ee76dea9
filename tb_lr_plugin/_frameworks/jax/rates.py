"""Turns the states that an optimizer goes through into rates.

A step costs one asynchronous copy of the state's few scalars. It must be a copy: a training step
that donates its state deletes the originals.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import DictKey, GetAttrKey, SequenceKey
from numpy.typing import NDArray

from tb_lr_plugin._format.records import Group, Setting
from tb_lr_plugin._frameworks.jax import private
from tb_lr_plugin._frameworks.jax.rate_walk import GroupRate, When, follow
from tb_lr_plugin._frameworks.jax.schedules import InBulk
from tb_lr_plugin._frameworks.jax.variables import array_of, arrays_of

_COUNTS = ("count", "gradient_step")
_INTEGERS = (*_COUNTS, "mini_step", "total_notfinite", "notfinite_count")

#: The keys that lead from the root of a pytree to one of its leaves.
KeyPath = tuple[GetAttrKey | DictKey | SequenceKey, ...]


class StateCopy(NamedTuple):
    """A copy of the scalars of a state, on the device."""

    integers: jax.Array | None
    floats: jax.Array | None


@dataclass(frozen=True)
class StateValues:
    """An optax state's scalars on the host, with each group's rate and counts of updates."""

    integers: NDArray[np.int32]
    floats: NDArray[np.floating]
    rates: list[float]
    #: -1 where the state counts nothing.
    counts: list[int]
    skipped: list[int]
    idle: list[bool]


class OptaxRateReader:
    """The reader of an optax optimizer's rates, for states of one structure."""

    def __init__(self, optimizer: object, state: object) -> None:
        self._optimizer = optimizer
        leaves, self._structure = jax.tree_util.tree_flatten_with_path(arrays_of(state))
        if any(isinstance(leaf, jax.core.Tracer) for _, leaf in leaves):
            raise ValueError("`step` was called under `jax.jit`; call it after the jitted function")
        self._paths: list[KeyPath] = [path for path, _ in leaves]
        # Holding on to the leaves themselves would keep a whole state in memory.
        self._skeleton = [
            jax.ShapeDtypeStruct(jnp.shape(leaf), getattr(leaf, "dtype", None) or np.float32)
            for _, leaf in leaves
        ]
        self._integers = [i for i, path in enumerate(self._paths) if _last(path) in _INTEGERS]
        # Under `pmap` and `vmap` every leaf has leading axes.
        shape = min((self._skeleton[i].shape for i in self._integers), key=len, default=())
        self._integers = [i for i in self._integers if self._skeleton[i].shape == shape]
        self._floats = [
            i
            for i, path in enumerate(self._paths)
            if _last(path) == "scale" or _last(path[:-1]) == "hyperparams"
            if self._skeleton[i].shape == shape
        ]
        self._replicas = math.prod(shape)
        self._group_rates: list[GroupRate] = []
        self._last_update = InBulk(partial(self._follow, "last"))
        self._recounted = InBulk(partial(self._follow, "recounted"))

    @property
    def groups(self) -> list[Group]:
        """The optimizer's groups, once something has been read."""
        return [group.describe(self._replicas) for group in self._group_rates]

    @property
    def known(self) -> list[bool]:
        """For each group, whether its learning rate could be worked out."""
        return [not group.unknown for group in self._group_rates]

    def hparams(self, values: StateValues) -> dict[str, Setting]:
        """The optimizer's settings. With several groups, each one's begin with its name."""
        found: dict[str, Setting] = {}
        for group in self._group_rates:
            prefix = f"{group.name}/" if len(self._group_rates) > 1 else ""
            settings = {"optimizer": group.describe(1).optimizer, **group.hparams}
            found |= {prefix + key: value for key, value in settings.items() if value is not None}
        for value, index in zip(values.floats, self._floats, strict=True):
            path = self._paths[index]
            name = private.INJECTED_SETTINGS.get(getattr(path[-1], "key", ""))
            if name and len(self._group_rates) == 1 and not self._is_scheduled(path):
                found[name] = float(str(value))  # As it was typed, not as float32 has it.
        return found

    def snapshot(self, state: object) -> StateCopy:
        """Copies a state's scalars on the device, and waits for nothing."""
        integers = [_leaf(state, self._paths[i]) for i in self._integers]
        floats = [_leaf(state, self._paths[i]) for i in self._floats]
        return _copy(integers, floats) if integers or floats else StateCopy(None, None)

    def read(self, snapshots: Sequence[StateCopy]) -> list[StateValues]:
        """Fetches copies from the device, and works out the rates that led to each state."""
        with jax.transfer_guard("allow"):
            integers = _table([s.integers for s in snapshots], np.int32)
            floats = _table([s.floats for s in snapshots], np.float32)
        columns = [
            np.stack(by_group, 1).tolist() for by_group in self._last_update(integers, floats)
        ]
        return [StateValues(*row) for row in zip(integers, floats, *columns, strict=True)]

    def between(
        self, before: StateValues, after: StateValues, updates: int
    ) -> NDArray[np.float64] | None:
        """Returns each group's rates for all but the last of several updates made in one go.

        They are known only where they follow from the counts; elsewhere they are NaN.
        """
        counts = np.array([_last(self._paths[i]) in _COUNTS for i in self._integers], bool)
        moved = (after.integers - before.integers) * counts
        fixed = [k for k, i in enumerate(self._floats) if not self._is_scheduled(self._paths[i])]
        if set(moved.tolist()) - {0, updates} or any(after.floats[fixed] != before.floats[fixed]):
            return None
        back = np.arange(updates - 1, 0, -1, dtype=np.int32)[:, None] * (moved != 0)
        rates = self._recounted(after.integers - back, np.tile(after.floats, (len(back), 1)))[0]
        return np.array(rates, np.float64)

    def _is_scheduled(self, path: KeyPath) -> bool:
        """Whether the injected hyperparameter at `path` in the state follows a schedule."""
        own_state = (*path[:-2], GetAttrKey("hyperparams_states"), path[-1])
        return any(other[: len(path)] == own_state for other in self._paths)

    def _follow(
        self, when: When, integers: jax.Array, floats: jax.Array
    ) -> tuple[list[jax.Array], ...]:
        """Rebuilds a state from its scalars, and returns each group's rate, count and skips.

        The fourth list says whether each group's latest call changed no weights.
        """
        leaves = list(self._skeleton)
        for column, index in enumerate(self._integers):
            leaves[index] = integers[column]
        for column, index in enumerate(self._floats):
            rounded = jnp.issubdtype(leaves[index].dtype, jnp.floating)
            leaves[index] = floats[column].astype(leaves[index].dtype if rounded else floats.dtype)
        groups = follow(self._optimizer, self._structure.unflatten(leaves), when)
        self._group_rates = groups
        return (
            [jnp.asarray(group.rate, float) for group in groups],
            [jnp.asarray(-1 if group.count is None else group.count) for group in groups],
            [jnp.asarray(group.skipped) for group in groups],
            [jnp.asarray(group.idle) for group in groups],
        )


def is_ready(snapshot: StateCopy) -> bool:
    """Whether the device has finished a copy, so that reading it will not wait."""
    return all(part is None or part.is_ready() for part in snapshot)


def _stack(integers: list[jax.Array], floats: list[jax.Array]) -> StateCopy:
    """Stacks integer and float scalars into one array each, or None where there are none."""
    return StateCopy(
        jnp.stack(integers).astype(jnp.int32) if integers else None,
        jnp.stack([jnp.asarray(value, float) for value in floats]) if floats else None,
    )


_copy: Callable[[list[jax.Array], list[jax.Array]], StateCopy] = jax.jit(_stack)


def _table(arrays: Sequence[jax.Array], dtype: type[np.generic]) -> NDArray[Any]:
    """Reads arrays into a table, with a row for each copy and a column for each leaf."""
    if arrays[0] is None:
        return np.zeros((len(arrays), 0), dtype)
    local = [array if array.is_fully_addressable else array.addressable_data(0) for array in arrays]
    table = np.array([np.asarray(array) for array in local])
    table = table.reshape(*table.shape[:2], -1)
    if not np.array_equal(table, np.broadcast_to(table[..., :1], table.shape), equal_nan=True):
        raise ValueError("the state is a batch of different optimizers; record each on its own")
    return table[..., 0]


def _last(path: KeyPath) -> str | None:
    """Returns the attribute name that ends a pytree path, or None for any other kind of path."""
    if not path or not all(isinstance(key, GetAttrKey | DictKey | SequenceKey) for key in path):
        return None
    return str(path[-1].name) if isinstance(path[-1], GetAttrKey) else None


def _leaf(tree: Any, path: KeyPath) -> jax.Array:
    """Returns the array at a key path in a pytree, without any NNX variable around it."""
    for key in path:
        if type(key) is GetAttrKey:
            tree = getattr(tree, key.name)
        else:
            tree = tree[key.key if type(key) is DictKey else key.idx]
    return array_of(tree)
