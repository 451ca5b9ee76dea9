"""`non-finite`: the loss went NaN or infinite."""

import numpy as np

from tb_lr_plugin._analysis import names
from tb_lr_plugin._analysis.findings.course import CheckedRun
from tb_lr_plugin._analysis.findings.finding import Finding
from tb_lr_plugin._analysis.marks import format_rate


def check(checked: CheckedRun) -> Finding | None:
    """Only losses count: a gradient norm overflows under loss scaling, and a ratio can be 0/0."""
    run = checked.run
    firsts = [
        (int(readings.steps[bad[0]]), name, readings.values[bad[0]])
        for segment in run.active
        for name, readings in segment.metrics.items()
        if _is_loss(name) or (name == run.monitor and names.direction(name) == "min")
        if len(bad := np.flatnonzero(~np.isfinite(readings.values)))
    ]
    if not firsts:
        return None
    ends_well = {name: np.isfinite(run.metric(name).values[-1]) for _, name, _ in firsts}
    step, name, value = min(firsts, key=lambda first: (ends_well[first[1]], first[0]))
    place = f"{run.separate_axes[0]} {step:,}" if run.separate_axes else checked.at(step)
    curve = None if run.separate_axes else run.rates.get(run.overall or "")
    rate = curve.at(np.array([step]))[0] if curve else np.nan
    then = "" if np.isnan(rate) else f", where the rate was {format_rate(rate)}"
    recovered = bool(ends_well[name])
    fix = (
        "It recovered, so look for a bad or an empty batch."
        if recovered
        else "Lower the rate, warm up for longer or clip the gradients, and check the data."
    )
    became = "NaN" if np.isnan(value) else "infinite"
    message = f"{name} was first logged as {became} at {place}{then}. {fix}"
    return Finding("non-finite", step, message, problem=not recovered)


def _is_loss(name: str) -> bool:
    spelled = names.words(name)
    loss = any(word.endswith(("loss", "losses")) for word in spelled)
    return loss and "scale" not in spelled and not names.is_bookkeeping(name)
