"""`best-not-restorable`: the account of the best by the monitored metric, where it is bad news."""

from tb_lr_plugin._analysis.account import account, describe, may_yet_be_saved
from tb_lr_plugin._analysis.best import choose_mode
from tb_lr_plugin._analysis.findings.course import CheckedRun
from tb_lr_plugin._analysis.findings.rule import Detection, rule


@rule(
    "best-not-restorable",
    topic="checkpoints",
    reads_files=True,
    doc="""
    The best was never saved, could not be kept, is gone, or holds no model.

    The files are looked at each time, and the message names what can be restored instead. In a log
    that we did not write this is only a note, since such a log does not record saves. It is silent
    for a run that saves nothing or monitors no metric, and for a best at the latest validation of a
    run that has not ended.
    """,
)
def not_restorable(checked: CheckedRun) -> Detection | None:
    """Detects that the best weights have no usable checkpoint, and says why and what is left."""
    run, files = checked.run, checked.files
    if run.monitor is None or files is None:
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
            advice = f" If it was moved, give its folder as {files.folder_option}."
    what = f"cannot be restored: {told.cause}"
    if told.state == "unmatched":
        what = "could not be matched to a checkpoint."
    return Detection(
        winner.step,
        f"The best, {describe(winner)}, {what}{advice} {told.instead}",
        # A third-party log does not record saves, so the file may have a name that tells nothing.
        problem=not run.as_logged,
    )
