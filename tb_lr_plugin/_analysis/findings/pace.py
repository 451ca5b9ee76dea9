"""`schedule-too-fast` and `decay-cut-short`, and the words on a schedule's pace for all rules."""

from tb_lr_plugin._analysis.findings.clocks import SAME, is_same
from tb_lr_plugin._analysis.findings.course import CheckedRun, RateCourse
from tb_lr_plugin._analysis.findings.declared import Argument
from tb_lr_plugin._analysis.findings.needs import END, SCHEDULER
from tb_lr_plugin._analysis.findings.rule import Detection, Need, rule

#: From this many steps per update, a scheduler is stepped several times.
SEVERAL = 1.5
#: A schedule is too short if it is over with this share of the run left, and too long if this
#: share of it is left at the end.
MUCH = 0.25
#: A decay that is a whole multiple of the run's length, up to this, was hardly stopped early.
MAX_MULTIPLE, MULTIPLE_TOLERANCE = 8, 0.02
#: A length counts epochs if it is at least this share of them, as the last of a few stairs may be,
#: in a run of this many epochs or more, and the schedule is stepped this many times as often.
EPOCH_SHARE, MIN_EPOCHS, TOO_OFTEN = 1 / 3, 3, 4

_LENGTH = Need(
    END.name, END.reason, lambda checked: checked.last.setup.last_step or END.is_met(checked)
)


def explain(checked: CheckedRun, course: RateCourse, setting: Argument | None) -> str:
    """Returns sentences on how often the course's scheduler was stepped, and on the fix."""
    seen = checked.scheduler_of(course.group)
    pace = seen.pace if seen else None
    if seen is None or not pace:
        has = f"The schedule has {setting}. " if setting else ""
        return f"{has}Compare the schedule's length, and what it counts, with the run's length."
    its = f"Its {seen.latest.name}{f' ({setting})' if setting else ''} was stepped"
    batches = checked.batches_per_update(course.group)
    if pace >= SEVERAL:
        processes = checked.last.setup.replicas
        why = ""
        if pace == batches:
            why = ", once for each accumulated batch"
        elif pace == processes:
            why = ", which is once for each process, as Accelerate does"
        return (
            f"{its} {pace:.3g} times per update{why}. Step it once per update, or make it "
            f"{pace:.3g} times as long."
        )
    if pace == 1:
        fits = checked.clocks_of(course).fitting(course.declared.length or 0)
        if batches > 1 and "batches" in fits:
            return (
                f"{its} once per update, but that length counts batches, and an update has "
                f"{batches}. Divide it by {batches}."
            )
        if "epochs" in fits:
            return (
                f"{its} once per update, but that length is the number of epochs. Step it once an "
                "epoch, or give the length in updates."
            )
        return f"{its} once per update, so its length must count updates, not epochs or batches."
    if checked.is_stepped_by_epoch(seen):
        if course.group.settings.get("interval") == "epoch":
            return (
                f"{its} once an epoch. Lightning steps it after each update only with "
                "interval='step' inside the scheduler's own dict."
            )
        return f"{its} once an epoch. Step it after each update, or give its length in epochs."
    return f"{its} {seen.moves:,} times in {seen.updates:,} updates. Size it for that pace."


