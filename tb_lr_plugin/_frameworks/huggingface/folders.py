"""Chooses the folders for a Trainer's run and for its kept checkpoints."""

import os
from dataclasses import replace

from torch.nn import Module
from transformers import Trainer, TrainingArguments

from tb_lr_plugin._format.records import BEST_FOLDER, FOLDER
from tb_lr_plugin._frameworks.options import Options
from tb_lr_plugin._record.settings import RUNS, Settings
from tb_lr_plugin._storage import paths


def settings_for(
    options: Options,
    model: Module,
    args: TrainingArguments,
    trial: str | None,
    logged_to: str | None,
) -> Settings:
    """Returns the settings of a training that is about to begin. Call it on every rank.

    With no folder given, the training shares the dated folder in `output_dir/runs` that the
    Trainer's own TensorBoard log is `logged_to`, or else gets a fresh one there. In a given folder,
    each trial of a search gets a subfolder.
    """
    under = os.path.join(args.output_dir, RUNS)
    # Any other logging folder may serve many trainings, and only rank 0 knows the Trainer's.
    is_dated = logged_to and os.path.dirname(os.path.abspath(logged_to)) == os.path.abspath(under)
    own = logged_to if is_dated and not trial and args.world_size == 1 else None
    # A trial never carries on from another, even if `model_init` gives the same object.
    settings = options.for_training(None if trial else model, own, under)
    if trial and options.is_given:
        settings = replace(settings, log_dir=paths.child(settings.log_dir, trial))
    return settings


def tensorboard_folder(trainer: Trainer | None) -> str | None:
    """Returns the folder of the Trainer's own TensorBoard log, if it is writing one."""
    callbacks = trainer.callback_handler.callbacks if trainer else ()
    writers = (getattr(callback, "tb_writer", None) for callback in callbacks)
    found = (getattr(writer, "log_dir", None) for writer in writers)
    return next((folder for folder in found if isinstance(folder, str)), None)


def hidden_from_the_hub(settings: Settings, args: TrainingArguments) -> Settings:
    """Returns the settings with the kept copies placed where `push_to_hub` will not upload them.

    A push uploads all of `output_dir` but for names that begin with "_" or "checkpoint-", and may
    come after training whatever the arguments say.
    """
    if paths.is_url(settings.log_dir):
        return settings
    output, log = os.path.realpath(args.output_dir), os.path.realpath(settings.log_dir)
    if not os.path.join(log, "").startswith(os.path.join(output, "")):
        return settings
    within = os.path.relpath(log, output)
    if within.startswith(("_", "checkpoint-")):
        return settings
    apart = os.path.join(args.output_dir, f"_{FOLDER}", within, BEST_FOLDER)
    return replace(settings, best_folder=paths.resolved(os.path.normpath(apart)))
