"""Why a checkpoint or its kept copy was deleted, as a value and in words."""

from dataclasses import dataclass
from typing import Literal

#: "rotated": the user's saver removed it. "outdone": the keeper dropped its copy for a better one.
#: "faulty": the keeper dropped a copy that was not what it should be.
DeletionKind = Literal["rotated", "outdone", "faulty"]


@dataclass(frozen=True)
class Deletion:
    """The reason for one deletion. The functions below make one of each kind."""

    kind: DeletionKind
    #: The words that complete "It was deleted ...".
    clause: str

    @property
    def is_routine(self) -> bool:
        """Whether it happened in the ordinary course of training, and not through a fault."""
        return self.kind != "faulty"


def rotated(saver: str, setting: str | None = None) -> Deletion:
    """A deletion by `saver`, such as "the Trainer", under a setting such as "max_to_keep=1"."""
    return Deletion("rotated", f"by {saver} ({setting})" if setting else f"by {saver}")


def outdone(winner: object, keep_best: int) -> Deletion:
    """The keeper's deletion of a copy that `winner`, such as "epoch 7", pushed out of the best."""
    return Deletion("outdone", f"when {winner} did better (keep_best={keep_best})")


def faulty(cause: object) -> Deletion:
    """The keeper's deletion of a bad copy. `cause` is a clause, such as "it held other weights"."""
    return Deletion("faulty", f"because {cause}")


def of_log(kind: str | None, clause: str) -> Deletion:
    """The deletion that a log records. Earlier releases stored no kind, so their words tell it."""
    if kind == "rotated" or (kind is None and clause.startswith("by ")):
        return Deletion("rotated", clause)
    if kind == "outdone" or (kind is None and clause.startswith("when ")):
        return Deletion("outdone", clause)
    return Deletion("faulty", clause)
