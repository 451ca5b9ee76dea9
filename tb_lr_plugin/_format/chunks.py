"""Rates and frequent metrics as chunks: a row for each step, and a column for each name.

The rows of chunks with the same columns can be joined as bytes and decoded at once. A trailer at a
fixed distance from the event's end lets a reader find them without parsing the event.
"""

import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from tb_lr_plugin._format import events
from tb_lr_plugin._format.fields import MAX_STEP
from tb_lr_plugin._format.records import Chunk, Storing

Kind = Literal["rates", "metrics", "plan"]
#: What a column holds, and its name.
Key = tuple[Kind, str]

KINDS: tuple[Kind, ...] = ("rates", "metrics", "plan")
MAX_ROWS = 16_384

# The first step, the distance between steps, the count of rows and their size in bytes.
_TRAILER = struct.Struct("<qIHI")
#: The same for NumPy, with the bytes that follow it.
TRAILER = np.dtype(
    [
        *[("first", "<i8"), ("stride", "<u4"), ("count", "<u2"), ("size", "<u4")],
        ("ending", f"S{len(events.ENDING)}"),
    ]
)
#: An event begins with its time, which takes this many bytes.
AFTER_TIME = 9
_TAG = f"{events.TAG_PREFIX}chunk".encode()
_AFTER_ROWS = _TRAILER.size + len(events.ENDING)
_MAX_LAYOUTS = 4096


@dataclass(frozen=True, eq=False)
class Layout:
    """The columns of a chunk, which is a binary table of rates or metrics with a row per step.

    Chunks with the same columns share one object.
    """

    header: Chunk
    #: How each is stored. A row's fields are "step" and the columns' positions.
    columns: dict[Key, Storing]
    row: np.dtype[np.void]

    def values(self, key: Key, rows: bytes, count: int) -> NDArray[np.float64]:
        """Returns one column of so many rows, as float64."""
        if not isinstance(stored := self.columns[key], str):
            return np.full(count, stored)
        column: NDArray[Any] = np.frombuffer(rows, self.row)[str(list(self.columns).index(key))]
        if stored == "f8":
            return column
        with np.errstate(invalid="ignore"):  # A signalling NaN.
            return column.astype(np.float64)


#: One chunk: its layout, its first and last step, the distance between steps (0 if uneven), the
#: count of its rows, and where those start and end in its event. A class would be slower.
Parsed = tuple[Layout, int, int, int, int, int, int]


def encode(
    steps: NDArray[np.int64], columns: Mapping[Key, NDArray[np.float64]], epoch: int | None
) -> Iterator[tuple[Chunk, bytes]]:
    """Packs series of rates or metrics into binary tables, and yields each one's header and bytes.

    No value loses a bit.
    """
    for start in range(0, len(steps), MAX_ROWS):
        part = slice(start, start + MAX_ROWS)
        at, stride = steps[part], _stride(steps[part])
        stored: dict[Kind, dict[str, Storing]] = {kind: {} for kind in KINDS}
        for (kind, name), values in columns.items():
            stored[kind][name] = _storing(values[part])
        header = Chunk(stored["rates"], stored["metrics"], stored["plan"], epoch, not stride)
        layout = _layout(header)
        rows = np.empty(len(at), layout.row)
        if not stride:
            rows["step"] = at
        for index, (key, how) in enumerate(layout.columns.items()):
            if isinstance(how, str):
                rows[str(index)] = columns[key][part]
        yield header, rows.tobytes() + _TRAILER.pack(at[0], stride, len(at), rows.nbytes)


