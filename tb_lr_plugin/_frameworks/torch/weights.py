"""Samples torch weights, to tell whether they have changed. It waits for no other rank."""

import zlib
from collections.abc import Iterable
from typing import Any

import torch

_SAMPLED = 4096


def sample(tensors: Iterable[Any]) -> list[int]:
    return [_checksum(tensor) for tensor in tensors if is_at_hand(tensor)]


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
