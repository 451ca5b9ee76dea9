"""Finds the records of an event file, a block at a time, and finds them again after damage."""

from __future__ import annotations

import re
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import google_crc32c
import numpy as np
from numpy.typing import DTypeLike, NDArray

from tb_lr_plugin._format.framing import FOOTER, HEADER, MASK_OFFSET, masked_crc
from tb_lr_plugin._storage.scan import ReadAt

#: Protobuf cannot write a longer message.
MAX_RECORD = 2**31 - 1
#: A file is read in blocks of at most this many bytes.
BLOCK = 2 << 20
#: The bytes that a record has besides its data.
FRAME = HEADER.size + FOOTER.size
BAD_CHECKSUM = "its checksum is wrong"
SHRANK = "it shrank while it was being read"
#: The CRC-32C of any data that is followed by its own CRC-32C.
RESIDUE = 0x48674BC7

Offsets = NDArray[np.intp]

#: The least that is read at once, which is enough for the head of a large record.
_PEEK = 16 << 10
#: How many records are stepped through between two looks at whether there is a quicker way.
_STREAK = 8
#: The length of a record below this fits into one byte, which a search can find.
_SHORT = 256
#: In a buffer of fewer bytes, stepping through the records is quicker than searching for them.
_WORTH_A_SEARCH = 4 << 10
_LENGTH = struct.Struct("<Q")
#: In place of a header, these bytes take the CRC's register from the residue to zero.
_CLEARING = np.void((RESIDUE ^ 0xFFFFFFFF).to_bytes(HEADER.size, "little"))
#: A buffer is searched in slices of this many bytes, which stay in the processor's cache.
_SLICE = 96 << 10
# The top half of a length is zero, and some byte below it is not.
_END_OF_LENGTH = re.compile(rb"[^\0]\0\0\0\0")


@lru_cache(maxsize=4096)
def _checksum_of(length: int) -> int:
    """Returns the checksum that follows this length in a record's header."""
    return masked_crc(length.to_bytes(8, "little"))


_SHORT_HEADER_CHECKSUMS = np.array([_checksum_of(length) for length in range(1024)], np.uint32)


@dataclass(frozen=True)
class Block:
    """A stretch of an event file, with the positions of the records in it.

    The records' lengths are sound, but their data is unchecked. The last may reach beyond the
    buffer.
    """

    offset: int
    buffer: bytes
    #: Where each record's data starts, from `offset`.
    starts: Offsets
    lengths: Offsets
    read_file: ReadAt

    @property
    def end(self) -> int:
        """The position in the block just after its last record, which may be past the buffer."""
        return int(self.starts[-1] + self.lengths[-1]) + FOOTER.size

    def read(self, start: int, count: int) -> bytes:
        """Returns bytes from a position in the block, reading the file if it is past the buffer."""
        if start + count <= len(self.buffer):
            return self.buffer[start : start + count]
        return self.read_file(self.offset + start, count)

    def data(self, start: int, length: int) -> bytes | None:
        """Returns a record's data, or None if its checksum is wrong."""
        buffer, end = self.buffer, start + length
        if end + FOOTER.size <= len(buffer):
            data, footer = buffer[start:end], buffer[end : end + FOOTER.size]
        else:
            data, footer = self.read(start, length), self.read(end, FOOTER.size)
        return data if footer == FOOTER.pack(masked_crc(data)) else None

    def sound(self) -> NDArray[np.bool_]:
        """Returns for each record whether its checksum is right. All must lie within the buffer."""
        if all_intact(self.buffer, self.starts, self.lengths):
            return np.ones(len(self.starts), np.bool_)
        records = zip(self.starts.tolist(), self.lengths.tolist(), strict=True)
        return np.array([self.data(start, length) is not None for start, length in records])

    def position(self, start: int) -> int:
        """Returns the offset in the file of the record whose data is at `start` in the block."""
        return self.offset + start - HEADER.size


