"""One training of a plain torch script: its Recorder, and the weights that it updates."""

import os
import weakref
from collections.abc import Mapping

import torch

from tb_lr_plugin import Recorder
from tb_lr_plugin._frameworks.torch import optimizers
from tb_lr_plugin._frameworks.torch.weights import few_of, is_at_hand
from tb_lr_plugin._launch import weights
from tb_lr_plugin._launch.pending import Pending, PendingSave
from tb_lr_plugin._launch.tally import Tally


class Training:
    """The optimizers that belong to one run, and the Recorder that watches them.

    It refers to the script's objects weakly, so that it keeps none of them in memory.
    """

    def __init__(self, recorder: Recorder, tally: Tally) -> None:
        self.recorder, self._tally = recorder, tally
        self.has_a_score = False
        #: An exit hook will log what is still pending when the script ends.
        self.logs_at_exit = False
        self._optimizers: weakref.WeakSet[torch.optim.Optimizer] = weakref.WeakSet()
        #: Each optimizer's weights. A script often saves them after it has dropped the optimizer.
        self._weights: list[list[weakref.ref[torch.Tensor]]] = []
        self._first_epoch: int | None = None

    def watch(self, optimizer: torch.optim.Optimizer) -> None:
        """Has the Recorder record an optimizer's learning rate, and remembers its weights."""
        self.recorder.watch(optimizer)
        self._optimizers.add(optimizer)
        self._weights.append(list(map(weakref.ref, optimizers.tensors(optimizer))))

    def wraps_or_is_wrapped_by(self, optimizer: torch.optim.Optimizer) -> bool:
        """Whether `optimizer` and a watched one make one update together, as with Lookahead."""
        return any(_holds(w, optimizer) or _holds(optimizer, w) for w in self._optimizers)

    def shares_weights_with(self, optimizer: torch.optim.Optimizer) -> bool:
        """Whether the optimizer has any weight that one of this run's optimizers has."""
        known = {id(reference()) for references in self._weights for reference in references}
        return not known.isdisjoint(map(id, optimizers.tensors(optimizer)))

    def sample(self) -> object:
        """Returns a few of the present weights, to compare with `==`."""
        return weights.samples(few_of(self._all_trained()[::-1]))

    def inspect(self, saved: object, path: str) -> PendingSave:
        """Notes which of the present weights are in an object that was just saved at `path`."""
        held = weights.held_by(saved, self._all_trained())
        trained = [frozenset(map(id, some)) for some in self._trained()]
        is_optimizer = isinstance(saved, Mapping) and set(saved) == {"state", "param_groups"}
        return PendingSave([path], held, trained, self.sample(), is_optimizer)

    def log(self, pending: Pending) -> None:
        """Hands a step's metrics and saves to the Recorder, and counts what had to be left out."""
        metrics = pending.metrics
        for name in pending.repeated:
            del metrics[name]
            self._tally.repeated.add(name)
        epoch = self._epoch(metrics.pop("epoch")) if "epoch" in metrics else None
        if metrics:
            self.recorder.log_metrics(metrics, epoch)
            self._tally.metrics.update(metrics)
        if pending.saves:
            self._log_saves(pending)

    def _log_saves(self, pending: Pending) -> None:
        """Logs the saved files that hold the step's weights, and notes the names of the others."""
        live = pending.saves_of_live_weights()
        for save in pending.saves:
            if (path := save.path) is None:
                continue
            if save in live:
                self.recorder.log_checkpoint(path)
                self._tally.saves += 1
            elif not any(save.held and save.held <= other.held for other in live):
                self._tally.passed_over.add(os.path.basename(path))

    def _epoch(self, number: float) -> int | None:
        """Returns the script's epoch counted from 1, or None if it is no whole number."""
        if not float(number).is_integer():
            return None
        if self._first_epoch is None:
            self._first_epoch = int(number)
        return int(number) + (self._first_epoch == 0)

    def _trained(self) -> list[list[torch.Tensor]]:
        """Returns, for each optimizer, the weights that are not frozen."""
        alive = [[reference() for reference in references] for references in self._weights]
        # A group may have been added since an optimizer's first step.
        return [
            [w for w in some if w is not None and is_at_hand(w) and w.requires_grad]
            for some in [*alive, *map(optimizers.tensors, self._optimizers)]
        ]

    def _all_trained(self) -> list[torch.Tensor]:
        """Returns the weights that are not frozen, of all optimizers, each once."""
        return list({id(w): w for some in self._trained() for w in some}.values())


def _holds(outer: object, inner: object) -> bool:
    """Whether `inner` is one of the attributes of `outer`."""
    return any(value is inner for value in vars(outer).values())
