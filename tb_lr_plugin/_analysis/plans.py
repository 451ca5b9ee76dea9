"""Decides which planned rates a run is compared with: its own, those of a preview, or none."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from tb_lr_plugin._analysis.model import Segment
from tb_lr_plugin._analysis.series import Curve

NO_PLAN = "The schedule depends on the metric, so it has no plan."


def follows_metric(segment: Segment) -> bool:
    """Whether the segment's rate is set by a metric, as under a plateau scheduler."""
    schedules = (group.schedule or "" for group in segment.groups.values())
    return segment.setup.follows_metric or any("plateau" in name.lower() for name in schedules)


def with_preview(attempts: Sequence[Segment], preview: Segment) -> list[Segment]:
    """Returns the attempts, with a previewed schedule set as their planned learning rates.

    A preview says what the user meant, so it replaces a recorded plan. It applies to the training
    that follows it, through resumes and up to a restart; if none follows, to the latest training.
    """
    if not attempts:
        return [preview]
    starts = [index for index, attempt in enumerate(attempts) if not attempt.start]
    following = (i for i, attempt in enumerate(attempts) if attempt.attempt > preview.attempt)
    first = next(following, max(starts, default=0))
    stop = next((index for index in starts if index > first), len(attempts))
    return [
        replace(attempt, plan=_named_as(attempt, preview.plan), previewed=True)
        if first <= index < stop and attempt.start < (preview.setup.last_step or 0)
        else attempt
        for index, attempt in enumerate(attempts)
    ]


def _named_as(attempt: Segment, plan: Mapping[str, Curve]) -> Mapping[str, Curve]:
    """Files a plan's only curve under the attempt's group whose rates are closest to it.

    A plan of several curves is returned as it is.
    """
    if len(plan) != 1 or not attempt.rates:
        return plan
    (planned,) = plan.values()

    def distance(name: str) -> float:
        points = attempt.rates[name].pieces[0].outline
        return float(np.nansum(np.abs(planned.at(points.steps) - points.values)))

    return {min(attempt.rates, key=distance): planned}
