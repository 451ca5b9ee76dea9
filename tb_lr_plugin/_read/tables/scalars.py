"""Turns a table's columns into the series that an event file would hold."""

from collections.abc import Iterator

import numpy as np

from tb_lr_plugin._analysis.series import Floats, Steps
from tb_lr_plugin._format.fields import MAX_STEP
from tb_lr_plugin._read.events.scalars import Points
from tb_lr_plugin._read.existing.folders import Source
from tb_lr_plugin._read.tables import headings
from tb_lr_plugin._read.tables.cells import Cells, TableError

#: A table has no wall times. Its rows get times below one second, which only tell their order.
_TICK = 2.0**-30


def source_of(name: str, cells: Cells) -> Source | None:
    """None if it is no log. `name` is the file's. Raises TableError."""
    columns = {c: (np.array(at), np.array(values)) for c, (at, values) in cells.columns.items()}
    step, epoch = headings.step_column(columns), headings.epoch_column(columns)
    measured = [column for column in columns if not headings.is_counter(column)]
    telling = headings.telling(measured)
    # These two writers' logs are runs even before they have a rate or a validation.
    known = name == headings.TRAINER_STATE or (name == "metrics.csv" and step and epoch)
    if not (counter := step or epoch) or not (telling or (known and measured)):
        return None

    size = max(int(lines[-1]) for lines, _ in columns.values()) + 1
    counts, epochs = np.full(size, np.nan), np.full(size, np.nan)
    for target, column in ((counts, counter), (epochs, epoch)):
        if column:
            lines, values = columns[column]
            target[lines] = np.where(np.abs(values) < MAX_STEP, values, np.nan)
    if step and epoch:
        counts = _through_epochs(counts, epochs, np.array(cells.held_out, np.int64))

    fullest = max((columns[column][0] for column in telling or measured), key=len)
    order = _order(counter, counts, fullest)
    if order is None:
        return None
    series = {}
    for column in [*measured, *([epoch] if step and epoch else [])]:
        lines, values = columns[column]
        kept = np.flatnonzero(np.isfinite(counts[lines]))
        kept = kept[np.argsort(order[lines[kept]], kind="stable")]
        if len(kept):
            steps = np.ceil(counts[lines[kept]]).astype(np.int64)
            points = Points(steps, values[kept], order[lines[kept]] * _TICK)
            series["epoch" if column == epoch else column] = points
    signs = (name, counter, *_keras_signs(list(columns), counts))
    return Source("", (series,), unit="step" if step else "epoch", signs=signs)


def _through_epochs(steps: Floats, epochs: Floats, held_out: Steps) -> Floats:
    """Steps that go on where the table's start anew in each epoch, and in rows that have none."""
    both = np.isfinite(steps) & np.isfinite(epochs)
    both[held_out[held_out < len(both)]] = False
    turns = np.diff(epochs[both]) > 0
    if turns.any() and (np.diff(steps[both])[turns] <= 0).all() and not (epochs[both] % 1).any():
        length = steps[both].max() + (steps[both].min() == 0)
        # A row of validation counts its own batches, if any.
        steps = np.where(both, steps + (epochs - epochs[both].min()) * length, np.nan)
    latest = np.maximum.accumulate(np.where(np.isfinite(steps), np.arange(len(steps)), 0))
    return np.where(np.isfinite(epochs), steps[latest], steps)


def _order(counter: str, counts: Floats, lines: Steps) -> Steps | None:
    """The place of each line in the training. None for a table of trials, one in each row."""
    logged = counts[lines][np.isfinite(counts[lines])]
    moves = np.diff(logged)
    rises, falls = int((moves > 0).sum()), int((moves < 0).sum())
    if headings.may_be_setting(counter) and len(moves) and falls * 4 >= rises:
        return None
    gaps = np.unique(np.diff(np.sort(logged)))
    if falls and len(gaps) == 1 and gaps[0] > 0:  # Someone sorted it by another column.
        return np.argsort(np.argsort(counts, kind="stable"))
    if falls > max(rises / 2, 1):
        raise TableError(f"its rows are not in the order of {counter!r}, as a training's would be")
    return np.arange(len(counts))


def _keras_signs(columns: list[str], epochs: Floats) -> Iterator[str]:
    """CSVLogger writes each epoch, from 0, and then the metrics in the order of the alphabet."""
    trained = [column for column in columns[1:] if not column.startswith("val_")]
    logged = epochs[np.isfinite(epochs)]
    each = len(logged) and logged[0] != 1 and logged[1:2].tolist() in ([], [logged[0] + 1])
    if columns[0] == "epoch" and "loss" in trained and trained == sorted(trained) and each:
        yield "CSVLogger"
