"""Finds the sweeps: the runs that differ only in their peak rate and their seed."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

from tb_lr_plugin._analysis.sweeps import lengths, settings, shapes
from tb_lr_plugin._analysis.sweeps.trials import Trial
from tb_lr_plugin._format.records import Setting


@dataclass(frozen=True)
class Family:
    """Runs that are plotted together."""

    trials: list[Trial]
    unfinished: set[str]
    settings: dict[str, Setting]
    length: int
    #: What tells it from the other families.
    label: str = ""
    #: What differs between its runs besides the rate and the seed. In a sweep, nothing does.
    varying: tuple[str, ...] = ()


def families(trials: Sequence[Trial]) -> list[Family]:
    """The sweeps, and then one family of all other runs if those have several rates."""
    alike = _alike(trials)
    rates = [shapes.count_rates(family.trials) for family in alike]
    least = _fewest_rates(alike, rates)
    sweeps = [family for family, n in zip(alike, rates, strict=True) if n >= least]
    others = [family for family, n in zip(alike, rates, strict=True) if n < least]
    found = _labelled(sweeps)
    mixed = [trial for family in others for trial in family.trials]
    if len(others) > 1 and shapes.count_rates(mixed) > 1:
        unfinished = {name for family in others for name in family.unfinished}
        label = "other runs" if sweeps else ""
        found.append(Family(mixed, unfinished, {}, 0, label, _what_varies(others)))
    return found


def _fewest_rates(alike: Sequence[Family], rates: Sequence[int]) -> float:
    """Of a sweep. In a random search, some runs have the same other settings by chance."""
    single = [family for family, count in zip(alike, rates, strict=True) if count == 1]
    uses = Counter(peak for family in alike for peak in {trial.peak for trial in family.trials})
    drawn = max(uses.values(), default=0) == 1  # Sweeps that someone has designed share rates.
    if drawn and len(single) >= len(alike) / 4 and len(alike) - len(single) >= 3:
        return 4 * sum(rates) / len(alike)
    alone, total = (sum(len(family.trials) for family in some) for some in (single, alike))
    return 3 if alone > total / 2 else 2


def _alike(trials: Sequence[Trial]) -> list[Family]:
    buckets: dict[Hashable, tuple[dict[str, Setting], list[Trial]]] = {}
    for trial, own in zip(trials, settings.differences(trials), strict=True):
        key = frozenset(own.items()), trial.planned, trial.follows_metric
        buckets.setdefault(key, (own, []))[1].append(trial)
    return [
        Family(members, lengths.unfinished(members, length), own, length)
        for own, bucket in buckets.values()
        for shaped in shapes.by_shape(bucket)
        for length, members in lengths.by_length(shaped).items()
    ]


def _what_varies(others: Sequence[Family]) -> tuple[str, ...]:
    found = settings.varying([family.settings for family in others])
    if len({family.length for family in others}) > 1:
        found.append("the length")
    if not found or not shapes.one_shape([family.trials[0] for family in others]):
        found.append("the schedule")
    return tuple(found)


def _labelled(sweeps: Sequence[Family]) -> list[Family]:
    names = settings.varying([family.settings for family in sweeps])
    parts: dict[int, list[str]] = defaultdict(list)
    several_lengths = len({family.length for family in sweeps}) > 1
    for index, family in enumerate(sweeps):
        parts[index] += [f"{n} {family.settings[n]}" for n in names if n in family.settings]
        if several_lengths:
            parts[index].append(f"{family.length:,} steps")
    uses = Counter(map(tuple, parts.values()))
    for index, family in enumerate(sweeps):
        if uses[tuple(parts[index])] > 1 or (len(sweeps) > 1 and not parts[index]):
            parts[index].append(f"as in {min(trial.name for trial in family.trials)}")
    return [replace(family, label=", ".join(parts[index])) for index, family in enumerate(sweeps)]