@rule(
    "schedule-too-fast",
    topic="rate",
    needs=(SCHEDULER,),
    warns=("first updates",),
    doc="""
    A schedule ends early, because it is stepped more often than its length allows for.

    It is a problem if the length is in epochs and the schedule is stepped per update, or if the
    length is in updates and it is stepped several times for each. With any other length, several
    steps per update are a note. A scheduler that is stepped four times per update and sized for
    that, as is usual under Accelerate, is fine. So is a decay that gives way to a level rate.
    """,
)
def too_fast(checked: CheckedRun) -> Detection | None:
    """Detects a schedule that ends early because it is stepped too often for its length."""
    for course in checked.courses:
        meant, seen = course.declared, checked.scheduler_of(course.group)
        pace = (seen.pace if seen else None) or 0
        if meant.cyclic or (seen and seen.latest.plateau):
            continue
        rate = checked.rate_of(course.group.name)
        fix = explain(checked, course, meant.decay or meant.warmup)
        if not meant.length:
            # Keras's own counter is of batches, and its schedules are sized for that.
            if pace >= SEVERAL and pace != checked.batches_per_update(course.group):
                message = f"{rate} may run ahead of its schedule. {fix}"
                return Detection(checked.last.start + 1, message, problem=False)
            continue
        clocks, reached = checked.clocks_of(course), _position_at(checked, course, course.last_step)
        if reached is None or meant.length > (1 - MUCH) * reached or meant.decay is None:
            continue
        # A decay that gives way to a level rate is common. Only a telling length is a mistake.
        epochs, steps = clocks.epochs, clocks.updates
        fits_epochs = epochs >= MIN_EPOCHS and EPOCH_SHARE * epochs <= meant.length <= epochs
        in_epochs = fits_epochs and reached >= TOO_OFTEN * epochs
        sized_for_updates = pace >= SEVERAL and meant.length >= steps / 2
        if in_epochs or pace >= SEVERAL:
            over = course.start + max(round(steps * meant.length / reached), 1)
            return Detection(
                over,
                f"{rate} ends its schedule at {checked.at(over)} of {course.last_step:,}. {fix}",
                problem=in_epochs or (sized_for_updates and meant.length <= (1 + SAME) * steps),
            )
    return None


@rule(
    "decay-cut-short",
    topic="rate",
    needs=(SCHEDULER, _LENGTH),
    warns=("first updates",),
    doc=f"""
    Over {MUCH:.0%} of a finite decay is left when the run ends.

    It is a note, since a run may be shortened on purpose. It is a problem if the decay is too long
    by just the trainer's gradient accumulation, for then its length counts batches, not updates.
    """,
)
def cut_short(checked: CheckedRun) -> Detection | None:
    """Detects a run that ends, or will end, with much of its learning-rate decay still to go."""
    last = checked.last
    if last.outcome in ("early-stop", "interrupted"):
        return None
    for course in checked.courses:
        meant, steps = course.declared, course.last_step
        ends = course.complete or (course.is_current and last.setup.last_step and not last.outcome)
        if not (ends and meant.decay and meant.length) or meant.stairs or meant.cyclic:
            continue
        reached = _position_at(checked, course, steps)
        if reached is None or reached + 1 > (1 - MUCH) * meant.length:
            continue
        peak, final = course.points.values.max(), course.points.values[-1]
        if course.complete and final - meant.floor(peak) < SAME * (peak - meant.floor(peak)):
            continue
        times = meant.length / max(reached, 1)
        whole = round(times)
        multiple = whole <= MAX_MULTIPLE and abs(times / whole - 1) < MULTIPLE_TOLERANCE
        if checked.may_have_stopped_early and not multiple:
            continue
        batches = checked.batches_per_update(course.group)
        return Detection(
            steps,
            f"{checked.rate_of(course.group.name)} gets only {1 / times:.0%} of the way through "
            f"its schedule in {checked.span(course)}. "
            f"{explain(checked, course, meant.decay)}",
            problem=batches > 1 and is_same(times, batches),
        )
    return None


def _position_at(checked: CheckedRun, course: RateCourse, step: int) -> float | None:
    """Returns how often the course's schedule is stepped by `step`, if it keeps its pace."""
    seen = checked.scheduler_of(course.group)
    if seen is None:
        # optax steps its schedules itself, once per update.
        is_optax = (course.group.schedule or "").endswith(("_schedule", "_schedules"))
        return step if is_optax and course.length == course.end else None
    if seen.pace is None or (seen.pace < 1 and not checked.finished):
        return None
    first, latest = seen.sightings[0], seen.sightings[-1]
    # An optimizer may skip some of the run's steps.
    per_step = seen.pace * seen.updates / max(latest.step - first.step, 1)
    return latest.state.position + per_step * (step - latest.step)
