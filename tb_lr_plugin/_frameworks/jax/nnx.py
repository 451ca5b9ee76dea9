"""Watches a `flax.nnx.Optimizer`, which holds an optax optimizer together with its state."""

from typing import Any

from tb_lr_plugin._frameworks.jax import watcher
from tb_lr_plugin._frameworks.loop import Loop, Watcher
from tb_lr_plugin._record.session import Session


class NnxWatcher(watcher.OptaxWatcher):
    """The watcher of an optimizer whose state it can read by itself, at each `Recorder.step`."""

    def __init__(self, optimizer: Any, loop: Loop) -> None:
        super().__init__(optimizer, loop)
        self.transformation = optimizer.tx
        self._noted = False

    def before_first_step(self) -> None:
        """Reads the first state before the attempt begins, since it tells where that starts."""
        self.note(self.watched.opt_state)
        self._noted = True

    def poll(self, session: Session) -> int:
        if not self._noted:
            self.note(self.watched.opt_state)
        self._noted = False
        return 0  # The steps advance when the states are read.


def watch(optimizer: Any, loop: Loop) -> Watcher:
    watcher.make_room(loop)
    return NnxWatcher(optimizer, loop)


def resolve(optimizer: Any) -> dict[str, float]:
    return watcher.resolve(optimizer.tx, optimizer.opt_state)
