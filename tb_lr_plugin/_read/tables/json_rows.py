"""The parsers of JSON: an object in each line, or a whole file of rows or of lists."""

from __future__ import annotations

import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

from tb_lr_plugin._analysis import names
from tb_lr_plugin._read.passed_over import Likelihood, NoLogError
from tb_lr_plugin._read.tables import headings
from tb_lr_plugin._read.tables.cells import Cells, TableError, text_of

JsonRow = dict[str, Any]

#: Ray repeats a run's settings, among them its first rate, in every row.
_SETTINGS = frozenset(["config", "args", "hparams"])
#: Objects are searched for values down to this depth. Chosen by eye.
_MAX_DEPTH = 8
#: The keys of this many rows of a list decide whether the list is a log. Chosen by eye.
_SAMPLED_ROWS = 1000
#: After this many rows with no new key, a search for a log's keys goes on only if one is in sight.
_ENOUGH_ROWS = 3
#: How many characters are searched, where nothing suggests that a file is a log.
_NEAR = 2 << 10
_USUAL_KEYS = ('loss":', 'lr":', 'rate":', '"val_', '"val/', '"valid', '"eval', '"test_', '"loss_')

_LINE = re.compile(r"[^\r\n]+")
_HISTORY = re.compile(r'"log_history"\s*:\s*\[\s*')
#: The start of a list of objects, and a key whose value is a list of numbers, or pandas's column.
_ROWS = re.compile(r"\[\s*(?=\{)")
_LIST = re.compile(r'"([^"\\]{1,100})"\s*:\s*(?:\[\s*[-\d"NI]|\{\s*"\d+"\s*:)')
#: The scores in the list that COCO's evaluator gives, for boxes or masks and for keypoints.
_COCO = {
    12: "AP AP50 AP75 AP_small AP_medium AP_large AR1 AR10 AR100 AR_small AR_medium AR_large",
    10: "AP AP50 AP75 AP_medium AP_large AR AR50 AR75 AR_medium AR_large",
}
_decode = json.JSONDecoder().raw_decode
_SUMMARY = "it holds no list of epochs or steps in a shape that is known"


class JsonLines:
    """The parser of a file with one JSON object in each line."""

    def __init__(self, split: str) -> None:
        self.cells = Cells(split=split)
        self._line = 0

    @classmethod
    def find(cls, name: str, head: str) -> JsonLines | None:
        """Returns a parser for the file that begins with `head`, or None if no line is an object.

        Raises NoLogError if the objects are not a log's.
        """
        keys: JsonRow = {}
        rows = alike = 0
        sight = len(head) if headings.is_named_as_log(name) else _NEAR
        for match in _LINE.finditer(head) if "{" in head else ():
            if not (row := _flat(_object_at(match[0].lstrip(), 0))):
                continue
            rows += 1
            alike = alike + 1 if row.keys() <= keys.keys() else 0
            keys.update(row)
            if not alike and headings.may_be_log(name, keys, sparse=True):
                is_only_row = rows == 1 and "{" not in head[match.end() :]
                if is_only_row and name.lower().endswith(".json"):
                    raise NoLogError(_SUMMARY, Likelihood.LOW)
                return cls(headings.split_of_file(name, keys))
            if alike == _ENOUGH_ROWS and not _may_measure(head[:sight]):
                break
        if keys:
            raise NoLogError(_SUMMARY, Likelihood.LOW) if rows == 1 else headings.no_log(keys)
        return None

    def feed(self, data: bytes) -> None:
        """Adds each line's JSON object to `cells` as a row, and reports the broken ones."""
        for line in io.StringIO(text_of(data), newline=""):
            self._line += 1
            if row := _object_at(line := line.strip(), 0):
                _add(self.cells, self._line, row)
            elif line.startswith("{") and line != "{}":  # Any other line is a printed message.
                self.cells.skip(self._line, "it is not JSON")

    def feed_unfinished(self, last_line: bytes) -> None:
        """Parses a last line that has no line break, like any other line."""
        self.feed(last_line)


