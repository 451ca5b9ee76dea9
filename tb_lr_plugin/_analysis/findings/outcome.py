"""`run-failed` and `run-interrupted`: how the run ended."""

from tb_lr_plugin._analysis.findings.course import CheckedRun
from tb_lr_plugin._analysis.findings.finding import Finding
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


def how_it_ended(run: RunData) -> str | None:
    """A few words, such as "finished", "stopped by Ctrl-C" or "failed with MemoryError".

    None if the log does not say: the run is still going or was killed, or the log is not ours.
    """
    last = run.active[-1] if run.active else None
    if last is None or last.outcome is None:
        return None
    if last.outcome != "interrupted":
        return "finished" if last.outcome == "finished" else "stopped early"
    if _failed(last):
        return f"failed with {last.error}"
    return _STOPS.get(last.error or "", "interrupted")


def check(checked: CheckedRun) -> Finding | None:
    last = checked.last
    if last.outcome != "interrupted":
        return None
    planned = f" of {last.setup.last_step:,}" if last.setup.last_step else ""
    words = f"{how_it_ended(checked.run)} at {checked.at(last.end)}{planned}"
    if _failed(last):
        said = f": {last.error_message}" if last.error_message else "."
        return Finding("run-failed", last.end, f"The run {words}{said}")
    why = "" if last.error else " The log does not say by what."
    return Finding("run-interrupted", last.end, f"The run was {words}.{why}", problem=False)


def _failed(segment: Segment) -> bool:
    return segment.error is not None and segment.error not in _STOPS
