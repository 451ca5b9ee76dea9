"""Spells an option, in a sentence of advice, as the place that shows the sentence does."""

import re
from typing import Literal

Place = Literal["cli", "tab"]

# Notes, findings and accounts are written with the API's names.
_OPTIONS: dict[str, dict[Place, str]] = {
    "checkpoint_dir": {"cli": "--checkpoint-dir", "tab": "--lr_curve_checkpoint_dir"},
    "rate_tag": {"cli": "--rate-tag", "tab": "the rate tag"},
}
# Only after a word of ours, so that a path or a tag of the same name stays as it is.
_MENTION = re.compile(rf"\b(as|with|[Pp]ass|[Ss]et|[Gg]ive) `?({'|'.join(_OPTIONS)})`?(?![\w/\\])")


def worded_for(place: Place, text: str) -> str:
    return _MENTION.sub(lambda found: f"{found[1]} {_OPTIONS[found[2]][place]}", text)
