"""Decodes many scalars at once, by taking records of one length as rows of a byte matrix.

One row is parsed by protobuf. Rows that differ from it only in their time, step, tag and value are
decoded here; every other row, and all rows if a checksum fails, is left to the plain path.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import google_crc32c
import numpy as np
from numpy.typing import NDArray

from tb_lr_plugin._read.events import scalars, wire
from tb_lr_plugin._read.events.scanner import RESIDUE, Offsets, unmasked, windows
from tb_lr_plugin._read.events.wire import Field
from tb_lr_plugin._read.points import Points

Rows = NDArray[np.uint8]
#: A tag, where its records start, and its points.
Decoded = tuple[str, Offsets, Points]

#: Some bits of a row: where each word of eight bytes begins, and its bits that count.
_Mask = list[tuple[int, np.uint64]]

#: Below this many rows, the plain path is as fast.
MIN_ROWS = 32

#: No event with a time, a tag and a float is shorter than this.
_SHORTEST = 16
#: Records of one length are tried in this many layouts, and the rest go to the plain path.
_MAX_LAYOUTS = 16
#: Type, field and size of the tensors that hold one float.
_FLOAT_TENSORS = {
    (b"\1", wire.CONTENT, 4),
    (b"\1", wire.FLOAT_VAL, 4),
    (b"\2", wire.CONTENT, 8),
    (b"\2", wire.DOUBLE_VAL, 8),
}


class _Layout(NamedTuple):
    """The positions of a scalar's fields within a record."""

    time: Field
    step: Field
    tag: Field
    value: Field


def decode(buffer: bytes, starts: Offsets, length: int) -> tuple[list[Decoded], Offsets]:
    """Decodes many scalar events of one length at once with NumPy, given where they start.

    Returns their points by tag, and the starts of the records that must be parsed one by one.
    """
    width = length + 4
    records = windows(buffer, f"V{width}")
    if length < _SHORTEST or not _all_intact(_matrix(records[starts])):
        return [], starts
    decoded: list[Decoded] = []
    left = []
    for _ in range(_MAX_LAYOUTS):
        if len(starts) < MIN_ROWS:
            break
        layout = _layout(buffer[starts[0] : starts[0] + length])
        if layout is None:
            left.append(starts[:1])
            starts = starts[1:]
            continue
        rows = _matrix(records[starts])
        fixed, of_tag = _masks(layout, width)
        alike = _alike(rows, fixed)
        here, starts = starts[alike], starts[~alike]
        rows = _matrix(records[here]) if len(starts) else rows
        points = _points(rows, layout)
        for which in _by_tag(rows, of_tag):
            first = here[which][0]
            try:
                tag = buffer[first + layout.tag.start : first + layout.tag.end].decode()
            except UnicodeDecodeError:
                left.append(here[which])
            else:
                decoded.append((tag, here[which], points[which]))
    return decoded, np.concatenate([*left, starts])


def _matrix(records: NDArray[np.void]) -> Rows:
    """Returns records of one length as a matrix of bytes, with a row for each record."""
    return records.view(np.uint8).reshape(len(records), -1)


def _column(rows: Rows, at: int, dtype: str) -> NDArray[Any]:
    """Returns a view of the value of this type that begins at byte `at` of each row."""
    return np.ndarray(len(rows), dtype, rows, at, (rows.shape[1],))


def _all_intact(rows: Rows) -> bool:
    """Returns whether every row's checksum is right, and overwrites parts of the rows.

    With its checksum unmasked, a sound row takes the CRC from its initial state to the residue.
    Folding the residue into the next row's first bytes makes that row start afresh.
    """
    footers = _column(rows, rows.shape[1] - 4, "<u4")
    footers[:] = unmasked(footers)
    _column(rows, 0, "<u4")[1:] ^= np.uint32(RESIDUE)
    return bool(google_crc32c.value(rows) == RESIDUE)


