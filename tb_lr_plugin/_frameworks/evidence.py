"""Writes the evidence that a framework's adapter gathers, and warns of what it makes certain."""

from collections.abc import Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from tb_lr_plugin._analysis.findings import certain
from tb_lr_plugin._analysis.model import Segment
from tb_lr_plugin._analysis.series import Curve, Series
from tb_lr_plugin._format.evidence import Evidence, GroupState
from tb_lr_plugin._format.records import Group
from tb_lr_plugin._record.session import Session

HALF_PRECISION = ("bfloat16", "float16")
#: How many of a tensor's weights are followed.
SAMPLED = 256

#: A look is due when the attempt has grown by this share, so a million steps take about 200.
_GROWTH = 0.05
#: Only the first looks are checked for a warning.
_EARLY_LOOKS = 24
_MIN_STEPS = 8


class EvidenceLog:
    """The evidence of one attempt."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self._start = self._last = session.step
        self._groups: dict[str, dict[str, GroupState]] = {}
        self._looks = 0
        self._early: list[tuple[int, Evidence]] = []
        self._rates: dict[str, dict[int, float]] = {}
        self._described: dict[str, Group] = {}

    def is_due(self) -> bool:
        """A second look at one step is due too, since a scheduler may have moved in between."""
        grown = self.session.step - self._last
        return not grown or grown >= _GROWTH * (self._last - self._start)

    def add(self, records: Sequence[Evidence], coming: Sequence[tuple[Group, float]] = ()) -> None:
        """`coming` has the groups of the update that is about to be made, with their rates."""
        self._last = step = self.session.step
        for record in records:
            same = self._groups.get(record.optimizer) == record.groups
            self._groups[record.optimizer] = record.groups
            self.session.add(replace(record, groups={}) if same else record)
        self._looks += 1
        if self._looks <= _EARLY_LOOKS:
            self._early += [(step, record) for record in records]
            for group, rate in coming:
                self._rates.setdefault(group.name, {})[step + 1] = rate
                self._described[group.name] = group
            if step - self._start >= _MIN_STEPS:
                self._warn()

    def _warn(self) -> None:
        attempt = Segment(
            0,
            self._start,
            self.session.step,
            rates={name: _curve(points) for name, points in self._rates.items()},
            groups=self._described,
            setup=self.session.setup,
            evidence=tuple(self._early),
        )
        if finding := certain(attempt):
            self.session.faults.warn(str(finding), key="plan")


def _curve(points: Mapping[int, float]) -> Curve:
    return Curve.of(Series(np.array(list(points), np.int64), np.array(list(points.values()))))
