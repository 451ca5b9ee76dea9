"""Finds the rate that one optimizer applied in each update.

A variable is simply read. A schedule or a callable is watched at the place where the optimizer
asks it. If that happens eagerly, we see the very value. If it happens while a step is traced, the
step keeps that version of it for good, and so do we.
"""

import copy
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tb_lr_plugin._analysis.series import Floats
from tb_lr_plugin._frameworks import hidden_state
from tb_lr_plugin._frameworks.keras import backends
from tb_lr_plugin._frameworks.keras.backends import Evaluator, UnknowableError, rate_of
from tb_lr_plugin._frameworks.keras.optimizers import Leaf, is_schedule
from tb_lr_plugin._frameworks.patches import Patches
from tb_lr_plugin._record.faults import Faults
from tb_lr_plugin._record.rates import SeriesBuffer
from tb_lr_plugin._record.session import Session

Reader = Callable[[Any], float]

# While no callback runs, only another thread can assign a variable rate. It is read this seldom.
_REREAD = 16

_RETRACED = (
    "The rate is not shown from here on: the step was traced again after the schedule changed, "
    "and which of the two versions a batch gets depends on its shape."
)
_CALLABLE_ON_JAX = "The rate is not shown: it comes from a callable that computes it in the step."
_TRACED_UNSEEN = (
    "The rate is not shown: it comes from a callable, and the step was traced before we could see "
    "which value it took."
)


@dataclass
class Trace:
    """The source of the rate, as a compiled step has it."""

    source: Any
    #: Its plain attributes at the time.
    settings: dict[str, Any]
    #: A shallow copy of a schedule, or what a callable returned if that was a plain number.
    frozen: Any
    evaluator: Evaluator | None = None
    unknown: str | None = None

    @staticmethod
    def of(source: Any) -> "Trace":
        schedule = is_schedule(source)
        return Trace(source, _settings(source), copy.copy(source) if schedule else None)

    def matches(self, other: "Trace") -> bool:
        constants = [t.frozen if isinstance(t.frozen, float) else None for t in (self, other)]
        same_source = self.source is other.source and self.settings == other.settings
        return same_source and constants[0] == constants[1]


# A trace outlives a `fit`. By optimizer: the compiled step that has it, and the trace.
_TRACES: weakref.WeakKeyDictionary[Any, tuple[weakref.ref[Any], Trace]] = (
    weakref.WeakKeyDictionary()
)


