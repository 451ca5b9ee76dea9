"""Builds the answers about runs and checkpoints. `schema` has their types."""

import json
import math
import re
import statistics
from collections.abc import Collection, Mapping, Sequence
from typing import get_args

import msgspec
import numpy as np
from msgspec.structs import asdict

from tb_lr_plugin._analysis import names
from tb_lr_plugin._analysis.account import Account, caveat, offered
from tb_lr_plugin._analysis.advice import worded_for
from tb_lr_plugin._analysis.best import Winner, all_metrics, ranking, spelling
from tb_lr_plugin._analysis.findings import findings as log_findings
from tb_lr_plugin._analysis.model import CheckpointInfo, CheckpointLocation, RunData, Segment
from tb_lr_plugin._analysis.per_run import per_run
from tb_lr_plugin._analysis.smoothing import suggested_weight
from tb_lr_plugin._analysis.story import story
from tb_lr_plugin._checkpoints import snippets
from tb_lr_plugin._checkpoints.restorable import account_of, all_findings, best_in_run
from tb_lr_plugin._format.records import Mode, to_number
from tb_lr_plugin._server import schema
from tb_lr_plugin._storage import paths

#: What the callbacks name the loss within an epoch.
BATCH_LOSS = "batch_loss"


def to_json(body: object) -> bytes:
    """A float that is not finite becomes null."""
    try:
        return msgspec.json.encode(body)
    except UnicodeEncodeError:  # A file name that is not UTF-8.
        plain = json.loads(json.dumps(msgspec.to_builtins(body)), parse_constant=lambda _: None)
        return json.dumps(plain).encode()


def overview(
    runs: Collection[RunData],
    metric: str | None,
    mode: Mode | None,
    colors: Mapping[str, int],
    log_dir: str | None,
) -> schema.Overview:
    folder = paths.normalized(log_dir) if log_dir else None
    labels = {".": paths.base_name(folder or "") or "."}
    summaries = [
        _summary(run, labels.get(run.name, run.name), metric, mode, colors[run.name])
        for run in runs
    ]
    values = [summary.best.value if summary.best else math.nan for summary in summaries]
    ranked = [summaries[index] for index in ranking(values, mode or "min")]
    ranked += [summary for summary in summaries if not summary.best]
    counts = [count for run in runs if (count := _training_points(run, metric))]
    return schema.Overview(
        metric=metric,
        mode=mode,
        metrics=all_metrics(runs),
        runs=ranked,
        smoothing=suggested_weight(statistics.median_low(counts or [0])),
        log_dir=folder,
    )


@per_run
def twin(run: RunData, metric: str | None) -> str | None:
    """The name of the training curve that goes with a metric."""
    name = spelling(run, metric or "")
    if name is None or run.separate_axes:
        return None
    if BATCH_LOSS in run.metric_names and (name == BATCH_LOSS or names.is_overall_loss(name)):
        return BATCH_LOSS
    if not names.is_held_out(name):
        return name
    wanted = False, names.meaning(name)[1]
    others = (other for other in run.metric_names if not names.is_held_out(other))
    return next((other for other in others if names.meaning(other) == wanted), None)


def saves(run: RunData) -> dict[str, tuple[Segment, CheckpointInfo]]:
    """All that a snippet can be asked for, by id."""
    unmatched = [(run.segments[-1], saved) for saved in run.unmatched]
    return {saved.id: (segment, saved) for segment, saved in [*unmatched, *run.checkpoints()]}


def checkpoint(
    run: RunData, saved: CheckpointInfo, where: CheckpointLocation | None = None
) -> schema.Checkpoint:
    where = where or saved.locate()
    *_, folder, name = ["", *re.split(r"[/\\]", where.path)]
    return schema.Checkpoint(
        id=saved.id,
        run=run.name,
        path=where.path,
        name=f"{folder}/{name}" if name.isdigit() else name,
        step=saved.step,
        epoch=saved.epoch,
        status=where.status,
        restorable=where.restorable,
        routine=where.routine,
        unmatched=saved in run.unmatched,
        note=where.note,
        size=where.size,
        metrics={key: to_number(value) for key, value in saved.metrics.items()},
        rate=_overall_rates(run).get(saved.id),
    )


