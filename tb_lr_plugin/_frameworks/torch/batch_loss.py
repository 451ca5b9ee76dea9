"""The training loss of each update, for a trainer's callback. Nothing here waits for a device."""

from collections.abc import Sequence
from typing import Any

import torch

from tb_lr_plugin._record.rates import BATCH_LOSS
from tb_lr_plugin._record.recording import Recording


class BatchLoss:
    """The losses of the batches that make up one update. No method raises."""

    def __init__(self, recording: Recording) -> None:
        self._session, self._faults = recording.session, recording.faults
        self._pending = self._session.track_metric(BATCH_LOSS, _resolve).pending
        self._step, self._writes = self._session.step, recording.writes()
        self._total: Any = None
        self.batches = 0

    def add(self, loss: Any) -> None:
        if not (self._writes and isinstance(loss, torch.Tensor)):
            return
        try:
            loss = loss.detach()
            if hasattr(loss, "to_local"):  # To read a DTensor would wait for the other ranks.
                if not all(placement.is_replicate() for placement in loss.placements):
                    return
                loss = loss.to_local()
            # The mean is a copy, which a CUDA graph cannot write over, and is fit for a sum.
            loss = loss.mean(dtype=torch.promote_types(loss.dtype, torch.float32))
            self._total = self._total + loss if self.batches else loss
            self.batches += 1
        except Exception as error:
            self._faults.report("record the loss", error)

    def end_update(self, factor: float = 1.0) -> None:
        """Notes their sum times `factor`, unless the update was skipped."""
        step = self._session.step
        if self.batches and step != self._step:
            self._pending.append((step, (self._total, factor)))
        self._step, self._total, self.batches = step, None, 0


def _resolve(tokens: Sequence[tuple[Any, float]]) -> list[float]:
    totals = torch.stack([total for total, _ in tokens]).tolist()
    return [total * factor for total, (_, factor) in zip(totals, tokens, strict=True)]
