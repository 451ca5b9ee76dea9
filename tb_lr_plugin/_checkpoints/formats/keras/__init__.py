"""Keras's whole-model files, its weight files and its Orbax folders."""

from tb_lr_plugin._checkpoints.formats.keras.files import KerasDetails, recognise
from tb_lr_plugin._checkpoints.formats.keras.snippets import average, restore, resume

__all__ = ["KerasDetails", "average", "recognise", "restore", "resume"]
