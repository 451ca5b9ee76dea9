"""What a DeepSpeed engine's `save_checkpoint` wrote in a loop of the user's own."""

import glob
import os
from typing import TypedDict

from tb_lr_plugin._checkpoints.formats.base import Description
from tb_lr_plugin._checkpoints.formats.subject import RESUMES, Subject, literal
from tb_lr_plugin._checkpoints.formats.torch_folders import weights


class Details(TypedDict, total=False):
    """What the snippets of a DeepSpeed checkpoint need to know."""

    weights: weights.Weights


def recognise(path: str, implied: str) -> Description | None:
    """A save is its tag's folder. The folder above may have all the earlier ones too."""
    if not os.path.isdir(path) or os.path.isfile(os.path.join(path, "trainer_state.json")):
        return None
    pattern = "*mp_rank_00_model_states.pt"
    files = glob.glob(pattern, root_dir=path) or glob.glob(f"*/{pattern}", root_dir=path)
    if not files:
        return None
    folder = os.path.dirname(max((os.path.join(path, f) for f in files), key=os.path.getmtime))
    return Description(folder, "deepspeed", {"weights": weights.find(folder, "")})


def restore(subject: Subject[Details]) -> list[str]:
    return weights.restore(subject, _models(subject))


def resume(subject: Subject[Details]) -> list[str]:
    return [
        *subject.header(["engine (from deepspeed.initialize, on as many ranks)"], RESUMES),
        "import os",
        "",
        weights.TRUST,
        f"folder, tag = os.path.split({literal(subject.path)})",
        "loaded, client_state = engine.load_checkpoint(folder, tag)",
        'assert loaded, "DeepSpeed found no checkpoint there."',
        "# Not restored: a scheduler that you did not give to deepspeed.initialize.",
        "",
        *subject.carry_on(),
    ]


def average(subject: Subject[Details]) -> list[str]:
    return weights.average(subject, _models(subject))


def _models(subject: Subject[Details]) -> dict[str, weights.Weights]:
    return {"model": subject.details["weights"]} if "weights" in subject.details else {}
