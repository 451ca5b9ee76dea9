"""What we rely on in a torch optimizer and a scheduler.

These are protocols since DeepSpeed's optimizers and timm's schedulers extend no class of torch.
"""

from collections.abc import Callable
from typing import Any, Protocol

from torch import Tensor
from torch.utils.hooks import RemovableHandle

#: One of an optimizer's `param_groups`: its weights under "params", and its options.
ParamGroup = dict[str, Any]
#: A hook around an optimizer's `step`. It gets the optimizer, and the arguments and the keywords.
StepHook = Callable[["TorchOptimizer", object, object], None]


class TorchOptimizer(Protocol):
    """A torch optimizer, or another library's wrapper that stands in for one."""

    param_groups: list[ParamGroup]
    state: dict[Tensor, Any]

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Clears the gradients of the optimizer's weights."""

    def register_step_pre_hook(self, hook: StepHook) -> RemovableHandle:
        """Has the hook called before each `step`."""

    def register_step_post_hook(self, hook: StepHook) -> RemovableHandle:
        """Has the hook called after each `step`."""

    def register_state_dict_post_hook(self, hook: Callable[..., None]) -> RemovableHandle:
        """Has the hook called after each `state_dict`."""

    def register_load_state_dict_post_hook(self, hook: Callable[..., None]) -> RemovableHandle:
        """Has the hook called after each `load_state_dict`."""


class TorchScheduler(Protocol):
    """A scheduler that sets a torch optimizer's rates.

    A function that also takes a scheduler with none of these members says `object` instead.
    """

    optimizer: TorchOptimizer
    #: The scheduler's position: how often it has been stepped, be it by epoch or by update.
    last_epoch: int

    def step(self, epoch: int | None = None) -> None:
        """Moves the schedule on by one, and sets the optimizer's rates."""
