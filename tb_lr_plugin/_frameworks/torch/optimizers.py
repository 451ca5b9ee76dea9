"""Reads a torch optimizer: its groups' names, their rates and its count of updates."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import TypeAlias

import torch

from tb_lr_plugin._frameworks.torch.protocols import ParamGroup, TorchOptimizer
from tb_lr_plugin._record.rates import DEFAULT_GROUP
from tb_lr_plugin._record.tensors import read_together
from tb_lr_plugin._record.values import number

#: A rate as an optimizer holds it.
Rate: TypeAlias = float | torch.Tensor
#: A function that reads a group's rate.
Reading = Callable[[TorchOptimizer, ParamGroup], Rate]


@dataclass(frozen=True)
class RateRule:
    """How to read the effective learning rate of one kind of optimizer's parameter groups.

    With neither `before` nor `after`, the rate cannot be known.
    """

    applies: Callable[[ParamGroup], bool]
    #: Gives the rate of the coming update.
    before: Reading | None = None
    #: Gives the rate of the update just made. It is preferred: a closure may set the rate.
    after: Reading | None = None
    #: What the log says of a rate that is unknown, or is not simply `lr`.
    note: str | None = None


def _lr(optimizer: TorchOptimizer, group: ParamGroup) -> Rate:
    """Returns a parameter group's `lr`, which for most optimizers is the effective rate."""
    return group["lr"]


def _warmed_up(optimizer: TorchOptimizer, group: ParamGroup) -> Rate:
    """Returns a schedule-free optimizer's coming rate, with the warm-up that it applies itself."""
    return group["lr"] * min((group["k"] + 1) / max(group["warmup_steps"], 1), 1)


def _scheduled(optimizer: TorchOptimizer, group: ParamGroup) -> Rate:
    """Returns the rate that a schedule-free optimizer has just applied."""
    return group["scheduled_lr"]


def _state(optimizer: TorchOptimizer, group: ParamGroup, key: str, default: Rate) -> Rate:
    """Returns the entry `key` of the optimizer's state, from the first weight that has it."""
    states = (optimizer.state.get(p, {}) for p in group["params"] if p.requires_grad)
    return next((state[key] for state in states if key in state), default)


def _decayed(optimizer: TorchOptimizer, group: ParamGroup) -> Rate:
    """Returns Adagrad's coming rate, which decays with its count of updates.

    A count on a device stays a tensor of its own type, since MPS has no float64.
    """
    updates = _state(optimizer, group, "step", 0)
    updates = float(updates) if getattr(updates, "is_cpu", False) else updates
    return group["lr"] / (1 + updates * group["lr_decay"])


def estimates_step_size(group: ParamGroup) -> bool:
    """Whether a group is Prodigy's or D-Adaptation's, whose rate is `lr` times an estimate `d`."""
    return "d" in group and "k" in group


#: The rule for most optimizers: the rate is the group's `lr`.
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
        estimates_step_size,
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
    """Returns the rule by which a parameter group's rate is read."""
    return next(rule for rule in _RULES if rule.applies(group))


def unwrap(optimizer: TorchOptimizer) -> TorchOptimizer:
    """Returns the optimizer inside any wrappers with no groups of their own, as Accelerate's is."""
    while "param_groups" not in vars(optimizer) and hasattr(optimizer, "optimizer"):
        optimizer = optimizer.optimizer
    return optimizer


def layers(optimizer: TorchOptimizer) -> list[TorchOptimizer]:
    """Returns an optimizer and those that it wraps, as Lookahead and SAM do, from the outside in.

    A wrapper is known by holding an optimizer with the very groups that it has itself.
    """
    found = [unwrap(optimizer)]
    for outer in found:
        held = (one for one in vars(outer).values() if isinstance(one, torch.optim.Optimizer))
        found += [one for one in held if one not in found and share_groups(one, outer)][:1]
    return found


def share_groups(one: TorchOptimizer, other: TorchOptimizer) -> bool:
    """Whether a rate that is set in one optimizer is set in the other too."""
    mine, theirs = one.param_groups, other.param_groups
    return mine is theirs or bool(mine and theirs and mine[0] is theirs[0])


def tensors(optimizer: TorchOptimizer) -> list[torch.Tensor]:
    """Returns the weights of all of an optimizer's groups."""
    return [weight for group in optimizer.param_groups for weight in group["params"]]


def names(optimizer: TorchOptimizer, label: str = "", taken: Collection[str] = ()) -> list[str]:
    """Returns a name for each of an optimizer's groups, which stays the same when more are added.

    `label` tells this optimizer from the run's others, whose groups have the names in `taken`.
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
    """Returns `name` or, if that is taken, the first free one of `name_2`, `name_3` and so on."""
    candidates = (name, *(f"{name}_{n}" for n in range(2, len(taken) + 2)))
    return next(candidate for candidate in candidates if candidate not in taken)


def weight_count(group: ParamGroup) -> int:
    """Returns how many numbers a group's tensors hold."""
    return sum(p.numel() for p in group["params"] if not torch.nn.parameter.is_lazy(p))


def on_host(value: object) -> float | None:
    """Returns a finite Python number as a float, and None for anything else, even a tensor.

    To read a tensor would wait for its device.
    """
    return float(value) if isinstance(value, int | float) and math.isfinite(value) else None


def are_twins(one: TorchOptimizer, other: TorchOptimizer) -> bool:
    """Whether two optimizers seem to be of one model: they share a weight, or all their shapes."""
    mine, theirs = tensors(one), tensors(other)
    if not set(map(id, mine)).isdisjoint(map(id, theirs)):
        return True
    lazy = any(map(torch.nn.parameter.is_lazy, (*mine, *theirs)))
    return not lazy and [p.shape for p in mine] == [p.shape for p in theirs]


def own_count(optimizer: TorchOptimizer) -> int:
    """Returns how many updates an optimizer's state tells of. SGD does not count, so it gives 0."""
    counts = [s["step"] for s in optimizer.state.values() if isinstance(s, dict) and "step" in s]
    counts += [group["k"] for group in optimizer.param_groups if "scheduled_lr" in group]
    return int(max(map(number, read_together(counts)), default=0))


def resolve(optimizer: TorchOptimizer) -> dict[str, float]:
    """Returns each group's rate at the next update. Raises ValueError if one is not known."""
    optimizer, rates = layers(optimizer)[-1], {}
    for name, group in zip(names(optimizer), optimizer.param_groups, strict=True):
        rule = rule_for(group)
        if rule.before is None:
            why = rule.note or "The rate is known only once the update is made."
            raise ValueError(f"Group {name!r} of this {type(optimizer).__name__}: {why}")
        rates[name] = number(rule.before(optimizer, group))
    return rates
