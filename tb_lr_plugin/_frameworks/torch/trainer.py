"""The base of the adapters for Lightning's Trainer and for Hugging Face's."""

from collections.abc import Callable

import torch

from tb_lr_plugin._analysis.series import Series, Steps
from tb_lr_plugin._frameworks.adapter import Adapter
from tb_lr_plugin._frameworks.torch import deepspeed, plan, schedulers, weights
from tb_lr_plugin._frameworks.torch.batch_loss import BatchLoss
from tb_lr_plugin._frameworks.torch.hooks import OptimizerHooks
from tb_lr_plugin._frameworks.torch.updates import Updates
from tb_lr_plugin._record.faults import Faults
from tb_lr_plugin._record.settings import Settings


def scaling(scaler: torch.amp.GradScaler | None, model: object = None) -> dict[str, bool]:
    """Returns `{"loss_scaling": True}` if a GradScaler or DeepSpeed scales the loss, or else {}.

    The setting explains a rate that runs ahead of its plan, since a trainer may step the scheduler
    on a skipped update.
    """
    is_scaled = (scaler is not None and scaler.is_enabled()) or deepspeed.scales_loss(model)
    return {"loss_scaling": True} if is_scaled else {}


class TrainerAdapter(Adapter):
    """The base class that records one training run of Lightning's or Hugging Face's Trainer."""

    def __init__(self, settings: Settings, model: torch.nn.Module, writes: bool) -> None:
        super().__init__(settings, Faults(), lambda: writes, model)
        self.updates = Updates(lambda: self.session, self.faults)
        self.on_close(self.updates.close)
        self.begin()
        self.loss = BatchLoss(self.updates, writes)

    def is_sharded(self) -> bool:
        """Whether each rank holds only a part of the weights."""
        raise NotImplementedError

    def catch_up(self) -> None:
        """Records the updates not yet read from the device, and an optimizer snapshot if due."""
        self.updates.catch_up()

    def after_updates(self, action: Callable[[], None]) -> None:
        """Runs `action` once all updates so far are counted, which may be at once."""
        if not self.updates.defer(action):
            super().after_updates(action)

    def sample(self) -> object:
        """Returns checksums of the model's weights, or None if they are sharded."""
        return None if self.is_sharded() else weights.sample(weights.tensors_of(self.model))

    def plan_updates(
        self, hooks: OptimizerHooks, steps: int, ticks: Callable[[Steps], Steps]
    ) -> None:
        """Records the plan for the next `steps` updates, if the optimizer's scheduler has one.

        `ticks` maps numbers of updates to how often the scheduler has been stepped after that many.
        """

        def planned() -> dict[str, Series]:
            series = plan.of_training(hooks.scheduler, steps, ticks).values()
            moved = [Series(s.steps + self.session.step, s.values) for s in series]
            return dict(zip(self.updates.names_for(hooks), moved, strict=True)) if moved else {}

        optimizer = hooks.optimizer
        if steps < 1 or optimizer is None:
            return
        if not schedulers.is_detached(hooks.scheduler, optimizer):
            self.plan(planned)
