"""The two shapes in which a loss goes wrong. Whether that killed the run is for `signs` to say.

The thresholds were chosen on the tuning tasks of benchmarks/outcome_tasks.py.
"""

from dataclasses import dataclass

import numpy as np

from tb_lr_plugin._analysis.outcome.losses import Loss, last_eighth, noise
from tb_lr_plugin._analysis.series import Floats

#: A loss is up while it is above its lowest by this share of its size, or of half its fall.
UP = 0.2
#: It must have been up for this many points, and this share of all of them.
MIN_POINTS, MIN_SHARE = 4, 0.05
#: At its highest it must be up by this share of its size, and by this many times its noise.
HIGH, NOISES = 0.4, 6.0
#: A validation loss that has been up for this many points must stand this many times their noise
#: over its lowest, since that of a small set is noisy once it overfits.
MANY_UP, NOISES_UP = 10, 4.0
#: The noise before a rise is taken from at most the first of these many points. With fewer than
#: the second, a steep fall bends too much to tell it.
MAX_BEFORE, MIN_BEFORE = 30, 8
#: A loss that ends at this many times its first value has exploded, however gradually. A
#: validation loss needs the square of it, since overfitting can take one far.
EXPLODED = 10.0
#: A loss has shot up if it passed its first value by this share of it, and by `NOISES` times the
#: noise of its single values.
SHOT_UP = 0.5
#: A loss that ends less than this share under its first value is where it began.
NO_BETTER = 0.15
#: A first batch's loss is noisy, so a dead run's last loss need only be within this share of it.
NEAR = 0.3


@dataclass(frozen=True)
class Rise:
    """A lasting increase of a loss, with the logged steps just before and after it began."""

    loss: Loss
    #: The last step at which the loss was down, and the first at which it was up.
    before: int
    step: int
    #: Whether the loss had fallen before, so that the weights up to `before` are worth having.
    had_fallen: bool

    @property
    def value_before(self) -> float:
        """The logged value at the last step at which the loss was down."""
        return float(self.loss.raw.values[self.loss.raw.steps.searchsorted(self.before)])

    @property
    def peak(self) -> tuple[int, float]:
        """The step and the value of the loss's highest point since it went up."""
        raw = self.loss.raw
        first = int(raw.steps.searchsorted(self.step))
        index = first + int(raw.values[first:].argmax())
        return int(raw.steps[index]), float(raw.values[index])

    @property
    def is_violent(self) -> bool:
        """Whether the loss reached many times its first value, if only briefly."""
        return self.peak[1] > EXPLODED * abs(self.loss.start) > 0

    @property
    def share_lost(self) -> float:
        """How much of its fall from the first value the loss has given back; 1 if it never fell."""
        lowest = float(self.loss.values.min())
        return (self.loss.end - lowest) / (self.loss.start - lowest) if self.had_fallen else 1.0


def lasting_rise(loss: Loss) -> Rise | None:
    """Finds where the loss left its lowest level, if it went far above its noise and stayed up."""
    values, down = loss.values, _last_down(loss)
    up = values[down + 1 :]
    if not len(up):
        return None
    if not has_exploded(loss):
        height = up.max() - values.min()
        lasts = len(up) >= max(MIN_POINTS, MIN_SHARE * len(values))
        high = height > max(HIGH * _size(loss), NOISES * _noise_before(values, down))
        may_be_noise = loss.held_out and len(up) >= MANY_UP
        clear = not may_be_noise or np.median(up) - values.min() > NOISES_UP * noise(up)
        if not (lasts and high and clear):
            return None
    return latest_rise(loss)


def latest_rise(loss: Loss) -> Rise | None:
    """Finds where the loss last left its lowest level, however briefly; None if it ends there."""
    down = _last_down(loss)
    if down == len(loss.values) - 1:
        return None
    # With blocks, the rise may have begun inside the last one that is down.
    between = (loss.raw.steps >= loss.firsts[down]) & (loss.raw.steps <= loss.lasts[down + 1])
    steps, is_down = loss.raw.steps[between], loss.raw.values[between] <= _ceiling(loss)
    # The split that leaves the most low points before it and high ones after it.
    split = int(np.cumsum(np.where(is_down, 1, -1))[:-1].argmax())
    return Rise(loss, int(steps[split]), int(steps[split + 1]), has_fallen(loss))


def spike_without_gain(loss: Loss) -> Rise | None:
    """Finds where the loss shot above its first value, if it ends no better than it began."""
    raw, start = loss.raw.values, loss.start
    if not start or len(raw) < MIN_POINTS or is_well_under(loss.end, start, NEAR):
        return None
    late = raw[len(raw) // 2 :]
    # Where the loss stays up, its noise up there says nothing of how lucky its first value was.
    spread = 0.0 if _is_never_that_low_again(loss) else noise(late)
    above = raw > start + max(SHOT_UP * abs(start), NOISES * spread)
    # One bad batch is no finding.
    onsets = np.flatnonzero(above[:-1] & above[1:] if loss.in_blocks else above)
    if not len(onsets) or (len(raw) - onsets[0] < MIN_POINTS and not has_exploded(loss)):
        return None
    before, step = loss.raw.steps[onsets[0] - 1 : onsets[0] + 1].tolist()
    return Rise(loss, before, step, had_fallen=False)


def has_fallen(loss: Loss) -> bool:
    """Whether the loss has ever been clearly under its first value."""
    return is_well_under(float(loss.values.min()), loss.start)


def has_exploded(loss: Loss) -> bool:
    """Whether the loss ends many times higher than it began, which nobody means it to."""
    size = max(abs(loss.start), (loss.start - float(loss.values.min())) / 2)
    far = loss.values[-1] > EXPLODED ** (1 + loss.held_out) * size > 0
    return bool(far and (not loss.in_blocks or _is_never_that_low_again(loss)))


def is_well_under(value: float, start: float, share: float = NO_BETTER) -> bool:
    """Whether a loss is lower than `start` by this share of it."""
    return value < start - share * abs(start)


def _is_never_that_low_again(loss: Loss) -> bool:
    """Whether the last eighth of the loss's values are all well above its first value."""
    return bool(last_eighth(loss.raw.values).min() > loss.start + SHOT_UP * abs(loss.start))


def _size(loss: Loss) -> float:
    """Returns the scale by which a rise is measured. A loss near 0 doubles with no harm done."""
    lowest = float(loss.values.min())
    return max(abs(lowest), (min(loss.start, float(loss.values[0])) - lowest) / 2)


def _ceiling(loss: Loss) -> float:
    """Returns the highest value that still counts as near the loss's minimum."""
    return float(loss.values.min()) + UP * _size(loss)


def _last_down(loss: Loss) -> int:
    """Returns the index of the last block in which the loss was at its lowest level."""
    return int(np.flatnonzero(loss.values <= _ceiling(loss))[-1])


def _noise_before(values: Floats, index: int) -> float:
    """Returns the noise of the stretch before a point; 0 if that is too short to tell."""
    return noise(values[max(index - MAX_BEFORE, 0) : index + 1]) if index >= MIN_BEFORE else 0.0
