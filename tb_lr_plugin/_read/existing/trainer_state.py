"""Reads the loss that a checkpoint folder of Hugging Face's Trainer states for itself."""

import json
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tb_lr_plugin._checkpoints import formats
from tb_lr_plugin._read.file_index import FileIndex

#: A larger state is left unread, since each checkpoint has one. Chosen by eye.
MAX_BYTES = 32 << 20


class StatedLoss(NamedTuple):
    """A loss, with its name in the Trainer's state and its tag in an event file."""

    key: str
    tag: str
    value: float

    def is_in(self, metrics: Mapping[str, float]) -> bool:
        """Returns whether the metrics have this loss, as a table or an event file holds it."""
        rounded = float(np.float32(self.value))
        return metrics.get(self.key) == self.value or metrics.get(self.tag) == rounded


def stated_loss(folder: str, file_index: FileIndex) -> StatedLoss | None:
    """Returns the loss that a Trainer's checkpoint folder states for its own step, if any."""
    if formats.guess(folder) != "huggingface":
        return None
    path = f"{folder}/trainer_state.json"
    try:
        size = file_index.state(path).size
        if size > MAX_BYTES:
            return None
        state = json.loads(file_index.read(path, size))
        rows = [row for row in state["log_history"] if row["step"] == state["global_step"]]
        for key, tag in (("eval_loss", "eval/loss"), ("loss", "train/loss")):
            for row in rows:
                if key in row:
                    return StatedLoss(key, tag, float(row[key]))
    except (OSError, ValueError, KeyError, TypeError, RecursionError, OverflowError):
        return None
    return None
