"""`resume-jump` and `scheduler-not-restored`: a resume does not carry on where the run stood."""

import numpy as np

from tb_lr_plugin._analysis.findings.course import CheckedRun, is_within
from tb_lr_plugin._analysis.findings.declared import declared
from tb_lr_plugin._analysis.findings.needs import RATE, SCHEDULER, STATE
from tb_lr_plugin._analysis.findings.observed import schedulers_of
from tb_lr_plugin._analysis.findings.restarted import is_deliberate, may_have_been_over, resumes_of
from tb_lr_plugin._analysis.findings.rule import Detection, rule
from tb_lr_plugin._analysis.findings.unfinished import OF_THE_SHAPE
from tb_lr_plugin._analysis.landmarks import levels, shape
from tb_lr_plugin._analysis.marks import format_rate
from tb_lr_plugin._analysis.model import RunData, Segment
from tb_lr_plugin._analysis.series import Series, take

#: The rate must change by this factor, and by this many times the changes on either side.
JUMP, BEYOND_PACE = 1.25, 4.0
#: A rate within this share of the earlier attempt's was due, since a resume may be a step off.
DUE = 0.05


@rule(
    "resume-jump",
    topic="resume",
    needs=(RATE,),
    explains=("scheduler-not-restored", *OF_THE_SHAPE),
    doc=f"""
    At a resume the rate goes back up, or changes far faster than it was changing.

    It must change by a factor of over {JUMP}, and a fall must be {BEYOND_PACE:.0f} times the
    changes on either side. A jump that the earlier attempt had planned is fine, and so is a new
    phase, as `schedule-restarted` describes it. Where no schedule is known, it is a note.
    """,
)
def jump(checked: CheckedRun) -> Detection | None:
    """Detects a learning rate that jumps up, or drops abruptly, where training is resumed."""
    for name, earlier, resumed in resumes_of(checked.run, _trained(checked)):
        group = resumed.group(name)
        old, new = (levels(shape(part.rates[name])) for part in (earlier[-1], resumed))
        if not (len(old) and len(new)) or group.note:
            continue
        first_step, first_rate = int(new.steps[0]), float(new.values[0])
        # The first update comes before the scheduler's first step, and may differ from the rest.
        if len(new) > 1 and new.steps[1] == new.steps[0] + 1:
            new = take(new, slice(1, None))
        before, after = old.values[-1], new.values[0]
        if is_within(JUMP, before, after) or is_deliberate(earlier, name, before):
            continue
        if _was_due(checked.run, earlier[-1], name, first_step, first_rate):
            continue
        # A decay by stairs may well drop just there, but it never goes back up.
        back_up = before < min(after, old.values.max())
        sudden = _breaks_the_pace(old, new, resumed.start)
        if back_up or (sudden and not declared(group).stairs):
            # Where no schedule is known to be the same as before, a new phase may be meant.
            may_be_meant = not group.schedule or may_have_been_over(earlier, name, before)
            return Detection(
                resumed.start + 1,
                f"{checked.rate_of(name)} went from {format_rate(before)} to {format_rate(after)} "
                f"at the resume after {checked.at(resumed.start)}. To carry on where the run "
                "stood, build the optimizer and the scheduler first, then load the state of both.",
                problem=not may_be_meant,
            )
    return None


@rule(
    "scheduler-not-restored",
    topic="resume",
    needs=(STATE, SCHEDULER),
    explains=OF_THE_SHAPE,
    doc="""
    After a resume the rate carries on, but an unfinished decay counts from 0 again.

    Loading the optimizer brings back its rate, so there is no jump to see. The scheduler's own
    counter shows that its state was not loaded.
    """,
)
def scheduler_not_restored(checked: CheckedRun) -> Detection | None:
    """Detects a scheduler whose step count began again from 0 at a resume, in mid-decay."""
    for name, earlier, resumed in resumes_of(checked.run, _trained(checked)):
        was, now = _positions(earlier[-1], name), _positions(resumed, name)
        group = resumed.group(name)
        meant = declared(group)
        if not (was and now and meant.length) or meant.cyclic:
            continue
        # After a decay that is over, another round is deliberate.
        if now[0] <= 1 < was[-1] < meant.length - 1:
            return Detection(
                resumed.start + 1,
                f"The {group.schedule} had been stepped {was[-1]:,} times, and began again "
                f"from 0 at the resume after {checked.at(resumed.start)}. Save its state_dict "
                "with the optimizer's, and load both.",
            )
    return None


def _trained(checked: CheckedRun) -> list[str]:
    """Returns the names of the groups that train, and of groups with equal rates only the first."""
    return [course.group.name for course in checked.applied]


def _positions(segment: Segment, name: str) -> list[int]:
    """Returns the recorded step counts of the group's scheduler; empty unless it has just one."""
    own = schedulers_of(segment, name)
    # Only these have settings: Keras's schedules follow the optimizer's own counter.
    lone = len(own) == 1 and own[0].sightings[0].state.settings
    return [sighting.state.position for sighting in own[0].sightings] if lone else []


def _was_due(run: RunData, earlier: Segment, name: str, step: int, rate: float) -> bool:
    """Whether the earlier attempt went on to this rate at this step, or planned to."""
    rest = [part.rates.get(name) for part in run.segments if part.attempt == earlier.attempt]
    known = [curve for curve in (*rest, earlier.plan.get(name)) if curve and curve.last >= step]
    if not run.as_logged and any(np.isclose(c.rate_at(step), rate, DUE, 0) for c in known):
        return True
    handovers = earlier.group(name).settings.get("milestones")
    position = _positions(earlier, name)[-1:]
    return isinstance(handovers, list) and any(
        p + late in handovers for p in position for late in (0, 1)
    )


def _breaks_the_pace(old: Series, new: Series, start: int) -> bool:
    """Whether the rate was changing smoothly, and the jump is far more than such a change."""
    if len(old) < 3:
        return False
    regular = start + 1 - old.steps[-1] <= np.diff(old.steps[-3:]).max()
    changes = np.abs([*np.diff(old.values[-2:]), *np.diff(new.values[:2])])
    return bool(regular and abs(new.values[0] - old.values[-1]) > BEYOND_PACE * changes.max())
