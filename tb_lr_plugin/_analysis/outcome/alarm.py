"""The warning during training that the loss has clearly blown up."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tb_lr_plugin._analysis import names
from tb_lr_plugin._analysis.series import Floats, Steps

#: A loss is out of bounds at this many times its first value, or times 1 if that is more. A lucky
#: first batch and a validation loss that overfits both stay far under that.
FACTOR = 100
#: It must be out for this many values in a row, and this many steps. Runs survive shorter spikes.
MIN_VALUES, MIN_STEPS = 2, 20


@dataclass
class _Streak:
    """A loss's first value, and the start and length of its streak of huge or NaN values."""

    first: float
    length: int = 0
    step: int = 0


class BlowUpAlarm:
    """Follows an attempt's losses as they are logged, and words one warning if they blow up."""

    def __init__(self) -> None:
        self._streaks: dict[str, _Streak] = {}
        self._warned = self._has_rewards = False

    def see(
        self, name: str, steps: Sequence[int] | Steps, values: Sequence[float] | Floats
    ) -> str | None:
        """Takes a metric's new values, and returns a warning, only once, if a loss has blown up."""
        self._has_rewards |= names.is_reward(name)
        if self._warned or not len(values) or not names.is_overall_loss(name):
            return None
        streak = self._streaks.setdefault(name, _Streak(float(values[0])))
        # An agent's loss may grow with its rewards, so there only a NaN counts.
        has_a_scale = math.isfinite(streak.first) and not self._has_rewards
        bound = FACTOR * max(abs(streak.first), 1) if has_a_scale else math.inf
        last = float(values[-1])
        if last < bound:
            streak.length = 0
            return None
        within = np.flatnonzero(np.asarray(values) < bound)
        began = int(within[-1]) + 1 if len(within) else 0
        if began or not streak.length:
            streak.step, streak.length = int(steps[began]), 0
        streak.length += len(values) - began
        if streak.length < MIN_VALUES or steps[-1] - streak.step < MIN_STEPS:
            return None
        self._warned = True
        now = "NaN" if math.isnan(last) else f"{last:.3g}"
        origin = f" began at {streak.first:.3g}," if math.isfinite(streak.first) else ""
        return (
            f"{name}{origin} blew up at step {streak.step:,} and is {now} at step {steps[-1]:,}. "
            "Training goes on, but you may want to stop it and try a lower rate."
        )
