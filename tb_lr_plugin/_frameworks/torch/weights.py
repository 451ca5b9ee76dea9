"""Samples torch weights, to tell whether they have changed, with no wait for another rank."""

import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence

import torch

#: A checksum covers so many weights of each tensor. Chosen by eye.
_CHECKSUMMED_WEIGHTS = 4096
#: So many tensors stand for all of an optimizer's or a group's. Chosen by eye.
_FEW_TENSORS = 4


def sample(tensors: Iterable[torch.Tensor]) -> list[int]:
    """Returns checksums over a part of each tensor, with one read for each device and type."""
    alike = defaultdict(list)
    for tensor in filter(is_at_hand, tensors):
        alike[tensor.device, tensor.dtype].append(spread(tensor, _CHECKSUMMED_WEIGHTS))
    on_host = (torch.cat(parts).cpu() for parts in alike.values())
    return [zlib.crc32(joined.view(torch.uint8).numpy()) for joined in on_host]


def spread(tensor: torch.Tensor, count: int) -> torch.Tensor:
    """Returns a view of at most `count` of a tensor's elements, evenly apart."""
    return tensor.detach().reshape(-1)[:: tensor.numel() // count + 1]


def few_of(tensors: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
    """Returns a few of the tensors, evenly apart and beginning with the first."""
    return tensors[:: len(tensors) // _FEW_TENSORS + 1]


def tensors_of(model: torch.nn.Module) -> list[torch.Tensor]:
    """Returns a model's weights and pruning masks.

    Other buffers are left out, since they may be counters that each epoch resets.
    """
    masks = [mask for name, mask in model.named_buffers() if name.endswith("_mask")]
    return [*model.parameters(), *masks]


def is_at_hand(tensor: torch.Tensor) -> bool:
    """Whether a tensor is safe to read. A subclass may be sharded, and wait for the other ranks."""
    ordinary = type(tensor) in (torch.nn.Parameter, torch.Tensor)
    if not ordinary or tensor.is_meta or tensor.is_quantized:
        return False
    return tensor.layout is torch.strided and tensor.numel() > 0
