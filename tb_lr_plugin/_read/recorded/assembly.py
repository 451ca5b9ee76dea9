"""Assembles a run from the files that our own recorder wrote."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from operator import itemgetter
from typing import Any, TypeVar

import numpy as np

from tb_lr_plugin._analysis import plans
from tb_lr_plugin._analysis.attempts import epoch_scale, lineage
from tb_lr_plugin._analysis.model import Axis, CheckpointInfo, Readings, RunData, Scale, Segment
from tb_lr_plugin._analysis.series import Curve, Piece
from tb_lr_plugin._checkpoints import formats
from tb_lr_plugin._checkpoints.history import CheckpointHistory, histories
from tb_lr_plugin._checkpoints.status import Locator
from tb_lr_plugin._format import records
from tb_lr_plugin._format.chunks import Kind
from tb_lr_plugin._format.evidence import Evidence
from tb_lr_plugin._format.rate_finder import RangeTest
from tb_lr_plugin._read.recorded.columns import in_order
from tb_lr_plugin._read.recorded.files import RecordedFile
from tb_lr_plugin._storage import paths

_R = TypeVar("_R")


class _AttemptRecords:
    """The records of one attempt, which is one process's training into a run's folder.

    On an object store they span many files.
    """

    def __init__(self, files: Sequence[RecordedFile]) -> None:
        self.files = sorted(files, key=lambda file: file.path)
        entries = [entry for file in self.files for entry in file.entries]
        self.shift = max(file.shift for file in self.files)
        self.records = [(entry.step + self.shift, entry.record) for entry in entries]
        self._by_kind: dict[type, list[Any]] = defaultdict(list)
        for pair in self.records:
            self._by_kind[type(pair[1])].append(pair)
        headers = self.each(records.Attempt)
        self.header = headers[-1][1] if headers else None
        self.is_preview = bool(self.each(records.Preview))
        self.began = self.files[0].began

    def each(self, kind: type[_R]) -> list[tuple[int, _R]]:
        """Returns the records of one class, each with its step."""
        return self._by_kind[kind]

    def curves(self, kind: Kind) -> dict[str, Curve]:
        """Returns the curve of each parameter group, for the applied rates or for the plan."""
        pieces: dict[str, list[Piece]] = defaultdict(list)
        for file in self.files:
            for (of, name), builder in file.curves.items():
                if of == kind:
                    # A copy of a file, as a sync tool leaves one, repeats its steps.
                    last = pieces[name][-1].last if pieces[name] else -1
                    pieces[name].extend(builder.curve().split(last)[1].pieces)
        return {name: Curve(tuple(p)).shifted(self.shift) for name, p in pieces.items() if p}

    def metrics(self) -> dict[str, Readings]:
        """Returns the readings of each metric, joined across the attempt's files."""
        parts: dict[str, list[Readings]] = defaultdict(list)
        for file in self.files:
            for name, columns in file.metrics.items():
                readings, by = columns.readings(), self.shift - file.shift
                parts[name].append(replace(readings, steps=readings.steps + by) if by else readings)
        return {name: own[0] if len(own) == 1 else in_order(own) for name, own in parts.items()}

    def scales(self) -> dict[Axis, Scale]:
        """Returns the maps from steps to wall time and to epochs, where the records give them."""
        steps = np.concatenate([file.steps.view() for file in self.files]) + self.shift
        times = np.concatenate([file.times.view() for file in self.files])
        if len(self.files) > 1:  # Each file starts with the attempt's first records again.
            steps, firsts = np.unique(steps, return_index=True)
            times = np.maximum.accumulate(times[firsts])
        scales: dict[Axis, Scale] = {"time": Scale(steps, times)} if len(steps) else {}
        told = (sorted(file.epochs, key=lambda told: told[2]) for file in self.files)
        anchors = sorted(
            ((step, epoch) for own in told for step, epoch, _ in own), key=itemgetter(0)
        )
        if anchors and (epochs := epoch_scale(*(np.add(anchors, [float(self.shift), 0])).T)):
            scales["epoch"] = epochs
        return scales

    def moments(self) -> dict[int, "_MomentValues"]:
        """Returns the epoch, metrics and callback state logged for each state of the weights saved.

        The key is the "moment": the number that a checkpoint's record shares with its metrics.
        """
        moments = {saved.moment: _MomentValues() for _, saved in self.each(records.Save)}
        for _, logged in self.each(records.Metrics) if moments else ():
            if moment := moments.get(logged.moment):
                values = {name: float(value) for name, value in logged.values.items()}
                moment.metrics.update(values | moment.metrics if logged.repeats else values)
                moment.state.update(logged.state)
                moment.epoch = moment.epoch if logged.epoch is None else logged.epoch
        return moments


@dataclass
class _MomentValues:
    """The epoch, metrics and callback state that were logged of one state of the weights."""

    epoch: int | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    state: dict[str, Any] = field(default_factory=dict)


