"""What is compared of one run: its peak rate, the course of its rate, and how it ended."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from tb_lr_plugin._analysis.best import choose_mode, spelling
from tb_lr_plugin._analysis.landmarks import MAX_RAW
from tb_lr_plugin._analysis.model import Readings, RunData
from tb_lr_plugin._analysis.outcome import outcome_of
from tb_lr_plugin._analysis.per_run import per_run
from tb_lr_plugin._analysis.plans import follows_metric
from tb_lr_plugin._analysis.series import Curve, Floats, Series, Steps, join, take
from tb_lr_plugin._format.records import Mode, Outcome, Setting

#: Rates that are closer than this share are one rate.
SAME_RATE = 1e-3
#: The plateau schedules of Keras and PyTorch take a smaller gain for none.
MIN_GAIN = 1e-4


@dataclass(frozen=True, eq=False)
class Stalls:
    """Where a run's monitored metric failed to improve, which plateau cuts and early stops need."""

    parts: tuple[Readings, ...]
    mode: Mode

    @cached_property
    def _validations(self) -> tuple[Steps, NDArray[np.intp]]:
        """The step of each, and how many in a row up to it were no better than the best."""
        points = join(self.parts)
        losses = points.values * (1 if self.mode == "min" else -1)
        before = np.fmin.accumulate(np.append(np.inf, losses))[:-1]
        with np.errstate(invalid="ignore"):
            gained = before - losses > MIN_GAIN * np.maximum(np.abs(losses), 1)
        places = np.arange(len(losses))
        return points.steps, places - np.maximum.accumulate(np.where(gained, places, -1))

    @cached_property
    def final(self) -> int:
        """How many validations the run had gone without a gain when it ended."""
        return int(self._validations[1][-1:].sum())

    @cached_property
    def outlasted(self) -> int:
        """The most validations without a gain after which the run went on."""
        return int(self._validations[1][:-1].max(initial=0))

    def precede(self, cuts: Steps) -> bool:
        """Whether each of these steps follows a stall. Some logs have a cut an epoch early."""
        steps, stalled = self._validations
        stalled = np.append(0, stalled)
        before, at = (stalled[steps.searchsorted(cuts, side)] for side in ("left", "right"))
        return bool((before | at).all())


@dataclass(frozen=True, eq=False)
class Trial:
    """One run as a member of a sweep. It does not refer to the run, so it can be cached."""

    name: str
    #: The rate of the leading group. Where the run was cut short, its plan carries it on.
    course: Series
    peak: float
    #: The step at which the course comes to its peak.
    top: int
    #: The settings that the log shows by itself, such as the optimizer.
    traits: Mapping[str, Setting]
    hparams: Mapping[str, Setting]
    steps: int
    planned: int | None
    outcome: Outcome | None
    as_logged: bool
    #: The log says that a callback sets the rate by the metric, or says what else sets it.
    follows_metric: bool
    scheduled: bool
    diverged: bool
    stalls: Stalls

    @property
    def reach(self) -> int:
        return int(self.course.steps[-1])

    @cached_property
    def cuts(self) -> Steps:
        """The steps at which the rate falls."""
        steps, rates = self.course.steps, self.course.values
        return steps[1:][rates[1:] < rates[:-1] * (1 - 1e-6)]


def peak_rate(run: RunData) -> float | None:
    """The highest rate that the run's leading group was trained with."""
    name = _leading_group(run)
    return None if name is None else tidy(_highest(run.rates[name]))


def tidy(rate: float) -> float:
    """0.001 for what float32 arithmetic makes of it."""
    short = float(f"{rate:.4g}")
    return short if abs(short - rate) <= 1e-6 * rate else rate


@per_run
def trial_of(run: RunData) -> Trial | None:
    """None for a run with no positive rate."""
    name = _leading_group(run)
    if name is None:
        return None
    last, course = run.active[-1], _points(run.rates[name])
    plan = last.plan.get(name)
    if plan and last.outcome != "finished":
        ahead = _points(plan)
        course = join([course, take(ahead, ahead.steps > course.steps[-1])])
    peak = float(course.values.max())
    top = int(course.steps[(course.values >= peak * (1 - SAME_RATE)).argmax()])
    monitor = spelling(run, run.monitor or "") or ""
    mode = run.mode or choose_mode([run], monitor, None)
    watched = [part.metrics[monitor] for part in run.active if monitor in part.metrics and mode]
    return Trial(
        name=run.name,
        course=course,
        peak=peak,
        top=top,
        traits=_traits(run, name, top),
        hparams=run.hparams,
        steps=run.steps,
        planned=last.setup.last_step,
        outcome=last.outcome,
        as_logged=run.as_logged,
        follows_metric=follows_metric(last),
        scheduled=bool(run.groups[name].schedule),
        diverged=outcome_of(run).dead,
        stalls=Stalls(tuple(watched), mode or "min"),
    )


@per_run
def score(run: RunData, metric: str, mode: Mode) -> float | None:
    """The best finite value on the line that led to the latest weights, as the rates are."""
    name = spelling(run, metric) or ""
    parts = [part.metrics[name].values for part in run.active if name in part.metrics]
    values = [finite for part in parts if len(finite := part[np.isfinite(part)])]
    if not values:
        return None
    whole: Floats = np.concatenate(values)
    return float(whole.min() if mode == "min" else whole.max())


def _points(curve: Curve) -> Series:
    """The finite points: all of a short curve, and the outline of a long one."""
    if len(curve) > MAX_RAW:
        points = curve.outline
    else:
        points = curve.pieces[0].load() if len(curve.pieces) == 1 else curve.series()
    finite = np.isfinite(points.values)
    return points if finite.all() else take(points, finite)


def _highest(curve: Curve) -> float:
    outlines = (piece.outline.values for piece in curve.pieces)
    return max(float(rates.max(initial=0, where=np.isfinite(rates))) for rates in outlines)


def _leading_group(run: RunData) -> str | None:
    """The largest group that learns."""
    learning = (name for name, curve in run.rates.items() if _highest(curve) > 0)
    first = next(learning, None)
    if first is None or not run.as_logged or len(run.rates) == 1:
        return first

    # A third-party log gives no sizes, and YOLO's first group, the biases, comes down to the
    # common rate from a fixed and higher one.
    def final(name: str) -> float:
        return float(run.rates[name].pieces[-1].outline.values[-1])

    alike = [first, *(name for name in learning if final(name) == final(first))]
    return min(alike, key=lambda name: _highest(run.rates[name]))


def _traits(run: RunData, leading: str, top: int) -> dict[str, Setting]:
    traits: dict[str, Setting] = {}
    if optimizer := run.groups[leading].optimizer:
        traits["optimizer"] = optimizer
    if (replicas := run.active[-1].setup.replicas or 1) > 1:
        traits["replicas"] = replicas
    own = run.rates[leading]
    for name, curve in run.rates.items():
        if name != leading and curve.signature != own.signature:
            theirs, ours = (float(each.at(np.array([top]))[0]) for each in (curve, own))
            if ours > 0 and theirs >= 0 and abs(theirs / ours - 1) > SAME_RATE:
                traits[f"relative rate of {name}"] = float(f"{tidy(theirs / ours):.3g}")
    return traits
