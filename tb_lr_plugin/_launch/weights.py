"""Tells which of the weights in training an object holds, by comparing a sample of each tensor."""

from collections.abc import Iterable, Iterator, Mapping

import torch

from tb_lr_plugin._frameworks.torch.weights import is_at_hand, spread

#: A tensor's shape, and the bytes of some of its elements.
Sample = tuple[tuple[int, ...], bytes]

#: So many of a tensor's elements stand for all of them. Chosen by eye.
_SAMPLED_ELEMENTS = 256


def samples(tensors: Iterable[torch.Tensor]) -> list[Sample]:
    """Returns a sample of each tensor, in their order, with one read for each device."""
    listed = list(tensors)
    picked = [_sampled_bytes(tensor) for tensor in listed]
    found: dict[int, Sample] = {}
    for device in {part.device for part in picked}:
        indices = [index for index, part in enumerate(picked) if part.device == device]
        joined = torch.cat([picked[index] for index in indices]).cpu()
        parts = joined.split([len(picked[index]) for index in indices])
        for index, part in zip(indices, parts, strict=True):
            found[index] = tuple(listed[index].shape), bytes(part.tolist())
    return [found[index] for index in range(len(listed))]


def held_by(saved: object, weights: list[torch.Tensor]) -> frozenset[int]:
    """Returns the ids of those `weights` whose present values are in `saved`, bit for bit."""
    shapes = {weight.shape for weight in weights}
    stored = set(samples(tensor for tensor in _tensors_in(saved, set()) if tensor.shape in shapes))
    live = zip(weights, samples(weights), strict=True)
    return frozenset(id(weight) for weight, sample in live if sample in stored)


def _sampled_bytes(tensor: torch.Tensor) -> torch.Tensor:
    """Returns the raw bytes of a few evenly spaced elements of a tensor."""
    picked = spread(tensor, _SAMPLED_ELEMENTS)
    return picked.clone(memory_format=torch.contiguous_format).view(torch.uint8)


def _tensors_in(value: object, seen: set[int]) -> Iterator[torch.Tensor]:
    """Yields the tensors of nested dicts, lists and modules, and calls none of the user's hooks."""
    if isinstance(value, torch.Tensor):
        if is_at_hand(value):
            yield value
    elif isinstance(value, torch.nn.Module):
        yield from filter(is_at_hand, value.parameters())
    elif isinstance(value, Mapping | list | tuple) and id(value) not in seen:
        seen.add(id(value))
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _tensors_in(item, seen)
