"""`best-not-restorable`: the account of the best by the monitored metric, where it is bad news."""

from tb_lr_plugin._analysis.account import Files, account, describe, may_yet_be_saved
from tb_lr_plugin._analysis.best import choose_mode
from tb_lr_plugin._analysis.findings.finding import Finding
from tb_lr_plugin._analysis.model import RunData


def check(run: RunData, files: Files) -> Finding | None:
    if run.monitor is None:
        return None
    told = account(run, run.monitor, choose_mode([run], run.monitor, None), files)
    winner = told.best
    if winner is None or told.state == "restorable":
        return None
    advice = ""
    if not winner.not_kept:
        if not (run.checkpoints() or run.unmatched):
            return None  # It only records, or its checkpoints are not here.
        if told.state != "gone" and may_yet_be_saved(winner):
            return None
        if told.state == "not-saved":
            if winner.step == 0 < run.steps:
                return None  # The weights that the run began with.
            advice = " Save after each validation, with keep_best=1."
        elif told.location and told.location.routine:
            advice = " With keep_best=1 a copy of the best is kept."
        elif told.location and told.location.status == "missing":
            advice = " If it was moved, give its folder as checkpoint_dir."
    what = f"cannot be restored: {told.cause}"
    if told.state == "unmatched":
        what = "could not be matched to a checkpoint."
    return Finding(
        "best-not-restorable",
        winner.step,
        f"The best, {describe(winner)}, {what}{advice} {told.instead}",
        # A third-party log does not record saves, so the file may have a name that tells nothing.
        problem=not run.as_logged,
    )
