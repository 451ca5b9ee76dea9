"""Secures the best checkpoints. The old best goes only after the new one is safe."""

import os
from collections.abc import Callable
from dataclasses import dataclass

from tb_lr_plugin._analysis.best import ranking
from tb_lr_plugin._format import fingerprints, records
from tb_lr_plugin._record.settings import Settings
from tb_lr_plugin._record.shelf import Manifest, Shelf


@dataclass(frozen=True)
class Candidate:
    checkpoint: str
    value: float
    order: tuple[int, int]
    #: Begins the name of its folder, such as "epoch_05".
    label: str


class Keeper:
    """Its memory is the shelf itself, so it holds across restarts and between processes."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.shelf = Shelf(os.path.join(settings.log_dir, records.FOLDER, "best"))

    def wants(self, value: float) -> bool:
        """Whether a checkpoint with this value would be among the best."""
        if not self._settings.keep_best:
            return False
        values = [manifest.value for _, manifest in self._rivals()]
        return len(values) in self._winners([*values, value])

    def home(self, candidate: Candidate) -> str:
        return os.path.join(self.shelf.folder, f"{candidate.label}-{candidate.checkpoint}")

    def secure(self, candidate: Candidate, staging: str, announce: Callable[[], None]) -> None:
        """Publishes what is in `staging` at `home(candidate)`.

        `announce` puts it in the log first, so that no kill leaves a best that the log lacks.
        """
        stats = fingerprints.stat_members(staging, fingerprints.members_of(staging))
        files = {member.lstrip("/"): result.st_size for member, result in stats.items()}
        monitor, mode = self._settings.monitor, self._settings.mode
        self.shelf.seal(
            staging,
            Manifest(candidate.checkpoint, monitor, mode, candidate.value, candidate.order, files),
        )
        announce()
        self.shelf.publish(staging, os.path.basename(self.home(candidate)))

    def prune(self) -> list[str]:
        """Removes what is no longer among the best, and returns those checkpoints' ids."""
        rivals = self._rivals()
        winners = self._winners([manifest.value for _, manifest in rivals])
        beaten = [rival for index, rival in enumerate(rivals) if index not in winners]
        for folder, manifest in beaten:
            self.shelf.remove(folder, manifest)
        return [manifest.checkpoint for _, manifest in beaten]

    def _rivals(self) -> list[tuple[str, Manifest]]:
        """Oldest first. What was kept for another metric is not ours to judge."""
        ours = self._settings.monitor, self._settings.mode
        rivals = [(f, m) for f, m in self.shelf.kept().items() if (m.monitor, m.mode) == ours]
        return sorted(rivals, key=lambda rival: (rival[1].order, rival[0]))

    def _winners(self, values: list[float]) -> list[int]:
        return [int(i) for i in ranking(values, self._settings.mode)[: self._settings.keep_best]]
