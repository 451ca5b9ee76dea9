"""`schedule-restarted`: after a resume, the schedule plays again from its beginning."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from tb_lr_plugin._analysis.findings.course import CheckedRun, same_setup
from tb_lr_plugin._analysis.findings.declared import declared
from tb_lr_plugin._analysis.findings.needs import RATE
from tb_lr_plugin._analysis.findings.observed import repeats_epochs, schedulers_of
from tb_lr_plugin._analysis.findings.rule import Detection, rule
from tb_lr_plugin._analysis.findings.unfinished import OF_THE_SHAPE
from tb_lr_plugin._analysis.landmarks import shape
from tb_lr_plugin._analysis.marks import format_rate
from tb_lr_plugin._analysis.model import RunData, Segment
from tb_lr_plugin._analysis.series import Curve

#: How many rates of the two beginnings are compared, and how closely.
COMPARED, TOLERANCE = 50, 1e-4
#: The rate must jump by this share, or the resume has lost nothing.
JUMP = 0.01
#: A decay within this share of its peak from its floor is over, and another round is deliberate.
OVER = 0.01
#: Recipes commonly end their decay at a tenth of the peak, so near that it may have been over.
LOW_FLOOR = 0.15
#: Only so many of a third-party log's new files are looked at, since each costs a pass over it.
MAX_JOINTS = 20


@rule(
    "schedule-restarted",
    topic="resume",
    needs=(RATE,),
    explains=("resume-jump", "scheduler-not-restored", "optimizer-not-restored", *OF_THE_SHAPE),
    doc=f"""
    After a resume the rate jumps, and repeats the beginning of the run.

    The first {COMPARED} rates after the resume are compared with the run's first. The jump is taken
    as a new phase if the schedule, its settings or the number of weights changed, if the schedule
    is cyclic, or if its decay was over. In a third-party log, a resume is a new event file.

    A function does not say where it is meant to stop. If the attempt before finished at under
    {LOW_FLOOR:.0%} of the peak, the finding is therefore a note.
    """,
)
def restarted(checked: CheckedRun) -> Detection | None:
    """Detects a schedule that starts again from its beginning after training is resumed."""
    for name, earlier, resumed in resumes_of(checked.run, checked.run.groups):
        before = earlier[-1].rates[name].last_rate
        replay = _replay(earlier[0].rates[name], resumed.rates[name], before)
        if replay is None or is_deliberate(earlier, name, before):
            continue
        step, rate = replay
        if len(repeats_epochs([*earlier, resumed])) > 1:
            fix = "Pass initial_epoch to fit, which otherwise counts its epochs from the start."
        else:
            fix = (
                "Restore the optimizer and the scheduler with the weights, as the resume snippet "
                "does."
            )
        if doubt := may_have_been_over(earlier, name, before):
            fix = f"That is fine if a new round is meant. If not: {fix}"
        return Detection(
            step,
            f"{checked.rate_of(name)} went from {format_rate(before)} back to {format_rate(rate)} "
            f"after the resume at {checked.at(resumed.start)}, and repeats the beginning of the "
            f"run. {fix}",
            problem=not doubt,
        )
    return None


def resumes_of(
    run: RunData, groups: Iterable[str]
) -> Iterator[tuple[str, Sequence[Segment], Segment]]:
    """Yields each resume of each group: its name, the segments before, and the resumed segment.

    Only resumes under the group's present schedule count.
    """
    for name in groups:
        parts = same_setup([part for whole in run.active for part in _by_file(whole, name)], name)
        for index in range(1, len(parts)):
            yield name, parts[:index], parts[index]


def _by_file(segment: Segment, name: str) -> Iterator[Segment]:
    """Splits the rates of the group `name` at each new event file, and yields a segment for each.

    A new file may be the only sign of a resume in a third-party log.
    """
    start, rest = segment.start, segment.rates.get(name, Curve())
    for joint in segment.joints[:MAX_JOINTS]:
        part, rest = rest.split(joint - 1)
        if part:
            yield replace(segment, start=start, rates={name: part})
            start = joint - 1
    if rest:
        yield replace(segment, start=start, rates={name: rest})


def _replay(original: Curve, resumed: Curve, before: float) -> tuple[int, float] | None:
    """Returns the step and the rate at which `resumed` jumps to repeat the start of `original`.

    `before` is the last rate before the resume. The result is None if there is no such jump.
    """
    new = resumed.pieces[0].load()
    skip = 0
    if _near(new.values[0], before):
        # A restored optimizer keeps its rate until the new scheduler is first stepped.
        skip = int(np.argmax(new.values != new.values[0]))
        if _near(new.values[skip], before):
            return None
    old = original.pieces[0].load().values[skip : skip + COMPARED]
    again = new.values[skip : skip + len(old)]
    same = len(again) > 1 and np.allclose(again, old[: len(again)], rtol=TOLERANCE, atol=0)
    return (int(new.steps[skip]), float(again[0])) if same else None


def _near(rate: float, other: float) -> bool:
    """Whether two rates are nearly equal, within the share `JUMP`."""
    return bool(np.isclose(rate, other, rtol=JUMP, atol=0))


def is_deliberate(earlier: Sequence[Segment], name: str, before: float) -> bool:
    """Whether a jump from the rate `before` at a resume looks intended.

    It does if the group's `earlier` rates were constant or cyclic, or had finished their decay.
    """
    curves = [part.rates[name] for part in earlier]
    if all(curve.is_constant for curve in curves):
        return True  # Constant rates, which the user changes between attempts.
    rates = shape(Curve.joined(curves)).values
    meant = declared(earlier[-1].group(name))
    if meant.cyclic or not len(rates) or _function_was_over(earlier[-1], name):
        return True
    after_peak = rates[rates.argmax() :]
    peak = after_peak[0]
    cycles = (after_peak - np.minimum.accumulate(after_peak)).max() > JUMP * peak
    return bool(cycles or before - meant.floor(peak) <= OVER * peak)


def may_have_been_over(earlier: Sequence[Segment], name: str, before: float) -> bool:
    """Whether a schedule of unknown length, such as a lambda, may have ended before a resume.

    It may if the earlier training finished with its last rate, `before`, far under the peak.
    """
    last = earlier[-1]
    group = last.group(name)
    if group.schedule not in (None, "LambdaLR") or declared(group).length:
        return False
    peak = max(part.rates[name].outline.values.max() for part in earlier)
    return bool(last.outcome == "finished" and before <= LOW_FLOOR * peak)


def _function_was_over(segment: Segment, name: str) -> bool:
    """Whether the group's lambda schedule had reached the end of its decay by the segment's end."""
    for seen in schedulers_of(segment, name):
        latest = seen.sightings[-1]
        position = latest.state.position + (seen.pace or 0) * (segment.end - latest.step)
        if seen.decay_ends and position + 1 >= (1 - OVER) * seen.decay_ends:
            return True
    return False
