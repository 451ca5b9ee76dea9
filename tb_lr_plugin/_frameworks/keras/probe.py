"""Copies a few scalar variables without waiting for their device, and reads the copies in bulk."""

from __future__ import annotations

import functools
import sys
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tb_lr_plugin._frameworks.keras.backends import native, rate_of
from tb_lr_plugin._frameworks.keras.protocols import Model, Variable
from tb_lr_plugin._record.tensors import read_together

if TYPE_CHECKING:
    from jax import Array

#: How many readings may wait to be read. More would hardly lower the cost of the wait.
CAPACITY = 64
#: The key of the loss that a training step has returned. Any other key is a variable's id.
RETURNED_LOSS = 0

#: On JAX, the values that travel with the training step: those of the trainable, the other, the
#: optimizer's and the metrics' variables. The variables themselves are empty meanwhile.
JaxState = Sequence[Sequence[object]]
#: The values that the probed variables had at one instant.
Reading = Mapping[int, float]


class Probe:
    """Copies scalar variables on their TensorFlow or torch device, to read many copies at once.

    One set of copies is a "reading". Call `read` before there are `CAPACITY` of them.
    """

    def __init__(
        self, backend: str, variables: Sequence[Variable], summed: Sequence[Variable]
    ) -> None:
        """Probes one replica of each of the `variables`, and the total over all of the `summed`."""
        self._backend = backend
        parts = [(id(v), part) for v in variables for part in _replicas(backend, v)[:1]]
        parts += [(id(v), part) for v in summed for part in _replicas(backend, v)]
        self._keys = [key for key, _ in parts]
        self._copiers = [_copier(backend, part) for _, part in parts]
        self._copies: list[list[object]] = []

    def take(self, state: JaxState | None, loss: object) -> None:
        """Copies the variables' current values and the step's `loss` (or 0.0), without waiting."""
        self._copies.append([*[copy() for copy in self._copiers], loss])

    def read(self) -> list[Reading]:
        """Waits for the device, and returns the values of each `take` since the last call."""
        copies, self._copies = self._copies, []
        values = iter(numbers(self._backend, [copy for row in copies for copy in row]))
        readings: list[Reading] = []
        for _ in copies:
            reading = defaultdict[int, float](float)
            for key in (*self._keys, RETURNED_LOSS):
                reading[key] += next(values)
            readings.append(reading)
        return readings


class JaxProbe(Probe):
    """Copies scalar variables into two tables on their JAX device, to read them all at once."""

    def __init__(
        self, model: Model | None, counters: Sequence[Variable], others: Sequence[Variable]
    ) -> None:
        """`model` is None outside of `fit`."""
        groups = () if model is None else _travelling(model)
        places = {id(v): (g, i) for g, group in enumerate(groups) for i, v in enumerate(group)}
        self._places = [(variable, places.get(id(variable))) for variable in (*counters, *others)]
        self._keys = [*map(id, counters), *map(id, others), RETURNED_LOSS]
        self._count = 0
        integers = np.zeros((CAPACITY, len(counters)), np.int32)
        floats = np.zeros((CAPACITY, len(others) + 1), np.float32)
        self._tables = sys.modules["jax"].device_put((integers, floats))
        self._push = _push_on_jax()

    def take(self, state: JaxState | None, loss: object) -> None:
        """Appends the variables' current values and `loss` to the tables on the device."""
        values = [state[at[0]][at[1]] if state and at else v.value for v, at in self._places]
        self._tables = self._push(*self._tables, *values, *[loss] * (type(loss) is not float))
        self._count += 1

    def read(self) -> list[Reading]:
        """Fetches the tables, and returns the values of each `take` since the last call."""
        count, self._count = self._count, 0
        tables = sys.modules["jax"].device_get(self._tables)
        rows = np.hstack(tables, dtype=np.float64)[CAPACITY - count :].tolist()
        return [dict(zip(self._keys, row, strict=True)) for row in rows]


def new_probe(
    backend: str,
    model: Model | None,
    counters: Sequence[Variable] = (),
    rates: Sequence[Variable] = (),
    sums: Sequence[Variable] = (),
) -> Probe:
    """Returns an object that copies these counter, rate and metric variables, to read later."""
    if backend == "jax":
        return JaxProbe(model, counters, [*rates, *sums])
    return Probe(backend, [*counters, *rates], sums)


def copy_of(backend: str, value: object) -> object:
    """The present value of a variable, a tensor or a number, in a form that will not change."""
    own = native(value)
    if backend == "torch" and hasattr(own, "detach"):
        return own.detach().clone()
    return _copier(backend, _replicas(backend, own)[0])() if hasattr(own, "handle") else own


def numbers(backend: str, copies: Sequence[object]) -> list[float]:
    """Reads what `copy_of` has given, with one wait for all that are alike."""
    if backend != "tensorflow":
        read = read_together if backend == "torch" else sys.modules["jax"].device_get
        return [copy if type(copy) is float else rate_of(copy) for copy in read(list(copies))]
    tf = sys.modules["tensorflow"]
    found: list[Any] = list(copies)
    alike: dict[object, list[int]] = defaultdict(list)
    for index, copy in enumerate(found):
        if isinstance(copy, tf.Tensor):
            alike[copy.dtype, copy.ndim].append(index)
    for indices in alike.values():
        stacked = tf.raw_ops.Pack(values=[found[index] for index in indices])
        for index, value in zip(indices, stacked.numpy().ravel().tolist(), strict=True):
            found[index] = value
    return list(map(float, found))


def _replicas(backend: str, variable: object) -> Sequence[object]:
    """The backend's own variables behind one of Keras's.

    Reading a distributed variable as a whole may be a collective, which every worker must join.
    """
    own = native(variable)
    return getattr(own, "values", [own]) if backend == "tensorflow" else [own]


def _copier(backend: str, variable: Any) -> Callable[[], object]:
    """Returns a function that copies a backend's own variable, without waiting for its device."""
    if backend == "torch":
        clone: Callable[[], object] = variable.detach().clone  # Keras assigns in place.
        return clone
    read = sys.modules["tensorflow"].raw_ops.ReadVariableOp
    return functools.partial(read, resource=variable.handle, dtype=variable.dtype)


def _travelling(model: Model) -> list[list[Variable]]:
    """Returns a model's variables in the order of JAX's step state, less the trainable ones."""
    of_optimizer = getattr(model.optimizer, "variables", [])
    return [[], model.non_trainable_variables, of_optimizer, model.metrics_variables]


@functools.cache
def _push_on_jax() -> Callable[..., tuple[Array, Array]]:
    """Returns a jitted function that shifts a row of values into an integer and a float table."""
    jax = sys.modules["jax"]
    jnp = jax.numpy

    def pushed(table: Array, values: Sequence[object]) -> Array:
        """The table without its first row, and with the values, then zeros, as its last."""
        row = [jnp.reshape(value, ()).astype(table.dtype) for value in values]
        row += [0] * (table.shape[1] - len(row))
        return jnp.concatenate([table[1:], jnp.asarray([row], table.dtype)])

    def push(integers: Array, floats: Array, *values: object) -> tuple[Array, Array]:
        counters = integers.shape[1]
        return pushed(integers, values[:counters]), pushed(floats, values[counters:])

    compiled: Callable[..., tuple[Array, Array]] = jax.jit(push)
    return compiled
