"""Gathers what the findings need to know of a Keras training, between its epochs."""

import math
from collections.abc import Sequence
from typing import TypeGuard

import numpy as np

from tb_lr_plugin._format.evidence import BY_EPOCH, Evidence, GroupState, Plateau, Scheduler
from tb_lr_plugin._format.records import Group
from tb_lr_plugin._frameworks.evidence import HALF_PRECISION, SAMPLED, EvidenceLog
from tb_lr_plugin._frameworks.keras import backends, optimizers
from tb_lr_plugin._frameworks.keras.optimizers import Leaf
from tb_lr_plugin._frameworks.keras.protocols import PlateauCallback
from tb_lr_plugin._record.session import Session


class KerasEvidence:
    """Logs the state of Keras optimizers and rate callbacks, from which mistakes are found.

    It serves one `fit` or one watched optimizer. An error in it becomes a warning.
    """

    def __init__(self, setters: Sequence[object] = ()) -> None:
        """`setters` are the `ReduceLROnPlateau` and `LearningRateScheduler` callbacks."""
        self._plateaus = [*filter(_is_plateau, setters)]
        self._by_epoch = len(setters) > len(self._plateaus)
        self._log: EvidenceLog | None = None
        self._looks = 0
        #: By group: a sample of its half-precision weights, from the first look at them.
        self._samples: dict[str, np.ndarray] = {}

    def look(self, session: Session, leaves: Sequence[Leaf], counts: Sequence[int]) -> None:
        """Logs a snapshot of each optimizer and its schedule, if one is due.

        `counts` are the optimizers' own step counters. Call it once the other callbacks have run.
        """
        with session.faults.guard("look at the schedule"):
            if self._log is None or self._log.session is not session:
                self._log, self._samples = EvidenceLog(session), {}
            self._looks += 1
            if self._plateaus or self._log.is_due():
                pairs = zip(leaves, counts, strict=True)
                records = [self._snapshot(leaf, count) for leaf, count in pairs if count]
                # A schedule may keep state, so only a variable is asked for its rate.
                plain = [leaf for leaf in leaves if not callable(leaf.source)]
                rates = [(Group(leaf.name), backends.rate_of(leaf.source)) for leaf in plain]
                self._log.add(records, rates)

    def _snapshot(self, leaf: Leaf, count: int) -> Evidence:
        """Returns a snapshot of one optimizer's updates, schedulers and weights at step `count`."""
        return Evidence(
            optimizer=leaf.name,
            updates=count // leaf.accumulation,
            accumulation=leaf.accumulation,
            schedulers=tuple(self._schedulers(leaf.source, count)),
            groups={leaf.name: self._group(leaf, count // leaf.accumulation)},
            keeps_state=type(leaf.optimizer).__name__ != "SGD" or _has_momentum(leaf.optimizer),
        )

    def _schedulers(self, source: object, count: int) -> list[Scheduler]:
        """Describes what steers a rate: its schedule, or the callbacks that assign its variable."""
        if optimizers.is_schedule(source):
            name, _ = optimizers.describe_source(source)
            return [Scheduler(str(name), count)]
        if callable(source):
            return []
        rate = backends.rate_of(source) if self._plateaus else None
        plateaus = [self._plateau(callback, rate) for callback in self._plateaus]
        return [*plateaus, Scheduler(BY_EPOCH, self._looks)] if self._by_epoch else plateaus

    def _plateau(self, callback: PlateauCallback, rate: float | None) -> Scheduler:
        """Returns the state of a ReduceLROnPlateau callback, which has left the rate at `rate`."""
        higher = callback.monitor_op is not None and bool(callback.monitor_op(1.0, 0.0))
        best = math.nan if callback.best is None else float(callback.best)
        state = Plateau(
            "max" if higher else "min", best if math.isfinite(best) else None, self._looks
        )
        return Scheduler(type(callback).__name__, self._looks, rate, plateau=state)

    def _group(self, leaf: Leaf, updates: int) -> GroupState:
        """Measures which share of the optimizer's half-precision weights has not changed."""
        # Most rows of an embedding get no gradient, so they rest whatever their type.
        halves = [
            variable
            for variable in leaf.variables()
            if backends.dtype_of(variable) in HALF_PRECISION and "embedding" not in variable.name
        ]
        if not halves:
            return GroupState()
        largest = max(halves, key=lambda variable: math.prod(variable.shape))
        flat = np.asarray(largest.numpy(), np.float32).ravel()
        now = flat[:: len(flat) // SAMPLED + 1].copy()
        then = self._samples.setdefault(leaf.name, now)
        unchanged = None if then is now else float(np.mean(then == now))
        return GroupState(
            dtype=backends.dtype_of(largest), unchanged=unchanged, compared_after=updates
        )


def _is_plateau(callback: object) -> TypeGuard[PlateauCallback]:
    """Whether a callback that sets the rate is a `ReduceLROnPlateau`."""
    return hasattr(callback, "monitor")


def _has_momentum(optimizer: object) -> bool:
    """Returns whether a Keras optimizer has a fixed momentum above 0."""
    momentum = getattr(optimizer, "momentum", None)
    return isinstance(momentum, float) and momentum > 0
