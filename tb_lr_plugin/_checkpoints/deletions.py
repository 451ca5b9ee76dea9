"""Why a checkpoint or its kept copy was deleted, as a value and in words."""

from dataclasses import dataclass
from typing import Literal

#: "rotated": the user's saver removed it. "outdone": the keeper dropped its copy for a better one.
#: "faulty": the keeper dropped a copy that was not what it should be.
DeletionKind = Literal["rotated", "outdone", "faulty"]


@dataclass(frozen=True)
class Deletion:
    """The reason why a checkpoint, or the plugin's backup copy of it, was deleted."""

    kind: DeletionKind
    #: The words that complete "It was deleted ...".
    clause: str

    @property
    def is_routine(self) -> bool:
        """Whether the deletion was an ordinary part of training, and not due to a fault."""
        return self.kind != "faulty"


def rotated(saver: str, setting: str | None = None) -> Deletion:
    """Returns the deletion reason for an old checkpoint that the user's own saver removed.

    `saver` is its name, such as "the Trainer", and `setting` is such as "max_to_keep=1".
    """
    return Deletion("rotated", f"by {saver} ({setting})" if setting else f"by {saver}")


def outdone(winner: object, keep_best: int) -> Deletion:
    """Returns the deletion reason for a backup copy that a better checkpoint replaced.

    `winner` names the better one, such as "epoch 7".
    """
    return Deletion("outdone", f"when {winner} did better (keep_best={keep_best})")


def faulty(cause: object) -> Deletion:
    """Returns the deletion reason for a backup copy that turned out to be bad.

    `cause` is such as "it held other weights".
    """
    return Deletion("faulty", f"because {cause}")


def of_log(kind: str | None, clause: str) -> Deletion:
    """Rebuilds the reason for a checkpoint's deletion from the kind and the text in a log.

    Earlier releases stored no kind, so there it is inferred from the text's first word.
    """
    if kind == "rotated" or (kind is None and clause.startswith("by ")):
        return Deletion("rotated", clause)
    if kind == "outdone" or (kind is None and clause.startswith("when ")):
        return Deletion("outdone", clause)
    return Deletion("faulty", clause)
