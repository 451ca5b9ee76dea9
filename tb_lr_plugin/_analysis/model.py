"""A run as the reader hands it on, whoever wrote the log."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np

from tb_lr_plugin._analysis.phases import Phase, phases, trained_groups
from tb_lr_plugin._analysis.series import Curve, Floats, Series, Steps, join
from tb_lr_plugin._format.evidence import Evidence
from tb_lr_plugin._format.rate_finder import RangeTest
from tb_lr_plugin._format.records import Group, Mode, Outcome, Setting, Setup

Axis = Literal["step", "epoch", "time"]
Status = Literal["present", "missing", "overwritten", "inferred", "unchecked"]


@dataclass(frozen=True, eq=False)
class Readings(Series):
    """A metric's values by step, each with its epoch."""

    #: The epoch of each, as the user counted it; NaN where there is none.
    epochs: Floats

    def epoch(self, index: int) -> int | None:
        """Returns the epoch of the value at this index; None if it has none."""
        return None if np.isnan(self.epochs[index]) else int(self.epochs[index])


@dataclass(frozen=True, eq=False)
class Scale:
    """A piecewise-linear mapping between steps and epochs or seconds. Neither ever decreases."""

    steps: Floats
    x: Floats

    def to_x(self, steps: Steps | Floats) -> Floats:
        """Converts steps to the scale's epochs or seconds."""
        return _interpolate(steps, self.steps, self.x)

    def to_steps(self, x: Floats) -> Floats:
        """Converts the scale's epochs or seconds to steps."""
        return _interpolate(x, self.x, self.steps)


def _interpolate(points: Steps | Floats, known: Floats, mapped: Floats) -> Floats:
    """Maps points linearly from `known` to `mapped`, and past the end at the average slope."""
    inside = np.interp(points, known, mapped)
    if known[-1] == known[0] or mapped[-1] == mapped[0]:
        return inside
    pace = (mapped[-1] - mapped[0]) / (known[-1] - known[0])
    return np.asarray(inside + np.maximum(points - known[-1], 0) * pace)


@dataclass(frozen=True)
class CheckpointLocation:
    """A checkpoint's present path and status."""

    path: str
    status: Status
    #: What happened to the checkpoint, as a sentence.
    note: str | None = None
    size: int | None = None
    #: Whether it went in the ordinary course of training: rotated away, rewritten by a later save,
    #: or dropped for a better one.
    routine: bool = False
    #: Why its files give no model, in words that follow their path, such as "is empty".
    no_model: str | None = None

    @property
    def exists(self) -> bool:
        """Whether its files are still there, whatever they hold."""
        return self.status not in ("missing", "overwritten")

    @property
    def restorable(self) -> bool:
        """Whether the checkpoint can be restored: it exists, and is not known to lack a model."""
        return self.exists and self.no_model is None

    @property
    def state(self) -> str:
        """A sentence that names its path and says why it cannot be restored, or its status."""
        return f"{self.path} {(self.exists and self.no_model) or f'is {self.status}'}."


@dataclass(frozen=True, eq=False)
class CheckpointInfo:
    """A checkpoint as the log knows it. `locate` tells what has become of its files."""

    id: str
    step: int
    epoch: int | None
    #: The metrics that were measured on these very weights.
    metrics: Mapping[str, float]
    #: The name of its format in `formats.FORMATS`, which chooses the snippets.
    format: str
    #: What the format noted of the files, for the snippets. It is from the log, so it is untrusted.
    details: Mapping[str, Any]
    #: A function that finds where the files are now, by looking anew at each call.
    locate: Callable[[], CheckpointLocation]
    #: Where the training saved it, as logged. Empty in a third-party log, which records no saves.
    path: str = ""
    #: For a file that matches no single step: the steps that it may be of.
    possible_steps: tuple[int, ...] = field(default=(), kw_only=True)


@dataclass(frozen=True, eq=False)
class Segment:
    """A stretch of training from one start or resume, with its rates, metrics and checkpoints.

    Each start or resume is an "attempt". One that a later attempt went back into is cut in two
    segments at that step, and the second is abandoned.
    """

    #: Counts the run's attempts from 0.
    attempt: int
    #: It holds the steps after `start`, up to and including `end`.
    start: int
    end: int
    rates: Mapping[str, Curve] = field(default_factory=dict)
    metrics: Mapping[str, Readings] = field(default_factory=dict)
    checkpoints: tuple[CheckpointInfo, ...] = ()
    #: By step: why the keeper could not keep weights that were among the best.
    not_kept: Mapping[int, str] = field(default_factory=dict)
    #: The mappings from steps to "epoch" and "time". Readers give epochs as logged and wall times,
    #: and `lineage` counts both on across resumes.
    scales: Mapping[Axis, Scale] = field(default_factory=dict)
    #: By group: the rates that the schedule would give.
    plan: Mapping[str, Curve] = field(default_factory=dict)
    #: The plan comes from `preview`, and not from the attempt's own schedule.
    previewed: bool = False
    groups: Mapping[str, Group] = field(default_factory=dict)
    setup: Setup = field(default_factory=Setup)
    #: How the attempt ended. It is None while that runs, after a kill, in a third-party log, and
    #: for the earlier part of an attempt that was cut in two.
    outcome: Outcome | None = None
    #: The type and the message of the exception that interrupted it, where those are known.
    error: str | None = None
    error_message: str | None = None
    #: What was seen of the optimizers and schedulers in the whole attempt, each with its step.
    evidence: tuple[tuple[int, Evidence], ...] = ()
    #: The wall time of its attempt's last event, where that is known.
    ended_at: float = 0.0
    #: Whether a later attempt went back to before these steps.
    abandoned: bool = False
    #: In a third-party log: the first step of each later file, where a resume may have carried on.
    joints: tuple[int, ...] = ()

    def group(self, name: str) -> Group:
        """Returns what the log declares of a parameter group, which may be only its name."""
        return self.groups.get(name) or Group(name)


