"""The arguments that the Recorder and the callbacks share, checked at construction."""

import operator
import os
from dataclasses import dataclass

from tb_lr_plugin._analysis.names import direction
from tb_lr_plugin._format.records import Mode


@dataclass(frozen=True)
class Settings:
    #: Absolute, so that a later change of working directory does not move the log.
    log_dir: str
    monitor: str
    mode: Mode
    keep_best: int

    @staticmethod
    def checked(
        log_dir: str | os.PathLike[str], monitor: str, mode: str, keep_best: int
    ) -> "Settings":
        if not isinstance(monitor, str) or not monitor:
            raise TypeError(
                f"monitor must be a metric's name, such as 'val_loss', not {monitor!r}."
            )
        if isinstance(keep_best, bool) or not hasattr(keep_best, "__index__"):
            raise TypeError(f"keep_best must be a whole number, not {keep_best!r}.")
        if keep_best < 0:
            raise ValueError(f"keep_best must be 0 or more, not {keep_best}.")
        return Settings(_folder(log_dir), monitor, _mode(monitor, mode), operator.index(keep_best))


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
    if "://" in path:
        raise ValueError(f"log_dir must be a local folder, not {path!r}.")
    path = nearest = os.path.realpath(os.path.expanduser(path))
    while not os.path.exists(nearest) and nearest != os.path.dirname(nearest):
        nearest = os.path.dirname(nearest)
    if not os.path.isdir(nearest):
        raise NotADirectoryError(f"log_dir must be a folder, but {nearest} is a file.")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise PermissionError(f"log_dir cannot be written: there is no permission for {nearest}.")
    return path
