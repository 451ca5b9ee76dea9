"""Gathers what the findings need to know of a torch optimizer and its schedulers.

An update only compares a few counters. A "look" gathers a whole `Evidence` record, and comes ever
more seldom. A look reads nothing from a device, except for a few weights when metrics are logged,
each time that the attempt has doubled in length. Nothing here keeps an optimizer, a scheduler or a
weight alive.
"""

import math
import weakref
from collections.abc import Sequence
from typing import cast

import torch
from torch.optim.lr_scheduler import LambdaLR, ReduceLROnPlateau

from tb_lr_plugin._format.evidence import Evidence, GroupState, Plateau, Scheduler, WeightSample
from tb_lr_plugin._frameworks import hidden_state
from tb_lr_plugin._frameworks.evidence import HALF_PRECISION, SAMPLED, decay_end
from tb_lr_plugin._frameworks.torch import optimizers, schedulers
from tb_lr_plugin._frameworks.torch.optimizers import on_host
from tb_lr_plugin._frameworks.torch.protocols import ParamGroup, TorchOptimizer, TorchScheduler
from tb_lr_plugin._frameworks.torch.weights import few_of, is_at_hand, spread
from tb_lr_plugin._record.tensors import is_capturing, read_together

# These four counts were chosen by eye, to keep the records short and the looks few.
#: So many weights of each of a few tensors are logged, to compare them across a resume.
_LOGGED_WEIGHTS = 16
#: Weights are compared after this many updates, and again whenever that number has doubled.
_FIRST_COMPARISON = 16
#: So many moves of a scheduler get a look each, if it moves at every update and if it does not.
_DENSE_MOVES, _SPARSE_MOVES = 30, 1000
# The keys of a group that hold its rate, its weights or its name.
_NOT_OPTIONS = {"params", "param_names", "name", "lr", "initial_lr", "max_lr", "min_lr"}


class _FollowedScheduler:
    """A tracker of when one scheduler is stepped, which holds it by a weak reference."""

    def __init__(self, scheduler: TorchScheduler) -> None:
        self.reference = weakref.ref(scheduler)
        self.position = schedulers.position(scheduler)
        self.occasions, self.moved_at, self.is_new = 0, -1, True
        self.is_plateau = isinstance(scheduler, ReduceLROnPlateau)

    def needs_a_look(self, update: int) -> bool:
        """Whether the scheduler was stepped since the last update, and its state should be logged.

        It counts these occasions, and says no once there have been too many.
        """
        position = schedulers.position(self.reference())
        if position == self.position:
            return False
        most = _DENSE_MOVES if self.moved_at == update - 1 else _SPARSE_MOVES
        self.position, self.moved_at = position, update
        self.occasions += 1
        return self.occasions <= most

    def state(self, optimizer: TorchOptimizer, update: int | None) -> Scheduler | None:
        """Returns the record of the scheduler as it is now, or None if it keeps no position.

        `update` is the number of the update under way, or None between updates.
        """
        scheduler = self.reference()
        position = schedulers.position(scheduler)
        if scheduler is None or position is None:
            return None
        detached = schedulers.is_detached(scheduler, optimizer)
        plateau = None
        if isinstance(scheduler, ReduceLROnPlateau):
            occasions = self.occasions + (position != self.position)
            plateau = Plateau(scheduler.mode, on_host(scheduler.best), occasions)
        settings = schedulers.settings(scheduler, 0) if self.is_new else {}
        ends = _decay_end(scheduler) if self.is_new else None
        self.is_new = False
        rate = schedulers.last_rate(scheduler) if detached or self.moved_at == update else None
        name = type(scheduler).__name__
        return Scheduler(name, position, rate, settings, plateau, detached, ends)


