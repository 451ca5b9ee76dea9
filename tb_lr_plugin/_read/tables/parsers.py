"""Tells from a file's first bytes whether it may be a log, and parses each kind into `Cells`."""

from __future__ import annotations

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any, Protocol

from tb_lr_plugin._analysis import names
from tb_lr_plugin._read.tables import headings
from tb_lr_plugin._read.tables.cells import Cells, TableError, decimal_marks

#: How far down a header may be.
MAX_TITLE_LINES = 50

_DELIMITERS = ",;\t|"
_HISTORY = re.compile(r'"log_history"\s*:\s*\[\s*')
_ARRAY = re.compile(r"\s*\[\s*(?=\{)")
_DIGITS = re.compile(r"[-+.,\d]+")
#: Ray repeats a run's settings, among them its first rate, in every row.
_SETTINGS = frozenset(["config", "args", "hparams"])
_MAX_DEPTH = 8


class Parser(Protocol):
    """A parser of one file, which is fed the file in order."""

    cells: Cells
    #: Whether it can be fed whole lines as they come. Otherwise it needs all of the file at once.
    by_line: bool

    def feed(self, data: bytes) -> None:
        """Raises TableError."""

    def is_whole(self, last_line: bytes) -> bool:
        """Whether a last line without a line break looks finished."""


def parser_for(name: str, head: bytes) -> Parser | None:
    """None unless the file's name and its first bytes may be a log's. Raises TableError."""
    text = _text(head).read()
    if name == headings.TRAINER_STATE:
        return Document("log_history")
    if "\0" in text[:200]:
        if name.lower().endswith((".csv", ".tsv")):
            raise TableError("it is not UTF-8 text. If it is a log, save it as UTF-8")
        return None
    if array := _ARRAY.match(text):
        first = _flat(_object_at(text, array.end()))
        return Document(None) if headings.may_be_log(first) else None
    lines = io.StringIO(text, newline="").readlines()
    rows = [row for line in lines if (row := _flat(_object_at(line.lstrip(), 0)))]
    if headings.may_be_log(keys := {key for row in rows for key in row}):
        summary = len(rows) == 1 and name.lower().endswith(".json")
        return None if summary else JsonLines(_split_of(name, keys))
    return Delimited.find(name, lines)


def first_entry(head: bytes) -> str:
    """The first entry of a Trainer's history, which all checkpoints of one training share."""
    text = _text(head).read()
    start = _HISTORY.search(text)
    return json.dumps(_object_at(text, start.end()) if start else {}, sort_keys=True)


class Delimited:
    """The parser of CSV and its relatives."""

    by_line = True

    def __init__(self, delimiter: str, title_lines: int, cells: Cells) -> None:
        self.cells, self._delimiter, self._title_lines = cells, delimiter, title_lines
        self._line = 0
        self._header: list[str] = []
        self._counters: list[int] = []
        self._split_column: str | None = None

    @classmethod
    def find(cls, name: str, lines: Sequence[str]) -> Delimited | None:
        for index, line in enumerate(lines[:MAX_TITLE_LINES]):
            for delimiter in filter(line.__contains__, _DELIMITERS):
                header = _header(_cells(line, delimiter))
                split = _split_of(name, header)
                sparse = split or name == "metrics.csv" or any(map(headings.is_split, header))
                if headings.may_be_log(header) and (sparse or headings.telling(header)):
                    rows = (_cells(row, delimiter) for row in lines[index + 1 :])
                    marks = decimal_marks(header, rows, "." if delimiter == "," else None)
                    return cls(delimiter, index, Cells(marks, split))
        return None

    def feed(self, data: bytes) -> None:
        text, before = _text(data), self._line
        before += len(list(islice(text, max(self._title_lines - before, 0))))
        reader = csv.reader(text, delimiter=self._delimiter, skipinitialspace=True, strict=False)
        try:
            for row in reader:
                self._take(before + reader.line_num, row)
        except csv.Error as error:
            raise TableError(f"line {before + reader.line_num} is not CSV: {error}") from error
        self._line = before + reader.line_num

    def is_whole(self, last_line: bytes) -> bool:
        row = _cells(_text(last_line).read(), self._delimiter)
        return len(row) >= len(self._header) and not re.search(r"\d[.,eE][-+]?$", "".join(row[-1:]))

    def _take(self, line: int, row: list[str]) -> None:
        counts = [row[i].strip() for i in self._counters if i < len(row)]
        if not any(count[:1].isdigit() for count in counts):
            if header := _header(row):  # The first, or that of a resumed training.
                self._begin(line, header)
            elif sum(bool(_DIGITS.fullmatch(cell.strip())) for cell in row) > 1:
                self.cells.skip(line, "it has no step or epoch")
        elif any(cell.strip() for cell in row[len(self._header) :]):
            self.cells.skip(line, "it has more cells than the header, so their columns are unknown")
        else:
            named = dict(zip(self._header, row, strict=False))
            named.pop("", None)
            self.cells.add(line, named, self._split_column)

    def _begin(self, line: int, header: list[str]) -> None:
        twice = [name for name, count in Counter(header).items() if name and count > 1]
        if doubled := [*headings.telling(twice), *filter(headings.is_counter, twice)]:
            raise TableError(f"line {line} names two columns {doubled[0]!r}. Rename one of them")
        self._header = ["" if name in twice else name for name in header]
        self._counters = [i for i, name in enumerate(header) if headings.is_counter(name)]
        self._split_column = next(filter(headings.is_split, header), None)


