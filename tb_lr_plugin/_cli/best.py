"""`tb-lr best`."""

import click

from tb_lr_plugin._analysis import sweeps
from tb_lr_plugin._analysis.account import Offer
from tb_lr_plugin._analysis.best import NotFoundError, Winner
from tb_lr_plugin._analysis.model import CheckpointInfo, RunData
from tb_lr_plugin._cli import choice, common
from tb_lr_plugin._format.records import to_number


@click.command()
@common.reads_logs
@common.run_option
@common.metric_option
@common.mode_option
@click.option("--restorable", is_flag=True, help="The best whose checkpoint can be restored.")
@choice.latest_option
@common.json_option
@click.option("--path", "as_path", is_flag=True, help="Print only the checkpoint's path.")
def best(
    runs: common.Runs,
    run: str | None,
    metric: str | None,
    mode: str | None,
    restorable: bool,
    latest: bool,
    as_json: bool,
    as_path: bool,
) -> None:
    """Name the best epoch and its checkpoint.

    \b
    Examples:
      tb-lr best runs
      tb-lr best runs --run cosine --metric val_accuracy --json
      python train.py --resume "$(tb-lr best runs/cosine --latest --path)"
    """
    if as_json and as_path:
        raise click.UsageError("Pass --json or --path, not both.")
    selected = common.select(runs, run)
    if choice.wants_latest(selected, metric, latest):
        chosen, offer = choice.latest(selected)
        _print_latest(chosen, offer, as_json, as_path)
        caveats = choice.caveats(runs, chosen)
    else:
        winner = choice.best(selected, metric, mode, restorable)
        _print_best(selected, winner, as_json, as_path)
        caveats = choice.caveats(runs, winner.run, winner)
    for sentence in caveats:
        (common.remark if as_json or as_path else common.say)(sentence)


def as_fields(winner: Winner) -> dict[str, object]:
    """Returns a best score, with its run, metric, step, epoch and checkpoint, as a JSON dict."""
    fields = {name: getattr(winner, name) for name in ("metric", "mode", "value", "step", "epoch")}
    checkpoint = winner.checkpoint and _checkpoint_fields(winner.checkpoint)
    return {"run": winner.run.name, **fields, "checkpoint": checkpoint}


def _print_best(runs: list[RunData], winner: Winner, as_json: bool, as_path: bool) -> None:
    """Prints the best score of these runs and its checkpoint: in words, as JSON or as a path."""
    where = winner.checkpoint.locate() if winner.checkpoint else None
    if as_json:
        common.print_json(as_fields(winner))
    elif as_path:
        if where is None or not where.restorable:
            raise NotFoundError(f"{choice.why_not(runs, winner)} See --restorable.")
        common.print_path(where.path)
    else:
        common.say(choice.describe_best(winner))
        if where and where.restorable:
            common.say(f"{where.path} ({where.status})")
        else:
            common.say(choice.why_not(runs, winner))
        _, remarks = sweeps.compare_with_remarks(runs, winner.metric, winner.mode)
        if sentence := remarks.get(winner.run.name):
            common.say(sentence)


def _print_latest(run: RunData, offer: Offer, as_json: bool, as_path: bool) -> None:
    """Prints the newest checkpoint that can be restored: in words, as JSON or as a path."""
    saved, where = offer.checkpoint, offer.location
    if as_json:
        unranked = dict.fromkeys(("metric", "mode", "value"))
        fields = {"step": saved.step, "epoch": saved.epoch, "checkpoint": _checkpoint_fields(saved)}
        common.print_json({"run": run.name, **unranked, **fields})
    elif as_path:
        common.print_path(where.path)
    else:
        common.say(f"{choice.describe(run, saved.epoch, saved.step)}, the latest")
        common.say(f"{where.path} ({where.status})")


def _checkpoint_fields(saved: CheckpointInfo) -> dict[str, object]:
    """Returns a checkpoint's current path and status, step, epoch and metrics as a JSON dict."""
    where = saved.locate()
    return {
        "path": where.path,
        "step": saved.step,
        "epoch": saved.epoch,
        "metrics": {name: to_number(value) for name, value in saved.metrics.items()},
        "status": where.status,
    }
