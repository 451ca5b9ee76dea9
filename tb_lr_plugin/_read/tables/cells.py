"""Gathers the numbers of a table by column, however a program or a spreadsheet wrote them."""

import re
import unicodedata
from array import array
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

from tb_lr_plugin._analysis import names
from tb_lr_plugin._read.tables import headings

#: A column with more different texts than this, such as one of dates, tells no runs apart.
#: Chosen by eye.
MAX_LABELS = 5000

_BLANK = frozenset(
    ["", "-", "--", "\N{EM DASH}", "\N{EN DASH}", "na", "n/a", "#n/a", "<na>", "none", "null"]
)
#: What `str` makes of a tensor, of a NumPy number and of `scheduler.get_last_lr()`.
_WRAPPED = re.compile(r"(?:tensor|tf\.Tensor|np\.float\d+)\(([^,()]+)(?:,.*)?\)|\[([^,]+)\]")
_SPACES = re.compile(r"(?<=\d)[ '\u2019\u00a0\u202f](?=\d{3}(?!\d))")
#: A number such as "1,500", whose mark could be a decimal one or set thousands apart.
_EITHER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_DECIMAL = re.compile(r"[-+]?\d*([.,])\d+([eE][-+]?\d+)?")
_GROUPED = {
    mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}([{other}]\d{{3}})+([{mark}]\d+)?")
    for mark, other in (".,", ",.")
}


class TableError(ValueError):
    """The error for a log that cannot be read. Its message is a clause that gives the cause."""


def text_of(data: bytes) -> str:
    """Decodes a text file's bytes as UTF-8, without a byte-order mark and without ever failing."""
    return data.decode("utf-8-sig", errors="replace")


def is_blank(cell: str) -> bool:
    """Returns whether the cell is empty, or says that there is no value."""
    return cell.strip().lower() in _BLANK


def decimal_marks(
    header: Sequence[str], rows: Iterable[Sequence[str]], usual: str | None
) -> dict[str, str | None]:
    """Returns the decimal mark of each column, and under "" the table's. None means unknown.

    Only a cell that can be read in one way tells, as "0,5" can and "1,500" cannot.
    """
    seen: dict[str, set[str]] = defaultdict(set)
    for row in rows:
        for column, cell in zip(header, row, strict=False):
            if (match := _DECIMAL.fullmatch(cell.strip())) and not _EITHER.fullmatch(match[0]):
                seen[column].add(match[1])
                seen[""].add(match[1])
    return {"": usual} | {c: marks.pop() if len(marks) == 1 else None for c, marks in seen.items()}


def number(cell: str, mark: str | None, counts: bool = False) -> float | None:
    """Returns the number in a cell, or None if it is blank. Raises ValueError for other text.

    `mark` is the decimal mark, if known. In a column that `counts`, "3/10" is 3.
    """
    text = _SPACES.sub("", cell.strip().replace("\N{MINUS SIGN}", "-"))
    if is_blank(text):
        return None
    if wrapped := _WRAPPED.fullmatch(text):
        return float(wrapped[1] or wrapped[2])
    if counts and (progress := re.fullmatch(r"(\d+) ?/ ?\d+", text)):
        return float(progress[1])
    if text.endswith("%") and (share := number(text.rstrip("%"), mark)) is not None:
        return share / 100
    if mark is None and _EITHER.fullmatch(text):
        raise TableError(
            "could have a decimal mark or a thousands separator. Write it as 1500 or as 1.5"
        )
    if mark and _GROUPED[mark].fullmatch(text):
        text = text.replace("," if mark == "." else ".", "")
    return float(text.replace(",", "."))


class Cells:
    """The numbers and labels of a table so far. Its rows are numbered from 0 as they are added."""

    def __init__(self, marks: Mapping[str, str | None] | None = None, split: str = "") -> None:
        """Begins an empty table.

        `marks` come from `decimal_marks`. `split`, such as "val", holds for every row that names
        none.
        """
        self._marks, self._split = marks or {"": "."}, split
        self.size = 0
        #: For each column, the rows that have a number in it and those numbers.
        self.columns: dict[str, tuple[array[int], array[float]]] = defaultdict(
            lambda: (array("q"), array("d"))
        )
        #: For each column of text, the rows that have each text; None if it has too many texts.
        self.labels: dict[str, dict[str, array[int]] | None] = {}
        #: The rows that say they are of validation or of a test, and those that follow a header.
        self.held_out, self.after_header = array("q"), array("q")
        #: Sentences for the run's notes.
        self.notes: list[str] = []
        self._unread: dict[str, str] = {}
        self._faults: dict[str, str] = {}

    @property
    def problems(self) -> list[str]:
        """A short message on each kind of fault in the table. A column of only text is no fault."""
        wanted = {*self.columns, *headings.essential(self._unread)}
        cells = (clause for column, clause in self._unread.items() if column in wanted)
        return [*self._faults.values(), *cells]

    def report(self, clause: str, kind: str | None = None) -> None:
        """Adds a message to the table's problems, unless there is one of the same `kind`."""
        self._faults.setdefault(kind or clause, clause)

    def skip(self, line: int, why: str) -> None:
        """Reports that a line was left out, unless another was for the same reason."""
        self.report(f"line {line} was skipped: {why}", kind=why)

    def add(self, line: int, row: Mapping[str, object], split: str | None = None) -> None:
        """Adds a row's numbers and texts to their columns.

        `split`, such as "val", says what the row measures, and makes its "loss" a "val_loss".
        """
        split, index = self._split if split is None else split.strip(), self.size
        self.size += 1
        if held_out := bool(split) and names.is_held_out(split):
            self.held_out.append(index)
        usual = self._marks[""]
        for column, cell in row.items():
            if cell == "" or (name := _of_split(column, split) if held_out else column) is None:
                continue
            value = self._number(line, name, cell, self._marks.get(column, usual))
            if value is not None:
                rows, values = self.columns[name]
                rows.append(index)
                values.append(value)
            elif isinstance(cell, str) and not is_blank(cell):
                self._label(column, unicodedata.normalize("NFKC", cell.strip()), index)

    def _label(self, column: str, text: str, index: int) -> None:
        """Notes that the row at this index has this text in a column."""
        if (rows := self.labels.setdefault(column, {})) is not None:
            rows.setdefault(text, array("q")).append(index)
            if len(rows) > MAX_LABELS:
                self.labels[column] = None

    def _number(self, line: int, column: str, cell: object, mark: str | None) -> float | None:
        """Returns a cell's number, or None. Raises TableError if an important one is ambiguous."""
        if isinstance(cell, bool) or not isinstance(cell, str | int | float):
            return None
        if mark == ".":
            try:
                return float(cell)
            except (ValueError, OverflowError):
                pass
        try:
            return number(str(cell), mark, headings.is_counter(column))
        except ValueError as error:
            where = f"in line {line}, {str(cell).strip()[:40]!r} under {column!r}"
            if not isinstance(error, TableError):
                self._unread.setdefault(column, f"{where} was skipped: it is not a number")
            elif headings.essential([column]):
                # Without this value, the best could be another.
                raise TableError(f"{where} {error}") from None
            else:
                self._unread.setdefault(column, f"{where} was skipped: it {error}")
            return None


@lru_cache(maxsize=4096)
def _of_split(column: str, split: str) -> str | None:
    """Returns a column's name in a row of validation, as "val_loss" for "loss".

    The result is None for a rate, which in such a row only repeats that of training.
    """
    if names.is_rate(column):
        return None
    keeps_name = names.parse(column).split or headings.is_counter(column)
    return column if keeps_name or headings.names_run(column) else f"{split.lower()}_{column}"
