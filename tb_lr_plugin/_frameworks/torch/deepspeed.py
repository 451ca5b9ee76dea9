"""Follows the updates of DeepSpeed, which has no public way to do so.

Its class names and attributes are read here and nowhere else. `make test-sharded` tests them.
"""

import gc
import sys
from collections.abc import Callable
from typing import Protocol, cast

from tb_lr_plugin._frameworks.classes import class_names
from tb_lr_plugin._frameworks.patches import Patches
from tb_lr_plugin._frameworks.torch.protocols import StepHook, TorchOptimizer

_ZERO_CLASSES = {"DeepSpeedZeroOptimizer", "DeepSpeedZeroOptimizer_Stage3"}


class _Engine(Protocol):
    """The DeepSpeedEngine that wraps a model."""

    def fp16_enabled(self) -> bool:
        """Returns whether the engine trains in float16, and so scales its loss."""


class ZeroOptimizer(Protocol):
    """DeepSpeed's wrapper that shards an optimizer's state among the ranks."""

    #: Whether the latest `step` skipped its update, because the scaled gradients overflowed.
    overflow: bool


def is_imported() -> bool:
    """Whether the user's process has imported DeepSpeed."""
    return "deepspeed" in sys.modules


def scales_loss(model: object) -> bool:
    """Whether the model is a DeepSpeed engine that trains in fp16, and so skips some updates."""
    return "DeepSpeedEngine" in class_names(model) and bool(cast(_Engine, model).fp16_enabled())


def zero_around(optimizer: TorchOptimizer) -> ZeroOptimizer | None:
    """Returns the ZeRO optimizer that wraps and steps `optimizer`, or None.

    An optimizer does not know its wrapper, so this asks the garbage collector.
    """
    if not is_imported():
        return None
    holders = gc.get_referrers(optimizer)
    # An object refers to it itself or through its __dict__, by the version of Python.
    if dicts := [holder for holder in holders if type(holder) is dict and "optimizer" in holder]:
        holders += gc.get_referrers(*dicts)
    return next((holder for holder in holders if _ZERO_CLASSES & class_names(holder)), None)


class ZeroHooks:
    """Calls `before` and `after` around each update of an optimizer that ZeRO may wrap.

    ZeRO steps the optimizer once for each group or part of one, and hides the other groups
    meanwhile. So there an update is a call of ZeRO's own `step`. Only the optimizer and ZeRO hold
    this object, so it keeps neither alive.
    """

    def __init__(self, optimizer: TorchOptimizer, before: StepHook, after: StepHook) -> None:
        self._before, self._after = before, after
        self._all_groups = optimizer.param_groups
        self._patches = Patches()
        self._handles = [
            optimizer.register_step_pre_hook(self._before_step),
            optimizer.register_step_post_hook(self._after_step),
        ]
        self._wrapped = self._has_stepped = False
        self._follow_zero(optimizer)

    def remove(self) -> None:
        """Takes the hooks off the optimizer, and the wrapper off ZeRO's `step`."""
        self._patches.undo()
        for handle in self._handles:
            handle.remove()

    def _follow_zero(self, optimizer: TorchOptimizer) -> bool:
        """Wraps the `step` of the ZeRO around the optimizer. Returns whether there is one."""
        zero = zero_around(optimizer)
        if zero is None:
            return False

        def update(step: Callable[..., object], *args: object, **kwargs: object) -> object:
            self._before(optimizer, args, kwargs)
            result = step(*args, **kwargs)
            if not zero.overflow:
                self._after(optimizer, args, kwargs)
            return result

        self._patches.wrap(zero, "step", update)
        self._wrapped = True
        return True

    def _before_step(self, optimizer: TorchOptimizer, args: object, kwargs: object) -> None:
        """Calls the `before` hook as the optimizer steps, unless ZeRO's `step` calls it."""
        if self._wrapped:
            return
        is_first, self._has_stepped = not self._has_stepped, True
        if not (is_first and self._follow_zero(optimizer)):
            self._before(optimizer, args, kwargs)
            return
        # The optimizer was watched before `deepspeed.initialize`, and this update is under way.
        shown, optimizer.param_groups = optimizer.param_groups, self._all_groups
        try:
            self._before(optimizer, args, kwargs)
            self._after(optimizer, args, kwargs)
        finally:
            optimizer.param_groups = shown

    def _after_step(self, optimizer: TorchOptimizer, args: object, kwargs: object) -> None:
        """Calls the `after` hook once the optimizer has stepped, unless ZeRO's `step` does."""
        if not self._wrapped:
            self._after(optimizer, args, kwargs)
