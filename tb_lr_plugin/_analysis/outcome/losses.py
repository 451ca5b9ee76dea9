"""A run's overall losses, each reduced to few enough points that one batch's noise is gone."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tb_lr_plugin._analysis import names
from tb_lr_plugin._analysis.model import RunData
from tb_lr_plugin._analysis.per_run import per_run
from tb_lr_plugin._analysis.series import Floats, Series, Steps, take

#: A longer series is cut into about this many blocks.
MAX_POINTS = 256
#: A training loss of over `MAX_BY_EPOCH` points may be that of single batches, so a block of it
#: has at least `MIN_BLOCK` of them.
MAX_BY_EPOCH, MIN_BLOCK = 40, 5
#: A block's median is taken from at most about this many of its points.
MAX_SAMPLED = 64
#: No real loss comes near this bound, and below it no sum or product of ours overflows.
HUGE = 1e300


@dataclass(frozen=True)
class Loss:
    """A run's total loss curve, both as logged and as the medians of blocks of points.

    It has at least one finite point.
    """

    name: str
    #: The finite points, as they were logged.
    raw: Series
    #: The median of each block of those points, and the block's first and last step.
    values: Floats
    firsts: Steps
    lasts: Steps

    @property
    def held_out(self) -> bool:
        """Whether the loss was measured on validation or test data."""
        return names.is_held_out(self.name)

    @property
    def in_blocks(self) -> bool:
        """Whether the loss is logged so often that it was averaged. It may be of single batches."""
        return len(self.raw) > len(self.values)

    @property
    def start(self) -> float:
        """The first value. The earlier it was logged, the nearer it is to the untrained loss."""
        return float(self.raw.values[0])

    @cached_property
    def end(self) -> float:
        """The level at which the loss ends: the median of the last eighth of its blocks."""
        return float(np.median(last_eighth(self.values)))

    @property
    def spread(self) -> float:
        """The loss's range as a share of its size; infinite for 0, which has no more to learn."""
        low, high = min(self.values.min(), self.start), max(self.values.max(), self.start)
        size = max(abs(low), abs(high))
        return float((high - low) / size) if size else np.inf


def loss_names(run: RunData) -> list[str]:
    """Returns the names of the run's overall losses, and of a validation error that it monitors.

    A part of a loss, or one of a GAN's two, may well rise, so those are left out.
    """

    def counts(name: str) -> bool:
        if name == run.monitor and (run.mode == "max" or names.is_held_out(name)):
            # "losses/test_1" has been seen to be an accuracy.
            parsed = names.parse(name)
            return run.mode != "max" and parsed.direction == "min" and not parsed.doubtful
        return names.is_overall_loss(name)

    return list(filter(counts, run.metric_names))


@per_run
def losses(run: RunData) -> list[Loss]:
    """Returns the run's overall losses: those of training first, then the most often logged."""
    found = (_reduced(name, run.metric(name)) for name in loss_names(run))
    return sorted(filter(None, found), key=lambda loss: (loss.held_out, -len(loss.raw)))


def main_loss(run: RunData) -> Loss | None:
    """Returns the first of `losses`, by which a run is mainly judged; None if it has no loss."""
    return next(iter(losses(run)), None)


def has_rewards(run: RunData) -> bool:
    """Whether the run trains an agent, whose loss may grow with what it earns."""
    return any(map(names.is_reward, run.metric_names))


def non_finite_since(series: Series) -> int | None:
    """Returns the index from which every value is NaN or infinite; None if the last is finite."""
    if np.isfinite(series.values[-1:]).all():
        return None
    return int(np.flatnonzero(np.isfinite(series.values)).max(initial=-1)) + 1


def finite(series: Series) -> Series:
    """Returns the points that are neither NaN, infinite nor nearly so."""
    kept = np.abs(series.values) < HUGE
    return series if kept.all() else take(series, kept)


def last_eighth(values: Floats) -> Floats:
    """Returns the last eighth of the values, and at least one, which show where a curve ends."""
    return values[-max(len(values) // 8, 1) :]


def noise(values: Floats) -> float:
    """Estimates the standard deviation of points around their trend, ignoring a few jumps."""
    bends = np.diff(values, 2)
    # For normal noise, the median size of a second difference is 1.65 standard deviations.
    return float(np.median(np.abs(bends)) / 1.65) if len(bends) else 0.0


def _reduced(name: str, logged: Series) -> Loss | None:
    """Reduces a logged loss to the medians of its blocks; None if it has no finite value."""
    raw = finite(logged)
    steps, values = raw.steps, raw.values
    if not len(values):
        return None
    size = -(-len(values) // MAX_POINTS)
    if len(values) > MAX_BY_EPOCH and not names.is_held_out(name):
        size = max(size, MIN_BLOCK)
    if size == 1:
        return Loss(name, raw, values, steps, steps)
    # The last block ends with the last point, so it may overlap the one before it.
    starts = np.minimum(np.arange(0, len(values), size), len(values) - size)
    sampled = values[starts[:, None] + np.arange(0, size, size // MAX_SAMPLED + 1)]
    return Loss(name, raw, np.median(sampled, 1), steps[starts], steps[starts + size - 1])
