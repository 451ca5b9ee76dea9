"""Watches a `flax.nnx.Optimizer`, which holds an optax optimizer together with its state."""

from typing import Protocol

from tb_lr_plugin._frameworks.jax import watcher
from tb_lr_plugin._frameworks.loop import Loop, Watcher
from tb_lr_plugin._record.session import Session


class NnxOptimizer(Protocol):
    """The parts of a `flax.nnx.Optimizer` that we rely on."""

    #: The optax optimizer.
    tx: object
    opt_state: object


class NnxWatcher(watcher.OptaxWatcher):
    """The watcher of an optimizer whose state it can read by itself, at each `Recorder.step`."""

    watched: NnxOptimizer

    def __init__(self, optimizer: NnxOptimizer, loop: Loop) -> None:
        super().__init__(optimizer, loop)
        self.transformation = optimizer.tx
        self._noted = False

    def before_first_step(self) -> None:
        """Reads the first state before the attempt begins, since it tells where that starts."""
        self.note(self.watched.opt_state)
        self._noted = True

    def poll(self, session: Session) -> int:
        """Copies the optimizer's state at a `Recorder.step`. Returns 0: steps advance later."""
        if not self._noted:
            self.note(self.watched.opt_state)
        self._noted = False
        return 0  # The steps advance when the states are read.


def watch(optimizer: NnxOptimizer, loop: Loop) -> Watcher:
    """Returns a watcher of an NNX optimizer, which replaces any earlier optax one in `loop`."""
    watcher.make_room(loop)
    return NnxWatcher(optimizer, loop)


def resolve(optimizer: NnxOptimizer) -> dict[str, float]:
    """Returns the learning rate of each group's next update."""
    return watcher.resolve(optimizer.tx, optimizer.opt_state)
