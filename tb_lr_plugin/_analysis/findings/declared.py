"""What a schedule's name and settings say that it is meant to do."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from tb_lr_plugin._format.records import Group


@dataclass(frozen=True)
class Argument:
    """One numeric argument of a schedule, as a finding quotes it."""

    #: None for a decay's length that was found by asking a function, which has no such argument.
    name: str | None
    value: float

    def __str__(self) -> str:
        length = f"{self.value:,.0f}"
        return f"{self.name}={length}" if self.name else f"a decay of {length} steps"


@dataclass(frozen=True)
class DeclaredSchedule:
    """A schedule's intended warm-up, decay and final rate, as read from its settings.

    Lengths count the schedule's own steps, which may be updates, batches or epochs.
    """

    warmup: Argument | None = None
    #: The length of a finite decay or, with `stairs`, the place of the first stair.
    decay: Argument | None = None
    stairs: bool = False
    #: Where the decay ends, as a rate or as a share of the peak.
    end_rate: float = 0.0
    end_share: float = 0.0
    cyclic: bool = False
    cosine: bool = False
    #: The steps from the schedule's start to the end of its decay, or to its last stair.
    length: float | None = None
    #: The rate that the schedule was set to reach or to scale; 0 if that is not known.
    base: float = 0.0

    def floor(self, peak: float) -> float:
        """Returns the rate at which the decay ends, given the rate at its peak."""
        return max(self.end_rate, self.end_share * peak)


#: No real length or rate is this large. Anything smaller fits in a 64-bit step.
_TOO_LARGE = 1e18
# The finite decays, and the setting that holds their length.
_LENGTHS = {
    "CosineDecay": "decay_steps",
    "PolynomialDecay": "decay_steps",
    "CosineAnnealingLR": "T_max",
    "LinearLR": "total_iters",
    "PolynomialLR": "total_iters",
    "OneCycleLR": "total_steps",
    "LambdaLR": "num_training_steps",  # As transformers makes it.
    "cosine_decay_schedule": "decay_steps",
    "polynomial_schedule": "transition_steps",
}
_STAIRS = {"PiecewiseConstantDecay": "boundaries", "MultiStepLR": "milestones"}
_CYCLIC = re.compile(r"restart|(?<!one)cyclic", re.IGNORECASE)
# The settings that hold a ramp's two ends. One that rises is a warm-up.
_RAMPS = (
    ("initial_learning_rate", "end_learning_rate"),
    ("start_factor", "end_factor"),
    ("init_value", "end_value"),
)


def declared(group: Group) -> DeclaredSchedule:
    """Reads from a group's schedule and settings what the schedule is meant to do."""
    return read_schedule(group.schedule or "", group.settings)


def read_schedule(name: str, settings: Mapping[str, object]) -> DeclaredSchedule:
    """Works out a schedule's intended warm-up, decay and final rate from its name and settings.

    The settings come from the log, so any may be missing or ill-typed.
    """
    parts = settings.get("schedulers") or settings.get("schedules")
    if isinstance(parts, list) and parts and all(isinstance(part, dict) for part in parts):
        read = [
            read_schedule(str(part.get("schedule") or part.get("name")), part) for part in parts
        ]
        again = any(part.cyclic for part in read) or any(part.warmup for part in read[1:])
        handovers = settings.get("milestones") or settings.get("boundaries")
        total = read[-1].length and read[-1].length + _last_number(handovers)
        base = max(part.base for part in read)
        return replace(read[-1], warmup=read[0].warmup, cyclic=again, length=total, base=base)

    def number(*keys: str) -> float:
        values = (settings.get(key) for key in keys)
        firsts = (v[0] if isinstance(v, list) and v else v for v in values)
        return next(filter(None, map(_positive, firsts)), 0.0)

    def setting(*keys: str) -> Argument | None:
        return next((Argument(key, number(key)) for key in keys if number(key)), None)

    length = setting(_LENGTHS.get(name, ""), _STAIRS.get(name, ""))
    if any(first in settings and number(first) < number(last) for first, last in _RAMPS):
        return DeclaredSchedule(warmup=length, base=number("base_lr", "end_value"))
    # Keras ignores `warmup_steps` when it has no target.
    warms_up = settings.get("warmup_target", math.inf) is not None
    warmup = setting("warmup_steps", "num_warmup_steps") if warms_up else None
    kind = f"{name} {settings.get('lr_lambda')}"
    total = length.value if length else None
    if length and name in _STAIRS:
        total = _last_number(settings[_STAIRS[name]])
    elif length and warmup and name == "CosineDecay":  # Only there does the decay come on top.
        total = length.value + warmup.value
    return DeclaredSchedule(
        warmup=warmup,
        decay=length,
        stairs=name in _STAIRS,
        end_rate=number("end_learning_rate", "eta_min", "lr_end", "end_value"),
        end_share=number("alpha", "min_lr_rate", "end_factor") / (number("start_factor") or 1),
        # The cosine of transformers ends at half a cycle unless it is told otherwise.
        cyclic=bool(_CYCLIC.search(kind) or settings.get("cycle") or number("num_cycles") > 0.5),
        cosine=bool(length) and "cosine" in kind.lower(),
        length=total,
        base=number("base_lr", "init_value"),
    )


def _last_number(values: object) -> float:
    """Returns the last entry of a list if that is a positive number, and else 0."""
    return _positive(values[-1]) if isinstance(values, list) and values else 0.0


def _positive(value: object) -> float:
    """Returns a setting if it is a positive number of a believable size, and else 0."""
    return value if isinstance(value, int | float) and 0 < value < _TOO_LARGE else 0.0
