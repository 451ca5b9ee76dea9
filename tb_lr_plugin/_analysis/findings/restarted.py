"""`schedule-restarted`: after a resume, the schedule plays again from its beginning."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from tb_lr_plugin._analysis.findings.course import CheckedRun, phase
from tb_lr_plugin._analysis.findings.declared import declared
from tb_lr_plugin._analysis.findings.needs import RATE
from tb_lr_plugin._analysis.findings.rule import Detection, rule
from tb_lr_plugin._analysis.findings.unfinished import OF_THE_SHAPE
from tb_lr_plugin._analysis.landmarks import shape
from tb_lr_plugin._analysis.marks import format_rate
from tb_lr_plugin._analysis.model import Segment
from tb_lr_plugin._analysis.series import Curve, Floats
from tb_lr_plugin._format.records import Group

#: How many rates of the two beginnings are compared, and how closely.
COMPARED, TOLERANCE = 50, 1e-4
#: The rate must jump by this share, or the resume has lost nothing.
JUMP = 0.01
#: A decay within this share of its peak from its floor is over, and another round is deliberate.
OVER = 0.01
#: Each one that is looked at costs a pass over the curve.
MAX_JOINTS = 20


@rule(
    "schedule-restarted",
    topic="resume",
    needs=(RATE,),
    explains=("resume-jump", "scheduler-not-restored", *OF_THE_SHAPE),
    doc=f"""
    After a resume the rate jumps, and repeats the beginning of the run.

    The first {COMPARED} rates after the resume are compared with the run's first. The jump is taken
    as a new phase if the schedule, its settings or the number of weights changed, if the schedule
    is cyclic, or if its decay was over. In a third-party log, a resume is a new event file.
    """,
)
def restarted(checked: CheckedRun) -> Detection | None:
    for name in checked.run.groups:
        segments = phase([p for part in checked.run.active for p in by_file(part, name)], name)
        for index, resumed in enumerate(segments[1:], 1):
            before = segments[index - 1].rates[name].pieces[-1].outline.values[-1]
            replay = _replay(segments[0].rates[name], resumed.rates[name], before)
            if replay and not is_deliberate(segments[:index], name, before):
                return Detection(
                    replay[0],
                    f"{checked.rate_of(name)} went from {format_rate(before)} back to "
                    f"{format_rate(replay[1])} after the resume at {checked.at(resumed.start)}, "
                    "and repeats the beginning of the run. Restore the optimizer and the "
                    "scheduler with the weights, as the resume snippet does.",
                )
    return None


def by_file(segment: Segment, name: str) -> Iterator[Segment]:
    """The parts of the group's curve. A third-party log may show a resume only by its new file."""
    start, rest = segment.start, segment.rates.get(name, Curve())
    for joint in segment.joints[:MAX_JOINTS]:
        part, rest = rest.split(joint - 1)
        if part:
            yield replace(segment, start=start, rates={name: part})
            start = joint - 1
    if rest:
        yield replace(segment, start=start, rates={name: rest})


def _replay(original: Curve, resumed: Curve, before: float) -> tuple[int, float] | None:
    """The step and the rate at which `resumed` jumps to repeat the beginning of `original`."""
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
    return bool(np.isclose(rate, other, rtol=JUMP, atol=0))


def is_deliberate(earlier: Sequence[Segment], name: str, before: float) -> bool:
    """Whether a jump from `before`, after these parts of the run, looks meant."""
    curves = [part.rates[name] for part in earlier]
    if not any(np.ptp(curve.outline.values) for curve in curves):
        return True  # Constant rates, which the user changes between attempts.
    rates: Floats = shape(Curve(tuple(p for curve in curves for p in curve.pieces))).values
    meant = declared(earlier[-1].groups.get(name, Group(name)))
    if meant.cyclic or not len(rates):
        return True
    after_peak = rates[rates.argmax() :]
    peak = after_peak[0]
    cycles = (after_peak - np.minimum.accumulate(after_peak)).max() > JUMP * peak
    return bool(cycles or before - meant.floor(peak) <= OVER * peak)