def _layout(data: bytes) -> _Layout | None:
    """Locates a serialized Event's time, step, tag and value; None unless it is one float."""

    def inside(field: Field, *allowed: int) -> dict[int, Field]:
        """Returns a message's fields by key.

        Raises ValueError if one is repeated or not allowed.
        """
        found = list(wire.fields(lambda at, n: data[at : at + n], field.start, field.end))
        by_key = {inner.key: inner for inner in found if inner.key in allowed}
        if len(by_key) != len(found):
            raise ValueError("irregular")
        return by_key

    try:
        (_,) = scalars.parse(data)
        event = inside(Field(0, 0, len(data)), wire.WALL_TIME, wire.STEP, wire.SUMMARY)
        entry = inside(event[wire.SUMMARY], wire.VALUE)[wire.VALUE]
        value = inside(entry, wire.TAG, wire.METADATA, wire.SIMPLE_VALUE, wire.TENSOR)
        (number,) = (value[key] for key in (wire.SIMPLE_VALUE, wire.TENSOR) if key in value)
        if number.key == wire.TENSOR:
            holders = (wire.CONTENT, wire.FLOAT_VAL, wire.DOUBLE_VAL)
            tensor = inside(number, wire.DTYPE, wire.SHAPE, *holders)
            (number,) = (tensor[key] for key in holders if key in tensor)
            dtype = data[tensor[wire.DTYPE].start : tensor[wire.DTYPE].end]
            if (dtype, number.key, number.size) not in _FLOAT_TENSORS:
                return None
        step = event.get(wire.STEP, Field(wire.STEP, 0, 0))
        layout = _Layout(event[wire.WALL_TIME], step, value[wire.TAG], number)
    except (ValueError, KeyError):
        return None
    return layout if step.size < 10 and layout.tag.size else None


@lru_cache(maxsize=1024)
def _masks(layout: _Layout, width: int) -> tuple[_Mask, _Mask]:
    """Returns two masks: the bits that all rows of this layout share, and the bits of the tag."""
    fixed, tag = np.full(width, 0xFF, np.uint8), np.zeros(width, np.uint8)
    fixed[-4:] = 0
    for field in layout:
        # The top bits of a varint say how long it is.
        fixed[field.start : field.end] = 0x80 if field is layout.step else 0
    tag[layout.tag.start : layout.tag.end] = 0xFF
    return list(_in_words(fixed)), list(_in_words(tag))


def _in_words(mask: Rows) -> Iterator[tuple[int, np.uint64]]:
    """Splits a mask of bytes into words of eight, and yields each one's position and bits."""
    at = 0
    while len(rest := np.flatnonzero(mask[at:])):
        at = min(at + int(rest[0]), len(mask) - 8)
        yield at, mask[at : at + 8].view("<u8")[0]
        at += 8


def _words(rows: Rows, mask: _Mask) -> Iterator[NDArray[np.uint64]]:
    """Returns the bits of each row that the mask selects, eight bytes at a time."""
    return (_column(rows, at, "<u8") & bits for at, bits in mask)


def _alike(rows: Rows, mask: _Mask) -> NDArray[np.bool_]:
    """Returns for each row whether its bits under the mask equal those of the first row."""
    alike = np.ones(len(rows), np.bool_)
    for word in _words(rows, mask):
        alike &= word == word[0]
    return alike


def _points(rows: Rows, layout: _Layout) -> Points:
    """Decodes the step, the value and the wall time of each row."""
    steps = np.zeros(len(rows), np.int64)
    for index in range(layout.step.size):
        steps |= (rows[:, layout.step.start + index] & 0x7F).astype(np.int64) << 7 * index
    with np.errstate(invalid="ignore"):  # A signalling NaN.
        values = _column(rows, layout.value.start, f"<f{layout.value.size}").astype(np.float64)
    return Points(steps, values, _column(rows, layout.time.start, "<f8").copy())


def _by_tag(rows: Rows, mask: _Mask) -> list[slice] | list[Offsets]:
    """Returns the indices of the rows of each tag. `mask` selects the tag's bytes.

    A tag whose hash collides merely comes in several groups.
    """
    words = [word for word in _words(rows, mask) if (word != word[0]).any()]
    if not words:
        return [slice(None)]
    hashes = np.zeros(len(rows), np.uint64)
    for word in words:
        hashes = (hashes + word) * np.uint64(0x9E3779B97F4A7C15)
    order = np.argsort((hashes >> np.uint64(48)).astype(np.uint16), kind="stable")
    changes = np.zeros(len(rows) - 1, np.bool_)
    for word in words:
        changes |= np.diff(word[order]) != 0
    return np.split(order, np.flatnonzero(changes) + 1)
