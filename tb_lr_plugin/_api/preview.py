"""`preview`: what a schedule will do, with no training."""

from __future__ import annotations

import os
from dataclasses import dataclass, field

from tb_lr_plugin._analysis import markup
from tb_lr_plugin._analysis.findings import findings
from tb_lr_plugin._analysis.model import RunData, Segment
from tb_lr_plugin._analysis.series import Curve, Series
from tb_lr_plugin._analysis.sketch import sketch
from tb_lr_plugin._analysis.story import story
from tb_lr_plugin._format.records import Setup
from tb_lr_plugin._frameworks import ranks, schedules
from tb_lr_plugin._record.attempt_log import StartingPoint
from tb_lr_plugin._record.faults import Faults
from tb_lr_plugin._record.recording import Recording
from tb_lr_plugin._record.settings import Settings
from tb_lr_plugin._record.values import checked_count


@dataclass(frozen=True, eq=False, repr=False)
class PreviewResult(Series):
    """The learning rates that a schedule will give, as `preview` computed them.

    Its own steps and values are those of the largest parameter group.
    """

    #: The planned rates of every group, the largest first.
    groups: dict[str, Series]
    _run: RunData = field(kw_only=True)

    def __repr__(self) -> str:
        return "\n".join(self._sentences())

    def _repr_svg_(self) -> str:
        """Draws each parameter group's planned learning rate as a chart for a notebook."""
        return sketch(self.groups)

    def _repr_html_(self) -> str:
        """Shows the chart in a notebook, with the schedule's summary and problems below it."""
        return self._repr_svg_() + "".join(map(markup.paragraph, self._sentences()))

    def _sentences(self) -> list[str]:
        """Returns a sentence that sums up the schedule, and one for each problem or note on it."""
        return [story(self._run) or "The plan has no finite rate.", *map(str, findings(self._run))]


def preview(
    schedule: object, steps: int, log_dir: str | os.PathLike[str] | None = None
) -> PreviewResult:
    """Computes a schedule's learning rate at each of `steps` updates, and leaves it unchanged.

    The result has `.steps` and `.values`, and `.groups` for an optimizer with several. It prints
    as a sentence with any findings, and shows as a chart in a notebook.

    Args:
        schedule: A Keras or optax schedule or a function, of which update k gets `schedule(k - 1)`;
            or a torch scheduler, taken to be stepped after every update from where it stands.
        steps: The length of the run, in optimizer updates.
        log_dir: A run's folder. The plan shows in the tab, and training there is compared with it.

    Raises:
        ValueError: The schedule depends on a metric, so it has no plan.

    Example:
        preview(keras.optimizers.schedules.CosineDecay(1e-3, 10_000), steps=10_000)
    """
    steps = checked_count("steps", steps, 1)
    settings = None if log_dir is None else Settings.checked(log_dir, "val_loss", "min", 0)

    planned = sorted(schedules.planned(schedule, steps), key=lambda pair: -(pair[0].weights or 0))
    groups = {group.name: group for group, _ in planned}
    rates = {group.name: series for group, series in planned}
    largest = planned[0][1]
    setup = Setup(last_step=int(largest.steps[0]) + steps - 1)
    if settings:
        recording = Recording(settings, Faults(), ranks.is_writer)
        session = recording.begin_at(StartingPoint(step=0))
        session.set_up(setup)
        for group in groups.values():
            session.describe(group)
        session.plan(rates, preview=True)
        recording.close(None)

    curves = {name: Curve.of(series) for name, series in rates.items()}
    run = RunData("", (Segment(0, 0, 0, plan=curves, groups=groups, setup=setup),))
    return PreviewResult(largest.steps, largest.values, rates, _run=run)
