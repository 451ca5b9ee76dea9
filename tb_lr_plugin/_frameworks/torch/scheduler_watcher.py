"""Does `Recorder.watch` for a torch scheduler."""

from tb_lr_plugin._frameworks.loop import Loop, Watcher
from tb_lr_plugin._frameworks.torch import schedulers
from tb_lr_plugin._frameworks.torch.protocols import TorchScheduler
from tb_lr_plugin._frameworks.torch.watcher import OptimizerWatcher


def watch(scheduler: TorchScheduler, loop: Loop) -> Watcher:
    """Returns a watcher of the scheduler's optimizer, whose log describes this scheduler."""
    scheduler = schedulers.unwrap(scheduler)
    optimizer = schedulers.optimizer_of(scheduler)
    if optimizer is None:
        raise TypeError(
            f"This {type(scheduler).__name__} holds no optimizer. Leave the scheduler out: "
            "watching its optimizer records every rate."
        )
    watcher = OptimizerWatcher(optimizer, loop, implied=True)
    watcher.hooks.schedule(scheduler)
    return watcher
