"""Samples torch weights, to tell whether they have changed. It waits for no other rank."""

import zlib
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch

_SAMPLED = 4096


def sample(tensors: Iterable[Any]) -> list[int]:
    """Checksums over a part of each tensor. It takes one read for each device and type."""
    alike = defaultdict(list)
    for tensor in filter(is_at_hand, tensors):
        alike[tensor.device, tensor.dtype].append(spread(tensor, _SAMPLED))
    on_host = (torch.cat(parts).cpu() for parts in alike.values())
    return [zlib.crc32(joined.view(torch.uint8).numpy()) for joined in on_host]


def spread(tensor: Any, count: int) -> Any:
    """A view of at most `count` of a tensor's elements, evenly apart."""
    return tensor.detach().reshape(-1)[:: tensor.numel() // count + 1]


def tensors_of(model: Any) -> list[Any]:
    """A model's weights and pruning masks. Other buffers may be counters that each epoch resets."""
    masks = [mask for name, mask in model.named_buffers() if name.endswith("_mask")]
    return [*model.parameters(), *masks]


def is_at_hand(tensor: Any) -> bool:
    """Whether a tensor is safe to read. A subclass may be sharded, and wait for the other ranks."""
    ordinary = type(tensor) in (torch.nn.Parameter, torch.Tensor)
    return ordinary and tensor.layout is torch.strided and not tensor.is_meta and tensor.numel() > 0