class OptimizerEvidence:
    """Collects the facts on an optimizer and its schedulers from which mistakes are found.

    Call its methods only while the optimizer lives.
    """

    def __init__(self, optimizer: TorchOptimizer) -> None:
        self._optimizer = weakref.ref(optimizer)
        self._configured = [_configured(optimizer, group) for group in optimizer.param_groups]
        self._told: list[weakref.ref[TorchScheduler]] = []
        self.begin()

    @property
    def optimizer(self) -> TorchOptimizer:
        """The optimizer, which is held weakly and must still be alive."""
        return cast(TorchOptimizer, self._optimizer())

    def add(self, scheduler: TorchScheduler | None) -> None:
        """Starts tracking a scheduler that the user or the trainer gave, also after any resume."""
        if scheduler is not None and all(scheduler is not told() for told in self._told):
            self._told.append(weakref.ref(scheduler))
            self.follow([scheduler])

    def begin(self) -> None:
        """Resets all counters and samples as training starts or resumes. Given schedulers stay."""
        self.updates, self._due, self._comparison = 0, 1, _FIRST_COMPARISON
        self._restored = _has_state(self.optimizer)
        self._followed: dict[int, _FollowedScheduler] = {}
        self._each_update: list[_FollowedScheduler] = []
        self._has_searched = False
        self._first_rate = on_host(self.optimizer.param_groups[0].get("lr"))
        self._with_gradients: set[int] = set()
        self._samples: dict[int, _RoundingSample | None] = {}
        self._trace: _WeightTrace | None = None
        self.follow([scheduler for told in self._told if (scheduler := told()) is not None])

    def follow(self, found: Sequence[TorchScheduler]) -> None:
        """Tracks the steps of the schedulers in `found`, until training next starts or resumes."""
        for scheduler in found:
            known = self._followed.get(id(scheduler))
            if known is None or known.reference() is not scheduler:  # An id may be used again.
                self._followed[id(scheduler)] = _FollowedScheduler(scheduler)
        # A lone schedule shows its pace in a few looks. Others must be seen just as they move.
        several = len(self._followed) > 1
        self._each_update = [one for one in self._followed.values() if several or one.is_plateau]

    def forget(self, scheduler: TorchScheduler) -> None:
        """Stops following a scheduler, unless the user or the trainer has named it."""
        if all(scheduler is not told() for told in self._told):
            self._followed.pop(id(scheduler), None)

    def updated(self) -> bool:
        """Counts an update, and returns whether it is time to log the optimizer's state again."""
        self.updates += 1
        due = self.updates >= self._due
        for followed in self._each_update:
            due |= followed.needs_a_look(self.updates)
        return due

    def look(self, key: str, names: Sequence[str], in_update: bool) -> Evidence:
        """Returns a snapshot of the optimizer, its groups and its schedulers, for the log.

        `key` tells the optimizer from the run's others, and `names` are its groups' names.
        `in_update` says that its `step` is under way, which is the only time that gradients are
        looked at. Between updates, a few weights are read now and then.
        """
        optimizer, groups = self.optimizer, self.optimizer.param_groups
        read: tuple[WeightSample, ...] = ()
        if in_update:
            self._due = 2 * self.updates
            self._see_gradients()
            self._search_if_unexplained()
        elif self.updates >= self._comparison and not is_capturing():
            self._comparison = 2 * self.updates
            for sample in filter(None, self._samples.values()):
                sample.compare(self.updates)
            read = self._trace.read(self.updates) if self._trace else ()
        update = self.updates if in_update else None
        states = [one.state(optimizer, update) for one in self._followed.values()]
        known = tuple(filter(None, states))
        return Evidence(
            optimizer=key,
            updates=self.updates,
            schedulers=known,
            groups={name: self._group(index) for index, name in enumerate(names[: len(groups)])},
            built_with=on_host(getattr(optimizer, "defaults", {}).get("lr")),
            restored=self._restored,
            same_options=len(groups) > 1 and len({_options(group) for group in groups}) == 1,
            scheduler_unseen=not self._followed and "initial_lr" in groups[0],
            keeps_state=_has_state(optimizer),
            weights=read,
        )

    def _search_if_unexplained(self) -> None:
        """Searches for schedulers if something unknown has set the rate.

        The search is slow, so an attempt gets only one.
        """
        if self._has_searched:
            return
        set_rates = [schedulers.last_rate(one.reference()) for one in self._followed.values()]
        if on_host(self.optimizer.param_groups[0].get("lr")) not in (
            set_rates or [self._first_rate]
        ):
            self._has_searched = True
            self.follow(schedulers.find(self.optimizer))

    def _see_gradients(self) -> None:
        """Notes which groups have gradients, and samples their weights the first time."""
        may_sample = not is_capturing()
        if self._trace is None and may_sample:
            self._trace = _WeightTrace(self.optimizer, self.updates)
        for index, group in enumerate(self.optimizer.param_groups):
            if index in self._with_gradients:
                continue
            if trained := [weight for weight in group["params"] if weight.grad is not None]:
                self._with_gradients.add(index)
                self._samples[index] = _RoundingSample.of(trained) if may_sample else None

    def _group(self, index: int) -> GroupState:
        """Returns a group's intended rate, and whether it is empty, unused or not changing."""
        sample, tensors = self._samples.get(index), self.optimizer.param_groups[index]["params"]
        return GroupState(
            configured=self._configured[index] if index < len(self._configured) else None,
            empty=not tensors,
            no_gradients=bool(tensors) and index not in self._with_gradients,
            dtype=sample.dtype if sample else None,
            unchanged=sample.unchanged if sample else None,
            compared_after=sample.compared_after if sample else None,
        )


