"""Finds the rate that one optimizer applied in each update.

A variable is probed. A schedule or a callable is watched at the place where the optimizer
asks it. If that happens eagerly, we see the very value. If it happens while a step is traced, the
step keeps that version of it for good, and so do we.
"""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from tb_lr_plugin._analysis.series import Floats
from tb_lr_plugin._frameworks import hidden_state
from tb_lr_plugin._frameworks.keras import backends, probe
from tb_lr_plugin._frameworks.keras.backends import Evaluator, UnknowableError, rate_of
from tb_lr_plugin._frameworks.keras.optimizers import Leaf, is_schedule
from tb_lr_plugin._frameworks.keras.protocols import Model
from tb_lr_plugin._frameworks.patches import Patches
from tb_lr_plugin._record.faults import Faults, raise_if_from_handler
from tb_lr_plugin._record.rates import SeriesBuffer
from tb_lr_plugin._record.session import Session

#: The count for which an optimizer has asked its schedule, and the answer, perhaps on a device.
Asked = tuple[object, object]

# A trace outlives a `fit`, so the compiled step keeps its traces, by optimizer's id, under this
# name. A table of ours would keep a model alive through a schedule that refers to it.
_TRACES = "_tb_lr_plugin_traces"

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
class TracedSource:
    """A rate's variable, schedule or callable, as it was when the training step was traced."""

    source: object
    #: Its plain attributes at the time.
    settings: dict[str, object]
    #: A shallow copy of a schedule, or what a callable returned if that was a plain number.
    frozen: object
    evaluator: Evaluator | None = None
    unknown: str | None = None

    @staticmethod
    def of(source: object) -> "TracedSource":
        """Captures a rate's source as it is now, with a copy of it if it is a schedule."""
        schedule = is_schedule(source)
        return TracedSource(source, _settings(source), copy.copy(source) if schedule else None)

    def matches(self, other: "TracedSource") -> bool:
        """Whether two traces saw the same source, with the same settings and constant value."""
        constants = [t.frozen if isinstance(t.frozen, float) else None for t in (self, other)]
        same_source = self.source is other.source and self.settings == other.settings
        return same_source and constants[0] == constants[1]