class RateReader:
    """The reader of one optimizer's rate. It watches the optimizer until it is closed."""

    def __init__(self, leaf: Leaf, model: Any = None, compiled_step: Any = None) -> None:
        self.leaf = leaf
        self._model, self._compiled_step = model, compiled_step
        self._session: Session | None = None
        self._buffer = SeriesBuffer(leaf.name)
        self._described: object = None
        #: What gave the last update's rate, if it will give the next one's too.
        self._repeated: Evaluator | float | None = None
        self._previous: Evaluator | float | None = None
        self._eager: dict[int, float] = {}
        self._new_trace: Trace | None = None
        #: The schedule that was last found safe to ask at each step.
        self._stateless: object = None
        step, trace = _TRACES.get(leaf.optimizer, (None, None))
        self._trace = trace if step and compiled_step and step() is compiled_step else None
        self._patches = Patches()
        self._patches.wrap(leaf.optimizer, leaf.hook, self._asked)

    def close(self) -> None:
        self._patches.undo()

    @property
    def traced(self) -> Evaluator | None:
        """Gives the rate as the compiled step does, once an update has been recorded."""
        return self._trace.evaluator if self._trace and not self._trace.unknown else None

    def forget_reads(self) -> None:
        """What a callback has read of the rate is not what the coming update applies."""
        self._eager.clear()

    def record(self, session: Session, before: int, after: int, read: Reader = rate_of) -> int:
        """Notes the updates that took the counter from `before` to `after`, and counts them."""
        if self._new_trace:
            self._adopt(session)
        every = self.leaf.accumulation
        counts = range(before + (every - 1 - before) % every, after, every)
        if not counts:
            return 0
        if session is not self._session:
            self._session, self._described = session, None
            self._buffer = session.track(self.leaf.name, self._resolve)
        source = self._trace.source if self._trace else self.leaf.source
        note = None
        try:
            tokens = self._tokens(source, counts, read)
        except UnknowableError as error:
            tokens, note = [], str(error)
        for step, token in enumerate(tokens, session.step + 1):
            self._buffer.pending.append((step, token))
        last = tokens[-1][1] if tokens and every == 1 else None
        steady = not callable(source) and backends.is_stock(type(self.leaf.optimizer))
        lasting = isinstance(last, Evaluator) or (steady and last == self._previous)
        self._repeated, self._previous = last if lasting else None, last
        self._eager.clear()
        if self._described != (id(source), note):
            self._described = id(source), note
            session.describe(self.leaf.describe(self._model, source, note))
            if note:
                session.faults.warn(note)
        return len(counts)

    def repeat(self, session: Session, count: int) -> bool:
        """A short cut for `record` of one update, where no callback has run since the last."""
        rate = self._repeated
        if rate is None or self._new_trace or (type(rate) is float and count % _REREAD == 0):
            return False
        self._buffer.pending.append((session.step + 1, (count, rate)))
        return True

    def check(self, faults: Faults) -> None:
        """Warns of a change to the rate that the compiled step cannot see."""
        trace, source = self._trace, self.leaf.source
        if trace and (source is not trace.source or _settings(source) != trace.settings):
            faults.warn(
                "the learning rate's schedule was changed after the training step was traced, so "
                "the optimizer still applies the old one, and that is what is recorded. Compile "
                "the model again, or keep what changes in a variable."
            )

    def _tokens(self, source: Any, counts: range, read: Reader) -> list[tuple[int, Any]]:
        if self._trace and self._trace.unknown:
            raise UnknowableError(self._trace.unknown)
        if not callable(source):
            rate = read(source)
            return [(count, rate) for count in counts]
        if self._trace is None and all(count in self._eager for count in counts):
            return [(count, self._eager[count]) for count in counts]
        if self._trace is None and self.leaf.backend == "torch" and is_schedule(source):
            if source is not self._stateless:
                _require_pure(source)
                self._stateless = source
            evaluator = backends.one_by_one(copy.copy(source), self.leaf.count_dtype)
        else:
            evaluator = self._evaluator(source)
        if evaluator.live:
            return list(zip(counts, evaluator.evaluate(np.array(counts)).tolist(), strict=True))
        return [(count, evaluator) for count in counts]

    def _evaluator(self, source: Any) -> Evaluator:
        unseen = self._trace is None
        trace = self._trace = self._trace or Trace.of(source)
        if trace.evaluator is None:
            try:
                trace.evaluator = self._freeze(trace, unseen)
            except UnknowableError as error:
                trace.unknown = str(error)
                raise
            except Exception as error:
                trace.unknown = f"The rate is not shown: evaluating its schedule raised {error!r}."
                raise UnknowableError(trace.unknown) from error
        return trace.evaluator

    def _freeze(self, trace: Trace, unseen: bool) -> Evaluator:
        backend, dtype = self.leaf.backend, self.leaf.count_dtype
        if is_schedule(trace.source):
            # A copy from before the step's own call starts where that call did.
            _require_pure(trace.frozen, copied=not unseen)
            return backends.freeze(backend, trace.frozen, dtype)
        if isinstance(trace.frozen, float):
            return Evaluator(lambda counts: np.full(len(counts), trace.frozen))
        if unseen or backend != "tensorflow":
            raise UnknowableError(_TRACED_UNSEEN if unseen else _CALLABLE_ON_JAX)
        _require_pure(trace.source)
        return backends.freeze(backend, lambda _: trace.source(), dtype)

    def _resolve(self, tokens: Sequence[tuple[int, Any]]) -> Floats:
        counts = np.array([count for count, _ in tokens], np.int64)
        rates = np.empty(len(tokens))
        deferred: dict[Evaluator, list[int]] = {}
        for index, (_, rate) in enumerate(tokens):
            if isinstance(rate, Evaluator):
                deferred.setdefault(rate, []).append(index)
            else:
                rates[index] = rate
        for evaluator, indices in deferred.items():
            rates[indices] = evaluator.evaluate(counts[indices])
        return self.leaf.effective(counts, rates)

    def _adopt(self, session: Session) -> None:
        new, self._new_trace = self._new_trace, None
        if new is None:
            return
        if self._trace is None:
            self._trace = new
            if self._compiled_step is not None:
                _TRACES[self.leaf.optimizer] = weakref.ref(self._compiled_step), new
            if isinstance(new.frozen, float):
                session.faults.warn(
                    f"the learning rate is a callable, which a compiled step calls only when it is "
                    f"traced, so the rate stays at {new.frozen:g}. Use a LearningRateSchedule."
                )
        elif not self._trace.matches(new):
            self._trace.unknown = _RETRACED

    def _asked(self, original: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        leaf = self.leaf
        if backends.is_compiling(leaf.backend) or arguments[:1] not in ((), ("learning_rate",)):
            return original(*arguments, **options)
        trace = Trace.of(leaf.source)
        result = original(*arguments, **options)
        try:
            self._see(trace, leaf.hook_rate(result))
        except Exception:  # We are inside the user's step. `record` copes with having seen nothing.
            self._eager.clear()
        return result

    def _see(self, trace: Trace, rate: Any) -> None:
        leaf = self.leaf
        count = leaf.counter.value if leaf.backend == "jax" else leaf.counter
        if backends.is_tracing(leaf.backend, count, rate):
            if not callable(trace.source):
                trace.source = leaf.source  # A legacy optimizer makes its variable only now.
            elif not is_schedule(trace.source):
                trace.frozen = backends.constant(leaf.backend, rate)
            self._new_trace = trace
        elif callable(trace.source) and not is_schedule(rate):
            self._eager[int(rate_of(count))] = rate_of(rate)


def _require_pure(source: Any, copied: bool = False) -> None:
    if (purity := hidden_state.purity(source, copied)).kind != "pure":
        raise UnknowableError(f"The rate is not shown: its schedule {purity.reason}")


def _settings(source: Any) -> dict[str, Any]:
    def is_plain(value: object) -> bool:
        items = value if isinstance(value, list | tuple) else [value]
        return all(isinstance(item, int | float | str | np.number) for item in items)

    attributes = getattr(source, "__dict__", {}) if is_schedule(source) else {}
    return {name: copy.copy(value) for name, value in attributes.items() if is_plain(value)}
