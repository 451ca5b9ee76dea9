"""Finds the records of an event file, a block at a time, and finds them again after damage."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache

import google_crc32c
import numpy as np
from numpy.typing import NDArray

from tb_lr_plugin._format.framing import FOOTER, HEADER, masked_crc
from tb_lr_plugin._storage.scan import ReadAt

#: Protobuf cannot write a longer message.
MAX_RECORD = 2**31 - 1
BLOCK = 2 << 20
FRAME = HEADER.size + FOOTER.size
BAD_CHECKSUM = "its checksum is wrong"

Offsets = NDArray[np.intp]

_PEEK = 16 << 10
_STREAK = 64
_SLICE = 96 << 10
# The top half of a length is zero, and some byte below it is not.
_END_OF_LENGTH = re.compile(rb"[^\0]\0\0\0\0")


@lru_cache(maxsize=4096)
def _checksum_of(length: int) -> int:
    return masked_crc(length.to_bytes(8, "little"))


_SHORT_HEADER_CHECKSUMS = np.array([_checksum_of(length) for length in range(256)], np.uint32)


@dataclass(frozen=True)
class Block:
    """Whole records whose lengths are sound. The last may reach beyond the buffer."""

    offset: int
    buffer: bytes
    #: Where each record's data starts, from `offset`.
    starts: Offsets
    lengths: Offsets
    read_file: ReadAt

    def read(self, start: int, count: int) -> bytes:
        if start + count <= len(self.buffer):
            return self.buffer[start : start + count]
        return self.read_file(self.offset + start, count)

    def data(self, start: int, length: int) -> bytes | None:
        """None if its checksum is wrong."""
        buffer, end = self.buffer, start + length
        if end + FOOTER.size <= len(buffer):
            data, footer = buffer[start:end], buffer[end : end + FOOTER.size]
        else:
            data, footer = self.read(start, length), self.read(end, FOOTER.size)
        return data if footer == FOOTER.pack(masked_crc(data)) else None

    def records(self, longest: int) -> Iterator[tuple[int, int, bytes | None]]:
        """Each record's start, its length, and its `data` unless it is longer than that."""
        buffer, ends = self.buffer, self.starts + self.lengths
        held = int(np.searchsorted(ends + FOOTER.size, len(buffer), "right"))
        starts, lengths = self.starts.tolist(), self.lengths.tolist()
        datas: list[bytes | None] = []
        if held:
            datas += [buffer[at:end] for at, end in zip(starts, ends[:held].tolist(), strict=False)]
            crcs = np.fromiter(map(google_crc32c.value, datas), np.uint32, held)
            masked = ((crcs >> 15) | (crcs << 17)) + np.uint32(0xA282EAD8)
            footers = np.ndarray(len(buffer) - 3, "V4", buffer, 0, (1,))[ends[:held]].view("<u4")
            for index in np.flatnonzero(masked != footers):
                datas[index] = None
        for start, length in zip(starts[held:], lengths[held:], strict=True):
            datas.append(self.data(start, length) if length <= longest else None)
        return zip(starts, lengths, datas, strict=True)

    def position(self, start: int) -> int:
        """Where the record begins in the file."""
        return self.offset + start - HEADER.size


class Scanner:
    """A finder of one file's records. It carries on where it stopped, and waits for a torn tail."""

    def __init__(
        self, report: Callable[[int, str], None], local: bool = True, dense: bool = True
    ) -> None:
        """`dense` is for a third-party file: short records may fill whole blocks, which repays a
        search of each, and long ones are not wanted.
        """
        self.offset = 0
        self._report, self._dense = report, dense
        # A request to a bucket costs more than the bytes that it would save.
        self._least = _PEEK if local else BLOCK
        self._lost = False
        self._last: tuple[int, int] | None = None

    def blocks(self, read: ReadAt, size: int) -> Iterator[Block]:
        count = BLOCK
        while size - self.offset >= HEADER.size:
            offset = self.offset
            buffer = read(offset, min(count, size - offset))
            if len(buffer) < HEADER.size:
                raise OSError("it shrank while it was being read")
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
        if self._last and not is_intact(read, *self._last):
            # That record may have been cut short, so the next can begin inside it.
            self._report(self._last[0] - HEADER.size, BAD_CHECKSUM)
            self.offset = self._last[0]
        else:
            self._report(self.offset, fault)
            self.offset += 1
        self._lost, self._last = True, None

    def _search(self, buffer: bytes) -> None:
        last = len(buffer) - HEADER.size
        for match in _END_OF_LENGTH.finditer(buffer):
            for at in range(max(match.start() - 3, 0), min(match.start(), last) + 1):
                if HEADER.unpack_from(buffer, at)[1] == masked_crc(buffer[at : at + 8]):
                    self.offset += at
                    self._lost = False
                    return
        self.offset += last + 1


