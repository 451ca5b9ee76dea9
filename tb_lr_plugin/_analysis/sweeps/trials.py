"""What is compared of one run: its peak rate, the course of its rate, and how it ended."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tb_lr_plugin._analysis.best import best_index, choose_mode, spelling
from tb_lr_plugin._analysis.landmarks import shape, unit
from tb_lr_plugin._analysis.model import RunData
from tb_lr_plugin._analysis.outcome import RunOutcome, outcome_of
from tb_lr_plugin._analysis.per_run import per_run
from tb_lr_plugin._analysis.plans import follows_metric
from tb_lr_plugin._analysis.series import FLOAT32_ERROR, Curve, Series, Steps, join, take
from tb_lr_plugin._analysis.sweeps import settings
from tb_lr_plugin._analysis.sweeps.stalls import Stalls
from tb_lr_plugin._format.records import Mode, Outcome, Setting

#: Rates that are closer than this share are one rate.
SAME_RATE = 1e-3


@dataclass(frozen=True)
class SweptRate:
    """Which learning rate a sweep varies: the whole run's, some groups', or that after a step."""

    #: Only these groups' rate varies, while the other groups keep theirs.
    groups: tuple[str, ...] = ()
    #: Only the rate after this step varies.
    after: int = 0


WHOLE_RUN = SweptRate()


@dataclass(frozen=True, eq=False)
class Trial:
    """One run as a member of a sweep. Its "course" is the swept rate by step.

    A trial does not refer to its run, so it can be cached.
    """

    name: str
    #: What the swept rate is called, such as "rate" or "rate of head".
    subject: str
    #: The swept rate. Where the run was cut short, its plan carries it on.
    course: Series
    #: The step after which the course begins.
    after: int
    #: What its steps count: "step", or "epoch" in some third-party logs.
    unit: str
    #: The log has no rate, so the course is the constant one that its settings give.
    from_settings: bool
    peak: float
    #: The step at which the course comes to its peak.
    top: int
    #: The settings that the log shows by itself, such as the optimizer.
    traits: Mapping[str, Setting]
    hparams: Mapping[str, Setting]
    #: How many steps the run has made, and how many it was set to make, if its log says.
    steps: int
    planned: int | None
    ending: Outcome | None
    as_logged: bool
    #: The log says that a callback sets the rate by the metric.
    follows_metric: bool
    #: The name of the schedule's class, if the log has it.
    schedule: str | None
    outcome: RunOutcome
    stalls: Stalls

    @property
    def reach(self) -> int:
        """The last step that has a learning rate, applied or planned."""
        return int(self.course.steps[-1])

    @cached_property
    def cuts(self) -> Steps:
        """The steps at which the rate falls."""
        steps, rates = self.course.steps, self.course.values
        return steps[1:][rates[1:] < rates[:-1] * (1 - FLOAT32_ERROR)]


def peak_rate(run: RunData) -> float | None:
    """Returns the highest value of the run's rate; None if it has none above 0."""
    return tidy(highest(_rate(run))) or None


def tidy(rate: float) -> float:
    """Returns the rate without the noise of float32 arithmetic: 0.001 for 0.0010000000475."""
    short = float(f"{rate:.4g}")
    return short if abs(short - rate) <= FLOAT32_ERROR * rate else rate


def highest(curve: Curve) -> float:
    """Returns a curve's highest finite rate, or 0."""
    outlines = (piece.outline.values for piece in curve.pieces)
    return max((float(v.max(initial=0, where=np.isfinite(v))) for v in outlines), default=0.0)


