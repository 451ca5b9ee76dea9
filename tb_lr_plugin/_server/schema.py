"""The types of the server's answers. docs/http-api.md lists the routes.

frontend/src/types.ts is generated from this file, with its docstrings and `#:` comments. After a
change here, run `python frontend/write_types.py`.

A type whose name begins with `Shown` is the form in which the tab gets the package's class of
the same name: `ShownFinding` for a `Finding`.

In the JSON, a float that is not finite becomes null. The lists of numbers in a `Line` are NumPy
arrays until `encoding` writes them.
"""

from typing import Literal

import msgspec

from tb_lr_plugin._analysis import account, marks, model, outcome, sweeps
from tb_lr_plugin._format import records

Mode = records.Mode
#: What the x axis counts. "time" is seconds since the run began, less pauses between attempts.
Axis = model.Axis
Status = model.Status
State = account.State
OfferKind = account.OfferKind
MarkKind = marks.MarkKind
OutcomeKind = outcome.Kind
Verdict = sweeps.Verdict
SnippetKind = Literal["restore", "resume", "average"]
#: A metric's value. JSON has no non-finite numbers, so they travel as words.
Value = records.Number


class Answer(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The base of every answer and of its parts."""


class ShownCheckpoint(Answer, frozen=True):
    """A save that the log knows of, and the state of its files."""

    #: A key that is unique within the run, and stable across reloads.
    id: str
    run: str
    path: str
    #: The end of the path, for places with little room.
    name: str
    step: int
    epoch: int | None
    status: Status
    #: Whether its files are there, and are not known to lack a model.
    restorable: bool
    #: Whether it was rotated away, rewritten by a later save, or dropped for a better one.
    routine: bool
    #: Whether it is a third-party file that matches no step. Its `step` is then 0, and means
    #: nothing.
    unmatched: bool
    #: What happened to it, as a sentence.
    note: str | None
    #: Why it may not hold the weights of this step, or good ones. Shown wherever it is offered.
    doubt: str | None
    #: Its size in bytes.
    size: int | None
    #: The metrics of these very weights; empty when it was saved between validations.
    metrics: dict[str, Value]
    #: The run's own rate at this step.
    rate: float | None


class ShownBest(Answer, frozen=True):
    """The best value of a metric in one run."""

    run: str
    metric: str
    mode: Mode
    value: float
    step: int
    epoch: int | None
    #: The checkpoint of those weights; null when they were never saved, or could not be kept.
    checkpoint: ShownCheckpoint | None


class ShownOffer(Answer, frozen=True):
    """A checkpoint that can be restored now."""

    kind: OfferKind
    checkpoint: ShownCheckpoint
    #: Why it is offered, and what is not known of it.
    text: str


class ShownAccount(Answer, frozen=True):
    """What became of a run's best."""

    state: State
    #: The state in a word or two.
    summary: str
    #: Why there is no best, why it cannot be restored, or how to read it. Often empty.
    text: str
    #: What there is instead of a best that can be restored, the likeliest first.
    offers: list[ShownOffer]
    #: For a run without the chosen metric: those that it has.
    metrics: list[str]


class ShownFinding(Answer, frozen=True):
    """Something that looks wrong in a run, or is worth a note."""

    code: str
    step: int
    #: The evidence and the likely fix.
    message: str
    #: Whether something looks wrong. It is false for a note, such as "still-improving".
    problem: bool


class RunSummary(Answer, frozen=True):
    """One row of the list of runs."""

    name: str
    #: What to call it: its name, but the folder's for a run that is the log directory itself.
    label: str
    #: Its place in the order in which the server saw the runs; stable while the server lives.
    color: int
    #: Its colour in the tab, counted from 0. Only the repeats of one setting in a sweep share one.
    swatch: int
    #: Its best value of the metric; null if it has no finite one, or the direction is unknown.
    best: ShownBest | None
    #: The best epoch that can be restored. It is set only when `best` cannot be.
    best_restorable: ShownBest | None
    account: ShownAccount
    #: How it came out. A run of a sweep is also judged beside the others.
    outcome: OutcomeKind
    last: Value | None
    steps: int
    epochs: int | None
    #: Sentences on what is missing or cannot be known about this run.
    notes: list[str]
    #: One sentence on what the rate did.
    story: str | None
    findings: list[ShownFinding]


class SweepRun(Answer, frozen=True):
    """One run of a sweep."""

    name: str
    #: Its best value of the metric; null if it has no finite one.
    value: float | None
    #: Whether the run is dead: it blew up, or fell to chance.
    diverged: bool
    unfinished: bool
    #: A sentence that names the best setting, where this is a sweep's best run and has another.
    remark: str | None
    #: How it came out. Its siblings may show more than its own log does.
    outcome: OutcomeKind


class SweepPoint(Answer, frozen=True):
    """The runs of a sweep that have one peak rate."""

    rate: float
    runs: list[SweepRun]
    #: The mean and the standard deviation of those that finished and did not diverge.
    mean: float | None
    spread: float | None


class ShownSweep(Answer, frozen=True):
    """Runs that differ only in their peak rate and their seed, and which rate did best."""

    #: The settings that tell this sweep from the others.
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


class RunSettings(Answer, frozen=True):
    """A run's settings, but for those that all runs share."""

    run: str
    peak_rate: float | None
    values: dict[str, str]


class ShownRangeTest(Answer, frozen=True):
    """The result of a range test: the loss at each of a rising series of rates."""

    #: Its folder, named as a run is.
    name: str
    rates: list[float]
    losses: list[float]
    smoothed: list[float]
    suggestion: float | None
    message: str


class Comparison(Answer, frozen=True, kw_only=True):
    """The part of the overview that helps to choose a rate."""

    #: The sweeps, the one with the best mean first.
    sweeps: list[ShownSweep] = msgspec.field(default_factory=list)
    #: Which sweep won at its own best rate, or that they are tied; null with fewer than two.
    conclusion: str | None = None
    #: Each run's settings; empty if no setting differs between the runs.
    settings: list[RunSettings] = msgspec.field(default_factory=list)
    range_tests: list[ShownRangeTest] = msgspec.field(default_factory=list)


class Progress(Answer, frozen=True):
    """How many bytes of the logs have been read."""

    read: int
    total: int


class Overview(Comparison, frozen=True):
    """The answer to GET runs."""

    #: The metric asked for, else the default; null when no run has a metric.
    metric: str | None
    #: Which direction is better; null when that is unknown and the user has to pick one.
    mode: Mode | None
    #: Every metric of every run, validation metrics first.
    metrics: list[str]
    #: The runs, the best first; those without a best come last.
    runs: list[RunSummary]
    #: How many runs `brief=yes` has left out. With any, nothing is said of sweeps or settings.
    unlisted: int
    #: The smoothing that suits the runs' training curves; 0 for none.
    smoothing: float
    #: The folder that is being read; the first, if there are several.
    log_dir: str | None
    #: Files that could not be read in full, as sentences.
    problems: list[str] = msgspec.field(default_factory=list)
    #: Files that look like logs and gave no run, each with the cause, as sentences.
    passed_over: list[str] = msgspec.field(default_factory=list)
    #: The tags of third-party logs that `rate` can name as the learning rate.
    rate_tags: list[str] = msgspec.field(default_factory=list)
    #: Set while a big log is still being read: `runs` has those that are done, so ask again.
    loading: Progress | None = None


class Line(Answer, frozen=True):
    """A thinned series in columns; x never decreases. It reaches one point past the window."""

    x: list[float]
    #: Null where the value is not finite.
    y: list[float | None]
    step: list[int]
    #: Whether a later attempt took these steps again. They are drawn faintly, as a side branch.
    abandoned: bool
    #: Whether points may be left out. A window of no width gives all the points at its x.
    thinned: bool


class MetricLine(Line, frozen=True):
    """A metric's line, with the epoch of each point."""

    epoch: list[int | None]


class NamedLines(Answer, frozen=True):
    """The lines of a metric other than the chosen one."""

    name: str
    lines: list[MetricLine]


class ChartPoint(Answer, frozen=True):
    """A place on a chart."""

    x: float
    y: float


class StepRange(Answer, frozen=True):
    """A stretch of steps, with both of its ends."""

    first: int
    last: int


class RateCurve(Answer, frozen=True):
    """The rate of one or more groups with identical curves. Each value was applied at its x."""

    groups: list[str]
    #: Whether it is the run's own rate at the run's end. That curve comes first.
    overall: bool
    #: The steps over which it is the run's own rate.
    leads: list[StepRange]
    lines: list[Line]


class Band(Answer, frozen=True):
    """The lowest and highest rate of the groups that are not drawn one by one."""

    groups: int
    x: list[float]
    #: Null, like `high`, where the rate is not finite.
    low: list[float | None]
    high: list[float | None]


class SeparateAxes(Answer, frozen=True):
    """The units of the two charts' x, for a log that offers no way to align them."""

    metric: str
    rate: str


class ShownMark(Answer, frozen=True):
    """A moment that the charts point out."""

    kind: MarkKind
    x: float
    step: int
    label: str


class PlacedFinding(ShownFinding, frozen=True):
    """A finding, with its place on the chosen axis."""

    x: float
    #: Whether that place is on the metric's chart, and not on the rate's.
    about_metric: bool


class PlacedCheckpoint(ShownCheckpoint, frozen=True):
    """A checkpoint, with its place on the chosen axis."""

    x: float


class ShownGroup(Answer, frozen=True):
    """A parameter group of an optimizer."""

    name: str
    optimizer: str | None
    schedule: str | None
    settings: dict[str, object]
    #: How many weights it covers.
    weights: int | None
    #: Why its rate cannot be known, or a limit of what is shown.
    note: str | None
    #: Whether its scheduler has not been stepped in the latest attempt.
    idle: bool


class MetricCurves(Answer, frozen=True):
    """The part of a run's curves that depends on the chosen metric and mode."""

    metric: list[MetricLine]
    #: The training curve that goes with it: for "val_loss", "batch_loss" or else "loss". A training
    #: metric is its own twin, and then has no lines here.
    twin: NamedLines | None
    #: Where the run's best value lies.
    best: ChartPoint | None


class RunCurves(MetricCurves, frozen=True):
    """All that the charts draw of one run."""

    name: str
    #: The twin, smoothed from every raw point and then thinned; empty without `smoothing`.
    smoothed: list[MetricLine]
    #: The metric asked for as `extra`.
    extra: NamedLines | None
    #: False when the run has nothing on this axis, such as no epochs.
    on_axis: bool
    #: The applied rates. Of many, only the run's own and those picked; `band` covers the rest.
    rates: list[RateCurve]
    band: Band | None
    #: The planned rate, drawn dashed. It may reach beyond the run's last step.
    plan: list[RateCurve]
    #: True for a third-party log, whose rate is what its writer logged, not what we saw applied.
    as_logged: bool
    separate_axes: SeparateAxes | None
    findings: list[PlacedFinding]
    marks: list[ShownMark]
    #: All of the run's checkpoints, whatever the window; none with `checkpoints=no`.
    checkpoints: list[PlacedCheckpoint]
    #: The files of a third-party run that match no step; none with `checkpoints=no`.
    unmatched: list[ShownCheckpoint]
    groups: list[ShownGroup]
    replicas: int | None
    device: str | None


class StoredCurves(RunCurves, frozen=True):
    """A run's curves in an HTML report, which has no server to ask for more."""

    #: The rates that are drawn only when the user picks one of their groups.
    pickable: list[RateCurve]


class Curves(Answer, frozen=True):
    """The answer to GET curves."""

    runs: list[RunCurves]


class Snippet(Answer, frozen=True):
    """Python source that brings a checkpoint back."""

    code: str


class Failure(Answer, frozen=True):
    """The body of every 4xx and 5xx answer, and the stand-in for a snippet that cannot be made."""

    error: str


class CheckpointDetail(ShownCheckpoint, frozen=True):
    """The answer to GET checkpoint."""

    #: Each group's rate at this step.
    rates: dict[str, float]
    snippets: dict[SnippetKind, Snippet | Failure]