class Scanner:
    """A finder of the records in a growing event file, which skips damaged stretches.

    It carries on where it stopped, and leaves a half-written last record for later.
    """

    def __init__(self, report: Callable[[int, str], None], *, instant: bool, dense: bool) -> None:
        """Starts at the beginning of a file. `report` is given each damage's offset and cause.

        `instant` is False for a bucket. `dense` is for a third-party file: short records may fill
        whole blocks, which repays a search of each, and long ones are not wanted.
        """
        self.offset = 0
        self._report, self._dense = report, dense
        # A request to a bucket costs more than the bytes that it would save.
        self._least = _PEEK if instant else BLOCK
        self._lost = False
        self._last: tuple[int, int] | None = None

    def blocks(self, read: ReadAt, size: int) -> Iterator[Block]:
        """Yields the blocks of records from where the last call stopped, up to `size` bytes."""
        count = BLOCK
        while size - self.offset >= HEADER.size:
            offset = self.offset
            buffer = read(offset, min(count, size - offset))
            if len(buffer) < HEADER.size:
                raise OSError(SHRANK)
            if self._lost:
                self._search(buffer)
                continue
            starts, lengths, end, fault = _walk(buffer, size - offset, self._dense)
            if len(starts):
                yield Block(offset, buffer, starts, lengths, read)
                self._last = offset + int(starts[-1]), int(lengths[-1])
            self.offset = offset + end
            if fault:
                self._lose(read, fault)
            elif not end:
                return
            # Among images, look only at the head of each.
            among_large = fault or (self._dense and lengths[-1] > 4 * _PEEK)
            count = min(max(self._least, 0 if among_large else 4 * count), BLOCK)

    def _lose(self, read: ReadAt, fault: str) -> None:
        """Reports a damaged record, and makes the scanner search for the next sound one."""
        if self._last and not is_intact(read, *self._last):
            # That record may have been cut short, so the next can begin inside it.
            self._report(self._last[0] - HEADER.size, BAD_CHECKSUM)
            self.offset = self._last[0]
        else:
            self._report(self.offset, fault)
            self.offset += 1
        self._lost, self._last = True, None

    def _search(self, buffer: bytes) -> None:
        """Moves the offset to the first sound header in the buffer, or else to the buffer's end."""
        last = len(buffer) - HEADER.size
        for match in _END_OF_LENGTH.finditer(buffer):
            for at in range(max(match.start() - 3, 0), min(match.start(), last) + 1):
                if HEADER.unpack_from(buffer, at)[1] == masked_crc(buffer[at : at + 8]):
                    self.offset += at
                    self._lost = False
                    return
        self.offset += last + 1


def is_intact(read: ReadAt, start: int, length: int) -> bool:
    """Returns whether a record's checksum is right, without holding all of its data in memory."""
    crc = 0
    for at in range(start, start + length, BLOCK):
        crc = google_crc32c.extend(crc, read(at, min(BLOCK, start + length - at)))
    masked = (((crc >> 15) | (crc << 17)) + MASK_OFFSET) & 0xFFFFFFFF
    return read(start + length, FOOTER.size) == FOOTER.pack(masked)


def windows(buffer: bytes | NDArray[np.uint8], dtype: DTypeLike) -> NDArray[Any]:
    """Returns a view of the buffer in which item `i` is the value that begins at byte `i`."""
    count = max(len(buffer) - np.dtype(dtype).itemsize + 1, 0)
    return np.ndarray(count, dtype, buffer, 0, (1,))


def unmasked(checksums: NDArray[np.uint32]) -> NDArray[np.uint32]:
    """Returns the plain CRC-32C of each checksum, which an event file stores rotated and offset."""
    rotated = checksums - np.uint32(MASK_OFFSET)
    return np.asarray((rotated >> np.uint32(17)) | (rotated << np.uint32(15)))


def all_intact(buffer: bytes, starts: Offsets, lengths: Offsets) -> bool:
    """Returns whether the checksums of consecutive records are all right, in one pass.

    Data that is followed by its own unmasked checksum takes the CRC from its initial state to a
    fixed residue. In a copy, each header gives way to bytes that take it back from there.
    """
    if not len(starts):
        return True
    first, ends = int(starts[0]), starts + lengths
    copy = np.frombuffer(buffer, np.uint8)[first : ends[-1] + FOOTER.size].copy()
    words = windows(copy, "<u4")
    words[ends - first] = unmasked(words[ends - first])
    windows(copy, _CLEARING.dtype)[starts[1:] - first - HEADER.size] = _CLEARING
    words[starts[1:] - first] ^= np.uint32(0xFFFFFFFF)
    return bool(google_crc32c.value(copy) == RESIDUE)


