"""Tells where a checkpoint lies among its run's epochs, so that a resume goes on from there."""

import numpy as np

from tb_lr_plugin._analysis.model import CheckpointInfo, Readings, RunData, Segment
from tb_lr_plugin._checkpoints.formats.subject import Position

#: The key of a matched file's details under which the reader gives the log's first epoch.
FIRST_EPOCH = "first_epoch"
#: A position this near to a whole epoch differs from it only by rounding.
_ROUNDING = 1e-9


def position(run: RunData, segment: Segment, saved: CheckpointInfo) -> tuple[int, Position]:
    """Returns how many epochs were complete at a checkpoint, and whether it was saved mid-epoch.

    The second value is "after-epoch", "within-epoch", "no-epochs" or "unknown".
    """
    if saved in run.unmatched:
        return 0, "unknown"
    # The reader of a third-party log has already counted its epochs from 1.
    from_0 = not run.as_logged and _counts_from_0(run)
    if saved.epoch is not None:
        count = saved.epoch + 1 if from_0 else saved.epoch
        # A loop that validates several times in an epoch gives each of them that epoch's number.
        went_on = any(
            ((readings.epochs == saved.epoch) & (readings.steps > saved.step)).any()
            for part in run.segments
            if part.attempt == segment.attempt
            for readings in part.metrics.values()
        )
        return (count - 1, "within-epoch") if went_on else (count, "after-epoch")
    if (scale := segment.scales.get("epoch")) is None:
        return 0, "no-epochs"
    done, begun = divmod(float(scale.to_x(np.array([saved.step]))[0]) + _ROUNDING, 1)
    if from_0 and saved.step >= _end_of_epoch_0(run):
        done += 1
    return int(done), "within-epoch" if begun > 2 * _ROUNDING else "after-epoch"


def first_epoch(run: RunData, saved: CheckpointInfo) -> int:
    """Returns the number that the user's loop gives to its first epoch: 0 or 1."""
    from_0 = saved.details.get(FIRST_EPOCH) == 0 if run.as_logged else _counts_from_0(run)
    return 0 if from_0 else 1


def _counts_from_0(run: RunData) -> bool:
    """Whether a recorded loop calls its first epoch 0.

    A loop that counts from 1 may log an epoch 0 too, but only before its first update.
    """
    numbered = [r for part in run.segments for r in part.metrics.values() if _has_epochs(r)]
    if any((r.epochs[(r.steps > 0) | (run.steps == 0)] == 0).any() for r in numbered):
        return True
    # A loop that validates only every few epochs may skip epoch 0. Its steps still count that one.
    for readings in numbered[:1]:
        steps, epochs = readings.steps, readings.epochs
        if len(steps) > 1 and (np.diff(epochs) > 1).all():
            return bool((steps * (epochs[0] + 1) == steps[0] * (epochs + 1)).all() and steps[0])
    return False


def _end_of_epoch_0(run: RunData) -> int:
    """Returns the last step at which a metric was logged under epoch 0, or 0 if none was."""
    ends = (r.steps[r.epochs == 0] for part in run.segments for r in part.metrics.values())
    return max((int(steps[-1]) for steps in ends if len(steps)), default=0)


def _has_epochs(readings: Readings) -> bool:
    """Whether any of a metric's values was logged with an epoch."""
    return not np.isnan(readings.epochs).all()