def assemble(
    name: str, folder: str, files: Sequence[RecordedFile], checkpoint_dir: str | None
) -> RunData:
    """Builds a run from our recorder's parsed event files, with a segment for each attempt.

    An attempt is one process's training. Checkpoints' paths are relative to the run's `folder`.
    """
    by_id: dict[str, list[RecordedFile]] = defaultdict(list)
    for file in files:
        ids = (e.record.id for e in file.entries if isinstance(e.record, records.Attempt))
        by_id[next(ids, file.path)].append(file)
    attempts = sorted(map(_AttemptRecords, by_id.values()), key=lambda attempt: attempt.began)
    if all(attempt.header for attempt in attempts):
        # The clocks of a cluster's machines can disagree.
        attempts.sort(key=lambda attempt: attempt.header.number if attempt.header else 0)

    tests = [test for attempt in attempts for _, test in attempt.each(RangeTest)]
    attempts = [attempt for attempt in attempts if not attempt.each(RangeTest)]
    range_test = tests[-1] if tests else None
    if not attempts:
        return RunData(name, (), range_test=range_test)

    locator = Locator(folder, checkpoint_dir)
    known = histories([attempt.records for attempt in attempts])
    segments = [_segment(index, a, locator, known) for index, a in enumerate(attempts)]
    previews = [part for part in segments if part.previewed]
    # A process that died before its first step has not abandoned anything.
    segments = [
        part for part in segments if part.end > part.start or part.metrics or part.checkpoints
    ] or segments[-1:]
    if previews:
        segments = plans.with_preview([s for s in segments if not s.previewed], previews[-1])
    headers = (a.header for a in reversed(attempts) if a.header and not a.is_preview)
    header = next(headers, records.Attempt("", 0))
    run = RunData(name, lineage(segments), header.monitor, header.mode)
    trained = {part.attempt for part in run.active}
    given = [each for i in sorted(trained) for _, each in attempts[i].each(records.Hparams)]
    hparams = {key: value for each in given for key, value in each.values.items()}
    return replace(run, notes=_notes(run), hparams=hparams, range_test=range_test)


def _segment(
    index: int, attempt: _AttemptRecords, locator: Locator, known: Mapping[str, CheckpointHistory]
) -> Segment:
    """Builds the `Segment` of rates, metrics and checkpoints that one training process recorded.

    `known` has each checkpoint's history, by id.
    """
    rates, moments = attempt.curves("rates"), attempt.moments()
    lowest, highest = min(f.lowest for f in attempt.files), max(f.highest for f in attempt.files)
    firsts = [curve.pieces[0].first - 1 for curve in rates.values()]
    lasts = [curve.pieces[-1].last for curve in rates.values()]
    start = max(int(min([lowest + attempt.shift, *firsts])), 0)
    end = max([start, highest + attempt.shift, *lasts])

    checkpoints = {}
    for step, saved in sorted(attempt.each(records.Save), key=_model_first):
        moment = _MomentValues() if known[saved.id].stale else moments[saved.moment]
        details = {**saved.details, **moment.state}
        locate = partial(locator.locate, known[saved.id])
        path = saved.place.absolute or saved.place.relative or ""
        checkpoints[saved.id] = CheckpointInfo(
            saved.id, step, moment.epoch, moment.metrics, saved.format, details, locate, path
        )

    setups, ends = attempt.each(records.Setup), attempt.each(records.End)
    return Segment(
        attempt=index,
        start=start,
        end=end,
        rates=rates,
        metrics=attempt.metrics(),
        checkpoints=tuple(checkpoints.values()),
        not_kept={step: n.cause for step, n in attempt.each(records.NotKept) if not n.checkpoint},
        scales=attempt.scales(),
        plan=attempt.curves("plan"),
        previewed=attempt.is_preview,
        groups={group.name: group for _, group in attempt.each(records.Group)},
        setup=setups[-1][1] if setups else records.Setup(),
        outcome=ends[-1][1].outcome if ends else None,
        error=ends[-1][1].error if ends else None,
        error_message=ends[-1][1].message if ends else None,
        evidence=tuple(attempt.each(Evidence)),
    )


def _model_first(pair: tuple[int, records.Save]) -> tuple[int, int, bool, bool]:
    """Returns a sort key that puts the model's file first among those that were saved together."""
    step, saved = pair
    name = paths.base_name(saved.place.relative or saved.place.absolute or "")
    weights = formats.holds_weights(saved.format, saved.details, name)
    return step, saved.moment, not weights, saved.format == formats.UNKNOWN


def _notes(run: RunData) -> tuple[str, ...]:
    """Returns the sentences that explain a run's missing or doubtful rates, and a missing plan."""
    notes = [
        f"{group.name}: {group.note}" if len(run.groups) > 1 else group.note
        for group in run.groups.values()
        if group.note
    ]
    if not notes and run.steps and not any(part.rates for part in run.segments):
        notes.append("No learning rate was recorded: watch an optimizer, or pass `lr` to `step`.")
    latest = run.segments[-1]
    why = plans.NO_PLAN if plans.follows_metric(latest) else latest.setup.no_plan
    if why and not latest.plan:
        notes.append(why)
    return tuple(notes)
