"""Finds each batch's own loss, though Keras reports only the epoch's running mean.

The metric behind that mean holds a sum and a count. Between two readings of them, the growth of
the sum over the growth of the count is the mean loss of the batches in between.
"""

import functools
import math
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tb_lr_plugin._frameworks.keras import backends
from tb_lr_plugin._frameworks.keras.optimizers import has_base
from tb_lr_plugin._record.rates import BATCH_LOSS
from tb_lr_plugin._record.session import Session

#: The sum and the count, as a pair of tensors or as one, and perhaps still on a device.
Reading = Any
#: What lies between two readings: those, how many calls of the step, and whether one updated.
Span = tuple[Reading, Reading, int, bool]

_NOTHING = (0.0, 0.0)
# Steps are read one by one at first. Later ones share a reading if it would cost over about 1%.
_READ_SINGLY = 256
_SECONDS_APART = 0.01
# Each addition rounds the sum. Steps are merged until that blurs their mean by less than the
# first share, and left out if it could add up to the second.
_BLUR, _WORST_CASE = 1e-3, 2e-2


class BatchLosses:
    """The recorder of `batch_loss` during one `fit`. It only ever reads from the model."""

    def __init__(self, model: Any, session: Session, undisturbed: bool) -> None:
        """`undisturbed` says that no code of the user's runs between two batches of an epoch."""
        self._model, self._session, self._undisturbed = model, session, undisturbed
        self._pending = session.track_metric(BATCH_LOSS, Means()).pending
        self._metric: Any = None
        self._read: Callable[[Any], Reading] | None = None
        self._last: Reading = _NOTHING
        self._step, self._unread, self._singly, self._due = session.step, 0, _READ_SINGLY, 0.0

    def before(self, state: Any) -> None:
        """A callback's `evaluate` or `reset_metrics` may have replaced the sums."""
        if self._read and not self._undisturbed:
            self._last = self._read(state)

    def after(self, logs: Any, state: Any) -> None:
        if self._read is None:
            self._without_a_metric(logs, state)
            if self._read is None:
                return
        self._unread += 1
        if self._singly:
            self._singly -= 1
        elif self._undisturbed:
            if self._session.step == self._step or (now := time.perf_counter()) < self._due:
                return
            self._due = now + _SECONDS_APART
        self._note(self._read(state))

    def epoch_ended(self) -> None:
        """Call it before validation resets the metric."""
        if self._read and self._unread:
            self._note(self._read(None))
        self._last = _NOTHING

    def samples(self) -> int | None:
        """What the metric has counted in this epoch. It waits for the device."""
        return int(_numbers(self._last)[1]) if self._read else None

    def _note(self, reading: Reading) -> None:
        step = self._session.step
        self._pending.append((step, (self._last, reading, self._unread, step != self._step)))
        self._last, self._step, self._unread = reading, step, 0

    def _without_a_metric(self, logs: Any, state: Any) -> None:
        """A `train_step` of the user's may keep a metric of its own, or report the plain loss."""
        loss = logs.get("loss") if isinstance(logs, Mapping) else None
        if loss is None or math.prod(getattr(loss, "shape", ())) != 1:
            return
        if self._metric is None:
            self._metric = _metric_behind(self._model, loss, state) or False
        if self._metric:
            self._read = _reader(self._model, self._metric)
        else:
            self._last, self._unread = _NOTHING, 1
            self._note((loss.detach() if hasattr(loss, "detach") else loss, 1.0))


class Means:
    """The resolver that turns spans into mean losses. It masks a span that joins the next."""

    def __init__(self) -> None:
        self._sum = self._count = self._worst = self._squares = 0.0

    def __call__(self, spans: Sequence[Span]) -> Any:
        means: list[float | None] = []
        known: tuple[Reading, tuple[float, float]] = _NOTHING, _NOTHING
        for before, after, calls, updated in spans:
            start = known[1] if before is known[0] else _numbers(before)
            known = after, _numbers(after)
            means.append(self._add(start, known[1], calls, updated))
        return np.ma.array([mean or 0.0 for mean in means], mask=[mean is None for mean in means])

    def _add(
        self, start: tuple[float, float], end: tuple[float, float], calls: int, updated: bool
    ) -> float | None:
        if end[1] <= start[1]:  # The step itself resets the metric.
            start = _NOTHING
        if start == _NOTHING and self._worst > _BLUR * abs(self._sum):
            self._clear()  # The last steps of the epoch before were too few to tell.
        if not math.isfinite(start[0]) or not end[1]:
            return None  # Once the sum is NaN, it says nothing of the batches that follow.
        self._sum += end[0] - start[0]
        self._count += end[1] - start[1]
        rounding = float(np.spacing(np.float32(abs(end[0])))) if start[0] else 0.0
        self._worst += calls * rounding
        self._squares += calls * rounding**2
        if not updated or math.sqrt(self._squares) > _BLUR * abs(self._sum):
            return None
        mean, unsure = self._sum / self._count, self._worst > _WORST_CASE * abs(self._sum)
        self._clear()
        return None if unsure else mean

    def _clear(self) -> None:
        self._sum = self._count = self._worst = self._squares = 0.0


def _metric_behind(model: Any, loss: Any, state: Any) -> Any:
    """The metric of the model whose mean is reported as `loss`, after the first step."""
    means = [metric for metric in model.metrics if has_base(metric, "Mean")]
    for metric in sorted(means, key=lambda metric: metric.name != "loss"):
        total, count = _numbers(_reader(model, metric)(state))
        reported = backends.rate_of(loss)
        if count and (metric.name == "loss" or math.isclose(total / count, reported, rel_tol=1e-6)):
            return metric
    return None


def _reader(model: Any, metric: Any) -> Callable[[Any], Reading]:
    """A function of JAX's state, or else of None, that copies the sums and waits for nothing."""
    backend, variables = backends.name_of(model), (metric.total, metric.count)
    if backend == "jax":
        ids = [id(variable) for variable in model.metrics_variables]
        total, count = (ids.index(id(variable)) for variable in variables)
        copy = _copy_on_jax()  # The next step is donated the originals.
        return lambda state: (
            copy(state[3][total], state[3][count]) if state else copy(*(v.value for v in variables))
        )
    if backend == "torch":
        return lambda _: [variable.value.detach().clone() for variable in variables]
    # Reading a distributed variable as a whole is a collective, in which every worker must join.
    read = sys.modules["tensorflow"].raw_ops.ReadVariableOp
    inner = [v if backends.is_legacy(model) else v.value for v in variables]
    parts = [(p.handle, p.dtype) for v in inner for p in getattr(v, "values", [v])]
    return lambda _: [read(resource=handle, dtype=dtype) for handle, dtype in parts]


@functools.cache
def _copy_on_jax() -> Callable[[Any, Any], Any]:
    jax = sys.modules["jax"]
    copy: Callable[[Any, Any], Any] = jax.jit(lambda *pair: jax.numpy.stack(pair))
    return copy


def _numbers(reading: Reading) -> tuple[float, float]:
    """Each replica has a sum and a count of its own. The sums come first."""
    if isinstance(reading, list | tuple):
        values = [backends.rate_of(part) for part in reading]
    else:
        values = np.asarray(reading).tolist()
    half = len(values) // 2
    return sum(values[:half]), sum(values[half:])
