"""Lightning's `.ckpt` files. They are torch files, so `torch.recognise` tells them."""

from tb_lr_plugin._checkpoints.formats.subject import RESUMES, Subject, identifier, literal
from tb_lr_plugin._checkpoints.formats.torch import writer
from tb_lr_plugin._checkpoints.formats.torch.choice import source_of
from tb_lr_plugin._checkpoints.formats.torch.files import LoadingDetails
from tb_lr_plugin._checkpoints.formats.torch.loading import TRUST
from tb_lr_plugin._checkpoints.formats.torch.parts import Part

VALIDATE = writer.Evaluation(
    ("trainer", "validation_data (a DataLoader or a LightningDataModule)"),
    ("scores = trainer.validate(model, validation_data)",),
)

_MODULE = "the LightningModule"
_WITHIN_EPOCH = "# It was saved within an epoch. Only a stateful data loader carries on from there."


class LightningDetails(LoadingDetails, total=False):
    """Metadata of a Lightning checkpoint, from which the code that loads it is generated."""

    #: Whether the file has the optimizers' state.
    optimizer: bool
    #: `Trainer.fit` takes `weights_only`.
    asks_trust: bool
    #: For each plateau scheduler that is yet to see the epoch's result: its index, its
    #: `last_epoch` and that result.
    plateaus: list[tuple[int, int, float]]
    #: "lightning" or "pytorch_lightning".
    package: str


def restore(subject: Subject[LightningDetails]) -> list[str]:
    """Returns Python code that loads a `.ckpt` file's weights into the LightningModule."""
    return writer.restore(subject, _parts(subject))


def resume(subject: Subject[LightningDetails]) -> list[str]:
    """Returns Python code that has a Lightning Trainer carry on from a checkpoint."""
    details = subject.details
    if details.get("optimizer") is False:
        raise subject.lacks_optimizer("leave save_weights_only off")
    # Lightning has had the argument since 2.6. Earlier versions load anything.
    trust = not details.get("weights_only", True) and details.get("asks_trust", True)
    classes = map(identifier, details.get("classes", []))
    return [
        *subject.header([f"model ({_MODULE})", "trainer (a new one)", *classes], RESUMES),
        *_catch_up(subject),
        f"ckpt_path = {literal(subject.path)}",
        *subject.change_of_rate(
            [
                _import_callback(subject),
                "def change_rate(trainer, model):",
                "    for optimizer in trainer.optimizers:",
                "        for group in optimizer.param_groups:",
                '            group["lr"] = group["initial_lr"] = new_rate',
                "    for config in trainer.lr_scheduler_configs:",
                "        config.scheduler = new_scheduler(config.scheduler.optimizer)",
                "trainer.callbacks.append(LambdaCallback(on_train_start=change_rate))",
            ]
        ),
        "",
        *([TRUST] if trust else []),
        *([_WITHIN_EPOCH] if subject.position == "within-epoch" else []),
        "# Now train as before, with your data:",
        f"# trainer.fit(model, ..., ckpt_path=ckpt_path{', weights_only=False' if trust else ''})",
    ]


def average(subject: Subject[LightningDetails]) -> list[str]:
    """Returns Python code that averages nearby `.ckpt` files and validates the mean."""
    return writer.average(subject, _parts(subject), VALIDATE)


def _parts(subject: Subject[LightningDetails]) -> list[Part]:
    """Returns a list of one `Part`, which says that the model is the file's "state_dict" entry."""
    source = source_of(subject.path, subject.details)
    return [Part(source, "model", ("state_dict",), remark=_MODULE)]


def _import_callback(subject: Subject[LightningDetails]) -> str:
    """Returns the line that imports LambdaCallback from the package that saved the file."""
    old = subject.details.get("package", "") == "pytorch_lightning"
    package = "pytorch_lightning" if old else "lightning.pytorch"
    return f"from {package}.callbacks import LambdaCallback"


def _catch_up(subject: Subject[LightningDetails]) -> list[str]:
    """Returns code that, on resuming, steps each plateau scheduler with the last epoch's metric.

    Lightning saves the checkpoint before such a scheduler has seen that value.
    """
    plateaus = subject.details.get("plateaus")
    if not plateaus:
        return []
    lines = [
        _import_callback(subject),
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
