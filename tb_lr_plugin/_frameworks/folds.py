"""Tells when one Recorder is handed another training, such as the next fold."""

from collections import Counter
from collections.abc import Iterable
from typing import Protocol

#: A weight's id and its shape. To hold the weight itself, even weakly, would get in torch's way.
_Identity = tuple[int, tuple[int, ...]]


class Shaped(Protocol):
    """A weight of any framework, of which only the shape is read."""

    @property
    def shape(self) -> Iterable[int]:
        """The length of each of the weight's dimensions."""


class TrainedWeights:
    """The ids and shapes of the weights trained so far, to notice a switch to another model."""

    def __init__(self) -> None:
        self._known: set[_Identity] = set()

    def note(self, weights: Iterable[Shaped]) -> None:
        """Adds weights to those that the current training is known to train."""
        self._known |= _described(weights)

    def are_others(self, weights: Iterable[Shaped]) -> bool | None:
        """Whether a new optimizer's weights are not those trained so far. None if unknown."""
        new = _described(weights)
        if not (new and self._known):
            return None
        # Once a model is freed, a few of its ids are given out again.
        return 2 * len(new & self._known) <= min(len(new), len(self._known))

    def are_a_twin(self, weights: Iterable[Shaped]) -> bool:
        """Whether `weights` belong to another model with the same shapes as the one trained."""
        weights = list(weights)
        is_alike = _shapes(_described(weights)) == _shapes(self._known)
        return is_alike and bool(self.are_others(weights))


def _described(weights: Iterable[Shaped]) -> set[_Identity]:
    """Returns the id and the shape of each weight."""
    return {(id(weight), tuple(weight.shape)) for weight in weights}


def _shapes(weights: set[_Identity]) -> Counter[tuple[int, ...]]:
    """Counts the weights of each shape."""
    return Counter(shape for _, shape in weights)
