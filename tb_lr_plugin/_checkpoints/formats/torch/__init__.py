"""What `torch.save` wrote, safetensors files, and an index of shards of either kind.

`parts`, `loading` and `writer` also serve the formats of Lightning, of Hugging Face and in
`torch_folders`.
"""

from tb_lr_plugin._checkpoints.formats.subject import Subject
from tb_lr_plugin._checkpoints.formats.torch import writer
from tb_lr_plugin._checkpoints.formats.torch.choice import of_checkpoint
from tb_lr_plugin._checkpoints.formats.torch.files import TorchDetails, holds_weights, recognise

__all__ = ["TorchDetails", "average", "holds_weights", "recognise", "restore", "resume"]

_SAVE_BOTH = 'save {"model": model.state_dict(), "optimizer": optimizer.state_dict()}'


def restore(subject: Subject[TorchDetails]) -> list[str]:
    """Returns Python code that loads the models of one or several torch files."""
    return writer.restore(subject, of_checkpoint(subject))


def resume(subject: Subject[TorchDetails]) -> list[str]:
    """Returns Python code that loads all that the torch files hold, so that training goes on."""
    scheduler = subject.details.get("scheduler")
    return writer.resume(subject, of_checkpoint(subject), scheduler, _SAVE_BOTH)


def average(subject: Subject[TorchDetails]) -> list[str]:
    """Returns Python code that averages nearby torch files and evaluates the mean."""
    return writer.average(subject, of_checkpoint(subject))
