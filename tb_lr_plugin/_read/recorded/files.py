"""Collects the records of one of our own event files. Long curves stay on disk."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from tb_lr_plugin._analysis.series import Curve, Piece, Series, covering, join
from tb_lr_plugin._format import chunks, events, records
from tb_lr_plugin._format.events import Entry

Reread = Callable[[], bytes]

_PIECE_POINTS = 32_768
_MAX_REREADS = 256


@dataclass
class CurveBuilder:
    """One group's chunks, gathered into the pieces of a curve as they are read."""

    sealed: list[Piece] = field(default_factory=list)
    pending: list[tuple[Series, Reread | None]] = field(default_factory=list)
    count: int = 0
    last: int = -1

    def add(self, points: Series, reread: Reread | None) -> None:
        if points.steps[0] <= self.last:
            raise ValueError(f"its rates go back from step {self.last} to {points.steps[0]}")
        self.last = int(points.steps[-1])
        self.pending.append((points, reread))
        self.count += len(points)
        if self.count >= _PIECE_POINTS:
            rereads = [reread for _, reread in self.pending if reread]
            # Reading thousands of tiny chunks again would take longer than a zoom may.
            on_disk = len(rereads) == len(self.pending) <= _MAX_REREADS
            parts = [points for points, _ in self.pending]
            firsts, lasts = ([int(part.steps[end]) for part in parts] for end in (0, -1))
            reload = partial(_reload, rereads, firsts, lasts)
            self.sealed.append(Piece.of(join(parts), reload if on_disk else None))
            self.pending, self.count = [], 0

    def curve(self) -> Curve:
        tail = Curve.of(join(points for points, _ in self.pending))
        return Curve((*self.sealed, *tail.pieces))


class RecordedFile:
    """The records of one event file. It is false until it has taken in a record of ours."""

    def __init__(self, path: str) -> None:
        self.path = path
        #: All but the chunks.
        self.entries: list[Entry] = []
        self.rates: dict[str, CurveBuilder] = defaultdict(CurveBuilder)
        self.plan: dict[str, CurveBuilder] = defaultdict(CurveBuilder)
        #: The step and the wall time of each record.
        self.times: list[tuple[int, float]] = []

    def __bool__(self) -> bool:
        return bool(self.times)

    def add(self, data: bytes, reread: Reread | None) -> None:
        """`data` is a serialized Event, and `reread`, if given, fetches it again later.

        Raises ValueError, with the cause, for a record that cannot be used.
        """
        entry = events.decode(data)
        if entry is None:
            return
        if isinstance(entry.record, records.Rates):
            points = _points(entry)
            curves = self.plan if isinstance(entry.record, records.Plan) else self.rates
            curves[entry.record.group].add(points, reread)
        else:
            self.entries.append(entry)
        self.times.append((entry.step, entry.wall_time))


def _points(entry: Entry | None) -> Series:
    if entry is None or not isinstance(entry.record, records.Rates) or len(entry.blobs) < 2:
        raise ValueError("a chunk of rates lacks its steps or its values")
    return Series(*chunks.decode(entry.blobs[0], entry.blobs[1], entry.record.runs))


def _reload(
    rereads: Sequence[Reread], firsts: Sequence[int], lasts: Sequence[int], low: float, high: float
) -> Series:
    needed = rereads[covering(firsts, lasts, low, high)]
    return join(_points(events.decode(reread())) for reread in needed)
