"""A plateau scheduler that watches its metric the wrong way, or is given each result repeatedly."""

from collections.abc import Iterator

import numpy as np

from tb_lr_plugin._analysis import names
from tb_lr_plugin._analysis.best import choose_mode
from tb_lr_plugin._analysis.directions import as_cost
from tb_lr_plugin._analysis.findings.course import CheckedRun
from tb_lr_plugin._analysis.findings.needs import SCHEDULER, STATE
from tb_lr_plugin._analysis.findings.observed import SeenScheduler
from tb_lr_plugin._analysis.findings.rule import Detection, rule
from tb_lr_plugin._analysis.findings.setters import CUT
from tb_lr_plugin._analysis.marks import format_rate
from tb_lr_plugin._analysis.series import FLOAT32_ERROR, Floats
from tb_lr_plugin._format.evidence import Plateau
from tb_lr_plugin._format.records import Mode

#: A validation is a clear gain if it beats the best so far by this share.
GAIN = 1e-3
#: A cut that follows this many clear gains in a row is worth a word.
GAINS = 3
#: A scheduler is overfed if it is stepped on this many times as many occasions as it has results.
OVERFED = 4
#: Among more losses of single batches than this, some are near any value.
MAX_COMPARED = 10_000
_WORDS = {"min": "falls", "max": "rises"}
_OPPOSITE: dict[Mode, Mode] = {"min": "max", "max": "min"}


@rule(
    "plateau-wrong-mode",
    topic="rate",
    needs=(STATE, SCHEDULER),
    explains=("plateau-cuts-early",),
    doc="""
    A plateau scheduler is given a logged metric that improves the other way.

    The scheduler's best value tells which metric it is given, or the negative of which. The finding
    is a note until the scheduler cuts the rate.
    """,
)
def wrong_mode(checked: CheckedRun) -> Detection | None:
    """Detects a plateau scheduler whose "min" or "max" mode is the wrong one for its metric."""
    for group, seen, state in _plateaus(checked):
        given = list(_given(checked, state.best))
        if any(mode == state.mode for _, _, mode in given):
            continue
        cuts = _cuts(checked, group)
        for name, sign, mode in given:
            values = as_cost(checked.run.metric(name).values * sign, mode)
            # The direction may be a guess from the name, so the metric must bear it out.
            if len(values) > 2 and values[-1] < values[0]:
                fed = name if sign > 0 else f"the negative of {name}"
                so = f", so it cut the rate at {checked.at(cuts[0][0])}" if cuts else ""
                return Detection(
                    cuts[0][0] if cuts else seen.sightings[0].step,
                    f"{seen.latest.name} has mode={state.mode!r} and is given {fed}, which "
                    f"{_WORDS[mode]} as the model improves. It takes progress for a plateau{so}. "
                    f"Give it mode={mode!r}.",
                    problem=bool(cuts),
                )
    return None


@rule(
    "plateau-cuts-early",
    topic="rate",
    needs=(SCHEDULER,),
    doc=f"""
    A plateau scheduler cuts the rate, although every validation was a new best.

    The rule is for a scheduler whose metric is not among those logged. The cut must follow {GAINS}
    validations, each better by {GAIN:.1%}. It is a note if the scheduler's mode fits the monitored
    metric.
    """,
)
def cuts_while_improving(checked: CheckedRun) -> Detection | None:
    """Detects a plateau scheduler that cut the rate although every validation was a new best."""
    if (best := checked.best) is None:
        return None
    run, mode = checked.run, best.mode
    # optax's plateau always looks for a minimum.
    unknown: dict[str, Mode] = {
        name: "min"
        for name, group in checked.last.groups.items()
        if (group.schedule or "").split(" * ") == ["reduce_on_plateau"]
    }
    for group, _, state in _plateaus(checked):
        if not any(_given(checked, state.best)):
            unknown[group] = state.mode
    points = run.metric(best.metric)
    values = as_cost(points.values, mode)
    for group, its_mode in unknown.items():
        for step, rate in _cuts(checked, group)[:1]:
            before = values[points.steps < step]
            if len(before) >= GAINS - (its_mode != mode) and _all_gains(before):
                opposite = (
                    f"It has mode={its_mode!r}, and {best.metric} {_WORDS[mode]} as it improves. "
                    if its_mode != mode
                    else ""
                )
                return Detection(
                    step,
                    f"The plateau scheduler cut the rate to {format_rate(rate)} at "
                    f"{checked.at(step)}, although {best.metric} had been a new best each time. "
                    f"{opposite}Check which metric it is given, and how often.",
                    problem=its_mode != mode,
                )
    return None


