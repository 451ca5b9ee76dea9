"""`non-finite`: a loss went NaN or infinite."""

import numpy as np

from tb_lr_plugin._analysis import names
from tb_lr_plugin._analysis.findings import divergence
from tb_lr_plugin._analysis.findings.course import CheckedRun
from tb_lr_plugin._analysis.findings.rule import Detection, rule
from tb_lr_plugin._analysis.marks import non_finite_word
from tb_lr_plugin._analysis.model import RunData
from tb_lr_plugin._analysis.outcome import outcome_of
from tb_lr_plugin._analysis.outcome.losses import non_finite_since
from tb_lr_plugin._analysis.per_run import per_run


@rule(
    "non-finite",
    topic="loss",
    explains=("loss-flat",),
    reads_files=True,
    doc="""
    A loss is NaN or infinite. A note if it recovered.

    Every loss and part of a loss counts, and a monitored error. Other metrics do not: a gradient
    norm overflows under loss scaling, and a ratio can be 0/0. Where the loss had shot up before,
    the message says where, and the last good checkpoint is one from before that.
    """,
)
def non_finite(checked: CheckedRun) -> Detection | None:
    """Detects a loss that became NaN or infinite. It is only a note if the loss recovered."""
    found = _first_non_finite(checked.run)
    if found is None:
        return None
    recovered, step, name, value = found
    rate = divergence.rate_at(checked, step)
    became = non_finite_word(value)
    then = f", where the rate was {rate}" if rate else ""
    sentences = [f"{name} became {became} at {divergence.place(checked, step)}{then}."]
    if recovered:
        sentences.append("It recovered, so look for a bad or an empty batch.")
    else:
        if (outcome := outcome_of(checked.run)).non_finite and (rise := outcome.rise):
            peak = f"and reached {rise.peak[1]:.3g}."
            sentences.append(f"Before that, {divergence.told(checked, rise)} {peak}")
            sentences.append(divergence.rate_at_rise(checked, rise)[1])
        sentences.append(
            "Lower the rate, warm up for longer or clip the gradients, and check the data."
        )
        sentences.append(divergence.last_good_checkpoint(checked, step))
    return Detection(step, " ".join(filter(None, sentences)), problem=not recovered)


@per_run
def _first_non_finite(run: RunData) -> tuple[bool, int, str, float] | None:
    """Finds the first loss that went NaN or infinite, preferring one that never recovered.

    The result has whether the loss recovered, the step, the loss's name and the value.
    """
    found = []
    for name in run.metric_names:
        monitored_error = name == run.monitor and names.direction(name) == "min"
        if monitored_error or (names.is_loss(name) and not names.is_bookkeeping(name)):
            points = run.metric(name)
            spoiled = np.flatnonzero(~np.isfinite(points.values))
            if len(spoiled):
                since = non_finite_since(points)
                index = spoiled[0] if since is None else since
                found.append((since is None, int(points.steps[index]), name, points.values[index]))
    return min(found, default=None)
