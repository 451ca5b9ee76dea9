"""The units that a schedule's length may count. A mix-up of two is the commonest mistake."""

from dataclasses import asdict, dataclass

#: Two lengths are the same within this share, which allows for a warm-up or a dropped last batch.
SAME = 0.1


@dataclass(frozen=True)
class Clocks:
    """The length of a phase of training in epochs, updates and batches; 0 where it is unknown."""

    epochs: int
    updates: int
    #: Under gradient accumulation, there are more batches than updates.
    batches: int

    def fitting(self, length: float) -> set[str]:
        """Returns those of "epochs", "updates" and "batches" whose count is about `length`."""
        return {name for name, own in asdict(self).items() if own > 1 and is_same(length, own)}


def is_same(length: float, other: float) -> bool:
    """Whether two lengths are the same, within the share `SAME` of the second."""
    return abs(length - other) <= SAME * other
