"""The files that a snippet is written from, with all that is known of their content."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tb_lr_plugin._analysis.model import CheckpointInfo, CheckpointLocation
from tb_lr_plugin._checkpoints import contents, formats
from tb_lr_plugin._checkpoints.formats.torch import roles
from tb_lr_plugin._storage import paths, storage_for

_STATE_ROLES = ("optimizer", "scheduler", "scaler")


@dataclass(frozen=True)
class OpenedFile:
    """A checkpoint's file or folder, where it is now, and what it holds."""

    saved: CheckpointInfo
    where: CheckpointLocation
    format: str
    details: Mapping[str, Any]

    @property
    def path(self) -> str:
        """Where the file is now, which may be its kept copy."""
        return self.where.path

    @property
    def parts(self) -> list[Mapping[str, Any]]:
        """Metadata on each model, optimizer and so on in a torch checkpoint; else empty."""
        row = formats.FORMATS.get(self.format)
        return list(row.checked(self.details).get("parts", [])) if row else []

    @property
    def layout(self) -> list[object]:
        """The keys and form of the file's models. The same code loads files of equal layout."""
        models = (part for part in self.parts if part["role"] == "model")
        return [[part.get(key) for key in ("keys", "key", "whole", "prefix")] for part in models]


def opened(saved: CheckpointInfo) -> OpenedFile:
    """Returns a checkpoint's current location, format and metadata.

    If it was only matched to the log by its name, the file is opened to find these out.
    """
    where = saved.locate()
    if where.status != "inferred":
        return OpenedFile(saved, where, saved.format, saved.details)
    return OpenedFile(saved, where, *formats.look_into(where.path, saved.format, saved.details))


def unlogged_beside(files: Sequence[OpenedFile]) -> list[OpenedFile]:
    """Finds unlogged optimizer, scheduler and scaler files that were saved beside these models.

    They are matched by name. There are none if the given files already hold an optimizer.
    """
    if any(part["role"] == "optimizer" for file in files for part in file.parts):
        return []
    found = {}
    for file in files:
        if file.format == "torch" and file.where.restorable and storage_for(file.path).instant:
            found.update({other.path: other for other in _state_files_beside(file)})
    own = {file.path for file in files}
    return [other for path, other in found.items() if path not in own]


def _state_files_beside(model: OpenedFile) -> Iterator[OpenedFile]:
    """Yields the optimizer, scheduler and scaler files whose names match a model's file."""
    folder, name = paths.parent(model.path), paths.base_name(model.path)
    try:
        names = sorted(os.listdir(folder))
    except OSError:
        return
    same_save = [other for other in names if other != name and _save_of(other) == _save_of(name)]
    # Beside "actor_7.pt", "actor_optimizer_7.pt" is meant and not "critic_optimizer_7.pt".
    namesakes = [other for other in same_save if _owner_of(other) == _owner_of(name)]
    unnamed = [other for other in same_save if not _owner_of(other)]
    for other in dict.fromkeys([*namesakes, *unnamed]):
        path = paths.child(folder, other)
        if formats.guess(path) in ("torch", "lightning"):
            found = formats.describe(path)
            where = CheckpointLocation(path, "inferred", no_model=contents.NO_MODEL)
            file = OpenedFile(model.saved, where, found.format, found.details)
            if file.parts and all(part["role"] in _STATE_ROLES for part in file.parts):
                yield file


def _save_of(name: str) -> object:
    """Returns the epoch or step numbers in a file's name or, with none, its words such as "best".

    Files with an equal result are taken to have been saved together.
    """
    counts = re.findall(r"(?<![^\W_])(?:e|ep|epoch|step|iter)?(\d+)(?![^\W_])", _unscored(name))
    return list(map(int, counts)) or re.findall("best|last|latest|final", name.lower())


def _owner_of(name: str) -> list[str]:
    """Returns the words of a file's name that tell its model from others, such as "actor"."""
    words = roles.subject_of(_unscored(name)).lower().split("_")
    return [word for word in words if word not in ("", "model") and not roles.names_state(word)]


def _unscored(name: str) -> str:
    """Returns a file's name in lower case, without any score such as "loss=0.25"."""
    return re.sub(r"([a-z]+[_=]?)?\d+\.\d+", "", name.lower())
