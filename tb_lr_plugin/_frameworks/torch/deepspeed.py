"""What we use of DeepSpeed, which has no public way to follow its updates.

Its class names and attributes are read here and nowhere else. `make test-sharded` tests them.
"""

import gc
import sys
import weakref
from collections.abc import Callable
from typing import Any

from tb_lr_plugin._frameworks.patches import Patches

#: A step hook of torch. It gets the optimizer, and the arguments and keywords of `step`.
Hook = Callable[[Any, Any, Any], None]

ZERO_CLASSES = {"DeepSpeedZeroOptimizer", "DeepSpeedZeroOptimizer_Stage3"}


def is_imported() -> bool:
    return "deepspeed" in sys.modules


def scales_loss(model: object) -> bool:
    """Whether the model is a DeepSpeed engine that trains in fp16, and so skips some updates."""
    is_engine = any(base.__name__ == "DeepSpeedEngine" for base in type(model).__mro__)
    return is_engine and bool(model.fp16_enabled())  # type: ignore[attr-defined]


def zero_around(optimizer: Any) -> Any:
    """The ZeRO optimizer that steps this one, or None. An optimizer does not know its wrapper."""
    if not is_imported():
        return None
    holders = gc.get_referrers(optimizer)
    # An object refers to it itself or through its __dict__, by the version of Python.
    if dicts := [holder for holder in holders if type(holder) is dict and "optimizer" in holder]:
        holders += gc.get_referrers(*dicts)
    zeros = (h for h in holders if ZERO_CLASSES & {base.__name__ for base in type(h).__mro__})
    return next(zeros, None)


def register_update_hooks(optimizer: Any, before: Hook, after: Hook) -> Callable[[], None]:
    """Has the hooks called around each update. Returns a function that takes them off again."""
    reference = weakref.ref(_ZeroHooks(optimizer, before, after))

    def remove() -> None:
        if hooks := reference():
            hooks.remove()

    return remove


class _ZeroHooks:
    """The hooks of an optimizer that ZeRO may have wrapped, or may yet wrap. It alone holds them.

    ZeRO steps it once for each group or part of one, and hides the other groups meanwhile. So
    there an update is a call of ZeRO's own `step`.
    """

    def __init__(self, optimizer: Any, before: Hook, after: Hook) -> None:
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
        self._patches.undo()
        for handle in self._handles:
            handle.remove()

    def _follow_zero(self, optimizer: Any) -> bool:
        """Wraps the `step` of the ZeRO around the optimizer. Returns whether there is one."""

        def update(step: Any, *args: Any, **kwargs: Any) -> Any:
            self._before(optimizer, args, kwargs)
            result = step(*args, **kwargs)
            if not zero.overflow:
                self._after(optimizer, args, kwargs)
            return result

        if zero := zero_around(optimizer):
            self._patches.wrap(zero, "step", update)
            self._wrapped = True
        return self._wrapped

    def _before_step(self, optimizer: Any, args: Any, kwargs: Any) -> None:
        if self._wrapped:
            return
        is_first, self._has_stepped = not self._has_stepped, True
        if not (is_first and self._follow_zero(optimizer)):
            self._before(optimizer, args, kwargs)
            return
        # It was watched before `deepspeed.initialize`, and this update is already under way.
        shown, optimizer.param_groups = optimizer.param_groups, self._all_groups
        try:
            self._before(optimizer, args, kwargs)
            self._after(optimizer, args, kwargs)
        finally:
            optimizer.param_groups = shown

    def _after_step(self, optimizer: Any, args: Any, kwargs: Any) -> None:
        if not self._wrapped:
            self._after(optimizer, args, kwargs)
