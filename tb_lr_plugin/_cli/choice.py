"""The checkpoint that `best`, `snippet` and `copy` are about, or why there is none."""

import shlex
from collections.abc import Sequence

import click

from tb_lr_plugin._analysis.account import (
    Account,
    Offer,
    caveat,
    format_value,
    match_doubt,
    spoiled,
)
from tb_lr_plugin._analysis.advice import Interface
from tb_lr_plugin._analysis.best import NotFoundError, Winner, choose_metric, choose_mode
from tb_lr_plugin._analysis.findings import how_it_ended, in_sweep
from tb_lr_plugin._analysis.model import CheckpointInfo, RunData
from tb_lr_plugin._analysis.sweeps import outcomes_in_sweeps
from tb_lr_plugin._checkpoints.restorable import account_of, best_of_runs, latest_of
from tb_lr_plugin._cli import common
from tb_lr_plugin._format.records import Mode
from tb_lr_plugin._words import printable

latest_option = click.option(
    "--latest", is_flag=True, help="The newest checkpoint that can be restored, not the best."
)

#: An error stays readable with the accounts of this many runs.
_MOST_RUNS = 3
#: How many rival metrics are named. More would push the answer out of sight.
_MOST_RIVALS = 10


def wants_latest(runs: Sequence[RunData], metric: str | None, asked: bool) -> bool:
    """Whether to use the latest checkpoint: it was asked for, or the runs monitor no metric."""
    if asked or choose_metric(runs, metric):
        return asked
    accounts = (account_of(run, None, None) for run in runs)
    if told := next((told for told in accounts if told.state == "unmonitored"), None):
        common.remark(f"{_of_run(runs, told.run)}{told.reason} Using the latest checkpoint.")
    return told is not None


def latest(runs: Sequence[RunData]) -> tuple[RunData, Offer]:
    """Returns the newest checkpoint that can be restored, with its run. Raises NotFoundError."""
    found = [(run, offer) for run in runs if (offer := latest_of(run))]
    if not found:
        raise NotFoundError(_why_none(runs, None, None, with_reason=False))
    run, offer = max(found, key=lambda pair: pair[1].segment.ended_at)
    if offer.doubt:
        common.remark(f"{offer.sentence} {offer.doubt}")
    return run, offer


def best(
    runs: Sequence[RunData], metric: str | None, mode: str | None, restorable: bool = False
) -> Winner:
    """Returns these runs' best score with its checkpoint, or raises NotFoundError with why not."""
    if winner := _find_best(runs, metric, mode, restorable):
        return winner
    if restorable and (winner := _find_best(runs, metric, mode)):
        raise NotFoundError(why_not(runs, winner))
    metric = choose_metric(runs, metric)
    direction = choose_mode(runs, metric or "", mode)
    raise NotFoundError(_why_none(runs, metric, direction, with_reason=True))


def describe(run: RunData, epoch: int | None, step: int) -> str:
    """Names a point of a run, such as "cosine: epoch 3, step 30"."""
    return f"{common.run_name(run)}: {'' if epoch is None else f'epoch {epoch}, '}step {step}"


def describe_best(winner: Winner) -> str:
    """Names a best with its score, such as "cosine: epoch 3, step 30, val_loss 0.25"."""
    where = describe(winner.run, winner.epoch, winner.step)
    return f"{where}, {winner.metric} {format_value(winner.value)}"


def died(run: RunData) -> bool:
    """Whether the run's latest attempt was interrupted."""
    return bool(run.active) and run.active[-1].outcome == "interrupted"


def caveats(runs: common.Runs, run: RunData, winner: Winner | None = None) -> list[str]:
    """Returns warnings to print with a chosen checkpoint.

    They say that the run did not finish, that the best score, its epoch's number or its match to a
    file is in doubt, or that the weights are bad. `runs` are all that were read.
    """
    death = f"The run did not finish ({how_it_ended(run)} at step {run.steps})."
    sentences = [death if died(run) else None, caveat(winner) if winner else None]
    sentences += [run.epoch_doubt, death_in_sweep(runs, run)]
    if winner and (saved := winner.checkpoint):
        sentences.append(match_doubt(saved, saved.locate()))
        sentences.append(spoiled(run, winner.segment, saved, None))
    return list(filter(None, sentences))


