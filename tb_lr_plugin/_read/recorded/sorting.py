"""Sorts a block of our records into batches of chunks and other entries, with NumPy.

A long run has tens of thousands of chunks, too many to parse one by one. Only the first of each
kind is parsed, and the others are known by having the same bytes before their rows.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tb_lr_plugin._format import chunks, events, records
from tb_lr_plugin._format.chunks import Key, Layout
from tb_lr_plugin._format.events import Entry
from tb_lr_plugin._format.fields import MAX_STEP
from tb_lr_plugin._read.events.scanner import Offsets, windows

#: A table with a column for each chunk, and with these rows: where its event starts in the block,
#: its layout's place in a list, its first and last step, the distance between its steps (0 if
#: uneven), the number of its rows, and where those start and end in the block.
ChunkTable = NDArray[np.int64]
START, LAYOUT, FIRST, LAST, STRIDE, COUNT, ROWS_START, ROWS_END = range(8)

#: No record of ours is shorter, and most of the plain scalars between them are.
_SHORTEST = 48
#: With fewer chunks than this to compare or to copy, Python's loop is as quick as NumPy.
_MANY = 24


class PlacedEntry(NamedTuple):
    """A decoded record, other than a chunk of per-step values, with its place in the block."""

    start: int
    length: int
    entry: Entry


class Batch(NamedTuple):
    """Records of per-step values with the same columns and rising steps, to be decoded at once."""

    start: int
    layout: Layout
    chunks: ChunkTable


class SortedBlock:
    """Our records in one block of an event file, sorted into chunks, other entries and faults.

    A chunk is a record that packs the rates or metrics of many steps.
    """

    def __init__(self, buffer: bytes, starts: Offsets, lengths: Offsets) -> None:
        self._buffer = buffer
        self._places: dict[Layout, int] = {}
        self.entries: list[PlacedEntry] = []
        #: Where a record starts, and why it cannot be used.
        self.faults: list[tuple[int, ValueError]] = []
        long_enough = lengths >= _SHORTEST
        self.chunks = self._sort(starts[long_enough], lengths[long_enough])
        self.layouts = list(self._places)

    def batches(self) -> Iterator[Batch]:
        """Yields the chunks in as few batches as keep each column's values in the file's order."""
        if not self.layouts:
            return
        order = np.argsort(self.chunks[LAYOUT], kind="stable")
        table = self.chunks.take(order, axis=1) if len(self.layouts) > 1 else self.chunks
        # A curve's pieces are made of whole batches, so none is much longer than a chunk may be.
        rows = table[COUNT].cumsum() // chunks.MAX_ROWS
        new = (table[LAYOUT, 1:] != table[LAYOUT, :-1]) | (rows[1:] != rows[:-1])
        new |= table[FIRST, 1:] <= table[LAST, :-1]
        if interrupted := self._interrupted(table):
            new |= np.isin(table[START, 1:], interrupted)
        for low, high in pairwise([0, *(np.flatnonzero(new) + 1).tolist(), len(order)]):
            layout = self.layouts[table[LAYOUT, low]]
            yield Batch(int(table[START, low]), layout, table[:, low:high])

    def _interrupted(self, table: ChunkTable) -> list[int]:
        """Returns the starts of the records at which a batch has to end, to keep values in order.

        Before each of them, a record of another kind wrote to one of its columns. `table` has the
        chunks in the order of their layouts.
        """
        layouts: dict[Key, list[int]] = defaultdict(list)
        for place, layout in enumerate(self.layouts):
            for key in layout.columns:
                layouts[key].append(place)
        entries: dict[Key, list[int]] = defaultdict(list)
        for start, _, entry in self.entries:
            for name in entry.record.values if isinstance(entry.record, records.Metrics) else ():
                if ("metrics", name) in layouts:
                    entries["metrics", name].append(start)
        shared = {
            (tuple(places), tuple(entries[key]))
            for key, places in layouts.items()
            if len(places) > 1 or key in entries
        }
        found: list[int] = []
        for places, others in shared:
            spans = zip(*table[LAYOUT].searchsorted([places, np.add(places, 1)]), strict=True)
            own = [table[: LAYOUT + 1, low:high] for low, high in spans]
            writers = np.hstack([*own, np.array([others, [-1] * len(others)], np.int64)])
            starts, kinds = writers[:, np.argsort(writers[START])]
            found += starts[1:][kinds[1:] != kinds[:-1]].tolist()
        return found

    def _sort(self, starts: Offsets, lengths: Offsets) -> ChunkTable:
        """Returns a table of the positions and steps of the records that pack per-step values.

        Our other records are decoded into `entries`, and malformed ones are added to `faults`.
        """
        buffer, parser = self._buffer, chunks.Parser()
        table = np.empty((8, len(starts)), np.int64)
        row_ends = starts + lengths - chunks.TRAILER.itemsize
        trailers = windows(buffer, f"V{chunks.TRAILER.itemsize}")[row_ends].view(chunks.TRAILER)
        table[START], table[LAYOUT], table[ROWS_END] = starts, -1, row_ends
        table[FIRST], table[STRIDE] = trailers["first"], trailers["stride"]
        table[COUNT], table[ROWS_START] = trailers["count"], row_ends - trailers["size"]
        table[LAST] = table[FIRST] + table[STRIDE] * (table[COUNT] - 1)
        fits = table[ROWS_START] > starts + chunks.AFTER_TIME
        plain = fits & (trailers["ending"] == events.ENDING) & (table[STRIDE] > 0)
        plain &= (table[FIRST] >= 0) & (table[FIRST] <= table[LAST]) & (table[LAST] <= MAX_STEP)

        # A plain chunk's model is an earlier one that has the same bytes before as many rows.
        models, which = np.arange(len(starts)), np.flatnonzero(plain)
        if len(which) >= _MANY:
            heads = starts[which] + chunks.AFTER_TIME
            sizes = table[ROWS_START, which] - heads
            models[which] = which[_first_alike(buffer, heads, sizes, lengths[which])]
        copied = table[COUNT] == table[COUNT, models]
        copied &= models != np.arange(len(starts))

        def parse(indices: Offsets) -> None:
            """Parses these records one by one, into the table, the entries or the faults."""
            columns = (indices, starts[indices], lengths[indices], fits[indices])
            for index, start, length, may_be_chunk in zip(
                *(c.tolist() for c in columns), strict=True
            ):
                data = buffer[start : start + length]
                try:
                    if may_be_chunk and (chunk := parser.parse(data)):
                        place = self._places.setdefault(chunk[0], len(self._places))
                        table[LAYOUT:ROWS_START, index] = (place, *chunk[1:5])
                    elif events.may_be_ours(data) and (entry := events.decode(data)):
                        self.entries.append(PlacedEntry(start, length, entry))
                except ValueError as error:
                    self.faults.append((start, error))

        parse(np.flatnonzero(~copied))
        table[LAYOUT, copied] = table[LAYOUT, models[copied]]
        if len(unknown := np.flatnonzero(copied & (table[LAYOUT] < 0))):
            parse(unknown)
            self.entries.sort(key=lambda placed: placed.start)
        return table.compress(table[LAYOUT] >= 0, axis=1)


def _first_alike(buffer: bytes, starts: Offsets, sizes: Offsets, kinds: Offsets) -> Offsets:
    """Returns for each slice of the buffer the index of the first in its run of equal slices.

    Only slices of one kind and size are compared, so those of other kinds do not break a run.
    """
    order = np.lexsort((sizes, kinds))
    starts, sizes, kinds = starts[order], sizes[order], kinds[order]
    new = np.ones(len(order), np.bool_)
    edges = np.flatnonzero((sizes[1:] != sizes[:-1]) | (kinds[1:] != kinds[:-1])) + 1
    for low, high in pairwise([0, *edges.tolist(), len(order)]):
        if high - low > 1:
            parts = windows(buffer, f"V{sizes[low]}")[starts[low:high]].view(f"S{sizes[low]}")
            new[low + 1 : high] = parts[1:] != parts[:-1]
    firsts = np.empty_like(order)
    firsts[order] = order[new][new.cumsum() - 1]
    return firsts


def joined(buffer: bytes, starts: Offsets, ends: Offsets) -> bytes:
    """Returns the parts of the buffer from each start to its end, one after another."""
    sizes = ends - starts
    edges = np.flatnonzero(sizes[1:] != sizes[:-1]) + 1
    if (len(edges) + 1) * _MANY > len(sizes) or not sizes.all():
        return b"".join([buffer[a:b] for a, b in zip(starts.tolist(), ends.tolist(), strict=True)])
    rows = pairwise([0, *edges.tolist(), len(sizes)])
    return b"".join(
        [windows(buffer, f"V{sizes[low]}")[starts[low:high]].data for low, high in rows]
    )
