"""Joins the analysis of a log to the state of its checkpoints' files.

`_analysis` ranks candidates and words the results. The functions here look at the files for it,
on every call, since checkpoints come and go while a log stays as it is.
"""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from tb_lr_plugin._analysis import best, export
from tb_lr_plugin._analysis.best import Winner
from tb_lr_plugin._analysis.findings import Finding, ending, findings, in_order
from tb_lr_plugin._analysis.model import CheckpointInfo, CheckpointLocation, RunData
from tb_lr_plugin._format.records import Mode


def best_in_run(run: RunData, metric: str, mode: Mode, restorable: bool = False) -> Winner | None:
    """The run's best or, with `restorable`, the best whose checkpoint can be restored.

    Where the best was saved more than once, a checkpoint that can be restored is preferred.
    """
    if restorable:
        return next(filter(can_restore, best.saved_candidates(run, metric, mode)), None)
    winner = best.best_of_run(run, metric, mode)
    top = best.peak(run, winner.metric, mode) if winner else None
    if winner is None or top is None or len(top.saves) < 2:
        return winner
    candidates = (replace(winner, checkpoint=saved) for saved in top.saves)
    return next(filter(can_restore, candidates), winner)


def best_of_runs(
    runs: Collection[RunData], metric: str | None, mode: str | None, restorable: bool = False
) -> Winner | None:
    """Raises NotFoundError for an unknown metric, and ValueError for an unknown direction."""
    metric = best.choose_metric(runs, metric)
    chosen = best.choose_mode(runs, metric or "", mode)
    if metric is None:
        return None
    if chosen is None:
        raise ValueError(f"Is a low or a high {metric!r} better? Set mode to 'min' or 'max'.")
    return best.best_among((best_in_run(run, metric, chosen, restorable) for run in runs), chosen)


def can_restore(winner: Winner) -> bool:
    return winner.checkpoint is not None and winner.checkpoint.locate().restorable


def all_findings(run: RunData) -> list[Finding]:
    """The findings of the log, and `best-not-restorable` if it applies."""
    lost = ending.not_restorable(run, [saved.locate() for saved in ending.best_saves(run)])
    return in_order([*findings(run), *filter(None, [lost])])


def export_table(runs: Iterable[RunData], form: export.Format) -> Iterator[bytes]:
    """Streams the export. A run's checkpoints are looked up when its turn comes."""
    return export.export(((run, _locations(run)) for run in runs), form)


def _locations(run: RunData) -> dict[CheckpointInfo, CheckpointLocation]:
    return {saved: saved.locate() for _, saved in run.checkpoints()}
