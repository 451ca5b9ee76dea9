"""Follows one event file as it grows, and starts over when it is replaced."""

from __future__ import annotations

import math
import struct
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import replace

from tb_lr_plugin._format import events
from tb_lr_plugin._format.framing import MAX_OWN_RECORD
from tb_lr_plugin._format.records import Setting
from tb_lr_plugin._read.events import hparams, wire
from tb_lr_plugin._read.events.extraction import extract
from tb_lr_plugin._read.events.scanner import BAD_CHECKSUM, SHRANK, Block, Scanner
from tb_lr_plugin._read.points import Points
from tb_lr_plugin._read.recorded.files import RecordedFile
from tb_lr_plugin._storage.scan import FileState, ReadAt, Scan, cause

#: This many damaged records of a file are named, and the rest only mentioned. Chosen by eye.
MAX_REPORTS = 10

#: This many bytes at each end of what was read show whether a file was replaced. Chosen by eye.
_EDGE_BYTES = 64


class EventFile:
    """An event file that is read as it grows. Subclasses say what becomes of the records."""

    #: Whether the file may be full of short records. See `Scanner`.
    _dense = True

    def __init__(self, store: Scan, path: str) -> None:
        self.store = store
        self.path = path
        self.state: FileState | None = None
        self._failure: str | None = None
        self._seen: bytes
        self._reset()

    @property
    def problems(self) -> list[str]:
        """Sentences on the records that were skipped, and on any failure to read the file."""
        listed = [
            f"{self.path}: the record at byte {offset} was skipped: {why}."
            for offset, why in sorted(self._damage.items())
        ]
        if self._unlisted:
            listed.append(f"{self.path}: further records were skipped too.")
        return [*listed, self._failure] if self._failure else listed

    def unread(self, state: FileState) -> int:
        """Returns how many bytes an update to this state of the file would read."""
        if state == self.state:
            return 0
        return state.size if self._surely_replaced(state) else state.size - self._scanner.offset

    def update(self, state: FileState, advance: Callable[[int], None]) -> None:
        """Reads the file's new records, or all if it was replaced. `advance` gets the byte counts.

        A failure to read is added to `problems`, and is not raised.
        """
        try:
            with self.store.open(self.path) as read:
                if self._surely_replaced(state) or self._edge_bytes(read) != self._seen:
                    self._reset()
                done = self._scanner.offset
                for block in self._scanner.blocks(read, state.size):
                    self._take(block)
                    self._widen_span(block)
                    end = block.offset + block.end
                    advance(max(end - done, 0))
                    done = max(end, done)
                self._seen = self._edge_bytes(read)
            self.state, self._failure = state, None
        except OSError as error:
            # Half a block may have been taken in, so the next try starts from the beginning.
            self.state = None
            self._failure = f"{self.path} cannot be read: {cause(error)}."

    def _reset(self) -> None:
        """Forgets all that was read, so that the file is read from its beginning."""
        self._scanner = Scanner(self._report, instant=self.store.instant, dense=self._dense)
        self._seen = b""
        self._damage: dict[int, str] = {}
        self._unlisted = False
        #: The wall times of the first record and of the latest.
        self.span = (math.inf, -math.inf)

    def _widen_span(self, block: Block) -> None:
        """Extends `span` to the wall times of the block's first and last records."""
        for start in (*block.starts[:1].tolist(), *block.starts[-3:].tolist()):
            key, time = struct.unpack("<Bd", block.read(start, 9).ljust(9, b"\0"))
            if key == wire.WALL_TIME and 0 < time < math.inf:
                self.span = min(self.span[0], time), max(self.span[1], time)

    def _take(self, block: Block) -> None:
        """Parses and stores the records of one block. Each subclass implements it."""
        raise NotImplementedError

    def _report(self, offset: int, why: str) -> None:
        """Notes that the record at this offset was skipped, and why."""
        if len(self._damage) < MAX_REPORTS:
            self._damage.setdefault(offset, why.rstrip("."))
        elif offset not in self._damage:
            self._unlisted = True

    def _surely_replaced(self, state: FileState) -> bool:
        """Returns whether the new state cannot have come about by appending to the old one."""
        old = self.state
        return old is None or state.identity != old.identity or state.size <= old.size

    def _edge_bytes(self, read: ReadAt) -> bytes:
        """Returns the first and the last bytes that were read, which appending does not change."""
        count = min(self._scanner.offset, _EDGE_BYTES)
        return read(0, count) + read(self._scanner.offset - count, count) if count else b""


class OwnFile(EventFile):
    """An event file that our recorder wrote, whose records gather in `content`."""

    _dense = False

    def _reset(self) -> None:
        """Forgets the records read so far, so that the file is read from its beginning."""
        super()._reset()
        self.content = RecordedFile(self.path, self._read_again if self.store.instant else None)
        self._too_new = False

    def _take(self, block: Block) -> None:
        """Adds a block's records to `content`, and reports the damaged and oversized ones."""
        start, length = int(block.starts[-1]), int(block.lengths[-1])
        missing = block.end - len(block.buffer)
        if length > MAX_OWN_RECORD:
            why = f"it has {length:,} bytes, over {MAX_OWN_RECORD:,}"
            self._report(block.position(start), why)
            block = replace(block, starts=block.starts[:-1], lengths=block.lengths[:-1])
        elif missing > 0:
            rest = block.read(len(block.buffer), missing)
            if len(rest) < missing:
                raise OSError(SHRANK)
            block = replace(block, buffer=block.buffer + rest)
        sound = block.sound()
        faults = self.content.add(
            block.buffer, block.offset, block.starts[sound], block.lengths[sound]
        )
        faults += [(start, ValueError(BAD_CHECKSUM)) for start in block.starts[~sound].tolist()]
        for start, error in sorted(faults, key=lambda fault: fault[0]):
            self._refuse(block.position(start), error)

    def _refuse(self, position: int, error: ValueError) -> None:
        """Reports a record that cannot be used. Those of a newer format are reported only once."""
        if not isinstance(error, events.NewerVersionError):
            self._report(position, str(error))
        elif not self._too_new:
            self._damage[position], self._too_new = str(error).rstrip("."), True

    def _read_again(self, offset: int, count: int) -> bytes:
        """Returns bytes of the file that were read before, for a zoom into a long curve."""
        with self.store.open(self.path) as read:
            return read(offset, count)


class ThirdPartyFile(EventFile):
    """An event file of any other writer, of which only scalars and hyperparameters are kept."""

    @property
    def tags(self) -> Collection[str]:
        """The tags of the scalars read so far."""
        return self._parts.keys()

    def scalars(self) -> dict[str, Points]:
        """Returns the points of each tag so far. Later reading does not change the result."""
        for parts in self._parts.values():
            parts[:] = [Points.join(parts)]
        return {tag: parts[0] for tag, parts in self._parts.items()}

    def _reset(self) -> None:
        """Forgets the scalars and hyperparameters, so that the file is read from its beginning."""
        super()._reset()
        self._parts: dict[str, list[Points]] = defaultdict(list)
        #: The settings that were logged for TensorBoard's HParams plugin.
        self.hparams: dict[str, Setting] = {}

    def _take(self, block: Block) -> None:
        """Stores the scalars and hyperparameters in a block, and reports damaged records."""
        self.hparams.update(hparams.in_block(block))
        for tag, points in extract(block, self._report).items():
            self._parts[tag].append(points)
