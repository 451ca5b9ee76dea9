"""What the engines of sharded training do to an optimizer: not every `step` is an update."""

import gc
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from tb_lr_plugin._frameworks.patches import Patches

Hook = Callable[[Any, Any, Any], None]

_ZERO = {"DeepSpeedZeroOptimizer", "DeepSpeedZeroOptimizer_Stage3"}


def register_update_hooks(optimizer: Any, before: Hook, after: Hook) -> list[Any]:
    """Has the hooks called around each update. Returns handles that have `remove`."""
    if "deepspeed" in sys.modules:
        return [_ZeroHooks(optimizer, before, after)]
    return [optimizer.register_step_pre_hook(before), optimizer.register_step_post_hook(after)]


def is_making_state(optimizer: Any) -> bool:
    """Whether this `step` is none of training's.

    For an optimizer with no state, `torch.distributed.checkpoint` takes a step at a rate of 0 to
    make some, before a load and before a save. Only the stack tells that from a warm-up's first.
    """
    rate = optimizer.param_groups[0].get("lr")
    if (type(rate) is float and rate) or optimizer.state:
        return False
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code.co_name != "_init_optim_state":
        frame = frame.f_back
    return frame is not None


def is_sharded(optimizer: Any) -> bool:
    """Whether each rank has only a part of its weights or its state. All ranks say the same."""
    weights = (weight for group in optimizer.param_groups for weight in group["params"])
    parted = any(hasattr(w, "to_local") or hasattr(w, "_fsdp_flattened") for w in weights)
    return parted or zero_around(optimizer) is not None


def zero_around(optimizer: Any) -> Any:
    """The ZeRO optimizer that steps this one, or None. An optimizer does not know its wrapper."""
    if "deepspeed" not in sys.modules:
        return None
    holders = gc.get_referrers(optimizer)
    # An object refers to it itself or through its __dict__, by the version of Python.
    if dicts := [holder for holder in holders if type(holder) is dict and "optimizer" in holder]:
        holders += gc.get_referrers(*dicts)
    return next((h for h in holders if _ZERO & {base.__name__ for base in type(h).__mro__}), None)


class _ZeroHooks:
    """The hooks of an optimizer that DeepSpeed's ZeRO may have wrapped, or may yet wrap.

    ZeRO steps it once for each group or part of one, and hides the other groups meanwhile. So
    there an update is a call of ZeRO's own `step`.
    """

    def __init__(self, optimizer: Any, before: Hook, after: Hook) -> None:
        self._optimizer, self._before, self._after = optimizer, before, after
        self._all_groups = optimizer.param_groups
        self._patches = Patches()
        self._handles = [
            optimizer.register_step_pre_hook(self._before_step),
            optimizer.register_step_post_hook(self._after_step),
        ]
        self._wrapped = self._has_stepped = False
        self._follow_zero()

    def remove(self) -> None:
        self._patches.undo()
        for handle in self._handles:
            handle.remove()

    def _follow_zero(self) -> bool:
        if zero := zero_around(self._optimizer):
            self._patches.wrap(zero, "step", lambda step, *a, **k: self._update(zero, step, a, k))
            self._wrapped = True
        return self._wrapped

    def _update(self, zero: Any, step: Any, args: Any, kwargs: Any) -> Any:
        self._before(self._optimizer, args, kwargs)
        result = step(*args, **kwargs)
        if not zero.overflow:
            self._after(self._optimizer, args, kwargs)
        return result

    def _before_step(self, optimizer: Any, args: Any, kwargs: Any) -> None:
        if self._wrapped:
            return
        is_first, self._has_stepped = not self._has_stepped, True
        if not (is_first and self._follow_zero()):
            self._before(optimizer, args, kwargs)
            return
        # It was watched before `deepspeed.initialize`, and this update is already under way.
        shown, optimizer.param_groups = optimizer.param_groups, self._all_groups
        self._before(optimizer, args, kwargs)
        self._after(optimizer, args, kwargs)
        optimizer.param_groups = shown

    def _after_step(self, optimizer: Any, args: Any, kwargs: Any) -> None:
        if not self._wrapped:
            self._after(optimizer, args, kwargs)
