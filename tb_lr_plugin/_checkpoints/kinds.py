"""The checkpoint formats that a log can name."""

import re

UNKNOWN = "unknown"

_BY_NAME = (
    (r"\.keras$", "keras"),
    (r"\.weights\.(h5|hdf5)$", "keras-weights"),
    (r"\.(h5|hdf5)$", "keras-h5"),
    (r"\.(pt|pth|pth\.tar|bin|safetensors)$", "torch"),
    (r"\.ckpt$", "lightning"),
    (r"(^|[/\\])checkpoint-\d+$", "huggingface"),
    (r"(\.index|ckpt-\d+)$", "tf-checkpoint"),
    (r"(^|[/\\])\d+$", "orbax"),
)


def guess(path: str) -> str:
    """The format that a checkpoint's name implies."""
    return next((kind for pattern, kind in _BY_NAME if re.search(pattern, path)), UNKNOWN)
