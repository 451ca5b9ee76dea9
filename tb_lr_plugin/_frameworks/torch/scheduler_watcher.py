"""`Recorder.watch` for a scheduler: it names the schedule, and its optimizer is watched too."""

from typing import Any

from tb_lr_plugin._frameworks.loop import Loop, Watcher
from tb_lr_plugin._frameworks.torch import schedulers
from tb_lr_plugin._frameworks.torch.watcher import OptimizerWatcher


def watch(scheduler: Any, loop: Loop) -> Watcher:
    scheduler = schedulers.unwrap(scheduler)
    watcher = OptimizerWatcher(schedulers.optimizer_of(scheduler), loop, implied=True)
    watcher.hooks.schedule(scheduler)
    return watcher
