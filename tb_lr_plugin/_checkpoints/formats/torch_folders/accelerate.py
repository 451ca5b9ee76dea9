"""The folder that Accelerate's `save_state` writes."""

import os
import re
from typing import TypedDict

from tb_lr_plugin._checkpoints.formats.base import Description
from tb_lr_plugin._checkpoints.formats.subject import RESTORES, RESUMES, Subject, literal
from tb_lr_plugin._checkpoints.formats.torch import writer
from tb_lr_plugin._checkpoints.formats.torch_folders import weights

# A file, DeepSpeed's folder or FSDP's. Each model after the first has a number.
_MODEL = re.compile(r"(?:pytorch_)?model(?:_fsdp)?(?:_(\d+))?(?:\.safetensors|\.bin)?")
_ACCELERATOR = "accelerator (with the same objects prepared and registered as in training)"


class AccelerateDetails(TypedDict, total=False):
    """Metadata of an Accelerate checkpoint, from which the code that loads it is generated."""

    #: In the order in which they were prepared.
    models: list[weights.StoredWeights]
    #: Whether it has an optimizer's state, and a scheduler's.
    optimizer: bool
    scheduler_saved: bool
    #: How many processes saved their random state, and how many there were.
    random_states: int
    ranks: int


def recognise(path: str, implied: str) -> Description | None:
    """Returns the format and metadata of a folder of Accelerate's `save_state`, else None."""
    if not os.path.isfile(os.path.join(path, "random_states_0.pkl")):
        return None
    names = sorted(os.listdir(path))
    by_number = {int(match[1] or 0): name for name in names if (match := _MODEL.fullmatch(name))}
    models = [m for _, name in sorted(by_number.items()) if (m := weights.find(path, name))]
    of_engine = any(model["kind"] in ("deepspeed", "zero3") for model in models)
    details = AccelerateDetails(
        models=models,
        optimizer=of_engine or any(name.startswith("optimizer") for name in names),
        scheduler_saved=of_engine or any(name.startswith("scheduler") for name in names),
        random_states=sum(name.startswith("random_states_") for name in names),
    )
    return Description(path, "accelerate", dict(details))


def restore(subject: Subject[AccelerateDetails]) -> list[str]:
    """Returns Python code that loads the models of Accelerate's folder into one process."""
    if not subject.details.get("models"):  # A hook of the user's saves them, and loads them too.
        return [*subject.header([_ACCELERATOR], RESTORES), _load_state(subject)]
    return writer.restore(subject, weights.parts(subject.path, *subject.details["models"]))


def resume(subject: Subject[AccelerateDetails]) -> list[str]:
    """Returns Python code that has an Accelerator load its state, so that training goes on."""
    details, lacking = subject.details, []
    if details.get("optimizer") is False:
        raise subject.lacks_optimizer("give the optimizer to accelerator.prepare")
    if not details.get("scheduler_saved", True):
        lacking.append("# Not restored: a scheduler that you neither prepared nor registered.")
    if details.get("random_states", 1) < details.get("ranks", 1):
        lacking.append("# Not restored: the random state of every process. The save has only some.")
    return [
        *subject.header([_ACCELERATOR], RESUMES),
        _load_state(subject),
        *lacking,
        *writer.change_of_rate(subject),
        "",
        *subject.carry_on(),
    ]


def average(subject: Subject[AccelerateDetails]) -> list[str]:
    """Returns Python code that averages nearby folders' models and evaluates the mean."""
    return writer.average(subject, weights.parts(subject.path, *subject.details.get("models", [])))


def _load_state(subject: Subject[AccelerateDetails]) -> str:
    """Returns the line of code that calls `accelerator.load_state` on the checkpoint's folder."""
    return f"accelerator.load_state({literal(subject.path)})"
