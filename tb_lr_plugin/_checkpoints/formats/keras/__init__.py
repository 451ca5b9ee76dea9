"""Keras's whole-model files, its weight files and its Orbax folders."""

from tb_lr_plugin._checkpoints.formats.keras.files import Callback, Details, of_config, recognise
from tb_lr_plugin._checkpoints.formats.keras.snippets import average, restore, resume

__all__ = ["Callback", "Details", "average", "of_config", "recognise", "restore", "resume"]
