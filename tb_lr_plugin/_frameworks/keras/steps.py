"""Counts the updates of `fit`, from around `model.train_function`.

No callback runs between the start and the end of that call, so their order cannot matter.
"""

from collections.abc import Callable
from typing import Any

from tb_lr_plugin._frameworks.keras import backends, optimizers
from tb_lr_plugin._frameworks.keras.backends import rate_of
from tb_lr_plugin._frameworks.keras.rates import RateReader, Reader
from tb_lr_plugin._frameworks.patches import unwrapped
from tb_lr_plugin._record.session import Session

#: On JAX: the trainable, the other, the optimizer's and the metrics' variables.
State = tuple[list[Any], ...]


class Steps:
    """The counter of one compiled step's updates. Compiling again calls for a new one."""

    def __init__(self, model: Any, undisturbed: bool) -> None:
        """`undisturbed` says that no code of the user's runs between two batches of an epoch."""
        function = unwrapped(getattr(model, "train_function", None))
        self.readers = [
            RateReader(leaf, model, function) for leaf in optimizers.leaves_of_model(model)
        ]
        self._counters = [reader.leaf.counter for reader in self.readers]
        self.counts = [int(rate_of(counter)) for counter in self._counters]
        #: The step is Keras's own.
        self.is_stock = backends.is_stock(type(model).train_step) and "train_step" not in vars(
            model
        )
        self.batches_per_call = int(rate_of(getattr(model, "steps_per_execution", None) or 1))
        #: Each call makes exactly one micro-step of every optimizer.
        single = self.is_stock and self.batches_per_call == 1
        self._regular = single and _is_regular(model, self.leaves)
        self._predictable = self._regular and undisturbed
        #: The counters go unread until the epoch ends: a read costs a tenth of a small step.
        self._coasting = False
        # During `fit` on JAX the variables are empty, and their values travel with the call.
        self._slots: dict[int, tuple[int, int]] = {}
        if backends.name_of(model) == "jax":
            held = {1: model.non_trainable_variables, 2: getattr(model.optimizer, "variables", [])}
            self._slots = {id(v): (k, i) for k, vs in held.items() for i, v in enumerate(vs)}
        self._arrays: dict[int, tuple[Any, float]] = {}
        self._held: dict[int, float] = {}
        self._model, self._unbuilt = model, not self._slots

    @property
    def leaves(self) -> list[optimizers.Leaf]:
        return [reader.leaf for reader in self.readers]

    @property
    def counter(self) -> int:
        """The most updates that one of the optimizers has made."""
        pairs = zip(self.readers, self.counts, strict=True)
        return max((count // reader.leaf.accumulation for reader, count in pairs), default=0)

    def before(self, state: State | None) -> None:
        for reader in self.readers:
            reader.forget_reads()
        if self._coasting:
            return
        if state is not None and self._regular:
            # Reading an array waits for its step. One that nobody replaced needs no reading.
            self._arrays = {
                key: known
                for key, known in self._arrays.items()
                if self._at(state, key) is known[0]
            }
        elif not self._regular:
            self.counts = self._count(self._reader(state))

    def after(self, session: Session, state: State | None) -> None:
        if self._coasting:
            self._coast(session, state)
            return
        if state is not None and self._regular:
            counters = set(map(id, self._counters))
            self._arrays = {
                key: (self._at(state, key), value + (key in counters))
                for key, (_, value) in self._arrays.items()
            }
        if self._unbuilt:
            self._add_late_optimizers()
        read = self._reader(state)
        now = self._count(read)
        before = self.counts
        if self._regular:  # A callback may have set a counter since the last call.
            before = [new - (new != old) for old, new in zip(before, now, strict=True)]
        self._record(session, before, now, read)
        self._coasting = self._predictable and now == [count + 1 for count in before]

    def epoch_ended(self) -> None:
        """Any callback may now set a counter or a rate."""
        self._coasting, self._arrays = False, {}

    def ran_out(self, session: Session) -> None:
        """For a call that raised, perhaps after some updates. On JAX those are lost with it."""
        if not self._slots:
            self._record(session, self.counts, self._count(rate_of), rate_of)

    def poll(self, session: Session) -> None:
        """For a `fit` of the user's own, which does not call `train_function`.

        Call it as each batch begins: it takes a variable rate as it was at the last call.
        """
        now = self._count(rate_of)
        held = self._held
        self._record(
            session, self.counts, now, lambda v: held[id(v)] if id(v) in held else rate_of(v)
        )
        sources = (reader.leaf.source for reader in self.readers)
        self._held = {id(source): rate_of(source) for source in sources if not callable(source)}

    def close(self) -> None:
        for reader in self.readers:
            reader.close()

    def _coast(self, session: Session, state: State | None) -> None:
        counts, updates = self.counts, 0
        for index, reader in enumerate(self.readers):
            count = counts[index]
            counts[index] = count + 1
            if reader.repeat(session, count):
                updates = 1
            else:
                updates |= reader.record(session, count, count + 1, self._reader(state))
        session.advance(updates)

    def _add_late_optimizers(self) -> None:
        """A MultiOptimizer may learn of its optimizers only in the first step, which builds it."""
        self._unbuilt = False
        known = self.leaves
        for leaf in optimizers.distinct([*known, *optimizers.leaves_of_model(self._model)]):
            if leaf not in known:
                self.readers.append(RateReader(leaf, self._model))
                self._counters.append(leaf.counter)
                self.counts.append(0)

    def _record(self, session: Session, before: list[int], now: list[int], read: Reader) -> None:
        self.counts = now
        updates = 0
        for reader, start, end in zip(self.readers, before, now, strict=True):
            updates = max(updates, reader.record(session, start, end, read))
        session.advance(updates)

    def _count(self, read: Reader) -> list[int]:
        return [int(read(counter)) for counter in self._counters]

    def _at(self, state: State, key: int) -> Any:
        kind, index = self._slots[key]
        return state[kind][index]

    def _reader(self, state: State | None) -> Callable[[Any], float]:
        if state is None:
            return rate_of

        def read(variable: Any) -> float:
            key = id(variable)
            if key not in self._slots:
                return rate_of(variable)
            if key not in self._arrays or not self._regular:
                array = self._at(state, key)
                self._arrays[key] = array, float(array)
            return self._arrays[key][1]

        return read


def _is_regular(model: Any, leaves: list[optimizers.Leaf]) -> bool:
    own = [leaf.optimizer for leaf in optimizers.leaves(model.optimizer)]
    return (
        [leaf.optimizer for leaf in leaves] == own
        and not any(leaf.scaled for leaf in leaves)
        and not getattr(model, "autotune_steps_per_execution", False)
        and bool(model.trainable_weights)
    )
