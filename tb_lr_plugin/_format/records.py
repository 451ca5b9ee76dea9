"""The records of a log. A field, once released, keeps its name and its meaning for good."""

import math
from typing import Any, Literal

from tb_lr_plugin._format.evidence import Evidence
from tb_lr_plugin._format.fields import Count, Fields
from tb_lr_plugin._format.rate_finder import RangeTest

VERSION = 2
PLUGIN_NAME = "lr_curve"
FOLDER = "lr_curve"
BEST_FOLDER = "best"
FILE_SUFFIX = ".lr_curve"

Mode = Literal["min", "max"]
Outcome = Literal["finished", "early-stop", "interrupted"]
#: How a column is stored: as float32, as float64, or not at all since it has this one value.
Storing = Literal["f4", "f8"] | float
Setting = bool | int | float | str | None
Number = float | Literal["NaN", "Infinity", "-Infinity"]


def to_number(value: float) -> Number:
    """Returns a float as JSON can hold it. NaN and infinity become words that `float()` reads."""
    if math.isfinite(value):
        return value
    return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"


class Place(Fields, frozen=True):
    """A path, stored twice: relative, to survive a moved project, and absolute, for a moved log."""

    relative: str | None = None
    absolute: str | None = None


class Fingerprint(Fields, frozen=True):
    """The sizes, the hash and the stamp that tell a checkpoint's files from any others."""

    #: Size of each file, by what follows the checkpoint's path: "", ".index" or "/sub/file".
    #: "../name" is a file beside it, such as a shard that it is the index of.
    members: dict[str, Count]
    #: Empty until a `Digest` follows, and for good if it was saved to a bucket.
    sha256: str
    #: A digest of the files' inodes and times, or of a bucket's checksums. While it holds, they
    #: need no hashing.
    stamp: str | None = None


class Attempt(Fields, frozen=True):
    """The record that opens the log of an attempt: a stretch of training from a start or a resume.

    It opens each of the attempt's files, at the step that it starts from. It comes again, with the
    same id, when the monitored metric is found only later. The latest counts.
    """

    id: str
    number: Count
    monitor: str | None = None
    mode: Mode | None = None
    #: The process that wrote it, by which a later attempt tells a running one from a killed one.
    process: str | None = None


class Shift(Fields, frozen=True):
    """A note that the attempt is a resume: add `by` to all of its steps, earlier and later."""

    by: Count


class Setup(Fields, frozen=True):
    """A record of a training's devices and planned length. An attempt's latest one counts."""

    replicas: Count | None = None
    device: str | None = None
    steps_per_epoch: Count | None = None
    #: The step at which the attempt is meant to end.
    last_step: Count | None = None
    #: A callback sets the rate by the metric.
    follows_metric: bool = False
    #: Why the schedule was not asked for its plan, as a note.
    no_plan: str | None = None


class Hparams(Fields, frozen=True):
    """The training's settings. Those of a later record replace those of the same name."""

    values: dict[str, Setting]


class Group(Fields, frozen=True):
    """A parameter group: weights that share one rate. The latest of each name counts."""

    name: str
    optimizer: str | None = None
    schedule: str | None = None
    settings: dict[str, Any] = {}
    weights: Count | None = None
    #: Why its rate cannot be known, or a limit of what is recorded.
    note: str | None = None
    #: Its scheduler has not been stepped in this attempt, as of the latest update.
    idle: bool = False


class Chunk(Fields, frozen=True):
    """The header of a block of rates or metrics: its columns by name. `chunks` has the layout."""

    rates: dict[str, Storing] = {}
    metrics: dict[str, Storing] = {}
    plan: dict[str, Storing] = {}
    #: The epoch that the metrics were logged in.
    epoch: Count | None = None
    #: The steps are not evenly spaced, so each row begins with its own.
    uneven: bool = False


class Rates(Fields, frozen=True):
    """In format version 1, the head of a chunk of applied rates."""

    group: str
    runs: bool = False


class Plan(Rates, frozen=True):
    """In format version 1, the head of a chunk of planned rates."""


class Preview(Fields, frozen=True):
    """A record that marks a dry run, which trains nothing and only logs the planned rates."""

    #: What the plan reveals, to be said when that training starts.
    warning: str | None = None


class Metrics(Fields, frozen=True):
    """Numbers that were measured on one state of the weights."""

    #: Metrics and checkpoints of one attempt with the same moment describe the same weights.
    moment: Count
    values: dict[str, Number]
    epoch: Count | None = None
    #: The optimizer's own count of updates, by which a later attempt finds its place.
    counter: Count | None = None
    #: What a resume from this moment needs and the checkpoint lacks, such as a plateau's state.
    state: dict[str, Any] = {}
    #: The values are in a chunk already. They are repeated for the moment's checkpoints.
    repeats: bool = False


class Save(Fields, frozen=True):
    """A record of a saved checkpoint: its path, its format and the fingerprint of its files."""

    id: str
    moment: Count
    place: Place
    format: str
    fingerprint: Fingerprint | None = None
    #: What the format's snippets need to know.
    details: dict[str, Any] = {}
    counter: Count | None = None


class Digest(Fields, frozen=True):
    """The hash that completes a checkpoint's fingerprint, once its files have been read."""

    checkpoint: str
    sha256: str
    stamp: str
    #: It has no score: the log knew its bytes, or those of the model beside it, from other weights.
    stale: bool = False


class Copy(Fields, frozen=True):
    """A record of the copy that we keep of a best checkpoint. A checkpoint's latest one counts."""

    checkpoint: str
    place: Place
    stamp: str | None = None
    #: Only where the checkpoint's own fingerprint has none.
    sha256: str | None = None
    #: It is not yet hashed and stored for good. Another record follows, unless the process dies.
    pending: bool = False


class NotKept(Fields, frozen=True):
    """A note that the weights of the event's step were among the best, and could not be kept."""

    #: A clause, such as "it had changed since it was logged".
    cause: str
    #: None where the keeper's own save failed, or no save had the validated weights.
    checkpoint: str | None = None


class Removal(Fields, frozen=True):
    """Why a checkpoint, perhaps of an earlier attempt, or its kept copy was deleted."""

    checkpoint: str
    reason: str
    #: The keeper deleted its copy. In logs of the first release this is never set.
    of_copy: bool = False
    #: A `DeletionKind`. Earlier releases stored only the `reason`, a clause.
    kind: str | None = None


class End(Fields, frozen=True):
    """How the attempt ended. After a kill there is none."""

    outcome: Outcome
    #: The type of the exception that interrupted it, and the start of its message, if known.
    error: str | None = None
    message: str | None = None


Record = (
    Attempt
    | Shift
    | Setup
    | Hparams
    | Group
    | Evidence
    | RangeTest
    | Chunk
    | Rates
    | Preview
    | Metrics
    | Save
    | Digest
    | Copy
    | NotKept
    | Removal
    | End
)

KINDS: dict[str, type[Record]] = {
    "attempt": Attempt,
    "shift": Shift,
    "setup": Setup,
    "hparams": Hparams,
    "group": Group,
    "evidence": Evidence,
    "range_test": RangeTest,
    "chunk": Chunk,
    "rates": Rates,
    "plan": Plan,
    "preview": Preview,
    "metrics": Metrics,
    "checkpoint": Save,
    "digest": Digest,
    "copy": Copy,
    "not_kept": NotKept,
    "removal": Removal,
    "end": End,
}
