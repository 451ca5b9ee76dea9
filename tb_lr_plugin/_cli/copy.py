"""`tb-lr copy`."""

import click

from tb_lr_plugin._checkpoints import handoff
from tb_lr_plugin._checkpoints.restorable import account_of
from tb_lr_plugin._cli import choice, common
from tb_lr_plugin._words import printable


@click.command()
@common.reads_logs
@click.argument("dest")
@common.run_option
@common.metric_option
@common.mode_option
@choice.latest_option
@click.option("--force", is_flag=True, help="Replace another checkpoint that is at DEST.")
def copy(
    runs: common.Runs,
    dest: str,
    run: str | None,
    metric: str | None,
    mode: str | None,
    latest: bool,
    force: bool,
) -> None:
    """Copy the best checkpoint that can be restored to DEST, and print its path there.

    The copy appears only once it is whole and matches what was saved.

    \b
    Examples:
      tb-lr copy runs model.keras
      tb-lr copy runs/cosine serving/checkpoint --latest --force
    """
    if not dest or "://" in dest:
        raise click.UsageError("DEST must be a local path. To reach a bucket, upload the copy.")
    selected = common.select(runs, run)
    if choice.wants_latest(selected, metric, latest):
        chosen, offer = choice.latest(selected)
        segment, saved = offer.segment, offer.checkpoint
        what = choice.describe(chosen, saved.epoch, saved.step)
        caveats = choice.caveats(runs, chosen)
    else:
        winner = choice.best(selected, metric, mode, restorable=True)
        assert winner.checkpoint
        segment, saved, what = winner.segment, winner.checkpoint, choice.describe_best(winner)
        top = choice.best(selected, winner.metric, winner.mode)
        if top.value != winner.value:
            reason = account_of(top.run, top.metric, top.mode).reason
            common.remark(f"Warning: The best is {choice.describe_best(top)}. {reason}")
        caveats = choice.caveats(runs, winner.run, winner)
    try:
        done = handoff.hand_off(segment, saved, dest, force)
    except handoff.OccupiedError as error:
        message = printable(f"{error} Pass --force to replace it.")
        raise click.ClickException(message) from error
    except (handoff.HandOffError, OSError) as error:
        raise click.ClickException(f"Nothing was copied: {printable(str(error))}") from error
    common.remark(f"{'Copied' if done.copied else 'Already there:'} {what}.")
    for sentence in (*caveats, *done.remarks):
        common.remark(sentence)
    common.print_path(done.path)
