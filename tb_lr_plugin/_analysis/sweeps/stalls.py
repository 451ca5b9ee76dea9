"""Where a run's monitored metric failed to improve, which explains plateau cuts and early stops."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from tb_lr_plugin._analysis.directions import as_cost
from tb_lr_plugin._analysis.model import Readings
from tb_lr_plugin._analysis.series import Steps, join
from tb_lr_plugin._format.records import Mode

#: The plateau schedules of Keras and PyTorch take a smaller gain for none.
MIN_GAIN = 1e-4


@dataclass(frozen=True, eq=False)
class Stalls:
    """The record of one run's stalls, which are the validations that brought no gain."""

    parts: tuple[Readings, ...]
    mode: Mode

    @cached_property
    def _validations(self) -> tuple[Steps, NDArray[np.intp]]:
        """The step of each validation, and how many in a row up to it brought no gain."""
        points = join(self.parts)
        losses = as_cost(points.values, self.mode)
        before = np.fmin.accumulate(np.append(np.inf, losses))[:-1]
        with np.errstate(invalid="ignore"):
            gained = before - losses > MIN_GAIN * np.maximum(np.abs(losses), 1)
        places = np.arange(len(losses))
        return points.steps, places - np.maximum.accumulate(np.where(gained, places, -1))

    @cached_property
    def final(self) -> int:
        """How many validations the run had gone without a gain when it ended."""
        return int(self._validations[1][-1:].sum())

    @cached_property
    def outlasted(self) -> int:
        """The most validations without a gain after which the run went on."""
        return int(self._validations[1][:-1].max(initial=0))

    def precede(self, cuts: Steps) -> bool:
        """Whether each cut of the rate comes at or right after a validation with no gain."""
        steps, stalled = self._validations
        stalled = np.append(0, stalled)
        before, at = (stalled[steps.searchsorted(cuts, side)] for side in ("left", "right"))
        return bool((before | at).all())
