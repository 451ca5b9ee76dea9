"""Tells when one Recorder is handed another training, such as the next fold."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

#: A weight's id and its shape. To hold the weight itself, even weakly, would get in torch's way.
_Weight = tuple[int, tuple[int, ...]]


class TrainedWeights:
    """The weights that a loop has trained up to its latest validation."""

    def __init__(self) -> None:
        self._known: set[_Weight] = set()

    def note(self, weights: Iterable[Any]) -> None:
        """Takes these, at a validation, for weights of the same training."""
        self._known |= _described(weights)

    def are_others(self, weights: Iterable[Any]) -> bool | None:
        """Whether a new optimizer's weights are not those trained so far. None if unknown."""
        new = _described(weights)
        if not (new and self._known):
            return None
        # Once a model is freed, a few of its ids are given out again.
        return 2 * len(new & self._known) <= min(len(new), len(self._known))

    def are_a_twin(self, weights: Iterable[Any]) -> bool:
        """Whether a new optimizer's weights are a second model of the very same build."""
        weights = list(weights)
        is_alike = _shapes(_described(weights)) == _shapes(self._known)
        return is_alike and bool(self.are_others(weights))


def _described(weights: Iterable[Any]) -> set[_Weight]:
    return {(id(weight), tuple(weight.shape)) for weight in weights}


def _shapes(weights: set[_Weight]) -> Counter[tuple[int, ...]]:
    return Counter(shape for _, shape in weights)
