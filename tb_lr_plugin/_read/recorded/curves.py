"""Gathers a group's rates into the pieces of a curve, whose raw points stay on disk."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from tb_lr_plugin._analysis.series import Curve, Piece, PointLoader, Series, covering, join

#: A piece is sealed once it has this many points.
_PIECE_POINTS = 32_768
#: A piece in more parts than this stays in memory: so many tiny reads would slow a zoom.
_MAX_REREADS = 256


@dataclass
class CurveBuilder:
    """A builder of one parameter group's learning-rate curve from points that come in batches.

    It packs them into large pieces, whose raw points can be dropped and read from disk again.
    """

    sealed: list[Piece] = field(default_factory=list)
    pending: list[tuple[Series, PointLoader | None]] = field(default_factory=list)
    count: int = 0

    def add(self, points: Series, reread: PointLoader | None) -> None:
        """Appends points. `reread` loads them from disk again, so that they need not be kept."""
        self.pending.append((points, reread))
        self.count += len(points)
        if self.count >= _PIECE_POINTS:
            rereads = [reread for _, reread in self.pending if reread]
            on_disk = len(rereads) == len(self.pending) <= _MAX_REREADS
            parts = [points for points, _ in self.pending]
            firsts, lasts = ([int(part.steps[end]) for part in parts] for end in (0, -1))
            reload = partial(_reload, rereads, firsts, lasts)
            self.sealed.append(Piece.of(join(parts), reload if on_disk else None))
            self.pending, self.count = [], 0

    def curve(self) -> Curve:
        """Returns the curve of all points so far."""
        tail = Curve.of(join(points for points, _ in self.pending))
        return Curve((*self.sealed, *tail.pieces))


def _reload(
    rereads: Sequence[PointLoader],
    firsts: Sequence[int],
    lasts: Sequence[int],
    low: float,
    high: float,
) -> Series:
    """Reads the points between two steps again, from those parts of a piece that cover them."""
    return join(reread(low, high) for reread in rereads[covering(firsts, lasts, low, high)])
