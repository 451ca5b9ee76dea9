"""Snippets for the toolkits whose checkpoints only their own loader understands."""

import contextlib
from dataclasses import dataclass
from typing import TypedDict

from tb_lr_plugin._checkpoints.formats.subject import (
    RESTORES,
    RESUMES,
    SnippetError,
    Subject,
    literal,
)
from tb_lr_plugin._checkpoints.formats.torch.pickles import outline


class Details(TypedDict, total=False):
    """What the log tells of a toolkit's file."""

    #: The training ended, and the toolkit then took the optimizer out of the file.
    stripped: bool


@dataclass(frozen=True)
class Code:
    needs: tuple[str, ...]
    #: They may use the variable `path`.
    lines: tuple[str, ...]
    imports: str | None = None


@dataclass(frozen=True)
class Toolkit:
    name: str
    restores: Code
    #: Or what to do instead, where no code can.
    resumes: Code | str
    #: Whether it takes the optimizer out of its files when a training ends.
    strips: bool = False

    def restore(self, subject: Subject[Details]) -> list[str]:
        return _lines(subject, self.restores, RESTORES)

    def resume(self, subject: Subject[Details]) -> list[str]:
        if self.strips and (subject.details.get("stripped") or _lacks_optimizer(subject.path)):
            raise SnippetError(
                f"No training can resume from {subject.path}: {self.name} took the optimizer out "
                "of it when the training ended. Restore it, and begin a new training from there."
            )
        if isinstance(self.resumes, str):
            raise SnippetError(f"No snippet resumes from {subject.path}. Instead, {self.resumes}.")
        return _lines(subject, self.resumes, RESUMES)

    def average(self, subject: Subject[Details]) -> list[str]:
        raise SnippetError(f"There is no snippet that averages checkpoints of {self.name}.")


def _lacks_optimizer(path: str) -> bool:
    """False where the file cannot be looked into."""
    with contextlib.suppress(Exception):  # A damaged pickle can raise anything.
        if "://" not in path and (found := outline(path)) and isinstance(found.content, dict):
            return found.content.get("optimizer", True) is None
    return False


def _lines(subject: Subject[Details], code: Code, does: str) -> list[str]:
    imports = [code.imports, ""] if code.imports else []
    return [
        *subject.header(code.needs, does),
        *imports,
        f"path = {literal(subject.path)}",
        *code.lines,
    ]


_MODEL = ("model (built as in training)",)
_PICKLED = "# The file holds pickled objects, which can run code. Load only a file you trust."
_YOLO = "from ultralytics import YOLO"
_AGENT = ("model (an agent of the same algorithm, on its environment)",)
_LOAD_AGENT = "model = type(model).load(path, env=model.get_env())"
_NO_BUFFER = "# Not restored: a replay buffer and VecNormalize's statistics, which are saved apart."

TOOLKITS = {
    "ultralytics": Toolkit(
        "Ultralytics",
        Code((), ("model = YOLO(path)",), _YOLO),
        Code((), ("model = YOLO(path)", "# Now train on:", "# model.train(resume=True)"), _YOLO),
        strips=True,
    ),
    "yolov5": Toolkit(
        "YOLOv5",
        Code(
            ("YOLOv5's source folder as the working directory",),
            ('model = torch.hub.load(".", "custom", path=path, source="local")',),
            "import torch",
        ),
        "pass it to train.py with --resume",
        strips=True,
    ),
    "estimator": Toolkit(
        "Estimator",
        Code(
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
    "safetensors": Toolkit(
        "safetensors",
        Code(_MODEL, ("safetensors.torch.load_model(model, path)",), "import safetensors.torch"),
        "restore it and train on, since the file has no optimizer state",
    ),
    "mmengine": Toolkit(
        "mmengine",
        Code(
            _MODEL,
            (
                _PICKLED,
                'saved = torch.load(path, map_location="cpu", weights_only=False)',
                'model.load_state_dict(saved["state_dict"])',
            ),
            "import torch",
        ),
        Code(
            ("cfg (the training's config)",),
            (
                _PICKLED,
                'os.environ["TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"] = "1"',
                "cfg.load_from, cfg.resume = path, True",
                "runner = Runner.from_cfg(cfg)",
                "# Now train on:",
                "# runner.train()",
            ),
            "import os\n\nfrom mmengine.runner import Runner",
        ),
    ),
    "detectron2": Toolkit(
        "detectron2",
        Code(
            _MODEL,
            ("DetectionCheckpointer(model).load(path)",),
            "from detectron2.checkpoint import DetectionCheckpointer",
        ),
        Code(
            ("trainer (a DefaultTrainer, built as in training)",),
            (
                "trainer.checkpointer.load(path)",
                "trainer.start_iter = trainer.iter + 1",
                "# Now train on:",
                "# trainer.train()",
            ),
        ),
    ),
    "fairseq": Toolkit(
        "fairseq",
        Code(
            (),
            ("(model,), cfg, task = checkpoint_utils.load_model_ensemble_and_task([path])",),
            "from fairseq import checkpoint_utils",
        ),
        "pass it to fairseq-train with --restore-file",
    ),
    "stable-baselines3": Toolkit(
        "stable-baselines3",
        Code(_AGENT, (_LOAD_AGENT,)),
        Code(
            _AGENT,
            (
                _LOAD_AGENT,
                _NO_BUFFER,
                "# Now train on:",
                "# model.learn(..., reset_num_timesteps=False)",
            ),
        ),
    ),
}
