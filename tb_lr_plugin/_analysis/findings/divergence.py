"""`loss-diverged`: the loss went up, and stayed up."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tb_lr_plugin._analysis import names
from tb_lr_plugin._analysis.best import choose_mode
from tb_lr_plugin._analysis.findings.course import CheckedRun
from tb_lr_plugin._analysis.findings.declared import declared
from tb_lr_plugin._analysis.findings.finding import Finding
from tb_lr_plugin._analysis.findings.losses import Loss, loss_names, losses, noise
from tb_lr_plugin._analysis.marks import format_rate
from tb_lr_plugin._analysis.model import CheckpointInfo, CheckpointLocation, RunData
from tb_lr_plugin._analysis.per_run import per_run
from tb_lr_plugin._analysis.series import Floats

#: A loss is up while it is above its lowest by this share of its size, or of half its fall.
UP = 0.2
#: It must have been up for this many points, and this share of all of them.
MIN_POINTS, MIN_SHARE = 4, 0.05
#: At its highest it must be up by this share of its size, and by this many times its noise.
HIGH, NOISES = 0.4, 6.0
#: A loss at this many times its first and its lowest value has exploded, however gradually. A
#: validation loss needs the square of it, since overfitting can take one far.
EXPLODED = 10.0
#: A validation loss leaps if it gains this share within two validations. A cross-entropy that
#: gains `FAR` has nearly trebled its perplexity.
ABRUPT, FAR = 0.8, 1.0
#: A rate that rises by this factor just before is worth naming.
RATE_JUMP = 3.0


@dataclass(frozen=True)
class Divergence:
    """Where a loss left its lowest level for good."""

    name: str
    #: The last step at which it was down, and the first at which it was up.
    good: int
    bad: int
    lowest: float
    highest: float
    final: float
    #: False where the run may yet recover, or the rise may be meant.
    certain: bool


def diverged(run: RunData) -> bool:
    """Whether the run's loss ends NaN or infinite, or went up and stayed up."""
    found = _divergence(run)
    return bool(found and found.certain) or _ends_non_finite(run)


def check(checked: CheckedRun) -> Finding | None:
    run, found = checked.run, _divergence(checked.run)
    if found is None or _ends_non_finite(run):  # That is a finding of its own.
        return None
    step, rate = _rate_there(checked, found)
    advice = (
        "Go back to before that, and try a lower rate, a longer warm-up or gradient clipping."
        if found.certain
        else "That may be overfitting, a change of task, or a spike that has yet to pass."
    )
    place = f"{run.separate_axes[0]} {found.bad:,}" if run.separate_axes else checked.at(found.bad)
    return Finding(
        "loss-diverged",
        step,
        f"{found.name} was down to {found.lowest:.3g}, went up at {place}, reached "
        f"{found.highest:.3g} and is still at {found.final:.3g}. {rate}{advice}",
        found.certain,
    )


def last_good_checkpoint(
    run: RunData, finding: Finding, where: Callable[[CheckpointInfo], CheckpointLocation]
) -> str:
    """A sentence on the latest checkpoint from before the loss went wrong."""
    found = _divergence(run)
    good = min(found.good, finding.step - 1) if found else finding.step - 1
    earlier = [saved for part in run.active for saved in part.checkpoints if saved.step <= good]
    # Of the files of one step, the first is the model's.
    for saved in sorted(earlier, key=lambda saved: -saved.step):
        if np.isfinite(list(saved.metrics.values())).all() and (at := where(saved)).restorable:
            return f"The last good checkpoint is {at.path}, of step {saved.step:,}."
    return f"No checkpoint from before it {'is left' if earlier else 'is known'}."


def _ends_non_finite(run: RunData) -> bool:
    return not all(np.isfinite(run.metric(name).values[-1:]).all() for name in loss_names(run))


@per_run
def _divergence(run: RunData) -> Divergence | None:
    # In reinforcement learning the loss grows with the returns.
    if any({"reward", "rew", "return"} & set(names.words(name)) for name in run.metric_names):
        return None
    judged = [loss for loss in losses(run) if len(loss.values) >= MIN_POINTS]
    # A validation loss that rises while the training loss stays down is overfitting.
    judged = [loss for loss in judged if not loss.held_out] or losses(run)
    found = next(filter(None, (_of_loss(run, loss) for loss in judged)), None)
    return None if found is None or _improves_after(run, found) else found


