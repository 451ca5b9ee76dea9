"""Tells apart the trainings that one file holds: side by side, row by row, or one after another."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tb_lr_plugin._analysis import names
from tb_lr_plugin._analysis.series import Floats, Steps
from tb_lr_plugin._format.fields import MAX_STEP
from tb_lr_plugin._read.passed_over import Likelihood, NoLogError
from tb_lr_plugin._read.tables import headings
from tb_lr_plugin._read.tables.cells import Cells, TableError

#: More than this many in one file are no trainings, but the rows of some other table.
MAX_TRAININGS = 1000

#: Runs of about one length have each count at least this often on average. Chosen by eye.
_REPEATED = 1.5
#: Lengths of trials fall this often for each rise, or more; counts of a training do not. By eye.
_FALLS_OF_TRIALS = 0.25

Flags = NDArray[np.bool_]


class SparseColumn(NamedTuple):
    """A table's column: the rows that have a number in it, and those numbers."""

    rows: Steps
    values: Floats


@dataclass(frozen=True)
class Grid:
    """The numbers of a table, or of some of its rows, as an array for each column."""

    columns: Mapping[str, SparseColumn]
    #: For each row: whether it is of validation or a test, and whether it follows a header.
    held_out: Flags
    after_header: Flags

    @staticmethod
    def of(cells: Cells) -> Grid:
        """Returns the grid of all rows of these cells."""
        rows = np.arange(cells.size)
        return Grid(
            {
                name: SparseColumn(np.array(at), np.array(v))
                for name, (at, v) in cells.columns.items()
            },
            np.isin(rows, cells.held_out),
            np.isin(rows, cells.after_header),
        )

    def __len__(self) -> int:
        return len(self.held_out)

    @cached_property
    def step(self) -> str | None:
        """The name of the column of steps, if any. A constant "batch" is a size, and not a step."""
        step = headings.step_column(self.columns)
        if step is None or not headings.may_be_batch_size(step):
            return step
        rows, values = self.columns[step]
        changes = values[1:] != values[:-1]
        if epoch := headings.epoch_column(self.columns):
            begins_anew = np.diff(self.by_row(epoch)[rows]) < 0
            changes &= ~begins_anew
        return step if len(rows) == 1 or changes.any() else None

    @property
    def counter(self) -> str | None:
        """The column of steps, or else that of epochs."""
        return self.step or headings.epoch_column(self.columns)

    @cached_property
    def main_rows(self) -> Steps:
        """The indices of the rows that have the most often logged rate or validation metric.

        Without such a column, the fullest other one that is no counter is used.
        """
        measured = [name for name in self.columns if not headings.is_counter(name)]
        columns = (
            self.columns[name].rows for name in headings.rates_and_validations(measured) or measured
        )
        return max(columns, key=len, default=np.arange(len(self)))

    def by_row(self, name: str) -> Floats:
        """Returns a counter's value in each row, and NaN where it has none."""
        spread, (rows, values) = np.full(len(self), np.nan), self.columns[name]
        spread[rows] = np.where(np.abs(values) < MAX_STEP, values, np.nan)
        return spread

    def counts(self) -> Floats:
        """Returns each row's step, or else its epoch, or else its number. NaN means unknown."""
        step, epoch = self.step, headings.epoch_column(self.columns)
        if step and epoch:
            return _through_epochs(self.by_row(step), self.by_row(epoch), self.held_out)
        counter = step or epoch
        return self.by_row(counter) if counter else np.arange(len(self), dtype=np.float64)

    def divided(self, groups: Steps) -> list[Grid]:
        """Splits the rows into a grid for each group, given each row's group as a number from 0."""
        if groups.max(initial=0) >= MAX_TRAININGS:
            raise TableError(f"it seems to hold more than {MAX_TRAININGS:,} trainings")
        members = _members(groups, count := int(groups.max(initial=0)) + 1)
        renumbered = np.empty(len(self), np.int64)
        for rows in members:
            renumbered[rows] = np.arange(len(rows))
        parts: list[dict[str, SparseColumn]] = [{} for _ in members]
        for name, (rows, values) in self.columns.items():
            for part, which in zip(parts, _members(groups[rows], count), strict=True):
                if len(which):
                    part[name] = SparseColumn(renumbered[rows[which]], values[which])
        return [
            Grid(part, self.held_out[rows], self.after_header[rows])
            for part, rows in zip(parts, members, strict=True)
        ]