class JsonDocument:
    """The parser of a JSON file that holds a list of rows, or a list for each metric.

    Unlike the other parsers, it needs all of the file at once.
    """

    def __init__(self, name: str, only: str | None = None) -> None:
        """Makes a parser for the file of this name. With `only`, just that key's rows are read."""
        self.cells, self._name, self._only = Cells(), name, only

    @classmethod
    def find(cls, name: str, head: str) -> JsonDocument | None:
        """Returns a parser for the file that begins with `head`, or None if it is no JSON document.

        Raises NoLogError if the document is not a log.
        """
        text = head.lstrip()
        if not (text.startswith("{") or _ROWS.match(text)) or text.startswith("{'"):
            return None
        first = text[: text.find("\n") + 1 or None]
        is_one_line = bool(_object_at(first, 0))
        if text[0] == "{" and ('\n{"' in text or (is_one_line and "{" in text[len(first) :])):
            return None  # More objects follow the first, as in JSON Lines.
        # A list of rows begins with its first, and an object may have its lists anywhere.
        seen = len(text) if text[0] == "{" and _may_measure(text) else _NEAR
        lists = {*_LIST.findall(text, 0, seen)} if text[0] == "{" or "hist" in name else set()
        if headings.rates_and_validations(lists) or any(map(headings.is_loss, lists)):
            return cls(name)
        for start in islice(_ROWS.finditer(text, 0, seen), _ENOUGH_ROWS):
            if headings.may_be_log(name, _flat(_object_at(text, start.end())), sparse=True):
                return cls(name)
        if is_one_line:
            return None
        raise NoLogError(_SUMMARY, Likelihood.LOW)

    def feed(self, data: bytes) -> None:
        """Parses a whole JSON file, and adds the rows of each training history in it to `cells`.

        Raises TableError if it is not JSON, and NoLogError if it holds no history.
        """
        try:
            content = json.loads(text_of(data))
        except (ValueError, RecursionError) as error:
            raise TableError(f"it is not JSON, or is still being written: {error}") from error
        if self._only:
            content = content.get(self._only) if isinstance(content, dict) else None
        tables = list(self._tables(content, ()))
        if not tables and not self._only:
            raise NoLogError(_SUMMARY, Likelihood.LOW)
        splits = [bool(path and names.parse(path[-1]).split) for path, _ in tables]
        for (path, rows), is_split in zip(tables, splits, strict=True):
            run = {"run": "/".join(path[: -1 if is_split else None])} if len(tables) > 1 else {}
            for index, row in enumerate(rows, 1):
                _add(self.cells, index, row | run, path[-1] if is_split else None)

    def _tables(
        self, content: object, path: tuple[str, ...]
    ) -> Iterator[tuple[tuple[str, ...], list[JsonRow]]]:
        """Yields the rows of each table in the content, with the keys that lead to it."""
        if isinstance(content, list):
            rows = [row for row in content if isinstance(row, dict)]
            if rows and _is_of_lists(rows[0]):
                for number, history in enumerate(rows, 1):  # One for each fold, say.
                    yield from self._tables(history, (*path, str(number)))
                return
            keys = {key for row in rows[:_SAMPLED_ROWS] for key in _flat(row)}
            if self._only or headings.may_be_log((self._name, *path)[-1], keys, sparse=True):
                yield path, rows
        elif isinstance(content, dict) and len(path) < _MAX_DEPTH:
            if rows := self._rows_of_lists(dict(_lists(content))):
                yield path, rows
                return
            for key, inner in content.items():
                if key not in _SETTINGS:
                    yield from self._tables(inner, (*path, key))

    def _rows_of_lists(self, lists: Mapping[str, list[Any]]) -> list[JsonRow]:
        """Turns a list for each metric into rows.

        Returns none unless the lists are a training's.
        """
        counted = any(map(headings.is_counter, lists))
        is_named = "loss" in lists or "hist" in self._name.lower()
        measured = headings.rates_and_validations(lists) or list(filter(headings.is_loss, lists))
        if not (measured and (counted or headings.is_history(lists) or is_named)):
            return []
        main = min(measured, key=lambda name: (names.is_rate(name), names.preference(name)))
        length = len(lists[main])
        # Training may have been stopped before its last validation.
        kept = {name: items for name, items in lists.items() if len(items) - length in (0, 1)}
        wanted = [*measured, *filter(headings.is_loss, lists)]
        if others := [name for name in wanted if name not in kept]:
            self.cells.report(
                f"{others[0]!r} has {len(lists[others[0]])} values and {main!r} has {length}, so "
                f"the first is left out, and each value of {main!r} is taken for one epoch"
            )
        if not any(map(headings.is_counter, kept)):
            kept = {"epoch": list(range(length)), **kept}
        return [{name: items[at] for name, items in kept.items()} for at in range(length)]


