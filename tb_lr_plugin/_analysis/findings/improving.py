"""`still-improving`: the run ends on its best, and was gaining more than its noise."""

import numpy as np

from tb_lr_plugin._analysis.findings.course import CheckedRun
from tb_lr_plugin._analysis.findings.finding import Finding
from tb_lr_plugin._analysis.findings.losses import noise
from tb_lr_plugin._analysis.findings.ranking import ranked_best

#: The gain is that of this last share of the validations.
LATE = 0.1
#: It must be this many times the noise of the later half, and this share of the value.
NOISES, SHARE = 2.0, 0.02
#: A rate that ends under a fifth of its peak brings a late gain of its own, so more is asked.
ANNEALED_SHARE = 0.05


def check(checked: CheckedRun) -> Finding | None:
    run, best = checked.run, ranked_best(checked.run)
    if best is None or best.later or not (checked.finished or run.as_logged):
        return None
    values = run.metric(best.metric).values * (1 if best.mode == "min" else -1)
    values = values[np.abs(values) < 1e300]
    if len(values) < 2:
        return None
    late = max(round(LATE * len(values)), 1)
    gain = values[:-late].min() - values[-1]
    # A score such as an accuracy of 0.97 has only so much left to gain.
    size = 1 + values[-1] if best.mode == "max" and -1 < values[-1] < -0.5 else abs(values[-1])
    share = ANNEALED_SHARE if _is_annealed(checked) else SHARE
    if gain <= max(NOISES * noise(values[len(values) // 2 :]), share * size):
        return None
    top = best.peak
    where = f"step {top.step:,}" if top.epoch is None else f"epoch {top.epoch}"
    ended = "The run ended" if checked.finished else "The log ends"
    return Finding(
        "still-improving",
        top.step,
        f"{ended} on its best, {where} ({best.metric} {top.value:.6g}). Training for longer may "
        "do better.",
        problem=False,
    )


def _is_annealed(checked: CheckedRun) -> bool:
    return any(c.points.values[-1] < c.points.values.max() / 5 for c in checked.applied[:1])