def by_run(cells: Cells) -> dict[str, Grid]:
    """Splits a table into its named runs. A single run has the name "". Raises NoLogError."""
    grid = Grid.of(cells)
    return _side_by_side(grid) or _row_by_row(grid, cells) or {"": grid}


def one_after_another(grid: Grid) -> list[Grid]:
    """Splits a table into the trainings that were appended to it. Raises NoLogError, TableError."""
    counts, rows, counter = grid.counts(), grid.main_rows, grid.counter
    rows = rows[np.isfinite(counts[rows])]
    headers = np.flatnonzero(grid.after_header[1:]) + 1
    if counter is None:
        # A header before every row is that of a loop which appends a table in each epoch.
        cuts = headers.tolist() if len(headers) < len(grid) - 1 else []
    elif len(rows) < 2 or was_sorted(counts[rows]):
        cuts = []
    else:
        _check_order(counter, counts[rows])
        cuts = sorted({*_false_start(grid, counts, rows), *_fresh_starts(counts, rows, headers)})
    return grid.divided(np.searchsorted(cuts, np.arange(len(grid)), "right")) if cuts else [grid]


def was_sorted(counts: Floats) -> bool:
    """Returns whether evenly spaced counts are out of order, as after sorting by another column."""
    gaps = np.unique(np.diff(np.sort(counts)))
    return bool((np.diff(counts) < 0).any() and len(gaps) == 1 and gaps[0] > 0)


def _check_order(counter: str, counts: Floats) -> None:
    """Raises NoLogError or TableError if the counts are not in an order that trainings have."""
    moves = np.diff(counts)
    rises, falls = int((moves > 0).sum()), int((moves < 0).sum())
    if headings.may_be_setting(counter) and falls >= _FALLS_OF_TRIALS * rises:
        why = f"its {counter!r} do not rise, so each row seems to be the result of another trial"
        raise NoLogError(why, Likelihood.MEDIUM)
    if counts[0] > 1 and not moves.any() and headings.epoch_column([counter]):
        why = f"all its rows have one {counter!r}, so each seems to be the result of another trial"
        raise NoLogError(why, Likelihood.MEDIUM)
    if ((moves < 0) & (counts[1:] != counts[0])).sum() > max(rises / 2, 1):
        raise TableError(f"its rows are not in the order of {counter!r}, as a training's would be")


def _false_start(grid: Grid, counts: Floats, rows: Steps) -> list[int]:
    """Returns [1] if the first row is of a training that was begun again at once, else [].

    The second row then logs all of the first again, and no other row repeats a count.
    """
    only_repeat = np.flatnonzero(np.diff(counts[rows]) == 0).tolist() == [0] and len(rows) > 2
    both_full = all(column.rows[:2].tolist() == [0, 1] for column in grid.columns.values())
    return [1] if only_repeat and both_full else []


def _fresh_starts(counts: Floats, rows: Steps, headers: Steps) -> set[int]:
    """Returns the rows at which a new training begins: the step or epoch goes back to its start.

    Any other fall is a resume.
    """
    logged = counts[rows]
    rises = np.diff(logged)[np.diff(logged) > 0]
    beginning = min(logged[0], np.median(rises)) if len(rises) else logged[0]
    falls = np.flatnonzero((logged[1:] < logged[:-1]) & (logged[1:] <= beginning))
    cuts = {
        int(row) for row in headers if counts[row] <= beginning and counts[row] < counts[row - 1]
    }
    for before, after in zip(rows[falls].tolist(), rows[falls + 1].tolist(), strict=True):
        # Rows without the main column may lie between the two, of either training.
        drops = np.nan_to_num(np.diff(np.fmin.accumulate(counts[before : after + 1])))
        if cuts.isdisjoint(range(before + 1, after + 1)):
            cuts.add(before + 1 + int(drops.argmin()))
    return cuts


def _side_by_side(grid: Grid) -> dict[str, Grid]:
    """Returns the runs of a chart that W&B exported, whose columns are "<run> - <metric>"."""
    shared = {name: column for name, column in grid.columns.items() if " - " not in name}
    runs: dict[str, dict[str, SparseColumn]] = defaultdict(dict)
    for name, column in grid.columns.items():
        run, _, metric = name.rpartition(" - ")
        if run and not (metric.endswith(("__MIN", "__MAX")) or metric == "_step"):
            runs[run][metric] = column
    has_extremes = any(name.endswith("__MIN") for name in grid.columns)
    named = (names.parse(run) for run in runs)
    are_splits = any((n.split or n.measure) and not n.qualifiers for n in named)
    if not has_extremes and (are_splits or len(shared) > 1):
        return {}
    return {run: replace(grid, columns={**shared, **own}) for run, own in runs.items()}


