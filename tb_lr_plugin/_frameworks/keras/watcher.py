"""Watches the Keras optimizers of a custom loop."""

from collections.abc import Callable, Sequence

import numpy as np

from tb_lr_plugin._format.records import Setup
from tb_lr_plugin._frameworks.keras import backends, hparams, optimizers, weights, workers
from tb_lr_plugin._frameworks.keras.backends import rate_of
from tb_lr_plugin._frameworks.keras.evidence import KerasEvidence
from tb_lr_plugin._frameworks.keras.probe import Reading
from tb_lr_plugin._frameworks.keras.protocols import KerasOptimizer, Variable
from tb_lr_plugin._frameworks.keras.rates import KerasRateReader
from tb_lr_plugin._frameworks.keras.updates import Interval, UpdateCounter
from tb_lr_plugin._frameworks.loop import Loop, Watcher
from tb_lr_plugin._frameworks.patches import Patches
from tb_lr_plugin._record.rates import DEFAULT_GROUP
from tb_lr_plugin._record.session import Session


class LoopSteps(UpdateCounter):
    """The counter of the updates of all Keras optimizers in one loop, which share its steps."""

    def __init__(self, optimizer: KerasOptimizer, loop: Loop) -> None:
        super().__init__(backends.name_of(optimizer))
        self._first_optimizer, self._loop = optimizer, loop
        self.has_stepped = False
        #: The attempt that last got the hardware and the settings, and for how many optimizers.
        self.introduced: tuple[Session, int] | None = None

    def _record(self, interval: Interval, reading: Reading, counts: list[int]) -> None:
        """Records an interval's updates, and then runs the actions that waited for them.

        A counter that went back means a restore, and begins a new attempt. The first update of an
        attempt also logs the hardware and the hyperparameters.
        """
        if any(now < before for now, before in zip(counts, self.counts, strict=True)):
            # A checkpoint was restored, and each call since has made one update.
            self.counts = [max(count - interval.calls, 0) for count in counts]
            self._loop.begin_again()
        if interval.calls:
            session = self._loop.session
            if self.introduced != (session, len(self.readers)):
                self.introduced = session, len(self.readers)
                session.set_up(Setup(*workers.hardware(self._first_optimizer)))
                session.log_hparams(hparams.of_training(self.leaves))
            self._advance(session, counts, reading)
        for action in interval.actions:
            action()


class KerasOptimizerWatcher(Watcher):
    """The watcher of a Keras optimizer. The first one in a loop does the counting for all."""

    watched: KerasOptimizer

    def __init__(self, watched: KerasOptimizer, loop: Loop) -> None:
        super().__init__(watched, loop)
        first = next((w for w in loop.watchers if isinstance(w, KerasOptimizerWatcher)), None)
        self._steps: LoopSteps = first._steps if first else LoopSteps(watched, loop)
        self._counts_for_all = first is None
        self._patches = Patches()
        loop.on_close(self._patches.undo)
        self._evidence = KerasEvidence()
        self._find_leaves()

    def counter(self) -> int | None:
        """Returns the highest count of updates among the loop's Keras optimizers."""
        if not self._steps.has_stepped:
            self._steps.counts = [leaf.count() for leaf in self._steps.leaves]
        return self._steps.counter

    def catch_up(self) -> None:
        """Records pending updates, warns of an ignored schedule change, and logs a snapshot."""
        steps = self._steps
        if not self._counts_for_all:
            return
        if steps.has_stepped:
            steps.take(0)  # It shows a restore that no step has followed yet.
            steps.read()
        for reader in steps.readers:
            reader.check(self.loop.faults)
        if steps.introduced and self.loop.begun:
            self._evidence.look(self.loop.session, steps.leaves, steps.counts)

    def before_first_step(self) -> None:
        """Sets the counts to start from, so that at most one update so far counts as new."""
        # Over one update since `watch` is taken for a checkpoint that was restored in between.
        self._find_leaves()
        steps = self._steps
        pairs = zip(steps.counts, [leaf.count() for leaf in steps.leaves], strict=True)
        steps.counts = [now if now == before else max(now - 1, 0) for before, now in pairs]
        steps.has_stepped = True

    def poll(self, session: Session) -> int:
        """Copies the counters and rates at a `Recorder.step`. Returns 0: steps advance later."""
        if self._counts_for_all:
            self._steps.has_stepped = True
            self._steps.take(1)
            if not self._steps.introduced:  # What is wrong with the rate is said at once.
                self._steps.read()
        return 0  # The steps advance when the counters are read.

    def defer(self, action: Callable[[], None]) -> bool:
        """Queues `action` behind updates not yet read from the device. False if there are none."""
        if waiting := self._steps.waiting:
            waiting[-1].actions.append(action)
        return bool(waiting)

    def weights(self) -> Sequence[Variable]:
        """Returns the variables that the optimizer trains."""
        return [weight for leaf in optimizers.leaves(self.watched) for weight in leaf.variables()]

    def sample(self) -> object:
        """Returns checksums of a few weights, which tell whether the weights have changed."""
        return weights.sample(self.weights())

    def _find_leaves(self) -> None:
        """Takes in the optimizers inside this one. A MultiOptimizer knows them once it is built."""
        known = self._steps.leaves
        name = type(self.watched).__name__.lower() if known else DEFAULT_GROUP
        for leaf in optimizers.new_among(optimizers.leaves(self.watched, name), known):
            self._steps.add(KerasRateReader(leaf, self._patches), leaf.count())


def watch(optimizer: KerasOptimizer, loop: Loop) -> Watcher:
    """Returns a watcher that records each of a Keras optimizer's updates in `loop`."""
    return KerasOptimizerWatcher(optimizer, loop)


def resolve(optimizer: KerasOptimizer) -> dict[str, float]:
    """Returns the rate of the next update, by name, for each optimizer inside any wrappers."""
    leaves = optimizers.distinct(optimizers.leaves(optimizer))
    return {leaf.name: _next_rate(leaf) for leaf in leaves}


def _next_rate(leaf: optimizers.Leaf) -> float:
    """Returns the effective learning rate that an optimizer's next update will apply."""
    # With gradient accumulation, the next update comes at the last of its micro-steps.
    count = (leaf.count() // leaf.accumulation + 1) * leaf.accumulation - 1
    source = leaf.source
    if optimizers.is_schedule(source):
        source = source(leaf.as_count(count))
    elif callable(source):
        source = source()
    return float(leaf.effective(np.array([count]), np.array([rate_of(source)]))[0])
