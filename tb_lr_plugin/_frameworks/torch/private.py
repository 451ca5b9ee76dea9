"""The private names of torch that we use, each with the reason that no public one will do.

No other module reads one. tests/frameworks/torch/test_private.py shows that each still exists.
"""

import sys
import threading
import time
import traceback
from collections.abc import Callable

from torch import Tensor, distributed
from torch.nn import Module
from torch.optim import Optimizer
from torch.utils.data import DataLoader

from tb_lr_plugin._frameworks.torch.protocols import TorchOptimizer, TorchScheduler

_CHECKPOINT_PACKAGE = "torch.distributed.checkpoint"
#: How long a thread is watched for a sign that it is saving: one that has the name of torch's own
#: saver, and one of any thread pool. Chosen by eye.
_SAVER_SECONDS, _POOL_SECONDS = 1.0, 0.05


# Schedulers


def children(scheduler: object) -> list[TorchScheduler]:
    """Returns the schedulers in a SequentialLR or ChainedScheduler, which no public name lists."""
    return list(getattr(scheduler, "_schedulers", ()))


def milestones(scheduler: object) -> list[int] | None:
    """Returns the positions where a SequentialLR hands over. Any other scheduler gives None."""
    found = getattr(scheduler, "_milestones", None)
    return None if found is None else list(found)


def last_rates(scheduler: object) -> list[float | Tensor]:
    """Returns the rates that a scheduler last set. A plateau's getter raises before any step."""
    return list(getattr(scheduler, "_last_lr", ()))


def one_cycle_warmup(scheduler: object) -> int | None:
    """Returns how many steps a OneCycleLR rises for. It keeps `pct_start` only as its phases."""
    phases = getattr(scheduler, "_schedule_phases", None)
    return round(phases[0]["end_step"]) + 1 if phases else None


# Optimizers


def takes_step_hooks(optimizer: TorchOptimizer) -> bool:
    """Whether an optimizer can take hooks on `step`. One that skips `Optimizer.__init__` cannot."""
    return {"_optimizer_step_pre_hooks", "_optimizer_step_post_hooks"} <= set(vars(optimizer))


def takes_state_hooks(optimizer: TorchOptimizer) -> bool:
    """Whether an optimizer can take hooks on `state_dict` and `load_state_dict`."""
    tables = {"_optimizer_state_dict_post_hooks", "_optimizer_load_state_dict_post_hooks"}
    return tables <= set(vars(optimizer))


def remove_step_hooks(optimizer: Optimizer, chosen: Callable[[object], bool]) -> None:
    """Takes the `chosen` step hooks off an optimizer. The public way needs their handles."""
    for hooks in (optimizer._optimizer_step_pre_hooks, optimizer._optimizer_step_post_hooks):
        for key, hook in list(hooks.items()):
            if chosen(hook):
                del hooks[key]


def skip_flag(optimizer: TorchOptimizer) -> Tensor | None:
    """Returns the tensor by which GradScaler tells a fused `step` to skip its update, or None."""
    return getattr(optimizer, "found_inf", None)


def is_making_state(optimizer: TorchOptimizer) -> bool:
    """Whether the `step` that is under way only fills the optimizer's state, and is no update.

    For an optimizer with no state, `torch.distributed.checkpoint` takes a step at a rate of 0 to
    make some, before a load and before a save. Only the stack tells that from a warm-up's first.
    """
    rate = optimizer.param_groups[0].get("lr")
    if (type(rate) is float and rate) or optimizer.state:
        return False
    stack = traceback.walk_stack(sys._getframe())
    return any(frame.f_code.co_name == "_init_optim_state" for frame, _ in stack)


# Models and loaders


def is_flattened_by_fsdp(weight: Tensor) -> bool:
    """Whether FSDP1 holds a weight, whose type does not show that."""
    return hasattr(weight, "_fsdp_flattened") or hasattr(weight, "_is_flat_param")


def uncompiled(model: Module) -> Module:
    """Returns the model inside the wrapper of `torch.compile`, which has no public way back."""
    return getattr(model, "_orig_mod", model)


def detach_workers(loader: DataLoader) -> None:
    """Makes a DataLoader start new workers for its next pass, and not use its persistent ones."""
    vars(loader)["_iterator"] = None


# Processes


def default_store() -> "distributed.Store":
    """Returns the default process group's key-value store. A public way would be a collective."""
    return distributed.distributed_c10d._get_default_store()


# Saves


def background_savers() -> list[threading.Thread]:
    """Returns the threads that are writing for `async_save`, which tells only its own caller."""
    if _CHECKPOINT_PACKAGE not in sys.modules:
        return []
    now, savers = time.monotonic(), []
    for thread in threading.enumerate():
        # A thread that has just been made, or is about to end, needs a moment to show it.
        named = thread.name.startswith("AsyncCheckpointExecutor")
        if named or thread.name.startswith("ThreadPoolExecutor"):
            deadline = now + (_SAVER_SECONDS if named else _POOL_SECONDS)
            while not (saving := _is_saving(thread)) and thread.is_alive():
                if time.monotonic() > deadline:
                    break
                thread.join(0.002)
            if saving:
                savers.append(thread)
    return savers


def _is_saving(thread: threading.Thread) -> bool:
    """Whether a thread is inside a saving function of `torch.distributed.checkpoint`."""
    innermost = sys._current_frames().get(thread.ident or 0)
    return innermost is not None and any(
        frame.f_globals.get("__name__", "").startswith(_CHECKPOINT_PACKAGE)
        and "save" in frame.f_code.co_name
        for frame, _ in traceback.walk_stack(innermost)
    )
