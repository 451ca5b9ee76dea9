"""The code that restores a checkpoint, resumes from it, or averages it with its neighbours."""

import os
from collections.abc import Callable, Sequence
from functools import partial

from tb_lr_plugin._analysis.account import label, offered, spoiled, unmatched_doubt
from tb_lr_plugin._analysis.best import best_of_run, choose_metric, spelling
from tb_lr_plugin._analysis.findings import RULES, findings
from tb_lr_plugin._analysis.model import CheckpointInfo, CheckpointLocation, RunData, Segment
from tb_lr_plugin._checkpoints.formats import FORMATS, holds_weights
from tb_lr_plugin._checkpoints.formats.subject import (
    SavedFile,
    SnippetError,
    Subject,
    comment,
    literal,
)
from tb_lr_plugin._checkpoints.restorable import account_of
from tb_lr_plugin._checkpoints.snippets import neighbours
from tb_lr_plugin._checkpoints.snippets.fetch import Fetch
from tb_lr_plugin._checkpoints.snippets.opened import OpenedFile, opened, unlogged_beside
from tb_lr_plugin._checkpoints.snippets.position import first_epoch, position
from tb_lr_plugin._checkpoints.status import RecordedLocation
from tb_lr_plugin._format.records import Mode
from tb_lr_plugin._storage import paths

__all__ = ["KINDS", "SnippetError", "logged_with", "nearest", "snippet"]

KINDS = ("restore", "resume", "average")


def snippet(
    run: RunData, segment: Segment, saved: CheckpointInfo, kind: str, metric: str | None
) -> str:
    """Returns Python code that restores, resumes from or averages a checkpoint, as `kind` says.

    The files of one step are one checkpoint, so the code for any of them starts from one that holds
    a model. Raises SnippetError if none can be made, as for a checkpoint that is gone.
    """
    if kind not in KINDS:
        raise ValueError(f"kind must be one of {', '.join(KINDS)}, not {kind!r}.")
    main, others = _model_and_others(run, segment, saved)
    if (row := FORMATS.get(main.format)) is None:
        raise SnippetError(f"There is no snippet for the format of {main.path}.")
    saved, metric = main.saved, spelling(run, metric or choose_metric([run], None) or "")
    is_unmatched = saved in run.unmatched
    validated = (file.details.get("validated") for file in (main, *others))

    averaged, beside = [main], []
    if kind == "average":
        if is_unmatched:
            raise SnippetError(f"The neighbours of {main.path} are not known: it matches no step.")
        has_rivals = any(_has_model(other) and other.details != main.details for other in others)
        averaged, others = neighbours.around(run, segment, main, metric, has_rivals), []
    elif kind == "resume":
        beside = unlogged_beside([main, *others])
    companions = [other for other in (*others, *beside) if other.format == main.format]
    fetch = Fetch([file.path for file in (*averaged, *companions) if file.where.exists])

    def best(name: str, mode: Mode) -> float | None:
        winner = best_of_run(run, name, mode)
        return winner.value if winner else None

    epochs_done, place = position(run, segment, saved)
    subject = Subject(
        path=fetch.local(main.path),
        format=main.format,
        details=row.checked(main.details),
        step=saved.step,
        epoch=saved.epoch,
        epochs_done=epochs_done,
        metric=metric,
        value=saved.metrics.get(metric or ""),
        paths=[fetch.local(file.path) for file in averaged],
        best=best,
        companions=[
            SavedFile(fetch.local(file.path), row.checked(file.details), _why_gone(file))
            for file in companions
        ],
        position=place,
        doubt=_doubt(run, segment, main, metric),
        validated=next((entry for entry in validated if isinstance(entry, str)), None),
        relocate=partial(_relocated, main.where),
        path_labels=[_long_label(file.saved) for file in averaged],
        is_of_step=not saved.possible_steps,
        first_epoch=first_epoch(run, saved),
        rate_finding=_rate_finding(run) if kind == "resume" else None,
    )
    try:
        lines = getattr(row.writer, kind)(subject)
    except SnippetError as error:
        raise SnippetError(fetch.with_urls(str(error))) from None
    if kind == "resume":
        lines += _remarks_on_files("\n".join(lines), others, beside, fetch)
    return "\n".join(fetch.added_to(lines)) + "\n"