class Parser:
    """A fast parser of the events that hold chunks: binary tables of rates or metrics.

    Only the first event with each set of columns is decoded with protobuf.
    """

    def __init__(self) -> None:
        #: By all that stands between an event's time and its rows: their layout and their size.
        self._known: dict[bytes, tuple[Layout, int]] = {}

    def parse(self, data: bytes) -> Parsed | None:
        """Finds the layout, the steps and the rows of a chunk in its serialized event.

        Returns None if the event is no chunk. Raises ValueError, with the cause, for a malformed
        one.
        """
        end = len(data) - _AFTER_ROWS
        if end < AFTER_TIME or not data.endswith(events.ENDING):
            return None
        first, stride, count, size = _TRAILER.unpack_from(data, end)
        start = end - size
        known = self._known.get(data[AFTER_TIME:start]) or self._learn(data, start, size)
        if known is None:
            return None
        layout, known_size = known
        if not 0 < count <= MAX_ROWS or not known_size == size == count * layout.row.itemsize:
            raise ValueError(f"a chunk of {count} rows has {size} bytes")
        last = first + stride * (count - 1)
        if not stride:
            first, last = _ends(layout, data[start:end])
        if first < 0 or last > MAX_STEP or (stride and layout.header.uneven):
            raise ValueError("a chunk's steps are out of range")
        return layout, first, last, stride, count, start, end

    def _learn(self, data: bytes, start: int, size: int) -> tuple[Layout, int] | None:
        """Decodes an event of a new layout, and remembers and returns the layout and `size`."""
        entry = events.decode(data) if _TAG in data[:64] else None
        if entry is None or not isinstance(entry.record, Chunk):
            return None
        if start < AFTER_TIME or entry.blobs != (data[start : -len(events.ENDING)],):
            raise ValueError("a chunk lacks its rows")
        if len(self._known) >= _MAX_LAYOUTS:
            self._known.clear()
        return self._known.setdefault(data[AFTER_TIME:start], (_layout(entry.record), size))


def _stride(steps: NDArray[np.int64]) -> int:
    """Returns the distance between evenly spaced steps, or 0 if they are uneven."""
    gaps = np.diff(steps)
    stride = int(gaps[0]) if len(gaps) else 1
    return stride if stride < 2**32 and (gaps == stride).all() else 0


def _storing(values: NDArray[np.float64]) -> Storing:
    """Returns the smallest exact way to store a column: its one value, float32 or float64."""
    bits = values.view(np.uint64)
    if len(values) > 2 and np.isfinite(values[0]) and (bits == bits[0]).all():
        return float(values[0])
    with np.errstate(over="ignore", invalid="ignore"):
        return "f4" if np.array_equal(values.astype(np.float32), values, equal_nan=True) else "f8"


def _ends(layout: Layout, rows: bytes) -> tuple[int, int]:
    """Returns the first and last step of unevenly spaced rows. Raises unless the steps rise."""
    steps = np.frombuffer(rows, layout.row)["step"] if layout.header.uneven else np.array([-1])
    # A metric may be logged several times at one step, and a rate only once.
    least = 1 if layout.header.rates or layout.header.plan else 0
    if steps.min() < 0 or np.diff(steps).min(initial=1) < least:
        raise ValueError("a chunk's steps do not rise")
    return int(steps[0]), int(steps[-1])


def _layout(header: Chunk) -> Layout:
    """Returns the shared `Layout` for a chunk's header."""
    columns = tuple((k, name, repr(how)) for k in KINDS for name, how in getattr(header, k).items())
    return _interned(_Unique(header, (columns, header.epoch, header.uneven)))


@dataclass(frozen=True)
class _Unique:
    """A chunk's header as a key for the cache of layouts. It tells 0.0 from -0.0."""

    header: Chunk = field(compare=False)
    key: tuple[object, ...]


@lru_cache(maxsize=_MAX_LAYOUTS)
def _interned(unique: _Unique) -> Layout:
    """Builds a header's `Layout`, once for all equal headers."""
    header = unique.header
    columns = {(kind, name): how for kind in KINDS for name, how in getattr(header, kind).items()}
    fields: list[Any] = [("step", "<i8")] if header.uneven else []
    fields += [
        (str(i), f"<{how}") for i, how in enumerate(columns.values()) if isinstance(how, str)
    ]
    return Layout(header, columns, np.dtype(fields))
