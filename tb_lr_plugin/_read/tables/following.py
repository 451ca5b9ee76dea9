"""Follows one table as it grows, and starts over when it is written anew."""

import zlib
from collections.abc import Callable

from tb_lr_plugin._read.existing.folders import Source
from tb_lr_plugin._read.tables import headings
from tb_lr_plugin._read.tables.cells import TableError
from tb_lr_plugin._read.tables.parsers import Parser, first_entry, parser_for
from tb_lr_plugin._read.tables.scalars import source_of
from tb_lr_plugin._storage.paths import base_name
from tb_lr_plugin._storage.scan import FileState, ReadAt, Scan, cause

MAX_BYTES = 256 << 20
#: All that is read of a file that is no log.
HEAD_BYTES = 32 << 10

_EDGE_BYTES = 256


class TableFile:
    """A file that may be a log, and the table that it held when it was last read."""

    def __init__(self, store: Scan, path: str) -> None:
        self._store, self.path, self._name = store, path, base_name(path)
        #: None while it has to be tried again.
        self.state: FileState | None = None
        #: None unless it is a log.
        self.source: Source | None = None
        self.problems: list[str] = []
        self._parser: Parser | None = None
        self._offset = 0
        #: A checksum of the first and the last bytes that were parsed: appending changes neither.
        self._seen: int | None = None
        self._training: tuple[FileState, str] | None = None

    def training(self, state: FileState) -> str:
        """For a Trainer's state: a text that is equal for the states of one training."""
        if self._training is None or self._training[0] != state:
            try:
                with self._store.open(self.path) as read:
                    self._training = state, first_entry(read(0, min(state.size, HEAD_BYTES)))
            except OSError:
                return self.path  # Alone, it is read, and the cause is reported.
        return self._training[1]

    def forget(self) -> None:
        """Frees what was read, for a file that another has taken the place of."""
        self.state, self.source, self.problems, self._parser = None, None, [], None

    def update(self, state: FileState, advance: Callable[[int], None]) -> None:
        try:
            with self._store.open(self.path) as read:
                self._parse(read, state)
            self.source = source_of(self._name, self._parser.cells) if self._parser else None
            clauses = self._parser.cells.problems if self._parser else []
            self.state, self.problems = state, [f"{self.path}: {clause}." for clause in clauses]
        except TableError as error:
            self.forget()
            self.state, self.problems = state, [f"{self.path} cannot be read: {error}."]
        except OSError as error:
            self.forget()
            self.problems = [f"{self.path} cannot be read: {cause(error)}."]
        advance(state.size)

    def _parse(self, read: ReadAt, state: FileState) -> None:
        head = read(0, min(state.size, HEAD_BYTES)) if state.size else b""
        old = self.state
        grew = bool(old and old.identity == state.identity and old.size < state.size)
        appended = grew and self._parser is not None and self._edges(read, head) == self._seen
        # The first lines tell the decimal mark, so they are read again until there are enough.
        if not appended or self._offset < HEAD_BYTES:
            self._parser, self._offset = parser_for(self._name, head) if head else None, 0
        if (parser := self._parser) is None:
            return
        if state.size > MAX_BYTES:
            raise TableError(f"it has {state.size:,} bytes, and a table may have {MAX_BYTES:,}")
        data = head if len(head) == state.size else read(self._offset, state.size - self._offset)
        if not parser.by_line:
            parser.feed(data)
            self._seen = None
            return
        # A carriage return at the very end may be half of a line break.
        end = max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1
        parser.feed(data[:end])
        self._offset += end
        self._seen = self._edges(read, head)
        # A writer that was seen to end its lines is in the middle of this one.
        waits = appended and not data.endswith(b"\r")
        if data[end:].strip() and not waits and parser.is_whole(data[end:]):
            parser.feed(data[end:])
            self._seen = None

    def _edges(self, read: ReadAt, head: bytes) -> int:
        start = max(self._offset - _EDGE_BYTES, 0)
        last = read(start, self._offset - start) if self._offset > len(head) else b""
        return zlib.crc32(head[: self._offset] + last)

    @property
    def is_trainer_state(self) -> bool:
        return self._name == headings.TRAINER_STATE
