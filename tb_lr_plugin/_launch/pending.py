"""What a script has reported and saved since its last update.

It is logged just before the next update. By then a file has got its final name, and it is known
whether a score came once or for every batch.
"""

import math
import os
from dataclasses import dataclass, field


@dataclass
class PendingSave:
    """A file that `torch.save` wrote and that is not yet logged, and which weights it holds."""

    #: The file's absolute path, and then each path that it was renamed or copied to.
    paths: list[str]
    #: The ids of the weights in training that the file holds.
    held: frozenset[int]
    #: For each optimizer, the ids of all the weights that it was training.
    trained: list[frozenset[int]]
    #: A sample of the weights at that instant, to compare with `==`.
    weights: object
    #: Whether the file holds an optimizer's state and nothing else.
    is_optimizer: bool

    @property
    def path(self) -> str | None:
        """Where the file is now, or None if it is gone."""
        return next(filter(os.path.exists, self.paths), None)


@dataclass
class Pending:
    """The metrics and saves that a script has made since its last update, not yet logged."""

    metrics: dict[str, float] = field(default_factory=dict)
    #: A sample of the weights at the first score, to compare with `==`. None before that.
    scored_weights: object = None
    #: Scores that came with several values, as from a validation that logs each of its batches.
    repeated: set[str] = field(default_factory=set)
    saves: list[PendingSave] = field(default_factory=list)

    def add_score(self, name: str, value: float, weights: object) -> bool:
        """Notes a validation metric, and returns whether it was taken.

        It is refused if the sample of the `weights` differs from that at the step's first score.
        A metric that comes again with another value is marked as `repeated`.
        """
        if self.scored_weights is None:
            self.scored_weights = weights
        if weights is not None and weights != self.scored_weights:
            return False
        earlier = self.metrics.setdefault(name, value)
        if earlier != value and not (math.isnan(earlier) and math.isnan(value)):
            self.repeated.add(name)
        return True

    def overwrite(self, path: str) -> None:
        """Notes that `path` no longer holds what an earlier save put there."""
        for save in self.saves:
            save.paths = [other for other in save.paths if other != path]

    def follow(self, source: str, target: str) -> None:
        """Adds the new path to each saved file about to be renamed or copied to `target`."""
        if source == target:
            return
        self.overwrite(target)
        for save in self.saves:
            moved = [path for path in save.paths if f"{path}{os.sep}".startswith(source + os.sep)]
            save.paths += [target + path[len(source) :] for path in moved]

    def saves_of_live_weights(self) -> list[PendingSave]:
        """Returns the saves that together hold the step's weights, or none.

        Between them they must hold all that one optimizer trains. An old copy of the model may
        share some layers with the live one, so a file is left out if another holds all that it
        holds and more.
        """
        saves = [s for s in self.saves if s.path and self.scored_weights in (None, s.weights)]
        full = [s for s in saves if s.held and not any(s.held < other.held for other in saves)]
        together = frozenset().union(*(save.held for save in full))
        if not any(ids and ids <= together for save in full for ids in save.trained):
            return []
        return [*full, *(save for save in saves if save.is_optimizer and not save.held)]
