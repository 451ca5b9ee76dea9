"""Joins the analysis of a log to the state of its checkpoints' files.

`_analysis` ranks candidates and words the results. The functions here look at the files for it,
on every call, since checkpoints come and go while a log stays as it is. Those that give advice
take the `interface` that will show it, so that an option is spelled as the user types it there.
"""

import functools
from collections.abc import Collection, Iterable, Iterator

from tb_lr_plugin._analysis import account, best, directions, export
from tb_lr_plugin._analysis.account import Account, Files, Offer
from tb_lr_plugin._analysis.advice import Interface
from tb_lr_plugin._analysis.best import Winner
from tb_lr_plugin._analysis.findings import Finding, Review, findings, review
from tb_lr_plugin._analysis.model import CheckpointInfo, CheckpointLocation, RunData
from tb_lr_plugin._format.records import Mode


def account_of(
    run: RunData, metric: str | None, mode: Mode | None, interface: Interface = Interface.PYTHON
) -> Account:
    """Returns what became of the run's best by this metric, with a fresh look at its files."""
    return account.account(run, metric, mode, _files(interface))


def latest_of(run: RunData) -> Offer | None:
    """Returns the offer of the run's newest checkpoint that can be restored, if it has one."""
    return account.latest(run, _files())


def best_in_run(run: RunData, metric: str, mode: Mode, restorable: bool = False) -> Winner | None:
    """Returns the run's best or, with `restorable`, the best whose checkpoint can be restored."""
    choose = account.best_restorable if restorable else account.best_of
    return choose(run, metric, mode, _files())


def best_of_runs(
    runs: Collection[RunData],
    metric: str | None,
    mode: str | None,
    restorable: bool = False,
    interface: Interface = Interface.PYTHON,
) -> Winner | None:
    """Returns the best of all these runs, by the given metric and mode or the default ones.

    Raises NotFoundError for an unknown metric, and ValueError for an unknown direction.
    """
    metric = best.choose_metric(runs, metric)
    chosen = best.choose_mode(runs, metric or "", mode)
    if metric is None:
        return None
    if chosen is None:
        question = directions.question(runs, metric)
        raise ValueError(f"{question} Set {interface.spell('mode')} to 'min' or 'max'.")
    return best.best_among((best_in_run(run, metric, chosen, restorable) for run in runs), chosen)


def all_findings(run: RunData, interface: Interface = Interface.PYTHON) -> list[Finding]:
    """Returns the run's findings, including those that look at its checkpoints' files."""
    return findings(run, _files(interface))


def review_of(run: RunData, interface: Interface = Interface.PYTHON) -> Review:
    """Returns `all_findings` together with the checks that could not run."""
    return review(run, _files(interface))


def export_table(runs: Iterable[RunData], form: export.Format) -> Iterator[bytes]:
    """Streams these runs as one table. A run's checkpoints are looked up when its turn comes."""
    return export.export(((run, _locations(run)) for run in runs), form)


def _locations(run: RunData) -> dict[CheckpointInfo, CheckpointLocation]:
    return {saved: saved.locate() for _, saved in run.checkpoints()}


def _files(interface: Interface = Interface.PYTHON) -> Files:
    """Returns a view that looks at each checkpoint once, so that an account's sentences agree."""
    return Files(functools.cache(lambda saved: saved.locate()), interface)
