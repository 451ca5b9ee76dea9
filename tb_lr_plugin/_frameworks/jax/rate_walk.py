"""Follows a gradient through an optax optimizer, and finds each group's rate on the way.

A group's rate is the product of all that scales its update after the last preconditioner, which
would cancel any earlier factor. The state's numbers may be traced.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from tb_lr_plugin._format.records import Group
from tb_lr_plugin._frameworks import hidden_state
from tb_lr_plugin._frameworks.jax import introspection
from tb_lr_plugin._frameworks.jax.introspection import Transformation
from tb_lr_plugin._record.rates import DEFAULT_GROUP

if TYPE_CHECKING:
    import optax
    from optax import InjectStatefulHyperparamsState as InjectState
    from optax.contrib import ReduceLROnPlateauState

#: Which update: the one that led to the state; that one again, but going by the state's counts
#: alone, because they were turned back; or the one to come.
When = Literal["last", "recounted", "next"]

_BY_HAND = "Pass the rate to `step(lr=...)`."
_WATCH = "Watch the optimizer as well."
_LIKE_WEIGHTS = ("mu", "trace", "nu", "sum_of_squares", "e_g")


@dataclass(frozen=True)
class GroupRate:
    """One group's rate, as far as the walk through the optimizer has found it."""

    labels: tuple[str, ...] = ()
    factor: ArrayLike | None = None
    #: Why the rate cannot be known.
    problem: str | None = None
    caveat: str | None = None
    optimizer: str | None = None
    schedule: str | None = None
    settings: Mapping[str, object] = field(default_factory=dict)
    #: The optimizer's settings other than the rate, such as its weight decay.
    hparams: Mapping[str, float] = field(default_factory=dict)
    weights: int | None = None
    #: How many updates were applied. Without a count, each call counts unless it is `skipped`.
    count: ArrayLike | None = None
    skipped: ArrayLike = 0
    #: The latest call changed no weights.
    idle: ArrayLike = False
    #: It has left a wrapper that holds updates back, so a later count is one of calls.
    gated: bool = False
    #: It has left a partition or a mask, so later states cover other weights too.
    split: bool = False

    @property
    def name(self) -> str:
        """The group's name: its partition labels joined by "/", or else the default name."""
        return "/".join(self.labels) or DEFAULT_GROUP

    @property
    def touched(self) -> bool:
        """Whether the optax chain so far gave the group a factor, an optimizer or a problem."""
        return self.factor is not None or bool(self.problem or self.optimizer)

    @property
    def unknown(self) -> str | None:
        """The sentence that says why the rate cannot be known, or None if it is known."""
        if self.factor is None and not self.problem:
            return f"The rate cannot be known: no rate was found in the optimizer. {_BY_HAND}"
        return f"The rate cannot be known: {self.problem}" if self.problem else None

    @property
    def rate(self) -> ArrayLike:
        """The rate without its sign, which optax flips so that updates can be added."""
        return math.nan if self.problem or self.factor is None else abs(self.factor)

    def describe(self, replicas: int) -> Group:
        """Returns the log's record of this group: its optimizer, schedule, size and any caveat."""
        optimizer = self.optimizer or (None if self.unknown else "sgd")
        weights = self.weights // replicas if self.weights else None
        note = self.unknown or self.caveat
        return Group(self.name, optimizer, self.schedule, dict(self.settings), weights, note)

    def times(self, factor: ArrayLike) -> GroupRate:
        """Returns the group with its rate times `factor`, or unknown if that is an array."""
        if jnp.ndim(factor):
            return replace(self, problem=f"it is an array, not one number. {_BY_HAND}")
        return replace(self, factor=factor if self.factor is None else self.factor * factor)

    def counted(self, count: ArrayLike) -> GroupRate:
        """Returns the group with `count` as its count of updates, unless it already has one."""
        return self if self.gated or self.count is not None else replace(self, count=count)

    def scheduled(self, schedule: Callable[..., object]) -> GroupRate:
        """Returns the group with `schedule`'s name added, and its settings if it is the first."""
        name, settings = introspection.describe(schedule)
        if self.schedule:
            return replace(self, schedule=f"{self.schedule} * {name}")
        return replace(self, schedule=name, settings=settings)


def follow(optimizer: object, state: object, when: When) -> list[GroupRate]:
    """Returns each group's learning rate, found by walking an optax optimizer and its state.

    `when` says of which update. `optimizer` may be None: the state alone shows an injected rate.
    """
    return _Walk(when).through(optimizer, state, GroupRate())


