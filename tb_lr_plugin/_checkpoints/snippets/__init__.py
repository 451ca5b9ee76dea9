"""The code that restores a checkpoint, resumes from it, or averages it with its neighbours."""

import itertools
import os
import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np

from tb_lr_plugin._analysis.account import offered, unmatched_doubt
from tb_lr_plugin._analysis.best import best_of_run, choose_metric, spelling
from tb_lr_plugin._analysis.model import CheckpointInfo, CheckpointLocation, RunData, Segment
from tb_lr_plugin._checkpoints.formats import FORMATS, holds_weights, look_into
from tb_lr_plugin._checkpoints.formats.subject import File, Position, SnippetError, Subject, literal
from tb_lr_plugin._checkpoints.restorable import account_of
from tb_lr_plugin._checkpoints.snippets.fetch import Fetch
from tb_lr_plugin._checkpoints.status import RecordedLocation
from tb_lr_plugin._format.records import Mode
from tb_lr_plugin._storage import paths
from tb_lr_plugin._storage.paths import base_name

__all__ = ["KINDS", "SnippetError", "label", "logged_with", "nearest", "snippet"]

KINDS = ("restore", "resume", "average")


def snippet(
    run: RunData, segment: Segment, saved: CheckpointInfo, kind: str, metric: str | None
) -> str:
    """Raises SnippetError if it cannot be made, as for a checkpoint that is gone.

    Files that were logged one by one at the same step are one checkpoint, and the snippet of any
    of them starts from one that holds a model.
    """
    if kind not in KINDS:
        raise ValueError(f"kind must be one of {', '.join(KINDS)}, not {kind!r}.")
    places = {file: file.locate() for file in (saved, *logged_with(segment, saved))}
    models = [file for file, at in places.items() if _has_model(file, base_name(at.path))]
    if models and saved not in models:
        saved = min(models, key=lambda file: not places[file].restorable)
    where = places.pop(saved)
    if not where.restorable:
        instead = nearest(run, lambda other: abs(other.step - saved.step))
        raise SnippetError(f"{_loss_of(saved, where)} {instead}")
    kind_of_file, details = saved.format, saved.details
    if where.status == "inferred":
        kind_of_file, details = look_into(where.path, kind_of_file, details)
    row = FORMATS.get(kind_of_file)
    if row is None:
        raise SnippetError(f"There is no snippet for the format of {where.path}.")

    def best(name: str, mode: Mode) -> float | None:
        winner = best_of_run(run, name, mode)
        return winner.value if winner else None

    epochs_done, position = _position(run, segment, saved)
    doubt = where.note if where.status in ("inferred", "unchecked") else None
    if position == "unknown":
        doubt = unmatched_doubt(where)
        if kind == "average":
            raise SnippetError(f"The neighbours of {where.path} are not known: it matches no step.")
    validated = (file.details.get("validated") for file in (saved, *places))
    metric = spelling(run, metric or choose_metric([run], None) or "")
    files = _neighbourhood(run, segment, saved) if kind == "average" else [where.path]
    companions = {} if kind == "average" else places
    companions = {file: at for file, at in companions.items() if file.format == saved.format}
    fetch = Fetch([*files, *(at.path for at in companions.values() if at.restorable)])
    subject = Subject(
        path=fetch.local(where.path),
        format=kind_of_file,
        details=row.checked(details),
        step=saved.step,
        epoch=saved.epoch,
        epochs_done=epochs_done,
        metric=metric,
        value=saved.metrics.get(metric or ""),
        paths=[fetch.local(path) for path in files],
        best=best,
        companions=[
            File(fetch.local(at.path), row.checked(file.details), _loss_of(file, at))
            for file, at in companions.items()
        ],
        position=position,
        doubt=doubt,
        validated=next((entry for entry in validated if isinstance(entry, str)), None),
        relocate=partial(_relocated, where),
    )
    try:
        lines = getattr(row.writer, kind)(subject)
    except SnippetError as error:
        raise SnippetError(fetch.with_urls(str(error))) from None
    if kind == "resume":
        code = "\n".join(lines)
        left = [at.path for at in places.values() if literal(fetch.local(at.path)) not in code]
        lines += [f"# Saved at the same step, and not loaded here: {literal(p)}" for p in left]
    return "\n".join(fetch.added_to(lines)) + "\n"


def label(saved: CheckpointInfo) -> str:
    return f"step {saved.step}" if saved.epoch is None else f"epoch {saved.epoch}"


