"""What `torch.save` wrote, safetensors files, and an index of shards of either kind."""

from tb_lr_plugin._checkpoints.formats.torch.files import Details, holds_weights, recognise
from tb_lr_plugin._checkpoints.formats.torch.snippets import average, restore, resume

__all__ = ["Details", "average", "holds_weights", "recognise", "restore", "resume"]
