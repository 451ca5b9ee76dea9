"""A run's overall losses, each reduced to few enough points that one batch's noise is gone."""

from dataclasses import dataclass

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

_PER_BATCH = {"batch", "step", "iter", "iteration"}


@dataclass(frozen=True)
class Loss:
    """One loss. It has at least one finite point."""

    name: str
    #: As logged, with any that are not finite.
    raw: Series
    #: The median of each block of finite points, and the block's first and last step.
    values: Floats
    firsts: Steps
    lasts: Steps

    @property
    def held_out(self) -> bool:
        return names.is_held_out(self.name)


def loss_names(run: RunData) -> list[str]:
    """A part of a loss, or one of a GAN's two, may well rise, so only the whole counts."""

    def counts(name: str) -> bool:
        if name == run.monitor and (run.mode == "max" or names.is_held_out(name)):
            return run.mode != "max" and names.direction(name) == "min"
        return set(names.meaning(name)[1]) - _PER_BATCH == {"loss"} or names.is_overall_loss(name)

    return list(filter(counts, run.metric_names))


@per_run
def losses(run: RunData) -> list[Loss]:
    """The most often logged is first."""
    found = (_reduced(name, run.metric(name)) for name in loss_names(run))
    return sorted(filter(None, found), key=lambda loss: -len(loss.raw))


def noise(values: Floats) -> float:
    """The standard deviation of points around their trend. A few jumps do not change it."""
    bends = np.diff(values, 2)
    # For normal noise, the median size of a second difference is 1.65 standard deviations.
    return float(np.median(np.abs(bends)) / 1.65) if len(bends) else 0.0


def _reduced(name: str, raw: Series) -> Loss | None:
    # No real loss comes near this bound, and below it no sum overflows.
    finite = np.abs(raw.values) < 1e300
    kept = raw if finite.all() else take(raw, finite)
    steps, values = kept.steps, kept.values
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
