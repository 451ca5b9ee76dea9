"""What the callbacks of Lightning and Hugging Face share: one call of a trainer's loop."""

import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from tb_lr_plugin._analysis.series import Series, Steps
from tb_lr_plugin._frameworks.torch import plan
from tb_lr_plugin._frameworks.torch.probe import Probe, tensors_of
from tb_lr_plugin._frameworks.torch.rates import OptimizerHooks, Updates
from tb_lr_plugin._record.faults import Faults
from tb_lr_plugin._record.session import Outcome, Session
from tb_lr_plugin._record.settings import Settings

# Where each model's last training ended, so that training it again carries the count on.
_LAST_SEEN: weakref.WeakKeyDictionary[Any, tuple[str, int]] = weakref.WeakKeyDictionary()


def scaling(scaler: Any) -> dict[str, bool]:
    """A group's setting that explains a lead on the plan: a scheduler may count skipped updates."""
    return {"loss_scaling": True} if scaler is not None and scaler.is_enabled() else {}


class Fit:
    def __init__(self, settings: Settings, model: Any, global_step: int, writes: bool) -> None:
        self.settings, self.faults, self._model = settings, Faults(), model
        step = 0
        with self.faults.guard("find the run's step"):
            log_dir, last = _LAST_SEEN.get(model, ("", 0))
            step = last if log_dir == settings.log_dir else 0
        self.session = Session(settings, self.faults, counter=global_step, step=step, writes=writes)
        self.updates = Updates(lambda: self.session, self.faults)
        self.probe = Probe(lambda: tensors_of(model), self.faults)
        self.writes = writes

    def plan(self, follower: OptimizerHooks, steps: int, ticks: Callable[[Steps], Steps]) -> None:
        """Records the plan for the next `steps` updates, if the scheduler has one."""
        if not self.writes or steps < 1:
            return
        with self.faults.guard("work out the plan"):
            try:
                planned = plan.outline(follower.scheduler, steps, ticks)
            except plan.NoPlanError:
                return
            # A function that reads the trainer's progress, and not its argument, looks constant.
            flat = all(np.ptp(series.values) == 0 for series in planned.values())
            if flat and hasattr(follower.scheduler, "lr_lambdas"):
                return
            names = self.updates.names_for(follower)
            moved = (Series(s.steps + self.session.step, s.values) for s in planned.values())
            self.session.plan(dict(zip(names, moved, strict=True)))

    def close(self, outcome: Outcome) -> None:
        self.session.close(outcome)
        with self.faults.guard("stop watching"):
            self.updates.close()
            _LAST_SEEN[self._model] = self.settings.log_dir, self.session.step