def is_intact(read: ReadAt, start: int, length: int) -> bool:
    """Checks a record's data without holding all of it."""
    crc = 0
    for at in range(start, start + length, BLOCK):
        crc = google_crc32c.extend(crc, read(at, min(BLOCK, start + length - at)))
    masked = (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF
    return read(start + length, FOOTER.size) == FOOTER.pack(masked)


def _walk(buffer: bytes, left: int, dense: bool) -> tuple[Offsets, Offsets, int, str | None]:
    """Follows the lengths. Returns starts, lengths, where it stopped, and the damage there."""
    parts: list[Offsets | list[int]] = [[]]
    single: list[int] = []
    chains: _Chains | None = None
    at, streak, fault, last = 0, 0, None, len(buffer) - HEADER.size
    while at <= last:
        length, checksum = HEADER.unpack_from(buffer, at)
        if checksum != _checksum_of(length):
            fault = "its length is damaged"
            break
        if length > MAX_RECORD:
            fault = f"it claims {length:,} bytes, and the limit is {MAX_RECORD:,}"
            break
        end = at + FRAME + length
        if end > left or (end > len(buffer) and at and length < _PEEK):
            break
        streak = streak + 1 if dense and length < 256 else 0
        if streak >= _STREAK and end <= len(buffer):
            chains = chains or _Chains(buffer)
            if len(chain := chains.following(at)):
                parts += [single, chain]
                single, at = [], int(chain[-1]) + FRAME + buffer[chain[-1]]
                continue
        single.append(at)
        at = end
    heads = np.concatenate([np.asarray(part, np.intp) for part in (*parts, single)])
    return heads + HEADER.size, np.diff(heads, append=at) - FRAME, at, fault


def _short_lengths(octets: NDArray[np.uint8]) -> Offsets:
    """Where a byte is followed by seven zeros, and by room for a checksum."""
    zero = octets == 0
    two = zero[:-1] & zero[1:]
    four = two[:-2] & two[2:]
    return np.flatnonzero(four[1:-7] & four[4:-4] & ~zero[:-11])


class _Chains:
    """All sound headers of records under 256 bytes, and which of them lead to one another."""

    def __init__(self, buffer: bytes) -> None:
        octets = np.frombuffer(buffer, np.uint8)
        # In slices that stay in the processor's cache.
        heads = np.concatenate(
            [
                at + _short_lengths(octets[at : at + _SLICE + 11])
                for at in range(0, len(octets) - 11, _SLICE)
            ]
        )
        lengths = octets[heads]
        ends = heads + lengths + FRAME
        checksums = np.ndarray(len(buffer) - 11, "V4", buffer, 8, (1,))[heads].view("<u4")
        sound = (checksums == _SHORT_HEADER_CHECKSUMS[lengths]) & (ends <= len(buffer))
        self._heads: Offsets = heads[sound]
        self._breaks = np.flatnonzero(ends[sound] != np.append(self._heads[1:], -1))

    def following(self, at: int) -> Offsets:
        first = self._heads.searchsorted(at)
        if first == len(self._heads) or self._heads[first] != at:
            return self._heads[:0]
        return self._heads[first : self._breaks[self._breaks.searchsorted(first)] + 1]
