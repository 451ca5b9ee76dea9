"""Lightning's `.ckpt` files. They are torch files, so `torch.recognise` tells them."""

from tb_lr_plugin._checkpoints.formats.subject import (
    AVERAGES,
    COMPARE,
    RESTORES,
    RESUMES,
    Subject,
    literal,
)
from tb_lr_plugin._checkpoints.formats.torch import snippets as torch
from tb_lr_plugin._checkpoints.formats.torch.files import Loading

_MODEL = "model (the LightningModule)"
_WITHIN_EPOCH = "# It was saved within an epoch. Only a stateful data loader carries on from there."


class Details(Loading, total=False):
    """What the snippets of a Lightning checkpoint need to know."""

    #: Whether the file has the optimizers' state.
    optimizer: bool
    #: `Trainer.fit` takes `weights_only`.
    asks_trust: bool
    #: For each plateau scheduler that is yet to see the epoch's result: its index, its
    #: `last_epoch` and that result.
    plateaus: list[tuple[int, int, float]]
    #: "lightning" or "pytorch_lightning".
    package: str


def restore(subject: Subject[Details]) -> list[str]:
    return [
        *subject.header([_MODEL, *torch.classes(subject.details)], RESTORES),
        "import torch",
        "",
        *torch.load(subject.details, literal(subject.path)),
        'model.load_state_dict(checkpoint["state_dict"])',
        "model.eval()",
    ]


def resume(subject: Subject[Details]) -> list[str]:
    if subject.details.get("optimizer") is False:
        raise subject.lacks_optimizer("leave save_weights_only off")
    # Lightning has had the argument since 2.6. Earlier versions load anything.
    trust = not subject.details.get("weights_only", True) and subject.details.get(
        "asks_trust", True
    )
    return [
        *subject.header([_MODEL, "trainer (a new one)", *torch.classes(subject.details)], RESUMES),
        *_catch_up(subject),
        f"ckpt_path = {literal(subject.path)}",
        "",
        *([torch.TRUST] if trust else []),
        *([_WITHIN_EPOCH] if subject.position == "within-epoch" else []),
        "# Now train as before, with your data:",
        f"# trainer.fit(model, ..., ckpt_path=ckpt_path{', weights_only=False' if trust else ''})",
    ]


def average(subject: Subject[Details]) -> list[str]:
    needs = [_MODEL, "trainer", "validation_data (a DataLoader or a LightningDataModule)"]
    return [
        *subject.header([*needs, *torch.classes(subject.details)], AVERAGES),
        "import torch",
        "",
        *subject.path_list(),
        *torch.collect(torch.load(subject.details, "path"), 'checkpoint["state_dict"]'),
        "model.load_state_dict(mean)",
        "",
        COMPARE,
        "scores = trainer.validate(model, validation_data)",
    ]


def _catch_up(subject: Subject[Details]) -> list[str]:
    plateaus = subject.details.get("plateaus")
    if not plateaus:
        return []
    old = subject.details.get("package", "") == "pytorch_lightning"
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
