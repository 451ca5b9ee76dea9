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
    """Returns a run's best score, whether its checkpoint still exists, and what else can be loaded.

    The files are looked up anew on each call.
    """
    return account.account(run, metric, mode, _files(interface))


def ranked_accounts(
    runs: Iterable[RunData],
    metric: str | None,
    mode: Mode | None,
    interface: Interface = Interface.PYTHON,
) -> list[Account]:
    """Returns `account_of` each run, the best run first and those with no best score last."""
    accounts = [account_of(run, metric, mode, interface) for run in runs]
    return directions.best_first(accounts, lambda a: a.best.value if a.best else None, mode)


def latest_of(run: RunData) -> Offer | None:
    """Returns the run's newest checkpoint that can be restored, with its location, or None."""
    return account.latest(run, _files())


def best_in_run(run: RunData, metric: str, mode: Mode, restorable: bool = False) -> Winner | None:
    """Returns a run's best value of a metric, with its step and checkpoint, or None.

    With `restorable`, only values whose checkpoint can be restored count.
    """
    choose = account.best_restorable if restorable else account.best_of
    return choose(run, metric, mode, _files())


def best_of_runs(
    runs: Collection[RunData],
    metric: str | None,
    mode: str | None,
    restorable: bool = False,
    interface: Interface = Interface.PYTHON,
) -> Winner | None:
    """Returns the best value of a metric over all these runs, with its run and checkpoint, or None.

    The metric and the mode have defaults. With `restorable`, only values whose checkpoint can be
    restored count. Raises NotFoundError for an unknown metric, and ValueError for an unknown
    direction.
    """
    metric = best.choose_metric(runs, metric)
    chosen = best.choose_mode(runs, metric or "", mode)
    if metric is None:
        return None
    if chosen is None:
        raise ValueError(directions.request_for_mode(runs, metric, interface))
    return best.best_among((best_in_run(run, metric, chosen, restorable) for run in runs), chosen)


def all_findings(run: RunData, interface: Interface = Interface.PYTHON) -> list[Finding]:
    """Runs all diagnostic checks on a run, also those on its files, and returns what they found."""
    return findings(run, _files(interface))


def review_of(run: RunData, interface: Interface) -> Review:
    """Runs all diagnostic checks on a run, and returns their findings and the checks left unrun."""
    return review(run, _files(interface))


def export_table(runs: Iterable[RunData], form: export.Format) -> Iterator[bytes]:
    """Streams the runs' logged points and checkpoints as one CSV or JSON table.

    A run's checkpoint files are looked up when its turn comes.
    """
    return export.export(((run, _locations(run)) for run in runs), form)


def _locations(run: RunData) -> dict[CheckpointInfo, CheckpointLocation]:
    """Looks up the current path and status of each of a run's checkpoints."""
    return {saved: saved.locate() for _, saved in run.checkpoints()}


def _files(interface: Interface = Interface.PYTHON) -> Files:
    """Returns a caching lookup of checkpoint files, so that one report sees one state of them."""
    return Files(functools.cache(lambda saved: saved.locate()), interface)