@per_run
def trial_of(run: RunData, swept: SweptRate) -> Trial | None:
    """Reduces a run to what a sweep compares: its rate curve, peak rate, settings and outcome.

    The result is None if the `swept` rate is never above 0.
    """
    if not run.active or not set(swept.groups).issubset(run.rates):
        return None
    last, group = run.active[-1], next(iter(swept.groups), run.overall)
    whole = _course(run, run.rates[swept.groups[0]] if swept.groups else _rate(run), group)
    course = take(whole, whole.steps > swept.after) if swept.after else whole
    peak = float(course.values.max(initial=0))
    if not peak:
        return None
    top = int(course.steps[(course.values >= peak * (1 - SAME_RATE)).argmax()])
    traits, noun, subject = _traits(run, swept, top), unit(run), "rate"
    if swept.groups:
        subject = f"rate of {group}"
    elif swept.after:
        subject = f"rate from {noun} {swept.after + 1:,}"
        earlier = whole.values[whole.steps <= swept.after]
        traits["mean earlier rate"] = float(f"{earlier.sum() / max(len(earlier), 1):.3g}")
    monitor = spelling(run, run.monitor or "") or ""
    mode = run.mode or choose_mode([run], monitor, None)
    watched = [part.metrics[monitor] for part in run.active if monitor in part.metrics and mode]
    return Trial(
        name=run.name,
        subject=subject,
        course=course,
        after=swept.after,
        unit=noun,
        from_settings=not run.rates,
        peak=peak,
        top=top,
        traits=traits,
        hparams=run.hparams,
        steps=run.steps,
        planned=last.setup.last_step,
        ending=last.outcome,
        as_logged=run.as_logged,
        follows_metric=follows_metric(last),
        schedule=run.groups[group].schedule if group else None,
        outcome=outcome_of(run),
        stalls=Stalls(tuple(watched), mode or "min"),
    )


@per_run
def score(run: RunData, metric: str, mode: Mode) -> float | None:
    """Returns the metric's best finite value along the attempts that led to the latest weights."""
    values = run.metric(spelling(run, metric) or "").values
    index = best_index(values, mode)
    return None if index is None else float(values[index])


def _rate(run: RunData) -> Curve:
    """Returns the rate curve whose peak stands for the run in a sweep; usually `run.rate`."""
    if not run.as_logged or len(run.trained_groups) < 2 or len(run.phases) > 1:
        return run.rate
    # A third-party log gives no sizes, and YOLO's first group, the biases, comes down to the
    # common rate from a fixed and higher one.
    curves = (run.rates[name] for name in run.trained_groups)
    alike = (curve for curve in curves if curve.last_rate == run.rate.last_rate)
    return min(alike, key=highest, default=run.rate)


def _course(run: RunData, applied: Curve, group: str | None) -> Series:
    """Returns the points of the applied rate, and then what is left of the group's plan."""
    if not run.rates and (rate := settings.configured_rate(run.hparams)):
        return Series(np.array([0, max(run.steps, 1)]), np.array([rate, rate]))
    course, last = shape(applied), run.active[-1]
    plan = last.plan.get(group or "")
    if not plan or not len(course) or last.outcome == "finished":
        return course
    ahead = shape(plan)
    return join([course, take(ahead, ahead.steps > course.steps[-1])])


def _traits(run: RunData, swept: SweptRate, top: int) -> dict[str, Setting]:
    """Returns the settings that the log shows by itself: optimizer, replicas, other groups' rates.

    `top` is the step of the swept rate's peak, at which the groups are compared.
    """
    traits: dict[str, Setting] = {}
    if optimizers := dict.fromkeys(filter(None, (p.group.optimizer for p in run.phases))):
        traits["optimizer"] = " then ".join(optimizers)
    if (replicas := run.active[-1].setup.replicas or 1) > 1:
        traits["replicas"] = replicas
    for name in run.trained_groups if len(run.trained_groups) > 1 else ():
        curve = run.rates[name]
        if swept.groups and name not in swept.groups:
            traits[f"rate of {name}"] = float(f"{highest(curve):.4g}")
        elif not swept.groups and curve.signature != _rate(run).signature:
            step = min(max(top, curve.first), curve.last)
            theirs, ours = curve.rate_at(step), _rate(run).rate_at(step)
            if ours > 0 and theirs >= 0 and abs(theirs / ours - 1) > SAME_RATE:
                traits[f"relative rate of {name}"] = float(f"{tidy(theirs / ours):.3g}")
    return traits
