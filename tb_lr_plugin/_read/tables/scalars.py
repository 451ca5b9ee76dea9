"""Turns a table's cells into the series that an event file would hold, for each training in it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tb_lr_plugin._analysis import names
from tb_lr_plugin._analysis.series import Floats
from tb_lr_plugin._read.passed_over import Likelihood, NoLogError
from tb_lr_plugin._read.points import Points, ScalarSource
from tb_lr_plugin._read.tables import headings, splitting
from tb_lr_plugin._read.tables.cells import Cells
from tb_lr_plugin._read.tables.splitting import Grid, SparseColumn

#: A table has no wall times. Its rows get times below one second, which only tell their order.
_TICK = 2.0**-30
#: Ray repeats a run's settings, among them its first rate, in every row.
_SETTING = "config/"
_UNCOUNTED = "The table has no column of steps or epochs, so each row is taken for one epoch."
_AVERAGED = "Validation was logged for each batch, so the plain mean of its batches is shown."


@dataclass(frozen=True)
class Table:
    """The series of one training that was read from a CSV or JSON file, with notes on it."""

    source: ScalarSource
    notes: tuple[str, ...]
    #: The last step or epoch that it reached.
    length: float
    #: Its name in the file, and its number from 1 among those that were appended under that name.
    run: str = ""
    number: int | None = None
    #: A later training of that name went at least as far.
    outrun: bool = False


def tables_of(name: str, cells: Cells) -> list[Table]:
    """Splits a text log's cells into its trainings, at least one, and makes series of each.

    `name` is the file's. Raises NoLogError and TableError.
    """
    if not cells.columns:
        raise NoLogError("it has no row of numbers yet", Likelihood.HIGH)
    tables: list[Table] = []
    errors = []
    for run, whole in splitting.by_run(cells).items():
        appended = []
        for grid in splitting.one_after_another(whole):
            try:
                appended.append(replace(_table(name, grid), run=run))
            except NoLogError as error:
                errors.append(error)
        tables += _numbered(appended) if len(appended) > 1 else appended
    if not tables:
        raise errors[0]
    left_out = [f"A part of the file was left out: {error}." for error in errors[:1]]
    return [replace(table, notes=(*table.notes, *cells.notes, *left_out)) for table in tables]


def _numbered(tables: Sequence[Table]) -> Iterator[Table]:
    """Numbers the trainings in one file, and marks each whose length a later one reached."""
    for number, table in enumerate(tables, 1):
        note = (
            f"The file holds {len(tables)} trainings, one after another. This is number {number}."
        )
        outrun = any(later.length >= table.length for later in tables[number:])
        yield replace(table, notes=(*table.notes, note), number=number, outrun=outrun)


def _table(name: str, grid: Grid) -> Table:
    """Turns one training's rows, in a file of this name, into series. Raises NoLogError."""
    step, epoch = grid.step, headings.epoch_column(grid.columns)
    measured = [
        column
        for column in grid.columns
        if not (
            headings.is_counter(column) or headings.is_flag(column) or column.startswith(_SETTING)
        )
    ]
    # These two writers' logs are runs whatever they measure.
    is_known = measured and step and epoch and name in (headings.TRAINER_STATE, "metrics.csv")
    if not (
        is_known
        or headings.rates_and_validations(measured)
        or headings.has_training_metric(grid.columns)
    ):
        why = "it has no value of a learning rate, a loss or a validation metric"
        raise NoLogError(why, Likelihood.MEDIUM)
    if not grid.counter:
        _check_history(measured, len(grid))

    notes: tuple[str, ...] = () if grid.counter else (_UNCOUNTED,)
    counts, order = grid.counts(), np.arange(len(grid))
    if step and (averaged := _with_batches_averaged(grid, step, counts)):
        grid, notes = averaged, (_AVERAGED,)
    if splitting.was_sorted(counts[grid.main_rows]):
        order = np.argsort(np.argsort(counts, kind="stable"))
    # Where only a metric with blank cells could tell the first epoch, the column of epochs does.
    has_gaps = len(grid.main_rows) < len(grid) and not any(map(_follows_training, measured))
    series = {}
    for column in [*measured, *([epoch] if epoch and (step or has_gaps) else [])]:
        rows, values = grid.columns[column]
        kept = np.flatnonzero(np.isfinite(counts[rows]))
        kept = kept[np.argsort(order[rows[kept]], kind="stable")]
        if len(kept):
            steps = np.ceil(counts[rows[kept]]).astype(np.int64)
            points = Points(steps, values[kept], np.asarray(order[rows[kept]] * _TICK))
            series["epoch" if column == epoch else column] = points
    # Keras logs no baseline, so its first row has the training loss.
    opening = [column for column in measured if grid.columns[column].rows[0] == 0]
    signs = (name, grid.counter or "epoch", *_keras_signs(opening, None if step else counts))
    source = ScalarSource("", (series,), unit="step" if step else "epoch", signs=signs)
    return Table(source, notes, np.fmax.reduce(counts, initial=0))


def _with_batches_averaged(grid: Grid, step: str, counts: Floats) -> Grid | None:
    """Returns the grid with one mean for each validation that has a row for each of its batches.

    The result is None if there is no such validation. `counts` are the steps of training.
    """
    goes_on = grid.held_out[1:] & grid.held_out[:-1] & (counts[1:] == counts[:-1])
    goes_on &= np.diff(grid.by_row(step)) > 0
    if not goes_on.any():
        return None
    validations = np.cumsum(np.append(True, ~goes_on))
    columns = dict(grid.columns)
    for name in filter(names.is_held_out, grid.columns):
        rows, values = grid.columns[name]
        _, firsts, sizes = np.unique(validations[rows], return_index=True, return_counts=True)
        columns[name] = SparseColumn(rows[firsts], np.add.reduceat(values, firsts) / sizes)
    return replace(grid, columns=columns)


def _follows_training(column: str) -> bool:
    """Returns whether the column is a rate or a training loss, which every epoch has."""
    return names.is_rate(column) or (headings.is_loss(column) and not names.is_held_out(column))


def _check_history(columns: Sequence[str], rows: int) -> None:
    """Raises NoLogError unless the rows of a table that counts nothing can be taken for epochs."""
    why = "it has no column of steps or epochs"
    if rows < 2 or not headings.is_history(columns):
        raise NoLogError(why, Likelihood.MEDIUM)
    if setting := headings.first_setting(columns):
        why += f", and {setting!r} may be a setting, so each row may be another trial"
        raise NoLogError(f"{why}. If the rows are epochs, add a column 'epoch'", Likelihood.HIGH)


def _keras_signs(columns: Sequence[str], epochs: Floats | None) -> Iterator[str]:
    """Yields the sign "CSVLogger" if the table looks like Keras's.

    Its CSVLogger and `history` have each epoch, from 0, and the metrics in the order of the
    alphabet.
    """
    spelled = ["_".join(names.words(column)) for column in columns]
    trained = [c for c in spelled if not c.startswith("val_") and not names.is_rate(c)]
    if epochs is not None and "loss" in trained and trained == sorted(trained):
        logged = epochs[np.isfinite(epochs)]
        if len(logged) and logged[0] != 1 and logged[1:2].tolist() in ([], [logged[0] + 1]):
            yield "CSVLogger"