def _row_by_row(grid: Grid, cells: Cells) -> dict[str, Grid]:
    """Returns the runs of a table in which a column says of which run each row is."""
    named = [name for name in (*cells.labels, *grid.columns) if headings.names_run(name)]
    split = headings.split_column(cells.labels) if cells.held_out else None
    others = [name for name in cells.labels if name not in named and name != split]
    others += filter(names.is_rate, grid.columns)
    counts, main = grid.counts(), grid.main_rows
    repeats = len(np.unique(counts[main])) < len(main)
    for columns in (list(dict.fromkeys(named)), *([name] for name in others if repeats)):
        texts = {name: _texts(name, grid, cells) for name in columns}
        varying = {name: column for name, column in texts.items() if len(set(column[main])) > 1}
        if not varying:
            continue
        rows = map(" ".join, zip(*varying.values(), strict=True))
        places: dict[str, int] = {}
        groups = np.array([places.setdefault(label.strip(), len(places)) for label in rows])
        if len(np.unique(groups[main])) == len(main):
            if columns[0] in named and not (grid.counter and _is_steady(counts[main])):
                why = f"each row has another {columns[0]!r}, so it is a table of results"
                raise NoLogError(why, Likelihood.MEDIUM)
        elif _are_runs(counts[main], groups[main], grid.counter is None, columns[0] in named):
            kept = {name: column for name, column in grid.columns.items() if name not in named}
            parts = replace(grid, columns=kept).divided(groups)
            return {label or "unnamed": part for label, part in zip(places, parts, strict=True)}
    return {}


def _texts(name: str, grid: Grid, cells: Cells) -> NDArray[np.object_]:
    """Returns the text of each row in a column of labels. A number is given as "<name>=3"."""
    texts = np.full(len(grid), "", object)
    if name in grid.columns:
        rows, values = grid.columns[name]
        texts[rows] = [f"{name}={value:.15g}" for value in values.tolist()]
    for text, labelled in (cells.labels.get(name) or {}).items():
        texts[np.array(labelled)] = text
    return texts


def _is_steady(counts: Floats) -> bool:
    """Returns whether the counts rise evenly, as those of a single training do."""
    gaps = np.unique(np.diff(counts))
    return bool(len(gaps) == 1 and (gaps[0] == 1 or 0 <= counts[0] <= gaps[0] > 0))


def _are_runs(counts: Floats, groups: Steps, uncounted: bool, is_named: bool) -> bool:
    """Returns whether the groups of rows are separate runs, and not the phases of one run."""
    distinct = len(np.unique(counts))
    pairs = len(set(zip(groups.tolist(), counts.tolist(), strict=True)))
    if is_named:
        return uncounted or pairs > distinct or bool((np.diff(counts) < 0).any())
    # A column of unknown meaning must explain every repeated count, and its groups take turns.
    take_turns = np.count_nonzero(np.diff(groups)) > len(np.unique(groups))
    return bool(pairs == len(counts) >= _REPEATED * distinct and take_turns)


def _members(groups: Steps, count: int) -> list[Steps]:
    """Returns for each group from 0 to `count` - 1 the positions that are in it, in order."""
    ends = np.bincount(groups, minlength=count).cumsum()
    return np.split(np.argsort(groups, kind="stable"), ends[:-1])


def _through_epochs(steps: Floats, epochs: Floats, held_out: Flags) -> Floats:
    """Returns each row's step, counted on through the epochs where the table's start anew in each.

    A row with an epoch and no step gets the latest step above it.
    """
    both = np.isfinite(steps) & np.isfinite(epochs) & ~held_out
    turns = np.diff(epochs[both]) > 0
    if turns.any() and (np.diff(steps[both])[turns] <= 0).all() and not (epochs[both] % 1).any():
        length = steps[both].max() + (steps[both].min() == 0)
        # A row of validation counts its own batches, if any.
        steps = np.where(both, steps + (epochs - epochs[both].min()) * length, np.nan)
    latest = np.maximum.accumulate(np.where(np.isfinite(steps), np.arange(len(steps)), 0))
    return np.where(np.isfinite(epochs), steps[latest], steps)
