"""A scheduler is stepped, and what it sets does not reach the updates."""

import numpy as np

from tb_lr_plugin._analysis.findings.course import CheckedRun
from tb_lr_plugin._analysis.findings.needs import SCHEDULER, STATE
from tb_lr_plugin._analysis.findings.observed import SeenOptimizer, SeenScheduler
from tb_lr_plugin._analysis.findings.rule import Detection, rule
from tb_lr_plugin._analysis.findings.unfinished import OF_THE_SHAPE
from tb_lr_plugin._analysis.marks import format_rate

#: A scheduler has cut the rate if it set it under this share of what it was.
CUT = 0.95
#: A scheduler is overruled if this share of its cuts were undone.
MOST = 0.8
#: A decay is as good as over with this share left. A cosine has made 85% of its fall by then.
LEFT, LEFT_OF_COSINE = 0.01, 0.25
#: A decay of this many steps or more was lost if the rate stayed above this share of its peak. The
#: latest step of a shorter one may have yet to reach an update.
MIN_MOVES, NOT_FALLEN = 4, 0.75


@rule(
    "scheduler-detached",
    topic="resume",
    needs=(STATE, SCHEDULER),
    explains=("scheduler-unseen", "schedule-undone", *OF_THE_SHAPE),
    warns=("first updates",),
    doc="""
    The rate stands still while a scheduler moves that of an old optimizer, or of a copy.

    This happens when a whole scheduler is pickled and loaded, or when the optimizer is built again
    and the scheduler is not. A loop that copies the scheduler's rate over by hand is fine.
    """,
)
def detached(checked: CheckedRun) -> Detection | None:
    """Detects a rate that stays constant because the scheduler is bound to another optimizer."""
    for optimizer in checked.optimizers:
        curve = checked.last.rates.get(optimizer.first_group)
        if not curve or not curve.is_constant:
            continue
        for seen in optimizer.schedulers:
            # A loop may copy the rate by hand, which takes until the next update to show.
            early = [s.state for s in seen.sightings if s.step < curve.last - 1]
            rates = [state.rate for state in early if state.detached and state.rate is not None]
            if len(set(rates)) > 1:
                return Detection(
                    curve.first,
                    f"{checked.rate_of(optimizer.first_group)} stays at "
                    f"{format_rate(curve.first_rate)}, because the {seen.latest.name} "
                    "belongs to another optimizer than the one that trains. Build the scheduler "
                    "on this optimizer, and then load its state_dict.",
                )
    return None


@rule(
    "schedule-undone",
    topic="rate",
    needs=(STATE, SCHEDULER),
    explains=OF_THE_SHAPE,
    doc=f"""
    A scheduler is stepped, but something else puts the rate back.

    Either {MOST:.0%} of the scheduler's cuts are gone two updates later, or it came to the end of
    its decay while the rate stayed above {NOT_FALLEN:.0%} of its peak. The usual cause is two
    schedulers on one optimizer, of which one computes the rate afresh each time.
    """,
)
def undone(checked: CheckedRun) -> Detection | None:
    """Detects a scheduler whose changes to the rate are overwritten by other code."""
    for optimizer in checked.optimizers:
        for seen in optimizer.own_schedulers:
            found = _cuts_undone(checked, optimizer, seen) or _decay_lost(checked, optimizer, seen)
            if found:
                step, what = found
                others = (s for s in optimizer.own_schedulers if s is not seen and s.moves)
                who = next((other.latest.name for other in others), "Other code")
                return Detection(step, f"{what} {who} sets the rate too. Leave it to one of them.")
    return None


def _cuts_undone(
    checked: CheckedRun, optimizer: SeenOptimizer, seen: SeenScheduler
) -> tuple[int, str] | None:
    """Returns a step and a sentence if most of the scheduler's cuts were gone two updates later."""
    curve = checked.last.rates.get(optimizer.first_group)
    if not curve or checked.run.groups[optimizer.first_group].note:
        return None
    first, last = curve.first, curve.last
    moves = [
        (s.step, s.state.rate)
        for s in seen.sightings
        if s.state.rate and first < s.step <= last - 2
    ]
    if not moves:
        return None
    steps, set_to = (np.array(column) for column in zip(*moves, strict=True))
    before, after = curve.at(steps - 1), curve.at(steps + 2)
    cuts = (set_to < CUT * before) & (after < before / CUT)
    # Undone: two updates on, the rate is nearer to what it was than to what was set.
    lost = cuts & (after**2 > set_to * before)
    if not lost.any() or lost.sum() < MOST * (set_to < CUT * before).sum():
        return None
    index = int(lost.argmax())
    return int(steps[index]), (
        f"{seen.latest.name} cut the rate to {format_rate(set_to[index])} at "
        f"{checked.at(int(steps[index]))}, but two updates later it was "
        f"{format_rate(after[index])}."
    )


def _decay_lost(
    checked: CheckedRun, optimizer: SeenOptimizer, seen: SeenScheduler
) -> tuple[int, str] | None:
    """Returns a step and a sentence if the scheduler ended its decay and the rate never fell."""
    meant, curve = seen.declared, checked.run.rates.get(optimizer.first_group)
    if not (curve and meant.decay and meant.length) or meant.cyclic or meant.stairs:
        return None
    if meant.warmup and meant.warmup.value > meant.length / 2:  # It hardly has a decay.
        return None
    left = meant.decay.value * (LEFT_OF_COSINE if meant.cosine else LEFT)
    if seen.moves < MIN_MOVES or seen.latest.position < meant.length - left:
        return None
    rates = curve.outline.values
    peak = rates.max()
    lowest = peak - (np.maximum.accumulate(rates) - rates).max()
    if checked.run.groups[optimizer.first_group].note or not meant.floor(peak) < peak / 2:
        return None
    if lowest < NOT_FALLEN * peak or meant.decay.value < MIN_MOVES:
        return None
    return seen.sightings[-1].step, (
        f"{seen.latest.name} ({meant.decay}) was stepped {seen.moves:,} times, but the rate never "
        f"fell from its peak to under {format_rate(lowest)}."
    )
