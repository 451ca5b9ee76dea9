"""Reads a torch optimizer: its groups' names, their rates and its count of updates."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import torch

from tb_lr_plugin._record.rates import DEFAULT_GROUP
from tb_lr_plugin._record.tensors import read_together
from tb_lr_plugin._record.values import number

ParamGroup = dict[str, Any]
Reading = Callable[[Any, ParamGroup], Any]


@dataclass(frozen=True)
class RateRule:
    """A way to find the rate of a group. With neither reading it cannot be known."""

    applies: Callable[[ParamGroup], bool]
    #: Gives the rate of the coming update.
    before: Reading | None = None
    #: Gives the rate of the update just made. It is preferred: a closure may set the rate.
    after: Reading | None = None
    note: str | None = None


def _lr(optimizer: Any, group: ParamGroup) -> Any:
    return group["lr"]


def _warmed_up(optimizer: Any, group: ParamGroup) -> Any:
    return group["lr"] * min((group["k"] + 1) / max(group["warmup_steps"], 1), 1)


def _scheduled(optimizer: Any, group: ParamGroup) -> Any:
    return group["scheduled_lr"]


def _state(optimizer: Any, group: ParamGroup, key: str, default: Any) -> Any:
    """An entry of the optimizer's state, from the first weight that the group trains."""
    states = (optimizer.state.get(p, {}) for p in group["params"] if p.requires_grad)
    return next((state[key] for state in states if key in state), default)


def _decayed(optimizer: Any, group: ParamGroup) -> Any:
    """Adagrad's rate. Its count of updates may be on a device, and MPS has no float64."""
    updates = _state(optimizer, group, "step", 0)
    updates = float(updates) if getattr(updates, "is_cpu", False) else updates
    return group["lr"] / (1 + updates * group["lr_decay"])


PLAIN = RateRule(lambda group: True, _lr, _lr)

# Groups are told by their keys, so that a copy or a subclass of an optimizer is known too.
_RULES = (
    RateRule(
        lambda group: group.get("lr") is None or bool(group.get("relative_step")),
        note="The rate cannot be known: the optimizer works one out for each tensor (lr=None).",
    ),
    RateRule(
        lambda group: "step_sizes" in group,
        note="The rate cannot be known: Rprop keeps a step size for each weight.",
    ),
    RateRule(
        lambda group: bool(group.get("line_search_fn")),
        note="The rate cannot be known: a line search chooses each step's length.",
    ),
    # Prodigy and D-Adaptation replace `d` during the update.
    RateRule(
        lambda group: "d" in group and "k" in group,
        before=lambda optimizer, group: group["lr"] * group["d"],
        note="The rate is lr times d, the optimizer's own estimate of the step size.",
    ),
    RateRule(
        lambda group: "scheduled_lr" in group and "warmup_steps" in group, _warmed_up, _scheduled
    ),
    RateRule(lambda group: "scheduled_lr" in group, after=_scheduled),
    RateRule(
        lambda group: bool(group.get("lr_decay")) and "initial_accumulator_value" in group, _decayed
    ),
    RateRule(
        lambda group: "lambd" in group and "t0" in group,
        before=lambda optimizer, group: _state(optimizer, group, "eta", group["lr"]),
    ),
    RateRule(
        lambda group: bool(group.get("scale_parameter")) or "beta2_decay" in group,
        _lr,
        _lr,
        note="The rate is relative: Adafactor scales it for each tensor.",
    ),
    PLAIN,
)


def rule_for(group: ParamGroup) -> RateRule:
    return next(rule for rule in _RULES if rule.applies(group))


def unwrap(optimizer: Any) -> Any:
    """The optimizer in a wrapper with no groups of its own, as of Accelerate and Lightning."""
    while "param_groups" not in vars(optimizer) and hasattr(optimizer, "optimizer"):
        optimizer = optimizer.optimizer
    return optimizer


def layers(optimizer: Any) -> list[Any]:
    """An optimizer and those that it wraps, as Lookahead and SAM do, from the outside in.

    A wrapper is known by holding an optimizer with the very groups that it has itself.
    """
    found = [unwrap(optimizer)]
    for outer in found:
        held = (one for one in vars(outer).values() if isinstance(one, torch.optim.Optimizer))
        found += [one for one in held if one not in found and share_groups(one, outer)][:1]
    return found


def share_groups(one: Any, other: Any) -> bool:
    """Whether a rate that is set in one optimizer is set in the other too."""
    mine, theirs = one.param_groups, other.param_groups
    return mine is theirs or bool(mine and theirs and mine[0] is theirs[0])


def tensors(optimizer: Any) -> list[Any]:
    """The weights of all its groups."""
    return [weight for group in optimizer.param_groups for weight in group["params"]]


def names(optimizer: Any, label: str = "", taken: Collection[str] = ()) -> list[str]:
    """A name for each of an optimizer's groups, which stays the same when more are added.

    Args:
        label: Tells this optimizer from the run's others.
        taken: The names of their groups.
    """
    found: list[str] = []
    for index, group in enumerate(optimizer.param_groups):
        name = str(group.get("name") or "")
        if not name and not index:
            name = label or DEFAULT_GROUP
        elif not name or (label and name in taken):
            name = "/".join(filter(None, (label, name or f"group_{index}")))
        found.append(unique(name, {*taken, *found}))
    return found


def unique(name: str, taken: Collection[str]) -> str:
    """The name itself or, if that is taken, the first free one of `name_2`, `name_3` and so on."""
    candidates = (name, *(f"{name}_{n}" for n in range(2, len(taken) + 2)))
    return next(candidate for candidate in candidates if candidate not in taken)


def weights(group: ParamGroup) -> int:
    """How many numbers a group holds."""
    return sum(p.numel() for p in group["params"] if not torch.nn.parameter.is_lazy(p))


def on_host(value: Any) -> float | None:
    """The value if it is a finite plain number. A tensor gives None: reading it may wait."""
    return float(value) if isinstance(value, int | float) and math.isfinite(value) else None


def are_twins(one: Any, other: Any) -> bool:
    """Whether two optimizers share a weight, or one has a copy of the other's weights."""
    mine, theirs = tensors(one), tensors(other)
    if not set(map(id, mine)).isdisjoint(map(id, theirs)):
        return True
    lazy = any(map(torch.nn.parameter.is_lazy, (*mine, *theirs)))
    return not lazy and [p.shape for p in mine] == [p.shape for p in theirs]


def own_count(optimizer: Any) -> int:
    """How many updates an optimizer's state tells of. SGD does not count them, so there it is 0."""
    counts = [s["step"] for s in optimizer.state.values() if isinstance(s, dict) and "step" in s]
    counts += [group["k"] for group in optimizer.param_groups if "scheduled_lr" in group]
    return int(max(map(number, read_together(counts)), default=0))


def resolve(optimizer: Any) -> dict[str, float]:
    """The rate of the optimizer's next update, by group. Raises ValueError if it is not known."""
    optimizer, rates = layers(optimizer)[-1], {}
    for name, group in zip(names(optimizer), optimizer.param_groups, strict=True):
        rule = rule_for(group)
        if rule.before is None:
            why = rule.note or "The rate is known only once the update is made."
            raise ValueError(f"Group {name!r} of this {type(optimizer).__name__}: {why}")
        rates[name] = number(rule.before(optimizer, group))
    return rates
