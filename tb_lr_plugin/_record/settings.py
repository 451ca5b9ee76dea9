"""The arguments that the Recorder and the callbacks share, checked at construction."""

import operator
import os
from collections.abc import Mapping
from dataclasses import dataclass, field

from tb_lr_plugin._analysis.names import direction
from tb_lr_plugin._format.records import FOLDER, Mode, Place, Setting
from tb_lr_plugin._record import values
from tb_lr_plugin._storage import Storage, paths, storage_for


@dataclass(frozen=True)
class Settings:
    """Where a run is recorded, and which of its checkpoints are kept."""

    #: A URL, or absolute so that a later change of working directory does not move the log.
    log_dir: str
    #: None where there is no validation, and so no best.
    monitor: str | None
    mode: Mode
    keep_best: int
    hparams: Mapping[str, Setting] = field(default_factory=dict)
    #: Where the kept copies go, if they must not lie in our own folder.
    best_folder: str | None = None

    @property
    def storage(self) -> Storage:
        return storage_for(self.log_dir)

    @property
    def folder(self) -> str:
        """Our own folder in the run's."""
        return paths.child(self.log_dir, FOLDER)

    def place(self, path: str, movable: bool = False) -> Place:
        """A `movable` path lies in our folder, and on a disk goes wherever that is moved."""
        only_relative = movable and not paths.is_url(path)
        return Place(paths.relative(path, self.log_dir), None if only_relative else path)

    @staticmethod
    def checked(
        log_dir: str | os.PathLike[str],
        monitor: str | None,
        mode: str,
        keep_best: int,
        hparams: Mapping[str, object] | None = None,
    ) -> "Settings":
        if monitor is not None and not (isinstance(monitor, str) and monitor):
            raise TypeError(
                f"monitor must be a metric's name, such as 'val_loss', or None, not {monitor!r}."
            )
        if isinstance(keep_best, bool) or not hasattr(keep_best, "__index__"):
            raise TypeError(f"keep_best must be a whole number, not {keep_best!r}.")
        if keep_best < 0:
            raise ValueError(f"keep_best must be 0 or more, not {keep_best}.")
        chosen, given = _mode(monitor or "loss", mode), values.hparams(hparams)
        count = operator.index(keep_best) if monitor else 0
        return Settings(_folder(log_dir), monitor, chosen, count, given)


def _mode(monitor: str, mode: str) -> Mode:
    if mode not in ("auto", "min", "max"):
        raise ValueError(f"mode must be 'auto', 'min' or 'max', not {mode!r}.")
    chosen = direction(monitor) if mode == "auto" else mode
    if chosen is None:
        raise ValueError(f"Is a low or a high {monitor!r} better? Pass mode='min' or mode='max'.")
    return "min" if chosen == "min" else "max"


def _folder(log_dir: str | os.PathLike[str]) -> str:
    path = os.fspath(log_dir) if isinstance(log_dir, os.PathLike) else log_dir
    if not isinstance(path, str):
        raise TypeError(f"log_dir must be a path, not {log_dir!r}.")
    if not path:
        raise ValueError("log_dir is empty. Give each run a folder, such as 'runs/cosine'.")
    path = path.removeprefix("file://")
    return storage_for(path).usable_folder(path)