def death_in_sweep(runs: common.Runs, run: RunData) -> str | None:
    """Returns a warning if only the others of its sweep, among `runs`, show that a run is dead."""
    outcome = outcomes_in_sweeps(runs.values()).get(run.name)
    return next((finding.message for finding in in_sweep(run, [], outcome)), None)


def why_not(runs: Sequence[RunData], winner: Winner) -> str:
    """Returns a message on why the best score's checkpoint cannot be restored, and which can."""
    told = account_of(winner.run, winner.metric, winner.mode, Interface.CLI)
    sentences = [told.reason, told.instead, _how_to_get(runs, told)]
    other = best_of_runs(runs, winner.metric, winner.mode, restorable=True)
    if other and other.run is not winner.run:
        sentences.append(f"Of all runs, the best that can be restored is {describe_best(other)}.")
    return " ".join(filter(None, sentences))


def _find_best(
    runs: Sequence[RunData], metric: str | None, mode: str | None, restorable: bool = False
) -> Winner | None:
    """Returns the best score of these runs, with its checkpoint, or None.

    If the metric was chosen by default, it names the alternatives on stderr. An unknown direction
    is a usage error.
    """
    try:
        winner = best_of_runs(runs, metric, mode, restorable, Interface.CLI)
    except ValueError as error:
        raise click.UsageError(printable(str(error))) from error
    if winner and metric is None and (rivals := winner.run.rival_metrics):
        others = ", ".join(rivals[:_MOST_RIVALS]) + (", ..." if len(rivals) > _MOST_RIVALS else "")
        common.remark(f"This goes by {winner.metric}. To go by another, give --metric: {others}.")
    return winner


def _why_none(
    runs: Sequence[RunData], metric: str | None, mode: Mode | None, with_reason: bool
) -> str:
    """Returns the error message for when no checkpoint was chosen, about the first few runs.

    It says what each can restore instead and, `with_reason`, why it has no best score.
    """
    sentences = []
    for run in runs[:_MOST_RUNS]:
        told = account_of(run, metric, mode, Interface.CLI)
        instead = told.instead if told.offers or not with_reason else ""
        reason = told.reason if with_reason else ""
        if reason and told.state == "no-metric" and told.run.metric_names:
            reason += " Choose one with --metric."
        parts = (reason, instead, _how_to_get(runs, told))
        sentences.append(_of_run(runs, told.run) + " ".join(filter(None, parts)))
    if len(runs) > _MOST_RUNS:
        sentences.append(f"Pass --run to hear of one of the {len(runs) - _MOST_RUNS} others.")
    return " ".join(sentences)


def _how_to_get(runs: Sequence[RunData], told: Account) -> str:
    """Returns a hint on the `tb-lr snippet` options that select the first suggested checkpoint.

    It is "" if `told` suggests none.
    """
    if not told.offers:
        return ""
    first = told.offers[0]
    option = f"--step {first.checkpoint.step}"
    if first.kind == "unmatched":
        option = f"--file {shlex.quote(first.name)}"
    elif _is_named_by_epoch(told.run, first.checkpoint):
        option = f"--epoch {first.checkpoint.epoch}"
    run = f"--run {shlex.quote(told.run.name)} " if len(runs) > 1 else ""
    code = "its code" if len(told.offers) == 1 else "the code of the first"
    return f"For {code}, pass {run}{option} to `tb-lr snippet`."


def _is_named_by_epoch(run: RunData, saved: CheckpointInfo) -> bool:
    """Whether `--epoch` picks this checkpoint: the run saved at no other step of its epoch."""
    steps = {other.step for _, other in run.checkpoints() if other.epoch == saved.epoch}
    return saved.epoch is not None and len(steps) == 1


def _of_run(runs: Sequence[RunData], run: RunData) -> str:
    """Returns "name: " to put before a sentence on one of several runs, and else ""."""
    return f"{common.run_name(run)}: " if len(runs) > 1 else ""
