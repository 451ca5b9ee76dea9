"""Snippets for Lightning's `.ckpt` files."""

from tb_lr_plugin._checkpoints.snippets import torch
from tb_lr_plugin._checkpoints.snippets.subject import (
    AVERAGES,
    COMPARE,
    RESTORES,
    RESUMES,
    SnippetError,
    Subject,
    literal,
)

_MODEL = "model (the LightningModule)"


def restore(subject: Subject) -> list[str]:
    return [
        *subject.header([_MODEL, *torch.classes(subject)], RESTORES),
        "import torch",
        "",
        *torch.load(subject, literal(subject.path)),
        'model.load_state_dict(checkpoint["state_dict"])',
        "model.eval()",
    ]


def resume(subject: Subject) -> list[str]:
    if subject.details.get("optimizer") is False:
        raise SnippetError(
            f"{subject.path} lacks the optimizer's state, so training cannot carry on exactly. "
            "Use the restore snippet, and leave save_weights_only off from now on."
        )
    # Lightning has had the argument since 2.6. Earlier versions load anything.
    trust = not subject.get("weights_only", True) and subject.get("asks_trust", True)
    return [
        *subject.header([_MODEL, "trainer (a new one)", *torch.classes(subject)], RESUMES),
        *_catch_up(subject),
        f"ckpt_path = {literal(subject.path)}",
        "",
        *([torch.TRUST] if trust else []),
        "# Now train as before, with your data:",
        f"# trainer.fit(model, ..., ckpt_path=ckpt_path{', weights_only=False' if trust else ''})",
    ]


def average(subject: Subject) -> list[str]:
    needs = [_MODEL, "trainer", "validation_data (a DataLoader or a LightningDataModule)"]
    return [
        *subject.header([*needs, *torch.classes(subject)], AVERAGES),
        "import torch",
        "",
        *subject.path_list(),
        *torch.collect(torch.load(subject, "path"), 'checkpoint["state_dict"]'),
        "model.load_state_dict(mean)",
        "",
        COMPARE,
        "scores = trainer.validate(model, validation_data)",
    ]


def _catch_up(subject: Subject) -> list[str]:
    listed = subject.get("plateaus", list[object]())
    plateaus = [row for row in listed if isinstance(row, list) and len(row) == 3]
    if not plateaus:
        return []
    old = subject.get("package", "") == "pytorch_lightning"
    package = "pytorch_lightning" if old else "lightning.pytorch"
    lines = [
        f"from {package}.callbacks import LambdaCallback",
        "",
        "",
        "def catch_up(trainer, model, *_):",
        "    # Lightning saves before a plateau scheduler has seen the epoch's result.",
    ]
    for index, seen, value in plateaus:
        lines += [
            f"    scheduler = trainer.lr_scheduler_configs[{literal(index)}].scheduler",
            f"    if scheduler.last_epoch == {literal(seen)}:",
            f"        model.lr_scheduler_step(scheduler, {literal(value)})",
        ]
    return [
        *lines,
        "",
        "",
        "trainer.callbacks.append(LambdaCallback(on_train_batch_start=catch_up))",
    ]
