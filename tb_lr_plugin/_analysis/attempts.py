"""Joins a run's attempts into one line that never folds back, and side branches."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tb_lr_plugin._analysis.model import Axis, Readings, Scale, Segment
from tb_lr_plugin._analysis.series import Floats


def lineage(attempts: Sequence[Segment]) -> tuple[Segment, ...]:
    """Joins a run's starts and resumes, oldest first, into one history of segments.

    Each start of the training is an attempt. Steps that do not lead to the last one are marked as
    abandoned, and epochs and time are counted on across resumes.
    """
    parents = [_parent(attempts, index) for index in range(len(attempts))]
    placed: list[Segment] = []
    for attempt, parent in zip(attempts, parents, strict=True):
        placed.append(_on_axes(attempt, None if parent is None else placed[parent]))

    used_up_to: dict[int, int] = {}
    link = len(placed) - 1 if placed else None
    step = placed[-1].end if placed else 0
    while link is not None:
        used_up_to[link] = step
        step = placed[link].start
        link = parents[link]

    segments: list[Segment] = []
    for index, attempt in enumerate(placed):
        if index not in used_up_to:
            segments.append(replace(attempt, abandoned=True))
        elif used_up_to[index] >= attempt.end:
            segments.append(attempt)
        else:
            segments.extend(_split(attempt, used_up_to[index]))
    return tuple(segments)


def epoch_scale(steps: Floats, epochs: Floats) -> Scale | None:
    """Builds a mapping from steps to epochs out of logged pairs; None if no epoch is known.

    Each epoch is placed at its last step. Where the count starts anew, the mapping carries on.
    """
    known = ~np.isnan(epochs)
    if not known.any():
        return None
    steps, epochs = steps[known], epochs[known]
    last = np.concatenate((epochs[1:] != epochs[:-1], [True]))
    steps, epochs = steps[last], epochs[last]
    gains = epochs - np.concatenate(([0], epochs[:-1]))
    return Scale(steps, np.cumsum(np.where(gains < 0, np.maximum(epochs, 1), gains)))


def _parent(attempts: Sequence[Segment], index: int) -> int | None:
    """Returns the index of the attempt that this one resumed from; None if it began afresh.

    That is the latest attempt that reached this one's start, else the latest that began before it.
    """
    start = attempts[index].start
    earlier = [i for i in reversed(range(index)) if attempts[i].start < start]
    return next((i for i in earlier if attempts[i].end >= start), earlier[0] if earlier else None)


def _on_axes(attempt: Segment, parent: Segment | None) -> Segment:
    """Returns a resumed attempt with its epochs and time counted on from the one it resumed."""
    start = np.array([attempt.start], np.float64)
    inherited = parent.scales if parent else {}
    scales: dict[Axis, Scale] = {}

    if times := attempt.scales.get("time"):
        base = inherited["time"].to_x(start)[0] if "time" in inherited else 0.0
        scales["time"] = Scale(times.steps, times.x - times.x[0] + base)

    epochs, pace = attempt.scales.get("epoch"), attempt.setup.steps_per_epoch
    origin = inherited["epoch"].to_x(start)[0] if "epoch" in inherited else None
    if epochs is None and pace:
        origin = attempt.start / pace if origin is None else origin
        scales["epoch"] = Scale(np.append(start, start + pace), np.array([origin, origin + 1]))
    elif epochs is None and "epoch" in inherited:
        scales["epoch"] = inherited["epoch"]
    elif epochs is not None:
        scales["epoch"] = _rebase_epochs(epochs, attempt.start, origin, pace)
    return replace(attempt, scales=scales, ended_at=float(times.x[-1]) if times else 0.0)


def _rebase_epochs(epochs: Scale, start: int, origin: float | None, pace: float | None) -> Scale:
    """Shifts a step-to-epoch mapping so that it counts on from epoch `origin` at step `start`.

    `pace` is the number of steps in an epoch. It and `origin` are None where they are unknown.
    """
    first_step, first = epochs.steps[0], epochs.x[0]
    if first_step <= start:
        return Scale(epochs.steps, epochs.x + max((origin or 0.0) - first, 0.0))
    if origin is None:
        if not pace and epochs.x[-1] > first:
            pace = (epochs.steps[-1] - first_step) / (epochs.x[-1] - first)
        # It may have begun from an epoch that this log never saw.
        origin = max(first - (first_step - start) / pace, 0) if pace else first * start / first_step
    # A second `fit` counts from 1 again.
    offset = 0.0 if first > origin else np.ceil(origin - 1e-9)
    return Scale(np.append(start, epochs.steps), np.append(origin, epochs.x + offset))


def _split(attempt: Segment, step: int) -> tuple[Segment, Segment]:
    """Cuts an attempt after `step`, into the part that was resumed from and the abandoned rest."""
    halves = {name: curve.split(step) for name, curve in attempt.rates.items()}

    def part(later: bool) -> Segment:
        metrics = {}
        for name, readings in attempt.metrics.items():
            cut = int(np.searchsorted(readings.steps, step, "right"))
            if len(readings.steps[here := slice(cut, None) if later else slice(cut)]):
                metrics[name] = Readings(
                    readings.steps[here], readings.values[here], readings.epochs[here]
                )
        return replace(
            attempt,
            rates={name: pair[later] for name, pair in halves.items() if pair[later]},
            metrics=metrics,
            checkpoints=tuple(c for c in attempt.checkpoints if (c.step > step) == later),
            not_kept={at: why for at, why in attempt.not_kept.items() if (at > step) == later},
        )

    return (
        replace(part(later=False), end=step, outcome=None, error=None, error_message=None),
        replace(part(later=True), start=step, abandoned=True),
    )
