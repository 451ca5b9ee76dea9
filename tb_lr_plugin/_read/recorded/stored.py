"""Reads a part of a long curve from its file again, so that its raw points need not be kept."""

from collections.abc import Callable
from itertools import pairwise

import google_crc32c
import numpy as np

from tb_lr_plugin._analysis.series import Series, Steps, covering
from tb_lr_plugin._format.chunks import Key, Layout
from tb_lr_plugin._read.recorded.sorting import (
    COUNT,
    FIRST,
    LAST,
    ROWS_END,
    ROWS_START,
    ChunkTable,
    joined,
)

#: Takes an offset and a count, and reads the file again.
ReadAgain = Callable[[int, int], bytes]

#: A zoom reads whole sections, each of about this many rows.
_SECTION_ROWS = 1000


class StoredRows:
    """The place on disk of some per-step values, from which they can be read again and checked."""

    def __init__(
        self,
        path: str,
        read_again: ReadAgain,
        layout: Layout,
        table: ChunkTable,
        offset: int,
        rows: bytes,
        steps: Steps | None,
    ) -> None:
        """Notes where the chunks of `table` lie, whose positions count from `offset` in the file.

        `rows` are their joined bytes. `steps` is None if every step has a row.
        """
        self._path, self._read_again, self._layout, self._steps = path, read_again, layout, steps
        self._spans = table[[ROWS_START, ROWS_END]] + offset
        before = table[COUNT].cumsum() - table[COUNT]
        sections = before // _SECTION_ROWS
        begins = np.flatnonzero(np.concatenate(([True], sections[1:] != sections[:-1])))
        #: For each section and for the end: its first chunk, its first row, and the checksum of
        #: all rows before it.
        self._chunks = np.concatenate((begins, [len(before)]))
        self._rows = np.concatenate((before[begins], before[-1:] + table[COUNT, -1:]))
        checksums = [0]
        for start, end in pairwise((self._rows * layout.row.itemsize).tolist()):
            checksums.append(google_crc32c.extend(checksums[-1], rows[start:end]))
        self._checksums = np.array(checksums)
        self._firsts, self._lasts = table[FIRST, begins], table[LAST, self._chunks[1:] - 1]

    def read(self, key: Key, low: float, high: float) -> Series:
        """Reads a column's points from step `low` to `high`, and a few more. Raises OSError."""
        which = covering(self._firsts.tolist(), self._lasts.tolist(), low, high)
        first, end = which.start, min(which.stop, len(self._firsts))
        rows = b""
        if self._layout.row.itemsize:
            starts, ends = self._spans[:, self._chunks[first] : self._chunks[end]]
            data = self._read_again(int(starts[0]), length := int(ends[-1] - starts[0]))
            rows = (
                joined(data, starts - starts[0], ends - starts[0]) if len(data) == length else b""
            )
            if google_crc32c.extend(int(self._checksums[first]), rows) != self._checksums[end]:
                raise changed(self._path)
        if self._steps is None:
            steps = np.arange(self._firsts[first], self._lasts[end - 1] + 1)
        else:
            steps = self._steps[self._rows[first] : self._rows[end]]
        return Series(steps, self._layout.values(key, rows, len(steps)))


def changed(path: str) -> OSError:
    """Returns the error for a file that no longer holds what was read from it."""
    return OSError(f"{path} has changed since it was read. Reload.")
