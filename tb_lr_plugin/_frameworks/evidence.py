"""Writes the evidence that a framework's adapter gathers, and warns of what it makes certain."""

import math
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from tb_lr_plugin._analysis.findings import certain
from tb_lr_plugin._analysis.model import Segment
from tb_lr_plugin._analysis.series import Curve, Series
from tb_lr_plugin._format.evidence import Evidence, Request
from tb_lr_plugin._format.records import Group
from tb_lr_plugin._frameworks import ranks
from tb_lr_plugin._record.faults import raise_if_from_handler
from tb_lr_plugin._record.session import Session

HALF_PRECISION = ("bfloat16", "float16")
#: So many of a half-precision tensor's weights are followed, to see if they move. Chosen by eye.
SAMPLED = 256

#: Evidence is due when the attempt has grown by this share, so a million steps log about 200.
_GROWTH = 0.05
#: Only so many first looks are checked for a warning, and none before `_MIN_STEPS` steps. Both
#: were chosen by eye.
_EARLY_LOOKS = 64
_MIN_STEPS = 8
#: The positions at which a pure schedule is asked whether it falls: each 5% after the last.
_PROBED = sorted({round(1.05**power) for power in range(330)})
#: A decay has fallen to at most the first of these shares of its peak when it ends. Under the
#: second well before that, it is an endless one that ran out of digits. Chosen by eye.
_DECAYED, _VANISHED = 0.5, 1e-6


class EvidenceLog:
    """Logs snapshots of optimizer and scheduler state, from which training mistakes are found.

    It serves one attempt (a start or a resume), and warns at once of a mistake that the first
    updates prove. Each snapshot is called a "look", and looks come ever more seldom.
    """

    def __init__(self, session: Session) -> None:
        self.session = session
        self._start = self._last = session.step
        self._latest: dict[str, Evidence] = {}
        self._looks, self._next_check = 0, _MIN_STEPS
        self._early: list[tuple[int, Evidence]] = []
        self._rates: dict[str, dict[int, float]] = {}
        self._described: dict[str, Group] = {}

    def is_due(self) -> bool:
        """Whether enough steps have passed to log the optimizer's and scheduler's state again.

        A second time at one step is always due, since a scheduler may have moved.
        """
        grown = self.session.step - self._last
        return not grown or grown >= _GROWTH * (self._last - self._start)

    def add(self, records: Sequence[Evidence], rates: Sequence[tuple[Group, float]] = ()) -> None:
        """Logs the optimizer snapshots that have changed, and checks the early ones for mistakes.

        `rates` has the last update's parameter groups, with their learning rates.
        """
        step = self.session.step
        records = [new for new in records if self._latest.get(new.optimizer) != new]
        if not records:
            return
        self._last = step
        for record in records:
            same = self._latest.get(record.optimizer, Evidence()).groups == record.groups
            self._latest[record.optimizer] = record
            self.session.add(replace(record, groups={}) if same else record)
        self._looks += 1
        if self._looks <= _EARLY_LOOKS:
            self._early += [(step, record) for record in records]
            for group, rate in rates:
                self._rates.setdefault(group.name, {})[step] = rate
                self._described[group.name] = group
            if step - self._start >= self._next_check:
                self._next_check = 2 * (step - self._start)
                self._warn()

    def _warn(self) -> None:
        """Checks the first updates for training mistakes, and warns of one that is certain."""
        attempt = Segment(
            0,
            self._start,
            self.session.step,
            rates={name: _curve(points) for name, points in self._rates.items()},
            groups=self._described,
            setup=self.session.setup,
            evidence=tuple(self._early),
        )
        _warn_of(self.session, attempt, key="plan")


def record_request(session: Session, request: Request) -> None:
    """Logs the settings that a trainer was given, and warns of one that it has ignored."""
    record, step = Evidence(request=request), session.step
    session.add(record)
    _warn_of(session, Segment(0, step, step, evidence=((step, record),)), key="request")


def decay_end(factor: Callable[[int], object]) -> int | None:
    """Returns the position where a pure schedule's smooth decay reaches 0, a floor or a trough.

    `factor` gives the schedule's value at a position. The result is None if there is no such decay,
    as with stairs, an exponential or restarts.
    """

    def value(position: int) -> float:
        try:
            with np.errstate(all="ignore"):
                found = float(factor(position))  # type: ignore[arg-type]
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:
            raise_if_from_handler(error)
            return 0.0  # Past its end, a power may be complex, and a table has no entry.
        return max(found, 0.0) if math.isfinite(found) else 0.0

    def falls(position: int) -> bool:
        return value(position + 1) < value(position)

    peak, falling = 0.0, list[int]()
    for position in _PROBED:
        peak = max(peak, here := value(position))
        if falls(position):
            falling.append(position)
        elif len(falling) > 1:
            later = range(falling[-1], position)
            end = falling[-1] + bisect_left(later, True, key=lambda at: not falls(at))
            is_finite = value(end) <= _DECAYED * peak and value(end // 2) > _VANISHED * peak
            restarts = value(end + 1) - value(end) > (peak - value(end)) / 2
            return end if is_finite and not restarts else None
        elif peak and not here:
            return None
        else:
            falling.clear()
    return None


def _warn_of(session: Session, attempt: Segment, key: str) -> None:
    """Warns, once for each `key`, of the first problem that is certain in the attempt so far."""
    if ranks.is_writer() and (finding := certain(attempt)):
        session.faults.warn(str(finding), key=key)


def _curve(points: Mapping[int, float]) -> Curve:
    """Builds a curve from rates by step."""
    return Curve.of(Series(np.array(list(points), np.int64), np.array(list(points.values()))))
