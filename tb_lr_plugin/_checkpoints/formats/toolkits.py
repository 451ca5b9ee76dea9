"""Snippets for the toolkits whose checkpoints only their own loader understands."""

import os
import zipfile
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, TypedDict

from tb_lr_plugin._checkpoints.formats.base import Description
from tb_lr_plugin._checkpoints.formats.subject import (
    RESTORES,
    RESUMES,
    SnippetError,
    Subject,
    literal,
)
from tb_lr_plugin._storage.files import open_shared

# By the module of the pickled model.
_BY_MODEL = {"ultralytics.": "ultralytics", "models.yolo.": "yolov5"}
# By keys of the saved dict that only this toolkit has together.
_BY_KEYS = {
    "mmengine": ("meta", "state_dict", "message_hub"),
    "detectron2": ("model", "trainer", "iteration"),
    "fairseq": ("model", "optimizer_history", "extra_state"),
}
# From this offset, a zip archive has the lengths of its first member's name and padding, and then
# that name. stable-baselines3 writes "data" first.
_NAME_LENGTH_OFFSET = 26
_NAMED_DATA = b"\x04\x00\x00\x00data"


class ToolkitDetails(TypedDict, total=False):
    """Metadata of a checkpoint of a toolkit such as YOLO: whether its optimizer was stripped."""

    #: The training ended, and the toolkit then took the optimizer out of the file.
    stripped: bool


@dataclass(frozen=True)
class CodeTemplate:
    """A template of code that loads a toolkit's checkpoint, with the objects that it needs."""

    needs: tuple[str, ...]
    #: The lines that load the checkpoint, which is in the variable `path`.
    lines: tuple[str, ...]
    imports: str | None = None
    #: The call that trains on, which is left to the user.
    then: str | None = None


@dataclass(frozen=True)
class Toolkit:
    """A generator of code that loads the checkpoints of one toolkit, such as YOLO or fairseq."""

    name: str
    restores: CodeTemplate
    #: The code that resumes or, where no code can, words on what to do instead.
    resumes: CodeTemplate | str
    #: The lines that change the rate of a resume. See `Subject.change_of_rate`.
    changes_rate: tuple[str, ...] = ()

    def restore(self, subject: Subject[ToolkitDetails]) -> list[str]:
        """Returns Python code that loads a checkpoint with the toolkit's own loader."""
        return _lines(subject, self.restores, RESTORES, [])

    def resume(self, subject: Subject[ToolkitDetails]) -> list[str]:
        """Returns code that resumes training, or raises SnippetError with what to do instead."""
        if subject.details.get("stripped"):
            raise SnippetError(
                f"No training can resume from {subject.path}: {self.name} took the optimizer out "
                "of it when the training ended. Restore it, and begin a new training from there."
            )
        if isinstance(self.resumes, str):
            raise SnippetError(f"No snippet resumes from {subject.path}. Instead, {self.resumes}.")
        return _lines(subject, self.resumes, RESUMES, subject.change_of_rate(self.changes_rate))

    def average(self, subject: Subject[ToolkitDetails]) -> list[str]:
        """Raises SnippetError, since no toolkit's checkpoints can be averaged."""
        raise SnippetError(f"There is no snippet that averages checkpoints of {self.name}.")


def of_torch_file(path: str, content: Mapping[Any, object]) -> Description | None:
    """Detects from a torch file's saved dict that YOLO, mmengine, detectron2 or fairseq wrote it.

    Returns its format and metadata, or None for any other file.
    """
    model = content.get("model") if content.get("ema") is None else content["ema"]
    for module, name in _BY_MODEL.items():
        if getattr(model, "origin", "").startswith(module):
            filled = [key for key, value in content.items() if value is not None]
            return Description(path, name, dict(of_entries(name, filled)))
    fits = (name for name, keys in _BY_KEYS.items() if all(key in content for key in keys))
    return next((Description(path, name) for name in fits), None)


def of_entries(toolkit: str, entries: Collection[str] | None) -> ToolkitDetails:
    """Returns metadata on whether YOLO stripped the optimizer from a file with these dict keys.

    It is empty for another toolkit, or if the keys are not known.
    """
    strips = toolkit in _BY_MODEL.values()
    return {"stripped": "optimizer" not in entries} if strips and entries is not None else {}


def recognise_agent(path: str, implied: str) -> Description | None:
    """Returns the path and format of a stable-baselines3 agent's zip file, or None for another."""
    if not os.path.isfile(path):
        return None
    with open_shared(path, "rb") as file:
        # The first member is asked first, since another program's list of members may be huge.
        file.seek(_NAME_LENGTH_OFFSET)
        if file.read(len(_NAMED_DATA)) != _NAMED_DATA:
            return None
        with zipfile.ZipFile(file) as archive:
            is_agent = "_stable_baselines3_version" in archive.namelist()
    return Description(path, "stable-baselines3") if is_agent else None


