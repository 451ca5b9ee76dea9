"""The checks that a log has too little for, so that "no problems" says how much it means."""

from collections.abc import Iterator
from dataclasses import dataclass

from tb_lr_plugin._analysis.findings.course import CheckedRun
from tb_lr_plugin._analysis.findings.losses import loss_names
from tb_lr_plugin._analysis.model import RunData

_OF_THE_RATE = (
    *("rate-zero", "warmup-unfinished", "decay-unfinished", "schedule-overrun"),
    *("decay-compounds", "schedule-restarted", "resume-jump"),
)
_OF_THE_SCHEDULER = (
    *("schedule-too-fast", "decay-cut-short", "scheduler-detached", "scheduler-not-restored"),
    *("schedule-undone", "rate-scaled-twice", "plateau-wrong-mode", "plateau-overfed"),
)
_OF_THE_OPTIMIZER = ("rate-overridden", "groups-alike", "group-empty", "updates-rounded")
_OF_THE_END = ("warmup-unfinished", "decay-unfinished", "decay-cut-short")


@dataclass(frozen=True)
class Unchecked:
    """Checks that could not run, for one reason."""

    codes: tuple[str, ...]
    #: A clause, such as "it has no learning rate".
    reason: str


def unchecked(run: RunData) -> list[Unchecked]:
    """Each code appears once, under the first reason that applies."""
    found: list[Unchecked] = []
    for codes, reason in _gaps(CheckedRun(run)) if run.active else ():
        said = {code for gap in found for code in gap.codes}
        if new := tuple(code for code in codes if code not in said):
            found.append(Unchecked(new, reason))
    return found


def _gaps(checked: CheckedRun) -> Iterator[tuple[tuple[str, ...], str]]:
    run, last = checked.run, checked.last
    inside = ("schedule-stuck", *_OF_THE_SCHEDULER, *_OF_THE_OPTIMIZER)
    if not checked.courses:
        yield (*_OF_THE_RATE, *inside, "off-plan"), "the log has no learning rate"
    if run.as_logged:
        yield (*inside, "off-plan", "run-failed"), "a third-party log has only rates and metrics"
    if not any(group.optimizer for group in last.groups.values()):
        yield inside, "no optimizer was watched"
    if any(seen.latest.scheduler_unseen for seen in checked.optimizers):
        reason = "the optimizer's scheduler was not found (pass it to `watch`)"
        yield ("schedule-stuck", *_OF_THE_SCHEDULER), reason
    if not checked.optimizers:
        reason = "the log has no record of the optimizer's and the scheduler's state"
        yield (
            ("scheduler-detached", "schedule-undone", "plateau-overfed", *_OF_THE_OPTIMIZER),
            reason,
        )
    elif not any(seen.latest.built_with for seen in checked.optimizers) and last.start:
        yield ("rate-overridden",), "the optimizer does not keep the rate that it was built with"
    if not any(course.complete for course in checked.courses):
        yield _OF_THE_END, "the log does not show where the run ends"
    if last.outcome is None:
        yield ("run-failed",), "the run is still going, or was killed"
    if not last.plan:
        yield ("off-plan",), "the run has no plan"
    if not loss_names(run):
        yield ("loss-diverged", "loss-flat"), "the log has no overall loss"
