"""Joins what a third-party logger wrote to the run that we recorded in that place. Ours wins."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from tb_lr_plugin._analysis import names
from tb_lr_plugin._analysis.best import spelling
from tb_lr_plugin._analysis.model import Readings, RunData, Segment
from tb_lr_plugin._analysis.series import Steps
from tb_lr_plugin._format.records import Setting
from tb_lr_plugin._read.existing.units import SAME_COUNT
from tb_lr_plugin._words import listed


def merged(
    ours: RunData, twins: Sequence[RunData], earlier: RunData | None, hparams: Mapping[str, Setting]
) -> RunData:
    """Returns our recorded run, plus the metrics and hyperparameters only third-party logs have.

    `twins` are logs of the same training. `earlier` was logged in the same folder at another time.
    If it is a training, it is added as an abandoned branch.
    """
    ours = replace(ours, hparams={**hparams, **ours.hparams})
    for twin in twins:
        ours = _with_extra_metrics(ours, twin)
    if earlier and _is_an_evaluation(earlier):
        # Nothing says which weights were measured, so the values belong to no step of ours.
        left = listed(earlier.metric_names, most=5)
        note = f"Only in TensorBoard's Scalars tab, since it was logged outside training: {left}."
        return replace(ours, notes=(*ours.notes, note))
    return _with_earlier(ours, earlier) if earlier else ours


def _is_an_evaluation(run: RunData) -> bool:
    """Whether a log has no rate and all its values at one step, as Lightning's `test` leaves."""
    readings = (readings for part in run.segments for readings in part.metrics.values())
    ends = {step for each in readings for step in each.steps[[0, -1]].tolist()}
    return not run.rates and len(ends) == 1


def _with_extra_metrics(ours: RunData, twin: RunData) -> RunData:
    """Returns our run with the metrics that only a third-party log of the same training has."""
    extra = [name for name in twin.metric_names if not _recorded(ours, name)]
    placed = {}
    for name in extra:
        parts = [part.metrics[name] for part in twin.active if name in part.metrics]
        if parts and (steps := _on_our_steps(ours, twin, parts)) is not None:
            epochs = np.concatenate([part.epochs for part in parts])
            placed[name] = Readings(steps, twin.metric(name).values, epochs)
    notes = ours.notes
    if left := [name for name in extra if name not in placed]:
        notes += (f"Only in TensorBoard's Scalars tab, on other steps: {listed(left, most=5)}.",)
    return replace(ours, segments=tuple(_filled(ours, placed)), notes=notes)


def _with_earlier(ours: RunData, other: RunData) -> RunData:
    """Returns our run with another training of the same folder as a side branch."""
    spelled = {name: spelling(ours, name) or name for name in other.metric_names}
    branches = [
        replace(
            part,
            rates={ours.overall or name: curve for name, curve in list(part.rates.items())[:1]},
            metrics={spelled[name]: readings for name, readings in part.metrics.items()},
            checkpoints=tuple(
                replace(saved, metrics={spelled[n]: value for n, value in saved.metrics.items()})
                for saved in part.checkpoints
            ),
            abandoned=True,
        )
        for part in other.segments
    ]
    count = other.segments[-1].attempt + 1
    own = [replace(part, attempt=part.attempt + count) for part in ours.segments]
    note = "The folder also has a third-party log of another training, drawn as a side branch."
    return replace(ours, segments=(*branches, *own), notes=(*ours.notes, note))


def _recorded(ours: RunData, name: str) -> bool:
    """Returns whether our run has this metric under some spelling, or has no use for it."""
    return spelling(ours, name) is not None or names.is_bookkeeping(name)


def _on_our_steps(ours: RunData, twin: RunData, parts: list[Readings]) -> Steps | None:
    """Returns our run's step for each of a third-party metric's readings, or None if unknown."""
    steps = np.concatenate([part.steps for part in parts])
    epochs = np.concatenate([part.epochs for part in parts])
    if (steps == epochs).all():  # The third-party log counts only epochs.
        ends = {
            epoch: step
            for part in ours.active
            for readings in part.metrics.values()
            for epoch, step in zip(readings.epochs.tolist(), readings.steps.tolist(), strict=True)
        }
        if not ends.keys() >= set(epochs.tolist()):
            return None
        steps = np.array([ends[epoch] for epoch in epochs.tolist()], np.int64)
    elif twin.separate_axes or not ours.steps / SAME_COUNT <= twin.steps <= ours.steps * SAME_COUNT:
        return None
    return steps if (np.diff(steps) >= 0).all() else None


def _filled(ours: RunData, extra: dict[str, Readings]) -> Iterator[Segment]:
    """Yields our run's segments, with the extra metrics added to them and to their checkpoints."""
    for part in ours.segments:
        if part.abandoned:
            yield part
            continue
        metrics = {}
        for name, readings in extra.items():
            here = (readings.steps > part.start) & (readings.steps <= part.end)
            if here.any():
                columns = readings.steps[here], readings.values[here], readings.epochs[here]
                metrics[name] = Readings(*columns)
        checkpoints = tuple(
            replace(saved, metrics={**_at(metrics, saved.step), **saved.metrics})
            for saved in part.checkpoints
        )
        yield replace(part, metrics={**part.metrics, **metrics}, checkpoints=checkpoints)


def _at(metrics: dict[str, Readings], step: int) -> dict[str, float]:
    """Returns the value of each metric that has one at exactly this step."""
    found = {}
    for name, readings in metrics.items():
        index = readings.steps.searchsorted(step)
        if index < len(readings) and readings.steps[index] == step:
            found[name] = float(readings.values[index])
    return found
