"""Chooses the checkpoints that an `average` takes: a good, near one on either side, at most."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

import numpy as np

from tb_lr_plugin._analysis.account import label, spoiled
from tb_lr_plugin._analysis.model import CheckpointInfo, RunData, Segment
from tb_lr_plugin._checkpoints.formats.subject import SnippetError
from tb_lr_plugin._checkpoints.snippets.opened import OpenedFile, opened
from tb_lr_plugin._storage.paths import base_name

#: A neighbour lies within this many validations, or within this share of the run. On a digits
#: model, the mean of epochs 5 to 7 beat the best of them, and that of epochs 1 to 5 was worse.
_NEAR_VALIDATIONS, _NEAR_SHARE = 2, 0.1


def around(
    run: RunData, segment: Segment, own: OpenedFile, metric: str | None, has_rivals: bool
) -> list[OpenedFile]:
    """Picks the checkpoints to average: `own`, and the nearest usable one before and after it.

    `has_rivals` says that its step has files of other models, so that only the names tell which
    files belong together. Raises SnippetError if its weights are bad or there is no neighbour.
    """
    saved = own.saved
    if why := spoiled(run, segment, saved, metric):
        raise SnippetError(f"The weights of {label(saved)} are of no use in an average. {why}")
    # Weights from another branch lie in another valley, and their mean is no use.
    line = run.active
    if segment.abandoned:
        line = tuple(part for part in run.segments if part.attempt == segment.attempt)
    reach = _reach(run, line, metric)
    near = [
        other
        for part in line
        for other in part.checkpoints
        if abs(other.step - saved.step) <= reach and not spoiled(run, part, other, metric)
    ]
    before = next(_alike([c for c in reversed(near) if c.step < saved.step], own, has_rivals), None)
    after = next(_alike([c for c in near if c.step > saved.step], own, has_rivals), None)
    if before is None and after is None:
        raise SnippetError(
            f"There is nothing to average {label(saved)} with: no sound checkpoint like it is "
            f"left within {reach:,} steps. Save every epoch, or set keep_best=3."
        )
    return [file for file in (before, own, after) if file]


def _reach(run: RunData, line: Sequence[Segment], metric: str | None) -> int:
    """Returns how many steps apart two checkpoints may be and still be averaged.

    That is a few intervals between validations or saves, or a share of the run if that is more.
    """
    steps = [part.metrics[metric].steps for part in line if metric and metric in part.metrics]
    if sum(map(len, steps)) < 2:
        steps = [np.array([saved.step for part in line for saved in part.checkpoints], np.int64)]
    gaps = np.diff(np.unique(np.concatenate(steps))).astype(float)
    pace = float(np.median(gaps)) if len(gaps) else 0.0
    return int(max(_NEAR_VALIDATIONS * pace, _NEAR_SHARE * run.steps))


def _alike(
    candidates: Iterable[CheckpointInfo], own: OpenedFile, has_rivals: bool
) -> Iterator[OpenedFile]:
    """Yields the restorable checkpoints that hold the same model as `own`, in the same layout."""
    for _, at_step in groupby(candidates, lambda saved: saved.step):
        files = [file for file in map(opened, at_step) if file.where.restorable]
        namesakes = [file for file in files if _template(file) == _template(own)]
        for file in namesakes if namesakes or has_rivals else files:
            # The code for a file of unknown layout searches each file for its model.
            is_readable = file.format == own.format and own.layout in ([], file.layout)
            if is_readable and file.path != own.path:
                yield file


def _template(file: OpenedFile) -> str:
    """Returns a file's name without its digits, which all saves of one model share."""
    return re.sub(r"\d+", "", base_name(file.path))
