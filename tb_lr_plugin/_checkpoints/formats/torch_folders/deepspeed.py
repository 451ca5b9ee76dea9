"""What a DeepSpeed engine's `save_checkpoint` wrote in a loop of the user's own."""

import glob
import os
from typing import TypedDict

from tb_lr_plugin._checkpoints.formats.base import Description
from tb_lr_plugin._checkpoints.formats.subject import RESUMES, Subject, literal
from tb_lr_plugin._checkpoints.formats.torch import loading, writer
from tb_lr_plugin._checkpoints.formats.torch_folders import weights


class DeepSpeedDetails(TypedDict, total=False):
    """Metadata of a DeepSpeed checkpoint: where and how its weights are stored."""

    weights: weights.StoredWeights


def recognise(path: str, implied: str) -> Description | None:
    """Returns the folder, format and metadata of a DeepSpeed checkpoint, else None.

    Given the folder that holds all saves, it takes the newest one.
    """
    if not os.path.isdir(path) or os.path.isfile(os.path.join(path, "trainer_state.json")):
        return None
    pattern = "*mp_rank_00_model_states.pt"
    files = glob.glob(pattern, root_dir=path) or glob.glob(f"*/{pattern}", root_dir=path)
    if not files:
        return None
    folder = os.path.dirname(max((os.path.join(path, f) for f in files), key=os.path.getmtime))
    return Description(folder, "deepspeed", {"weights": weights.find(folder, "")})


def restore(subject: Subject[DeepSpeedDetails]) -> list[str]:
    """Returns Python code that loads a DeepSpeed checkpoint's model into one process."""
    return writer.restore(subject, weights.parts(subject.path, subject.details.get("weights")))


def resume(subject: Subject[DeepSpeedDetails]) -> list[str]:
    """Returns Python code that has a DeepSpeed engine load a checkpoint and train on."""
    return [
        *subject.header(["engine (from deepspeed.initialize, on as many ranks)"], RESUMES),
        "import os",
        "",
        loading.TRUST,
        f"folder, tag = os.path.split({literal(subject.path)})",
        "loaded, client_state = engine.load_checkpoint(folder, tag)",
        'assert loaded, "DeepSpeed found no checkpoint there."',
        "# Not restored: a scheduler that you did not give to deepspeed.initialize.",
        *writer.change_of_rate(subject, ["engine.optimizer"], "engine.lr_scheduler"),
        "",
        *subject.carry_on(),
    ]


def average(subject: Subject[DeepSpeedDetails]) -> list[str]:
    """Returns Python code that averages nearby checkpoints and evaluates the mean."""
    return writer.average(subject, weights.parts(subject.path, subject.details.get("weights")))
