"""Evaluates a schedule for many counts at once, the way that a backend's compiled step does."""

import functools
import sys
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any, TypeGuard

import numpy as np

from tb_lr_plugin._analysis.series import Floats, Steps
from tb_lr_plugin._frameworks.classes import packages_and_classes
from tb_lr_plugin._frameworks.keras.protocols import Variable
from tb_lr_plugin._record.tensors import read_together
from tb_lr_plugin._record.values import number

#: JAX gets the counts in blocks of one size, so that it compiles once. Chosen by eye.
_JAX_BLOCK = 1024


class UnknowableError(Exception):
    """A rate that cannot be had without guessing or changing the training. The text says why."""


@dataclass(frozen=True, eq=False)
class Evaluator:
    """A function from an array of step counts to a schedule's learning rates at those counts."""

    evaluate: Callable[[Steps], Floats]
    #: Whether it has to be evaluated at the step and not at the flush, as if it reads variables.
    live: bool = False


def require_supported(keras: ModuleType) -> None:
    """Raises for a Keras before 3.5, whose optimizers lack the counter that a schedule gets."""
    if tuple(map(int, keras.__version__.split(".")[:2])) < (3, 5):
        raise RuntimeError(
            f"tb_lr_plugin needs Keras 3.5 or later, and this is Keras {keras.__version__}. "
            'Upgrade it with: pip install "keras>=3.5"'
        )


def is_tf_keras(instance: object) -> bool:
    """Whether an object comes from tf_keras."""
    return any(package == "tf_keras" for package, _ in packages_and_classes(instance))


def is_stock(definition: object) -> bool:
    """Whether a class or a function is Keras's own."""
    return str(definition.__module__).startswith(("keras.", "tf_keras."))


def name_of(instance: object) -> str:
    """The backend that a model or an optimizer runs on."""
    return "tensorflow" if is_tf_keras(instance) else str(sys.modules["keras"].backend.backend())


def is_variable(value: object) -> TypeGuard[Variable]:
    """Whether a value is a variable of Keras or of TensorFlow."""
    return hasattr(value, "assign")


def native(value: Any) -> Any:
    """Returns the backend's own variable inside one of Keras 3, or any other value unchanged."""
    return value.value if hasattr(value, "regularizer") else value


def dtype_of(variable: Variable) -> str:
    """The name of a variable's type, such as "float16"."""
    return str(getattr(variable.dtype, "name", variable.dtype))


def is_tracing(backend: str, *values: object) -> bool:
    """Whether a step is being traced now. On JAX that shows in the values themselves."""
    if backend == "tensorflow":
        return not sys.modules["tensorflow"].executing_eagerly()
    if backend == "jax":
        return any(isinstance(value, sys.modules["jax"].core.Tracer) for value in values)
    return False


def constant(backend: str, value: object) -> float | None:
    """Returns `value` as a float if it is fixed when the step is traced, or else None."""
    if backend == "tensorflow":
        tf = sys.modules["tensorflow"]
        value = tf.get_static_value(tf.convert_to_tensor(value)) if tf.is_tensor(value) else value
        if value is None or is_variable(value):
            return None
    return None if backend == "jax" and is_tracing(backend, value) else rate_of(value)


def is_compiling(backend: str) -> bool:
    """Whether `torch.compile` is tracing, so that anything we did would enter its graph."""
    return backend == "torch" and bool(sys.modules["torch"].compiler.is_compiling())


def freeze(backend: str, schedule: Callable[[object], object], dtype: str) -> Evaluator:
    """Returns an evaluator of `schedule` for many step counts, traced now on TensorFlow and JAX.

    It thus keeps the schedule's Python state as the user's own compiled step did.
    """
    if backend == "tensorflow":
        return _freeze_tensorflow(schedule, dtype)
    if backend == "jax":
        return _freeze_jax(schedule, dtype)
    return one_by_one(schedule, dtype)


def one_by_one(schedule: Callable[[object], object], dtype: str) -> Evaluator:
    """Returns an evaluator that calls the schedule once for each count."""
    from keras import ops

    def evaluate(counts: Steps) -> Floats:
        rates = read_together(schedule(ops.convert_to_tensor(c, dtype)) for c in counts)
        return np.array([rate if type(rate) is float else rate_of(rate) for rate in rates])

    return Evaluator(evaluate, live=True)


def rate_of(value: object) -> float:
    """The float in a number, a tensor or a variable. It waits for the device."""
    own = native(value)
    if type(own).__name__ == "ResourceVariable":  # `numpy` runs a second op, and takes longer.
        read = sys.modules["tensorflow"].raw_ops.ReadVariableOp
        return float(read(resource=own.handle, dtype=own.dtype))
    return float(own.numpy()) if hasattr(own, "read_value") else number(own)


def _freeze_tensorflow(schedule: Callable[[object], object], dtype: str) -> Evaluator:
    """Traces a schedule into a TensorFlow graph that gives the rates of many step counts.

    Raises UnknowableError if the graph assigns variables, draws random numbers or runs Python.
    """
    import tensorflow as tf

    def one(count: tf.Tensor) -> tf.Tensor:
        rate = schedule(tf.cast(count, dtype))
        rate = tf.constant(rate, tf.float64) if isinstance(rate, float) else rate
        return tf.reshape(tf.cast(rate, tf.float64), [])

    def many(counts: tf.Tensor) -> tf.Tensor:
        with tf.device("CPU"):
            return tf.map_fn(one, counts, fn_output_signature=tf.float64, parallel_iterations=1)

    traced = tf.function(many, autograph=False).get_concrete_function(
        tf.TensorSpec([None], tf.int64)
    )
    graph = traced.graph.as_graph_def()
    nodes = [*graph.node, *(node for body in graph.library.function for node in body.node_def)]
    if any(word in node.op for node in nodes for word in ("Assign", "Random", "PyFunc")):
        raise UnknowableError(
            "The rate is not shown: its schedule assigns variables, draws random numbers or runs "
            "Python, so asking it again could change the training."
        )
    live = any(node.op == "ReadVariableOp" for node in nodes)
    return Evaluator(lambda counts: traced(tf.constant(counts)).numpy(), live)


def _freeze_jax(schedule: Callable[[object], object], dtype: str) -> Evaluator:
    """Traces a schedule with `jax.jit` into an evaluator of the rates at many step counts."""
    import jax
    import jax.numpy as jnp

    def many(counts: jax.Array) -> jax.Array:
        # `vmap` would be faster, but it rounds some schedules differently.
        return jax.lax.map(lambda count: jnp.reshape(jnp.asarray(schedule(count)), ()), counts)

    lowered = jax.jit(many).lower(jax.ShapeDtypeStruct([_JAX_BLOCK], dtype))
    compiled = functools.cache(lowered.compile)

    def evaluate(counts: Steps) -> Floats:
        blocks = np.resize(counts, (-(-len(counts) // _JAX_BLOCK), _JAX_BLOCK)).astype(dtype)
        with jax.transfer_guard("allow"):  # The user's guard is for their own code.
            rates = [np.asarray(compiled()(block), np.float64) for block in blocks]
        return np.concatenate(rates)[: len(counts)]

    return Evaluator(evaluate)
