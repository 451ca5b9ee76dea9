"""Snippets for the toolkits whose checkpoints only their own loader understands."""

from dataclasses import dataclass

from tb_lr_plugin._analysis.snippets.subject import (
    RESTORES,
    RESUMES,
    SnippetError,
    Subject,
    literal,
)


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
    #: For a toolkit that resumes only from the command line, the option that does.
    resumes: Code | str

    def restore(self, subject: Subject) -> list[str]:
        return _lines(subject, self.restores, RESTORES)

    def resume(self, subject: Subject) -> list[str]:
        if isinstance(self.resumes, str):
            raise SnippetError(
                f"{self.name} resumes from its command line: pass {self.resumes} {subject.path}."
            )
        return _lines(subject, self.resumes, RESUMES)

    def average(self, subject: Subject) -> list[str]:
        raise SnippetError(f"There is no snippet that averages checkpoints of {self.name}.")


def _lines(subject: Subject, code: Code, does: str) -> list[str]:
    imports = [code.imports, ""] if code.imports else []
    return [
        *subject.header(code.needs, does),
        *imports,
        f"path = {literal(subject.path)}",
        *code.lines,
    ]


_YOLO = "from ultralytics import YOLO"
_AGENT = ("model (an agent of the same algorithm, on its environment)",)
_LOAD_AGENT = "model = type(model).load(path, env=model.get_env())"

TOOLKITS = {
    "ultralytics": Toolkit(
        "Ultralytics",
        Code((), ("model = YOLO(path)",), _YOLO),
        Code((), ("model = YOLO(path)", "# Now train on:", "# model.train(resume=True)"), _YOLO),
    ),
    "yolov5": Toolkit(
        "YOLOv5",
        Code(
            ("YOLOv5's source folder as the working directory",),
            ('model = torch.hub.load(".", "custom", path=path, source="local")',),
            "import torch",
        ),
        "--resume",
    ),
    "mmengine": Toolkit(
        "mmengine",
        Code(
            ("model (built as in training)",),
            ('load_checkpoint(model, path, map_location="cpu", strict=True)',),
            "from mmengine.runner import load_checkpoint",
        ),
        Code(
            ("cfg (the training's config)",),
            (
                "cfg.load_from, cfg.resume = path, True",
                "runner = Runner.from_cfg(cfg)",
                "# Now train on:",
                "# runner.train()",
            ),
            "from mmengine.runner import Runner",
        ),
    ),
    "detectron2": Toolkit(
        "detectron2",
        Code(
            ("model (built as in training)",),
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
        "--restore-file",
    ),
    "stable-baselines3": Toolkit(
        "stable-baselines3",
        Code(_AGENT, (_LOAD_AGENT,)),
        Code(
            _AGENT,
            (_LOAD_AGENT, "# Now train on:", "# model.learn(..., reset_num_timesteps=False)"),
        ),
    ),
}