def first_entry(head: bytes) -> str:
    """Returns the first entry of a Trainer's history, which a training's checkpoints share."""
    text = text_of(head)
    start = _HISTORY.search(text)
    return json.dumps(_object_at(text, start.end()) if start else {}, sort_keys=True)


def _may_measure(text: str) -> bool:
    """Returns whether unparsed JSON has a usual key of a loss, a rate or a validation."""
    return any(map(text.lower().__contains__, _USUAL_KEYS))


def _is_of_lists(content: JsonRow) -> bool:
    """Returns whether an object in a list is a whole history, and not one row of a training."""
    return not any(map(headings.is_counter, content)) and headings.is_history(dict(_lists(content)))


def _lists(content: JsonRow, prefix: str = "") -> Iterator[tuple[str, list[Any]]]:
    """Yields the name and the values of each list in an object, and in groups such as "val"."""
    for key, value in content.items():
        if isinstance(value, dict) and value and all(map(str.isdigit, value)):
            value = [value[index] for index in sorted(value, key=lambda text: (len(text), text))]
        if isinstance(value, list) and value and not isinstance(value[0], dict):
            yield prefix + key, value
        elif isinstance(value, dict) and not prefix:
            parsed = names.parse(key)
            is_group = (parsed.split or parsed.measure) and not parsed.qualifiers
            if is_group and not headings.is_history(value):
                yield from _lists(value, f"{key}/")


def _object_at(text: str, start: int) -> JsonRow:
    """Returns the JSON object that begins at this position; empty unless a whole one does."""
    if not text.startswith("{", start):
        return {}
    try:
        found: JsonRow = _decode(text, start)[0]
    except (ValueError, RecursionError):
        return {}
    return found


def _flat(row: Mapping[str, Any], depth: int = 0) -> JsonRow:
    """Returns the row with one value for each key: {"val": {"loss": 1}} becomes {"val/loss": 1}."""
    flat: JsonRow = {}
    for key, value in row.items():
        if isinstance(value, list):
            flat.update(_items(key, value))
        elif not isinstance(value, dict):
            flat[key] = value
        elif key not in _SETTINGS and depth < _MAX_DEPTH:
            flat.update({f"{key}/{k}": v for k, v in _flat(value, depth + 1).items()})
    return flat


def _items(key: str, values: list[Any]) -> Iterable[tuple[str, Any]]:
    """Expands a list of learning rates or COCO scores into pairs of column name and value.

    A list of one item becomes that item, and any other list stays whole.
    """
    if "coco_eval" in key.lower() or ("coco" in key.lower() and len(values) in _COCO):
        scores = _COCO.get(len(values), "AP").split()  # Any variant of the list begins with the AP.
        return zip((f"{key}/{name}" for name in scores), values, strict=False)
    if len(values) == 1:
        return [(key, values[0])]
    if names.is_rate(key):
        return [(f"{key}/{group}", value) for group, value in enumerate(values)]
    return [(key, values)]


def _add(cells: Cells, line: int, row: Mapping[str, Any], split: str | None = None) -> None:
    """Flattens a JSON object and adds it to the cells as a row."""
    flat = _flat(row)
    if not cells.notes:
        lists = (key for key, value in flat.items() if isinstance(value, list))
        if key := next(filter(names.is_held_out, lists), None):
            cells.notes.append(f"A list of values, as under {key!r}, is not read as a metric.")
    if column := headings.split_column(row):
        split = headings.split_in(column, str(row[column]))
    cells.add(line, flat, split)
