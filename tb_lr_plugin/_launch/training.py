"""One training of a plain torch script: its Recorder, and the weights that it updates."""

import weakref
from collections.abc import Mapping

import torch

from tb_lr_plugin import Recorder
from tb_lr_plugin._launch import weights
from tb_lr_plugin._launch.pending import Pending, PendingSave
from tb_lr_plugin._launch.tally import Tally

#: This many tensors tell whether the weights changed between a score and a save.
_SAMPLED_TENSORS = 4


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
        self._weights.append(list(map(weakref.ref, _weights_of(optimizer))))

    def wraps_or_is_wrapped_by(self, optimizer: torch.optim.Optimizer) -> bool:
        """Whether it and a watched optimizer make one update between them, as Lookahead's do."""
        return any(_holds(w, optimizer) or _holds(optimizer, w) for w in self._optimizers)

    def shares_weights_with(self, optimizer: torch.optim.Optimizer) -> bool:
        """Whether the optimizer has any weight that one of this run's optimizers has."""
        known = {id(reference()) for references in self._weights for reference in references}
        return not known.isdisjoint(map(id, _weights_of(optimizer)))

    def sample(self) -> object:
        """Returns a few of the present weights, to compare with `==`."""
        trained = self._all_trained()
        return weights.samples(trained[:: -(len(trained) // _SAMPLED_TENSORS + 1)])

    def inspect(self, saved: object, path: str) -> PendingSave:
        """Notes which of the present weights are in an object that was just saved at `path`."""
        held = weights.held_by(saved, self._all_trained())
        trained = [frozenset(map(id, some)) for some in self._trained()]
        is_optimizer = isinstance(saved, Mapping) and set(saved) == {"state", "param_groups"}
        return PendingSave([path], held, trained, self.sample(), is_optimizer)

    def log(self, pending: Pending) -> None:
        """Hands a step's metrics and saves to the Recorder, and counts what had to be left out."""
        self._tally.repeated.update(pending.repeated)
        metrics = {n: value for n, value in pending.metrics.items() if n not in pending.repeated}
        epoch = self._epoch(metrics.pop("epoch")) if "epoch" in metrics else None
        if metrics:
            self.recorder.log_metrics(metrics, epoch)
            self._tally.metrics.update(metrics.keys())
        live = pending.saves_of_live_weights()
        for save in pending.saves:
            if (path := save.path) is None:
                continue
            if save in live:
                self.recorder.log_checkpoint(path)
                self._tally.saves += 1
            elif not any(save.held and save.held <= other.held for other in live):
                self._tally.pass_over(path)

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
            [w for w in some if w is not None and weights.is_readable(w) and w.requires_grad]
            for some in [*alive, *map(_weights_of, self._optimizers)]
        ]

    def _all_trained(self) -> list[torch.Tensor]:
        """Returns the weights that are not frozen, of all optimizers, each once."""
        return list({id(w): w for some in self._trained() for w in some}.values())


def _weights_of(optimizer: torch.optim.Optimizer) -> list[torch.Tensor]:
    """Returns the weights of all the optimizer's groups."""
    return [weight for group in optimizer.param_groups for weight in group["params"]]


def _holds(outer: object, inner: object) -> bool:
    """Whether `inner` is one of the attributes of `outer`."""
    return any(value is inner for value in vars(outer).values())