class KerasRateReader:
    """Finds and records the learning rate that one Keras optimizer applied in each update.

    It watches the optimizer until `patches` are undone.
    """

    def __init__(
        self, leaf: Leaf, patches: Patches, model: Model | None = None, compiled_step: object = None
    ) -> None:
        self.leaf = leaf
        self._model, self._compiled_step = model, compiled_step
        self._session: Session | None = None
        self._buffer = SeriesBuffer(leaf.name)
        self._described: object = None
        self._asked: list[Asked] = []
        #: By count, the rates that were asked for outside a compiled step, once they are read.
        self._eager: dict[int, float] = {}
        #: The schedule that was last found safe to ask at each step.
        self._pure: object = None
        self._new_trace: TracedSource | None = None
        traces = getattr(compiled_step, _TRACES, {})
        self._trace: TracedSource | None = traces.get(id(leaf.optimizer))
        patches.wrap(leaf.optimizer, leaf.hook, self._watch_asking)

    @property
    def source(self) -> object:
        """The variable, schedule or callable that gives the next update its rate."""
        return self._trace.source if self._trace else self.leaf.source

    @property
    def traced(self) -> Evaluator | None:
        """The evaluator of the schedule as the compiled step has it, or None if not yet known."""
        return self._trace.evaluator if self._trace and not self._trace.unknown else None

    @property
    def reads_variables(self) -> bool:
        """Whether the traced schedule reads variables, so each update must be recorded at once."""
        return bool(self._trace and self._trace.evaluator and self._trace.evaluator.live)

    def take_asked(self) -> list[Asked]:
        """Returns and clears the (step count, rate) pairs that the optimizer computed eagerly."""
        asked, self._asked = self._asked, []
        return asked

    def read_asked(self, asked: Sequence[Asked]) -> None:
        """Reads (step count, rate) pairs from the device, and keeps them for `record`.

        Whoever reads `learning_rate` adds a pair too, but for a count that an update then repeats.
        """
        copies = [copy for pair in asked for copy in pair]
        values = probe.numbers(self.leaf.backend, copies) if copies else []
        self._eager = dict(zip(map(int, values[::2]), values[1::2], strict=True))

    def record(
        self,
        session: Session,
        before: int,
        after: int,
        source: object,
        value: float | None,
        known: bool = True,
    ) -> int:
        """Records the rates of the updates from counter `before` to `after`, and counts them.

        `source` gave their rate, and `value` is its value if it is a variable. Unless the variable
        is `known` to have had that value throughout, only the last update gets a point.
        """
        if self._new_trace:
            new, self._new_trace = self._new_trace, None
            self._adopt(new, session.faults)
        every = self.leaf.accumulation
        counts = range(before + (every - 1 - before) % every, after, every)
        if not counts:
            return 0
        if session is not self._session:
            self._session, self._described = session, None
            self._buffer = session.track(self.leaf.name, self._resolve)
        source, note = self._trace.source if self._trace else source, None
        try:
            points = list(enumerate(self._tokens(source, value, counts), session.step + 1))
            self._buffer.pending += points if known or callable(source) else points[-1:]
        except UnknowableError as error:
            note = str(error)
        if self._described != (id(source), note):
            self._described = id(source), note
            session.describe(self.leaf.describe(self._model, source, note))
            if note:
                session.faults.warn(note)
        return len(counts)

    def check(self, faults: Faults) -> None:
        """Warns if the schedule was changed after tracing, so that the compiled step ignores it."""
        trace, source = self._trace, self.leaf.source
        if trace and (source is not trace.source or _settings(source) != trace.settings):
            faults.warn(
                "the learning rate's schedule was changed after the training step was traced, so "
                "the optimizer still applies the old one, and that is what is recorded. Compile "
                "the model again, or keep what changes in a variable."
            )

    def _tokens(
        self, source: object, value: float | None, counts: range
    ) -> list[tuple[int, float | Evaluator]]:
        """Pairs each step count with its rate, or with an evaluator that computes it later.

        Raises UnknowableError if the rate cannot be had safely.
        """
        if self._trace and self._trace.unknown:
            raise UnknowableError(self._trace.unknown)
        if not callable(source):
            rate = rate_of(source) if value is None else value
            return [(count, rate) for count in counts]
        if self._trace is None and all(count in self._eager for count in counts):
            return [(count, self._eager[count]) for count in counts]
        if self._trace is None and self.leaf.backend == "torch" and is_schedule(source):
            if source is not self._pure:
                _require_pure(source)
                self._pure = source
            evaluator = backends.one_by_one(copy.copy(source), self.leaf.count_dtype)
        else:
            evaluator = self._evaluator(source)
        if evaluator.live:
            return list(zip(counts, evaluator.evaluate(np.array(counts)).tolist(), strict=True))
        return [(count, evaluator) for count in counts]

    def _evaluator(self, source: object) -> Evaluator:
        """Returns the cached evaluator of a schedule or callable, or raises UnknowableError."""
        unseen = self._trace is None
        trace = self._trace = self._trace or TracedSource.of(source)
        if trace.evaluator is None:
            try:
                trace.evaluator = self._freeze(trace, unseen)
            except UnknowableError as error:
                trace.unknown = str(error)
                raise
            except Exception as error:
                raise_if_from_handler(error)
                trace.unknown = f"The rate is not shown: evaluating its schedule raised {error!r}."
                raise UnknowableError(trace.unknown) from error
        return trace.evaluator

    def _freeze(self, trace: TracedSource, unseen: bool) -> Evaluator:
        """Builds an evaluator of a traced schedule or callable, or raises UnknowableError.

        `unseen` says that the step was traced before we watched it.
        """
        backend, dtype = self.leaf.backend, self.leaf.count_dtype
        if is_schedule(trace.frozen):
            # A copy from before the step's own call starts where that call did.
            _require_pure(trace.frozen, copied=not unseen)
            return backends.freeze(backend, trace.frozen, dtype)
        if isinstance(trace.frozen, float):
            return Evaluator(lambda counts: np.full(len(counts), trace.frozen))
        if unseen or backend != "tensorflow":
            raise UnknowableError(_TRACED_UNSEEN if unseen else _CALLABLE_ON_JAX)
        function = cast(Callable[[], object], trace.source)
        _require_pure(function)
        return backends.freeze(backend, lambda _: function(), dtype)

    def _resolve(self, tokens: Sequence[tuple[int, float | Evaluator]]) -> Floats:
        """Returns the effective rates for pairs of a step count and a rate or its evaluator."""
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

    def _adopt(self, new: TracedSource, faults: Faults) -> None:
        """Accepts the rate source of the step's latest tracing, or marks the rate as unknown.

        The rate is unknown if an earlier tracing saw another source. A callable that the tracing
        has turned into a constant gets a warning.
        """
        if self._trace is None:
            self._trace = new
            if hasattr(self._compiled_step, "__dict__"):
                vars(self._compiled_step).setdefault(_TRACES, {})[id(self.leaf.optimizer)] = new
            if isinstance(new.frozen, float):
                faults.warn(
                    f"the learning rate is a callable, which a compiled step calls only when it is "
                    f"traced, so the rate stays at {new.frozen:g}. Use a LearningRateSchedule."
                )
        elif not self._trace.matches(new):
            self._trace.unknown = _RETRACED

    def _watch_asking(
        self, original: Callable[..., object], *arguments: object, **options: object
    ) -> object:
        """Wraps the method in which the optimizer works out its rate, and notes what it got."""
        leaf = self.leaf
        if backends.is_compiling(leaf.backend) or arguments[:1] not in ((), ("learning_rate",)):
            return original(*arguments, **options)
        count = leaf.counter.value if leaf.backend == "jax" else leaf.counter
        trace = TracedSource.of(leaf.source) if backends.is_tracing(leaf.backend, count) else None
        result = original(*arguments, **options)
        try:
            if trace:
                self._see_trace(trace, leaf.hook_rate(result))
            elif callable(leaf.source) and not is_schedule(rate := leaf.hook_rate(result)):
                copies = probe.copy_of(leaf.backend, count), probe.copy_of(leaf.backend, rate)
                self._asked.append(copies)
        except Exception as error:  # This is inside the user's step. `record` copes without.
            raise_if_from_handler(error)
        return result

    def _see_trace(self, trace: TracedSource, rate: object) -> None:
        """Notes the source from which a step that is being traced has just taken this rate."""
        if not callable(trace.source):
            trace.source = self.leaf.source  # A legacy optimizer makes its variable only now.
        elif not is_schedule(trace.source):
            trace.frozen = backends.constant(self.leaf.backend, rate)
        self._new_trace = trace


def _require_pure(source: object, copied: bool = False) -> None:
    """Raises UnknowableError unless calling the schedule is known to have no side effects."""
    if (purity := hidden_state.purity(source, copied)).kind != "pure":
        raise UnknowableError(f"The rate is not shown: its schedule {purity.reason}")


def _settings(source: object) -> dict[str, object]:
    """Returns copies of a schedule's plain attributes, to tell later whether they changed."""

    def is_plain(value: object) -> bool:
        items = value if isinstance(value, list | tuple) else [value]
        return all(isinstance(item, int | float | str | np.number) for item in items)

    attributes = getattr(source, "__dict__", {}) if is_schedule(source) else {}
    return {name: copy.copy(value) for name, value in attributes.items() if is_plain(value)}