def _walk(buffer: bytes, left: int, dense: bool) -> tuple[Offsets, Offsets, int, str | None]:
    """Finds the records in a buffer that begins with a header, by following their lengths.

    Returns their starts and lengths, the position at which it stopped, and any damage there. `left`
    is the number of bytes from the buffer's start to the file's end.
    """
    heads = _heads(buffer, dense and len(buffer) > _WORTH_A_SEARCH)
    claimed = windows(buffer, "<u8")[heads]
    lengths = np.minimum(claimed, MAX_RECORD + 1).astype(np.intp)
    ends = heads + lengths + FRAME
    sound = windows(buffer, "<u4")[heads + 8] == _checksums_of(lengths)
    # A record that reaches beyond the buffer is left to the next block, unless it is long.
    whole = (ends <= left) & ((ends <= len(buffer)) | (heads == 0) | (lengths >= _PEEK))
    usable = sound & whole & (lengths <= MAX_RECORD)
    if usable.all():
        return heads + HEADER.size, lengths, int(ends[-1]), None
    count = int(usable.argmin())
    at, fault = int(heads[count]), None
    length, checksum = HEADER.unpack_from(buffer, at)
    if checksum != _checksum_of(length):
        fault = "its length is damaged"
    elif length > MAX_RECORD:
        fault = f"it claims {length:,} bytes, and the limit is {MAX_RECORD:,}"
    return heads[:count] + HEADER.size, lengths[:count], at, fault


def _checksums_of(lengths: Offsets) -> NDArray[np.uint32]:
    """Returns the header's checksum for each of these lengths."""
    checksums = _SHORT_HEADER_CHECKSUMS[np.minimum(lengths, len(_SHORT_HEADER_CHECKSUMS) - 1)]
    if len(long := np.flatnonzero(lengths >= len(_SHORT_HEADER_CHECKSUMS))):
        checksums[long] = list(map(_checksum_of, lengths[long].tolist()))
    return checksums


def _heads(buffer: bytes, search: bool) -> Offsets:
    """Returns where each record in the buffer begins, if all of their lengths are believed.

    A row of records of one length is skipped at once, and with `search` any row of short ones.
    """
    parts: list[Offsets | list[int]] = []
    chains: _Chains | None = None
    at, last, length_at = 0, len(buffer) - HEADER.size, _LENGTH.unpack_from
    while at <= last:
        heads, lengths = [], set()
        for _ in range(_STREAK):
            heads.append(at)
            (length,) = length_at(buffer, at)
            lengths.add(length)
            if (at := at + length + FRAME) > last:
                break
        parts.append(heads)
        if at > last:
            break
        if len(lengths) == 1 and (row := _row_of(length).match(buffer, at)):
            parts.append(np.arange(at, row.end(), length + FRAME))
            at = row.end()
        elif search and max(lengths) < _SHORT:
            chains = chains or _Chains(buffer)
            if len(chain := chains.following(at)):
                parts.append(chain)
                at = int(chain[-1]) + FRAME + buffer[chain[-1]]
    return np.concatenate(parts, dtype=np.intp)


@lru_cache(maxsize=256)
def _row_of(length: int) -> re.Pattern[bytes]:
    """Returns a regular expression that matches consecutive records of this length."""
    return re.compile(b"(?s)(?:%s.{%d})+" % (re.escape(_LENGTH.pack(length)), length + 8))


def _short_lengths(octets: NDArray[np.uint8]) -> Offsets:
    """Returns the positions that could be headers of records under 256 bytes.

    There a byte is followed by seven zeros, and by room for a checksum.
    """
    zero = octets == 0
    two = zero[:-1] & zero[1:]
    four = two[:-2] & two[2:]
    return np.flatnonzero(four[1:-7] & four[4:-4] & ~zero[:-11])


class _Chains:
    """An index of a buffer's sound headers of short records, and of which follow one another."""

    def __init__(self, buffer: bytes) -> None:
        octets = np.frombuffer(buffer, np.uint8)
        heads = np.concatenate(
            [
                at + _short_lengths(octets[at : at + _SLICE + 11])
                for at in range(0, len(octets) - 11, _SLICE)
            ]
        )
        lengths = octets[heads]
        ends = heads + lengths + FRAME
        checksums = windows(buffer, "<u4")[heads + 8]
        sound = (checksums == _SHORT_HEADER_CHECKSUMS[lengths]) & (ends <= len(buffer))
        self._heads: Offsets = heads[sound]
        self._breaks = np.flatnonzero(ends[sound] != np.append(self._heads[1:], -1))

    def following(self, at: int) -> Offsets:
        """Returns the header positions of the back-to-back short records that begin at `at`."""
        first = self._heads.searchsorted(at)
        if first == len(self._heads) or self._heads[first] != at:
            return self._heads[:0]
        return self._heads[first : self._breaks[self._breaks.searchsorted(first)] + 1]
