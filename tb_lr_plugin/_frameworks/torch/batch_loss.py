"""Records each update's training loss for a trainer's callback, with no wait for a device."""

from functools import partial

import torch

from tb_lr_plugin._frameworks.torch.updates import Updates
from tb_lr_plugin._record.rates import BATCH_LOSS
from tb_lr_plugin._record.tensors import is_dtensor


class BatchLoss:
    """The sum of the losses of the batches that make up one update. No method raises."""

    def __init__(self, updates: Updates, writes: bool) -> None:
        self._updates, self._session, self._writes = updates, updates.session(), writes
        self._pending = self._session.track_metric(BATCH_LOSS).pending
        self._step = self._session.step
        self._total: torch.Tensor | None = None
        self.batches = 0

    def add(self, loss: torch.Tensor | None) -> None:
        """Adds a batch's loss to the update's sum. A loss that is no tensor is ignored."""
        if not (self._writes and isinstance(loss, torch.Tensor)):
            return
        try:
            loss = loss.detach()
            if is_dtensor(loss):  # To read a DTensor would wait for the other ranks.
                if not all(placement.is_replicate() for placement in loss.placements):
                    return
                loss = loss.to_local()
            # The mean is a copy, which a CUDA graph cannot write over, and is fit for a sum.
            loss = loss.mean(dtype=torch.promote_types(loss.dtype, torch.float32))
            self._total = self._total + loss if self.batches else loss
            self.batches += 1
        except Exception as error:
            self._updates.faults.report("record the loss", error)

    def end_update(self, factor: float = 1.0) -> None:
        """Logs the sum of the update's losses times `factor`, unless the update was skipped."""
        note = partial(self._note, self._total, factor)
        self._total, self.batches = None, 0
        if not self._updates.defer(note):
            note()

    def _note(self, total: torch.Tensor | None, factor: float) -> None:
        """Queues `total` times `factor` as the current step's loss, if the step is a new one."""
        before, step = self._step, self._session.step
        self._step = step
        if total is not None and step != before:
            self._session.tensors.add(
                [total], lambda read: self._pending.append((step, read[0] * factor))
            )
