"""A Keras optimizer in a custom loop."""

from typing import Any

import numpy as np

from tb_lr_plugin._format.records import Setup
from tb_lr_plugin._frameworks.keras import optimizers, weights, workers
from tb_lr_plugin._frameworks.keras.backends import rate_of
from tb_lr_plugin._frameworks.keras.evidence import KerasEvidence
from tb_lr_plugin._frameworks.keras.rates import RateReader
from tb_lr_plugin._frameworks.loop import Loop, Watcher
from tb_lr_plugin._record.rates import DEFAULT_GROUP
from tb_lr_plugin._record.session import Session


class OptimizerWatcher(Watcher):
    """The watcher of a Keras optimizer. It reads the counter at each `Recorder.step`."""

    def __init__(self, watched: Any, loop: Loop) -> None:
        super().__init__(watched, loop)
        #: With each reader, its counter as far as its updates are recorded.
        self._counts: dict[RateReader, int] = {}
        self._stepping = False
        self._described: Session | None = None
        self._evidence = KerasEvidence()
        self._find_leaves()

    def counter(self) -> int | None:
        if not self._stepping:
            self._counts = self._read()
        return max((n // reader.leaf.accumulation for reader, n in self._counts.items()), default=0)

    def catch_up(self) -> None:
        now = self._read()
        if self._stepping and self._went_back(now):
            self._begin_at(now)
        for reader in self._counts:
            reader.check(self.loop.faults)
        if self._described is not None and self.loop.begun:
            leaves = [reader.leaf for reader in self._counts]
            self._evidence.look(self.loop.session, leaves, list(self._counts.values()))

    def before_first_step(self) -> None:
        # Over one update since `watch` is taken for a checkpoint that was restored in between.
        self._find_leaves()
        self._counts = {
            reader: self._counts[reader] if now == self._counts[reader] else max(now - 1, 0)
            for reader, now in self._read().items()
        }
        self._stepping = True

    def poll(self, session: Session) -> int:
        now = self._read()
        if self._went_back(now):
            self._begin_at({reader: max(count - 1, 0) for reader, count in now.items()})
            session = self.loop.session
        if session is not self._described:
            self._described = session
            session.set_up(Setup(*workers.hardware(self.watched)))
        before, self._counts, self._stepping = self._counts, now, True
        return max(
            (reader.record(session, before[reader], now[reader]) for reader in now), default=0
        )

    def sample(self) -> object:
        trained = (getattr(r.leaf.optimizer, "_trainable_variables", ()) for r in self._counts)
        return weights.sample([variable for variables in trained for variable in variables])

    def close(self) -> None:
        for reader in self._counts:
            reader.close()

    def _read(self) -> dict[RateReader, int]:
        return {reader: int(rate_of(reader.leaf.counter)) for reader in self._counts}

    def _went_back(self, now: dict[RateReader, int]) -> bool:
        return any(count < self._counts[reader] for reader, count in now.items())

    def _begin_at(self, counts: dict[RateReader, int]) -> None:
        self._counts = counts
        self.loop.begin_again()

    def _find_leaves(self) -> None:
        """A MultiOptimizer may learn of its optimizers only when it is built."""
        watchers = [w for w in self.loop.watchers if isinstance(w, OptimizerWatcher)]
        known = [reader.leaf for watcher in {self, *watchers} for reader in watcher._counts]
        name = type(self.watched).__name__.lower() if known else DEFAULT_GROUP
        for leaf in optimizers.distinct([*known, *optimizers.leaves(self.watched, name)]):
            if leaf not in known:
                self._counts[RateReader(leaf)] = int(rate_of(leaf.counter))


def watch(optimizer: Any, loop: Loop) -> Watcher:
    return OptimizerWatcher(optimizer, loop)


def resolve(optimizer: Any) -> dict[str, float]:
    return {
        leaf.name: _next_rate(leaf) for leaf in optimizers.distinct([*optimizers.leaves(optimizer)])
    }


def _next_rate(leaf: optimizers.Leaf) -> float:
    # With gradient accumulation, the next update comes at the last of its micro-steps.
    count = (int(rate_of(leaf.counter)) // leaf.accumulation + 1) * leaf.accumulation - 1
    source = leaf.source
    if optimizers.is_schedule(source):
        source = source(leaf.as_count(count))
    elif callable(source):
        source = source()
    return float(leaf.effective(np.array([count]), np.array([rate_of(source)]))[0])
