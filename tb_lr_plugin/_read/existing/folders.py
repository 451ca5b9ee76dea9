"""Decides which folders of event files are parts of one run."""

import re
from collections.abc import Collection, Container
from typing import NamedTuple

from tb_lr_plugin._analysis import names
from tb_lr_plugin._storage.paths import base_name, child, parent

_SPLIT = re.compile(r"train(ing|_inner)?|learn|val|valid|validation|eval|evaluation", re.I)
#: These name a run as often as a part of one, so they need training's files beside them.
_DEPENDENT = re.compile(r"(eval|valid|validation)(\d+|[-_].+)|test(ing)?|dev|metrics|lr", re.I)

#: The part that PyTorch's `add_hparams` writes, in a folder named for the time. Only its settings
#: count.
HPARAMS = "add_hparams"


class FolderRole(NamedTuple):
    """The run that a folder of event files belongs to, and which part of that run it is."""

    #: The run's folder.
    home: str
    #: What the folder's name says of its scalars, such as "validation"; empty for the run's own.
    part: str = ""
    #: Whether `add_scalars` wrote the folder, in which case `part` is the key.
    keyed: bool = False


def may_be_part(name: str) -> bool:
    """Returns whether a folder of this name, such as "val", may be part of its parent's run."""
    return bool(_SPLIT.fullmatch(name) or _DEPENDENT.fullmatch(name))


def training_twin(folder: str, logged: Container[str]) -> str | None:
    """Returns the folder "train/<date>" for "val/<date>", if it is among the `logged` folders."""
    split = base_name(parent(folder))
    if not (_SPLIT.fullmatch(split) and names.is_validation(split)):
        return None
    twin = child(child(parent(parent(folder)), "train"), base_name(folder))
    return twin if twin in logged else None


def role_of(
    folder: str, tags: Collection[str], root: str, logged: Container[str], has_hparams: bool
) -> FolderRole:
    """Works out which run a folder of event files belongs to, and what part of that run it is.

    `tags` are those in the folder's files. `logged` are all folders that have event files.
    """
    name, above = base_name(folder), parent(folder)
    if folder == root:
        return FolderRole(
            folder, name if _SPLIT.fullmatch(name) and not _is_whole_run(tags) else ""
        )
    if has_hparams and above in logged and re.fullmatch(r"\d{10}\.\d+", name):
        return FolderRole(above, HPARAMS)
    if len(tags) == 1:
        (tag,) = tags
        prefix = tag.replace("/", "_") + "_"
        if name.startswith(prefix) and above in logged:  # PyTorch
            return FolderRole(above, name.removeprefix(prefix), keyed=True)
        home = above.removesuffix(f"/{tag}")
        if home != above and home in logged:  # tensorboardX
            return FolderRole(home, name, keyed=True)
    if (training := training_twin(folder, logged)) and not _is_whole_run(tags):
        return FolderRole(training, base_name(above))
    accompanied = any(f in logged for f in (above, child(above, "train"), child(above, "learn")))
    if (_SPLIT.fullmatch(name) or (accompanied and may_be_part(name))) and not _is_whole_run(tags):
        return FolderRole(above, name)
    return FolderRole(folder)


def _is_whole_run(tags: Collection[str]) -> bool:
    """Returns whether the tags cover both training and validation, and so are a whole run's.

    Such a folder is no part of another run, even if it is called "train", as Ultralytics's is.
    """
    if any(tag.startswith("epoch_") for tag in tags):
        return False
    trained = any(names.is_rate(tag) or names.parse(tag).split == "training" for tag in tags)
    return "lr/pg0" in tags or (trained and any(map(names.is_validation, tags)))
