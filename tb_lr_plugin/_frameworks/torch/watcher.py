"""Does `Recorder.watch` for a torch optimizer."""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Callable, Sequence

import torch

from tb_lr_plugin._checkpoints.formats.torch import TorchDetails
from tb_lr_plugin._format.records import Setup
from tb_lr_plugin._frameworks.loop import Loop, Watcher
from tb_lr_plugin._frameworks.torch import (
    hparams,
    optimizers,
    private,
    schedulers,
    sharding,
    weights,
)
from tb_lr_plugin._frameworks.torch.optimizers import resolve
from tb_lr_plugin._frameworks.torch.protocols import TorchOptimizer
from tb_lr_plugin._frameworks.torch.updates import Updates
from tb_lr_plugin._record.session import Session

__all__ = ["resolve", "watch"]

#: So many weights of each of a few tensors are copied at a `state_dict`, and the copies of so many
#: calls are remembered. Both were chosen by eye.
_SAMPLED_WEIGHTS = 64
_REMEMBERED_SAVES = 1000


def watch(optimizer: TorchOptimizer, loop: Loop) -> OptimizerWatcher:
    """Returns a watcher that records each of the optimizer's updates in `loop`."""
    return OptimizerWatcher(optimizer, loop)


class OptimizerWatcher(Watcher):
    """The watcher of a torch optimizer, which it does not keep alive.

    Its `hooks` count the steps. The watcher itself finds the step that the run is at after
    `load_state_dict`. SGD's state does not say how old it is, so a few weights are noted with every
    `state_dict`.
    """

    def __init__(self, optimizer: TorchOptimizer, loop: Loop, implied: bool = False) -> None:
        """Hooks into the optimizer. `implied` says that the user has named only its scheduler."""
        super().__init__(None if implied else optimizer, loop)
        first = next((w for w in loop.watchers if isinstance(w, OptimizerWatcher)), None)
        self.updates: Updates = first.updates if first else Updates(self._session, loop.faults)
        #: The run's watchers whose optimizers were loaded and have not found their place since.
        self.restored: set[OptimizerWatcher] = first.restored if first else set()
        known = len(self.updates.hooks)
        self.hooks = self.updates.follow(optimizer, implied)
        self._set_up: Session | None = None
        self._checksums: object = None
        self._saved: deque[tuple[list[torch.Tensor], int]] = deque(maxlen=_REMEMBERED_SAVES)
        self._handles = []
        unhooked = optimizers.layers(optimizer) if len(self.updates.hooks) > known else []
        for layer in filter(private.takes_state_hooks, unhooked):
            self._handles.append(layer.register_state_dict_post_hook(self._saving))
            self._handles.append(layer.register_load_state_dict_post_hook(self._loaded))

    @property
    def watched(self) -> TorchOptimizer | None:
        """The optimizer that the user has named, or None if there is none or it has been freed."""
        return self._watched() if self._watched else None

    @watched.setter
    def watched(self, optimizer: TorchOptimizer | None) -> None:
        self._watched = None if optimizer is None else weakref.ref(optimizer)

    def counter(self) -> int:
        """Returns how many updates the optimizer has made, as far as they are counted."""
        return self.hooks.counter()

    def catch_up(self) -> None:
        """Finds the run's step after any `load_state_dict`, and records the queued updates."""
        while self.restored:
            self.restored.pop()._find_place()
        self.updates.catch_up()

    def defer(self, action: Callable[[], None]) -> bool:
        """Queues `action` behind the updates that wait for a device, and returns whether it did."""
        return not self.restored and self.updates.defer(action)

    def poll(self, session: Session) -> int:
        """Ends the current step at a `Recorder.step`. It returns 0, as the hooks count updates."""
        self.updates.end_step()
        return 0

    def sample(self) -> object:
        """Returns checksums of a few weights, which tell whether the weights have changed."""
        # That the optimizer has been freed is no change of the weights.
        if (optimizer := self.hooks.optimizer) is not None:
            self._checksums = weights.sample(_few_weights(optimizer))
        return self._checksums

    def weights(self) -> list[torch.Tensor]:
        """Returns the optimizer's parameters, or an empty list once it has been freed."""
        optimizer = self.hooks.optimizer
        return [] if optimizer is None else optimizers.tensors(optimizer)

    def is_sharded(self) -> bool:
        """Whether each rank holds only a part of the optimizer's weights or state."""
        optimizer = self.hooks.optimizer
        return optimizer is not None and sharding.is_sharded(optimizer)

    def details(self) -> TorchDetails:
        """Returns the scheduler's state, for the record of a checkpoint that the user has saved."""
        scheduler = self.hooks.scheduler
        if scheduler is None:
            return {}
        alone = len(self.updates.hooks) == 1
        return {"scheduler": schedulers.small_state(scheduler) if alone else {}}

    def close(self) -> None:
        """Removes the `state_dict` hooks from this optimizer, and the step hooks from all."""
        for handle in self._handles:
            handle.remove()
        self.updates.close()

    def _session(self) -> Session:
        """Returns the current recording session. In a new one, logs devices and hyperparameters."""
        if self.restored:
            self.catch_up()
        session = self.loop.session
        if session is not self._set_up:
            self._set_up = session
            self.updates.end_step()
            hooks, optimizer = min(self.updates.living(), key=lambda pair: pair[0].implied)
            device = next((weight.device.type for weight in optimizers.tensors(optimizer)), None)
            session.set_up(Setup(sharding.world_size(), device))
            with self.loop.faults.guard("read the optimizer's settings"):
                found = hparams.of_optimizer(optimizer) | {"optimizer": hooks.kind}
                session.log_hparams(hparams.plain(found))
        return session

    def _saving(self, optimizer: TorchOptimizer, state: object) -> None:
        """Remembers a few weights with the count of updates, after each `state_dict`."""
        with self.loop.faults.guard("follow the optimizer's state"):
            self.updates.count_waiting()
            count = self.hooks.counter()
            if not self.restored and (not self._saved or self._saved[-1][1] != count):
                self._saved.append((_copies(optimizer), count))

    def _loaded(self, optimizer: TorchOptimizer) -> None:
        """Notes, after each `load_state_dict`, that the run must find its step again."""
        # The model may be loaded after its optimizer, so the weights are looked at later.
        self.restored.add(self)

    def _find_place(self) -> None:
        """Works out the update count after a `load_state_dict`, and logs a resume if it differs."""
        self.updates.count_waiting()
        if (optimizer := self.hooks.optimizer) is None:
            return
        count = optimizers.own_count(optimizer) or self._count_when_saved(optimizer)
        if count != self.hooks.count or not count:
            self.loop.begin_again()
        self.hooks.count = count

    def _count_when_saved(self, optimizer: TorchOptimizer) -> int:
        """Returns the update count at the latest `state_dict` with the current weights, or 0."""
        now = weights.sample(_copies(optimizer)) if self._saved else []
        alike = (count for then, count in reversed(self._saved) if weights.sample(then) == now)
        return next(alike, 0) if now else 0


def _few_weights(optimizer: TorchOptimizer) -> Sequence[torch.Tensor]:
    """Returns a few of the tensors that an optimizer trains, from its last to its first."""
    trained = [
        w for w in optimizers.tensors(optimizer) if w.requires_grad and weights.is_at_hand(w)
    ]
    return weights.few_of(trained[::-1])


def _copies(optimizer: TorchOptimizer) -> list[torch.Tensor]:
    """Returns copies of a few weights. They stay on their device, so nothing waits."""
    return [weights.spread(w, _SAMPLED_WEIGHTS).clone() for w in _few_weights(optimizer)]
