"""Notices that the weights were changed between a validation and its save."""

import zlib
from collections.abc import Callable
from typing import Any

import torch

from tb_lr_plugin._record.faults import Faults

_SAMPLED = 4096


class Probe:
    """No method raises, and none waits for another rank."""

    def __init__(self, tensors: Callable[[], list[Any]], faults: Faults) -> None:
        self._tensors, self._faults = tensors, faults
        self._validated: list[int] | None = None
        #: It has happened in this training, and so is likely to happen again.
        self.has_seen_a_change = False

    def note(self) -> None:
        """The weights have just been given a score."""
        with self._faults.guard("look at the weights"):
            self._validated = self._sample()

    def forget(self) -> None:
        """Training moves on."""
        self._validated = None

    def is_as_validated(self) -> bool:
        with self._faults.guard("look at the weights"):
            if self._validated is not None and self._validated != self._sample():
                self.has_seen_a_change = True
                self._faults.warn(
                    "the weights were changed between a validation and the save. Such a "
                    "checkpoint gets no score, and is not kept as the best."
                )
                return False
        return True

    def _sample(self) -> list[int]:
        return [_checksum(tensor) for tensor in self._tensors() if is_at_hand(tensor)]


def tensors_of(model: Any) -> list[Any]:
    """Pruning changes only its masks. Other buffers may be counters that each epoch resets."""
    masks = [mask for name, mask in model.named_buffers() if name.endswith("_mask")]
    return [*model.parameters(), *masks]


def is_at_hand(tensor: Any) -> bool:
    """A subclass may be sharded, and reading it would then wait for the other ranks."""
    ordinary = type(tensor) in (torch.nn.Parameter, torch.Tensor)
    return ordinary and tensor.layout is torch.strided and not tensor.is_meta and tensor.numel() > 0


def _checksum(tensor: Any) -> int:
    spread = tensor.detach().reshape(-1)[:: tensor.numel() // _SAMPLED + 1]
    packed = torch.empty(spread.shape, dtype=spread.dtype, device="cpu").copy_(spread)
    return zlib.crc32(packed.view(torch.uint8).numpy())
