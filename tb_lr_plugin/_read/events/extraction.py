"""Takes the scalars out of a block of third-party records, by the fast path where it can."""

from collections import defaultdict
from collections.abc import Callable

import numpy as np

from tb_lr_plugin._read.events import bulk, scalars
from tb_lr_plugin._read.events.scalars import Scalar
from tb_lr_plugin._read.events.scanner import BAD_CHECKSUM, Block, Offsets, is_intact
from tb_lr_plugin._read.points import Points

#: A record of this many bytes or more is seldom one scalar, so it goes to the plain path.
_TOO_LONG = 256


def extract(block: Block, report: Callable[[int, str], None]) -> dict[str, Points]:
    """Returns a block's scalars by tag, in the order in which the tags first appear.

    `report` is given the position in the file of each damaged record, and the cause.
    """
    decoded, left = _in_bulk(block)
    plain: dict[str, list[tuple[int, Scalar]]] = defaultdict(list)
    for start, length in zip(
        block.starts[left].tolist(), block.lengths[left].tolist(), strict=True
    ):
        try:
            for scalar in _one(block, start, length):
                plain[scalar.tag].append((start, scalar))
        except ValueError as error:
            report(block.position(start), str(error))
    for tag, listed in plain.items():
        _, steps, values, times = zip(*(scalar for _, scalar in listed), strict=True)
        points = Points(np.array(steps, np.int64), np.array(values), np.array(times))
        decoded.append((tag, np.array([start for start, _ in listed]), points))

    parts: dict[str, list[tuple[Offsets, Points]]] = defaultdict(list)
    for tag, starts, points in sorted(decoded, key=lambda part: part[1][0]):
        parts[tag].append((starts, points))
    return {tag: _in_order(pieces) for tag, pieces in parts.items()}


def _in_bulk(block: Block) -> tuple[list[bulk.Decoded], Offsets]:
    """Decodes with NumPy the block's short scalar records whose length is common in it.

    Returns their points by tag, and the indices of the records left to be parsed one by one.
    """
    decoded: list[bulk.Decoded] = []
    if len(block.starts) < bulk.MIN_ROWS:
        return decoded, np.arange(len(block.starts))
    lengths = np.minimum(block.lengths, _TOO_LONG)
    common = np.bincount(lengths, minlength=_TOO_LONG + 1) >= bulk.MIN_ROWS
    common[_TOO_LONG] = False
    left = [np.flatnonzero(~common[lengths])]
    for length in np.flatnonzero(common).tolist():
        found, rest = bulk.decode(block.buffer, block.starts[lengths == length], length)
        decoded += found
        left.append(block.starts.searchsorted(rest))
    return decoded, np.sort(np.concatenate(left))


def _one(block: Block, start: int, length: int) -> list[Scalar]:
    """Returns the scalars of one record. Raises ValueError if it is damaged."""
    if length <= scalars.MAX_VALUE:
        if (data := block.data(start, length)) is None:
            raise ValueError(BAD_CHECKSUM)
        return scalars.parse(data)
    found = scalars.parse_large(block.read, start, length)
    if found and not is_intact(block.read, start, length):
        raise ValueError(BAD_CHECKSUM)
    return found


def _in_order(pieces: list[tuple[Offsets, Points]]) -> Points:
    """Joins the pieces of one tag's points, in the order of their records in the file."""
    points = Points.join([points for _, points in pieces])
    if len(pieces) == 1:
        return points
    return points[np.argsort(np.concatenate([starts for starts, _ in pieces]), kind="stable")]
