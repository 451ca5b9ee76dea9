"""The parser of CSV and its relatives, as programs write them and spreadsheets save them again."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter, deque
from collections.abc import Sequence
from functools import lru_cache
from itertools import islice

from tb_lr_plugin._read.tables import headings
from tb_lr_plugin._read.tables.cells import Cells, TableError, decimal_marks, is_blank

#: A header is sought within this many lines. Chosen by eye.
MAX_TITLE_LINES = 50

_DELIMITERS = ",;\t|"
_DIGITS = re.compile(r"[-+.,\d]+")
_NUMBER = re.compile(r"[-+]?(\d*[.,]?\d+(e[-+]?\d+)?%?|nan|inf)", re.I)
_BROKEN_OFF = re.compile(r"[-+]|[-+]?\d+[.,]|[-+]?[\d.,]+e([-+]0?)?", re.I)
#: A name with its value, as in a printed line: "loss=0.5".
_ASSIGNMENT = re.compile(r"[:=] ?-?\d")
_DECIMALS = re.compile(r"[.,]\d\d")
#: What pandas calls the index of a table that it has saved and read again.
_INDEX = ("", "Unnamed: 0", "index")
_TOTALS = ("total", "totals", "grand total")
#: The search for a header ends after this many lines that each match the one before. Chosen by eye.
_ALIKE_LINES = 3
#: A file's last cell is compared with this many cells above it. Chosen by eye.
_CELLS_ABOVE = 100
#: A cell with this many cells above it, all longer, is not short by chance. Chosen by eye.
_ENOUGH_ABOVE = 3


class Delimited:
    """The parser of a table whose cells are set apart by one character."""

    def __init__(
        self, delimiter: str, cells: Cells, title_lines: int = 0, header: Sequence[str] = ()
    ) -> None:
        """Makes a parser that skips `title_lines` and adds the rows after them to `cells`.

        For a file that has no header, `header` names its first columns, and others are ignored.
        """
        self.cells, self._delimiter, self._title_lines = cells, delimiter, title_lines
        self._line = 0
        self._header: list[str] = []
        self._counters: list[int] = []
        self._split_column: str | None = None
        #: The line and the width of the header of a table that is no log, while its rows go on.
        self._other_table: tuple[int, int] | None = None
        #: The last cells of the latest rows, which show whether the very last one was cut off.
        self._last_cells: deque[str] = deque(maxlen=_CELLS_ABOVE)
        self._open_ended = bool(header)
        if header:
            self._begin(0, list(header))

    @classmethod
    def find(cls, name: str, head: str, any_metric: bool = False) -> Delimited | None:
        """Returns a parser for the file that begins with `head`, or None if it has no header.

        Raises NoLogError if the header is not a log's. With `any_metric`, a column of steps is
        enough, since the file's path says that it is a log.
        """
        lines, refused = io.StringIO(head, newline=""), None
        last_count, alike = 0, 0
        for index, line in enumerate(islice(lines, MAX_TITLE_LINES)):
            for delimiter in filter(line.__contains__, _DELIMITERS):
                header = [] if line[0].isdigit() else _header_in(line, delimiter)
                if header and (any_metric or headings.may_be_log(name, header)):
                    rows = (_cells(row, delimiter) for row in lines)
                    marks = decimal_marks(header, rows, "." if delimiter == "," else None)
                    split = "" if any_metric else headings.split_of_file(name, header)
                    return cls(delimiter, Cells(marks, split), index)
                refused = refused or header
            # Title lines are few or uneven, so rows that are alike are those of a data set.
            count = sum(map(line.count, _DELIMITERS))
            alike = alike + 1 if count == last_count > 1 and _is_filled(line) else 0
            if alike == _ALIKE_LINES:
                break
            last_count = count
        if refused or headings.is_named_as_csv(name):
            raise headings.no_log(refused or _cells(head.partition("\n")[0], ","))
        return None

    def feed(self, data: bytes) -> None:
        """Parses further lines of CSV into `cells`. Raises TableError if they are malformed."""
        text, before = _text(data), self._line
        before += len(list(islice(text, max(self._title_lines - before, 0))))
        reader = csv.reader(text, delimiter=self._delimiter, skipinitialspace=True, strict=False)
        line, quoted = before + 1, b'"' in data
        try:
            for row in reader:
                if quoted and any(map(self._swallowed_rows, row)):
                    raise TableError(f"line {line} opens a quote that is not closed")
                self._take(line, row)
                line = before + reader.line_num + 1
        except csv.Error as error:
            raise TableError(f"line {line} is not CSV, or has an open quote: {error}") from error
        self._line = before + reader.line_num

    def feed_unfinished(self, last_line: bytes) -> None:
        """Parses a last line with no line break, or skips and reports it if it seems cut off."""
        text, line = _text(last_line).read(), self._line + 1
        row = _cells(text, self._delimiter)
        if not (self._is_row(row) and len(row) <= len(self._header)) or self._other_table:
            self.feed(last_line)
            return
        last, above = row[-1].strip(), list(self._last_cells)
        if len(row) < len(self._header) or text.count('"') % 2 or _is_cut(last, above):
            self.cells.skip(line, "it has no line break, and seems to be cut off")
            return
        self.feed(last_line)
        short = above and _NUMBER.fullmatch(last) and len(last) < min(map(len, above))
        whole = text.endswith('"') or "e" in last.lower()
        if short and not whole and (len(above) >= _ENOUGH_ABOVE or self._last_is_extreme()):
            self.cells.report(
                f"line {line} has no line break, and its {last!r} is shorter than the cells above, "
                "so it may be cut off. If it is whole, end the line"
            )

    def _last_is_extreme(self) -> bool:
        """Returns whether the last column's latest value is its lowest or highest so far."""
        *earlier, last = self.cells.columns.get(self._header[-1], ((), [0.0]))[1]
        return not earlier or not min(earlier) < last < max(earlier)

    def _swallowed_rows(self, cell: str) -> bool:
        """Returns whether a cell seems to have taken in later rows, as its quote is unclosed."""
        _, *later = cell.replace("\r", "\n").split("\n")
        least = max(len(self._header) - 1, 1)
        return bool(later) and (
            not later[-1] or any(t.count(self._delimiter) >= least for t in later)
        )

    def _is_row(self, row: list[str]) -> bool:
        """Returns whether a line is a row of the log, with a step or epoch if it counts any."""
        if (len(row) != len(self._header) or not self._counters) and _numbers_columns(row):
            return False
        if self._counters:
            return any(row[i].strip()[:1].isdigit() for i in self._counters if i < len(row))
        return bool(self._header) and any(_NUMBER.fullmatch(cell.strip()) for cell in row)

    def _take(self, line: int, row: list[str]) -> None:
        """Adds a line's cells to the table, or reports why they are left out."""
        if self._other_table and len(row) == len(self._header) != self._other_table[1]:
            self._other_table = None  # What seemed to be a header was a printed message.
        if self._other_table or not self._is_row(row):
            self._take_other(line, row)
        elif row[0].strip().lower() in _TOTALS:
            self.cells.skip(line, "it is a sum of the rows above")
        elif not self._open_ended and any(cell.strip() for cell in row[len(self._header) :]):
            self.cells.skip(line, "it has more cells than the header, so their columns are unknown")
        else:
            named = dict(zip(self._header, row, strict=False))
            named.pop("", None)
            column = self._split_column
            self.cells.add(line, named, column and headings.split_in(column, named.get(column, "")))
            if len(row) >= len(self._header) and (last := row[len(self._header) - 1].strip()):
                self._last_cells.append(last)

    def _take_other(self, line: int, row: list[str]) -> None:
        """Handles a line that is no data row: adopts it if it is a header, or else skips it."""
        filled = [cell.strip() for cell in row if not is_blank(cell)]
        numbers = sum(_NUMBER.fullmatch(cell) is not None for cell in filled)
        if header := _header(row):
            self._begin(line, header)
        elif self._other_table:
            if numbers:
                self.cells.report(
                    f"line {self._other_table[0]} begins another table, which is left out"
                )
        elif _numbers_columns(row) or (len(filled) > 1 and not numbers and self._last_cells):
            self._other_table = line, len(row)
        elif numbers > 1:
            self.cells.skip(line, "it has no step or epoch")

    def _begin(self, line: int, header: list[str]) -> None:
        """Adopts a header as the column names of the rows that follow it.

        Raises TableError if it names a counter, a rate or a validation metric twice.
        """
        twice = [name for name, count in Counter(header).items() if name and count > 1]
        if doubled := headings.essential(twice):
            raise TableError(f"line {line} names two columns {doubled[0]!r}. Rename one of them")
        self._header = ["" if name in twice else name for name in header]
        self._counters = [i for i, name in enumerate(header) if headings.is_counter(name)]
        self._split_column = headings.split_column(header)
        self._other_table = None
        self.cells.after_header.append(self.cells.size)


