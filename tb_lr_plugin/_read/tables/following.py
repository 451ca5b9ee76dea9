"""Follows one text file as it grows, and starts over when it is written anew."""

import zlib
from collections.abc import Callable

from tb_lr_plugin._read.passed_over import Likelihood, NoLogError, Reason
from tb_lr_plugin._read.tables import headings, metric_files, shapes
from tb_lr_plugin._read.tables.cells import Cells, TableError
from tb_lr_plugin._read.tables.json_rows import JsonDocument, first_entry
from tb_lr_plugin._read.tables.metric_files import MetricFile, MetricPlace
from tb_lr_plugin._read.tables.scalars import Table, tables_of
from tb_lr_plugin._storage.paths import base_name
from tb_lr_plugin._storage.scan import FileState, ReadAt, Scan, cause

#: A larger table is refused, since it is parsed in memory.
MAX_BYTES = 256 << 20
#: All that is read of a file that is no log, unless its first lines are longer and seem a log's.
HEAD_BYTES = 32 << 10
MAX_HEAD_BYTES = 1 << 20

#: This many of the last parsed bytes help to show whether a file was replaced. Chosen by eye.
_EDGE_BYTES = 256
#: A file that is no log is searched this far for a word that makes it worth naming.
_OPENING_BYTES = 1 << 10


class TableFile:
    """A text file that may be a log, and what it held when it was last read."""

    def __init__(self, store: Scan, path: str, place: MetricPlace | None) -> None:
        """Begins to follow the file, which is first read by `update`.

        `place` is given where the path says that the file holds one metric.
        """
        self._store, self.path, self._name, self._place = store, path, base_name(path), place
        self._offset, self._ends_lines = 0, False
        #: A checksum of the first and the last bytes that were parsed: appending changes neither.
        self._seen: int | None = None
        self._training: tuple[FileState, str] | None = None
        self.forget()

    def forget(self) -> None:
        """Discards all that was parsed, so that the next update reads the whole file."""
        #: The state in which the file was read, or None while it has to be tried again.
        self.state: FileState | None = None
        #: The file holds trainings, or one metric of a training, or else there is a reason.
        self.tables: list[Table] = []
        self.metric: MetricFile | None = None
        self.reason: Reason | None = None
        self.problems: list[str] = []
        self._parser: shapes.TableParser | None = None

    @property
    def is_trainer_state(self) -> bool:
        """Whether the file is the "trainer_state.json" of Hugging Face's Trainer."""
        return self._name == headings.TRAINER_STATE

    def training(self, state: FileState) -> str:
        """Returns a key that is equal for the "trainer_state.json" files of one training."""
        if self._training is None or self._training[0] != state:
            try:
                with self._store.open(self.path) as read:
                    self._training = state, first_entry(read(0, min(state.size, HEAD_BYTES)))
            except OSError:
                return self.path  # Alone, it is read, and the cause is reported.
        return self._training[1]

    def update(self, state: FileState, advance: Callable[[int], None]) -> None:
        """Parses the file's new content into `tables` or `metric`, and tells `advance` its size.

        A failure is not raised, but kept in `problems`, or in `reason` if the file is no log.
        """
        self.problems, head = [], b""
        try:
            with self._store.open(self.path) as read:
                head = read(0, min(state.size, HEAD_BYTES)) if state.size else b""
                cells = self._parse(read, head, state)
            self.problems = [f"{self.path}: {clause}." for clause in cells.problems]
            self._take(cells)
            self.state, self.reason = state, None
        except NoLogError as error:
            problems = self.problems
            self.forget()
            self.state, self.reason, self.problems = state, error.reason, problems
            if head and headings.seems_to_be_log(self._name, head[:_OPENING_BYTES].lower()):
                self.reason = error.reason.at_least(Likelihood.MEDIUM)
        except TableError as error:
            self.forget()
            self.state, self.problems = state, [f"{self.path} cannot be read: {error}."]
        except OSError as error:
            self.forget()
            self.problems = [f"{self.path} cannot be read: {cause(error)}."]
        except Exception as error:  # A fault of ours with one file must hide no other run.
            self.forget()
            self.state, self.problems = state, [f"{self.path} cannot be shown: {error!r}."]
        advance(state.size)

    def _take(self, cells: Cells) -> None:
        """Turns the parsed cells into `tables`, or into `metric` if the file holds only one."""
        if self._place or headings.is_download(cells.columns):
            place = self._place or metric_files.of_download(self.path)
            self.tables, self.metric = [], MetricFile(place, metric_files.points_of(cells))
        else:
            self.tables, self.metric = tables_of(self._name, cells), None

    def _parse(self, read: ReadAt, head: bytes, state: FileState) -> Cells:
        """Parses what is new in the file that begins with `head`, and returns all its cells."""
        if not head:
            raise NoLogError("it is empty", Likelihood.LOW)
        old, parser = self.state, self._parser
        grew = bool(old and old.identity == state.identity and old.size < state.size)
        appended = grew and parser is not None and self._edges(read, head) == self._seen
        # The first lines tell the decimal mark, so they are read again until there are enough.
        if parser is None or not appended or self._offset < HEAD_BYTES:
            parser = self._parser = self._new_parser(read, head, state.size)
            self._offset = 0
        if state.size > MAX_BYTES:
            raise TableError(f"it has {state.size:,} bytes, and a table may have {MAX_BYTES:,}")
        data = head if len(head) == state.size else read(self._offset, state.size - self._offset)
        self._seen = None
        if isinstance(parser, JsonDocument):
            parser.feed(data)
            return parser.cells
        # A carriage return at the very end may be half of a line break.
        end = max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1
        parser.feed(data[:end])
        self._offset += end
        unfinished = data[end:]
        # A writer that was seen to end its lines is in the middle of any last one.
        self._ends_lines = (grew and self._ends_lines) or not unfinished.strip()
        if unfinished.endswith(b"\r"):
            parser.feed(unfinished)
            self._ends_lines = True
        elif self._ends_lines:
            self._seen = self._edges(read, head)
        else:
            parser.feed_unfinished(unfinished)
        return parser.cells

    def _new_parser(self, read: ReadAt, head: bytes, size: int) -> shapes.TableParser:
        """Returns a parser for the file, reading more than `head` if its first line is long."""
        if self._place:
            return metric_files.parser_for(self._place, head)
        if size > len(head) and shapes.needs_longer_head(self._name, head):
            head = read(0, min(size, MAX_HEAD_BYTES))
        try:
            return shapes.parser_for(self._name, head)
        except NoLogError:
            if len(head) == MAX_HEAD_BYTES and b"\n" not in head:
                why = f"its first line is longer than {MAX_HEAD_BYTES:,} bytes"
                is_table = self._name.lower().endswith((".csv", ".tsv", ".jsonl"))
                raise NoLogError(why, Likelihood.HIGH if is_table else Likelihood.LOW) from None
            raise

    def _edges(self, read: ReadAt, head: bytes) -> int:
        """Returns a checksum of the first and last parsed bytes, which appending keeps."""
        start = max(self._offset - _EDGE_BYTES, 0)
        last = read(start, self._offset - start) if self._offset > len(head) else b""
        return zlib.crc32(head[: self._offset] + last)
