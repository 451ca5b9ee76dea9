"""Sorts a run's tags into rates, metrics and counters, names them, and picks the main metric."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from tb_lr_plugin._analysis import names
from tb_lr_plugin._analysis.series import Steps
from tb_lr_plugin._format.fields import MAX_STEP
from tb_lr_plugin._read.existing import placeholders
from tb_lr_plugin._read.existing.conventions import Convention, matches, recognize
from tb_lr_plugin._read.points import Points, ScalarSource

#: A series' first steps, up to this many, show how it is spaced.
SAMPLED_STEPS = 1000
#: Equally long epochs end within this share of an epoch of where they should. Chosen by eye.
_EPOCH_SLACK = 0.25

_ITERATIONS = re.compile(r"evaluation_.*_vs_iterations")
_NO_METRICS = frozenset(["hp_metric", "iter", "train/global_step"])
#: Megatron logs each tag once more, over another count than that of its steps.
_SECOND_AXIS = re.compile(r"[ _-]vs\.?[ _-](samples|tokens|examples)$", re.I)
#: Rewards that are no episode's total: extremes, parts, and those of preference tuning.
_NO_RETURN = frozenset(
    "max min chosen rejected margins margin accuracies accuracy intrinsic curiosity".split()
)
#: The number in "top5" or "AP50" makes a score an easier variant of the usual one.
_VARIANT = re.compile(r"(top|acc|accuracy|ap|prec|precision|recall)[ _@-]?\d", re.I)
_OF_EPISODES = frozenset(["episode", "episodic", "ep", "cumulative"])


@dataclass(frozen=True, eq=False)
class TagSeries:
    """All points that were logged under one tag in one folder, joined across its files."""

    #: The name that it is shown under, which is unique in the run.
    name: str
    #: The tag that it was logged under, and the `ScalarSource.part` that it was logged to.
    tag: str
    part: str
    points: Points
    #: The indices at which a later file begins.
    joints: tuple[int, ...] = ()
    #: What the steps count, if the series is a table's. Its times then only give the rows' order.
    unit: Literal["step", "epoch"] | None = None


@dataclass(frozen=True)
class SortedTags:
    """A run's series, sorted into rates, metrics and counters."""

    convention: Convention
    rates: list[TagSeries]
    metrics: list[TagSeries]
    #: The metric by which the run is judged.
    monitor: TagSeries | None
    #: The series whose value at each step is the epoch.
    epochs: TagSeries | None
    #: Keras's second copy of a validation metric, whose steps are the optimizer's.
    iterations: TagSeries | None
    #: Whether there is a monitor, and it is more than a reward of training.
    validated: bool
    #: Whether values that stand for a skipped validation were left out.
    had_placeholders: bool
    #: The metrics that have as good a claim to be the monitor.
    rivals: list[TagSeries]

    def is_main_validation(self, series: TagSeries) -> bool:
        """Returns whether a series is the monitor, and is measured on held-out data."""
        return series is self.monitor and self.validated

    @cached_property
    def every(self) -> list[TagSeries]:
        """All the series: rates, metrics and counters."""
        return [*self.rates, *self.metrics, *filter(None, (self.epochs, self.iterations))]

    @cached_property
    def spanning(self) -> list[TagSeries]:
        """The series that span the whole training: rates, training losses, main metric and epochs.

        If there are none of those, it is all series.
        """
        losses = [
            series
            for series in self.metrics
            if names.parse(series.name).measure == "loss" and not names.is_held_out(series.name)
            if not matches(self.convention.per_process, series.tag)
        ]
        found = [*self.rates, *losses, *filter(None, (self.monitor, self.epochs))]
        return found or self.every


