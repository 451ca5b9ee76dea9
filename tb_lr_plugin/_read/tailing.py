"""Follows one event file as it grows, and starts over when it is replaced."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from tb_lr_plugin._format import events, framing
from tb_lr_plugin._read import recorded
from tb_lr_plugin._read.scanner import BAD_CHECKSUM, Block, Scanner
from tb_lr_plugin._read.stores import FileState, ReadAt, Store, cause

MAX_OWN_RECORD = 64 << 20
MAX_REPORTS = 10

_WITNESS = 64


class EventFile:
    """Subclasses say what becomes of the records."""

    def __init__(self, store: Store, path: str) -> None:
        self.store = store
        self.path = path
        self.state: FileState | None = None
        self._failure: str | None = None
        self._reset()

    @property
    def problems(self) -> list[str]:
        listed = [
            f"{self.path}: the record at byte {offset} was skipped: {why}."
            for offset, why in sorted(self._damage.items())
        ]
        if self._unlisted:
            listed.append(f"{self.path}: further records were skipped too.")
        return [*listed, self._failure] if self._failure else listed

    def unread(self, state: FileState) -> int:
        return state.size if self._surely_replaced(state) else state.size - self._scanner.offset

    def update(self, state: FileState, advance: Callable[[int], None]) -> None:
        """Reads what is new, and tells `advance` of the bytes as it goes."""
        try:
            with self.store.open(self.path) as read:
                if self._surely_replaced(state) or self._witnesses(read) != self._seen:
                    self._reset()
                done = self._scanner.offset
                for block in self._scanner.blocks(read, state.size):
                    self._take(block)
                    advance(max(block.offset - done, 0))
                    done = max(block.offset, done)
                self._seen = self._witnesses(read)
            self.state, self._failure = state, None
        except OSError as error:
            # Half a block may have been taken in, so the next try starts from the beginning.
            self.state = None
            self._failure = f"{self.path} cannot be read: {cause(error)}."

    def _reset(self) -> None:
        self._scanner = Scanner(self._report, self.store.local)
        self._seen = b""
        self._damage: dict[int, str] = {}
        self._unlisted = False

    def _take(self, block: Block) -> None:
        raise NotImplementedError

    def _report(self, offset: int, why: str) -> None:
        if len(self._damage) < MAX_REPORTS:
            self._damage.setdefault(offset, why.rstrip("."))
        elif offset not in self._damage:
            self._unlisted = True

    def _surely_replaced(self, state: FileState) -> bool:
        old = self.state
        return old is None or state.identity != old.identity or state.size <= old.size

    def _witnesses(self, read: ReadAt) -> bytes:
        """The first and the last bytes that were read: appending changes neither."""
        count = min(self._scanner.offset, _WITNESS)
        return read(0, count) + read(self._scanner.offset - count, count) if count else b""


class OwnFile(EventFile):
    """A file that our recorder wrote."""

    def _reset(self) -> None:
        super()._reset()
        self.content = recorded.RecordedFile(self.path)
        self._too_new = False

    def _take(self, block: Block) -> None:
        for start, length in zip(block.starts.tolist(), block.lengths.tolist(), strict=True):
            position = block.position(start)
            if length > MAX_OWN_RECORD:
                self._report(position, f"it has {length:,} bytes, over {MAX_OWN_RECORD:,}")
            elif (data := block.data(start, length)) is None:
                self._report(position, BAD_CHECKSUM)
            else:
                footer = block.read(start + length, framing.FOOTER.size)
                reread = partial(self._reread, block.offset + start, length, footer)
                self._add(position, data, reread if self.store.local else None)

    def _add(self, position: int, data: bytes, reread: Callable[[], bytes] | None) -> None:
        try:
            self.content.add(data, reread)
        except events.NewerVersionError as error:
            if not self._too_new:
                self._damage[position] = str(error).rstrip(".")
            self._too_new = True
        except ValueError as error:
            self._report(position, str(error))

    def _reread(self, start: int, length: int, footer: bytes) -> bytes:
        with self.store.open(self.path) as read:
            data = read(start, length)
        if framing.FOOTER.pack(framing.masked_crc(data)) != footer:
            raise OSError(f"{self.path} has changed since it was read. Reload.")
        return data