def _lines(
    subject: Subject[ToolkitDetails], code: CodeTemplate, does: str, change: list[str]
) -> list[str]:
    """Returns the full code that loads a toolkit's checkpoint, made from the template `code`.

    `does` is the verb of its opening comment, and `change` is advice on changing the learning rate.
    """
    imports = [code.imports, ""] if code.imports else []
    # YOLO validates in float32, and then stores the weights as float16.
    doubts = [_HALF] if subject.format in _BY_MODEL.values() else []
    return [
        *subject.header(code.needs, does, doubts=doubts),
        *imports,
        f"path = {literal(subject.path)}",
        *code.lines,
        *change,
        *(["", "# Now train on:", f"# {code.then}"] if code.then else []),
    ]


_HALF = "The weights are stored as float16, so the score may differ a little."
_MODEL = ("model (built as in training)",)
_PICKLED = "# The file holds pickled objects, which can run code. Load only a file you trust."
_YOLO = "from ultralytics import YOLO"
_AGENT = ("model (an agent of the same algorithm, on its environment)",)
_LOAD_AGENT = "model = type(model).load(path, env=model.get_env())"
_NO_BUFFER = "# Not restored: a replay buffer and VecNormalize's statistics, which are saved apart."

TOOLKITS = {
    "ultralytics": Toolkit(
        "Ultralytics",
        CodeTemplate((), ("model = YOLO(path)",), _YOLO),
        CodeTemplate((), ("model = YOLO(path)",), _YOLO, "model.train(resume=True)"),
        ('model.train(data=..., optimizer="AdamW", lr0=new_rate)  # In place of the resume.',),
    ),
    "yolov5": Toolkit(
        "YOLOv5",
        CodeTemplate(
            ("YOLOv5's source folder as the working directory",),
            ('model = torch.hub.load(".", "custom", path=path, source="local")',),
            "import torch",
        ),
        "pass it to train.py with --resume",
    ),
    "estimator": Toolkit(
        "Estimator",
        CodeTemplate(
            (),
            (
                "reader = tf.train.load_checkpoint(path)",
                "names = reader.get_variable_to_shape_map()",
                "weights = {name: reader.get_tensor(name) for name in names}",
                "# An Estimator takes the path: estimator.evaluate(..., checkpoint_path=path)",
            ),
            "import tensorflow as tf",
        ),
        "give a new Estimator this path as warm_start_from",
    ),
    "mmengine": Toolkit(
        "mmengine",
        CodeTemplate(
            _MODEL,
            (
                _PICKLED,
                'saved = torch.load(path, map_location="cpu", weights_only=False)',
                'model.load_state_dict(saved["state_dict"])',
            ),
            "import torch",
        ),
        CodeTemplate(
            ("cfg (the training's config)",),
            (
                _PICKLED,
                'os.environ["TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"] = "1"',
                "cfg.load_from, cfg.resume = path, True",
                "runner = Runner.from_cfg(cfg)",
            ),
            "import os\n\nfrom mmengine.runner import Runner",
            "runner.train()",
        ),
        (
            "cfg.resume, cfg.optim_wrapper.optimizer.lr = False, new_rate  # From epoch 1 again.",
            "runner = Runner.from_cfg(cfg)",
        ),
    ),
    "detectron2": Toolkit(
        "detectron2",
        CodeTemplate(
            _MODEL,
            ("DetectionCheckpointer(model).load(path)",),
            "from detectron2.checkpoint import DetectionCheckpointer",
        ),
        CodeTemplate(
            ("trainer (a DefaultTrainer, built as in training)",),
            (
                "trainer.checkpointer.load(path)",
                "trainer.start_iter = trainer.iter + 1",
            ),
            then="trainer.train()",
        ),
        ("trainer.scheduler.base_lrs = [new_rate] * len(trainer.scheduler.base_lrs)",),
    ),
    "fairseq": Toolkit(
        "fairseq",
        CodeTemplate(
            (),
            ("(model,), cfg, task = checkpoint_utils.load_model_ensemble_and_task([path])",),
            "from fairseq import checkpoint_utils",
        ),
        "pass it to fairseq-train with --restore-file",
    ),
    "stable-baselines3": Toolkit(
        "stable-baselines3",
        CodeTemplate(_AGENT, (_LOAD_AGENT,)),
        CodeTemplate(
            _AGENT, (_LOAD_AGENT, _NO_BUFFER), then="model.learn(..., reset_num_timesteps=False)"
        ),
        ("model = type(model).load(path, env=model.get_env(), learning_rate=new_rate)",),
    ),
}