@dataclass(frozen=True)
class _Walk:
    """A walk through an optimizer for one update, with a method for each kind of transformation."""

    when: When

    def through(self, optimizer: object, state: object, group: GroupRate) -> list[GroupRate]:
        """Returns the groups and rates that come of passing `group` through a transformation."""
        part = introspection.identify(optimizer, state)
        group = replace(group, hparams={**group.hparams, **part.hparams})
        groups: list[GroupRate] = getattr(self, part.kind)(part, state, group)
        return groups

    def chain(
        self, part: Transformation, state: Sequence[object] | Mapping[str, object], group: GroupRate
    ) -> list[GroupRate]:
        """Passes a group's rate through each transformation of an `optax.chain` in turn."""
        if part.holds and len(part.holds["parts"]) != len(state):
            raise ValueError("the state is not that of the watched optimizer")
        groups = [group]
        for key, inner in state.items() if isinstance(state, Mapping) else enumerate(state):
            groups = [out for one in groups for out in self.through(part.child(key), inner, one)]
        return groups

    def partition(
        self,
        part: Transformation,
        state: optax.PartitionState | Mapping[str, object],
        group: GroupRate,
    ) -> list[GroupRate]:
        """Splits a group into one for each label of a `multi_transform`, if that affects rates."""
        if isinstance(state, Mapping):
            states = state
        else:  # Each branch is masked to its own weights, which its label already says.
            states = {key: masked.inner_state for key, masked in state.inner_states.items()}

        def branches(start: GroupRate) -> list[GroupRate]:
            return [
                replace(out, split=True)
                for key, inner in states.items()
                for out in self.through(
                    part.child(key),
                    inner,
                    replace(start, labels=(*start.labels, str(key)), weights=None),
                )
            ]

        if not any(branch.touched for branch in branches(GroupRate())):
            return [group]
        return [_overlapping(group)] if group.split else branches(group)

    def masked(
        self, part: Transformation, state: optax.MaskedState, group: GroupRate
    ) -> list[GroupRate]:
        """Passes a group through `optax.masked`. Its rate is unknown if masks make it differ."""
        inner = part.holds.get("inner")
        inner_part = introspection.identify(inner, state.inner_state)
        if inner_part.kind == "frozen":
            return [group]
        alone = self.through(inner, state.inner_state, GroupRate())
        if not any(out.touched for out in alone):  # As for a weight decay that spares the biases.
            group = replace(group, hparams={**group.hparams, **alone[0].hparams})
            return self.neutral(inner_part, None, group)
        if group.factor is not None or group.split:
            return [_overlapping(group)]
        if all(out.factor is None and not out.problem for out in alone):
            return [group]
        return [replace(out, split=True) for out in self.through(inner, state.inner_state, group)]

    def multi_steps(
        self, part: Transformation, state: optax.MultiStepsState, group: GroupRate
    ) -> list[GroupRate]:
        """Passes a group through `optax.MultiSteps`, counting only the updates that it applies."""
        return [
            replace(
                out,
                count=state.gradient_step - out.skipped if out.count is None else out.count,
                idle=out.idle | (state.mini_step != 0),
            )
            for out in self._gate(part, state.inner_opt_state, group)
        ]

    def if_finite(
        self, part: Transformation, state: optax.ApplyIfFiniteState, group: GroupRate
    ) -> list[GroupRate]:
        """Passes a group through `apply_if_finite`, noting the updates that it has skipped."""
        skipped, idle = state.total_notfinite, state.notfinite_count != 0
        return [
            replace(out, skipped=out.skipped + skipped, idle=out.idle | idle)
            for out in self._gate(part, state.inner_state, group)
        ]

    def inject(self, part: Transformation, state: InjectState, group: GroupRate) -> list[GroupRate]:
        """Rebuilds the optimizer inside `inject_hyperparams` from its values, and walks that."""
        if not part.holds:
            return [self._injected_alone(state, group)]
        values, schedules = dict(state.hyperparams), part.holds["schedules"]
        for name, schedule in schedules.items() if self.when != "last" else ():
            # A schedule with a state of its own is not a function of the count.
            function = getattr(schedule, "schedule_fn", None)
            value = math.nan
            if function is not None and not hidden_state.is_in(function):
                value = function(self._at(state.hyperparams_states[name]))
            values[name] = jnp.asarray(value, jnp.result_type(values[name]))
        factory = part.holds["factory"]
        if (purity := hidden_state.purity(factory)).kind != "pure":
            return [_left_alone(group.counted(state.count), "the function that builds it", purity)]
        inner = factory(**part.holds["static"], **values)
        groups = self.through(inner, state.inner_state, group.counted(state.count))
        if rate := schedules.get("learning_rate"):
            groups = [out.scheduled(getattr(rate, "schedule_fn", rate)) for out in groups]
        if introspection.is_optax(factory) and not factory.__name__.startswith("scale"):
            groups = [replace(out, optimizer=factory.__name__) for out in groups]
        return groups

    def scale(self, part: Transformation, state: object, group: GroupRate) -> list[GroupRate]:
        """Multiplies the group's rate by the constant factor of `optax.scale`."""
        return [group.times(part.holds["factor"])]

    def schedule(
        self, part: Transformation, state: optax.ScaleByScheduleState, group: GroupRate
    ) -> list[GroupRate]:
        """Multiplies the group's rate by a schedule's value, if the schedule is safe to call."""
        schedule = part.holds["schedule"]
        group = group.scheduled(schedule).counted(state.count)
        if (purity := hidden_state.purity(schedule)).kind != "pure":
            return [_left_alone(group, "its schedule", purity)]
        return [group.times(schedule(self._at(state)))]

    def plateau(
        self, part: Transformation, state: ReduceLROnPlateauState, group: GroupRate
    ) -> list[GroupRate]:
        """Multiplies the group's rate by the current scale of `reduce_on_plateau`."""
        name = " * ".join(filter(None, (group.schedule, "reduce_on_plateau")))
        return [replace(group.times(state.scale), schedule=name)]

    def frozen(self, part: Transformation, state: object, group: GroupRate) -> list[GroupRate]:
        """Sets the group's rate to 0, for `optax.set_to_zero`."""
        return [replace(group, factor=0.0, problem=None, optimizer=part.name)]

    def preconditioner(
        self, part: Transformation, state: object, group: GroupRate
    ) -> list[GroupRate]:
        """Drops the rate found so far, since a step like Adam's cancels any earlier scaling.

        The group's optimizer is named after the first such step.
        """
        name = group.optimizer or part.name.removeprefix("scale_by_")
        group = replace(
            group, factor=None, problem=None, schedule=None, settings={}, optimizer=name
        )
        return [_noting(state, group)]

    def neutral(self, part: Transformation, state: object, group: GroupRate) -> list[GroupRate]:
        """Leaves the rate alone, for a step like clipping. Weight decay renames adam to adamw."""
        decays = part.name == "add_decayed_weights" and group.optimizer == "adam"
        return [_noting(state, replace(group, optimizer="adamw") if decays else group)]

    def stateless(self, part: Transformation, state: object, group: GroupRate) -> list[GroupRate]:
        """Marks the rate as unknown, since an empty state may hide a constant scale."""
        problem = f"the state does not show a constant rate or a chained scale. {_WATCH}"
        return [replace(group, problem=problem)]

    def other(self, part: Transformation, state: object, group: GroupRate) -> list[GroupRate]:
        """Marks the rate as unknown, since an unrecognised transformation may scale the update."""
        problem = f"{part.name} may scale the update. {_BY_HAND}"
        if part.name == "scale_by_schedule":
            problem = f"the state does not show a schedule. {_WATCH}"
        return [_noting(state, replace(group, problem=problem))]

    def _at(self, state: optax.ScaleByScheduleState) -> jax.Array:
        """Returns the count for a schedule. After an update, the state's own is one ahead."""
        return state.count if self.when == "next" else jnp.maximum(state.count - 1, 0)

    def _gate(self, part: Transformation, state: object, group: GroupRate) -> list[GroupRate]:
        """Walks through the optimizer inside a wrapper that may hold its updates back."""
        inside = replace(group, count=None, gated=False)
        return [
            replace(o, gated=True) for o in self.through(part.holds.get("inner"), state, inside)
        ]

    def _injected_alone(self, state: InjectState, group: GroupRate) -> GroupRate:
        """Finds the rate in a state of `inject_hyperparams` whose optimizer is not known."""
        group = group.counted(state.count)
        if "learning_rate" not in state.hyperparams:
            return replace(group, problem=f"no learning_rate was injected. {_WATCH}")
        inside = self.through(None, state.inner_state, GroupRate())[0]
        if inside.optimizer:
            group = replace(group, factor=None, problem=None, optimizer=inside.optimizer)
        rate = state.hyperparams["learning_rate"]
        if self.when != "last" and "learning_rate" in getattr(state, "hyperparams_states", ()):
            rate = math.nan
        caveat = (
            "This is the injected learning_rate. Watch the optimizer to take in any other factor."
        )
        return replace(group.times(rate), caveat=caveat, weights=inside.weights)


def _overlapping(group: GroupRate) -> GroupRate:
    """Marks a group's rate as unknown, because masks give its weights different rates."""
    problem = "masks give some weights a rate of their own. Use one optax.multi_transform."
    return replace(group, problem=problem)


def _left_alone(group: GroupRate, what: str, purity: hidden_state.Purity) -> GroupRate:
    """Marks the group's rate as unknown, because `what` is not safe to call."""
    return replace(group, problem=f"{what} {purity.reason} {_BY_HAND}")


def _noting(state: optax.OptState, group: GroupRate) -> GroupRate:
    """Returns the group with its weight count and update count filled in from `state`."""
    fields = getattr(state, "_fields", ())
    name = next((name for name in _LIKE_WEIGHTS if name in fields), None)
    if name and group.weights is None and not group.split:
        leaves = jax.tree.leaves(getattr(state, name))
        group = replace(group, weights=sum(math.prod(leaf.shape) for leaf in leaves))
    # `apply_every` counts round and round, and a custom state may count anything.
    counts = type(state).__module__.startswith("optax.") and "ApplyEvery" not in str(type(state))
    return group.counted(state.count) if counts and "count" in fields else group
