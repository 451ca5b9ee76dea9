"""Counts the steps of a run's torch optimizers, names their groups and looks at their schedules."""

import threading
from collections.abc import Callable

from msgspec.structs import replace

from tb_lr_plugin._frameworks.evidence import EvidenceLog
from tb_lr_plugin._frameworks.torch import optimizers
from tb_lr_plugin._frameworks.torch.hooks import OptimizerHooks
from tb_lr_plugin._frameworks.torch.protocols import TorchOptimizer
from tb_lr_plugin._record.faults import Faults
from tb_lr_plugin._record.session import Session
from tb_lr_plugin._record.tensors import TensorQueue


class Updates:
    """The counter that turns the updates of a run's torch optimizers into the run's steps.

    Several optimizers share a step, which ends when one of them updates for the second time.
    A validation, a checkpoint or `end_step` ends it too.

    An update whose rate is a tensor, or that a device may have skipped, is counted later, when
    `queue` is read. Whatever needs the count waits there too, or calls `catch_up` first.
    """

    def __init__(self, session: Callable[[], Session], faults: Faults) -> None:
        self.session, self.faults = session, faults
        self.queue = TensorQueue(faults)
        #: Each optimizer's hooks. A freed optimizer's stay, so that its groups' names stay taken.
        self.hooks: list[OptimizerHooks] = []
        #: The step that an optimizer may still join. A run that finds its place moves past it.
        self.open_step: int | None = None
        #: How many batches make an update, where a trainer says.
        self.accumulation: int | None = None
        self._evidence: EvidenceLog | None = None
        self._training_thread: int | None = None

    def follow(self, optimizer: TorchOptimizer, implied: bool = False) -> OptimizerHooks:
        """Returns the hooks on an optimizer or the one that it wraps, and adds them if need be.

        `implied` says that the user has named only the optimizer's scheduler. Raises TypeError if
        the optimizer takes no hooks.
        """
        layers = optimizers.layers(optimizer)
        for hooks in self.hooks:
            if hooks.optimizer is layers[-1]:
                hooks.implied &= implied
                return hooks
        self.hooks.append(OptimizerHooks(layers, self, implied))
        return self.hooks[-1]

    def living(self) -> list[tuple[OptimizerHooks, TorchOptimizer]]:
        """Returns the hooks whose optimizers have not been freed, each with its optimizer."""
        return [(hooks, held) for hooks in self.hooks if (held := hooks.optimizer) is not None]

    def defer(self, action: Callable[[], object]) -> bool:
        """Queues an action behind the updates that are not yet counted.

        If there are none, it returns False and leaves the action to the caller.
        """
        if not self.queue.waiting:
            return False
        self.queue.add((), lambda _: action())
        return True

    def count_waiting(self) -> None:
        """Reads the queued updates' rates from their device, in one read, and records them."""
        self.queue.read(last_chance=True)

    def catch_up(self) -> None:
        """Records the queued updates, and logs a snapshot of each optimizer's state if due."""
        self.count_waiting()
        log = self._evidence
        # A look may read weights, which a thread that only logs must not do.
        if log and log.is_due() and threading.get_ident() == self._training_thread:
            self._look(log, None)

    def end_step(self) -> None:
        """Makes the next update of any optimizer begin a new step."""
        if self.queue.waiting:
            self.defer(self._close_step)
        else:
            self._close_step()

    def names_for(self, hooks: OptimizerHooks) -> list[str]:
        """Returns an optimizer's group names, the same whichever optimizer updates first."""
        taken: list[str] = []
        labels: list[str] = []
        # A scheduler that was left on an old optimizer must not rename the one that trains.
        stale = [other for other, held in self.living() if self._looks_stale(other, held)]
        named = [other for other in self.hooks if other not in stale]
        for other in named + stale:
            labels.append(optimizers.unique(other.kind, labels))
            if other.label is None:
                other.label = labels[-1] if len(named) > 1 or other in stale else ""
            if (held := other.optimizer) is None:
                names = list(other.groups)
            else:
                names = optimizers.names(held, other.label, taken)
            if other is hooks:
                break
            taken += names
        return names

    def look_at_update(self, updated: OptimizerHooks, session: Session) -> None:
        """Logs a snapshot of an optimizer from within its `step`, while it has gradients."""
        self._training_thread = threading.get_ident()
        if self._evidence is None or self._evidence.session is not session:
            self._evidence = EvidenceLog(session)
        self._look(self._evidence, updated)

    def close(self) -> None:
        """Takes the hooks off all optimizers."""
        while self.hooks:
            self.hooks.pop().close()

    def _close_step(self) -> None:
        """Ends the current step now, so that no other optimizer joins it."""
        self.open_step = None

    def _look(self, log: EvidenceLog, updated: OptimizerHooks | None) -> None:
        """Logs a state snapshot of the `updated` optimizer or, if that is None, of all of them."""
        with self.faults.guard("look at the schedule"):
            for hooks, optimizer in self.living():
                due = hooks is updated or (updated is None and hooks.evidence.updates)
                if due and hooks.session is log.session:
                    self._follow_detached(hooks, optimizer)
                    key = str(self.hooks.index(hooks))
                    seen = hooks.evidence.look(key, list(hooks.groups), hooks is updated)
                    rates = hooks.rates() if updated else []
                    log.add([replace(seen, accumulation=self.accumulation)], rates)

    def _looks_stale(self, hooks: OptimizerHooks, optimizer: TorchOptimizer) -> bool:
        """Whether an optimizer seems to have been replaced by another of the same model.

        The sign is that the user has named the other one, and of this one only its scheduler.
        """
        return hooks.implied and any(
            not other.implied
            and type(held) is type(optimizer)
            and optimizers.are_twins(held, optimizer)
            for other, held in self.living()
        )

    def _follow_detached(self, hooks: OptimizerHooks, optimizer: TorchOptimizer) -> None:
        """Has an optimizer with no scheduler track those of the same model's unused optimizers.

        That reveals a scheduler that stayed behind when its optimizer was replaced.
        """
        for other, held in self.living() if hooks.scheduler is None else ():
            if (scheduler := other.scheduler) is None:
                continue
            if other.session is hooks.session and other.last_step >= hooks.first_step:
                hooks.evidence.forget(scheduler)
            elif optimizers.are_twins(optimizer, held):
                hooks.evidence.follow([scheduler])
