"""The private names of torch that we use, each with the reason that no public one will do.

No other module reads one. tests/frameworks/torch/test_private.py shows that each still exists.
"""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

_DCP = "torch.distributed.checkpoint"


# Schedulers


def children(scheduler: Any) -> list[Any]:
    """The parts of a SequentialLR or a ChainedScheduler, which have no public way to list them."""
    return list(getattr(scheduler, "_schedulers", ()))


def milestones(scheduler: Any) -> list[int] | None:
    """Where a SequentialLR hands over to its next part. None for any other scheduler."""
    found = getattr(scheduler, "_milestones", None)
    return None if found is None else list(found)


def last_rates(scheduler: Any) -> list[Any]:
    """The rates that a scheduler last set. Its getter raises before a plateau's first step."""
    return list(getattr(scheduler, "_last_lr", ()))


def one_cycle_warmup(scheduler: Any) -> int | None:
    """How many steps a OneCycleLR rises for. It keeps `pct_start` only as a list of phases."""
    phases = getattr(scheduler, "_schedule_phases", None)
    return round(phases[0]["end_step"]) + 1 if phases else None


# Optimizers


def takes_step_hooks(optimizer: Any) -> bool:
    """Whether hooks can be registered. A wrapper that skips `Optimizer.__init__` has no tables."""
    return {"_optimizer_step_pre_hooks", "_optimizer_step_post_hooks"} <= set(vars(optimizer))


def takes_state_hooks(optimizer: Any) -> bool:
    """As `takes_step_hooks`, for the hooks of `state_dict` and `load_state_dict`."""
    tables = {"_optimizer_state_dict_post_hooks", "_optimizer_load_state_dict_post_hooks"}
    return tables <= set(vars(optimizer))


def remove_step_hooks(optimizer: Any, chosen: Callable[[Any], bool]) -> None:
    """Takes the chosen hooks off. The public way needs the handles that their owners hold."""
    for hooks in (optimizer._optimizer_step_pre_hooks, optimizer._optimizer_step_post_hooks):
        for key, hook in list(hooks.items()):
            if chosen(hook):
                del hooks[key]


def skip_flag(optimizer: Any) -> Any:
    """The tensor by which GradScaler tells a fused `step` to skip its update, or else None."""
    return getattr(optimizer, "found_inf", None)


def is_making_state(optimizer: Any) -> bool:
    """Whether the `step` that is under way is none of training's.

    For an optimizer with no state, `torch.distributed.checkpoint` takes a step at a rate of 0 to
    make some, before a load and before a save. Only the stack tells that from a warm-up's first.
    """
    rate = optimizer.param_groups[0].get("lr")
    if (type(rate) is float and rate) or optimizer.state:
        return False
    return any(frame.f_code.co_name == "_init_optim_state" for frame in _stack(sys._getframe()))


# Models and loaders


def is_flattened_by_fsdp(weight: Any) -> bool:
    """Whether FSDP1 holds a weight, whose type does not show that."""
    return hasattr(weight, "_fsdp_flattened") or hasattr(weight, "_is_flat_param")


def uncompiled(model: Any) -> Any:
    """The model inside the wrapper of `torch.compile`, which has no public way back."""
    return getattr(model, "_orig_mod", model)


def detach_workers(loader: Any) -> None:
    """Makes a DataLoader start new workers for its next pass, and not use its persistent ones."""
    vars(loader)["_iterator"] = None


# Saves


def background_savers() -> list[threading.Thread]:
    """The threads that are writing for `async_save`, which tells only its caller of a save."""
    if _DCP not in sys.modules:
        return []
    now, savers = time.monotonic(), []
    for thread in threading.enumerate():
        # A thread that has just been made, or is about to end, needs a moment to show it.
        named = thread.name.startswith("AsyncCheckpointExecutor")
        if named or thread.name.startswith("ThreadPoolExecutor"):
            deadline = now + (1.0 if named else 0.05)
            while not (saving := _is_saving(thread)) and thread.is_alive():
                if time.monotonic() > deadline:
                    break
                thread.join(0.002)
            savers += [thread] * saving
    return savers


def _is_saving(thread: threading.Thread) -> bool:
    return any(
        frame.f_globals.get("__name__", "").startswith(_DCP) and "save" in frame.f_code.co_name
        for frame in _stack(sys._current_frames().get(thread.ident or 0))
    )


def _stack(frame: FrameType | None) -> Iterator[FrameType]:
    """A frame and those that called it."""
    while frame:
        yield frame
        frame = frame.f_back
