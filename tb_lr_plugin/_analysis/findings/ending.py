"""`run-failed` and `run-interrupted`: how the run ended."""

from tb_lr_plugin._analysis.findings.course import CheckedRun
from tb_lr_plugin._analysis.findings.needs import OWN_LOG
from tb_lr_plugin._analysis.findings.rule import Detection, Need, rule
from tb_lr_plugin._analysis.model import RunData, Segment

# The exceptions by which a person, a tuner or a cluster stops a run on purpose.
_STOPS = {
    "KeyboardInterrupt": "stopped by Ctrl-C",
    "TrialPruned": "pruned",
    "SIGTERMException": "stopped by SIGTERM",
    "SystemExit": "stopped by sys.exit",
    "GeneratorExit": "interrupted",
    "CancelledError": "cancelled",
}
_AN_END = Need(
    "an end",
    "the run is still going, or was killed",
    lambda checked: checked.last.outcome,
    after=OWN_LOG,
)


def how_it_ended(run: RunData) -> str | None:
    """Returns words such as "finished", "stopped by Ctrl-C" or "failed with MemoryError".

    The result is None if the log does not say how the run ended: the run is still going or was
    killed, or the log is not ours.
    """
    last = run.active[-1] if run.active else None
    if last is None or last.outcome is None:
        return None
    if last.outcome != "interrupted":
        return "finished" if last.outcome == "finished" else "stopped early"
    if _failed(last):
        return f"failed with {last.error}"
    return _STOPS.get(last.error or "", "interrupted")


@rule(
    "run-failed",
    topic="run",
    needs=(_AN_END,),
    doc="""
    An exception ended the last attempt.

    A killed run looks like one that is still going. The Hugging Face Trainer does not tell a
    callback of an exception, so one that your code catches counts as an interruption with no cause.
    """,
)
def failed(checked: CheckedRun) -> Detection | None:
    """Detects a run that ended with an exception, other than a deliberate stop such as Ctrl-C."""
    last = checked.last
    if last.outcome != "interrupted" or not _failed(last):
        return None
    said = f": {last.error_message}" if last.error_message else "."
    return Detection(last.end, f"The run {_how_and_where(checked)}{said}")


@rule(
    "run-interrupted",
    topic="run",
    doc="Ctrl-C, `sys.exit` or a pruned trial ended the run, or the cause is not known. A note.",
)
def interrupted(checked: CheckedRun) -> Detection | None:
    """Notes a run that was cut short by Ctrl-C, `sys.exit`, pruning or an unknown cause."""
    last = checked.last
    if last.outcome != "interrupted" or _failed(last):
        return None
    why = "" if last.error else " The log does not say by what."
    return Detection(last.end, f"The run was {_how_and_where(checked)}.{why}", problem=False)


def _how_and_where(checked: CheckedRun) -> str:
    """Returns words for the run's end, such as "pruned at step 40 of 100"."""
    last = checked.last
    planned = f" of {last.setup.last_step:,}" if last.setup.last_step else ""
    return f"{how_it_ended(checked.run)} at {checked.at(last.end)}{planned}"


def _failed(segment: Segment) -> bool:
    """Whether an exception ended the segment that is no deliberate stop."""
    return segment.error is not None and segment.error not in _STOPS
