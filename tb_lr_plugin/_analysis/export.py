"""Every raw point and checkpoint as one tidy table, a few thousand rows at a time."""

import csv
import io
import json
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from tb_lr_plugin._analysis.model import (
    CheckpointInfo,
    CheckpointLocation,
    Readings,
    RunData,
    Segment,
)
from tb_lr_plugin._analysis.series import Series
from tb_lr_plugin._format.records import to_number

Format = Literal["csv", "json"]

COLUMNS = (
    "run",
    "attempt",
    "abandoned",
    "kind",
    "name",
    "step",
    "epoch",
    "value",
    "path",
    "status",
)

_BATCH = 8192
# A spreadsheet takes a cell that begins with one of these for a formula.
_FORMULA = ("=", "+", "-", "@")

#: A row's step, epoch and value.
_Place = tuple[int, int | None, float | None]
#: Where each of a run's checkpoints is now.
Locations = Mapping[CheckpointInfo, CheckpointLocation]


@dataclass(frozen=True)
class _Rows:
    """A batch of the exported table's rows, which differ only in their step, epoch and value."""

    before: tuple[str, int, bool, str, str | None]
    points: list[_Place]
    after: tuple[str | None, str | None] = (None, None)


def export(runs: Iterable[tuple[RunData, Locations]], form: Format) -> Iterator[bytes]:
    """Yields a table of the runs' rates, metrics and checkpoints, as chunks of CSV or JSON."""
    batches = (
        rows
        for run, locations in runs
        for segment in run.segments
        for rows in _rows(run, segment, locations)
    )
    for text in _as_csv(batches) if form == "csv" else _as_json(batches):
        yield text.encode(errors="backslashreplace")  # A file's name need not be UTF-8.


def _rows(run: RunData, segment: Segment, locations: Locations) -> Iterator[_Rows]:
    """Yields a segment's rows: its rates, its plan, its metrics and its checkpoints."""
    origin = run.name, segment.attempt + 1, segment.abandoned
    # As in the tab, the latest plan replaces the earlier ones.
    plan = segment.plan if segment is run.segments[-1] else {}
    for kind, curves in (("rate", segment.rates), ("plan", plan)):
        for name, curve in curves.items():
            for piece in curve.pieces:
                yield from (_Rows((*origin, kind, name), p) for p in _points(piece.load()))
    for name, readings in segment.metrics.items():
        yield from (_Rows((*origin, "metric", name), points) for points in _points(readings))
    for saved in segment.checkpoints:
        where, score = locations[saved], saved.metrics.get(run.monitor or "")
        before = (*origin, "checkpoint", None if score is None else run.monitor)
        yield _Rows(before, [(saved.step, saved.epoch, score)], (where.path, where.status))


def _points(series: Series) -> Iterator[list[_Place]]:
    """Yields a series' steps, epochs and values, a batch at a time."""
    for start in range(0, len(series), _BATCH):
        part = slice(start, start + _BATCH)
        steps = series.steps[part].tolist()
        epochs: list[int | None] = [None] * len(steps)
        if isinstance(series, Readings):
            epochs = [int(e) if math.isfinite(e) else None for e in series.epochs[part].tolist()]
        yield list(zip(steps, epochs, series.values[part].tolist(), strict=True))


def _as_csv(batches: Iterable[_Rows]) -> Iterator[str]:
    """Yields the rows as CSV text: the header line, then one chunk for each batch."""
    yield ",".join(COLUMNS) + "\n"
    for rows in batches:
        before, after = _cells(rows.before), _cells(rows.after)
        yield "".join(
            f"{before},{step},{'' if epoch is None else epoch},"
            f"{'' if value is None else value},{after}\n"
            for step, epoch, value in rows.points
        )


def _cells(values: Iterable[object]) -> str:
    """Returns the values as CSV cells, of which a spreadsheet takes none for a formula."""
    line = io.StringIO()
    csv.writer(line).writerow(
        f"'{value}" if isinstance(value, str) and value.lstrip().startswith(_FORMULA) else value
        for value in values
    )
    return line.getvalue().removesuffix("\r\n")


def _as_json(batches: Iterable[_Rows]) -> Iterator[str]:
    """Yields the rows as the text of one JSON array of objects, in chunks."""
    yield "["
    separator = "\n"
    for rows in batches:
        before, after = _members(COLUMNS[:5], rows.before), _members(COLUMNS[-2:], rows.after)
        yield separator + ",\n".join(
            f'{{{before},"step":{step},"epoch":{"null" if epoch is None else epoch},'
            f'"value":{_number(value)},{after}}}'
            for step, epoch, value in rows.points
        )
        separator = ",\n"
    yield "\n]\n"


def _members(names: Iterable[str], values: Iterable[object]) -> str:
    """Returns the names and values as the inside of a JSON object."""
    return json.dumps(dict(zip(names, values, strict=True)), separators=(",", ":"))[1:-1]


def _number(value: float | None) -> str:
    """Returns a value as JSON. NaN and the infinities, which JSON lacks, become strings."""
    if value is None:
        return "null"
    return repr(value) if math.isfinite(value) else f'"{to_number(value)}"'
