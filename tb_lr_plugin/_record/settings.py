"""The arguments that the Recorder and the callbacks share, checked at construction."""

import operator
import os
from dataclasses import dataclass

from tb_lr_plugin._analysis.names import direction
from tb_lr_plugin._format.records import FOLDER, Mode
from tb_lr_plugin._record.retry import call_with_timeout
from tb_lr_plugin._storage import objects


@dataclass(frozen=True)
class Settings:
    #: A URL, or absolute so that a later change of working directory does not move the log.
    log_dir: str
    monitor: str
    mode: Mode
    keep_best: int

    @property
    def in_bucket(self) -> bool:
        return objects.store_of(self.log_dir) is not None

    def folder(self, *names: str) -> str:
        """Our own folder in the run's, or one below it."""
        parts = self.log_dir, FOLDER, *names
        return "/".join(parts) if self.in_bucket else os.path.join(*parts)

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
        chosen = _mode(monitor, mode)
        return Settings(_folder(log_dir), monitor, chosen, operator.index(keep_best))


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
    if objects.store_of(path):
        return _bucket_folder(path)
    if path.startswith(("s3:/", "gs:/")):
        raise ValueError(f"pathlib has made {path!r} of a URL. Pass log_dir as a string.")
    if "://" in path:
        raise ValueError(f"log_dir must be a local folder, or on s3:// or gs://, not {path!r}.")
    path = nearest = os.path.realpath(os.path.expanduser(path))
    while not os.path.exists(nearest) and nearest != os.path.dirname(nearest):
        nearest = os.path.dirname(nearest)
    if not os.path.isdir(nearest):
        raise NotADirectoryError(f"log_dir must be a folder, but {nearest} is a file.")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise PermissionError(f"log_dir cannot be written: there is no permission for {nearest}.")
    return path


def _bucket_folder(url: str) -> str:
    scheme, _, rest = url.partition("://")
    names = [name for name in rest.split("/") if name not in ("", ".")]
    if not names or ".." in names:
        raise ValueError(f"log_dir must look like '{scheme}://bucket/runs/cosine', not {url!r}.")
    url = f"{scheme}://{'/'.join(names)}"
    objects.check_driver(url)
    try:
        call_with_timeout(objects.check_access, url)
    except (PermissionError, FileNotFoundError) as error:
        raise type(error)(f"log_dir cannot be used: {error}.") from error
    except OSError:
        pass  # An outage is no wrong argument. The log waits for its end.
    return url
