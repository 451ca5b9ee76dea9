"""Tells from a file's name and first bytes what shape of log it is, and picks its parser."""

from typing import Protocol

from tb_lr_plugin._read.passed_over import PICKLE, Likelihood, NoLogError
from tb_lr_plugin._read.tables import headings
from tb_lr_plugin._read.tables.cells import Cells, TableError, text_of
from tb_lr_plugin._read.tables.delimited import Delimited
from tb_lr_plugin._read.tables.json_rows import JsonDocument, JsonLines

#: A log names its columns within this many bytes, or else at the start of a very long first line.
_OPENING = 8 << 10
#: A zero byte among this many first bytes marks a file as binary or UTF-16. Chosen by eye.
_TEXT_BYTES = 200
#: Each log has one of these in the name of a column, be it a counter's or a metric's.
_WORDS = (b"epoch", b"step", b"iter", b"itr", b"update", b"batch", b"loss", b"acc", b"val")
#: A very long first line is a log's only if one of these is within its first `_FIRST_KEYS` bytes.
_OF_TRAINING = (b"loss", b"epoch", b'lr"', b"lr,")
_FIRST_KEYS = 1 << 10


class LineParser(Protocol):
    """The interface of a parser of one text log, which is fed the file's lines as they come."""

    cells: Cells

    def feed(self, data: bytes) -> None:
        """Adds the rows in these bytes to `cells`. Raises TableError."""

    def feed_unfinished(self, last_line: bytes) -> None:
        """Takes a last line that has no line break, or reports that it was cut off."""


TableParser = LineParser | JsonDocument


def parser_for(name: str, head: bytes) -> TableParser:
    """Returns a parser for the file that begins with `head`. Raises NoLogError and TableError."""
    if name == headings.TRAINER_STATE:
        return JsonDocument(name, only="log_history")
    if head.startswith(b"\x80"):
        is_named = headings.is_named_as_log(name)
        raise NoLogError(PICKLE, Likelihood.MEDIUM if is_named else Likelihood.LOW)
    if b"\0" in head[:_TEXT_BYTES]:
        if headings.is_named_as_csv(name):
            raise TableError("it is not UTF-8 text. If it is a log, save it as UTF-8")
        raise NoLogError("it is not UTF-8 text", Likelihood.LOW)
    # Most files beside a log are data, and this test spares parsing them.
    opening = head[: max(_OPENING, head.find(b"\n") + _OPENING // 2)].lower()
    if not any(map(opening.__contains__, _WORDS)):
        raise NoLogError("its first lines name no step, epoch or loss", Likelihood.LOW)
    text = text_of(head)
    for shape in (JsonDocument, JsonLines, Delimited):
        if parser := shape.find(name, text):
            return parser
    if b"loss" in opening and any(map(opening.__contains__, (b"epoch", b"step", b"iter", b"val"))):
        why = "free text is not read. Log a table as CSV or JSON Lines, or use `tb-lr record`"
        raise NoLogError(why, Likelihood.MEDIUM)
    raise NoLogError("it is no table of steps or epochs", Likelihood.LOW)


def needs_longer_head(name: str, head: bytes) -> bool:
    """Returns whether the first bytes seem to be a log's, but end before its first rows do."""
    has_two_lines = any(head.find(mark) < head.rfind(mark) for mark in (b"\n", b"\r"))
    if has_two_lines:
        return False
    # A JSON data set is often one line, and often called "results".
    is_named = headings.is_named_as_log(name) and not name.lower().endswith(".json")
    return is_named or any(map(head[:_FIRST_KEYS].lower().__contains__, _OF_TRAINING))
