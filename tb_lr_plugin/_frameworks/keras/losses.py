"""Finds each batch's own loss, though Keras reports only the epoch's running mean.

The metric behind that mean holds a sum and a count. Between two readings of them, the growth of
the sum over the growth of the count is the mean loss of the batches in between.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from tb_lr_plugin._frameworks.keras import backends
from tb_lr_plugin._frameworks.keras.optimizers import has_base
from tb_lr_plugin._frameworks.keras.probe import (
    RETURNED_LOSS,
    JaxState,
    Reading,
    copy_of,
    new_probe,
)
from tb_lr_plugin._frameworks.keras.protocols import Logs, Model, Variable
from tb_lr_plugin._record.rates import BATCH_LOSS, SeriesBuffer
from tb_lr_plugin._record.session import Session

#: A metric's sum and its count.
Sums = tuple[float, float]
#: The sums at two readings, how many calls of the step lie between, and whether one updated.
Span = tuple[Sums, Sums, int, bool]

_NOTHING = (0.0, 0.0)
# Each addition rounds the sum. Steps are merged until that blurs their mean by less than the
# first share, and left out if it could add up to the second.
_BLUR, _WORST_CASE = 1e-3, 2e-2
#: A metric whose mean is this close to the reported loss is its source: a few float32 roundings.
_SAME_LOSS = 1e-6


class BatchLosses:
    """Records each batch's own loss, worked out from the sum and count of Keras's loss metric.

    It serves one compiled training step, and only ever reads from the model.
    """

    def __init__(self, model: Model) -> None:
        self._model, self._backend = model, backends.name_of(model)
        self._buffer: SeriesBuffer | None = None
        #: The variables with the sum and the count of the loss, if a metric keeps them.
        self._variables: Sequence[Variable] = ()
        #: A `train_step` of the user's keeps no such metric, and returns each batch's own loss.
        self._is_returned = False
        self._last = _NOTHING

    @property
    def samples(self) -> int:
        """How many samples the loss metric had counted in this epoch when it was last read."""
        return int(self._last[1])

    def find(self, logs: Logs | None, state: JaxState | None) -> Sequence[Variable]:
        """Finds the metric behind the loss in `logs`, and returns its sum and count variables.

        The result is empty if there is none, as when a custom `train_step` returns a plain loss.
        """
        if (loss := _loss_in(logs)) is None:
            return ()
        means = [metric for metric in self._model.metrics if has_base(metric, "Mean")]
        for metric in sorted(means, key=lambda m: m.name != "loss"):
            variables = metric.total, metric.count
            probe = new_probe(self._backend, self._model, sums=variables)
            probe.take(state, 0.0)
            total, count = _sums(probe.read()[0], variables)
            reported = backends.rate_of(loss)
            if count and (
                metric.name == "loss" or math.isclose(total / count, reported, rel_tol=_SAME_LOSS)
            ):
                self._variables = variables
                break
        self._is_returned = not self._variables
        return self._variables

    def returned(self, logs: Logs | None) -> object:
        """Returns a copy of the loss in `logs` if no metric tracks it, and else 0.0."""
        loss = _loss_in(logs) if self._is_returned else None
        return 0.0 if loss is None else copy_of(self._backend, loss)

    def restart(self, reading: Reading) -> None:
        """Takes the loss metric's sum and count in `reading` as the baseline for later batches.

        `evaluate` and an epoch's end reset them.
        """
        if self._variables:
            self._last = _sums(reading, self._variables)

    def add(self, session: Session, reading: Reading, calls: int, updated: bool) -> None:
        """Queues the mean loss of the batches since the previous `reading`, at the current step."""
        if self._variables:
            start, self._last = self._last, _sums(reading, self._variables)
            span = start, self._last, calls, updated
            if start[1] == self._last[1] and not updated:  # The data ran out.
                return
        elif self._is_returned and (updated or reading[RETURNED_LOSS]):
            span = _NOTHING, (reading[RETURNED_LOSS], 1.0), 1, updated
        else:
            return
        self._buffer = self._buffer or session.track_metric(BATCH_LOSS, Means())
        self._buffer.pending.append((session.step, span))


class Means:
    """Turns pairs of readings of a loss metric's sum and count into the mean losses between them.

    A span that rounding would blur is masked, and merged into the next.
    """

    def __init__(self) -> None:
        self._clear()

    def __call__(self, spans: Sequence[Span]) -> np.ma.MaskedArray:
        means = [self._add(*span) for span in spans]
        return np.ma.array([mean or 0.0 for mean in means], mask=[mean is None for mean in means])

    def _add(self, start: Sums, end: Sums, calls: int, updated: bool) -> float | None:
        """Adds the metric's growth from `start` to `end`, and returns the mean loss so far.

        It returns None, and goes on adding, until there is an update and rounding is small enough.
        """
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
        """Resets the accumulated loss, count and rounding error."""
        self._sum = self._count = self._worst = self._squares = 0.0


def _loss_in(logs: Logs | None) -> object:
    """Returns the "loss" entry of a step's logs if it is a scalar, and else None."""
    loss = logs.get("loss") if isinstance(logs, Mapping) else None
    return loss if math.prod(getattr(loss, "shape", ())) == 1 else None


def _sums(reading: Reading, variables: Sequence[Variable]) -> Sums:
    """Returns the values that a metric's sum and count `variables` have in `reading`."""
    total, count = variables
    return reading[id(total)], reading[id(count)]
