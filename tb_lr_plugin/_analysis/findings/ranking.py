"""Where a run's best stands among its validations."""

from dataclasses import dataclass

from tb_lr_plugin._analysis.best import Peak, choose_mode, peak, spelling
from tb_lr_plugin._analysis.model import RunData
from tb_lr_plugin._analysis.per_run import per_run
from tb_lr_plugin._format.records import Mode


@dataclass(frozen=True)
class RankedBest:
    """A run's best value of its monitored metric, and how many validations came after it."""

    peak: Peak
    #: The run's own name for the monitored metric.
    metric: str
    mode: Mode
    #: How many of the validations that led to the latest weights came after it.
    later: int


@per_run
def ranked_best(run: RunData) -> RankedBest | None:
    """Returns the monitored metric's best value, and how many validations came after it.

    The result is None without a monitored metric, its direction or a finite value.
    """
    mode = choose_mode([run], run.monitor, None) if run.monitor else None
    metric = spelling(run, run.monitor or "")
    if not metric or not mode or not (top := peak(run, metric, mode)):
        return None
    points = run.metric(metric)
    # A loop that reports no steps has all of its validations at one.
    own = ((points.steps == top.step) & (points.values == top.value)).nonzero()[0]
    return RankedBest(top, metric, mode, len(points) - 1 - int(own[0]) if len(own) else len(points))