def checkpoint_detail(
    run: RunData, segment: Segment, saved: CheckpointInfo, metric: str | None
) -> schema.CheckpointDetail:
    def snippet(kind: str) -> schema.Snippet | schema.Failure:
        try:
            return schema.Snippet(snippets.snippet(run, segment, saved, kind, metric))
        except snippets.SnippetError as error:
            return schema.Failure(str(error))

    rates = {name: _rates_at(run, segment, name, [saved])[0] for name in run.groups}
    return schema.CheckpointDetail(
        **asdict(checkpoint(run, saved)),
        rates={name: rate for name, rate in rates.items() if math.isfinite(rate)},
        snippets={kind: snippet(kind) for kind in get_args(schema.SnippetKind)},
    )


def findings(run: RunData, files: bool = True) -> list[schema.Finding]:
    """Without `files`, only those that take no look at the checkpoints."""
    return [
        schema.Finding(
            code=f.code, step=f.step, message=worded_for("tab", f.message), problem=f.problem
        )
        for f in (all_findings if files else log_findings)(run)
    ]


def _training_points(run: RunData, metric: str | None) -> int:
    name = twin(run, metric) or ""
    return sum(len(part.metrics.get(name, ())) for part in run.active)


def _summary(
    run: RunData, label: str, metric: str | None, mode: Mode | None, color: int
) -> schema.RunSummary:
    told = account_of(run, metric, mode)
    best, fallback = _best(told.best, told.location), None
    if told.best and told.state != "restorable":
        fallback = _best(best_in_run(run, told.best.metric, told.best.mode, restorable=True))
    return schema.RunSummary(
        name=run.name,
        label=label,
        color=color,
        best=best,
        best_restorable=fallback,
        account=_account(told),
        last=_last(run, spelling(run, metric or "") or ""),
        steps=run.steps,
        epochs=_epochs(run),
        notes=[worded_for("tab", note) for note in run.notes],
        story=story(run),
        findings=findings(run),
    )


def _account(told: Account) -> schema.Account:
    offers = [
        schema.Offer(
            offer.kind, checkpoint(told.run, offer.checkpoint, offer.location), offered([offer])
        )
        for offer in told.offers
        if offer.kind != "best"
    ]
    sentences = [told.reason if offers else told.text, caveat(told.best) if told.best else None]
    return schema.Account(
        state=told.state,
        summary=told.summary,
        text=worded_for("tab", " ".join(filter(None, sentences))),
        offers=offers,
        metrics=all_metrics([told.run]) if told.state == "no-metric" else [],
    )


def _best(winner: Winner | None, where: CheckpointLocation | None = None) -> schema.Best | None:
    if winner is None:
        return None
    return schema.Best(
        run=winner.run.name,
        metric=winner.metric,
        mode=winner.mode,
        value=winner.value,
        step=winner.step,
        epoch=winner.epoch,
        checkpoint=checkpoint(winner.run, winner.checkpoint, where) if winner.checkpoint else None,
    )


@per_run
def _last(run: RunData, metric: str) -> schema.Value | None:
    latest = next((found for part in run.active[::-1] if (found := part.metrics.get(metric))), None)
    return to_number(float(latest.values[-1])) if latest else None


@per_run
def _epochs(run: RunData) -> int | None:
    scale = run.active[-1].scales.get("epoch") if run.active else None
    if scale is None:
        return None
    if run.separate_axes or scale.steps[0] == scale.steps[-1]:
        return int(scale.x[-1])
    return int(scale.to_x(np.array([run.steps]))[0] + 1e-9)


@per_run
def _overall_rates(run: RunData) -> dict[str, float]:
    """At every checkpoint, by its id."""
    found: dict[str, float] = {}
    for segment in run.segments:
        rates = _rates_at(run, segment, run.overall or "", segment.checkpoints)
        found.update(zip((saved.id for saved in segment.checkpoints), rates, strict=True))
    return found


def _rates_at(
    run: RunData, segment: Segment, group: str, saves: Sequence[CheckpointInfo]
) -> list[float]:
    curve = segment.rates.get(group)
    if curve is None or run.separate_axes or not saves or saves[0] in run.unmatched:
        return [math.nan] * len(saves)
    rates: list[float] = curve.at(np.array([saved.step for saved in saves], np.int64)).tolist()
    return rates