def gap(steps: Steps) -> int:
    """Returns the usual distance between logged steps."""
    rises = np.diff(steps[:SAMPLED_STEPS])
    rises = np.sort(rises[rises > 0])
    return int(rises[len(rises) // 2]) if len(rises) else max(int(steps[0]), 1)


def classify(home: str, sources: Sequence[ScalarSource], rate_tag: str | None) -> SortedTags:
    """Sorts a run's logged series into learning rates, metrics and counters of epochs.

    It also recognizes the framework and picks the main metric. `home` is the run's folder, and
    `rate_tag` overrides which series is the learning rate.
    """
    signs = {
        f"{source.part}/{tag}" if source.part and not source.keyed else tag
        for source in sources
        for file in source.files
        for tag in file
    }
    signs.update(sign for source in sources for sign in source.signs)
    if "epoch" in signs and re.search(r"/version_\d+$", home):
        signs.add("lightning_logs")
    if home.endswith("/vis_data"):
        signs.add("vis_data")
    convention = recognize(signs, any_case=all(source.unit for source in sources))
    found = [
        series
        for series in _named(sources, convention)
        if series.tag not in _NO_METRICS and not matches(convention.ignored, series.tag)
    ]
    found = [series for series in found if not _SECOND_AXIS.search(series.tag)] or found
    copies = [series for series in found if _ITERATIONS.fullmatch(series.tag)]
    counters = [series for series in found if _counts_epochs(series.name)]
    rates = _rates(found, rate_tag)
    taken = {*copies, *counters, *rates}
    metrics = [series for series in found if series not in taken and not names.is_rate(series.tag)]
    measured = _without_placeholders(metrics, convention)
    main = _main_metrics(measured, convention)
    return SortedTags(
        convention,
        rates,
        measured,
        monitor=main[0] if main else _reward(measured),
        epochs=counters[0] if counters else _counted_epochs(measured, convention),
        iterations=copies[0] if copies else None,
        validated=bool(main),
        had_placeholders=measured != metrics,
        rivals=main[1:],
    )


def _named(sources: Sequence[ScalarSource], convention: Convention) -> Iterator[TagSeries]:
    """Yields a series for each tag of each source, under a name that is unique in the run."""
    validating = [source for source in sources if names.is_validation(source.part)]
    used: set[str] = set()
    ordered = sorted(sources, key=lambda source: (source.unit is not None, source.part))
    for place, source in enumerate(ordered):
        # "eval_0/loss" compares with other runs' validation loss only as "eval/loss".
        part = source.part
        if validating == [source] and not source.keyed:
            part = names.words(part)[0]
        for tag in dict.fromkeys(tag for file in source.files for tag in file):
            parts = [points for file in source.files if (points := _sound(file.get(tag)))]
            if not parts:
                continue
            name = f"{tag}/{part}" if source.keyed else _name(tag, part, convention)
            if source.unit:
                if name in used:
                    continue
                # The rows of two tables are in no order with each other.
                parts = [replace(points, times=points.times + place) for points in parts]
            while name in used:
                name = f"{source.part}/{name}"
            used.add(name)
            joints = tuple(np.cumsum([len(points) for points in parts[:-1]], dtype=int).tolist())
            logged_as = name if source.keyed else tag
            yield TagSeries(name, logged_as, source.part, Points.join(parts), joints, source.unit)


def _name(tag: str, part: str, convention: Convention) -> str:
    """Returns the name for a tag that was logged in the subfolder `part`, such as "val_loss"."""
    if names.is_rate(tag) and not names.is_held_out(part):
        return tag
    if convention.name == "Keras" and tag.startswith("epoch_"):
        return ("val_" if names.is_validation(part) else "") + tag.removeprefix("epoch_")
    return f"{part}/{tag}" if names.is_held_out(part) and not names.is_held_out(tag) else tag


def _sound(points: Points | None) -> Points | None:
    """Drops the points whose steps are too large for JavaScript, and makes the times finite."""
    if points is None:
        return None
    if not -MAX_STEP < points.steps.min() <= points.steps.max() < MAX_STEP:
        points = points[(points.steps > -MAX_STEP) & (points.steps < MAX_STEP)]
    if len(points) and not 0 <= points.times.min() <= points.times.max() < MAX_STEP:
        points = replace(points, times=np.nan_to_num(points.times).clip(0, MAX_STEP))
    return points


def _counts_epochs(name: str) -> bool:
    """Returns whether a series of this name has epochs as its values."""
    words = set(names.words(name)) - {"train", "training", "trainer", "current", "misc", "info"}
    return words in ({"epoch"}, {"epochs"})


def _rates(found: Sequence[TagSeries], rate_tag: str | None) -> list[TagSeries]:
    """Returns the series that are learning rates: the one named `rate_tag`, or else all by name."""
    chosen = [series for series in found if series.name == rate_tag]
    chosen = chosen or [series for series in found if series.tag == rate_tag][:1]
    if chosen:
        return chosen
    # fairseq logs "lr" in two folders, and Object Detection in the evaluator's too.
    fullest: dict[str, TagSeries] = {}
    for series in found:
        if names.is_rate(series.tag) and not (
            series.part != series.tag.rpartition("/")[2] and names.is_held_out(series.part)
        ):
            other = fullest.get(series.tag)
            if other is None or len(series.points) > len(other.points):
                fullest[series.tag] = replace(series, name=series.tag)
    # mmengine's "base_lr" is that of a group with no weights.
    return sorted(fullest.values(), key=lambda series: "base" in names.words(series.tag))


def _without_placeholders(metrics: list[TagSeries], convention: Convention) -> list[TagSeries]:
    """Returns the metrics without the values that only stand for a skipped validation."""
    held_out = [
        series
        for series in metrics
        if names.is_held_out(series.name) or matches(convention.validation, series.tag)
    ]
    skipped = placeholders.skipped_steps([(series.name, series.points) for series in held_out])
    if not (len(skipped) and convention.placeholders):
        return metrics
    kept, tested = [], set(held_out)
    for series in metrics:
        if series in tested:
            points = series.points
            is_placeholder = np.isin(points.values, placeholders.PLACEHOLDERS)
            real = ~(is_placeholder & np.isin(points.steps, skipped))
            joints = {int(real[:joint].sum()) for joint in series.joints} - {0, int(real.sum())}
            series = replace(series, points=points[real], joints=tuple(sorted(joints)))
        kept += [series] if len(series.points) else []
    return kept


def _reward(metrics: Sequence[TagSeries]) -> TagSeries | None:
    """Returns the series of an agent's reward in its training episodes, if there is one.

    That is all that many runs of reinforcement learning measure.
    """
    rewards = [
        series
        for series in metrics
        if names.is_reward(series.name) and not names.is_bookkeeping(series.name)
        if _NO_RETURN.isdisjoint(names.words(series.name))
    ]

    def rank(series: TagSeries) -> tuple[bool, int]:
        """Returns a sort key that puts an episode's total reward first, then the shortest name."""
        spelled = names.words(series.name)
        return _OF_EPISODES.isdisjoint(spelled), len(spelled)

    return min(rewards, key=rank, default=None)


def _main_metrics(metrics: Sequence[TagSeries], convention: Convention) -> list[TagSeries]:
    """Returns the validation metric that the run is judged by, then any with as good a claim."""
    judged = [series for series in metrics if not names.is_bookkeeping(series.name)]
    held_out = [
        series
        for series in judged
        if names.is_validation(series.name) or matches(convention.validation, series.tag)
    ]
    # A loop that tests after every epoch is validating.
    held_out = held_out or [t for t in judged if names.is_held_out(t.name) and len(t.points) > 1]
    losses = [series for series in held_out if names.parse(series.name).measure == "loss"]

    def claim(series: TagSeries) -> tuple[int, ...]:
        """Returns a sort key that is lowest for the likeliest main metric."""
        return (
            not (names.is_overall_loss(series.name) or losses == [series]),
            not matches(convention.main, series.tag),
            names.words(series.name)[-1:] in (("max",), ("min",)),
            *names.preference(f"val/{series.name}"),
        )

    def without_variant(series: TagSeries) -> str:
        """Returns a metric's name without a number such as the 5 of "top5"."""
        return _VARIANT.sub(r"\1", series.name).rstrip("0123456789")

    def rivals(series: TagSeries, main: TagSeries) -> bool:
        """Returns whether a series has as good a claim as the main one, and is no variant of it."""
        same_score = without_variant(series) == without_variant(main)
        is_variant = same_score and _VARIANT.search(series.name)
        is_respelled = names.identity(series.name) == names.identity(main.name)
        # The last two parts of a claim only prefer the shorter name.
        tied = claim(series)[:-2] == claim(main)[:-2] and not is_variant and not is_respelled
        narrower = {*names.parse(main.name).quantity} < {*names.parse(series.name).quantity}
        return tied and not narrower

    ranked = sorted(held_out, key=claim)
    return [series for series in ranked if series is ranked[0] or rivals(series, ranked[0])]


def _counted_epochs(metrics: Sequence[TagSeries], convention: Convention) -> TagSeries | None:
    """Returns a series of epoch numbers, for a writer whose subfolder has one point an epoch.

    The result is None unless all epochs are equally long.
    """
    series = next((series for series in metrics if series.part == convention.epoch_folder), None)
    if series is None or len(series.points) < 2:
        return None
    counted = series.points.steps / gap(series.points.steps)
    if np.abs(counted - counted.round()).max() > _EPOCH_SLACK:
        return None
    return replace(series, name="epoch", points=replace(series.points, values=counted.round()))
