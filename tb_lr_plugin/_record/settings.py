"""The arguments that the Recorder and the callbacks share, checked at construction."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from tb_lr_plugin._analysis import names
from tb_lr_plugin._format.records import FOLDER, Mode, Place, Setting
from tb_lr_plugin._record.hparams import flattened
from tb_lr_plugin._record.values import checked_count
from tb_lr_plugin._storage import Storage, paths, storage_for

RUNS = "runs"
#: As `monitor`: take the first validation or test metric that appears. No metric has this name.
FIRST_SCORE = "\0the first score"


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
    #: Whether training ends with a closing line on stderr.
    verbose: bool = False
    #: While the monitor is yet to be found among the metrics: the `mode` that was asked for.
    awaited_mode: str | None = None

    @property
    def storage(self) -> Storage:
        """The file operations for `log_dir`: those of a disk or of a bucket."""
        return storage_for(self.log_dir)

    @property
    def folder(self) -> str:
        """The subfolder of `log_dir` that holds this plugin's files."""
        return paths.child(self.log_dir, FOLDER)

    def place(self, path: str, movable: bool = False) -> Place:
        """Returns a path as the log stores it: both relative to `log_dir` and absolute.

        A local path that is `movable` with the log is stored as relative only.
        """
        return Place(paths.relative(path, self.log_dir), paths.portable(path) if movable else path)

    def with_monitor_among(self, metrics: Iterable[str]) -> Settings | None:
        """Returns new settings that monitor the most fitting validation or test metric of these.

        It returns None if none fits, or if the monitor was not left to be chosen.
        """
        if (mode := self.awaited_mode) is None:
            return None
        scores = [
            name
            for name in metrics
            if names.is_held_out(name) and not names.is_bookkeeping(name)
            if mode != "auto" or names.direction(name)
        ]
        if not scores:
            return None
        monitor = min(scores, key=names.preference)
        return replace(self, monitor=monitor, mode=_mode(monitor, mode), awaited_mode=None)

    @staticmethod
    def checked(
        log_dir: str | os.PathLike[str] | None,
        monitor: str | None,
        mode: str,
        keep_best: int,
        hparams: Mapping[str, object] | None = None,
    ) -> Settings:
        """Returns the settings for a user's arguments. Raises, with the cause, if one is wrong.

        With no `log_dir` they name the folder `runs`, in which a training is yet to get its own.
        """
        if monitor is not None and not (isinstance(monitor, str) and monitor):
            raise TypeError(
                f"monitor must be a metric's name, such as 'val_loss', or None, not {monitor!r}."
            )
        keep_best = checked_count("keep_best", keep_best, 0)
        count = keep_best if monitor else 0
        monitor, awaited = (None, mode) if monitor == FIRST_SCORE else (monitor, None)
        chosen, given = _mode(monitor or "loss", mode), flattened(hparams)
        # A trainer may have a folder of its own, so `runs` need not be usable.
        folder = paths.resolved(RUNS) if log_dir is None else _folder(log_dir)
        return Settings(folder, monitor, chosen, count, given, awaited_mode=awaited)


def _mode(monitor: str, mode: str) -> Mode:
    """Returns "min" or "max" for the `mode` argument. With "auto" the monitor's name decides."""
    if mode not in ("auto", "min", "max"):
        raise ValueError(f"mode must be 'auto', 'min' or 'max', not {mode!r}.")
    chosen = names.direction(monitor) if mode == "auto" else mode
    if chosen is None:
        raise ValueError(f"Is a low or a high {monitor!r} better? Pass mode='min' or mode='max'.")
    return "min" if chosen == "min" else "max"


def _folder(log_dir: str | os.PathLike[str]) -> str:
    """Returns the `log_dir` argument in its normal form, or raises if no log can go there."""
    path = os.fspath(log_dir) if isinstance(log_dir, os.PathLike) else log_dir
    if not isinstance(path, str):
        raise TypeError(f"log_dir must be a path, not {log_dir!r}.")
    if not path:
        raise ValueError("log_dir is empty. Leave it out, or give a folder such as 'runs/cosine'.")
    path = paths.without_file_scheme(path)
    return storage_for(path).usable_folder(path)
