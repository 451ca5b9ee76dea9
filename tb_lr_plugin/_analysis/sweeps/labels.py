"""Names each sweep by what tells it from the others, such as "StepLR" or "warm-up 15"."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from tb_lr_plugin._analysis.landmarks import levels, shape_of_fall
from tb_lr_plugin._analysis.series import take
from tb_lr_plugin._analysis.sweeps import settings
from tb_lr_plugin._analysis.sweeps.grouping import Family
from tb_lr_plugin._analysis.sweeps.trials import Trial

#: This many differing settings are always named. Further ones are named only where needed.
MAX_SETTINGS = 3
#: A rate that falls at most this often is said to drop.
MAX_DROPS = 5
#: A fall has a named shape if it keeps this close to it, as a share of its depth. That is half of
#: the way from a cosine to a straight line.
FIT = 0.05
#: These classes can have any shape, so their name says nothing.
_GENERIC = ("LambdaLR", "SequentialLR", "ChainedScheduler", "join_schedules", "function")

#: One aspect of each sweep, in words.
_Aspect = list[str]


def labels(sweeps: Sequence[Family]) -> list[str]:
    """Names each sweep by what tells it from the others, such as "StepLR". A lone one gets ""."""
    if len(sweeps) < 2:
        return [""] * len(sweeps)
    # The longest course shows the most, and at the highest peak a fixed floor matters the least.
    leaders = [max(each.trials, key=lambda t: (t.reach, t.peak)) for each in sweeps]
    main, further = _aspects(sweeps, leaders)
    parts: list[list[str]] = [[] for _ in sweeps]
    for aspect in main:
        _add(parts, range(len(sweeps)), aspect)
    for aspect in further:
        for alike in _still_alike(parts):
            _add(parts, alike, [aspect[index] for index in alike])
    for alike in _still_alike(parts):
        _add(parts, alike, _where_furthest_apart([leaders[index] for index in alike]))
    for alike in _still_alike(parts):
        _add(parts, alike, [f"variant {number}" for number in range(1, len(alike) + 1)])
    return [", ".join(own) for own in parts]


def _aspects(
    sweeps: Sequence[Family], leaders: Sequence[Trial]
) -> tuple[list[_Aspect], list[_Aspect]]:
    """Describes each sweep's settings, length and schedule, as candidate parts of its label.

    The first list is used wherever the sweeps differ in it, the second only if labels still clash.
    """
    shared: list[_Aspect] = []
    others: list[_Aspect] = []
    for name in settings.varying([each.settings for each in sweeps]):
        given = [name in each.settings for each in sweeps]
        aspect = [
            f"{name} {each.settings[name]}" if has else f"no {name}"
            for each, has in zip(sweeps, given, strict=True)
        ]
        # One that some lack usually follows from another, as momentum does from the optimizer.
        (shared if all(given) else others).append(aspect)
    lengths = [f"{s.length:,} {t.unit}s" for s, t in zip(sweeps, leaders, strict=True)]
    subjects, schedules, warmups, *details = (
        list(map(words, leaders)) for words in (_subject, _schedule, _warmup, _fall, _floor)
    )
    main, further = [subjects, *shared[:MAX_SETTINGS]], [*shared[MAX_SETTINGS:], *others]
    # What a setting such as "warmup_steps" already says is not said again.
    said = " ".join(aspect[0] for aspect in shared[:MAX_SETTINGS]).lower()
    for aspect, word in ((lengths, "epochs"), (schedules, "sched"), (warmups, "warm")):
        (further if word in said else main).append(aspect)
    return main, [*further, *details]


def _add(parts: list[list[str]], indices: Sequence[int], words: Sequence[str]) -> None:
    """Adds the words to the labels with these indices, if they tell any of those apart."""
    if len(set(words)) > 1:
        for index, own in zip(indices, words, strict=True):
            parts[index].append(own)


def _still_alike(parts: Sequence[list[str]]) -> Iterator[list[int]]:
    """Yields each set of sweeps that share a label so far, as their indices."""
    indices = defaultdict(list)
    for index, own in enumerate(parts):
        indices[tuple(own)].append(index)
    return (alike for alike in indices.values() if len(alike) > 1)


def _subject(trial: Trial) -> str:
    """Returns words for the rate that the trial's sweep varies."""
    return "rate from the settings" if trial.from_settings else trial.subject


def _schedule(trial: Trial) -> str:
    """Returns the name of the trial's schedule or, if that says nothing, words for its shape."""
    if trial.schedule and trial.schedule not in _GENERIC:
        return trial.schedule
    if trial.follows_metric:
        return "cuts on a plateau"
    if not len(trial.cuts):
        return "constant"
    return "step decay" if _drops(trial) else _shape(trial)


def _warmup(trial: Trial) -> str:
    """Returns words for the trial's warm-up, such as "warm-up 15"."""
    steps, rates = trial.course.steps, trial.course.values
    # One that starts from 0 comes to its peak a step after its end.
    length = trial.top - trial.after - int(rates[0] == 0)
    return "no warm-up" if trial.top == steps[0] else f"warm-up {length:,}"


def _fall(trial: Trial) -> str:
    """Returns words for when the trial's rate falls, such as "drops at 30 and 60"."""
    if not len(trial.cuts):
        return "no decay"
    if _drops(trial) and len(trial.cuts) > 2:
        return f"{len(trial.cuts)} drops from {trial.unit} {trial.cuts[0]:,}"
    if _drops(trial):
        return f"drops at {' and '.join(f'{step:,}' for step in trial.cuts)}"
    return f"decay from {trial.unit} {trial.cuts[0]:,}"


def _floor(trial: Trial) -> str:
    """Returns words for a run's last rate as a share of its peak, such as "down to 10%"."""
    return f"down to {trial.course.values[-1] / trial.peak:.0%}"


def _drops(trial: Trial) -> bool:
    """Whether the rate falls in a few stairs, and is level between them."""
    return len(trial.cuts) <= min(MAX_DROPS, len(trial.course) / 3)


def _shape(trial: Trial) -> str:
    """Returns the name of the curve that fits the rate from its first fall to its lowest."""
    steps, rates = trial.course.steps, trial.course.values
    first = int(steps.searchsorted(trial.cuts[0])) - 1
    last = first + int(rates[first:].argmin())
    return shape_of_fall(levels(take(trial.course, slice(first, last + 1))), FIT) or "decay"


def _where_furthest_apart(trials: Sequence[Trial]) -> _Aspect:
    """Words each trial's rate as a share of its peak, at the step where the shares differ most."""
    steps = min(trials, key=lambda trial: trial.reach).course.steps
    shares = np.array([np.interp(steps, t.course.steps, t.course.values / t.peak) for t in trials])
    index = np.ptp(shares, axis=0).argmax()
    place = f"{trials[0].unit} {steps[index]:,}"
    return [f"{share:.0%} of the peak at {place}" for share in shares[:, index]]
