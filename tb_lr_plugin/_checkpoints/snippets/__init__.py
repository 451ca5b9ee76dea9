"""The code that restores a checkpoint, resumes from it, or averages it with its neighbours."""

from collections.abc import Callable, Iterable

import numpy as np

from tb_lr_plugin._analysis.best import best_of_run, choose_metric, spelling
from tb_lr_plugin._analysis.model import CheckpointInfo, RunData, Segment
from tb_lr_plugin._checkpoints.formats import FORMATS
from tb_lr_plugin._checkpoints.formats.subject import SnippetError, Subject
from tb_lr_plugin._checkpoints.snippets.fetch import Fetch
from tb_lr_plugin._format.records import Mode

__all__ = ["KINDS", "SnippetError", "label", "nearest", "snippet"]

KINDS = ("restore", "resume", "average")


def snippet(
    run: RunData, segment: Segment, saved: CheckpointInfo, kind: str, metric: str | None
) -> str:
    """Raises SnippetError if it cannot be made, as for a checkpoint that is gone."""
    if kind not in KINDS:
        raise ValueError(f"kind must be one of {', '.join(KINDS)}, not {kind!r}.")
    where = saved.locate()
    if not where.restorable:
        instead = nearest(run, lambda other: abs(other.step - saved.step))
        raise SnippetError(
            f"The checkpoint of {label(saved)}, {where.path}, is {where.status}. "
            + " ".join(filter(None, (where.note, instead)))
        )
    row = FORMATS.get(saved.format)
    if row is None:
        raise SnippetError(f"There is no snippet for the format of {where.path}.")

    def best(name: str, mode: Mode) -> float | None:
        winner = best_of_run(run, name, mode)
        return winner.value if winner else None

    metric = spelling(run, metric or choose_metric([run], None) or "")
    paths = _neighbourhood(run, segment, saved) if kind == "average" else [where.path]
    fetch = Fetch(paths)
    subject = Subject(
        path=fetch.local(where.path),
        format=saved.format,
        details=row.checked(saved.details),
        step=saved.step,
        epoch=saved.epoch,
        epochs_done=_epochs_done(segment, saved),
        metric=metric,
        value=saved.metrics.get(metric or ""),
        paths=[fetch.local(path) for path in paths],
        best=best,
    )
    try:
        lines = getattr(row.writer, kind)(subject)
    except SnippetError as error:
        raise SnippetError(fetch.with_urls(str(error))) from None
    return "\n".join(fetch.added_to(lines)) + "\n"


def label(saved: CheckpointInfo) -> str:
    return f"step {saved.step}" if saved.epoch is None else f"epoch {saved.epoch}"


def nearest(run: RunData, distance: Callable[[CheckpointInfo], float]) -> str:
    """A sentence that names the nearest checkpoint that can be restored."""
    found = _first_restorable(sorted((saved for _, saved in run.checkpoints()), key=distance))
    if found is None:
        return "No checkpoint of this run can be restored."
    return f"The nearest that can be restored is {label(found)}."


def _first_restorable(candidates: Iterable[CheckpointInfo]) -> CheckpointInfo | None:
    return next((saved for saved in candidates if saved.locate().restorable), None)


def _epochs_done(segment: Segment, saved: CheckpointInfo) -> int:
    if saved.epoch is not None:
        return saved.epoch
    scale = segment.scales.get("epoch")
    return int(scale.to_x(np.array([saved.step]))[0] + 1e-9) if scale else 0


def _neighbourhood(run: RunData, segment: Segment, saved: CheckpointInfo) -> list[str]:
    """Weights from another branch lie in another valley, and their mean is no use."""
    line = run.active
    if segment.abandoned:
        line = tuple(part for part in run.segments if part.attempt == segment.attempt)
    alike = [c for part in line for c in part.checkpoints if c.format == saved.format]
    before = _first_restorable(c for c in reversed(alike) if c.step < saved.step)
    after = _first_restorable(c for c in alike if c.step > saved.step)
    if before is None and after is None:
        raise SnippetError(
            f"There is nothing to average {label(saved)} with: no other checkpoint like it exists. "
            "Save every epoch, or set keep_best=3."
        )
    return [c.locate().path for c in (before, saved, after) if c]
