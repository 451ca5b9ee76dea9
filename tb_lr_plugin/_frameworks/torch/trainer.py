"""What the adapters of Lightning and Hugging Face share."""

from collections.abc import Callable
from typing import Any

from tb_lr_plugin._analysis.series import Series, Steps
from tb_lr_plugin._frameworks.adapter import Adapter
from tb_lr_plugin._frameworks.torch import plan, schedulers, weights
from tb_lr_plugin._frameworks.torch.rates import OptimizerHooks, Updates
from tb_lr_plugin._record.faults import Faults
from tb_lr_plugin._record.settings import Settings


def scaling(scaler: Any) -> dict[str, bool]:
    """A group's setting that explains a lead on the plan: a scheduler may count skipped updates."""
    return {"loss_scaling": True} if scaler is not None and scaler.is_enabled() else {}


class TrainerAdapter(Adapter):
    """The recording of one call of a torch trainer's loop."""

    def __init__(self, settings: Settings, model: Any, writes: bool) -> None:
        super().__init__(settings, Faults(), lambda: writes, model)
        self.updates = Updates(lambda: self.session, self.faults)
        self.on_close(self.updates.close)
        self.begin()

    def is_sharded(self) -> bool:
        """Whether each rank holds only a part of the weights."""
        raise NotImplementedError

    def catch_up(self) -> None:
        self.updates.look()

    def sample(self) -> object:
        return None if self.is_sharded() else weights.sample(weights.tensors_of(self.model))

    def plan_updates(
        self, hooks: OptimizerHooks, steps: int, ticks: Callable[[Steps], Steps]
    ) -> None:
        """Records the plan for the next `steps` updates, if the scheduler has one."""

        def planned() -> dict[str, Series]:
            series = plan.of_training(hooks.scheduler, steps, ticks).values()
            moved = [Series(s.steps + self.session.step, s.values) for s in series]
            return dict(zip(self.updates.names_for(hooks), moved, strict=True)) if moved else {}

        if steps > 0 and not schedulers.is_detached(hooks.scheduler, hooks.optimizer):
            self.plan(planned)