class _RoundingSample:
    """An early copy of a few half-precision weights, which shows whether updates are rounded away.

    The copy stays on the weights' device.
    """

    def __init__(self, tensors: Sequence[torch.Tensor]) -> None:
        self._tensors = [weakref.ref(tensor) for tensor in tensors]
        self._then = [spread(tensor, SAMPLED).clone() for tensor in tensors]
        # Most rows of an embedding get no gradient, so they rest whatever their type.
        self._pushed = [spread(tensor.grad, SAMPLED) != 0 for tensor in tensors]
        self.dtype = _dtype(tensors[0])
        self.unchanged: float | None = None
        self.compared_after: int | None = None

    @staticmethod
    def of(trained: Sequence[torch.Tensor]) -> "_RoundingSample | None":
        """Returns a sample of the `trained` tensors, or None if none is in half precision."""
        # Norms hold weights near 1, which half precision seldom moves even in a healthy run.
        matrices = [tensor for tensor in trained if tensor.dim() > 1] or trained
        halves = [
            tensor
            for tensor in matrices
            if _dtype(tensor) in HALF_PRECISION
            if is_at_hand(tensor) and is_at_hand(tensor.grad)
        ]
        return _RoundingSample(few_of(halves)) if halves else None

    def compare(self, updates: int) -> None:
        """Measures which share of the sampled weights is unchanged, with one device read."""
        counts: list[torch.Tensor] = []
        for reference, then, mask in zip(self._tensors, self._then, self._pushed, strict=True):
            tensor = reference()
            # FSDP resizes what it shards.
            if tensor is not None and (now := spread(tensor, SAMPLED)).shape == then.shape:
                counts += [((now.to(then.device) == then) & mask).sum(), mask.sum()]
        numbers = read_together(counts)
        same, pushed = sum(numbers[::2]), sum(numbers[1::2])
        self.compared_after = updates
        self.unchanged = same / pushed if pushed else None


class _WeightTrace:
    """Samples of a few of an optimizer's weights, to show whether a resume carried on."""

    def __init__(self, optimizer: TorchOptimizer, updates: int) -> None:
        # Vectors are left out: norms begin alike under any seed, and FSDP's shards are flat.
        matrices = [
            weight
            for weight in optimizers.tensors(optimizer)
            if weight.requires_grad and is_at_hand(weight)
            if weight.dim() > 1 and weight.is_floating_point()
        ]
        self._tensors = [weakref.ref(tensor) for tensor in few_of(matrices[::-1])]
        #: The samples that still wait on their device, by the count of updates when each was taken.
        self._unread = {updates: self._take()}

    def read(self, updates: int) -> tuple[WeightSample, ...]:
        """Takes a sample now, after so many `updates`, and returns it with any unread one."""
        taken, self._unread = {**self._unread, updates: self._take()}, {}
        numbers = iter(read_together(weight for sample in taken.values() for weight in sample))
        # Four digits tell two models apart, and keep the record short.
        samples = (
            WeightSample(count, tuple(float(f"{next(numbers):.4g}") for _ in sample))
            for count, sample in taken.items()
        )
        return tuple(s for s in samples if s.values and all(map(math.isfinite, s.values)))

    def _take(self) -> list[torch.Tensor]:
        """Copies the sampled weights as they are now, without reading them from their device."""
        alive = (tensor for reference in self._tensors if (tensor := reference()) is not None)
        return [weight for tensor in alive for weight in spread(tensor, _LOGGED_WEIGHTS).clone()]


def _has_state(optimizer: TorchOptimizer) -> bool:
    """Whether updates have left a state in the optimizer. Adagrad's is there before any."""
    first: object = next(iter(optimizer.state.values()), {})
    # SGD with no momentum may keep a buffer that is None.
    filled = not isinstance(first, dict) or any(value is not None for value in first.values())
    return filled and "lr_decay" not in optimizer.param_groups[0]


def _decay_end(scheduler: TorchScheduler) -> int | None:
    """Returns the position where a LambdaLR's decay ends, if its function is pure and has one."""
    if type(scheduler) is not LambdaLR:
        return None
    function = cast(LambdaLR, scheduler).lr_lambdas[0]
    return None if hidden_state.is_in(function) else decay_end(function)


def _dtype(tensor: torch.Tensor) -> str:
    """Returns the name of a tensor's type, such as "bfloat16"."""
    return str(tensor.dtype).removeprefix("torch.")


def _configured(optimizer: TorchOptimizer, group: ParamGroup) -> float | None:
    """Returns the rate that the user meant a group to have.

    That takes in keys of other toolkits, such as `lr_scale`, which torch's own optimizers ignore.
    """
    rate = on_host(group.get("initial_lr", group.get("lr")))
    if rate is None or not type(optimizer).__module__.startswith("torch."):
        return rate
    scales = (on_host(group.get(key)) or 1.0 for key in ("lr_scale", "lr_mult"))
    return (on_host(group.get("learning_rate")) or rate) * math.prod(scales)


def _options(group: ParamGroup) -> str:
    """Returns a text that is the same for groups that differ only in their rate and weights."""
    plain = (int, float, str, tuple)
    return str({k: v for k, v in group.items() if k not in _NOT_OPTIONS and isinstance(v, plain)})
