"""Builds the overview: the ranked list of runs, with each one's best and findings."""

import statistics
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np
from msgspec.structs import asdict, replace

from tb_lr_plugin._analysis.account import Account, caveat, offered
from tb_lr_plugin._analysis.advice import Interface
from tb_lr_plugin._analysis.best import (
    Winner,
    all_metrics,
    best_of_run,
    choose_metric,
    choose_mode,
    spelling,
)
from tb_lr_plugin._analysis.directions import best_first
from tb_lr_plugin._analysis.model import CheckpointLocation, RunData
from tb_lr_plugin._analysis.outcome import Kind, outcome_of
from tb_lr_plugin._analysis.per_run import per_run
from tb_lr_plugin._analysis.smoothing import suggested_weight
from tb_lr_plugin._analysis.story import story
from tb_lr_plugin._checkpoints.restorable import account_of, best_in_run
from tb_lr_plugin._format.rate_finder import RangeTest
from tb_lr_plugin._format.records import Mode, to_number
from tb_lr_plugin._server import answers, schema, sweeps
from tb_lr_plugin._server.palette import Palette
from tb_lr_plugin._storage import paths

#: A brief overview lists as many runs as the tab draws at first.
BRIEF_RUNS = 25
#: Diagnosing up to this many runs takes a fraction of a second, so their overview is never brief.
QUICK_RUNS = 75


@dataclass(frozen=True)
class Overviews:
    """A builder of the tab's ranked list of runs, which keeps each run's colour across requests."""

    log_dir: str | None
    palette: Palette = field(default_factory=Palette)

    def of(
        self,
        runs: Collection[RunData],
        metric: str | None,
        mode: Mode | None,
        range_tests: Mapping[str, RangeTest],
        *,
        brief: bool = False,
        all_read: bool = True,
    ) -> schema.Overview:
        """Builds the list of runs ranked by the metric, with their summaries and their sweeps.

        With `brief`, a long list is cut to its best runs, and no runs are compared. `all_read` is
        false while further runs are still being read.
        """
        self.palette.add(run.name for run in runs)
        listed, comparison = _ranked(list(runs), metric, mode), schema.Comparison()
        if brief and len(runs) > QUICK_RUNS:
            listed = listed[:BRIEF_RUNS]
        else:
            comparison = sweeps.comparison(runs, metric, mode, range_tests)
            if all_read:
                self._hand_out_colours(runs, (metric, mode), comparison)
        points = (point for sweep in comparison.sweeps for point in sweep.points)
        outcomes = {run.name: run.outcome for point in points for run in point.runs}
        return schema.Overview(
            **asdict(comparison),
            metric=metric,
            mode=mode,
            metrics=all_metrics(runs),
            runs=[self._summary(run, metric, mode, outcomes.get(run.name)) for run in listed],
            unlisted=len(runs) - len(listed),
            smoothing=_smoothing(runs, metric),
            log_dir=self._folder,
        )

    @property
    def _folder(self) -> str | None:
        """The log directory's normalized path, or None if there is none."""
        return paths.normalized(self.log_dir) if self.log_dir else None

    def _hand_out_colours(
        self,
        runs: Collection[RunData],
        choice: tuple[str | None, Mode | None],
        found: schema.Comparison,
    ) -> None:
        """Assigns the runs their colours, so that the repeats of one setting in a sweep share one.

        `found` has the sweeps under the metric and mode in `choice`. Unless those are the defaults,
        the sweeps are worked out again, so that colours do not depend on the user's choice.
        """
        metric = choose_metric(runs, None)
        default = metric, choose_mode(runs, metric or "", None)
        if choice != default:
            found = sweeps.comparison(runs, *default, {})
        self.palette.hand_out(found.sweeps)

    def _summary(
        self, run: RunData, metric: str | None, mode: Mode | None, in_sweep: Kind | None
    ) -> schema.RunSummary:
        """Builds a run's row in the list: its best value and checkpoint, progress and findings.

        `in_sweep` is how the run ended, as judged within its learning-rate sweep.
        """
        told = account_of(run, metric, mode, Interface.TAB)
        best, fallback = _best(told, told.best, told.location), None
        if told.best and told.state != "restorable":
            fallback = _best(
                told, best_in_run(run, told.best.metric, told.best.mode, restorable=True)
            )
        return schema.RunSummary(
            name=run.name,
            label=(paths.base_name(self._folder or "") or ".") if run.name == "." else run.name,
            color=self.palette.order[run.name],
            swatch=self.palette.swatch(run.name),
            best=best,
            best_restorable=fallback,
            account=_account(told),
            outcome=in_sweep or outcome_of(run).kind,
            last=_last(run, spelling(run, metric or "") or ""),
            steps=run.steps,
            epochs=_epochs(run),
            notes=list(run.notes),
            story=story(run),
            findings=answers.findings(run, outcome=in_sweep),
        )