@dataclass(frozen=True, eq=False)
class RunData:
    """One run: its attempts, with their rates, metrics and checkpoints.

    A reader returns the same object until the run's files change, so it can key a cache.
    """

    name: str
    #: The segments that `attempts.lineage` gives, in the order in which they were trained.
    segments: tuple[Segment, ...]
    monitor: str | None = None
    mode: Mode | None = None
    #: Sentences on what is missing or cannot be known.
    notes: tuple[str, ...] = ()
    #: Whether this is a third-party log, whose rates are only what its writer logged.
    as_logged: bool = False
    #: The units of the metrics' and of the rates' steps, where the log cannot align the two.
    separate_axes: tuple[str, str] | None = None
    #: In a third-party log: checkpoints that match no step. They have step 0 and no metrics.
    unmatched: tuple[CheckpointInfo, ...] = ()
    hparams: Mapping[str, Setting] = field(default_factory=dict)
    #: The latest range test in the run's folder. With nothing else there, the run has no segments.
    range_test: RangeTest | None = None
    #: In a third-party log: the metrics that have as good a claim to be the monitor.
    rival_metrics: tuple[str, ...] = ()
    #: In a third-party log: why its epochs' numbers may be off. It is among the notes too.
    epoch_doubt: str | None = None

    @cached_property
    def active(self) -> tuple[Segment, ...]:
        """The segments that lead to the latest weights, without those that a resume abandoned."""
        return tuple(segment for segment in self.segments if not segment.abandoned)

    @cached_property
    def metric_names(self) -> tuple[str, ...]:
        """The names of all metrics that the run logged, in order of first appearance."""
        return tuple(dict.fromkeys(name for part in self.segments for name in part.metrics))

    @cached_property
    def groups(self) -> dict[str, Group]:
        """The parameter groups by name, the largest first."""
        groups: dict[str, Group] = {}
        for segment in self.segments:
            groups.update(segment.groups)
            for name in (*segment.rates, *segment.plan):
                groups.setdefault(name, Group(name))
        current = {name for part in self.active for name in (*part.groups, *part.rates)}
        order = sorted(groups.values(), key=lambda g: (g.name not in current, -(g.weights or 0)))
        return {group.name: group for group in order}

    @cached_property
    def rates(self) -> dict[str, Curve]:
        """Each parameter group's learning rates by step, without those of abandoned segments."""
        curves = {
            name: Curve.joined(part.rates[name] for part in self.active if name in part.rates)
            for name in self.groups
        }
        return {name: curve for name, curve in curves.items() if curve}

    @cached_property
    def trained_groups(self) -> tuple[str, ...]:
        """The groups that train, in the order of `groups`: not frozen, empty or always at 0."""
        trained = {name for part in self.active for name in trained_groups(part)}
        return tuple(name for name in self.groups if name in trained)

    @cached_property
    def phases(self) -> tuple[Phase, ...]:
        """The run's stretches, in each of which one group's schedule gives the run's main rate."""
        return phases(self.active)

    @cached_property
    def rate(self) -> Curve:
        """The run's main learning rate by step, that of its largest training group; or empty."""
        return Curve.joined(phase.curve for phase in self.phases)

    @property
    def overall(self) -> str | None:
        """The name of the group whose rate is the run's main one at its end; else the largest."""
        return self.phases[-1].group.name if self.phases else next(iter(self.groups), None)

    @property
    def steps(self) -> int:
        """The last step of the training that led to the latest weights."""
        return self.active[-1].end if self.active else 0

    def metric(self, name: str) -> Series:
        """Returns a metric's values by step, without those of abandoned segments."""
        return join(part.metrics[name] for part in self.active if name in part.metrics)

    def checkpoints(self) -> list[tuple[Segment, CheckpointInfo]]:
        """Returns every checkpoint with its segment, those of abandoned segments too."""
        return [(part, saved) for part in self.segments for saved in part.checkpoints]
