"""What a Recorder or a callback was given, and the folder that each of its trainings gets."""

import os
import time
import uuid
import weakref
from collections.abc import Mapping
from dataclasses import replace

from tb_lr_plugin._frameworks import ranks
from tb_lr_plugin._record import faults
from tb_lr_plugin._record.settings import Settings
from tb_lr_plugin._storage import paths

# These two outlive any callback, since a search gives each trial a copy of it.
#: The folders that were chosen for the trainings of this process.
_TAKEN: set[str] = set()
#: By a living model's id and the monitor: the folder of its training.
_FOLDERS: dict[tuple[int, str | None], str] = {}


class Options:
    """The checked arguments of a Recorder or a callback. It can be pickled and copied."""

    def __init__(
        self,
        log_dir: str | os.PathLike[str] | None,
        monitor: str | None,
        mode: str,
        keep_best: int,
        hparams: Mapping[str, object] | None,
        verbose: bool,
    ) -> None:
        """Checks the arguments, and raises, with the cause, if one is wrong."""
        #: Whether the user named the folder.
        self.is_given = log_dir is not None
        checked = Settings.checked(log_dir, monitor, mode, keep_best, hparams)
        #: The checked arguments. With no folder given, `log_dir` is the default parent, `runs`.
        self.settings = replace(checked, verbose=bool(verbose))
        self._folder = self.settings.log_dir if self.is_given else None

    @property
    def log_dir(self) -> str:
        """The folder of the latest training. Asking before the first fixes that one's folder."""
        self._folder = self._folder or _fresh_folder(self.settings.log_dir)
        return self._folder

    def for_training(
        self, model: object, own: str | None = None, under: str | None = None
    ) -> Settings:
        """Returns the settings and folder of a training about to begin. Call it on every rank.

        Args:
            model: What is trained. With no folder given, the same object carries on in its
                folder, and any other gets a new one.
            own: The trainer's folder for this very run, if it has one.
            under: The trainer's folder for all runs, to make a fresh one in.
        """
        if self.is_given:
            return self.settings
        key = id(model), self.settings.monitor
        promised = None if self._folder in _TAKEN else self._folder
        folder = promised or _FOLDERS.get(key)
        if not folder and own and _usable(own) not in _TAKEN:
            folder = _usable(own)
        folder = folder or _fresh_folder((under and _usable(under)) or self.settings.log_dir)
        _TAKEN.add(folder)
        with faults.suppress(TypeError):  # There is no model, or no way to know when it is gone.
            weakref.finalize(model, _FOLDERS.pop, key, None)
            _FOLDERS[key] = folder
        self._folder = folder
        return replace(self.settings, log_dir=folder)


def _fresh_folder(parent: str) -> str:
    """Returns a new, dated folder's path. A random end parts the jobs that start in one second."""
    name = f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{uuid.uuid4().hex[:6]}"
    return paths.child(parent, ranks.agree_on(name))


def _usable(folder: str) -> str | None:
    """Returns a trainer's folder in its normal form, or None if we cannot write to such a place."""
    return paths.resolved(folder) if paths.is_supported(folder) else None