def nearest(run: RunData, distance: Callable[[CheckpointInfo], float]) -> str:
    """Returns a sentence that suggests the usable checkpoint with the least `distance`.

    Those with damaged weights are skipped. If none is left, it names any other on offer or says so.
    """
    for segment, saved in sorted(run.checkpoints(), key=lambda pair: distance(pair[1])):
        if not spoiled(run, segment, saved, run.monitor) and saved.locate().restorable:
            return f"The nearest that can be restored is {label(saved)}."
    return (
        offered(account_of(run, None, None).offers) or "No checkpoint of this run can be restored."
    )


def logged_with(segment: Segment, saved: CheckpointInfo) -> list[CheckpointInfo]:
    """Returns the other files that were logged for the same weights as `saved`."""
    return [
        other
        for other in segment.checkpoints
        if other.step == saved.step and other.metrics is saved.metrics and other.id != saved.id
    ]


def _model_and_others(
    run: RunData, segment: Segment, saved: CheckpointInfo
) -> tuple[OpenedFile, list[OpenedFile]]:
    """Locates the files saved at a checkpoint's step, and returns the model's file and the rest.

    Raises SnippetError if the one with the model cannot be restored.
    """
    together = logged_with(segment, saved)
    if run.as_logged and saved not in run.unmatched:
        point = saved.step, saved.epoch
        together = [c for c in segment.checkpoints if (c.step, c.epoch) == point and c is not saved]
    files = [opened(file) for file in (saved, *together)]
    main = files[0]
    if not _has_model(main):
        models = filter(_has_model, files)
        main = min(models, key=lambda file: not file.where.restorable, default=main)
    if not main.where.restorable:
        instead = nearest(run, lambda other: abs(other.step - saved.step))
        raise SnippetError(f"{_why_gone(main) or main.where.state} {instead}")
    return main, [file for file in files if file is not main]


def _has_model(file: OpenedFile) -> bool:
    """Whether a checkpoint file has a known format and holds a model, or did before it was lost."""
    is_known = file.format in FORMATS and file.where.no_model is None
    return is_known and holds_weights(file.format, file.details, paths.base_name(file.path))


def _why_gone(file: OpenedFile) -> str | None:
    """Returns sentences on what became of a file that is gone, and None for one that exists."""
    if file.where.exists:
        return None
    sentence = f"The checkpoint of {label(file.saved)}, {file.path}, is {file.where.status}."
    return f"{sentence} {file.where.note}" if file.where.note else sentence


def _doubt(run: RunData, segment: Segment, file: OpenedFile, metric: str | None) -> str | None:
    """Returns a warning that a checkpoint is unverified or that its weights are bad, or None."""
    if file.saved in run.unmatched:
        return unmatched_doubt(file.where)
    note = file.where.note if file.where.status in ("inferred", "unchecked") else None
    return " ".join(filter(None, (note, spoiled(run, segment, file.saved, metric)))) or None


def _long_label(saved: CheckpointInfo) -> str:
    """Names a checkpoint by its epoch and its step, such as "epoch 3 (step 30)"."""
    return label(saved) if saved.epoch is None else f"{label(saved)} (step {saved.step})"


def _rate_finding(run: RunData) -> str | None:
    """Returns the code of the run's first diagnosed issue that another learning rate may fix."""
    return next((found.code for found in findings(run) if RULES[found.code].about_rate), None)


def _remarks_on_files(
    code: str, logged: Sequence[OpenedFile], beside: Sequence[OpenedFile], fetch: Fetch
) -> list[str]:
    """Returns comments that name the files of the same step which `code` does not load.

    They also warn of files in `beside` that it loads although only their names match the model.
    """
    lines = []
    for file in logged:
        if literal(fetch.local(file.path)) not in code:
            lines.append(f"# Saved at the same step, and not loaded here: {literal(file.path)}")
    for file in beside:
        if literal(file.path) in code:
            name = paths.base_name(file.path)
            lines += comment(f"Only its name says that {name} was saved with these weights.")
    return lines


def _relocated(where: CheckpointLocation, path: str) -> str:
    """Returns where a path from the time of training lies now, if the project has moved.

    A project that was copied must not go on saving into the one that it was copied from.
    """
    if not (isinstance(where, RecordedLocation) and where.folder_then and where.folder_now):
        return path
    if where.folder_then == where.folder_now or not os.path.isdir(where.folder_now):
        return path
    relative = paths.relative(path, where.folder_then)
    return (relative and paths.joined(where.folder_now, relative)) or path