def nearest(run: RunData, distance: Callable[[CheckpointInfo], float]) -> str:
    """A sentence that names the nearest checkpoint that can be restored."""
    models = (c for _, c in run.checkpoints() if holds_weights(c.format, c.details))
    found = _first_restorable(sorted(models, key=distance))
    if found is None:
        unmatched = [o for o in account_of(run, None, None).offers if o.kind == "unmatched"]
        return offered(unmatched) or "No checkpoint of this run can be restored."
    return f"The nearest that can be restored is {label(found)}."


def logged_with(segment: Segment, saved: CheckpointInfo) -> list[CheckpointInfo]:
    """The other files of the same weights."""
    return [
        other
        for other in segment.checkpoints
        if other.step == saved.step and other.metrics is saved.metrics and other.id != saved.id
    ]


def _has_model(saved: CheckpointInfo, name: str = "") -> bool:
    return saved.format in FORMATS and holds_weights(saved.format, saved.details, name)


def _same_models(one: CheckpointInfo, other: CheckpointInfo) -> bool:
    """As far as is known: most formats have no details that tell two models apart."""
    return one.format == other.format and one.details == other.details


def _loss_of(saved: CheckpointInfo, where: CheckpointLocation) -> str | None:
    if where.restorable:
        return None
    sentence = f"The checkpoint of {label(saved)}, {where.path}, is {where.status}."
    return f"{sentence} {where.note}" if where.note else sentence


def _first_restorable(candidates: Iterable[CheckpointInfo]) -> CheckpointInfo | None:
    return next((saved for saved in candidates if saved.locate().restorable), None)


def _position(run: RunData, segment: Segment, saved: CheckpointInfo) -> tuple[int, Position]:
    """The whole epochs behind it, and where it lies among them."""
    if saved in run.unmatched:
        return 0, "unknown"
    if saved.epoch is not None:
        # A loop that validates several times in an epoch gives each of them that epoch's number.
        went_on = any(
            ((readings.epochs == saved.epoch) & (readings.steps > saved.step)).any()
            for part in run.segments
            if part.attempt == segment.attempt
            for readings in part.metrics.values()
        )
        return (saved.epoch - 1, "within-epoch") if went_on else (saved.epoch, "after-epoch")
    if (scale := segment.scales.get("epoch")) is None:
        return 0, "no-epochs"
    done, begun = divmod(float(scale.to_x(np.array([saved.step]))[0]) + 1e-9, 1)
    return int(done), "within-epoch" if begun > 2e-9 else "after-epoch"


def _relocated(where: CheckpointLocation, path: str) -> str:
    """A project that was copied must not go on saving into the one that it was copied from."""
    if not (isinstance(where, RecordedLocation) and where.folder_then and where.folder_now):
        return path
    if where.folder_then == where.folder_now or not os.path.isdir(where.folder_now):
        return path
    relative = paths.relative(path, where.folder_then)
    return (relative and paths.joined(where.folder_now, relative)) or path


def _neighbourhood(run: RunData, segment: Segment, saved: CheckpointInfo) -> list[str]:
    """Weights from another branch lie in another valley, and their mean is no use."""
    line = run.active
    if segment.abandoned:
        line = tuple(part for part in run.segments if part.attempt == segment.attempt)
    alike = [c for part in line for c in part.checkpoints if c.format == saved.format]
    # Where a step has the files of several models, their names tell which belong together.
    several = any(
        _has_model(other) and not _same_models(other, saved)
        for other in logged_with(segment, saved)
    )
    name = _name_without_numbers(saved)

    def first(candidates: Sequence[CheckpointInfo]) -> CheckpointInfo | None:
        for _, at_step in itertools.groupby(filter(_has_model, candidates), lambda c: c.step):
            files = list(at_step)
            namesakes = [c for c in files if _name_without_numbers(c) == name]
            if found := _first_restorable(namesakes if namesakes or several else files):
                return found
        return None

    before = first([c for c in reversed(alike) if c.step < saved.step])
    after = first([c for c in alike if c.step > saved.step])
    if before is None and after is None:
        raise SnippetError(
            f"There is nothing to average {label(saved)} with: no other checkpoint like it exists. "
            "Save every epoch, or set keep_best=3."
        )
    return [c.locate().path for c in (before, saved, after) if c]


def _name_without_numbers(saved: CheckpointInfo) -> str:
    return re.sub(r"\d+", "", base_name(saved.locate().path))
