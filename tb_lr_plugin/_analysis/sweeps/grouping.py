"""Finds the sweeps: the runs that differ only in one rate and their seed."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tb_lr_plugin._analysis.model import RunData
from tb_lr_plugin._analysis.per_run import per_run
from tb_lr_plugin._analysis.sweeps import lengths, settings, shapes
from tb_lr_plugin._analysis.sweeps.trials import WHOLE_RUN, SweptRate, Trial, highest, trial_of
from tb_lr_plugin._format.records import Setting

#: In a random search some runs have the same other settings by chance. They are a sweep only with
#: this many rates, or with this share of the search's runs.
ENOUGH_RATES, ENOUGH_SHARE = 8, 0.25
#: A rate that changes by this factor in one step may begin a new phase.
NEW_PHASE = 1.5
#: Such a change must lie between these shares of the run, clear of a warm-up and a last decay.
EARLIEST, LATEST = 0.05, 0.9
#: At most this many groups and steps are tried as what a sweep varies.
MAX_TRIED = 6
#: Float32 leaves a typed rate within this share of its round value.
ROUNDING = 1e-5


@dataclass(frozen=True)
class Family:
    """A set of runs that are plotted together: one sweep, or all the runs that are in none."""

    trials: list[Trial]
    #: The names of the runs that have not come to their end.
    unfinished: set[str]
    #: The settings that its runs share.
    settings: dict[str, Setting]
    #: The number of steps that its runs were meant to have.
    length: int
    #: What differs between its runs besides the rate and the seed. In a sweep, nothing does.
    varying: tuple[str, ...] = ()


def families(runs: Collection[RunData]) -> list[Family]:
    """Groups runs into learning-rate sweeps, whose runs differ only in one rate and the seed.

    The remaining runs form one last group, if they have several rates.
    """
    found: list[Family] = []
    left = [run for run in runs if trial_of(run, WHOLE_RUN)]
    while True:
        sweeps, others = _sorted_out(left, WHOLE_RUN)
        # Of the rates that could be the swept one, that which explains the most runs is taken.
        readings = [_sorted_out(left, swept)[0] for swept in _parts(left)] if others else []
        best = max([sweeps, *readings], key=_explanatory_power)
        found += best
        if not best or not readings:
            return found + _mixed(others)
        taken = {trial.name for family in best for trial in family.trials}
        left = [run for run in left if run.name not in taken]


def _explanatory_power(sweeps: Sequence[Family]) -> tuple[int, int]:
    """Returns a key that is highest for the most runs in sweeps, and then for the fewest sweeps."""
    return sum(len(sweep.trials) for sweep in sweeps), -len(sweeps)


def _sorted_out(runs: Sequence[RunData], swept: SweptRate) -> tuple[list[Family], list[Family]]:
    """Groups runs that are alike but for this rate; returns the true sweeps, and the rest."""
    alike = _alike([trial for run in runs if (trial := trial_of(run, swept))])
    searches: Counter[frozenset[str]] = Counter()
    drawn = [any(_looks_drawn(trial.peak) for trial in family.trials) for family in alike]
    for family, is_drawn in zip(alike, drawn, strict=True):
        searches[frozenset(family.settings)] += is_drawn * len(family.trials)
    sweeps, others = [], []
    for family, is_drawn in zip(alike, drawn, strict=True):
        few = len(family.trials) < ENOUGH_SHARE * searches[frozenset(family.settings)]
        if shapes.count_rates(family.trials) >= (ENOUGH_RATES if is_drawn and few else 2):
            sweeps.append(family)
        else:
            others.append(family)
    return sweeps, others


def _looks_drawn(rate: float) -> bool:
    """Whether a rate looks randomly sampled: neither round nor on a grid of quarter decades."""
    quarters = 4 * np.log10(rate)
    is_round = abs(float(f"{rate:.2g}") / rate - 1) <= ROUNDING
    return not (is_round or abs(quarters - round(quarters)) <= ROUNDING)


def _alike(trials: Sequence[Trial]) -> list[Family]:
    """Groups runs that have the same settings, schedule shape and intended length."""
    buckets: dict[Hashable, tuple[dict[str, Setting], list[Trial]]] = {}
    given = settings.differences([(trial.hparams, trial.peak) for trial in trials])
    for trial, hparams in zip(trials, given, strict=True):
        own = {**trial.traits, **hparams}
        key = frozenset(own.items()), trial.planned, trial.follows_metric, trial.from_settings
        buckets.setdefault(key, (own, []))[1].append(trial)
    return [
        Family(members, lengths.unfinished(members, length), own, length)
        for own, bucket in buckets.values()
        for shaped in shapes.by_shape(bucket)
        for length, members in lengths.by_length(shaped).items()
    ]


def _parts(runs: Sequence[RunData]) -> list[SweptRate]:
    """Lists what else the runs may be sweeping: some groups' rate, or the rate after some step."""
    shared = Counter(start for run in runs for start in _phase_starts(run))
    starts = dict.fromkeys(step for (step, _), count in shared.most_common() if count > 1)
    later = [SweptRate(after=step) for step in starts]
    return list(_groups_that_vary(runs))[:MAX_TRIED] + later[:MAX_TRIED]


def _groups_that_vary(runs: Sequence[RunData]) -> Iterator[SweptRate]:
    """Yields each set of groups whose peaks differ between runs, and are equal within each run."""
    models: dict[tuple[str, ...], list[RunData]] = defaultdict(list)
    for run in runs:
        models[run.trained_groups].append(run)
    for names, members in models.items():
        together: dict[tuple[float, ...], list[str]] = defaultdict(list)
        for name in names if len(names) > 1 else ():
            together[tuple(highest(run.rates[name]) for run in members)].append(name)
        if len(together) > 1:
            yield from (SweptRate(tuple(g)) for peaks, g in together.items() if len(set(peaks)) > 1)


@per_run
def _phase_starts(run: RunData) -> list[tuple[int, float]]:
    """Returns the steps after which a new phase may begin, each with the rate up to then."""
    trial = trial_of(run, WHOLE_RUN)
    if trial is None or trial.follows_metric:
        return []
    steps, rates = trial.course.steps, trial.course.values
    leaps = (rates[1:] > NEW_PHASE * rates[:-1]) | (NEW_PHASE * rates[1:] < rates[:-1])
    # A warm-up's first steps and a decay's last all leap, and are no phases of their own.
    leaps[1:] &= ~leaps[:-1].copy()
    inside = (steps[:-1] > EARLIEST * trial.reach) & (steps[:-1] < LATEST * trial.reach)
    begun = np.isin(steps[1:], [phase.first for phase in run.phases[1:]])
    found = np.flatnonzero(begun | (leaps & inside))[:MAX_TRIED]
    return [(int(steps[index]), float(rates[index])) for index in found]


def _mixed(others: Sequence[Family]) -> list[Family]:
    """Merges the runs that are in no sweep into one group, noting what else differs among them.

    The list is empty unless there are several such groups, with several rates.
    """
    trials = [trial for family in others for trial in family.trials]
    if len(others) < 2 or shapes.count_rates(trials) < 2:
        return []
    varying = settings.varying([family.settings for family in others])
    if len({family.length for family in others}) > 1:
        varying.append("the length")
    if not varying or not shapes.one_shape([family.trials[0] for family in others]):
        varying.append("the schedule")
    unfinished = {name for family in others for name in family.unfinished}
    return [Family(trials, unfinished, {}, 0, tuple(varying))]