class JsonLines:
    """The parser of a file with one JSON object in each line."""

    by_line = True

    def __init__(self, split: str) -> None:
        self.cells = Cells(split=split)
        self._line = 0

    def feed(self, data: bytes) -> None:
        for line in map(str.strip, _text(data)):
            self._line += 1
            if row := _object_at(line, 0):
                _add(self.cells, self._line, row)
            elif line.startswith("{") and line != "{}":  # Any other line is a printed message.
                self.cells.skip(self._line, "it is not JSON")

    def is_whole(self, last_line: bytes) -> bool:
        return bool(_object_at(_text(last_line).read().strip(), 0))


class Document:
    """The parser of a JSON file that is a list of rows, or has one under a key."""

    by_line = False

    def __init__(self, key: str | None) -> None:
        self.cells, self._key = Cells(), key

    def feed(self, data: bytes) -> None:
        try:
            content = json.load(_text(data))
        except (ValueError, RecursionError) as error:
            raise TableError(f"it is not JSON, or is still being written: {error}") from error
        rows = content.get(self._key) if isinstance(content, dict) else content
        for index, row in enumerate(rows if isinstance(rows, list) else (), 1):
            if isinstance(row, dict):
                _add(self.cells, index, row)

    def is_whole(self, last_line: bytes) -> bool:
        return True


def _text(data: bytes) -> io.TextIOWrapper:
    return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig", errors="replace", newline="")


def _cells(line: str, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        return []


def _header(row: Sequence[str]) -> list[str]:
    """The names of the columns, or nothing if the row is no header."""
    header = [cell.strip().strip("\ufeff#").strip() for cell in row]
    if any(map(_DIGITS.fullmatch, header)) or sum(map(bool, header)) < 2:
        return []
    if any(map(headings.is_counter, header)):
        return header
    # Keras's history, saved through pandas: the unnamed index counts its epochs.
    return ["epoch", *header[1:]] if not header[0] and {"loss", "val_loss"} <= {*header} else []


def _split_of(name: str, columns: Sequence[str] | set[str]) -> str:
    """The "loss" in "val_log.csv" is the validation loss, unless a column says otherwise."""
    own = any(names.is_held_out(column) or names.is_rate(column) for column in columns)
    return "val" if names.is_validation(name) and "train" not in name and not own else ""


def _object_at(text: str, start: int) -> dict[str, Any]:
    """Empty unless a whole JSON object begins there."""
    if not text.startswith("{", start):
        return {}
    try:
        found: dict[str, Any] = _decode(text, start)[0]
    except (ValueError, RecursionError):
        return {}
    return found


_decode = json.JSONDecoder().raw_decode


def _flat(row: Mapping[str, Any], depth: int = 0) -> dict[str, Any]:
    """{"val": {"loss": 1}} comes to {"val/loss": 1}, and a list of one rate to that rate."""
    flat = {}
    for key, value in row.items():
        if not isinstance(value, dict):
            flat[key] = value[0] if isinstance(value, list) and len(value) == 1 else value
        elif key not in _SETTINGS and depth < _MAX_DEPTH:
            flat.update({f"{key}/{k}": v for k, v in _flat(value, depth + 1).items()})
    return flat


def _add(cells: Cells, line: int, row: Mapping[str, Any]) -> None:
    cells.add(line, _flat(row), next(filter(headings.is_split, row), None))
