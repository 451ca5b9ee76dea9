"""Reads a torch optimizer: its groups' names, their rates and its count of updates."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import torch

from tb_lr_plugin._record.rates import DEFAULT_GROUP
from tb_lr_plugin._record.values import number

ParamGroup = dict[str, Any]
Reading = Callable[[Any, ParamGroup], Any]


@dataclass(frozen=True)
class Rule:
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
    """From the first weight that the group trains."""
    states = (optimizer.state.get(p, {}) for p in group["params"] if p.requires_grad)
    return next((state[key] for state in states if key in state), default)


def _decayed(optimizer: Any, group: ParamGroup) -> Any:
    updates = torch.as_tensor(_state(optimizer, group, "step", 0)).double()
    return group["lr"] / (1 + updates * group["lr_decay"])


PLAIN = Rule(lambda group: True, _lr, _lr)

# Groups are told by their keys, so that a copy or a subclass of an optimizer is known too.
_RULES = (
    Rule(
        lambda group: group.get("lr") is None or bool(group.get("relative_step")),
        note="The rate cannot be known: the optimizer works one out for each tensor (lr=None).",
    ),
    Rule(
        lambda group: "step_sizes" in group,
        note="The rate cannot be known: Rprop keeps a step size for each weight.",
    ),
    Rule(
        lambda group: bool(group.get("line_search_fn")),
        note="The rate cannot be known: a line search chooses each step's length.",
    ),
    # Prodigy and D-Adaptation replace `d` during the update.
    Rule(
        lambda group: "d" in group and "k" in group,
        before=lambda optimizer, group: group["lr"] * group["d"],
        note="The rate is lr times d, the optimizer's own estimate of the step size.",
    ),
    Rule(lambda group: "scheduled_lr" in group and "warmup_steps" in group, _warmed_up, _scheduled),
    Rule(lambda group: "scheduled_lr" in group, after=_scheduled),
    Rule(
        lambda group: bool(group.get("lr_decay")) and "initial_accumulator_value" in group, _decayed
    ),
    Rule(
        lambda group: "lambd" in group and "t0" in group,
        before=lambda optimizer, group: _state(optimizer, group, "eta", group["lr"]),
    ),
    Rule(
        lambda group: bool(group.get("scale_parameter")) or "beta2_decay" in group,
        _lr,
        _lr,
        note="The rate is relative: Adafactor scales it for each tensor.",
    ),
    PLAIN,
)


def rule_for(group: ParamGroup) -> Rule:
    return next(rule for rule in _RULES if rule.applies(group))


def unwrap(optimizer: Any) -> Any:
    """The wrappers of Accelerate and Lightning take no hooks, and have no groups of their own."""
    while "param_groups" not in vars(optimizer) and hasattr(optimizer, "optimizer"):
        optimizer = optimizer.optimizer
    return optimizer


def names(optimizer: Any, label: str = "", taken: Collection[str] = ()) -> list[str]:
    """A group's name does not change when more groups are added.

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
    candidates = (name, *(f"{name}_{n}" for n in range(2, len(taken) + 2)))
    return next(candidate for candidate in candidates if candidate not in taken)


def weights(group: ParamGroup) -> int:
    return sum(p.numel() for p in group["params"] if not torch.nn.parameter.is_lazy(p))


def on_host(value: Any) -> float | None:
    """A finite plain number. A tensor is not read, since that may wait for its device."""
    return float(value) if isinstance(value, int | float) and math.isfinite(value) else None


def are_twins(one: Any, other: Any) -> bool:
    """Whether two optimizers share a weight, or one has a copy of the other's weights."""
    mine, theirs = ([p for g in o.param_groups for p in g["params"]] for o in (one, other))
    if not set(map(id, mine)).isdisjoint(map(id, theirs)):
        return True
    lazy = any(map(torch.nn.parameter.is_lazy, (*mine, *theirs)))
    return not lazy and [p.shape for p in mine] == [p.shape for p in theirs]


def own_count(optimizer: Any) -> int:
    """The updates that its state tells of. SGD does not count them, so there it is 0."""
    counts = [s["step"] for s in optimizer.state.values() if isinstance(s, dict) and "step" in s]
    counts += [group["k"] for group in optimizer.param_groups if "scheduled_lr" in group]
    return int(max(map(number, counts), default=0))


def resolve(optimizer: Any) -> dict[str, float]:
    optimizer, rates = unwrap(optimizer), {}
    for name, group in zip(names(optimizer), optimizer.param_groups, strict=True):
        rule = rule_for(group)
        if rule.before is None:
            why = rule.note or "The rate is known only once the update is made."
            raise ValueError(f"Group {name!r} of this {type(optimizer).__name__}: {why}")
        rates[name] = number(rule.before(optimizer, group))
    return rates
