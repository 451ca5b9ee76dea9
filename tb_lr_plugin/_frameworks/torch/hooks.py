"""The hooks on one torch optimizer, which note each group's rate at every update."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, cast

import torch
from torch.compiler import is_compiling

from tb_lr_plugin._format.records import Group
from tb_lr_plugin._frameworks.patches import while_alive
from tb_lr_plugin._frameworks.torch import deepspeed, optimizers, private, schedulers
from tb_lr_plugin._frameworks.torch.evidence import OptimizerEvidence
from tb_lr_plugin._frameworks.torch.protocols import ParamGroup, TorchOptimizer, TorchScheduler
from tb_lr_plugin._record.session import Session
from tb_lr_plugin._record.tensors import is_capturing
from tb_lr_plugin._record.values import token

if TYPE_CHECKING:
    from tb_lr_plugin._frameworks.torch.updates import Updates


def _weakly(scheduler: TorchScheduler | None) -> Callable[[], TorchScheduler | None]:
    """Returns a weak reference to a scheduler or, for None, a function that gives None."""
    return (lambda: None) if scheduler is None else weakref.ref(scheduler)


class OptimizerHooks:
    """The hooks on one optimizer and its wrappers, which note each group's rate at every update.

    The hooks are no part of what the optimizer pickles, copies or saves, and they keep neither it
    nor its scheduler alive.
    """

    def __init__(self, layers: Sequence[TorchOptimizer], updates: Updates, implied: bool) -> None:
        """Puts the hooks on an optimizer's `layers`, as `optimizers.layers` gives them.

        `implied` says that the user has named only the optimizer's scheduler. Raises TypeError if
        no layer takes hooks.
        """
        self.kind = type(layers[0]).__name__
        hooked = [layer for layer in layers if private.takes_step_hooks(layer)]
        if not hooked:
            raise TypeError(
                f"A {self.kind} takes no step hooks. Watch the optimizer that it wraps, or pass "
                "its rate to `step(lr=...)`."
            )
        self._optimizer = weakref.ref(layers[-1], self._forget_groups)
        self._updates, self.implied = updates, implied
        #: What tells this optimizer from the run's others in its groups' names, once it is chosen.
        self.label: str | None = None
        #: The optimizer's count of updates. None until its state is next asked for that.
        self.count: int | None = None

        self._scheduler = _weakly(None)
        #: The scheduler, until an update has described it. The user may have kept no reference.
        self._undescribed: TorchScheduler | None = None
        self._more_settings: Mapping[str, object] = {}
        #: The scheduler that the log describes: the one that we were told of, or one that we found.
        self._described = _weakly(None)
        #: The described scheduler's position, until it is first stepped.
        self._idle_at: int | None = None

        self.session: Session | None = None
        self.groups: dict[str, Group] = {}
        #: The run's steps at its first update in this attempt, and at its latest.
        self.first_step = self.last_step = -1
        self._last_group: ParamGroup | None = None
        self._size = 0
        # The groups whose rates are read "early", before an update, and "late", after it. Each
        # entry has the group's index and the function that reads its rate.
        self._early: list[tuple[int, optimizers.Reading]] = []
        self._late: list[tuple[int, optimizers.Reading]] = []
        #: Where the rates of those groups go, the early ones first.
        self._notes: list[Callable[[tuple[int, float]], None]] = []
        #: The early rates of the update that is under way. None between updates.
        self._read_early: list[optimizers.Rate] | None = None
        #: Whether GradScaler skipped the latest update that has been read.
        self._was_skipped = False

        # In a compiled `step`, a hook would be compiled anew for each update, and so would each
        # function that it hands a tensor. Opting out costs time, so plain rates go without.
        self._untraced = torch.compiler.disable(lambda hook, *arguments: hook(*arguments))
        self._removers = [remove for layer in hooked for remove in self._register(layer)]
        self.evidence = OptimizerEvidence(layers[-1])

    @property
    def optimizer(self) -> TorchOptimizer | None:
        """The optimizer inside any wrappers, or None once it has been freed."""
        return self._optimizer()

    @property
    def scheduler(self) -> TorchScheduler | None:
        """The scheduler that the user or the trainer has named, or None."""
        return self._scheduler()

    def schedule(self, scheduler: TorchScheduler | None, **settings: object) -> None:
        """Sets the optimizer's scheduler. `settings` are recorded beside the scheduler's own."""
        self._scheduler = _weakly(scheduler)
        self._undescribed, self._more_settings = scheduler, settings
        self._last_group = None
        self.evidence.add(scheduler)

    def rates(self) -> list[tuple[Group, float]]:
        """Returns each group with its `lr`, where that is a plain number and the true rate."""
        pairs = zip(self.groups.values(), self._living_optimizer().param_groups, strict=False)
        rates = ((group, optimizers.on_host(held.get("lr"))) for group, held in pairs)
        return [(group, rate) for group, rate in rates if rate is not None and not group.note]

    def counter(self) -> int:
        """Returns how many updates the optimizer has made, as far as they have been counted."""
        if self.count is None and (optimizer := self.optimizer) is not None:
            self.count = optimizers.own_count(optimizer)
        return self.count or 0

    def close(self) -> None:
        """Takes the hooks off the optimizer."""
        for remove in self._removers:
            remove()

    def bind(self, session: Session) -> None:
        """Logs the groups' descriptions in `session`, and sends their rates there from now on."""
        self._updates.count_waiting()
        optimizer = self._living_optimizer()
        groups, names = optimizer.param_groups, self._updates.names_for(self)
        if anew := session is not self.session:
            self.first_step = session.step + 1
            self.evidence.begin()
        self._notice_scheduler(optimizer, anew)
        self.session, self._last_group, self._size = session, groups[-1], len(groups)
        self._early, self._late, self.groups = [], [], {}
        for index, (name, group) in enumerate(zip(names, groups, strict=True)):
            rule = optimizers.rule_for(group)
            if reading := rule.after or rule.before:
                (self._late if rule.after else self._early).append((index, reading))
            with self._updates.faults.guard("describe a parameter group"):
                self.groups[name] = self._describe(name, index, group, rule.note)
                session.describe(self.groups[name])
        read = self._early + self._late
        self._notes = [session.track(names[index]).pending.append for index, _ in read]
        self.counter()

    def _living_optimizer(self) -> TorchOptimizer:
        """Returns the optimizer for a caller that knows it to be alive, as its own hooks do."""
        return cast(TorchOptimizer, self._optimizer())

    def _register(self, layer: TorchOptimizer) -> list[Callable[[], None]]:
        """Puts the hooks on an optimizer, and returns the functions that take them off."""
        if deepspeed.is_imported():
            return [while_alive(deepspeed.ZeroHooks(layer, self._before, self._after).remove)]
        before = layer.register_step_pre_hook(self._before)
        return [before.remove, layer.register_step_post_hook(self._after).remove]

    def _forget_groups(self, _: object) -> None:
        """Drops the last group once the optimizer is freed, so that its weights are freed too."""
        self._last_group = None

    def _notice_scheduler(self, optimizer: TorchOptimizer, anew: bool) -> None:
        """Chooses the scheduler that the log describes, and notes whether it has ever been stepped.

        `anew` says that an attempt begins, which is the only time that one is searched for.
        """
        described = self._described()
        scheduler = described if self.scheduler is None else self.scheduler
        # Every scheduler but a plateau leaves this key, and a search takes long.
        if scheduler is None and anew and "initial_lr" in optimizer.param_groups[0]:
            self.evidence.follow(found := schedulers.find(optimizer))
            own = [one for one in found if not schedulers.is_detached(one, optimizer)]
            scheduler = own[0] if len(own) == 1 else None
        elif scheduler is not None:
            self.evidence.follow([scheduler])
        if anew or scheduler is not described:
            self._described = _weakly(scheduler)
            self._idle_at = schedulers.position(scheduler)
        elif schedulers.position(scheduler) != self._idle_at:
            self._idle_at = None

    def _has_woken(self) -> bool:
        """Whether the scheduler, which was logged as never stepped, has been stepped since."""
        scheduler = self._described()
        return scheduler is not None and schedulers.position(scheduler) != self._idle_at

    def _describe(self, name: str, index: int, group: ParamGroup, note: str | None) -> Group:
        """Returns the log's record of the group at `index`, with its schedule's settings."""
        schedule, settings = None, {}
        if (scheduler := self._described()) is not None:
            schedule = type(scheduler).__name__
            settings = {**schedulers.settings(scheduler, index), **self._more_settings}
        weights = optimizers.weight_count(group)
        return Group(name, self.kind, schedule, settings, weights, note, self._idle_at is not None)

    def _before(self, stepped: TorchOptimizer, args: object, kwargs: object) -> None:
        """Runs before `optimizer.step`, and reads the rates that can only be read beforehand.

        It first logs the parameter groups again if they, the scheduler or the session have changed.
        """
        if is_compiling():
            self._untraced(self._before, stepped, args, kwargs)
            return
        self._read_early = None
        try:
            optimizer = self._living_optimizer()
            if private.is_making_state(optimizer) or is_capturing():
                return
            session, groups = self._updates.session(), optimizer.param_groups
            # `load_state_dict` replaces the groups, and `add_param_group` adds one.
            changed = groups[-1] is not self._last_group or len(groups) != self._size
            woke = self._idle_at is not None and self._has_woken()
            if changed or woke or session is not self.session:
                self._untraced(self.bind, session)
            self._read_early = self._untraced(self._early_rates) if self._early else []
        except Exception as error:
            self._updates.faults.report("read the learning rate", error)

    def _after(self, stepped: TorchOptimizer, args: object, kwargs: object) -> None:
        """Runs after `optimizer.step`: records the update's rates, and at times a state snapshot.

        An update with a tensor still on its device is queued, and recorded once that is read.
        """
        if is_compiling():
            self._untraced(self._after, stepped, args, kwargs)
            return
        # With a wrapper or `super().step()` both hooks fire twice; the inner pair is what counts.
        early, self._read_early = self._read_early, None
        if early is None:
            return
        optimizer = self._living_optimizer()
        updates, skipped = self._updates, private.skip_flag(stepped)
        rates, is_plain = [*early], not early and skipped is None and not updates.queue.waiting
        try:
            groups = optimizer.param_groups
            for index, read in self._late:
                rates.append(rate := read(optimizer, groups[index]))
                is_plain = is_plain and isinstance(rate, float)
            if is_plain:
                self._count(rates)
            else:
                self._untraced(self._queue_update, skipped, rates)
        except Exception as error:
            updates.faults.report("read the learning rate", error)
            updates.queue.add([0.0], self._count_unless_skipped)  # It is an update all the same.
        try:
            if self.evidence.updated():
                self._untraced(self._look)
        except Exception as error:
            updates.faults.report("look at the schedule", error)

    def _early_rates(self) -> list[optimizers.Rate]:
        """Returns the rates of the groups that must be read before the update."""
        optimizer = self._living_optimizer()
        return [token(read(optimizer, optimizer.param_groups[i])) for i, read in self._early]

    def _queue_update(
        self, skip_flag: torch.Tensor | None, rates: Sequence[optimizers.Rate]
    ) -> None:
        """Queues an update to be recorded once its rates and skip flag are read from the device."""
        values = [0.0 if skip_flag is None else skip_flag, *rates]
        self._updates.queue.add(map(token, values), self._count_unless_skipped)

    def _count_unless_skipped(self, flag_and_rates: list[float]) -> None:
        """Counts a queued update, unless GradScaler's flag, which comes first, tells of a skip."""
        skipped, *rates = flag_and_rates
        if skipped:
            self._was_skipped = True
            self.evidence.updates -= 1
        else:
            self._count(rates)

    def _count(self, rates: Sequence[float]) -> None:
        """Records an update's rates, and advances the run's step unless another optimizer has."""
        session = cast(Session, self.session)  # `_before` has bound one.
        updates, step = self._updates, session.step
        if self.last_step == step or updates.open_step != step or session.judged:
            step += 1
        self.last_step = updates.open_step = step
        self.count, self._was_skipped = (self.count or 0) + 1, False
        for note, rate in zip(self._notes, rates, strict=False):
            note((step, rate))
        if step > session.step:
            session.advance()

    def _look(self) -> None:
        """Logs a snapshot of the optimizer and its schedulers, unless the update was skipped.

        That is rare, so it may wait for the device.
        """
        self._updates.count_waiting()
        if self.session and not self._was_skipped:
            self._updates.look_at_update(self, self.session)
            self._undescribed = None
