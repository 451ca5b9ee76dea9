"""Builds the parts that several answers share: checkpoints, findings and a metric's twin."""

import math
import re
from collections.abc import Sequence
from typing import get_args

import numpy as np
from msgspec.structs import asdict

from tb_lr_plugin._analysis import names
from tb_lr_plugin._analysis.account import match_doubt, unmatched_doubt
from tb_lr_plugin._analysis.advice import Interface
from tb_lr_plugin._analysis.best import spelling
from tb_lr_plugin._analysis.findings import findings as log_findings
from tb_lr_plugin._analysis.findings import in_sweep
from tb_lr_plugin._analysis.model import CheckpointInfo, CheckpointLocation, RunData, Segment
from tb_lr_plugin._analysis.outcome import Kind
from tb_lr_plugin._analysis.per_run import per_run
from tb_lr_plugin._analysis.series import Curve
from tb_lr_plugin._checkpoints import snippets
from tb_lr_plugin._checkpoints.restorable import all_findings
from tb_lr_plugin._format.records import to_number
from tb_lr_plugin._server import schema

#: What the callbacks name the loss within an epoch.
BATCH_LOSS = "batch_loss"


@per_run
def twin(run: RunData, metric: str | None) -> str | None:
    """Returns the name of the training metric to draw with a metric, as "loss" for "val_loss".

    A training metric is its own twin, and a per-batch loss is preferred. None if there is none.
    """
    name = spelling(run, metric or "")
    if name is None or run.separate_axes:
        return None
    if BATCH_LOSS in run.metric_names and names.is_overall_loss(name):
        return BATCH_LOSS
    if not names.is_held_out(name):
        return name
    wanted = names.parse(name).quantity
    others = (other for other in run.metric_names if not names.is_held_out(other))
    return next((other for other in others if names.parse(other).quantity == wanted), None)


def saves(run: RunData) -> dict[str, tuple[Segment, CheckpointInfo]]:
    """Returns all of a run's checkpoints by id, each with its segment, unmatched files included."""
    unmatched = [(run.segments[-1], saved) for saved in run.unmatched]
    return {saved.id: (segment, saved) for segment, saved in [*unmatched, *run.checkpoints()]}


def checkpoint(
    run: RunData, saved: CheckpointInfo, where: CheckpointLocation | None = None
) -> schema.ShownCheckpoint:
    """Converts a checkpoint to its form in an HTTP response, with its status, metrics and rate.

    Its files are looked up on disk unless `where` is given.
    """
    where, unmatched = where or saved.locate(), saved.id in _unmatched(run)
    *_, folder, name = ["", *re.split(r"[/\\]", where.path)]
    return schema.ShownCheckpoint(
        id=saved.id,
        run=run.name,
        path=where.path,
        name=f"{folder}/{name}" if name.isdigit() else name,
        step=saved.step,
        epoch=saved.epoch,
        status=where.status,
        restorable=where.restorable,
        routine=where.routine,
        unmatched=unmatched,
        note=where.note,
        doubt=unmatched_doubt(where) if unmatched else match_doubt(saved, where),
        size=where.size,
        metrics={key: to_number(value) for key, value in saved.metrics.items()},
        rate=_overall_rates(run).get(saved.id),
    )


def checkpoint_detail(
    run: RunData, segment: Segment, saved: CheckpointInfo, metric: str | None
) -> schema.CheckpointDetail:
    """Builds the response on one checkpoint, with each group's rate and code that restores it.

    The code names the checkpoint's score by `metric`.
    """

    def snippet(kind: str) -> schema.Snippet | schema.Failure:
        try:
            return schema.Snippet(snippets.snippet(run, segment, saved, kind, metric))
        except snippets.SnippetError as error:
            return schema.Failure(str(error))

    rates = {name: _rates_at(run, segment.rates.get(name), [saved])[0] for name in run.groups}
    return schema.CheckpointDetail(
        **asdict(checkpoint(run, saved)),
        rates={name: rate for name, rate in rates.items() if math.isfinite(rate)},
        snippets={kind: snippet(kind) for kind in get_args(schema.SnippetKind)},
    )


def findings(
    run: RunData, files: bool = True, outcome: Kind | None = None
) -> list[schema.ShownFinding]:
    """Returns the problems and remarks that the diagnosis finds in a run, in a response's form.

    Without `files`, only those that need no look at checkpoints. `outcome` is how the run ended as
    judged within its learning-rate sweep, if it is in one.
    """
    own = all_findings(run, Interface.TAB) if files else log_findings(run)
    return [
        schema.ShownFinding(code=f.code, step=f.step, message=f.message, problem=f.problem)
        for f in in_sweep(run, own, outcome)
    ]


@per_run
def _overall_rates(run: RunData) -> dict[str, float]:
    """The run's rate at each of its checkpoints, by the checkpoint's id."""
    found: dict[str, float] = {}
    for segment in run.segments:
        curve = segment.rates.get(run.overall or "") if segment.abandoned else run.rate
        rates = _rates_at(run, curve, segment.checkpoints)
        found.update(zip((saved.id for saved in segment.checkpoints), rates, strict=True))
    return found


@per_run
def _unmatched(run: RunData) -> frozenset[str]:
    """Returns the ids of the run's checkpoint files that could not be matched to a step."""
    return frozenset(saved.id for saved in run.unmatched)


def _rates_at(run: RunData, curve: Curve | None, saves: Sequence[CheckpointInfo]) -> list[float]:
    """Returns the curve's rate at each of these checkpoints; NaN where that is not known."""
    if not curve or run.separate_axes or not saves or saves[0].id in _unmatched(run):
        return [math.nan] * len(saves)
    rates: list[float] = curve.at(np.array([saved.step for saved in saves], np.int64)).tolist()
    return rates
