"""The types of what the overview says about sweeps, settings and range tests.

frontend/src/sweeps/types.ts is generated from this file, as `schema` describes.
"""

import msgspec

from tb_lr_plugin._analysis import outcome, sweeps

Verdict = sweeps.Verdict
OutcomeKind = outcome.Kind


class _SweepsAnswer(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The base of the types in which the routes answer about sweeps and range tests."""


class SweepRun(_SweepsAnswer, frozen=True):
    """One run of a sweep."""

    name: str
    #: Its best value of the metric; null if it has no finite one.
    value: float | None
    #: It is dead: it blew up, or fell to chance.
    diverged: bool
    unfinished: bool
    #: For the answer line: the best setting, where this is a sweep's best run and has another.
    remark: str | None
    #: How it came out. Its siblings may show more than its own log does.
    outcome: OutcomeKind


class SweepPoint(_SweepsAnswer, frozen=True):
    """The runs of a sweep that have one peak rate."""

    rate: float
    runs: list[SweepRun]
    #: The mean and the standard deviation of those that finished and did not diverge.
    mean: float | None
    spread: float | None


class Sweep(_SweepsAnswer, frozen=True):
    """Runs that differ only in their peak rate and their seed, and which rate did best."""

    #: What tells it from the other sweeps.
    label: str
    points: list[SweepPoint]
    verdict: Verdict | None
    best_rate: float | None
    tied: list[float]
    next_rates: list[float]
    #: What else differs between the runs. If anything does, they are no true sweep.
    varying: list[str]
    message: str
    #: Which rate the points are of: "rate", or one such as "rate of head" or "rate from step 41".
    swept: str


class RunSettings(_SweepsAnswer, frozen=True):
    """A run's settings, but for those that all runs share."""

    run: str
    peak_rate: float | None
    values: dict[str, str]


class RangeTest(_SweepsAnswer, frozen=True):
    """The loss at each of a range of rates."""

    #: Its folder, named as a run is.
    name: str
    rates: list[float]
    losses: list[float]
    smoothed: list[float]
    suggestion: float | None
    message: str


class Comparison(_SweepsAnswer, frozen=True, kw_only=True):
    """The part of the overview that helps to choose a rate."""

    #: The one with the best mean first.
    sweeps: list[Sweep] = msgspec.field(default_factory=list)
    #: Which sweep won at its own best rate, or that they are tied; null with fewer than two.
    conclusion: str | None = None
    #: Empty if no setting differs between the runs.
    settings: list[RunSettings] = msgspec.field(default_factory=list)
    range_tests: list[RangeTest] = msgspec.field(default_factory=list)
