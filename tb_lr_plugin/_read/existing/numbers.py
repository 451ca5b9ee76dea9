"""Reads the numbers in a checkpoint's name."""

import re
from dataclasses import dataclass
from functools import lru_cache

from tb_lr_plugin._read.existing.places import EXTENSION
from tb_lr_plugin._storage.paths import base_name, parent

_NUMBER = r"(\d{1,15})(?!\d)"
_START = r"(?<![a-z])"
_EPOCH = re.compile(rf"(?:epochs?|{_START}ep|(?<![a-z\d])e)[-_=. ]?{_NUMBER}")
_STEP = re.compile(rf"(?:step|iter|iteration|{_START}it)s?[-_=. ]?{_NUMBER}")
_COUNTED = re.compile(rf"(?<!\d){_NUMBER}[-_]?(epoch|step|iter)s?(?![-_=]?\d|[a-z])")
_FAIRSEQ = re.compile(rf"checkpoint_{_NUMBER}_{_NUMBER}")
_BARE = re.compile(rf"(?:^|[-_.= ]|checkpoint|ckpt|model|weights){_NUMBER}(?![a-z])")
#: A score, but not the "05.0" of "weights.05.0.38.h5".
_SCORE = re.compile(r"(?<!\d)(?:0|[1-9]\d{0,5})\.\d+(?:e-\d\d)?(?![\d.])")
_NOT_PROGRESS = re.compile(
    rf"{_START}(?:fold|seed|run|rank|v|version|trial|exp|shard|top|bs|batch|lr)[-_=]?\d+(?:e-\d+)?"
    r"|\d+-of-\d+|\d{4}-\d\d-\d\d(?:[-_t]\d\d){0,3}|(?:19|20)\d{6}(?:[-_]?\d{4,6})?"
)


@dataclass(frozen=True)
class CheckpointName:
    """The numbers in the name of a checkpoint's file or folder."""

    path: str
    #: Equal for the files of one template, which are all numbered alike.
    family: str
    epoch: int | None
    step: int | None
    #: A number that does not say what it counts.
    bare: int | None
    scores: tuple[str, ...]

    @property
    def numbered(self) -> bool:
        """Whether the name has an epoch, a step or a bare number in it."""
        return (self.epoch, self.step, self.bare) != (None, None, None)

    def shows(self, value: float) -> bool:
        """Returns whether the name has this value in it, rounded."""
        for score in self.scores:
            decimals, scientific, _ = score.partition(".")[2].partition("e")
            if f"{value:.{len(decimals)}{scientific or 'f'}}" == score:
                return True
        return False


@lru_cache(maxsize=1 << 14)
def parse(path: str) -> CheckpointName:
    """Extracts the epoch, step, unlabelled number and scores from a checkpoint's file name."""
    full = base_name(path).lower()
    stem = EXTENSION.sub("", full)
    scores = tuple(_SCORE.findall(stem))
    text = _NOT_PROGRESS.sub(" ", _SCORE.sub(" ", stem))
    epoch, step = _last(_EPOCH, text), _last(_STEP, text)
    for number, unit in _COUNTED.findall(text):
        if unit == "epoch":
            epoch = int(number) if epoch is None else epoch
        elif step is None:
            step = int(number)
    if both := _FAIRSEQ.fullmatch(text):
        epoch, step = int(both[1]), int(both[2])
    bare = _last(_BARE, text) if epoch is None and step is None else None
    family = parent(path) + "/" + re.sub(r"-?\d+(\.\d+)?|nan", "#", full)
    return CheckpointName(path, family, epoch, step, bare, scores)


def _last(pattern: re.Pattern[str], text: str) -> int | None:
    """Returns the last number that the pattern finds in the text, if any."""
    found = pattern.findall(text)
    return int(found[-1]) if found else None
