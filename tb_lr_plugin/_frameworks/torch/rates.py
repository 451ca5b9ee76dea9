"""Hooks a run's torch optimizers, notes the rate of every update and counts the run's steps."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from msgspec.structs import replace
from torch.compiler import is_compiling

from tb_lr_plugin._format.records import Group
from tb_lr_plugin._frameworks.evidence import EvidenceLog
from tb_lr_plugin._frameworks.torch import engines, optimizers, schedulers
from tb_lr_plugin._frameworks.torch.evidence import OptimizerEvidence
from tb_lr_plugin._frameworks.torch.schedulers import position
from tb_lr_plugin._record.faults import Faults
from tb_lr_plugin._record.session import Session


class Updates:
    """The updates of a run's optimizers.

    Several optimizers share a step, which ends when one of them updates for the second time.
    A validation, a checkpoint or `end_step` ends it too.
    """

    def __init__(self, session: Callable[[], Session], faults: Faults) -> None:
        self.session, self.faults = session, faults
        self.hooks: list[OptimizerHooks] = []
        #: The step that an optimizer may still join. A run that finds its place moves past it.
        self.open_step: int | None = None
        #: How many batches make an update, where a trainer says.
        self.accumulation: int | None = None
        self._evidence: EvidenceLog | None = None

    def follow(self, optimizer: Any, implied: bool = False) -> OptimizerHooks:
        """`implied` says that only its scheduler was named. Raises TypeError without hooks."""
        optimizer = optimizers.unwrap(optimizer)
        for hooks in self.hooks:
            if hooks.optimizer is optimizer:
                hooks.implied &= implied
                return hooks
        self.hooks.append(OptimizerHooks(optimizer, self, implied))
        return self.hooks[-1]

    def end_step(self) -> None:
        self.open_step = None

    def names_for(self, hooks: OptimizerHooks) -> list[str]:
        """The same in every attempt, whichever optimizer updates first."""
        taken: list[str] = []
        labels: list[str] = []
        # A scheduler that was left on an old optimizer must not rename the one that trains.
        stale = [other for other in self.hooks if self._looks_stale(other)]
        named = [other for other in self.hooks if other not in stale]
        for other in named + stale:
            kind = optimizers.unique(type(other.optimizer).__name__, labels)
            labels.append(kind)
            if other.label is None:
                other.label = kind if len(named) > 1 or other in stale else ""
            names = optimizers.names(other.optimizer, other.label, taken)
            if other is hooks:
                break
            taken += names
        return names

    def look(self, updated: OptimizerHooks | None = None) -> None:
        """Logs evidence of the optimizer that has just updated or, if that is due, of all."""
        log = self._evidence
        if updated is None and (log is None or not log.is_due()):
            return
        with self.faults.guard("look at the schedule"):
            session = updated.session if updated else log and log.session
            if session and (log is None or log.session is not session):
                log = self._evidence = EvidenceLog(session)
            for index, hooks in enumerate(self.hooks):
                due = hooks is updated or (updated is None and hooks.evidence.updates)
                if log and due and hooks.session is session:
                    self._follow_detached(hooks)
                    seen = hooks.evidence.look(str(index), list(hooks.groups), hooks is updated)
                    rates = hooks.rates() if updated else []
                    log.add([replace(seen, accumulation=self.accumulation)], rates)

    def close(self) -> None:
        while self.hooks:
            self.hooks.pop().close()

    def _looks_stale(self, hooks: OptimizerHooks) -> bool:
        return hooks.implied and any(
            not other.implied
            and type(other.optimizer) is type(hooks.optimizer)
            and optimizers.are_twins(other.optimizer, hooks.optimizer)
            for other in self.hooks
        )

    def _follow_detached(self, hooks: OptimizerHooks) -> None:
        """An optimizer with no scheduler gets those of its twins that have stopped updating."""
        for other in self.hooks if hooks.scheduler is None else ():
            if other.scheduler is None:
                continue
            if other.session is hooks.session and other.last_step >= hooks.first_step:
                hooks.evidence.forget(other.scheduler)
            elif optimizers.are_twins(hooks.optimizer, other.optimizer):
                hooks.evidence.follow([other.scheduler])


class OptimizerHooks:
    """The hooks on one optimizer. They are no part of what it pickles, copies or saves."""

    def __init__(self, optimizer: Any, updates: Updates, implied: bool) -> None:
        self.optimizer, self._updates, self.implied = optimizer, updates, implied
        self.label: str | None = None
        #: The optimizer's count of updates. None until its state is next asked for that.
        self.count: int | None = None
        self.scheduler: Any = None
        self._more_settings: Mapping[str, Any] = {}
        #: The scheduler that the log describes: the one that we were told of, or one that we found.
        self._described: Any = None
        #: Its position, until it is first stepped.
        self._idle_at: int | None = None

        self.session: Session | None = None
        self._last_group: optimizers.ParamGroup | None = None
        self._size = 0
        # For each group with a known rate: its index, its reading and where the rate goes.
        self._early: list[tuple[int, optimizers.Reading, Callable[[Any], None]]] = []
        self._late: list[tuple[int, optimizers.Reading, Callable[[Any], None]]] = []
        self._read_early: list[Any] = []
        self._updating = False
        #: The run's steps at its first update in this attempt, and at its latest.
        self.first_step = self.last_step = -1
        self.groups: dict[str, Group] = {}

        # Traced, a hook would be compiled anew for each step. Opting out costs time, so it is done
        # only while tracing.
        self._untraced = torch.compiler.disable(lambda hook, *arguments: hook(*arguments))
        try:
            self._handles = engines.register_update_hooks(optimizer, self._before, self._after)
        except AttributeError as error:
            raise TypeError(
                f"A {type(optimizer).__name__} takes no step hooks. Watch the optimizer that it "
                "wraps, or pass its rate to `step(lr=...)`."
            ) from error
        self.evidence = OptimizerEvidence(optimizer)

    def schedule(self, scheduler: Any, **settings: Any) -> None:
        self.scheduler, self._more_settings = scheduler, settings
        self._last_group = None
        self.evidence.add(scheduler)

    def rates(self) -> list[tuple[Group, float]]:
        """Each group's `lr`, where that is the rate that it applies and is at hand."""
        pairs = zip(self.groups.values(), self.optimizer.param_groups, strict=False)
        rates = ((group, optimizers.on_host(held.get("lr"))) for group, held in pairs)
        return [(group, rate) for group, rate in rates if rate is not None and not group.note]

    def counter(self) -> int:
        if self.count is None:
            self.count = optimizers.own_count(self.optimizer)
        return self.count

    def close(self) -> None:
        for handle in self._handles:
            handle.remove()

    def bind(self, session: Session) -> list[str]:
        """Describes the groups as they are now, and returns their names."""
        groups, names = self.optimizer.param_groups, self._updates.names_for(self)
        self._early, self._late, self.groups = [], [], {}
        if anew := session is not self.session:
            self.first_step = session.step + 1
            self.evidence.begin()
        self._notice_scheduler(anew)
        self.session, self._last_group, self._size = session, groups[-1], len(groups)
        for index, (name, group) in enumerate(zip(names, groups, strict=True)):
            rule = optimizers.rule_for(group)
            if reading := rule.after or rule.before:
                note = session.track(name, _to_floats).pending.append
                (self._late if rule.after else self._early).append((index, reading, note))
            with self._updates.faults.guard("describe a parameter group"):
                self.groups[name] = self._describe(name, index, rule.note)
                session.describe(self.groups[name])
        self.counter()
        return names

    def _notice_scheduler(self, anew: bool) -> None:
        scheduler = self.scheduler or self._described
        # Every scheduler but a plateau leaves this key, and a search takes long.
        if scheduler is None and anew and "initial_lr" in self.optimizer.param_groups[0]:
            self.evidence.follow(found := schedulers.find(self.optimizer))
            own = [one for one in found if optimizers.unwrap(one.optimizer) is self.optimizer]
            scheduler = own[0] if len(own) == 1 else None
        elif scheduler is not None:
            self.evidence.follow([scheduler])
        if anew or scheduler is not self._described:
            self._described, self._idle_at = scheduler, position(scheduler)
        elif position(scheduler) != self._idle_at:
            self._idle_at = None

    def _describe(self, name: str, index: int, note: str | None) -> Group:
        kind, group = type(self.optimizer).__name__, self.optimizer.param_groups[index]
        schedule, settings = None, {}
        if self._described is not None:
            schedule = type(self._described).__name__
            settings = {**schedulers.settings(self._described, index), **self._more_settings}
        idle = self._idle_at is not None
        return Group(name, kind, schedule, settings, optimizers.weights(group), note, idle)

    def _before(self, optimizer: Any, args: Any, kwargs: Any) -> None:
        if is_compiling():
            self._untraced(self._before, optimizer, args, kwargs)
            return
        try:
            if engines.is_making_state(optimizer):
                return
            session, groups = self._updates.session(), optimizer.param_groups
            # `load_state_dict` replaces the groups, and `add_param_group` adds one.
            changed = groups[-1] is not self._last_group or len(groups) != self._size
            woke = self._idle_at is not None and self._idle_at != position(self._described)
            if changed or woke or session is not self.session:
                self.bind(session)
            if self._early:
                self._read_early = [
                    _token(read(optimizer, groups[i])) for i, read, _ in self._early
                ]
            self._updating = True
        except Exception as error:
            self._updates.faults.report("read the learning rate", error)

    def _after(self, optimizer: Any, args: Any, kwargs: Any) -> None:
        if is_compiling():
            self._untraced(self._after, optimizer, args, kwargs)
            return
        # With `super().step()` both hooks fire twice; the inner pair is the one that counts.
        session, updating, self._updating = self.session, self._updating, False
        if not updating or session is None:
            return
        try:
            # GradScaler calls a fused optimizer even for an update that it must skip.
            skip = getattr(optimizer, "found_inf", None)
            if skip is not None and skip:
                return
            updates, step = self._updates, session.step
            if self.last_step == step or updates.open_step != step or session.judged:
                step += 1
            self.last_step = updates.open_step = step
            self.count = (self.count or 0) + 1
            try:
                groups = optimizer.param_groups
                for index, read, note in self._late:
                    rate = read(optimizer, groups[index])
                    note((step, rate if type(rate) is float else _token(rate)))
                if self._early:
                    for (_, _, note), rate in zip(self._early, self._read_early, strict=True):
                        note((step, rate))
            finally:
                if step > session.step:
                    session.advance()
            if self.evidence.updated():
                updates.look(self)
        except Exception as error:
            self._updates.faults.report("read the learning rate", error)


def _token(rate: Any) -> Any:
    """A scheduler changes a tensor in place. A copy stays on its device, so nothing waits."""
    return rate.detach().clone() if isinstance(rate, torch.Tensor) else float(rate)


def _to_floats(tokens: Sequence[Any]) -> Sequence[float]:
    return tokens if set(map(type, tokens)) == {float} else [float(token) for token in tokens]
