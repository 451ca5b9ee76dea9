"""What an optax optimizer is made of.

optax keeps a rate, and the parts of a chain, nowhere but in the closures of its `update`
functions. This is the one place that looks into them. What it does not recognise is "other", and
gets no rate.
"""

import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from tb_lr_plugin._frameworks import hidden_state
from tb_lr_plugin._frameworks.jax import private
from tb_lr_plugin._record.values import plain

# These leave the scale of what passes through them alone.
_NEUTRAL = re.compile(
    r"identity|trace|ema|centralize|zero_nans|keep_params_nonnegative|snapshot|monitor"
    r"|add_(decayed_weights|noise)|clip(_by_\w+)?|adaptive_grad_clip"
    r"|scale_by_(param_block_\w+|optimistic_gradient)"
)
# These are named like a preconditioner, but choose a step size of their own.
_SELF_TUNING = re.compile(r"polyak|linesearch|rprop|distance_over|dog|dowg")

_STATES = {
    "InjectHyperparamsState": "inject",
    "InjectStatefulHyperparamsState": "inject",
    "PartitionState": "partition",
    "MultiTransformState": "partition",
    "MaskedState": "masked",
    "MultiStepsState": "multi_steps",
    "ApplyIfFiniteState": "if_finite",
    "ReduceLROnPlateauState": "plateau",
    "TraceState": "neutral",
    "EmaState": "neutral",
    "ZeroNansState": "neutral",
    "EmptyState": "stateless",
}


@dataclass(frozen=True)
class Transformation:
    """One transformation of an optimizer: its kind, its maker's name, and what it was made from."""

    kind: str
    name: str
    #: Empty if only its state is known.
    holds: Mapping[str, Any] = field(default_factory=dict)
    #: Its settings that are plain numbers, such as a weight decay.
    hparams: Mapping[str, float] = field(default_factory=dict)

    def child(self, key: object) -> object:
        """A part of a chain or of a partition, or None if only the state is known."""
        return self.holds["parts"][key] if self.holds else None


def identify(optimizer: object, state: object) -> Transformation:
    """Tells what kind of transformation an optimizer is, or else what its state shows.

    `optimizer` is a transformation, its `update`, a dict of them, or None if it is not known.
    """
    if optimizer is None:
        return _by_state(state)
    if isinstance(optimizer, Mapping):
        return Transformation("partition", "optimizers", {"parts": optimizer})
    update: Any = getattr(optimizer, "update", optimizer)
    name, held = _maker(update), _closure(update)
    if not is_optax(update):
        return Transformation("other", name)
    if name == "MultiSteps":
        return Transformation("multi_steps", name, {"inner": update.__self__.inner_opt})
    if name not in private.CLOSURES:
        named = private.SETTINGS.get(name, {}).items()
        settings = {ours: held[key] for key, ours in named if type(held.get(key)) in (int, float)}
        return replace(_plain_part(name), hparams=settings)
    kind, wanted = private.CLOSURES[name]
    if not set(wanted.values()) <= held.keys():
        return Transformation("other", name)
    holds = {ours: held[theirs] for ours, theirs in wanted.items()}
    if kind == "wrapper":
        return identify(holds["inner"], state)
    if not isinstance(holds.get("alpha", 1), int | float):  # It follows a schedule.
        return Transformation("other", name)
    if name == "named_chain":
        holds["parts"] = dict(holds["parts"])
    return Transformation(kind, name, holds)


def describe(schedule: Callable[..., object]) -> tuple[str, dict[str, object]]:
    """A schedule's name and settings. optax builds some from others, and those are what show."""
    name, held = _maker(schedule), _closure(schedule)
    if not is_optax(schedule):
        return getattr(schedule, "__name__", type(schedule).__name__), {}
    if name == "scale_by_learning_rate" and "learning_rate" in held:
        return describe(held["learning_rate"])
    if name == "join_schedules" and "schedules" in held:
        parts = [describe(part) for part in held["schedules"]]
        held["schedules"] = [{"name": part, **settings} for part, settings in parts]
    return name, plain(held)


def _plain_part(name: str) -> Transformation:
    """Classifies an optax transformation by name: "neutral", "preconditioner" or "other"."""
    if _NEUTRAL.fullmatch(name):
        return Transformation("neutral", name)
    preconditions = name.startswith("scale_by_") and not _SELF_TUNING.search(name)
    return Transformation("preconditioner" if preconditions else "other", name)


def _by_state(state: object) -> Transformation:
    """Tells the kind of an optax transformation from the type of its state alone."""
    if type(state) in (tuple, list) or type(state).__name__ == "OrderedDict":
        return Transformation("chain", "chain")
    if isinstance(state, Mapping):
        return Transformation("partition", "optimizers")
    name = type(state).__name__
    if name in _STATES:
        return Transformation(_STATES[name], name)
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name.removesuffix("State")).lower()
    return Transformation("other", words) if words == "scale_by_schedule" else _plain_part(words)


def is_optax(function: object) -> bool:
    """Whether a function was defined in the optax package."""
    return str(getattr(function, "__module__", "")).startswith("optax.")


def _maker(function: object) -> str:
    """The name of the outermost function or class in which a function was defined."""
    return str(getattr(function, "__qualname__", type(function).__name__)).partition(".")[0]


def _closure(function: object) -> dict[str, Any]:
    """Returns the closure variables of an optax function by name, or {} for any other."""
    if inspect.isfunction(function) and is_optax(function):
        return hidden_state.closure(function)
    return {}
