"""Decides which folders of event files are parts of one run."""

import re
from collections.abc import Collection, Container, Mapping
from dataclasses import dataclass
from typing import Literal

from tb_lr_plugin._analysis import names
from tb_lr_plugin._read.events.scalars import Points
from tb_lr_plugin._storage.paths import base_name, child, parent

_SPLIT = re.compile(r"train(ing|_inner)?|learn|val|valid|validation|eval|evaluation", re.I)
#: These name a run as often as a part of one, so they need training's files beside them.
_DEPENDENT = re.compile(r"(eval|valid|validation)(\d+|[-_].+)|test(ing)?|dev|metrics|lr", re.I)

#: The part that PyTorch's `add_hparams` writes, in a folder named for the time. Only its settings
#: count.
HPARAMS = "add_hparams"


@dataclass(frozen=True, eq=False)
class ScalarSource:
    """The scalars of one folder of event files, or of one table."""

    #: What the folder's name says of the scalars, such as "validation"; empty for the run's own.
    part: str
    #: The points of each tag in each file, the oldest file first.
    files: tuple[Mapping[str, Points], ...]
    #: Whether `add_scalars` wrote the folder, in which case `part` is the key.
    keyed: bool = False
    #: Only for a table: what its steps count, and what besides its tags tells its writer.
    unit: Literal["step", "epoch"] | None = None
    signs: tuple[str, ...] = ()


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


def home_of(
    folder: str, tags: Collection[str], root: str, logged: Container[str], has_hparams: bool
) -> tuple[str, str, bool]:
    """Works out which run a folder of event files belongs to, and what part of that run it is.

    Returns the run's folder, the part's name (such as "val", or empty), and whether `add_scalars`
    wrote the folder. `logged` are the folders that have event files.
    """
    name, above = base_name(folder), parent(folder)
    if folder == root:
        return folder, name if _SPLIT.fullmatch(name) and not _whole(tags) else "", False
    if has_hparams and above in logged and re.fullmatch(r"\d{10}\.\d+", name):
        return above, HPARAMS, False
    if len(tags) == 1:
        (tag,) = tags
        prefix = tag.replace("/", "_") + "_"
        if name.startswith(prefix) and above in logged:  # PyTorch
            return above, name.removeprefix(prefix), True
        home = above.removesuffix(f"/{tag}")
        if home != above and home in logged:  # tensorboardX
            return home, name, True
    if (training := training_twin(folder, logged)) and not _whole(tags):
        return training, base_name(above), False
    accompanied = any(f in logged for f in (above, child(above, "train"), child(above, "learn")))
    if (_SPLIT.fullmatch(name) or (accompanied and may_be_part(name))) and not _whole(tags):
        return above, name, False
    return folder, "", False


def _whole(tags: Collection[str]) -> bool:
    """Returns whether the tags cover both training and validation, and so are a whole run's.

    Such a folder is no part of another run, even if it is called "train", as Ultralytics's is.
    """
    if any(tag.startswith("epoch_") for tag in tags):
        return False
    trained = any(names.is_rate(tag) or names.parse(tag).split == "training" for tag in tags)
    return "lr/pg0" in tags or (trained and any(map(names.is_validation, tags)))
