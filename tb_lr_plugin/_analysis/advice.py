"""Spells an option, in a sentence of advice, as the place that shows the sentence does."""

import re
from typing import Literal

Place = Literal["cli", "tab"]

_FLAGS: dict[Place, str] = {"cli": "--checkpoint-dir", "tab": "--lr_curve_checkpoint_dir"}


def worded_for(place: Place, text: str) -> str:
    """Notes, findings and accounts are written with the API's name, `checkpoint_dir`."""
    # With the words around it, so that a path of the same name stays as it is.
    return re.sub(r"(?<=folder as )checkpoint_dir\b", _FLAGS[place], text)
