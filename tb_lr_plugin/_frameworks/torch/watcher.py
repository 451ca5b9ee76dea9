"""`Recorder.watch` for a torch optimizer."""

from __future__ import annotations

from collections import deque
from typing import Any

import torch

from tb_lr_plugin._checkpoints.formats.torch import Details
from tb_lr_plugin._format.records import Setup
from tb_lr_plugin._frameworks.loop import Loop, Watcher
from tb_lr_plugin._frameworks.torch import engines, optimizers, schedulers, weights
from tb_lr_plugin._frameworks.torch.optimizers import resolve
from tb_lr_plugin._frameworks.torch.rates import Updates
from tb_lr_plugin._record.session import Session

__all__ = ["resolve", "watch"]

_SAMPLED_TENSORS = 4
_SAMPLED_WEIGHTS = 64
_REMEMBERED_SAVES = 1000


def watch(optimizer: Any, loop: Loop) -> OptimizerWatcher:
    return OptimizerWatcher(optimizer, loop)


class OptimizerWatcher(Watcher):
    """The watcher of a torch optimizer. The hooks count the steps.

    This finds the run's place after `load_state_dict`. SGD's state does not say how old it is, so
    a few weights are noted with every `state_dict`.
    """

    def __init__(self, optimizer: Any, loop: Loop, implied: bool = False) -> None:
        super().__init__(optimizer, loop)
        first = next((w for w in loop.watchers if isinstance(w, OptimizerWatcher)), None)
        self.updates: Updates = first.updates if first else Updates(self._session, loop.faults)
        #: The run's watchers whose optimizers were loaded and have not found their place since.
        self.restored: set[OptimizerWatcher] = first.restored if first else set()
        known = len(self.updates.hooks)
        self.hooks = self.updates.follow(optimizer, implied)
        self._set_up: Session | None = None
        self._saved: deque[tuple[list[torch.Tensor], int]] = deque(maxlen=_REMEMBERED_SAVES)
        self._handles = []
        if len(self.updates.hooks) > known:
            self._handles = [
                self.hooks.optimizer.register_state_dict_post_hook(self._saving),
                self.hooks.optimizer.register_load_state_dict_post_hook(self._loaded),
            ]

    def counter(self) -> int:
        return self.hooks.counter()

    def catch_up(self) -> None:
        while self.restored:
            self.restored.pop()._find_place()
        self.updates.look()

    def poll(self, session: Session) -> int:
        self.updates.end_step()
        return 0

    def sample(self) -> object:
        return weights.sample(self._few_weights())

    def is_sharded(self) -> bool:
        return engines.is_sharded(self.hooks.optimizer)

    def details(self) -> Details:
        scheduler = self.hooks.scheduler
        if scheduler is None:
            return {}
        alone = len(self.updates.hooks) == 1
        return {"scheduler": schedulers.small_state(scheduler) if alone else {}}

    def close(self) -> None:
        for handle in self._handles:
            handle.remove()
        self.updates.close()

    def _session(self) -> Session:
        if self.restored:
            self.catch_up()
        session = self.loop.session
        if session is not self._set_up:
            self._set_up = session
            self.updates.end_step()
            joined = torch.distributed.is_available() and torch.distributed.is_initialized()
            replicas = torch.distributed.get_world_size() if joined else 1
            session.set_up(Setup(replicas, next((p.device.type for p in self._weights()), None)))
        return session

    def _saving(self, optimizer: Any, state: Any) -> None:
        with self.loop.faults.guard("follow the optimizer's state"):
            count = self.hooks.counter()
            if not self.restored and (not self._saved or self._saved[-1][1] != count):
                self._saved.append((self._sample(), count))

    def _loaded(self, optimizer: Any) -> None:
        # The model may be loaded after its optimizer, so the weights are looked at later.
        self.restored.add(self)

    def _find_place(self) -> None:
        now = self._sample()
        alike = (count for sample, count in reversed(self._saved) if _same(sample, now))
        count = optimizers.own_count(self.hooks.optimizer) or next(alike, 0)
        if count != self.hooks.count or not count:
            self.loop.begin_again()
        self.hooks.count = count

    def _weights(self) -> list[torch.Tensor]:
        return [p for group in self.hooks.optimizer.param_groups for p in group["params"]]

    def _few_weights(self) -> list[torch.Tensor]:
        trained = [p for p in self._weights() if p.requires_grad and weights.is_at_hand(p)]
        return trained[:: -(len(trained) // _SAMPLED_TENSORS + 1)]

    def _sample(self) -> list[torch.Tensor]:
        return [
            p.detach().reshape(-1)[:: p.numel() // _SAMPLED_WEIGHTS + 1].clone()
            for p in self._few_weights()
        ]


def _same(one: list[torch.Tensor], other: list[torch.Tensor]) -> bool:
    return bool(one) and [part.tolist() for part in one] == [part.tolist() for part in other]