def _of_loss(run: RunData, loss: Loss) -> Divergence | None:
    values = loss.values
    if len(loss.raw) > len(values):  # A loss can leave its first value within the first block.
        start = loss.raw.values[:3]
        if np.isfinite(start).all() and EXPLODED * np.abs(start).max() < values[0]:
            first = int(loss.raw.steps[0])
            values = np.append(np.median(start), values)
            ends = (np.append(first, steps) for steps in (loss.firsts, loss.lasts))
            loss = Loss(loss.name, loss.raw, values, *ends)
    low = int(values.argmin())
    lowest, final = values[low], values[-1]
    size = max(abs(lowest), (values[0] - lowest) / 2)
    last_down = int(np.flatnonzero(values <= lowest + UP * size)[-1])
    up = values[last_down + 1 :]
    if not len(up) or not size:
        return None
    exploded = final > EXPLODED ** (1 + loss.held_out) * max(abs(values[0]), size)
    if not exploded:
        lasts = len(up) >= max(MIN_POINTS, MIN_SHARE * len(values))
        high = up.max() - lowest > max(HIGH * size, NOISES * _noise_before(values, last_down))
        # The validation loss of a small set is noisy once it overfits.
        clear = not loss.held_out or len(up) < 10 or np.median(up) - lowest > 4 * noise(up)
        if not (lasts and high and clear and _is_sudden(values, low)):
            return None
    # With blocks, the rise may have begun inside the last one that is down.
    good, bad = int(loss.firsts[last_down]), int(loss.lasts[last_down + 1])
    between = (loss.raw.steps >= good) & (loss.raw.steps <= bad)
    steps, down = loss.raw.steps[between], loss.raw.values[between] <= lowest + UP * size
    # The split that leaves the most low points before it and high ones after it.
    split = int(np.cumsum(np.where(down, 1, -1))[:-1].argmax())
    good, bad = int(steps[split]), int(steps[split + 1])
    unlike_overfitting = not loss.held_out or _is_abrupt(values, last_down)
    unlike_overfitting |= _rate_jump(run, good, bad) is not None
    certain = exploded or (unlike_overfitting and not _may_be_harmless(run, good, bad, values, up))
    return Divergence(loss.name, good, bad, lowest, up.max(), final, bool(certain))


def _is_sudden(values: Floats, low: int) -> bool:
    """Overfitting climbs bit by bit. A divergence makes much of its way at once, or soon."""
    after, soon = values[low:], max(len(values) // 12, 1)
    height = after.max() - after[0]
    leaps = [(after[span:] - after[:-span]).max(initial=0) for span in (1, soon)]
    return bool(leaps[0] >= 0.5 * height or leaps[1] >= 0.8 * height)


def _is_abrupt(values: Floats, last_down: int) -> bool:
    """Whether a validation loss does what even the overfitting of a tiny set does not."""
    before, lowest = values[last_down], values.min()
    calm = last_down >= 2 and before - lowest <= 0.1 * abs(lowest) and lowest < values[0]
    leaps = values[last_down + 1 : last_down + 3].max() - before >= ABRUPT * abs(before)
    # The higher level holds, and is far above where the training began.
    level = values[len(values) // 2 :]
    stuck = (
        len(values) >= 48 and level.min() > values[0] + FAR and np.ptp(level) < 0.1 * level.min()
    )
    return bool((calm and leaps) or stuck)


def _noise_before(values: Floats, index: int) -> float:
    """Of its latest stretch. A few points of a steep fall bend too much to tell."""
    return noise(values[max(index - 30, 0) : index + 1]) if index >= 8 else 0.0


def _may_be_harmless(run: RunData, good: int, bad: int, values: Floats, up: Floats) -> bool:
    new_phase = any(good <= part.start < bad for part in run.active[1:])
    cyclic = any(declared(group).cyclic for group in run.groups.values())
    going = run.active[-1].outcome is None
    recovering = up[-1] - values.min() < 0.5 * (up.max() - values.min())
    return bool(new_phase or ((cyclic or (going and recovering)) and up[-1] < values[0]))


def _improves_after(run: RunData, found: Divergence) -> bool:
    """Whether the monitored metric has its best later, as when a loss gains a term."""
    mode = choose_mode([run], run.monitor, None) if run.monitor else None
    if not mode or not run.monitor or run.monitor == found.name or run.separate_axes:
        return False
    points = run.metric(run.monitor)
    values = points.values * (1 if mode == "min" else -1)
    finite, later = np.isfinite(values), points.steps >= found.bad
    before, after = values[finite & ~later], values[finite & later]
    return bool(len(before) and len(after) and after.min() < before.min())


def _rate_jump(run: RunData, good: int, bad: int) -> tuple[int, float, float] | None:
    """The step at which the rate jumped up between these two, with its old and its new value."""
    curve = None if run.separate_axes else run.rates.get(run.overall or "")
    if curve is None:
        return None
    points = curve.window(good, bad, len(curve))
    rates, steps = points.values, points.steps[1:]
    jumps = (
        (rates[1:] > RATE_JUMP * rates[:-1]) & (rates[:-1] > 0) & (steps > good) & (steps <= bad)
    )
    at = int(jumps.argmax()) if jumps.any() else None
    return None if at is None else (int(steps[at]), rates[at], rates[at + 1])


def _rate_there(checked: CheckedRun, found: Divergence) -> tuple[int, str]:
    """The step to point at, and a sentence on the rate."""
    run = checked.run
    if jump := _rate_jump(run, found.good, found.bad):
        old, new = map(format_rate, jump[1:])
        return jump[0], f"At {checked.at(jump[0])} the rate had gone from {old} to {new}. "
    curve = None if run.separate_axes else run.rates.get(run.overall or "")
    there = curve.at(np.array([found.bad]))[0] if curve else np.nan
    return found.bad, "" if np.isnan(there) else f"The rate there was {format_rate(there)}. "