def _text(data: bytes) -> io.TextIOWrapper:
    """Returns the bytes as a stream of text that keeps its line endings."""
    return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig", errors="replace", newline="")


def _cells(line: str, delimiter: str) -> list[str]:
    """Splits one line into its cells, and returns none if it is not CSV."""
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        return []


def _is_filled(line: str) -> bool:
    """Returns whether the line is full, unlike a title that a spreadsheet pads with empty cells."""
    return line.rstrip("\r\n")[-1:] not in _DELIMITERS


@lru_cache(maxsize=64)
def _header_in(line: str, delimiter: str) -> list[str]:
    """Returns the columns' names if the line is a log's header, and else none.

    The result is cached, since the files of a data set all begin with one line.
    """
    return _header(_cells(line, delimiter))


def _header(row: Sequence[str]) -> list[str]:
    """Returns the names of the columns, or nothing if the row is not the header of a log."""
    header = [cell.strip().strip("\ufeff#").strip() for cell in row]
    if any(map(_DIGITS.fullmatch, header)) or sum(map(bool, header)) < 2:
        return []
    if any(map(headings.is_counter, header)):
        return header
    if all(map(_ASSIGNMENT.search, header)) or not headings.is_history(header):
        return []
    # In a history that was saved through pandas, the index counts the epochs.
    counted = header[0] in _INDEX and not headings.first_setting(list(filter(None, header[1:])))
    return ["epoch" if counted else header[0], *header[1:]]


def _numbers_columns(row: Sequence[str]) -> bool:
    """Returns whether the row is 0, 1, 2 and so on, like the header of a matrix from pandas."""
    filled = list(filter(None, map(str.strip, row)))
    return len(filled) > 1 and filled == list(map(str, range(len(filled))))


def _is_cut(cell: str, above: Sequence[str]) -> bool:
    """Returns whether a file's last cell seems to be cut off, given the cells above it.

    It then ends in the midst of a number, or lacks the decimals or the exponent that all others
    have.
    """
    if _BROKEN_OFF.fullmatch(cell):
        return True
    if not (len(above) > 1 and _NUMBER.fullmatch(cell)) or re.search("[en]", cell, re.I):
        return False
    lacks_decimals = cell.lstrip("+-").isdigit() and all(map(_DECIMALS.search, above))
    return lacks_decimals or all("e" in other.lower() for other in above)