@rule(
    "plateau-overfed",
    topic="rate",
    needs=(STATE, SCHEDULER),
    explains=("plateau-wrong-mode", "plateau-cuts-early"),
    warns=("first updates",),
    doc="""
    A plateau scheduler is given each result several times.

    Each repeat counts as a result that did not improve. Accelerate steps a prepared scheduler once
    for each process, and a loop may give it the last validation's loss after every batch.
    """,
)
def overfed(checked: CheckedRun) -> Detection | None:
    """Detects a plateau scheduler that is stepped several times with each validation result."""
    for _, seen, latest in _plateaus(checked):
        if (first := seen.sightings[0].state.plateau) is None:
            continue
        occasions = latest.occasions - first.occasions
        results = _validations_given(checked, latest.best)
        # A scheduler that is stepped for each accumulated batch gets a new loss each time.
        if occasions >= 2 and seen.moves >= 2 * occasions and 2 * occasions <= seen.updates:
            times = f"{seen.moves / occasions:.3g} times in a row, with no update in between"
        elif results and occasions >= OVERFED * (results + 1):
            times = f"{seen.moves:,} times for {results:,} validations"
        else:
            continue
        began = seen.sightings[0].state.position
        return Detection(
            next(s.step for s in seen.sightings if s.state.position != began),
            f"{seen.latest.name} was stepped {times}. Each repeat counts as a result that did not "
            "improve, so its patience runs out early. Step it once for each validation, and do "
            "not pass it to accelerator.prepare.",
        )
    return None


def _plateaus(checked: CheckedRun) -> Iterator[tuple[str, SeenScheduler, Plateau]]:
    """Yields for each plateau scheduler its first group's name, its record and its last state."""
    for optimizer in checked.optimizers:
        for seen in optimizer.own_schedulers:
            if seen.latest.plateau and seen.moves >= 0:
                yield optimizer.first_group, seen, seen.latest.plateau


def _given(checked: CheckedRun, best: float | None) -> Iterator[tuple[str, int, Mode]]:
    """Yields the metrics that a plateau scheduler with this best value may have been given.

    Each comes with its sign, -1 if it was given negated, and the mode that would be right for that.
    """
    if not best:
        return
    run = checked.run
    for name in run.metric_names:
        mode = choose_mode([run], name, None)
        values = run.metric(name).values
        if mode and (len(values) <= MAX_COMPARED or names.is_held_out(name)):
            for sign, right_mode in ((1, mode), (-1, _OPPOSITE[mode])):
                if (np.abs(sign * values - best) <= FLOAT32_ERROR * abs(best)).any():
                    yield name, sign, right_mode


def _validations_given(checked: CheckedRun, best: float | None) -> int:
    """Counts the last attempt's values of the validation metric that a plateau scheduler watches.

    The metric is recognised by `best`, the scheduler's best value. The count is 0 if none matches.
    """
    given = (name for name, _, _ in _given(checked, best) if names.is_held_out(name))
    return max((len(checked.last.metrics.get(name, ())) for name in given), default=0)


def _cuts(checked: CheckedRun, group: str) -> list[tuple[int, float]]:
    """Returns the steps at which the rate fell from one level to the next, and its new value."""
    course = next((c for c in checked.applied if c.group.name == group), None)
    if course is None:
        return []
    steps, rates = course.levels.steps, course.levels.values
    falls = np.flatnonzero(rates[1:] < CUT * rates[:-1]) + 1
    return [(int(steps[index]), float(rates[index])) for index in falls]


def _all_gains(values: Floats) -> bool:
    """Whether each value is clearly lower, and so better, than the one before."""
    return bool((values[1:] < values[:-1] - GAIN * np.abs(values[:-1])).all())