def _ranked(runs: list[RunData], metric: str | None, mode: Mode | None) -> list[RunData]:
    """Sorts the runs with the best first, and those that have no best last."""
    if metric is None or mode is None:
        return runs
    return best_first(
        runs, lambda run: best.value if (best := best_of_run(run, metric, mode)) else None, mode
    )


def _smoothing(runs: Collection[RunData], metric: str | None) -> float:
    """Returns the default smoothing weight: the median of those suggested for each run's curve."""

    def points(run: RunData, name: str | None) -> int:
        return sum(len(part.metrics.get(name or "", ())) for part in run.active)

    weights = [
        suggested_weight(points(run, twin), points(run, spelling(run, metric or "")))
        for run in runs
        if (twin := answers.twin(run, metric))
    ]
    return statistics.median_low(weights or [0.0])


def _account(told: Account) -> schema.ShownAccount:
    """Converts the explanation of whether a run's best can be restored to a response's form.

    It includes the other checkpoints that are offered in its place.
    """
    offers = [
        schema.ShownOffer(
            offer.kind,
            answers.checkpoint(told.run, offer.checkpoint, offer.location),
            offered([offer]),
        )
        for offer in told.offers
        if offer.kind != "best"
    ]
    sentences = [told.reason if offers else told.text, caveat(told.best) if told.best else None]
    return schema.ShownAccount(
        state=told.state,
        summary=told.summary,
        text=" ".join(filter(None, sentences)),
        offers=offers,
        metrics=all_metrics([told.run]) if told.state == "no-metric" else [],
    )


def _best(
    told: Account, winner: Winner | None, where: CheckpointLocation | None = None
) -> schema.ShownBest | None:
    """Converts a run's best value and its checkpoint to a response's form; None without one.

    The checkpoint carries any caveat that `told` has on it.
    """
    if winner is None:
        return None
    saved = answers.checkpoint(winner.run, winner.checkpoint, where) if winner.checkpoint else None
    for offer in told.offers:
        if saved and offer.checkpoint is winner.checkpoint:
            saved = replace(saved, doubt=offer.doubt)
    return schema.ShownBest(
        run=winner.run.name,
        metric=winner.metric,
        mode=winner.mode,
        value=winner.value,
        step=winner.step,
        epoch=winner.epoch,
        checkpoint=saved,
    )


@per_run
def _last(run: RunData, metric: str) -> schema.Value | None:
    """The metric's latest value along the active segments, if it has one."""
    latest = next((found for part in run.active[::-1] if (found := part.metrics.get(metric))), None)
    return to_number(float(latest.values[-1])) if latest else None


@per_run
def _epochs(run: RunData) -> int | None:
    """How many epochs the run has completed; None if its log counts none."""
    scale = run.active[-1].scales.get("epoch") if run.active else None
    if scale is None:
        return None
    if run.separate_axes or scale.steps[0] == scale.steps[-1]:
        return int(scale.x[-1])
    return int(scale.to_x(np.array([run.steps]))[0] + 1e-9)
