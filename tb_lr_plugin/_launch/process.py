"""Installs the hooks in one Python process, and prints its closing lines."""

import atexit
import os
import sys
from collections.abc import Callable
from types import ModuleType

import wrapt

from tb_lr_plugin._launch import scores
from tb_lr_plugin._launch.launch import Launch, rank
from tb_lr_plugin._launch.torch_script import TorchScript
from tb_lr_plugin._launch.trainers import Trainers
from tb_lr_plugin._record.faults import Faults

#: This variable is set for the children of a recorded process, such as a data loader's workers.
_IS_A_CHILD = "TB_LR_RECORD_CHILD"


def install() -> None:
    """Sets this process up for `tb-lr record`: each framework is patched when it is imported.

    It also reads the output for `--printed` metrics, and has a summary printed at exit.
    """
    launch, faults = Launch.from_environment(), Faults()
    trainers = Trainers(launch, faults)
    script = TorchScript(launch, faults, trainers)

    def on_import(name: str, patch: Callable[[ModuleType], None]) -> None:
        def guarded(module: ModuleType) -> None:
            with faults.guard(f"follow {name}"):
                patch(module)

        wrapt.register_post_import_hook(guarded, name)

    for name in ("keras", "tf_keras"):
        on_import(name, trainers.patch_keras)
    for name in ("lightning.pytorch", "pytorch_lightning"):
        on_import(name, trainers.patch_lightning)
    on_import("transformers.trainer", trainers.patch_transformers)
    on_import("torch", script.patch)
    for name in ("torch.utils.tensorboard", "tensorboardX"):
        on_import(name, lambda module: scores.patch_summary_writer(module, script.measured))
    if launch.printed:
        for stream in filter(None, (sys.stdout, sys.stderr)):
            scores.PrintedLines(launch.printed, script.measured).patch(stream)

    atexit.register(_say_what_was_captured, launch, trainers, script, _IS_A_CHILD in os.environ)
    os.environ[_IS_A_CHILD] = "1"


def _say_what_was_captured(
    launch: Launch, trainers: Trainers, script: TorchScript, is_a_child: bool
) -> None:
    """Prints to stderr what was recorded, or that nothing was, and deletes temporary files."""
    lines = [*trainers.closing_lines(), *script.closing_lines()] if rank() == 0 else []
    if not (lines or is_a_child or launch.has_trained()):
        lines = [
            f"nothing was captured from {os.path.basename(sys.argv[0]) or 'Python'}: no torch "
            "optimizer made a step, and no trainer of Keras, Lightning or Hugging Face ran.",
            "A loop in TensorFlow or JAX, or one that updates its weights by hand, needs a "
            "tb_lr_plugin.Recorder.",
        ]
    launch.clean_up()
    for line in lines:
        print(f"tb-lr record: {line}", file=sys.stderr)
